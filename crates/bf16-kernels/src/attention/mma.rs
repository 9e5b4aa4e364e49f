//! The engine for Ampere and Ada: `cp.async` one tile ahead, `ldmatrix` and `mma`. It fits the
//! 99 KB of shared memory that the small cards give a cube.

use cubecl::prelude::*;

use super::blueprint::Blueprint;
use super::in_step::{InStep, Tiles, TilesExpand};
use super::launch::Job;
use super::operand::{Operand, operands};
use super::outputs::Outputs;
use super::schedule::Place;
use super::task::{Task, run};
use crate::grid;
use crate::ptx::matrix::{Fragments, multiply_add, pack};
use crate::ptx::transfer::{commit_copies, copy_async, global_address, wait_for_copies};
use crate::ptx::{reserve_shared, uniform_plane};
use crate::read_only::ReadOnly;
use crate::swizzle::{Swizzle, fragment_origin, load_fragment, swizzled};

/// Shared memory holds the resident tiles, then two stages for each side.
#[derive(CubeType)]
struct AsyncTiles<S: Numeric> {
    operands: ReadOnly<Sequence<Operand<S>>>,
    base: u32,
    /// Of each side: the stage in use.
    stages: Array<u32>,
    /// The side whose copies were started last.
    latest: u32,
    #[cube(comptime)]
    blueprint: Blueprint,
}

fn swizzle(blueprint: Blueprint, side: usize, transposed: bool) -> Swizzle {
    Swizzle { chunks: blueprint.widths[side] / 8, transposed }
}

/// Of a side's first stage. Side 2 is the end of the last.
fn streamed_start(blueprint: Blueprint, side: usize) -> u32 {
    let earlier = (0..side).map(|earlier| 2 * blueprint.streamed_bytes(earlier));
    blueprint.resident_bytes() + earlier.sum::<u32>()
}

#[cube]
impl<S: Numeric> AsyncTiles<S> {
    fn streamed(&self, #[comptime] side: usize, stage: u32) -> u32 {
        self.base
            + comptime![streamed_start(self.blueprint, side)]
            + stage * comptime![self.blueprint.streamed_bytes(side)]
    }

    /// Starts to copy `rows` rows, with zeros past the operand's edges.
    fn fetch(&self, target: u32, #[comptime] operand: usize, place: Place, #[comptime] rows: u32) {
        let swizzle = comptime![swizzle(self.blueprint, operand % 2, false)];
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
    fn begin(&mut self, resident: Place, first: Place) {
        let blueprint = comptime![self.blueprint];
        #[unroll]
        for side in 0..comptime![blueprint.pass.residents()] {
            self.fetch(
                self.base + comptime![blueprint.resident_start(side)],
                side,
                resident,
                blueprint.rows,
            );
        }
        #[unroll]
        for side in 0..2usize {
            self.fetch(self.streamed(side, 0u32), comptime![side + 2], first, blueprint.cols);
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
        let swizzle = comptime![swizzle(blueprint, side, false)];
        let (resident, origin) = (
            self.base + comptime![blueprint.resident_start(side)],
            fragment_origin(uniform_plane() * 16, 0u32, swizzle),
        );
        let mut lhs = Array::<u32>::new(4usize);
        #[unroll]
        for slice in 0..comptime![blueprint.depths[side] / 16] {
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

    fn add_sums(&mut self, #[comptime] side: usize, weights: &Array<f32>, sums: &mut Array<f32>) {
        let blueprint = comptime![self.blueprint];
        let mut lhs = Array::<u32>::new(4usize);
        #[unroll]
        for index in 0..comptime![blueprint.cols / 16] {
            #[unroll]
            for i in 0..4usize {
                let at = comptime![side * blueprint.scores() + index as usize * 8 + i * 2];
                lhs[i] = pack(weights[at], weights[at + 1], blueprint.dtype);
            }
            let slice = comptime![Slice {
                index,
                cols: blueprint.depths[side],
                first: blueprint.first_sum(side),
                swizzle: swizzle(blueprint, side, true)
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
fn mma_attention<S: Numeric, O: Numeric>(
    operands: ReadOnly<Sequence<Operand<S>>>,
    task: &Task,
    outputs: &mut Outputs<O>,
    #[define(S, O)] _types: [ElemType; 2],
) {
    let blueprint = comptime![task.blueprint];
    let base = reserve_shared(comptime![streamed_start(blueprint, 2)]);
    let tiles =
        AsyncTiles::<S> { operands, base, stages: Array::new(2usize), latest: 0u32, blueprint };
    let mut engine = InStep::<AsyncTiles<S>>::new(tiles, blueprint);
    run::<InStep<AsyncTiles<S>>, O>(&mut engine, task, outputs, CUBE_POS as u32);
}

pub(super) fn launch(job: Job) {
    let Job { client, blueprint, source, .. } = job;
    let (cubes, units) = (grid::cubes(client, job.items()), CubeDim::new_1d(blueprint.rows * 2));
    // SAFETY: copies past an edge read no bytes, and stores are guarded.
    unsafe {
        mma_attention::launch_unchecked(
            client,
            cubes,
            units,
            job.address_type(),
            operands(source.operands),
            job.task(),
            job.outputs(),
            job.types(),
        );
    }
}
