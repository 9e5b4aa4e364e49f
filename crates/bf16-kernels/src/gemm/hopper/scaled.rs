//! A consumer of FP8 stages. It waits for each product and scales it, while the other consumer's
//! product keeps the tensor cores busy.

use cubecl::prelude::*;

use super::consumer::Consumer;
use super::tiling::DEPTH;
use crate::gemm::fp8::Scales;
use crate::gemm::fragments::Origin;
use crate::gemm::partial_sums::InRegisters;
use crate::gemm::schedule::Work;
use crate::ptx::wgmma::{self, BLOCK_BYTES, ROW_BYTES, descriptor};
use crate::ring::Ring;

/// Columns of one product: as many as leave registers for the totals, and share a scale.
const WAVE: u32 = 128;

#[cube]
pub(super) fn multiply_scaled(
    consumer: &Consumer,
    ring: &mut Ring,
    work: &Work,
    origin: Origin,
    scales: &Scales,
) -> InRegisters {
    let blueprint = comptime![consumer.blueprint];
    let (blocks, cols) =
        (comptime![blueprint.tiling.blocks()], comptime![blueprint.tiling.cols.min(WAVE)]);
    let types = comptime![scales.recipe.unwrap().formats.map(|format| format.name())];
    let row = origin.row + UNIT_POS_X % 32 / 4;
    let mut totals = InRegisters::zeroed(comptime![blocks.per_unit() as usize]);
    for step in work.steps.start..work.steps.end {
        let lhs = descriptor(ring.address() + consumer.plane / 4 * BLOCK_BYTES, 0u32);
        let rhs = descriptor(ring.address() + comptime![blueprint.lhs_bytes()], 0u32);
        #[unroll]
        for wave in 0..comptime![blocks.cols / cols] {
            let col = origin.col + wave * cols;
            let factors =
                (scales.factor(row, col, step * DEPTH), scales.factor(row + 8, col, step * DEPTH));
            if comptime![wave == 0] {
                ring.wait_until_full();
            }
            wgmma::fence();
            #[unroll]
            for slice in 0..4u32 {
                // A descriptor counts in units of 16 bytes.
                consumer.sums.multiply_fp8(
                    lhs + comptime![u64::from(slice) * 2],
                    rhs + comptime![u64::from(wave * cols * ROW_BYTES / 16 + slice * 2)],
                    comptime![slice > 0],
                    cols,
                    types,
                );
            }
            wgmma::commit();
            wgmma::wait(0u32);
            if comptime![(wave + 1) * cols == blocks.cols] {
                ring.release();
            }
            #[unroll]
            for i in 0..comptime![cols / 2] {
                let at = comptime![(wave * cols / 2 + i) as usize];
                let factor = if comptime![i / 2 % 2 == 0] { factors.0 } else { factors.1 };
                totals.values[at] = consumer.sums.scaled_plus(i, factor, totals.values[at]);
            }
        }
    }
    scales.finish(&mut totals, origin, blocks);
    totals
}
