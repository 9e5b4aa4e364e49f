//! Sorts an expression along one dimension: tiles in shared memory, then merges of their runs.
//!
//! The keys are unsigned integers in the order that is wanted. A run keeps only what can still be
//! among the first `k`, so a top-k of a long row costs little more than its tiles.

use cubecl::prelude::*;

use super::Kind;
use super::reduce::{Outputs, OutputsLaunch};
use super::source::{Source, SourceLaunch, split};
use super::top_k::TopK;
use crate::grid::{self, CUBE_UNITS};
use crate::index::empty_list;
use crate::merge::{Runs, Sorted, bound, sorted_argument};
use crate::ptx::await_previous_kernel;

/// Keys that each unit holds, and those of a cube.
const SHARE: usize = 8;
const TILE: usize = SHARE * CUBE_UNITS;

#[derive(CubeLaunch, CubeType)]
struct Rows {
    /// Of the axes that count rows, innermost first and without the outermost.
    kept: Sequence<usize>,
    count: usize,
    terms: usize,
    #[cube(comptime)]
    root: u8,
}

#[cube]
impl Rows {
    fn term<A: Numeric>(&self, source: &Source, row: usize, term: usize) -> A {
        let mut at = Sequence::<usize>::new();
        split(row, &self.kept, &mut at);
        at.push(term);
        let lanes = source.lanes::<A>(&at, self.root);
        lanes[0usize]
    }
}

/// Keys rise with their values. Every NaN is the largest, and the two zeros are equal.
#[cube]
fn key_of<A: Numeric, K: Int>(value: A) -> K {
    let accumulator = elem_type_of::<A>();
    if comptime![accumulator.is_float()] {
        let bits = u32::reinterpret(value);
        let magnitude = bits & 0x7fff_ffffu32;
        let signed =
            select(bits == magnitude, 0x8000_0000u32 + magnitude, 0x8000_0000u32 - magnitude);
        K::cast_from(select(magnitude > 0x7f80_0000u32, 0xffff_ffffu32, signed))
    } else {
        let sign = K::from_int(1) << K::from_int(comptime![accumulator.size() as i64 * 8 - 1]);
        K::reinterpret(value) ^ sign
    }
}

/// A tile is whole runs of `len` terms, a power of two. Each run stores its first `run`.
#[cube(launch_unchecked, address_type = "dynamic")]
fn sort_tiles<A: Numeric, K: Int>(
    source: &Source,
    rows: &Rows,
    sorted: &mut Sorted<K>,
    len: usize,
    run: usize,
    width: usize,
    #[comptime] is_descending: bool,
    #[define(A, K)] _types: [ElemType; 2],
) {
    await_previous_kernel();
    let mut keys = Shared::<[K]>::new_slice(TILE);
    let mut origins = Shared::<[u32]>::new_slice(TILE);
    let (unit, runs, last) = (UNIT_POS as usize, rows.terms.div_ceil(len), !K::from_int(0));
    for slot in range_stepped(unit, TILE, CUBE_UNITS) {
        let index = CUBE_POS * (TILE / len) + slot / len;
        let (row, term) = (index / runs, index % runs * len + slot % len);
        let mut key = last;
        if row < rows.count && term < rows.terms {
            key = key_of::<A, K>(rows.term::<A>(source, row, term));
            if is_descending {
                key ^= last;
            }
        }
        keys[slot] = key;
        origins[slot] = term as u32;
    }
    sync_cube();
    merge_in_tile::<K>(&mut keys, &mut origins, len);

    for slot in range_stepped(unit, TILE, CUBE_UNITS) {
        let index = CUBE_POS * (TILE / len) + slot / len;
        let (row, column) = (index / runs, index % runs * run + slot % len);
        if row < rows.count && slot % len < run && column < width {
            sorted.keys[row * width + column] = keys[slot];
            sorted.positions[row * width + column] = K::cast_from(origins[slot]);
        }
    }
}

/// Doubles the sorted runs until they have `len` keys.
#[cube]
fn merge_in_tile<K: Int>(keys: &mut Shared<[K]>, origins: &mut Shared<[u32]>, len: usize) {
    let mut own = Array::<K>::new(SHARE);
    let mut own_origins = Array::<u32>::new(SHARE);
    let mut places = Array::<usize>::new(SHARE);
    let mut run = 1usize;
    while run < len {
        #[unroll]
        for i in 0..SHARE {
            let slot = UNIT_POS as usize + comptime![i * CUBE_UNITS];
            let (start, other) = (slot - (slot & (run - 1)), (slot ^ run) - (slot & (run - 1)));
            own[i] = keys[slot];
            own_origins[i] = origins[slot];
            let rank = bound::<K>(&keys[0..], other, other + run, own[i], other < start) - other;
            places[i] = min(start, other) + slot - start + rank;
        }
        sync_cube();
        #[unroll]
        for i in 0..SHARE {
            keys[places[i]] = own[i];
            origins[places[i]] = own_origins[i];
        }
        sync_cube();
        run *= 2;
    }
}

/// The values come from the source again, as the keys have lost the signs of zeros and NaNs.
#[cube(launch_unchecked, address_type = "dynamic")]
fn pick_sorted<A: Numeric, K: Int>(
    source: &Source,
    rows: &Rows,
    positions: &[K],
    outputs: &mut Outputs,
    k: usize,
    #[define(A, K)] _types: [ElemType; 2],
) {
    await_previous_kernel();
    if ABSOLUTE_POS < rows.count * k {
        let term = usize::cast_from(positions[ABSOLUTE_POS]);
        outputs.set::<A>(ABSOLUTE_POS, rows.term::<A>(source, ABSOLUTE_POS / k, term), term as u32);
    }
}

impl TopK {
    /// `kept` has the sizes of the axes that count the `rows`, but for the outermost.
    ///
    /// # Safety
    /// Each load must lie inside its buffer.
    pub(super) unsafe fn launch_sort(
        &self,
        client: &Client,
        (source, address_type): (impl Fn() -> SourceLaunch, AddressType),
        (kept, rows): (&[usize], usize),
        outputs: OutputsLaunch,
    ) {
        let terms = self.graph.shape[self.dim];
        let extent = || RowsLaunch::new(kept.iter().copied().collect(), rows, terms, self.root);
        let key = match self.kind {
            Kind::Long => u64::elem_type_native(),
            _ => u32::elem_type_native(),
        };
        let types = [self.kind.accumulator().storage(client), key];
        let len = terms.next_power_of_two().min(TILE);
        let runs = Runs::cut(rows, terms, len, self.k);
        let sorted = [(); 2].map(|()| empty_list(client, rows * runs.width, key));
        // SAFETY: the kernels guard their rows and terms, and the caller answers for the loads.
        unsafe {
            sort_tiles::launch_unchecked(
                client,
                grid::cubes(client, (rows * terms.div_ceil(len)).div_ceil(TILE / len)),
                CubeDim::new_1d(CUBE_UNITS as u32),
                address_type,
                source(),
                extent(),
                sorted_argument(&sorted),
                len,
                runs.run,
                runs.width,
                self.is_descending,
                types,
            );
            // Short runs leave the card idle, so they take fewer launches.
            let fan_in = if runs.run < TILE / 8 { 8 } else { 2 };
            let [keys, positions] = sorted;
            let [_, positions] = runs.merged(client, keys, Some(positions), fan_in, self.k);
            let (cubes, units) = grid::units(client, rows * self.k);
            pick_sorted::launch_unchecked(
                client,
                cubes,
                units,
                address_type,
                source(),
                extent(),
                positions.buffer(),
                outputs,
                self.k,
                types,
            );
        }
    }
}
