//! The scales as the GEMM kernels apply them.

use cubecl::prelude::*;

use super::format::decode;
use super::{BLOCK, Recipe, Scaling};
use crate::View;
use crate::dtype::widen_one;
use crate::gemm::Gemm;
use crate::gemm::fragments::{Blocks, Origin};
use crate::gemm::partial_sums::InRegisters;
use crate::ptx::transfer::{global_address, read_early};

/// The scales of both operands.
#[derive(Clone, Debug)]
pub(in crate::gemm) struct Tables {
    pub(in crate::gemm) recipe: Recipe,
    pub(in crate::gemm) views: [View; 2],
}

#[derive(CubeLaunch, CubeType)]
struct Table {
    scales: Box<[f32]>,
    strides: (u32, u32),
    last: u32,
}

#[cube]
impl Table {
    /// Past the last line, it reads that one. `pair` counts pairs of codes along K.
    fn read(&self, line: u32, pair: u32) -> f32 {
        let block = pair / comptime![BLOCK as u32 / 2];
        self.scales[min(line, self.last) as usize * self.strides.0 as usize
            + block as usize * self.strides.1 as usize]
    }

    /// Of the line's first scale.
    fn address(&self, line: u32) -> u64 {
        let index = u64::cast_from(min(line, self.last)) * u64::cast_from(self.strides.0);
        global_address(&self.scales) + 4 * index
    }
}

/// Nothing, unless the operands are FP8.
#[derive(CubeLaunch, CubeType)]
pub(in crate::gemm) struct Scales {
    tables: Sequence<Table>,
    #[cube(comptime)]
    pub(in crate::gemm) recipe: Option<Recipe>,
}

#[cube]
impl Scales {
    fn per_column(&self) -> comptime_type!(bool) {
        comptime![self.recipe.unwrap().scaling == Scaling::Row]
    }

    /// Of the sums at `pair` in `row`, and in the block of columns that holds `col`.
    pub(in crate::gemm) fn factor(&self, row: u32, col: u32, pair: u32) -> f32 {
        let of_row = self.tables[0usize].read(row, pair);
        let per_column = self.per_column();
        if per_column {
            of_row
        } else {
            of_row * self.tables[1usize].read(col / BLOCK as u32, pair)
        }
    }

    /// Applies what [`Self::factor`] leaves out.
    pub(in crate::gemm) fn finish(
        &self,
        sums: &mut InRegisters,
        origin: Origin,
        #[comptime] blocks: Blocks,
    ) {
        let per_column = self.per_column();
        if per_column {
            #[unroll]
            for i in 0..comptime![blocks.per_unit()] {
                let col = origin.col
                    + UNIT_POS_X % 4 * 2
                    + comptime![i % (blocks.cols / 2) / 4 * 8 + i % 2];
                sums.values[comptime![i as usize]] *= self.tables[1usize].read(col, 0u32);
            }
        }
    }

    /// The product of the operands' elements at (`row`, `k`) and (`k`, `col`), of any type.
    pub(in crate::gemm) fn product<S: Numeric>(&self, lhs: S, rhs: S, at: (u32, u32, u32)) -> f32 {
        if comptime![self.recipe.is_none()] {
            widen_one::<S>(lhs) * widen_one::<S>(rhs)
        } else {
            let (row, k, col) = at;
            let formats = comptime![self.recipe.unwrap().formats];
            let codes =
                (u32::cast_from(u16::reinterpret(lhs)), u32::cast_from(u16::reinterpret(rhs)));
            let low =
                decode(codes.0, comptime![formats[0]]) * decode(codes.1, comptime![formats[1]]);
            let high = decode(codes.0 >> 8, comptime![formats[0]])
                * decode(codes.1 >> 8, comptime![formats[1]]);
            let per_column = self.per_column();
            let of_column =
                if per_column { self.tables[1usize].read(col, k) } else { 1.0f32.runtime() };
            (low + high) * (self.factor(row, col, k) * of_column)
        }
    }
}

/// A CUDA plane's scales for one block of K, a lane holding each: those of its 16 rows, then those
/// of its blocks of columns. They come from L2, so they are fetched a block before their use.
#[derive(CubeType)]
pub(in crate::gemm) struct PlaneScales {
    first: u64,
    stride: u32,
    fetched: f32,
    #[cube(comptime)]
    per_column: bool,
}

#[cube]
impl PlaneScales {
    pub(in crate::gemm) fn new(scales: &Scales, origin: Origin) -> PlaneScales {
        let lane = UNIT_POS_X % 32;
        let (lhs, rhs) = (&scales.tables[0usize], &scales.tables[1usize]);
        let of_block = rhs.address(origin.col / BLOCK as u32 + lane % 2);
        PlaneScales {
            first: select(lane < 16, lhs.address(origin.row + lane), of_block),
            // Without the shuffle, ptxas reads the stride anew for every block, and waits for it.
            stride: plane_shuffle(select(lane < 16, lhs.strides.1, rhs.strides.1), lane),
            fetched: 0.0f32,
            per_column: scales.per_column(),
        }
    }

    pub(in crate::gemm) fn fetch(&mut self, block: u32) {
        let index = u64::cast_from(block) * u64::cast_from(self.stride);
        self.fetched = read_early(self.first + 4 * index);
    }

    /// Writes [`Scales::factor`] of this unit's two rows, for each of one or two blocks of columns.
    pub(in crate::gemm) fn spread(&self, factors: &mut Array<f32>, #[comptime] blocks: u32) {
        #[unroll]
        for half in 0..2u32 {
            let of_row = plane_shuffle(self.fetched, UNIT_POS_X % 32 / 4 + 8 * half);
            #[unroll]
            for block in 0..blocks {
                factors[comptime![(2 * block + half) as usize]] = of_row;
            }
        }
        #[unroll]
        for block in 0..comptime![if self.per_column { 0 } else { blocks }] {
            let of_block = plane_broadcast(self.fetched, comptime![16 + block]);
            factors[comptime![2 * block as usize]] *= of_block;
            factors[comptime![2 * block as usize + 1]] *= of_block;
        }
    }
}

pub(in crate::gemm) fn scales_argument(gemm: &Gemm) -> ScalesLaunch {
    let table = |view: &View| {
        let strides = (view.strides[0] as u32, view.strides[1] as u32);
        TableLaunch::new(view.buffer(), strides, view.shape[0] as u32 - 1)
    };
    let tables = gemm.scales.iter().flat_map(|scales| &scales.views).map(table);
    ScalesLaunch::new(tables.collect(), gemm.fp8())
}
