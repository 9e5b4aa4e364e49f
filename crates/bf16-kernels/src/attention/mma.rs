//! The engine for Ampere and Ada: `cp.async` one tile ahead, `ldmatrix` and `mma`. It fits the
//! 99 KB of shared memory that the small cards give a cube.

use cubecl::prelude::*;

use super::engine::{Blueprint, Job};
use super::in_step::{InStep, Tiles, TilesExpand};
use super::operand::{Operand, operands};
use super::passes::{Outputs, Task, run};
use super::schedule::{Place, Work};
use crate::grid;
use crate::ptx::matrix::{Fragments, multiply_add, pack};
use crate::ptx::transfer::{commit_copies, copy_async, global_address, wait_for_copies};
use crate::ptx::{reserve_shared, uniform_plane};
use crate::swizzle::{Swizzle, fragment_origin, load_fragment, swizzled};

/// Shared memory holds the resident tiles, then two stages for each side.
#[derive(CubeType)]
struct AsyncTiles<S: Numeric> {
    operands: Sequence<Operand<S>>,
    base: u32,
    /// Of each side: the stage in use.
    stages: Array<u32>,
    /// The side whose copies were started last.
    latest: u32,
    #[cube(comptime)]
    blueprint: Blueprint,
}

fn swizzle(blueprint: Blueprint, transposed: bool) -> Swizzle {
    Swizzle { chunks: blueprint.width() / 8, transposed }
}

/// Of a resident tile. The streamed ones begin where a tile `residents()` would.
fn resident_start(blueprint: Blueprint, side: usize) -> u32 {
    side as u32 * blueprint.rows * blueprint.width() * 2
}

fn streamed_bytes(blueprint: Blueprint) -> u32 {
    blueprint.cols * blueprint.width() * 2
}

#[cube]
impl<S: Numeric> AsyncTiles<S> {
    fn streamed(&self, #[comptime] side: usize, stage: u32) -> u32 {
        let first = comptime![resident_start(self.blueprint, self.blueprint.residents())];
        self.base
            + first
            + (stage + comptime![side as u32 * 2]) * comptime![streamed_bytes(self.blueprint)]
    }

    /// Starts to copy `rows` rows, with zeros past the operand's edges.
    fn fetch(&self, target: u32, #[comptime] operand: usize, place: Place, #[comptime] rows: u32) {
        let swizzle = comptime![swizzle(self.blueprint, false)];
        let (operand, spacing) =
            (&self.operands[operand], comptime![self.blueprint.rows * 2 / swizzle.chunks]);
        let (line, chunk) = (UNIT_POS_X / swizzle.chunks, UNIT_POS_X % swizzle.chunks);
        let bytes = min(operand.dimension - min(chunk * 8, operand.dimension), 8) * 2;
        #[unroll]
        for round in 0..comptime![rows / spacing] {
            let line = line + round * spacing;
            let offset = u64::cast_from(operand.start(place, line) + chunk as usize * 8) * 2;
            let bytes = select(place.row + line < operand.length, bytes, 0u32);
            copy_async(
                target + swizzled(line, chunk, swizzle),
                global_address::<S>(&operand.values) + offset,
                bytes,
            );
        }
    }
}

#[cube]
impl<S: Numeric> Tiles for AsyncTiles<S> {
    fn begin(&mut self, work: &Work) {
        let blueprint = comptime![self.blueprint];
        // Other planes may still be reading the previous tiles.
        sync_cube();
        #[unroll]
        for side in 0..comptime![blueprint.residents()] {
            self.fetch(
                self.base + comptime![resident_start(blueprint, side)],
                side,
                work.resident,
                blueprint.rows,
            );
        }
        #[unroll]
        for side in 0..2usize {
            self.fetch(self.streamed(side, 0u32), comptime![side + 2], work.first, blueprint.cols);
            commit_copies();
            self.stages[side] = 1;
        }
        self.latest = 1;
    }

    fn acquire(&mut self, #[comptime] side: usize, _place: Place, next: Place, more: bool) {
        if self.latest == comptime![side as u32] {
            wait_for_copies(0u32)
        } else {
            wait_for_copies(1u32)
        }
        sync_cube();
        if more {
            self.fetch(
                self.streamed(side, self.stages[side]),
                comptime![side + 2],
                next,
                comptime![self.blueprint.cols],
            );
        }
        commit_copies();
        self.stages[side] ^= 1;
        self.latest = comptime![side as u32].runtime();
    }

    fn add_scores(
        &mut self,
        #[comptime] side: usize,
        scores: &mut Array<f32>,
        #[comptime] first: usize,
    ) {
        let blueprint = comptime![self.blueprint];
        let swizzle = comptime![swizzle(blueprint, false)];
        let (resident, origin) = (
            self.base + comptime![resident_start(blueprint, side)],
            fragment_origin(uniform_plane() * 16, 0u32, swizzle),
        );
        let mut lhs = Array::<u32>::new(4usize);
        #[unroll]
        for slice in 0..comptime![blueprint.depth / 16] {
            load_fragment(resident, origin, comptime![(0, slice)], &mut lhs, 0usize, swizzle);
            add_slice(
                &lhs,
                self.streamed(side, self.stages[side]),
                scores,
                comptime![Slice { index: slice, cols: blueprint.cols, first, swizzle }],
                blueprint,
            );
        }
    }

    fn add_sums(
        &mut self,
        #[comptime] side: usize,
        weights: &Array<f32>,
        sums: &mut Array<f32>,
        #[comptime] result: usize,
    ) {
        let blueprint = comptime![self.blueprint];
        let mut lhs = Array::<u32>::new(4usize);
        #[unroll]
        for index in 0..comptime![blueprint.cols / 16] {
            #[unroll]
            for i in 0..4usize {
                let at = comptime![result * blueprint.scores() + index as usize * 8 + i * 2];
                lhs[i] = pack(weights[at], weights[at + 1], blueprint.dtype);
            }
            let slice = comptime![Slice {
                index,
                cols: blueprint.depth,
                first: result * blueprint.sums(),
                swizzle: swizzle(blueprint, true)
            }];
            add_slice(&lhs, self.streamed(side, self.stages[side]), sums, slice, blueprint);
        }
    }
}

/// A 16-deep slice of a right operand, and the first of the sums that it adds to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Slice {
    index: u32,
    cols: u32,
    first: usize,
    swizzle: Swizzle,
}

#[cube]
fn add_slice(
    lhs: &Array<u32>,
    tile: u32,
    sums: &mut Array<f32>,
    #[comptime] slice: Slice,
    #[comptime] blueprint: Blueprint,
) {
    let origin = fragment_origin(0u32, 1u32, slice.swizzle);
    let mut rhs = Array::<u32>::new(4usize);
    #[unroll]
    for group in 0..comptime![slice.cols / 16] {
        load_fragment(
            tile,
            origin,
            comptime![(group, slice.index)],
            &mut rhs,
            0usize,
            slice.swizzle,
        );
        #[unroll]
        for half in 0..2usize {
            let at = comptime![Fragments {
                lhs: 0,
                rhs: half * 2,
                sums: slice.first + group as usize * 8 + half * 4
            }];
            multiply_add(lhs, &rhs, sums, at, comptime![[blueprint.dtype.name(); 2]]);
        }
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn mma_attention<S: Numeric, M: Numeric>(
    operands: Sequence<Operand<S>>,
    task: &Task<S, M>,
    outputs: &mut Outputs<S>,
    #[define(S, M)] _types: [ElemType; 2],
) {
    let blueprint = comptime![task.blueprint];
    let base = reserve_shared(comptime![
        resident_start(blueprint, blueprint.residents()) + 4 * streamed_bytes(blueprint)
    ]);
    let tiles =
        AsyncTiles::<S> { operands, base, stages: Array::new(2usize), latest: 0u32, blueprint };
    let mut engine = InStep::<AsyncTiles<S>>::new(tiles, blueprint);
    run::<InStep<AsyncTiles<S>>, S, M>(&mut engine, task, outputs);
}

pub(super) fn launch(job: Job) {
    let Job { client, blueprint, source, .. } = job;
    let (cubes, units) =
        (grid::cubes(client, source.items(blueprint)), CubeDim::new_1d(blueprint.rows * 2));
    let (task, outputs) = job.task();
    // SAFETY: copies past an edge read no bytes, and stores are guarded.
    unsafe {
        mma_attention::launch_unchecked(
            client,
            cubes,
            units,
            source.address_type(),
            operands(job.operands),
            task,
            outputs,
            source.types(),
        );
    }
}
