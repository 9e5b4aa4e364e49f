//! The warpgroups that multiply the stages.

use cubecl::prelude::*;

use super::boxes::Boxes;
use super::epilogue::Ahead;
use super::producer::stages_of;
use super::scaled::multiply_scaled;
use super::tiling::{Blueprint, DEPTH, TURN, Tiling};
use crate::gemm::fp8::Scales;
use crate::gemm::fragments::{Origin, PlaneBias};
use crate::gemm::output::Output;
use crate::gemm::partial_sums::{InRegisters, PartialSums, Quad, Sums, SumsExpand};
use crate::gemm::schedule::{Schedule, Work};
use crate::gemm::tree::{Span, UNIT};
use crate::math::minus_zero;
use crate::ptx::barrier::{named_arrive, named_sync};
use crate::ptx::wgmma::{
    self, Accumulator, AccumulatorExpand, BLOCK_BYTES, ROW_BYTES, descriptor, slice_bytes,
};
use crate::ring::Ring;

#[cube]
impl Sums for Accumulator {
    fn get(&self, #[comptime] index: usize) -> f32 {
        self.read(comptime![index as u32])
    }
}

/// Of the part of the tile that belongs to the consumer of `plane`.
#[cube]
fn first_row(plane: u32, #[comptime] tiling: Tiling) -> u32 {
    plane / 4 * comptime![if tiling.turns { 0 } else { tiling.consumer_rows() }]
}

/// Where the sums of the consumers' plane `plane` start.
#[cube]
fn origin_of(work: &Work, plane: u32, #[comptime] tiling: Tiling) -> Origin {
    let cube = CUBE_POS_X % tiling.cluster * tiling.rows;
    let row = work.row + cube + first_row(plane, tiling) + plane % 4 * 16;
    Origin { matrix: work.matrix, row, col: work.col, end: work.end }
}

#[derive(CubeType)]
pub(super) struct Consumer {
    pub(super) sums: Accumulator,
    /// With a tree, the left leaf of a pair.
    pub(super) left: Accumulator,
    pub(super) base: u32,
    /// Counts the planes of all consumers.
    pub(super) plane: u32,
    #[cube(comptime)]
    pub(super) blueprint: Blueprint,
}

#[cube]
impl Consumer {
    pub(super) fn run<S: Numeric>(
        &self,
        scales: &Scales,
        boxes: &Boxes,
        out: &mut Output<S, f32, Const<2>>,
        scratch: &mut [Quad],
        schedule: &Schedule,
    ) {
        let blueprint = comptime![self.blueprint];
        let tiling = comptime![blueprint.tiling];
        let clusters = CUBE_COUNT_X / tiling.cluster;
        let mut passed = 0u32;
        let mut turn = 0u32;

        for item in range_stepped(CUBE_POS_X / tiling.cluster, schedule.items, clusters) {
            let work = schedule.work(item);
            if !tiling.turns || turn % 2 == self.plane / 4 {
                let origin = origin_of(&work, self.plane, tiling);
                let mut ahead = Ahead::new(blueprint);
                let blocks = comptime![tiling.blocks()];
                let mut ring = Ring::at(self.base, passed, comptime![blueprint.ring()]);
                let is_last = item + clusters >= schedule.items;
                if comptime![scales.recipe.is_some()] {
                    let totals = multiply_scaled(self, &mut ring, &work, origin, scales);
                    let bias = PlaneBias::load(&out.bias, work.batch, work.col, blocks);
                    boxes
                        .store::<S, InRegisters>(&totals, &bias, origin, &mut ahead, out, schedule);
                } else if blueprint.tree {
                    self.await_turn(turn);
                    let root = self.multiply_tree(&mut ring, &work, schedule, scratch);
                    self.pass_turn(is_last);
                    let bias = PlaneBias::load(&out.bias, work.batch, work.col, blocks);
                    boxes.store::<S, InRegisters>(&root, &bias, origin, &mut ahead, out, schedule);
                } else {
                    let bias = PlaneBias::load(&out.bias, work.batch, work.col, blocks);
                    ahead.fetch(0u32, &out.fused, origin, schedule);
                    self.await_turn(turn);
                    self.multiply(&mut ring, stages_of(&work, blueprint));
                    self.pass_turn(is_last);
                    wgmma::wait(0u32);
                    ring.release_previous();
                    boxes.store::<S, Accumulator>(
                        &self.sums, &bias, origin, &mut ahead, out, schedule,
                    );
                }
            }
            passed += stages_of(&work, blueprint);
            passed %= comptime![2 * blueprint.stages()];
            turn += 1;
        }
        boxes.drain();
    }

    fn await_turn(&self, turn: u32) {
        if comptime![self.blueprint.tiling.turns] {
            if turn > 0 {
                named_sync(TURN + self.plane / 4, 256u32);
            }
        }
    }

    fn pass_turn(&self, is_last: bool) {
        if comptime![self.blueprint.tiling.turns] {
            if !is_last {
                named_arrive(TURN + 1 - self.plane / 4, 256u32);
            }
        }
    }

    /// Leaves the last stage in flight and unreleased.
    fn multiply(&self, ring: &mut Ring, stages: u32) {
        for stage in 0..stages {
            self.begin_stage(self.sums, &*ring, stage, stage, comptime![DEPTH / 16]);
            ring.advance();
        }
    }

    fn multiply_tree(
        &self,
        ring: &mut Ring,
        work: &Work,
        schedule: &Schedule,
        scratch: &mut [Quad],
    ) -> InRegisters {
        let footprint = comptime![self.blueprint.footprint()];
        let mut partial = PartialSums::new(
            self.plane * 32 + UNIT_POS_X % 32,
            footprint,
            comptime![schedule.nodes.unwrap()],
        );
        for index in 0..schedule.pairs() {
            // A leaf's first product ignores the sums, which ptxas cannot see.
            #[unroll]
            for i in 0..comptime![footprint.per_unit as u32] {
                self.left.forget(i);
                self.sums.forget(i);
            }
            let (left, right) = schedule.pair(work, index);
            self.multiply_leaf(self.left, ring, left, work);
            self.multiply_leaf(self.sums, ring, right, work);
            // ptxas serialises wgmma if a sum is written before the wait.
            wgmma::wait(0u32);
            if left.start == left.end {
                #[unroll]
                for i in 0..comptime![footprint.per_unit as u32] {
                    self.left.write(i, minus_zero());
                }
            }
            partial.absorb::<Accumulator>(
                &self.left,
                &self.sums,
                index,
                schedule.leaf_levels,
                scratch,
            );
        }
        ring.release_previous();
        partial.latest
    }

    /// Leaves its last group in flight. A stage holds two of the tree's units, and a leaf may start or
    /// end between them. The others go a stage at a time, or issuing them would take as long as they do.
    fn multiply_leaf(&self, sums: Accumulator, ring: &mut Ring, leaf: Span, work: &Work) {
        let (start, end) = (leaf.start - work.steps.start, leaf.end - work.steps.start);
        let half = comptime![UNIT / 16];
        if start % 2 == 1 && start < end {
            self.issue(sums, &*ring, half, 0u32, half);
            ring.advance();
        }
        for stage in start.div_ceil(2)..end / 2 {
            self.begin_stage(sums, &*ring, stage, 2 * stage - start, comptime![2 * half]);
            ring.advance();
        }
        if end % 2 == 1 && start < end {
            self.begin_stage(sums, &*ring, end / 2, end - 1 - start, half);
            if leaf.end == work.steps.end {
                ring.advance();
            }
        }
    }

    /// Issues the first `slices` of a tile's `stage`, and releases the one before.
    fn begin_stage(
        &self,
        sums: Accumulator,
        ring: &Ring,
        stage: u32,
        keep: u32,
        #[comptime] slices: u32,
    ) {
        ring.wait_until_full();
        self.issue(sums, ring, 0u32, keep, slices);
        wgmma::wait(1u32);
        if stage > 0 {
            ring.release_previous();
        }
    }

    /// Issues `slices` 16-deep slices of the stage as one group. If `keep` is 0 the sums restart.
    fn issue(
        &self,
        sums: Accumulator,
        ring: &Ring,
        first_slice: u32,
        keep: u32,
        #[comptime] slices: u32,
    ) {
        let instruction = comptime![self.blueprint.instruction];
        let lhs_step = comptime![slice_bytes(instruction.lhs_transposed)];
        let rhs_step = comptime![slice_bytes(instruction.rhs_transposed)];
        let lhs = descriptor(
            ring.address()
                + first_row(self.plane, comptime![self.blueprint.tiling]) * ROW_BYTES
                + first_slice * lhs_step,
            BLOCK_BYTES,
        );
        let rhs = descriptor(
            ring.address() + comptime![self.blueprint.lhs_bytes()] + first_slice * rhs_step,
            BLOCK_BYTES,
        );
        wgmma::fence();
        #[unroll]
        for slice in 0..slices {
            #[unroll]
            for block in 0..comptime![self.blueprint.tiling.blocks().count] {
                // A descriptor counts in units of 16 bytes.
                sums.multiply(
                    lhs + comptime![u64::from(slice * lhs_step + block * BLOCK_BYTES) / 16],
                    rhs + comptime![u64::from(slice * rhs_step) / 16],
                    if comptime![slice == 0] { keep } else { 1u32.runtime() },
                    comptime![block * instruction.cols / 2],
                    instruction,
                );
            }
        }
        wgmma::commit();
    }
}
