//! The GEMM that uses no matrix units, and so applies everywhere.

use cubecl::prelude::*;

use super::fp8::{Scales, scales_argument};
use super::kernel::Job;
use super::output::{Output, output_argument};
use super::partial_sums::{Footprint, InRegisters, PartialSums, Quad, Sums, SumsExpand};
use super::problem::Operand;
use super::schedule::{Capacity, Schedule, Tile, Work};
use super::tree::{Span, UNIT};
use crate::grid;
use crate::walk::{Walk, walk};

const TILE: Tile = Tile { rows: 16, cols: 32, depth: UNIT };
/// Each unit sums four neighbours in a row.
const FOOTPRINT: Footprint = Footprint { per_unit: 4, units: 128 };

/// An operand, read one element at a time.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Scalars<S: Numeric> {
    values: Box<[S]>,
    pub(super) matrices: Walk,
    mn_stride: usize,
    k_stride: usize,
}

#[cube]
impl<S: Numeric> Scalars<S> {
    pub(super) fn read(&self, matrix_start: usize, mn: u32, k: u32) -> S {
        self.values[matrix_start + mn as usize * self.mn_stride + k as usize * self.k_stride]
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn plain_gemm<S: Numeric, O: Numeric>(
    lhs: &Scalars<S>,
    rhs: &Scalars<S>,
    scales: &Scales,
    out: &mut Output<S, O>,
    scratch: &mut [Quad],
    schedule: &Schedule,
    #[define(S, O)] _storage: [ElemType; 2],
) {
    let across = comptime![TILE.cols / 4];
    let (row, col) = (UNIT_POS_X / across, UNIT_POS_X % across * 4);
    let mut partial =
        PartialSums::new(UNIT_POS_X, FOOTPRINT, comptime![schedule.nodes.unwrap_or_default()]);

    for item in range_stepped(CUBE_POS_X, schedule.items, CUBE_COUNT_X) {
        let work = schedule.work(item);
        let mut left = InRegisters::zeroed(comptime![FOOTPRINT.per_unit]);
        for index in 0..2 * schedule.pairs() {
            let leaf = schedule.leaf(&work, index);
            let sums =
                sum_leaf(lhs, rhs, scales, (work.row + row, work.col + col), leaf, &work, schedule);
            partial.absorb_leaf(&mut left, &sums, leaf, index, schedule.leaf_levels, scratch);
        }
        #[unroll]
        for i in 0..4u32 {
            out.store(partial.latest.get(comptime![i as usize]), row, col + i, &work, schedule);
        }
    }
}

#[cube]
fn sum_leaf<S: Numeric>(
    lhs: &Scalars<S>,
    rhs: &Scalars<S>,
    scales: &Scales,
    at: (u32, u32),
    leaf: Span,
    work: &Work,
    schedule: &Schedule,
) -> InRegisters {
    let (row, col) = at;
    let mut sums = InRegisters::zeroed(4usize);
    if row < schedule.m && col < schedule.n {
        for step in leaf.start..leaf.end {
            let (matrix, step) = schedule.locate(work, step);
            let lhs_start = lhs.matrices.offset(matrix as usize);
            let rhs_start = rhs.matrices.offset(matrix as usize);
            for k in step * UNIT..min((step + 1) * UNIT, schedule.k) {
                let left = lhs.read(lhs_start, row, k);
                #[unroll]
                for i in 0..4usize {
                    let col = min(col + i as u32, schedule.n - 1);
                    // The product of two halves is exact, so fusing it changes no bit.
                    sums.values[i] +=
                        scales.product::<S>(left, rhs.read(rhs_start, col, k), (row, k, col));
                }
            }
        }
    }
    sums
}

pub(super) fn scalars<S: Numeric>(client: &Client, operand: &Operand) -> ScalarsLaunch<S> {
    let (view, mn) = (&operand.0, operand.batch_rank());
    // An operand with K = 0 may have no memory to bind, and is never read.
    let values = match view.len() {
        0 => crate::View::empty(client, &[1], view.dtype).buffer(),
        _ => view.buffer(),
    };
    ScalarsLaunch::new(values, walk(operand.batch_dims()), view.strides[mn], view.strides[mn + 1])
}

pub(super) fn capacity(client: &Client) -> Capacity {
    Capacity::new(TILE, 8 * grid::processors(client))
}

pub(super) fn launch(job: Job) {
    let Job { client, gemm, plan, .. } = job;
    // SAFETY: reads are guarded by M, N and K, and writes by M and N.
    unsafe {
        plain_gemm::launch_unchecked(
            client,
            CubeCount::Static(plan.workers() as u32, 1, 1),
            CubeDim::new_1d(FOOTPRINT.units as u32),
            grid::address_type([&gemm.lhs.0, &gemm.rhs.0, &job.out].into_iter().chain(job.bias)),
            scalars(client, &gemm.lhs),
            scalars(client, &gemm.rhs),
            scales_argument(gemm),
            output_argument(&job),
            FOOTPRINT.scratch(&job, plan.workers()),
            plan.schedule(gemm),
            [gemm.dtype().storage(client), job.out.dtype.storage(client)],
        );
    }
}
