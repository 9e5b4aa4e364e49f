//! A stable merge of sorted runs, in which each key finds its own place, so it needs no atomics.

use cubecl::prelude::*;

use crate::grid;
use crate::index::{IndexView, empty_list};
use crate::ptx::await_previous_kernel;

/// Keys in order, and the position that each had.
#[derive(CubeLaunch, CubeType)]
pub(crate) struct Sorted<K: Int> {
    pub(crate) keys: Box<[K]>,
    pub(crate) positions: Box<[K]>,
}

pub(crate) fn sorted_argument<K: Int>([keys, positions]: &[IndexView; 2]) -> SortedLaunch<K> {
    SortedLaunch::new(keys.buffer(), positions.buffer())
}

/// The first place in the sorted `keys[start..end]` whose key is at least `key`, or is past it.
#[cube]
pub(crate) fn bound<K: Int>(keys: &[K], start: usize, end: usize, key: K, is_past: bool) -> usize {
    let mut low = start;
    let mut high = end;
    while low < high {
        let middle = low + (high - low) / 2;
        let other = keys[middle];
        let is_before = other < key || (is_past && other == key);
        low = select(is_before, middle + 1, low);
        high = select(is_before, high, middle);
    }
    low
}

/// Rows of `width` keys, each of which is sorted runs of `run` and a last one that may be shorter.
#[derive(Clone, Copy)]
pub(crate) struct Runs {
    pub(crate) rows: usize,
    pub(crate) width: usize,
    pub(crate) run: usize,
}

#[derive(CubeLaunch, CubeType)]
struct Row {
    width: usize,
    run: usize,
}

/// Merges `fan_in` runs at a time, and drops what does not fit a run of the result.
#[cube(launch_unchecked, address_type = "dynamic")]
fn merge<K: Int>(
    from: &Sorted<K>,
    to: &mut Sorted<K>,
    before: &Row,
    after: &Row,
    count: usize,
    has_positions: u32,
    #[comptime] fan_in: usize,
    #[define(K)] _key: ElemType,
) {
    await_previous_kernel();
    if ABSOLUTE_POS >= count {
        terminate!();
    }
    let (row, column) = (ABSOLUTE_POS / before.width, ABSOLUTE_POS % before.width);
    let (key, own) = (from.keys[ABSOLUTE_POS], column / before.run);
    let first = own - own % fan_in;
    let mut place = column % before.run;
    for other in first..min(first + fan_in, before.width.div_ceil(before.run)) {
        if other != own {
            let start = row * before.width + other * before.run;
            let end = start + min(before.run, before.width - other * before.run);
            // Equal keys of earlier runs come first.
            place += bound::<K>(&from.keys, start, end, key, other < own) - start;
        }
    }
    if place < after.run {
        let at = row * after.width + own / fan_in * after.run + place;
        to.keys[at] = key;
        to.positions[at] =
            select(has_positions == 1, from.positions[ABSOLUTE_POS], K::cast_from(column));
    }
}

impl Runs {
    /// What is left if runs of `len` keep only their first `k`.
    pub(crate) fn cut(rows: usize, width: usize, len: usize, k: usize) -> Self {
        let run = len.min(k);
        Self { rows, width: width / len * run + (width % len).min(run), run }
    }

    /// The first `k` of each row in order, and their positions. If none are given, those are the
    /// keys' own.
    pub(crate) fn merged(
        mut self,
        client: &Client,
        keys: IndexView,
        positions: Option<IndexView>,
        fan_in: usize,
        k: usize,
    ) -> [IndexView; 2] {
        let (mut has_positions, dtype) = (positions.is_some(), keys.dtype);
        let mut sorted = [keys.clone(), positions.unwrap_or(keys)];
        while !has_positions || self.run < self.width {
            let next = Self::cut(self.rows, self.width, self.run * fan_in, k);
            let merged = [(); 2].map(|()| empty_list(client, next.rows * next.width, dtype));
            let count = self.rows * self.width;
            let (cubes, units) = grid::units(client, count);
            let is_short = count * fan_in < 1 << 31;
            // SAFETY: the kernel guards its position, and the places are a permutation of those.
            unsafe {
                merge::launch_unchecked(
                    client,
                    cubes,
                    units,
                    if is_short { AddressType::U32 } else { AddressType::U64 },
                    sorted_argument(&sorted),
                    sorted_argument(&merged),
                    RowLaunch::new(self.width, self.run),
                    RowLaunch::new(next.width, next.run),
                    count,
                    has_positions.into(),
                    fan_in,
                    dtype,
                );
            }
            (sorted, self, has_positions) = (merged, next, true);
        }
        sorted
    }
}
