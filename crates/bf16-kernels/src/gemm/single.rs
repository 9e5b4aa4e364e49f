//! The GEMM of f32 operands, which no matrix unit multiplies without rounding them.
//!
//! A cube stages a step of each operand in shared memory, and each unit sums a 4 x 4 part of the
//! tile. It has one form, so it is never tuned.

use cubecl::prelude::*;

use super::Major;
use super::launch::Job;
use super::output::Output;
use super::plain::{Scalars, scalars};
use super::schedule::{Capacity, Schedule, Tile};
use super::tree::UNIT;
use crate::grid;
use crate::math::zeros;

const SIDE: u32 = 64;
const TILE: Tile = Tile { rows: SIDE, cols: SIDE, depth: UNIT };
/// Units along each side of the tile. Those of a unit's sums lie this far apart.
const ACROSS: u32 = 16;
const UNITS: u32 = ACROSS * ACROSS;
const PART: u32 = SIDE / ACROSS;
/// It is odd, so that the units that store along K meet different banks.
const PITCH: u32 = SIDE + 1;

/// Copies a step of an operand to `stage`, with 0 outside it. `first` and `ends` are along M or N,
/// and along K.
#[cube]
fn stage_step(
    operand: &Scalars<f32>,
    stage: &mut Shared<[f32]>,
    matrix: u32,
    first: (u32, u32),
    ends: (u32, u32),
    #[comptime] major: Major,
) {
    let matrix = operand.matrix(matrix);
    #[unroll]
    for round in 0..comptime![SIDE * UNIT / UNITS] {
        let index = round * UNITS + UNIT_POS_X;
        let (mn, k) = if comptime![major == Major::K] {
            (index / UNIT, index % UNIT)
        } else {
            (index % SIDE, index / SIDE)
        };
        let mut value = 0.0f32;
        if first.0 + mn < ends.0 && first.1 + k < ends.1 {
            value = operand.read(matrix, first.0 + mn, first.1 + k);
        }
        stage[(k * PITCH + mn) as usize] = value;
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn f32_gemm(
    lhs: &Scalars<f32>,
    rhs: &Scalars<f32>,
    out: &mut Output<f32, f32, Const<1>>,
    schedule: &Schedule,
    #[comptime] majors: [Major; 2],
) {
    let mut left = Shared::<[f32]>::new_slice(comptime![(UNIT * PITCH) as usize]);
    let mut right = Shared::<[f32]>::new_slice(comptime![(UNIT * PITCH) as usize]);
    let (row, col) = (UNIT_POS_X / ACROSS, UNIT_POS_X % ACROSS);
    for item in range_stepped(CUBE_POS_X, schedule.items, CUBE_COUNT_X) {
        let work = schedule.work(item);
        let mut sums = zeros(comptime![(PART * PART) as usize]);
        for step in work.steps.start..work.steps.end {
            let (matrix, step) = schedule.locate(&work, step);
            let first = work.depth.start + step * UNIT;
            let (rows, cols) = ((work.row, first), (work.col, first));
            stage_step(
                lhs,
                &mut left,
                matrix,
                rows,
                (schedule.m, work.depth.end),
                comptime![majors[0]],
            );
            stage_step(
                rhs,
                &mut right,
                matrix,
                cols,
                (schedule.n, work.depth.end),
                comptime![majors[1]],
            );
            sync_cube();
            for k in 0..UNIT {
                #[unroll]
                for i in 0..comptime![PART * PART] {
                    let x = left[(k * PITCH + row + comptime![i / PART * ACROSS]) as usize];
                    let y = right[(k * PITCH + col + comptime![i % PART * ACROSS]) as usize];
                    sums[i as usize] = fma(x, y, sums[i as usize]);
                }
            }
            sync_cube();
        }
        #[unroll]
        for i in 0..comptime![PART * PART] {
            let at = (row + comptime![i / PART * ACROSS], col + comptime![i % PART * ACROSS]);
            out.store_in_tile(Vector::new(sums[i as usize]), at.0, at.1, &work, schedule);
        }
    }
}

pub(super) fn capacity(client: &Client) -> Capacity {
    Capacity::new(TILE, 4 * grid::processors(client))
}

pub(super) fn launch(job: Job) {
    let Job { client, gemm, plan, .. } = job;
    let [lhs, rhs] = scalars(client, gemm);
    // SAFETY: reads are guarded by M, N and K, and writes by M and N.
    unsafe {
        f32_gemm::launch_unchecked(
            client,
            CubeCount::Static(plan.workers() as u32, 1, 1),
            CubeDim::new_1d(UNITS),
            job.address_type(),
            lhs,
            rhs,
            job.out.argument(client, job.address_type(), 1),
            plan.schedule(gemm),
            gemm.majors(),
        );
    }
}
