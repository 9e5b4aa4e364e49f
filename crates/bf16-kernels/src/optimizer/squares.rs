//! The sums of the squares of many gradients, for clipping by norm.

use cubecl::prelude::*;

use super::batch::{
    BLOCK_ELEMENTS, Batch, FIRST_BLOCK, FIRST_PARTIAL, Four, Gradients, PARTIALS, ROUNDS, SPAN,
    WIDTH, Walked,
};
use crate::expression::Affine;
use crate::grid::{self, CUBE_UNITS};
use crate::ptx::await_previous_kernel;
use crate::{Dtype, Error, Sum, View};

/// The most partial sums of one gradient. Each block of its step adds them all.
const MOST_PARTIALS: usize = 1024;
/// The step's blocks whose squares one block sums. It takes longer to find its slot than to read one.
const RUN: usize = 4;

#[cube(launch_unchecked, address_type = "dynamic")]
fn sum_squares<G: Numeric>(
    gradients: &Gradients<G>,
    partials: &mut [f32],
    #[define(G)] _storage: ElemType,
) {
    await_previous_kernel();
    let slot = gradients.slot();
    let (block, blocks) = (CUBE_POS - slot.numbers[FIRST_BLOCK], slot.numbers[PARTIALS]);
    let mut sums = Vector::<f32, Four>::new(0.0f32);
    for start in range_stepped(block * BLOCK_ELEMENTS, slot.numbers[SPAN], blocks * BLOCK_ELEMENTS)
    {
        #[unroll]
        for round in 0..ROUNDS {
            let values =
                gradients.read(&slot, start + (round * CUBE_UNITS + UNIT_POS as usize) * WIDTH).0;
            sums = fma(values, values, sums);
        }
    }
    let pairs =
        (sums.extract(0usize) + sums.extract(1usize), sums.extract(2usize) + sums.extract(3usize));
    let total = block_sum(pairs.0 + pairs.1);
    if UNIT_POS == 0 && block < blocks {
        partials[slot.numbers[FIRST_PARTIAL] + block] = total;
    }
}

/// The sum over the threads of a block, for each of them.
#[cube]
pub(super) fn block_sum(own: f32) -> f32 {
    let mut sums = Shared::<[f32]>::new_slice(CUBE_UNITS);
    let unit = UNIT_POS as usize;
    sums[unit] = own;
    #[unroll]
    for level in 0..comptime![CUBE_UNITS.ilog2()] {
        let half = comptime![CUBE_UNITS >> (level + 1)];
        sync_cube();
        if unit < half {
            sums[unit] += sums[unit + half];
        }
    }
    sync_cube();
    sums[0]
}

/// Queues the partial sums of all of `walked`, and tells each which are its own. It groups them
/// by their types.
pub(super) fn partial_sums(client: &Client, walked: &mut [Walked], scale: Option<&View>) -> View {
    let mut count = 0;
    for gradient in walked.iter_mut() {
        gradient.with_partials(count, gradient.blocks().div_ceil(RUN).min(MOST_PARTIALS));
        count += gradient.partials();
    }
    let partials = View::empty(client, &[count], Dtype::F32);
    // A launch reads one type. Each gradient keeps its place among the sums, whatever its type.
    walked.sort_by_key(|gradient| gradient.dtype().name());
    let alike = walked.chunk_by(|a, b| a.dtype() == b.dtype());
    for batch in alike.flat_map(|walked| Batch::cut(client, walked, 1)) {
        let (gradients, blocks) = batch.gradients(scale, Walked::partials);
        // SAFETY: a slot guards its positions, and each has room for its partial sums.
        unsafe {
            sum_squares::launch_unchecked(
                client,
                grid::cubes(client, blocks),
                CubeDim::new_1d(CUBE_UNITS as u32),
                batch.address_type(),
                gradients,
                partials.buffer(),
                batch.dtype().storage(client),
            );
        }
    }
    partials
}

/// Queues the sum of the squares of all of `gradients` as an f32 of shape `[1]`.
#[doc(hidden)]
pub fn sum_of_squares(client: &Client, gradients: &[View]) -> Result<View, Error> {
    let walk =
        |gradient: &View| Walked::new(client, gradient, &Affine::row_major(gradient.shape()));
    let mut walked: Vec<_> = gradients.iter().filter(|x| x.len() > 0).map(walk).collect();
    Sum::over(&[0]).launch(client, &partial_sums(client, &mut walked, None))
}
