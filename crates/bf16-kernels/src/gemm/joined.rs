//! Copies an operand whose layout would split one large product into many thin ones.
//!
//! A batch dimension joins the rows, or K, only if one stride steps through both. After a `permute`
//! or a `narrow` none may, and a matrix of a few rows then takes as long as a whole tile.

use cubecl::prelude::*;

use super::Gemm;
use crate::View;
use crate::copy::copy_into;
use crate::view::{ALIGNMENT, row_major};

/// The rows and the depth that a matrix costs at least, and in multiples of.
const TILE: [usize; 2] = [128, 64];
// Costs are in multiply-adds of the tensor cores, which outrun memory about this much on Hopper.
const LAUNCH: f64 = 1e9;
const ELEMENT: f64 = 512.0;
const STRIDED_ELEMENT: f64 = 8.0 * ELEMENT;

/// The operands, each copied to row-major order if that saves the product that `state` makes of them
/// more than it costs, and how many were.
#[doc(hidden)]
pub fn joined<E>(
    client: &Client,
    operands: [View; 2],
    state: impl Fn([View; 2]) -> Result<Gemm, E>,
) -> Result<(Gemm, usize), E> {
    let in_place = state(operands.clone())?;
    if in_place.batch_rank() == 0 {
        return Ok((in_place, 0));
    }
    let mut best = ([false; 2], padded_work(&in_place));
    for copies in [[true, false], [false, true], [true, true]] {
        // Only the layouts of these views are read.
        let layouts = with_copies(&operands, copies, |x| View {
            strides: row_major(x.shape(), 1).0,
            ..x.clone()
        });
        let copied = operands.iter().zip(copies).filter(|(_, is_copied)| *is_copied);
        let cost = padded_work(&state(layouts)?) + copied.map(|(x, _)| copy_cost(x)).sum::<f64>();
        if cost < best.1 {
            best = (copies, cost);
        }
    }
    let operands = with_copies(&operands, best.0, |x| {
        let copy = View::empty_with_pitch(client, x.shape(), x.dtype, ALIGNMENT);
        copy_into(client, x, &copy);
        copy
    });
    Ok((state(operands)?, best.0.into_iter().map(usize::from).sum()))
}

fn with_copies(operands: &[View; 2], copies: [bool; 2], copy: impl Fn(&View) -> View) -> [View; 2] {
    [0, 1].map(|side| if copies[side] { copy(&operands[side]) } else { operands[side].clone() })
}

fn padded_work(gemm: &Gemm) -> f64 {
    let (rows, depth) =
        (gemm.m().next_multiple_of(TILE[0]), gemm.depth().next_multiple_of(TILE[1]));
    [gemm.batches(), rows, gemm.folds(), depth, gemm.n()].map(|size| size as f64).iter().product()
}

fn copy_cost(x: &View) -> f64 {
    // The copy of an expanded view, or of overlapping windows, might not fit in memory.
    if x.len() > x.span() {
        return f64::INFINITY;
    }
    let each = if x.strides().last() == Some(&1) { ELEMENT } else { STRIDED_ELEMENT };
    LAUNCH + each * row_major(x.shape(), ALIGNMENT).1 as f64
}
