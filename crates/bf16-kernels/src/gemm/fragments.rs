//! Stores sums that are laid out as NVIDIA's matrix instructions leave them.
//!
//! A plane holds blocks of 16 rows. In each block, and for every 8 columns, a lane has four sums:
//! two neighbours in row `lane / 4`, and the two that lie 8 rows below.

use cubecl::prelude::*;

use super::output::{Bias, Output, OutputExpand};
use super::partial_sums::{Sums, SumsExpand};
use super::schedule::Schedule;
use crate::Dtype;
use crate::dtype::narrow;
use crate::ptx::matrix::{pack, unpack};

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
    /// The first row that it must not store.
    pub(super) end: u32,
}

/// The bias of a plane's columns, spread over its lanes in pairs. Loaded before the product, it
/// costs the store no trip to memory.
#[derive(CubeType)]
pub(super) struct PlaneBias {
    pairs: Array<u32>,
    /// Its half type, if there is a bias.
    #[cube(comptime)]
    dtype: Option<Dtype>,
}

#[cube]
impl PlaneBias {
    pub(super) fn load<S: Numeric>(
        bias: &Bias<S>,
        batch: u32,
        col: u32,
        #[comptime] blocks: Blocks,
    ) -> PlaneBias {
        let (storage, is_present) = (elem_type_of::<S>(), bias.is_present());
        let dtype =
            comptime![if storage == Dtype::F16.native() { Dtype::F16 } else { Dtype::Bf16 }];
        let len = comptime![blocks.cols.div_ceil(64) as usize];
        let mut pairs = Array::<u32>::new(len);
        if comptime![is_present] {
            #[unroll]
            for i in 0..len {
                let at = (col + UNIT_POS_X % 32 * 2) as usize + i * 64;
                let low = bias.add_to(-0.0f32, batch as usize, at);
                pairs[i] = pack(low, bias.add_to(-0.0f32, batch as usize, at + 1), dtype);
            }
        }
        PlaneBias { pairs, dtype: comptime![is_present.then_some(dtype)] }
    }

    /// The sum at an even `index` of `sums` and the next one, plus the bias of their columns.
    pub(super) fn add_to<R: Sums>(
        &self,
        sums: &R,
        #[comptime] index: u32,
        #[comptime] blocks: Blocks,
    ) -> (f32, f32) {
        let (low, high) =
            (sums.get(comptime![index as usize]), sums.get(comptime![index as usize + 1]));
        if comptime![self.dtype.is_some()] {
            let group = comptime![index % (blocks.cols / 2) / 4];
            let held = self.pairs[comptime![group as usize / 8]];
            let pair = plane_shuffle(held, UNIT_POS_X % 4 + comptime![group % 8 * 4]);
            let bias = unpack(pair, comptime![self.dtype.unwrap()]);
            (low + bias.0, high + bias.1)
        } else {
            (low, high)
        }
    }
}

#[cube]
impl<S: Numeric, O: Numeric> Output<S, O, Const<2>> {
    /// Stores a plane's sums straight from its registers. There must be no epilogue.
    pub(super) fn store_fragments<R: Sums>(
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
            let start = self.place(schedule.line(origin.matrix, row), col as usize);
            #[unroll]
            for group in 0..comptime![blocks.cols / 8] {
                let first =
                    comptime![half_block / 2 * blocks.cols / 2 + group * 4 + half_block % 2 * 2];
                let mut pair = Vector::<f32, Const<2>>::empty();
                let (low, high) = bias.add_to::<R>(sums, first, blocks);
                pair.insert(0usize, low);
                pair.insert(1usize, high);
                if row < origin.end && col + group * 8 < schedule.n {
                    self.values[start + comptime![group as usize * 4]] = narrow(pair);
                }
            }
        }
    }
}
