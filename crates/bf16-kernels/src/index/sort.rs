//! A stable merge sort in which each key finds its own place, so it needs no atomics.

use cubecl::prelude::*;

use super::IndexView;
use super::keys::empty_list;
use crate::grid;
use crate::ptx::await_previous_kernel;

/// Runs that one pass merges.
const FAN_IN: usize = 16;

/// Keys in order, and the position that each had.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Sorted<K: Int> {
    pub(super) keys: Box<[K]>,
    pub(super) positions: Box<[K]>,
}

pub(super) fn sorted_argument<K: Int>([keys, positions]: &[IndexView; 2]) -> SortedLaunch<K> {
    SortedLaunch::new(keys.buffer(), positions.buffer())
}

/// The first place in the sorted `keys[start..end]` whose key is at least `key`.
#[cube]
pub(super) fn lower_bound<K: Int>(keys: &[K], start: usize, end: usize, key: usize) -> usize {
    let mut low = start;
    let mut high = end;
    while low < high {
        let middle = low + (high - low) / 2;
        let below = usize::cast_from(keys[middle]) < key;
        low = select(below, middle + 1, low);
        high = select(below, high, middle);
    }
    low
}

/// Merges sorted runs of length `run`. Runs of 1 have no positions yet.
#[cube(launch_unchecked, address_type = "dynamic")]
fn merge<K: Int>(
    from: &Sorted<K>,
    to: &mut Sorted<K>,
    count: usize,
    run: usize,
    #[define(K)] _key: ElemType,
) {
    await_previous_kernel();
    if ABSOLUTE_POS >= count {
        terminate!();
    }
    let key = from.keys[ABSOLUTE_POS];
    let own = ABSOLUTE_POS / run;
    let first = own - own % FAN_IN;
    let mut place = first * run + ABSOLUTE_POS % run;
    for other in first..min(first + FAN_IN, count.div_ceil(run)) {
        if other != own {
            // Equal keys of earlier runs come first.
            let bound = usize::cast_from(key) + usize::cast_from(other < own);
            let start = other * run;
            place +=
                lower_bound::<K>(&from.keys, start, start + min(run, count - start), bound) - start;
        }
    }
    to.keys[place] = key;
    to.positions[place] =
        select(run == 1, K::cast_from(ABSOLUTE_POS), from.positions[ABSOLUTE_POS]);
}

/// The keys in order, and their positions.
pub(super) fn sort(client: &Client, keys: &IndexView) -> [IndexView; 2] {
    let count = keys.len();
    let address = if keys.dtype.size() == 4 { AddressType::U32 } else { AddressType::U64 };
    let (mut sorted, mut run) = ([keys.clone(), keys.clone()], 1);
    while run == 1 || run < count {
        let merged = [(); 2].map(|()| empty_list(client, count, keys.dtype));
        let (cubes, units) = grid::units(client, count);
        // SAFETY: the kernel guards its position, and the places are a permutation of those.
        unsafe {
            let (from, to) = (sorted_argument(&sorted), sorted_argument(&merged));
            merge::launch_unchecked(
                client, cubes, units, address, from, to, count, run, keys.dtype,
            );
        }
        (sorted, run) = (merged, run * FAN_IN);
    }
    sorted
}
