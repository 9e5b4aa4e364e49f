//! Which tiles a cube takes, and what streams past each.

use cubecl::prelude::*;
use cubecl::std::FastDivmod;

use super::Sizes;
use super::engine::{Blueprint, Pass};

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
    /// The first streamed tile.
    pub(super) first: Place,
    /// At least one, even if all of it is masked.
    pub(super) steps: u32,
    /// The middle tile of an odd number is its own partner, and is done only once.
    pub(super) exists: bool,
}

#[derive(CubeLaunch, CubeType)]
pub(super) struct Schedule {
    pub(super) queries: u32,
    pub(super) keys: u32,
    /// Of the queries.
    pub(super) heads: u32,
    /// Query heads for each key head.
    group: u32,
    /// A plain division would keep its reciprocal in a register, and there is none to spare.
    by_group: FastDivmod<u32>,
    by_resident_heads: FastDivmod<u32>,
    by_items_per_head: FastDivmod<u32>,
    /// Query `i` sees keys up to `i + reach`.
    pub(super) reach: i32,
    /// Resident tiles of one head.
    tiles: u32,
    /// 1 if an item is two tiles. Under a causal mask an early and a late one together cost what any
    /// other such pair does, so items can go in the order of their heads, which suits L2.
    paired: u32,
    items: u32,
    #[cube(comptime)]
    blueprint: Blueprint,
}

/// The schedule, and its number of items.
pub(super) fn schedule(
    sizes: &Sizes,
    causal: bool,
    blueprint: Blueprint,
    processors: usize,
) -> (ScheduleLaunch, usize) {
    let (length, heads) = match blueprint.pass {
        Pass::Keys => (sizes.keys, sizes.key_heads),
        _ => (sizes.queries, sizes.heads),
    };
    let tiles = length.div_ceil(blueprint.rows as usize);
    let paired = causal && sizes.batch * heads * tiles > processors;
    let per_head = if paired { tiles.div_ceil(2) } else { tiles };
    let (items, resident_heads) = (sizes.batch * heads * per_head, heads as u32);
    let reach = sizes.keys as i32 - if causal { sizes.queries as i32 } else { 0 };
    let [queries, keys, heads, group] =
        [sizes.queries, sizes.keys, sizes.heads, sizes.heads / sizes.key_heads].map(|n| n as u32);
    (
        ScheduleLaunch::new(
            queries,
            keys,
            heads,
            group,
            group,
            resident_heads,
            per_head as u32,
            reach,
            tiles as u32,
            paired.into(),
            items as u32,
            blueprint,
        ),
        items,
    )
}

#[cube]
impl Schedule {
    /// Tiles that this cube takes.
    pub(super) fn turns(&self) -> u32 {
        ((self.items + CUBE_COUNT as u32 - 1 - CUBE_POS as u32) / CUBE_COUNT as u32) << self.paired
    }

    pub(super) fn work(&self, turn: u32) -> Work {
        let blueprint = comptime![self.blueprint];
        let item = CUBE_POS as u32 + (turn >> self.paired) * CUBE_COUNT as u32;
        let (matrix, early) = self.by_items_per_head.div_mod(item);
        let (batch, head) = self.by_resident_heads.div_mod(matrix);
        let (late, second) = (self.tiles - 1 - early, turn & self.paired == 1);
        let row = select(second, early, late) * blueprint.rows;
        let exists = !second || early != late;

        if comptime![blueprint.pass == Pass::Keys] {
            let tiles = self.queries.div_ceil(blueprint.cols);
            let skipped =
                min(max(row as i32 - self.reach, 0i32) as u32 / blueprint.cols, tiles - 1);
            let first = Place { batch, head: head * self.group, row: skipped * blueprint.cols };
            Work {
                resident: Place { batch, head, row },
                first,
                steps: (tiles - skipped) * self.group,
                exists,
            }
        } else {
            let seen = min(max((row + blueprint.rows) as i32 + self.reach, 1i32) as u32, self.keys);
            let first = Place { batch, head: self.by_group.div(head), row: 0u32.runtime() };
            Work {
                resident: Place { batch, head, row },
                first,
                steps: seen.div_ceil(blueprint.cols),
                exists,
            }
        }
    }

    /// The streamed tile of `step`.
    pub(super) fn place(&self, work: &Work, step: u32) -> Place {
        let cols = comptime![self.blueprint.cols];
        if comptime![self.blueprint.pass == Pass::Keys] {
            let (tile, member) = self.by_group.div_mod(step);
            Place {
                batch: work.first.batch,
                head: work.first.head + member,
                row: work.first.row + tile * cols,
            }
        } else {
            Place { batch: work.first.batch, head: work.first.head, row: step * cols }
        }
    }

    /// Where a query's statistics lie, among rows that are padded to whole tiles.
    pub(super) fn query_index(&self, place: Place) -> usize {
        let padded = self.queries.div_ceil(comptime![super::statistics::PADDING as u32]) as usize
            * super::statistics::PADDING;
        (place.batch * self.heads + place.head) as usize * padded + place.row as usize
    }
}
