//! Sums the columns of the right operand as its stages pass, which gives a bias's gradient.
//!
//! The three idle planes of the producer's warpgroup do it. The cubes of a column of tiles all see
//! the same stages, so each of their planes takes a few columns, and sums them over all of its K.

use cubecl::prelude::*;

use super::producer::stages_of;
use super::tiling::{Blueprint, DEPTH, SUMMING_PLANES};
use crate::expression::Buffer;
use crate::gemm::schedule::Schedule;
use crate::math::zeros;
use crate::ptx::matrix::unpack;
use crate::ptx::transfer::read_shared_chunk;
use crate::ptx::wgmma::{BLOCK_BYTES, ROW_BYTES};
use crate::ring::Ring;

/// `sums` has a row for each split of K. `plane` counts the summing planes.
#[cube]
pub(super) fn sum_columns(
    sums: &mut Buffer,
    base: u32,
    plane: u32,
    schedule: &Schedule,
    #[comptime] blueprint: Blueprint,
) {
    let tiling = comptime![blueprint.tiling];
    let chunks = comptime![blueprint.summed_chunks];
    // Neighbouring lanes take neighbouring lines, which the swizzle puts in different banks.
    let lines = comptime![32 / chunks];
    let lane = UNIT_POS_X % 32;
    let mut ring = Ring::at(base, 0u32, comptime![blueprint.ring()]);
    for item in
        range_stepped(CUBE_POS_X / tiling.cluster, schedule.items, CUBE_COUNT_X / tiling.cluster)
    {
        let work = schedule.work(item);
        let cube = work.row / tiling.rows + CUBE_POS_X % tiling.cluster;
        let chunk = (cube * SUMMING_PLANES + plane) * chunks + lane / lines;
        let has_chunk = chunk < comptime![tiling.cols / 8];
        let mut totals = zeros(8usize);
        for _ in 0..stages_of(&work, blueprint) {
            ring.wait_until_full();
            if has_chunk {
                let block =
                    ring.address() + comptime![blueprint.lhs_bytes()] + chunk / 8 * BLOCK_BYTES;
                for line in range_stepped(lane % lines, DEPTH, comptime![2 * lines]) {
                    #[unroll]
                    for step in 0..2u32 {
                        let line = line + comptime![step * lines];
                        let words =
                            read_shared_chunk(block + line * ROW_BYTES + ((chunk ^ line) % 8) * 16);
                        #[unroll]
                        for i in 0..4usize {
                            let (low, high) =
                                unpack(words.extract(i), comptime![blueprint.instruction.dtype]);
                            totals[2 * i] += low;
                            totals[2 * i + 1] += high;
                        }
                    }
                }
            }
            ring.release_by_units();
        }
        #[unroll]
        for i in 0..8usize {
            let mut total = totals[i];
            #[unroll]
            for level in 0..comptime![lines.ilog2()] {
                total += plane_shuffle_xor(total, comptime![1u32 << level]);
            }
            let col = work.col + chunk * 8 + comptime![i as u32];
            if has_chunk && lane % lines == 0 && col < schedule.n {
                sums.set::<f32>(work.matrix as usize * schedule.n as usize + col as usize, total);
            }
        }
    }
}
