//! Which tiles a cube takes, and what streams past each.
//!
//! An item is a resident tile. Under a mask items differ in length, so the longest go first, and a
//! cube takes the next when it is free. That order holds within sections of heads that fit in L2.

use std::ops::Range;

use cubecl::prelude::*;
use cubecl::server::Handle;
use cubecl::std::FastDivmod;

use super::Sizes;
use super::block_mask::{BLOCK, FULL, KINDS, Lists};
use super::blueprint::{Blueprint, Pass};
use super::launch::Job;
use super::statistics::PADDING;
use crate::grid;

/// The bytes of a section's streamed tensors.
const SECTION_BYTES: usize = 24 << 20;

/// Hands out the items of persistent cubes. It is 0 between launches, which must not overlap.
#[derive(Clone, Debug)]
pub struct TileCounter(pub(super) Handle);

impl TileCounter {
    pub fn new(client: &Client) -> Self {
        Self(client.create_from_slice(&[0; 16]))
    }
}

/// Rows of one head.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub(super) struct Place {
    pub(super) batch: u32,
    pub(super) head: u32,
    pub(super) row: u32,
}

#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub(super) struct Work {
    pub(super) resident: Place,
    /// The first streamed head.
    head: u32,
    /// Streamed tiles before its first.
    skipped: u32,
    /// Where its list starts, if there are lists.
    list: usize,
    /// At least one, even if all of it is masked.
    pub(super) steps: u32,
    /// Which of a split tile's parts it is.
    pub(super) part: u32,
    /// Whether its one step is only for show, and must not count.
    pub(super) is_spare: bool,
}

#[derive(CubeLaunch, CubeType)]
pub(super) struct Schedule {
    pub(super) queries: u32,
    pub(super) keys: u32,
    /// Of the queries.
    heads: u32,
    /// Query heads for each key head.
    group: u32,
    /// A plain division would keep its reciprocal in a register, and there is none to spare.
    by_group: FastDivmod<u32>,
    by_resident_heads: FastDivmod<u32>,
    by_section_items: FastDivmod<u32>,
    /// By the heads of the first section, which may have fewer, and of any other.
    by_section_heads: (FastDivmod<u32>, FastDivmod<u32>),
    section_heads: u32,
    /// The heads that the first section lacks, and their items.
    missing: (u32, u32),
    /// The first head that this launch takes of all batches: a resident one, and a query head.
    first: (u32, u32),
    /// Query `i` sees keys up to `i + reach`.
    pub(super) reach: i32,
    /// Items of one head: its resident tiles, or the parts of its only one.
    tiles: u32,
    pub(super) items: u32,
    pub(super) lists: ComptimeOption<Lists>,
    #[cube(comptime)]
    blueprint: Blueprint,
}

pub(super) fn reach(sizes: &Sizes, is_causal: bool) -> i32 {
    sizes.keys as i32 - if is_causal { sizes.queries as i32 } else { 0 }
}

impl Job<'_> {
    /// The resident heads of one batch, and the items of each.
    fn heads_and_tiles(&self) -> (usize, usize) {
        let (sizes, rows) = (&self.source.sizes, self.blueprint.rows as usize);
        match self.blueprint.pass.is_transposed() {
            true => (sizes.key_heads, sizes.keys.div_ceil(rows)),
            false => (sizes.heads, self.source.parts.unwrap_or(sizes.queries.div_ceil(rows))),
        }
    }

    /// The resident heads that it takes, of all batches.
    fn matrices(&self) -> Range<usize> {
        let sizes = &self.source.sizes;
        let own = self.source.chunk.map(|chunk| chunk.key_heads.clone());
        let Range { start, end } = own.unwrap_or(0..sizes.batch * sizes.key_heads);
        let each = self.heads_and_tiles().0 / sizes.key_heads;
        start * each..end * each
    }

    pub(super) fn items(&self) -> usize {
        self.matrices().len() * self.heads_and_tiles().1
    }

    /// Whether its items differ in length.
    pub(super) fn is_uneven(&self) -> bool {
        self.source.problem.causal || self.source.masks.is_some()
    }

    /// How many heads a section has. Its items must fill the card a few times, or the last section
    /// would end with long ones.
    fn section_heads(&self) -> usize {
        let (sizes, tiles) = (&self.source.sizes, self.heads_and_tiles().1);
        let streamed = match self.blueprint.pass.is_transposed() {
            true => sizes.queries * sizes.group(),
            false => sizes.keys.div_ceil(sizes.group()),
        };
        let cached = SECTION_BYTES / (streamed * (sizes.dimensions[0] + sizes.dimensions[1]) * 2);
        let busy = (grid::processors(self.client) * 5 / 2).div_ceil(tiles);
        if self.is_uneven() { cached.max(busy).min(self.matrices().len()) } else { 1 }
    }

    pub(super) fn schedule(&self) -> ScheduleLaunch {
        let (sizes, (heads, tiles)) = (&self.source.sizes, self.heads_and_tiles());
        let (all, section) = (self.matrices().len(), self.section_heads());
        let missing = all.next_multiple_of(section) - all;
        let side = usize::from(self.blueprint.pass.is_transposed());
        let lists = self.source.masks.map(|masks| masks.layout.lists_of(&masks.blocks, side));
        ScheduleLaunch::new(
            sizes.queries as u32,
            sizes.keys as u32,
            sizes.heads as u32,
            sizes.group() as u32,
            sizes.group() as u32,
            heads as u32,
            (section * tiles) as u32,
            ((section - missing) as u32, section as u32),
            section as u32,
            (missing as u32, (missing * tiles) as u32),
            (self.matrices().start as u32, (self.matrices().start * sizes.heads / heads) as u32),
            reach(sizes, self.source.problem.causal),
            tiles as u32,
            self.items() as u32,
            lists.into(),
            self.blueprint,
        )
    }
}

#[cube]
impl Schedule {
    /// The batch and head of an item, as one number; and its place in that head, the longest first.
    fn split(&self, item: u32) -> (u32, u32) {
        let (section, within) = self.by_section_items.div_mod(item + self.missing.1);
        let (first, later) =
            (self.by_section_heads.0.div_mod(item), self.by_section_heads.1.div_mod(within));
        let matrix = section * self.section_heads - self.missing.0 + later.1;
        (select(section == 0, first.1, matrix), select(section == 0, first.0, later.0))
    }

    /// An item's resident tile, and its number in its head.
    fn resident(&self, item: u32) -> (Place, u32) {
        let blueprint = comptime![self.blueprint];
        let (matrix, rank) = self.split(item);
        let (batch, head) = self.by_resident_heads.div_mod(matrix + self.first.0);
        let tile =
            if comptime![blueprint.pass.is_transposed()] { rank } else { self.tiles - 1 - rank };
        let row = tile * comptime![if blueprint.is_split { 0 } else { blueprint.rows }];
        (Place { batch, head, row }, tile)
    }

    /// How many streamed rows the list of an item covers, if there are lists.
    pub(super) fn covered(&self, item: u32) -> u32 {
        #[comptime]
        match &self.lists {
            ComptimeOption::Some(lists) => lists.length(lists.of(self.resident(item).0)),
            ComptimeOption::None => 0u32.runtime(),
        }
    }

    pub(super) fn work(&self, item: u32, covered: u32) -> Work {
        let blueprint = comptime![self.blueprint];
        let transposed = comptime![blueprint.pass.is_transposed()];
        let (resident, tile) = self.resident(item);
        let (head, row) = (resident.head, resident.row);
        let mut list = 0usize;
        let mut is_spare = false;
        let mut skipped = 0u32;
        let mut steps = self.queries.div_ceil(blueprint.cols);
        #[comptime]
        match &self.lists {
            ComptimeOption::Some(lists) => {
                list = lists.of(resident);
                steps = covered.div_ceil(blueprint.cols);
                if comptime![blueprint.pass == Pass::StoredQueries] {
                    is_spare = lists.is_empty(list);
                }
            }
            ComptimeOption::None => {
                if transposed {
                    let future = max(row as i32 - self.reach, 0i32) as u32;
                    // Stored scores are read in whole blocks.
                    skipped = min(future / BLOCK * BLOCK / blueprint.cols, steps - 1);
                    steps -= skipped;
                } else {
                    let seen = max((row + blueprint.rows) as i32 + self.reach, 1i32) as u32;
                    steps = min(seen, self.keys).div_ceil(blueprint.cols);
                }
            }
        }
        if comptime![blueprint.is_split] {
            skipped = tile * steps / self.tiles;
            let own = (tile + 1) * steps / self.tiles - skipped;
            is_spare = own == 0;
            steps = max(own, 1u32);
        }
        Work {
            resident,
            head: if transposed { head * self.group } else { self.by_group.div(head) },
            skipped,
            list,
            steps: if transposed { steps * self.group } else { steps },
            part: tile,
            is_spare,
        }
    }

    /// The streamed head of `step`, and how many streamed rows come before its tile.
    fn progress(&self, work: &Work, step: u32) -> (u32, u32) {
        let mut head = work.head;
        let mut tile = step;
        if comptime![self.blueprint.pass.is_transposed()] {
            let (quotient, member) = self.by_group.div_mod(step);
            tile = quotient;
            head += member;
        }
        (head, (work.skipped + tile) * comptime![self.blueprint.cols])
    }

    /// What the list says of the block of `step`.
    pub(super) fn entry(&self, work: &Work, step: u32) -> u32 {
        #[comptime]
        match &self.lists {
            ComptimeOption::Some(lists) => lists.entry(work.list, self.progress(work, step).1),
            ComptimeOption::None => FULL.runtime(),
        }
    }

    /// The streamed tile of `step`.
    pub(super) fn place(&self, work: &Work, step: u32) -> Place {
        self.place_of(work, step, self.entry(work, step))
    }

    /// The same, given its entry.
    pub(super) fn place_of(&self, work: &Work, step: u32, entry: u32) -> Place {
        let (head, covered) = self.progress(work, step);
        let row = #[comptime]
        match &self.lists {
            ComptimeOption::Some(_) => entry / KINDS * BLOCK + covered % BLOCK,
            ComptimeOption::None => covered,
        };
        Place { batch: work.resident.batch, head, row }
    }

    /// Where the stored scores of a query's block and of `key` lie.
    pub(super) fn stored_place(&self, query: Place, key: u32) -> Place {
        let batch = self.matrix(query) as u32 - self.first.1;
        Place { batch, head: query.row / BLOCK, row: key }
    }

    /// The batch and the head of a query, as one number.
    pub(super) fn matrix(&self, place: Place) -> usize {
        (place.batch * self.heads + place.head) as usize
    }

    /// Where a query's statistics lie, among rows that are padded to whole tiles.
    pub(super) fn query_index(&self, place: Place) -> usize {
        let padded = self.queries.div_ceil(comptime![PADDING as u32]) as usize * PADDING;
        self.matrix(place) * padded + place.row as usize
    }
}
