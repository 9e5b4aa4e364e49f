//! How a product is cut into work items: one tile of one matrix, over one split of K.

use cubecl::prelude::*;
use cubecl::std::FastDivmod;

use super::groups::{Along, ENTRY};
use super::pace::{LAUNCH, PER_PARTIAL, Pace};
use super::tree::{Span, UNIT};
use super::{Gemm, Nodes};
use crate::View;

/// Tile rows are walked together, so that their left operands stay in L2: this many bytes of
/// them, and never so few rows that one wave of tiles is far from square.
const GROUP_BYTES: usize = 12 << 20;
const SMALLEST_GROUP: usize = 8;
/// A right operand this small stays in L2 anyway, so tiles go row by row and write whole lines.
const RESIDENT_BYTES: usize = 1 << 20;
/// Bounds the f32 partial results of a split product.
const MAX_SCRATCH_BYTES: usize = 128 << 20;
const MAX_SPLITS: usize = 256;

/// The part of the product that one cube, or one cluster, computes at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tile {
    pub(crate) rows: u32,
    pub(crate) cols: u32,
    /// The extent of K in one step.
    pub(crate) depth: u32,
}

/// A kernel's tile, and how many it works on at once across the device.
#[derive(Clone, Copy, Debug)]
pub(super) struct Capacity {
    pub(super) tile: Tile,
    pub(super) slots: usize,
    pub(super) pace: Pace,
}

impl Capacity {
    pub(super) fn new(tile: Tile, slots: usize) -> Self {
        Self { tile, slots, pace: Pace::typical(tile, slots, 1.0) }
    }
}

/// A product laid out on a kernel.
#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    capacity: Capacity,
    pub(super) splits: usize,
    pub(super) items: usize,
    /// The product's estimated time.
    pub(super) cost: f64,
    /// The rows from here on would leave the last wave mostly idle, and get a launch of their own.
    pub(super) cut: Option<usize>,
}

impl Plan {
    /// Splits K, and cuts off a tail of rows, as far as that shortens the product.
    pub(super) fn new(client: &Client, gemm: &Gemm, capacity: Capacity) -> Self {
        let whole = Self::for_rows(gemm, gemm.m(), capacity);
        // Vulkan may bind a buffer only at multiples of 256 bytes, which 128 rows always are.
        let multiple = if client.name() == "cuda" { 1 } else { 128 };
        let head = rows_in_whole_waves([gemm.m(), gemm.n()], capacity, multiple);
        let cut = head.filter(|_| can_cut(gemm)).map(|head| {
            let costs = [head, gemm.m() - head].map(|m| Self::for_rows(gemm, m, capacity).cost);
            Self { cost: costs[0] + costs[1], cut: Some(head), ..whole }
        });
        // A smaller gain is within the model's error.
        cut.filter(|cut| cut.cost < 0.95 * whole.cost).unwrap_or(whole)
    }

    /// The plan for `rows`, which is one side of the cut.
    pub(super) fn of_part(&self, rows: &Gemm) -> Self {
        Self::for_rows(rows, rows.m(), self.capacity)
    }

    fn for_rows(gemm: &Gemm, m: usize, capacity: Capacity) -> Self {
        if let Some(splits) = gemm.splits {
            return Self::split(gemm, m, capacity, splits);
        }
        let unsplit = Self::split(gemm, m, capacity, 1);
        let most = if unsplit.items >= 2 * capacity.slots { 1 } else { most_splits(gemm, m) };
        (2..=most)
            .filter(|splits| gemm.walked_tree.is_none() || splits.is_power_of_two())
            .map(|splits| Self::split(gemm, m, capacity, splits))
            .fold(unsplit, |best, plan| if plan.cost < best.cost { plan } else { best })
    }

    fn split(gemm: &Gemm, m: usize, capacity: Capacity, splits: usize) -> Self {
        let (Capacity { tile, slots, pace }, k, n) = (capacity, gemm.k(), gemm.n());
        let across = n.div_ceil(tile.cols as usize);
        let items = splits * matrices(gemm) * tile_rows(gemm, m, tile) * across;
        let steps = match gemm.grouping() {
            Some(Along::K) => steps_of(gemm, tile.depth).div_ceil(gemm.batches()),
            _ => steps_of(gemm, tile.depth).div_ceil(splits),
        };
        let [batches, m, k, n] = [gemm.batches(), m, k, n].map(|size| size as f64);
        // Windows overlap, so only their image comes from memory.
        let lhs = gemm.unfolded.as_ref().map_or(f64::MAX, |_| gemm.lhs_memory().span() as f64);
        let bytes = 2.0
            * match gemm.grouping() {
                Some(Along::M) => m * k + batches * k * n + m * n,
                Some(Along::K) => m * k + k * n + batches * m * n,
                None => lhs.min(batches * m * k) + batches * (k * n + m * n),
            };
        let mut cost = pace.time(items as f64 / slots as f64, steps, bytes);
        if splits > 1 {
            cost += LAUNCH + splits as f64 * batches * m * n * PER_PARTIAL;
        }
        Self { capacity, splits, items, cost, cut: None }
    }

    /// Queues the launch that finds each tile's group, if `gemm` has groups.
    pub(super) fn make_table(&self, client: &Client, gemm: &mut Gemm) {
        let rows = if gemm.grouping() == Some(Along::M) { gemm.m() } else { gemm.k() };
        gemm.groups
            .iter_mut()
            .for_each(|groups| groups.make_table(client, rows, self.capacity.tile));
    }

    /// Of a tile.
    pub(super) fn cols(&self) -> u32 {
        self.capacity.tile.cols
    }

    /// Cubes or clusters to launch. Each loops over the items.
    pub(super) fn workers(&self) -> usize {
        self.items.min(self.capacity.slots)
    }

    /// The depth of the tree within one item.
    pub(super) fn leaf_levels(&self, gemm: &Gemm) -> u32 {
        gemm.walked_tree.map_or(0, |tree| tree.levels(gemm.k()) - self.splits.ilog2())
    }

    pub(super) fn schedule(&self, gemm: &Gemm) -> ScheduleLaunch {
        let tile = self.capacity.tile;
        let step = if gemm.walked_tree.is_some() { UNIT } else { tile.depth };
        let steps_per_fold = gemm.depth().div_ceil(step as usize);
        let (rows, cols) = (tile_rows(gemm, gemm.m(), tile), gemm.n().div_ceil(tile.cols as usize));
        let table = gemm.groups.iter().flat_map(|groups| &groups.table).map(View::buffer);
        let group = group(gemm, tile).min(rows).max(1);
        ScheduleLaunch::new(
            gemm.m() as u32,
            gemm.n() as u32,
            gemm.depth() as u32,
            (rows * cols).max(1) as u32,
            (group * cols).max(1) as u32,
            group as u32,
            [group, (rows % group).max(1)].map(|height| height as u32).into_iter().collect(),
            (rows / group) as u32,
            gemm.batches() as u32,
            gemm.folds() as u32,
            steps_per_fold.max(1) as u32,
            steps_of(gemm, step) as u32,
            self.splits as u32,
            self.items as u32,
            self.splits.ilog2(),
            self.leaf_levels(gemm),
            gemm.batches() as u32,
            table.collect(),
            gemm.grouping(),
            tile,
            gemm.walked_tree.map(|tree| tree.nodes),
        )
    }
}

/// Of the result.
fn matrices(gemm: &Gemm) -> usize {
    if gemm.grouping() == Some(Along::M) { 1 } else { gemm.batches() }
}

fn tile_rows(gemm: &Gemm, m: usize, tile: Tile) -> usize {
    match &gemm.groups {
        Some(groups) if groups.along == Along::M => groups.tile_rows(m, tile),
        _ => m.div_ceil(tile.rows as usize),
    }
}

/// Each summed matrix, and a second term, starts a new step.
fn steps_of(gemm: &Gemm, depth: u32) -> usize {
    let [own, second] = [gemm.depth(), gemm.k() - gemm.depth() * gemm.folds()];
    own.div_ceil(depth as usize) * gemm.folds() + second.div_ceil(depth as usize)
}

/// The rows of tiles that are walked together.
fn group(gemm: &Gemm, tile: Tile) -> usize {
    if 2 * gemm.k() * gemm.n() <= RESIDENT_BYTES {
        return 1;
    }
    let rows = GROUP_BYTES / (2 * tile.rows as usize * gemm.k());
    rows.max(SMALLEST_GROUP).min(gemm.m().div_ceil(tile.rows as usize))
}

/// `Gemm::rows` cannot cut a batch, windows or FP8's scales, an unaligned operand would be copied
/// twice, and a tree is left whole.
fn can_cut(gemm: &Gemm) -> bool {
    gemm.batch_rank() == 0
        && gemm.unfolded.is_none()
        && !gemm.scatters()
        && gemm.walked_tree.is_none()
        && gemm.scales.is_none()
        && gemm.aligned() == [true; 2]
}

/// The rows that fill whole waves, down to a `multiple`, if that leaves some on either side.
fn rows_in_whole_waves([m, n]: [usize; 2], capacity: Capacity, multiple: usize) -> Option<usize> {
    let Capacity { tile, slots, .. } = capacity;
    let across = n.div_ceil(tile.cols as usize).max(1);
    let waves = m.div_ceil(tile.rows as usize) * across / slots;
    let head = waves * slots / across * tile.rows as usize / multiple * multiple;
    (1..m).contains(&head).then_some(head)
}

fn most_splits(gemm: &Gemm, m: usize) -> usize {
    const SHALLOWEST_SPLIT: usize = 256;
    let by_scratch = MAX_SCRATCH_BYTES / (4 * (gemm.batches() * m * gemm.n()).max(1));
    let by_tree = gemm.walked_tree.map_or(usize::MAX, |tree| 1 << tree.levels(gemm.k()));
    // The kernel multiplies a split's index by the number of steps, in 31 bits.
    let by_steps = i32::MAX as usize / (gemm.folds() * gemm.depth().div_ceil(UNIT as usize)).max(1);
    (gemm.k() / SHALLOWEST_SPLIT).min(by_scratch).min(by_tree).min(by_steps).clamp(1, MAX_SPLITS)
}

#[derive(CubeLaunch, CubeType)]
pub(super) struct Schedule {
    pub(super) m: u32,
    pub(super) n: u32,
    /// Of a single matrix.
    pub(super) k: u32,
    /// Tiles of a matrix, and of a group of tile rows that are walked together. The tensor cores are
    /// idle while a consumer finds its next tile, so it does no plain division.
    per_matrix: FastDivmod<u32>,
    per_group: FastDivmod<u32>,
    group: u32,
    /// The tile rows of a whole group, and of the one that may follow those.
    heights: Sequence<FastDivmod<u32>>,
    whole_groups: u32,
    batches: FastDivmod<u32>,
    /// Matrices summed into each one of the result.
    folds: u32,
    steps_per_fold: FastDivmod<u32>,
    steps: u32,
    splits: FastDivmod<u32>,
    pub(super) items: u32,
    split_levels: u32,
    pub(super) leaf_levels: u32,
    groups: u32,
    /// The one table of a product that has groups.
    table: Sequence<Box<[u32]>>,
    #[cube(comptime)]
    pub(super) grouping: Option<Along>,
    #[cube(comptime)]
    tile: Tile,
    /// With a tree, a step is one of its units.
    #[cube(comptime)]
    pub(super) nodes: Option<Nodes>,
}

#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub(super) struct Work {
    pub(super) row: u32,
    pub(super) col: u32,
    pub(super) batch: u32,
    /// The matrix of the output: each split has its own.
    pub(super) matrix: u32,
    pub(super) steps: Span,
    /// The first row that it must not store.
    pub(super) end: u32,
    /// The part of K that it may read. Its step 0 starts there.
    pub(super) depth: Span,
}

#[cube]
impl Schedule {
    pub(super) fn work(&self, item: u32) -> Work {
        let tile = comptime![self.tile];
        let (matrix, index) = self.per_matrix.div_mod(item);
        let (group, within) = self.per_group.div_mod(index);
        let (whole, last) =
            (self.heights[0usize].div_mod(within), self.heights[1usize].div_mod(within));
        let is_whole = group < self.whole_groups;
        let (split, batch) = self.batches.div_mod(matrix);
        let work = Work {
            row: (group * self.group + select(is_whole, whole.1, last.1)) * tile.rows,
            col: select(is_whole, whole.0, last.0) * tile.cols,
            batch,
            matrix,
            steps: self.steps_of(split),
            end: self.m,
            depth: Span { start: 0u32, end: self.k },
        };
        if comptime![self.grouping.is_some()] { self.in_group(work) } else { work }
    }

    /// Moves a tile to its group. One that has nothing to sum takes one step past the end of K,
    /// where every kernel reads zeros.
    fn in_group(&self, work: Work) -> Work {
        let (tile, along) = comptime![(self.tile, self.grouping.unwrap())];
        let index = if comptime![along == Along::M] { work.row / tile.rows } else { work.batch };
        let (table, entry) = (&self.table[0usize], index as usize * ENTRY);
        let (start, end, group) = (table[entry], table[entry + 1], table[entry + 2]);
        let (row, row_end, depth) = if comptime![along == Along::M] {
            let is_spare = group == self.groups;
            let first = select(is_spare, self.k.div_ceil(tile.depth) * tile.depth, 0u32);
            (start, end, Span { start: first, end: self.k })
        } else {
            (work.row, self.m, Span { start, end })
        };
        let len = depth.end - min(depth.start, depth.end);
        Work {
            row,
            col: work.col,
            batch: min(group, self.groups - 1),
            matrix: work.matrix,
            steps: Span { start: 0u32, end: max(len.div_ceil(tile.depth), 1u32) },
            end: row_end,
            depth,
        }
    }

    /// A row's place among those of all the output's matrices.
    pub(super) fn line(&self, matrix: u32, row: u32) -> usize {
        matrix as usize * self.m as usize + row as usize
    }

    fn steps_of(&self, split: u32) -> Span {
        if comptime![self.nodes.is_some()] {
            let whole = Span { start: 0u32.runtime(), end: self.steps };
            whole.descendant(self.split_levels, split)
        } else {
            let start = self.splits.div(split * self.steps);
            Span { start, end: self.splits.div((split + 1) * self.steps) }
        }
    }

    /// The operands' matrix that `step` reads, and its step within that matrix.
    pub(super) fn locate(&self, work: &Work, step: u32) -> (u32, u32) {
        let (fold, step) = self.steps_per_fold.div_mod(step);
        (work.batch * self.folds + fold, step)
    }

    /// Pairs of leaves. A lone leaf, as without a tree, is the right one of a pair.
    pub(super) fn pairs(&self) -> u32 {
        max((1u32 << self.leaf_levels) / 2, 1u32)
    }

    /// The leaves of pair `index`. Only the left one can be empty.
    pub(super) fn pair(&self, work: &Work, index: u32) -> (Span, Span) {
        let levels = max(self.leaf_levels, 1u32) - 1;
        let mut both = Span { start: 0u32, end: 0u32 };
        let steps = work.steps.end - work.steps.start;
        // The usual K gives equal pairs, which need no walk down the tree.
        if steps & (self.pairs() - 1) == 0 {
            both.start = work.steps.start + index * (steps >> levels);
            both.end = both.start + (steps >> levels);
        } else {
            let found = work.steps.descendant(levels, index);
            both.start = found.start;
            both.end = found.end;
        }
        let middle = both.start + select(self.leaf_levels > 0, (both.end - both.start) / 2, 0u32);
        (Span { start: both.start, end: middle }, Span { start: middle, end: both.end })
    }

    /// The leaves of all pairs, one at a time.
    pub(super) fn leaf(&self, work: &Work, turn: u32) -> Span {
        let (left, right) = self.pair(work, turn >> 1);
        let is_left = turn & 1 == 0;
        Span {
            start: select(is_left, left.start, right.start),
            end: select(is_left, left.end, right.end),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Capacity, Tile, rows_in_whole_waves};

    #[test]
    fn a_cut_falls_after_whole_waves_where_the_device_can_bind_it() {
        let capacity = Capacity::new(Tile { rows: 16, cols: 32, depth: 32 }, 256);
        assert_eq!(rows_in_whole_waves([384, 768], capacity, 1), Some(336));
        assert_eq!(rows_in_whole_waves([384, 768], capacity, 128), Some(256));
        assert_eq!(rows_in_whole_waves([512, 768], capacity, 1), None);
        assert_eq!(rows_in_whole_waves([64, 768], capacity, 1), None);
    }
}
