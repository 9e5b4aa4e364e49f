//! The driver that applies everywhere: each turn is a product on the GEMM, and a launch for the units.

use cubecl::prelude::*;

use super::Job;
use super::passes::{Extent, Pass, PassExpand, Place, Strided, strided};
use crate::convolution::Chooser;
use crate::copy::copy_into;
use crate::gemm::{Gemm, output};
use crate::math::zeros;
use crate::ptx::await_previous_kernel;
use crate::view::ALIGNMENT;
use crate::{Dtype, Error, View, grid};

/// `products` has a part for each gate. `parts` counts those of the operand, and the products that a unit takes.
#[cube(launch_unchecked, address_type = "dynamic")]
fn recurrent_turn<P: Pass>(
    pass: &mut P,
    products: &Strided,
    operand: &mut Strided,
    carries: &mut [f32],
    extent: &Extent,
    turn: usize,
    #[comptime] parts: (usize, usize),
) {
    await_previous_kernel();
    let (given, taken) = comptime![parts];
    let at = Place { row: ABSOLUTE_POS / extent.units, unit: ABSOLUTE_POS % extent.units, turn };
    if at.row < extent.rows {
        let mut sums = zeros(taken);
        let mut carry = 0.0f32;
        if turn > 0 {
            #[unroll]
            for gate in 0..comptime![given * taken] {
                sums[comptime![gate % taken]] += products.read(at.row, gate, at.unit);
            }
            carry = carries[ABSOLUTE_POS];
        }
        let fetched = pass.fetch(at, extent);
        let next = pass.turn(at, &fetched, &sums, carry, extent);
        carries[ABSOLUTE_POS] = next.carry;
        #[unroll]
        for part in 0..given {
            operand.write(at.row, part, at.unit, next.operand[part]);
        }
    }
}

pub(super) fn launch<P: Pass>(
    job: &Job,
    pass: impl Fn() -> P::RuntimeArg,
    choose: Chooser,
) -> Result<(), Error> {
    let (client, rows, units, dtype) = (job.client, job.rows, job.units(), job.weights.dtype);
    let gates = job.weights.shape[0];
    let operand = View::empty_with_pitch(client, &[job.parts().0, rows, units], dtype, ALIGNMENT);
    let products = output(client, &[gates, rows, units], Dtype::F32);
    let carries = View::empty(client, &[rows, units], Dtype::F32);
    // A split of K would take memory for every turn, and depend on the batch.
    let gemm = Gemm::of_one_type(operand.clone(), aligned(client, &job.weights), &[gates])?;
    let gemm = gemm.with_f32_output().with_splits(1);
    let kernel = choose(&gemm)?;
    let by_row = |view: &View| strided(client, &view.clone().swap_dims(0, 1));
    for turn in 0..=job.steps {
        if turn > 0 {
            kernel.launch_into(client, &gemm, &products)?;
        }
        let (cubes, cube_units) = grid::units(client, rows * units);
        // SAFETY: the kernel guards its row, and every tensor has the layer's sizes.
        unsafe {
            recurrent_turn::launch_unchecked::<P>(
                client,
                cubes,
                cube_units,
                job.address_type,
                pass(),
                by_row(&products),
                by_row(&operand),
                carries.buffer(),
                job.extent(),
                turn,
                job.parts(),
            );
        }
    }
    Ok(())
}

/// The GEMM would otherwise copy such weights in every turn.
fn aligned(client: &Client, weights: &View) -> View {
    if [1, 2].into_iter().any(|dim| weights.lines_align(dim, ALIGNMENT)) {
        return weights.clone();
    }
    let copy = View::empty_with_pitch(client, weights.shape(), weights.dtype, ALIGNMENT);
    copy_into(client, weights, &copy);
    copy
}
