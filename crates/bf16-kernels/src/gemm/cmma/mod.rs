//! The portable tensor-core GEMM. Its fragment and plane sizes come from the device.
//!
//! It has no asynchronous copies, so each unit loads a step into registers, and stages it a step later.

mod stage;
mod tiling;

use cubecl::cmma::{self, Matrix, MatrixIdent, MatrixLayout};
use cubecl::prelude::*;

use self::stage::{Lines, Stages, lines_argument, vector_widths};
use self::tiling::Tiling;
pub(crate) use self::tiling::fragment_size;
use super::Gemm;
use super::launch::Job;
use super::output::Output;
use super::partial_sums::{InRegisters, PartialSums, Quad, Sums, SumsExpand};
use super::schedule::{Capacity, Schedule, Work};
use super::tree::{Span, UNIT};
use crate::{Error, grid};

/// A cube's shared memory, and this plane's place in the tile.
#[derive(CubeType)]
struct Workspace<S: Numeric, L: Size, R: Size> {
    lhs: Stages<S, L>,
    rhs: Stages<S, R>,
    /// One fragment per plane: the way from a fragment's opaque layout to known positions.
    exchange: Shared<[f32]>,
    row: u32,
    col: u32,
    #[cube(comptime)]
    tiling: Tiling,
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn cmma_gemm<S: Numeric, O: Numeric, L: Size, R: Size, N: Size>(
    lhs: &Lines<S, L>,
    rhs: &Lines<S, R>,
    out: &mut Output<S, O, N>,
    scratch: &mut [Quad],
    schedule: &Schedule,
    #[comptime] tiling: Tiling,
    #[define(S, O)] _storage: [ElemType; 2],
) {
    let exchanged = comptime![(tiling.share() * tiling.units()) as usize];
    let mut space = Workspace::<S, L, R> {
        lhs: Stages::<S, L>::new(comptime![tiling.tile().rows], comptime![lhs.major], tiling),
        rhs: Stages::<S, R>::new(comptime![tiling.tile().cols], comptime![rhs.major], tiling),
        exchange: Shared::new_aligned_slice(exchanged, 32usize),
        row: UNIT_POS_Y / comptime![tiling.planes.1]
            * comptime![tiling.down * tiling.fragment.rows],
        col: UNIT_POS_Y % comptime![tiling.planes.1]
            * comptime![tiling.across * tiling.fragment.cols],
        tiling,
    };
    let fragments = comptime![tiling.down * tiling.across];

    for item in range_stepped(CUBE_POS_X, schedule.items, CUBE_COUNT_X) {
        let work = schedule.work(item);
        if comptime![schedule.nodes.is_some()] {
            let mut partial = PartialSums::new(
                UNIT_POS,
                comptime![tiling.footprint()],
                comptime![schedule.nodes.unwrap()],
            );
            let mut left = InRegisters::zeroed(comptime![tiling.footprint().per_unit]);
            for index in 0..2 * schedule.pairs() {
                let leaf = schedule.leaf(&work, index);
                let sums = space.multiply(lhs, rhs, leaf, &work, schedule);
                let sums = space.spread(&sums);
                partial.absorb_leaf(&mut left, &sums, leaf, index, schedule.leaf_levels, scratch);
            }
            for fragment in 0..fragments {
                space.put_back(&partial.latest, fragment);
                space.store(fragment, out, &work, schedule);
            }
        } else {
            let sums = space.multiply(lhs, rhs, work.steps, &work, schedule);
            // The loop stays rolled, so that the epilogue is compiled once.
            for fragment in 0..fragments {
                #[unroll]
                for known in 0..fragments {
                    if fragment == known {
                        space.exchange(&sums[comptime![known as usize]]);
                    }
                }
                sync_cube();
                space.store(fragment, out, &work, schedule);
                sync_cube();
            }
        }
    }
}

#[cube]
impl<S: Numeric, L: Size, R: Size> Workspace<S, L, R> {
    fn multiply(
        &mut self,
        lhs: &Lines<S, L>,
        rhs: &Lines<S, R>,
        steps: Span,
        work: &Work,
        schedule: &Schedule,
    ) -> Sequence<Matrix<f32>> {
        let tiling = comptime![self.tiling];
        let size = comptime![tiling.fragment];
        let mut sums = Sequence::<Matrix<f32>>::new();
        #[unroll]
        for _ in 0..comptime![tiling.down * tiling.across] {
            sums.push(Matrix::<f32>::from_value(
                MatrixIdent::Accumulator,
                comptime![size.rows as usize],
                comptime![size.cols as usize],
                comptime![size.depth as usize],
                MatrixLayout::Undefined,
                0.0f32,
            ));
        }

        self.fetch(lhs, rhs, steps.start, work, schedule);
        self.fill(0u32, lhs, rhs, steps.start, work, schedule);
        // Past the last step it takes the first again: a branch would keep the loads from the products.
        let mut next = select(steps.start + 1 < steps.end, steps.start + 1, steps.start);
        self.fetch(lhs, rhs, next, work, schedule);
        sync_cube();
        for step in steps.start..steps.end {
            let (turn, slices) = (step - steps.start, comptime![UNIT / size.depth]);
            #[unroll]
            for slice in 0..slices {
                let (left, right) = self.slice(turn % tiling.stages, comptime![slice * size.depth]);
                // The loads that start here have a whole step to arrive.
                if comptime![slice + 1 == slices] {
                    if comptime![tiling.stages == 1] {
                        sync_cube();
                    }
                    self.fill((turn + 1) % tiling.stages, lhs, rhs, next, work, schedule);
                    next = select(step + 2 < steps.end, step + 2, steps.start);
                    self.fetch(lhs, rhs, next, work, schedule);
                }
                #[unroll]
                for index in 0..sums.len() {
                    let (i, j) =
                        comptime![(index / tiling.across as usize, index % tiling.across as usize)];
                    cmma::execute(&left[i], &right[j], &sums[index], &sums[index]);
                }
            }
            sync_cube();
        }
        sums
    }

    fn fetch(
        &mut self,
        lhs: &Lines<S, L>,
        rhs: &Lines<S, R>,
        step: u32,
        work: &Work,
        schedule: &Schedule,
    ) {
        self.lhs.fetch(lhs, lhs.step(work.row, step, work, schedule));
        self.rhs.fetch(rhs, rhs.step(work.col, step, work, schedule));
    }

    fn fill(
        &mut self,
        stage: u32,
        lhs: &Lines<S, L>,
        rhs: &Lines<S, R>,
        step: u32,
        work: &Work,
        schedule: &Schedule,
    ) {
        self.lhs.fill(stage, lhs, lhs.step(work.row, step, work, schedule));
        self.rhs.fill(stage, rhs, rhs.step(work.col, step, work, schedule));
    }

    /// The plane's fragments of both operands at `k` of `stage`.
    fn slice(&self, stage: u32, #[comptime] k: u32) -> (Sequence<Matrix<S>>, Sequence<Matrix<S>>) {
        let size = comptime![self.tiling.fragment];
        let mut right = Sequence::<Matrix<S>>::new();
        #[unroll]
        for j in 0..comptime![self.tiling.across] {
            let place = comptime![(j * size.cols, k)];
            right.push(self.rhs.fragment(stage, self.col, place, MatrixIdent::B, size));
        }
        let mut left = Sequence::<Matrix<S>>::new();
        #[unroll]
        for i in 0..comptime![self.tiling.down] {
            let place = comptime![(i * size.rows, k)];
            left.push(self.lhs.fragment(stage, self.row, place, MatrixIdent::A, size));
        }
        (left, right)
    }

    /// Leaves `fragment` in the plane's part of the exchange, in row-major order.
    fn exchange(&mut self, fragment: &Matrix<f32>) {
        let start = (UNIT_POS_Y * comptime![self.tiling.fragment_len()]) as usize;
        let cols = comptime![self.tiling.fragment.cols];
        cmma::store(&mut self.exchange[start..], fragment, cols, MatrixLayout::RowMajor);
    }

    /// Where this unit's share of a fragment starts in the exchange.
    fn own_share(&self) -> usize {
        (UNIT_POS * comptime![self.tiling.share()]) as usize
    }

    /// Deals each unit its share of every fragment.
    fn spread(&mut self, fragments: &Sequence<Matrix<f32>>) -> InRegisters {
        let share = comptime![self.tiling.share() as usize];
        let mut sums = InRegisters::zeroed(comptime![self.tiling.footprint().per_unit]);
        #[unroll]
        for fragment in 0..fragments.len() {
            self.exchange(&fragments[fragment]);
            sync_cube();
            #[unroll]
            for i in 0..share {
                sums.values[comptime![fragment * share + i]] = self.exchange[self.own_share() + i];
            }
            sync_cube();
        }
        sums
    }

    /// Returns this unit's share of `fragment` to the exchange.
    fn put_back(&mut self, sums: &InRegisters, fragment: u32) {
        let (share, start) = (comptime![self.tiling.share() as usize], self.own_share());
        #[unroll]
        for index in 0..comptime![self.tiling.footprint().per_unit] {
            if fragment == comptime![(index / share) as u32] {
                self.exchange[start + comptime![index % share]] = sums.get(index);
            }
        }
    }

    /// Stores this unit's share of `fragment`, which is in the exchange.
    fn store<O: Numeric, N: Size>(
        &self,
        fragment: u32,
        out: &mut Output<S, O, N>,
        work: &Work,
        schedule: &Schedule,
    ) {
        let (tiling, width) = (comptime![self.tiling], N::value());
        let size = comptime![tiling.fragment];
        for first in range_stepped(0, comptime![tiling.share() as usize], width) {
            let mut sums = Vector::<f32, N>::empty();
            #[unroll]
            for i in 0..width {
                sums.insert(i, self.exchange[self.own_share() + first + i]);
            }
            let at = UNIT_POS_X * comptime![tiling.share()] + first as u32;
            let row = self.row + fragment / tiling.across * size.rows + at / size.cols;
            let col = self.col + fragment % tiling.across * size.cols + at % size.cols;
            out.store_in_tile(sums, row, col, work, schedule);
        }
    }
}

pub(super) fn capacity(client: &Client, gemm: &Gemm) -> Result<Capacity, Error> {
    Ok(Tiling::new(client, gemm)?.capacity(client))
}

pub(super) fn launch(job: Job) {
    let Job { client, gemm, plan, .. } = job;
    let tiling = Tiling::new(client, gemm).expect("the plan was made for this tiling");
    let [lhs_width, rhs_width] = vector_widths(client, gemm);
    let width = grid::row_vector_width(client, &[&job.out.view]).min(tiling.share() as usize);
    // SAFETY: reads are guarded by M, N and K, and writes by M and N.
    unsafe {
        cmma_gemm::launch_unchecked(
            client,
            CubeCount::Static(plan.workers() as u32, 1, 1),
            CubeDim::new_2d(tiling.plane_size, tiling.planes.0 * tiling.planes.1),
            job.address_type(),
            lhs_width,
            rhs_width,
            width,
            lines_argument(gemm, 0, lhs_width),
            lines_argument(gemm, 1, rhs_width),
            job.out.argument(client, job.address_type(), width),
            tiling.footprint().scratch(&job, plan.workers()),
            plan.schedule(gemm),
            tiling,
            [gemm.dtype().native(), job.out.view.dtype.storage(client)],
        );
    }
}
