//! Which tiles a cube takes, and what streams past each.
//!
//! An item is a resident tile. Under a mask items differ in length, so the longest go first, and a
//! cube takes the next when it is free. That order holds within sections of heads that fit in L2.

use cubecl::prelude::*;
use cubecl::server::Handle;
use cubecl::std::FastDivmod;

use super::Sizes;
use super::block_mask::{FULL, Lists};
use super::blueprint::Blueprint;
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
    /// Whether it is a part for which no step was left, and whose result must not count.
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

    pub(super) fn items(&self) -> usize {
        let (heads, tiles) = self.heads_and_tiles();
        self.source.sizes.batch * heads * tiles
    }

    /// Whether its items differ in length.
    pub(super) fn is_uneven(&self) -> bool {
        self.source.problem.causal || self.source.masks.is_some()
    }

    /// How many heads a section has. Its items must fill the card a few times, or the last section
    /// would end with long ones.
    fn section_heads(&self) -> usize {
        let (sizes, (heads, tiles)) = (&self.source.sizes, self.heads_and_tiles());
        let streamed = match self.blueprint.pass.is_transposed() {
            true => sizes.queries * sizes.group(),
            false => sizes.keys.div_ceil(sizes.group()),
        };
        let cached = SECTION_BYTES / (streamed * (sizes.dimensions[0] + sizes.dimensions[1]) * 2);
        let busy = (grid::processors(self.client) * 5 / 2).div_ceil(tiles);
        if self.is_uneven() { cached.max(busy).min(sizes.batch * heads) } else { 1 }
    }

    pub(super) fn schedule(&self) -> ScheduleLaunch {
        let (sizes, (heads, tiles)) = (&self.source.sizes, self.heads_and_tiles());
        let (all, section) = (sizes.batch * heads, self.section_heads());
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

    pub(super) fn work(&self, item: u32) -> Work {
        let blueprint = comptime![self.blueprint];
        let transposed = comptime![blueprint.pass.is_transposed()];
        let (matrix, rank) = self.split(item);
        let (batch, head) = self.by_resident_heads.div_mod(matrix);
        let tile = if transposed { rank } else { self.tiles - 1 - rank };
        let row = tile * comptime![if blueprint.is_split { 0 } else { blueprint.rows }];
        let resident = Place { batch, head, row };

        let mut list = 0usize;
        let mut skipped = 0u32;
        let mut steps = self.queries.div_ceil(blueprint.cols);
        #[comptime]
        match &self.lists {
            ComptimeOption::Some(lists) => {
                list = lists.of(resident);
                steps = lists.length(list).div_ceil(blueprint.cols);
            }
            ComptimeOption::None => {
                if transposed {
                    let future = max(row as i32 - self.reach, 0i32) as u32;
                    skipped = min(future / blueprint.cols, steps - 1);
                    steps -= skipped;
                } else {
                    let seen = max((row + blueprint.rows) as i32 + self.reach, 1i32) as u32;
                    steps = min(seen, self.keys).div_ceil(blueprint.cols);
                }
            }
        }
        let mut is_spare = false;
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

    /// The streamed tile of `step`, and the kind of its block.
    pub(super) fn streamed(&self, work: &Work, step: u32) -> (Place, u32) {
        let mut head = work.head;
        let mut tile = step;
        if comptime![self.blueprint.pass.is_transposed()] {
            let (quotient, member) = self.by_group.div_mod(step);
            tile = quotient;
            head += member;
        }
        let mut row = (work.skipped + tile) * comptime![self.blueprint.cols];
        let mut kind = FULL.runtime();
        #[comptime]
        if let ComptimeOption::Some(lists) = &self.lists {
            let entry = lists.entry(work.list, row);
            row = entry.0;
            kind = entry.1;
        }
        (Place { batch: work.resident.batch, head, row }, kind)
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
