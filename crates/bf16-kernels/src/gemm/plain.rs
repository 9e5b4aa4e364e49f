//! The GEMM that uses no matrix units, and so applies everywhere.

use cubecl::prelude::*;

use super::fp8::{Scales, scales_argument};
use super::launch::Job;
use super::output::Output;
use super::partial_sums::{Footprint, InRegisters, PartialSums, Quad, Sums, SumsExpand};
use super::problem::Operand;
use super::schedule::{Capacity, Schedule, Tile, Work};
use super::tree::{Span, UNIT};
use super::unfolded::Unfolding;
use super::{Gemm, Unfolded};
use crate::walk::{Walk, walk};
use crate::{View, grid};

const TILE: Tile = Tile { rows: 16, cols: 32, depth: UNIT };
/// Each unit sums four neighbours in a row.
const FOOTPRINT: Footprint = Footprint { per_unit: 4, units: 128, is_shared: false };

/// An operand, read one element at a time.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Scalars<S: Numeric> {
    values: Box<[S]>,
    matrices: Walk,
    mn_stride: usize,
    k_stride: usize,
    unfolding: ComptimeOption<Unfolding>,
}

#[cube]
impl<S: Numeric> Scalars<S> {
    /// A matrix's index, and where it starts.
    pub(super) fn matrix(&self, index: u32) -> (u32, usize) {
        (index, self.matrices.offset(index as usize))
    }

    pub(super) fn read(&self, matrix: (u32, usize), mn: u32, k: u32) -> S {
        #[comptime]
        match &self.unfolding {
            ComptimeOption::Some(unfolding) => unfolding.read::<S>(&self.values, matrix.0, mn, k),
            ComptimeOption::None => {
                self.values[matrix.1 + mn as usize * self.mn_stride + k as usize * self.k_stride]
            }
        }
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn plain_gemm<S: Numeric, O: Numeric>(
    lhs: &Scalars<S>,
    rhs: &Scalars<S>,
    scales: &Scales,
    out: &mut Output<S, O, Const<1>>,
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
            out.store_in_tile(
                Vector::new(partial.latest.get(comptime![i as usize])),
                row,
                col + i,
                &work,
                schedule,
            );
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
    if row < work.end && col < schedule.n {
        for step in leaf.start..leaf.end {
            let (matrix, step) = schedule.locate(work, step);
            let (lhs_matrix, rhs_matrix) = (lhs.matrix(matrix), rhs.matrix(matrix));
            let first = work.depth.start + step * UNIT;
            for k in first..min(first + UNIT, work.depth.end) {
                let left = lhs.read(lhs_matrix, row, k);
                #[unroll]
                for i in 0..4usize {
                    let col = min(col + i as u32, schedule.n - 1);
                    // The product of two halves is exact, so fusing it changes no bit.
                    sums.values[i] +=
                        scales.product::<S>(left, rhs.read(rhs_matrix, col, k), (row, k, col));
                }
            }
        }
    }
    sums
}

/// The left and the right operand.
pub(super) fn scalars<S: Numeric>(client: &Client, gemm: &Gemm) -> [ScalarsLaunch<S>; 2] {
    let argument = |operand: &Operand, memory: &View, unfolded: Option<&Unfolded>| {
        let (strides, mn) = (&operand.0.strides, operand.batch_rank());
        // An operand with K = 0 may have no memory to bind, and is never read.
        let values = match memory.len() {
            0 => View::empty(client, &[1], memory.dtype).buffer(),
            _ => memory.buffer(),
        };
        let (matrices, unfolding) = (walk(operand.batch_dims()), unfolded.map(|x| x.argument(1)));
        ScalarsLaunch::new(values, matrices, strides[mn], strides[mn + 1], unfolding.into())
    };
    [
        argument(&gemm.lhs, gemm.lhs_memory(), gemm.unfolded.as_ref()),
        argument(&gemm.rhs, &gemm.rhs.0, None),
    ]
}

pub(super) fn capacity(client: &Client) -> Capacity {
    Capacity::new(TILE, 8 * grid::processors(client))
}

pub(super) fn launch(job: Job) {
    let Job { client, gemm, plan, .. } = job;
    let [lhs, rhs] = scalars(client, gemm);
    // SAFETY: reads are guarded by M, N and K, and writes by M and N.
    unsafe {
        plain_gemm::launch_unchecked(
            client,
            CubeCount::Static(plan.workers() as u32, 1, 1),
            CubeDim::new_1d(FOOTPRINT.units as u32),
            job.address_type(),
            lhs,
            rhs,
            scales_argument(gemm),
            job.out.argument(client, job.address_type(), 1),
            FOOTPRINT.scratch(&job, plan.workers()),
            plan.schedule(gemm),
            [gemm.dtype().storage(client), job.out.view.dtype.storage(client)],
        );
    }
}
