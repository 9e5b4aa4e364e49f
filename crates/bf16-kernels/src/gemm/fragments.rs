//! Stores sums that are laid out as NVIDIA's matrix instructions leave them.
//!
//! A plane holds blocks of 16 rows. In each block, and for every 8 columns, a lane has four sums:
//! two neighbours in row `lane / 4`, and the two that lie 8 rows below.

use cubecl::prelude::*;

use super::bias::Bias;
use super::partial_sums::{Sums, SumsExpand};
use super::schedule::Schedule;
use crate::dtype::narrow;
use crate::walk::{Walk, line_walk};

/// The sums that one plane holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Blocks {
    pub(super) count: u32,
    /// Rows from the start of one block to the next.
    pub(super) spacing: u32,
    pub(super) cols: u32,
}

impl Blocks {
    pub(super) fn per_unit(self) -> u32 {
        self.count * self.cols / 2
    }
}

/// Where a plane's sums start in the result.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub(super) struct Origin {
    pub(super) matrix: u32,
    pub(super) row: u32,
    pub(super) col: u32,
}

/// The bias of a plane's columns, spread over its lanes. Loaded before the product, it costs the
/// epilogue no trip to memory.
#[derive(CubeType)]
pub(super) struct PlaneBias {
    values: Array<f32>,
    #[cube(comptime)]
    present: bool,
}

#[cube]
impl PlaneBias {
    pub(super) fn load<S: Numeric>(
        bias: &Bias<S>,
        batch: u32,
        col: u32,
        n: u32,
        #[comptime] blocks: Blocks,
    ) -> PlaneBias {
        let len = comptime![blocks.cols.div_ceil(64) as usize * 2];
        let mut values = Array::<f32>::new(len);
        #[unroll]
        for i in 0..len {
            let at = col + UNIT_POS_X % 32 * 2 + comptime![(i / 2 * 64 + i % 2) as u32];
            values[i] = bias.add_to(-0.0f32, batch as usize, min(at, n - 1) as usize);
        }
        PlaneBias { values, present: bias.is_present() }
    }

    /// Sum `index` of `sums`, plus the bias of its column.
    pub(super) fn add_to<R: Sums>(
        &self,
        sums: &R,
        #[comptime] index: u32,
        #[comptime] blocks: Blocks,
    ) -> f32 {
        let sum = sums.get(comptime![index as usize]);
        if comptime![self.present] {
            let group = comptime![index % (blocks.cols / 2) / 4];
            let held = self.values[comptime![(group / 8 * 2 + index % 2) as usize]];
            sum + plane_shuffle(held, UNIT_POS_X % 4 + comptime![group % 8 * 4])
        } else {
            sum
        }
    }
}

/// The result, written in pairs. Its strides are even, so no pair leaves its row.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Pairs<O: Numeric> {
    pub(super) values: Box<[Vector<O, Const<2>>]>,
    lines: Walk,
}

#[cube]
impl<O: Numeric> Pairs<O> {
    /// The pair that starts at an even `col`.
    pub(super) fn place(&self, matrix: u32, row: u32, col: u32, schedule: &Schedule) -> usize {
        self.lines.offset(matrix as usize * schedule.m as usize + row as usize) + col as usize / 2
    }

    pub(super) fn store<R: Sums>(
        &mut self,
        sums: &R,
        bias: &PlaneBias,
        origin: Origin,
        schedule: &Schedule,
        #[comptime] blocks: Blocks,
    ) {
        let lane = UNIT_POS_X % 32;
        let col = origin.col + lane % 4 * 2;
        #[unroll]
        for half_block in 0..comptime![blocks.count * 2] {
            let row = origin.row
                + lane / 4
                + comptime![half_block / 2 * blocks.spacing + half_block % 2 * 8];
            let start = self.place(origin.matrix, row, col, schedule);
            #[unroll]
            for group in 0..comptime![blocks.cols / 8] {
                let first =
                    comptime![half_block / 2 * blocks.cols / 2 + group * 4 + half_block % 2 * 2];
                let mut pair = Vector::<f32, Const<2>>::empty();
                pair.insert(0usize, bias.add_to::<R>(sums, first, blocks));
                pair.insert(1usize, bias.add_to::<R>(sums, comptime![first + 1], blocks));
                if row < schedule.m && col + group * 8 < schedule.n {
                    self.values[start + comptime![group as usize * 4]] = narrow(pair);
                }
            }
        }
    }
}

pub(super) fn pairs_argument<O: Numeric>(out: &crate::View) -> PairsLaunch<O> {
    PairsLaunch::new(out.buffer(), line_walk(out, 2))
}
