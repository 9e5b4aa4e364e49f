//! A consumer of FP8 stages. It waits for each product and scales it, while the other consumer's
//! product keeps the tensor cores busy.

use cubecl::prelude::*;

use super::consumer::Consumer;
use crate::gemm::fp8::{PlaneScales, Scales, Scaling};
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
    let waves = comptime![blocks.cols / cols];
    // A step is one block of K.
    let varies = comptime![scales.recipe.unwrap().scaling == Scaling::Block];
    let mut own = PlaneScales::new(scales, origin);
    let mut factors = Array::<f32>::new(comptime![2 * waves as usize]);
    own.fetch(work.steps.start);
    if comptime![!varies] {
        own.spread(&mut factors, waves);
    }
    let mut totals = InRegisters::zeroed(comptime![blocks.per_unit() as usize]);
    for step in work.steps.start..work.steps.end {
        let lhs = descriptor(ring.address() + consumer.plane / 4 * BLOCK_BYTES, 0u32);
        let rhs = descriptor(ring.address() + comptime![blueprint.lhs_bytes()], 0u32);
        ring.wait_until_full();
        #[unroll]
        for wave in 0..waves {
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
            if comptime![varies && wave == 0] {
                own.spread(&mut factors, waves);
                own.fetch(min(step + 1, work.steps.end - 1));
            }
            wgmma::wait(0u32);
            if comptime![wave + 1 == waves] {
                ring.release();
            }
            #[unroll]
            for i in 0..comptime![cols / 2] {
                let at = comptime![(wave * cols / 2 + i) as usize];
                let factor = factors[comptime![(2 * wave + i / 2 % 2) as usize]];
                totals.values[at] = consumer.sums.scaled_plus(i, factor, totals.values[at]);
            }
        }
    }
    scales.finish(&mut totals, origin, blocks);
    totals
}
