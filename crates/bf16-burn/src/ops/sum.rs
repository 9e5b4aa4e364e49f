//! Sums, means and running totals, and the sums that the gradient of a broadcast needs.

use bf16_kernels::Sum;
use burn::backend::ops::FloatTensorOps;
use burn::backend::{Cube, DispatchAutodiffContext, DispatchTensor, TensorMetadata};
use burn::tensor::{DType, Shape};
use burn_dispatch::overrides::{OpOverrides, Stock};

use super::accept;
use crate::autodiff::{BackwardPass, Function, apply};
use crate::launch::{Raw, launch, spec};

/// Over `dims`, which stay with size 1; or over everything, to shape `[1]`.
pub(crate) fn sum(x: &DispatchTensor, dims: Option<&[usize]>) -> Option<DispatchTensor> {
    reduce("sum", x, dims, false)
}

pub(crate) fn mean(x: &DispatchTensor, dims: Option<&[usize]>) -> Option<DispatchTensor> {
    reduce("mean", x, dims, true)
}

fn reduce(
    op: &'static str,
    x: &DispatchTensor,
    dims: Option<&[usize]>,
    mean: bool,
) -> Option<DispatchTensor> {
    accept(op, &[x])?;
    let (shape, mut reduced) = (x.shape(), x.shape());
    match dims {
        Some(dims) => dims.iter().for_each(|&dim| reduced[dim] = 1),
        None => reduced = [1].into(),
    }
    let summed = |&(dim, _): &(usize, &usize)| dims.is_none_or(|dims| dims.contains(&dim));
    let terms: usize = shape.iter().enumerate().filter(summed).map(|(_, size)| size).product();
    Some(apply(
        Reduce { op, shape, reduced, divisor: if mean { terms as f32 } else { 1.0 } },
        vec![x.clone()],
    ))
}

/// `x` summed over the dimensions that `shape` lacks or has as 1, and divided by `divisor`.
pub(crate) fn summed_to(op: &'static str, x: Raw, shape: &Shape, divisor: f32) -> Raw {
    if x.shape() == *shape && divisor == 1.0 {
        return x;
    }
    let (rank, lacking) = (shape.len(), x.rank() - shape.len());
    let dims: Vec<_> =
        (0..x.rank()).filter(|&dim| dim < lacking || shape[dim - lacking] == 1).collect();
    let (sum, output) = (Sum::over(&dims).divided_by(divisor), (shape.clone(), x.dtype()));
    launch(op, vec![x], output, move |client, inputs| {
        Ok(sum.launch(client, &inputs.float())?.with_rank(rank))
    })
}

/// The f32 sum of the squares of `x`, of shape `[1]`.
pub(crate) fn sum_of_squares(x: Raw) -> Raw {
    let sum = Sum::over(&(0..x.rank()).collect::<Vec<_>>())
        .of_squares()
        .into_dtype(bf16_kernels::Dtype::F32);
    launch("gradient_norm", vec![x], ([1].into(), DType::F32), move |client, inputs| {
        Ok(sum.launch(client, &inputs.float())?.with_rank(1))
    })
}

struct Reduce {
    op: &'static str,
    shape: Shape,
    reduced: Shape,
    divisor: f32,
}

impl Function for Reduce {
    fn forward(&self, mut inputs: Vec<Raw>, _: &mut Vec<Raw>) -> Raw {
        if self.shape == self.reduced {
            return inputs.remove(0);
        }
        summed_to(self.op, inputs.remove(0), &self.reduced, self.divisor)
    }

    fn reads(&self, _: usize, _: &[bool]) -> bool {
        false
    }

    fn backward(&self, pass: BackwardPass) -> Vec<Option<Raw>> {
        // Burn's own division would round the count to the half type first.
        let share = summed_to("mean_backward", pass.gradient, &self.reduced, self.divisor);
        vec![Some(Cube::float_expand(share, self.shape.clone()))]
    }
}

/// Only a broadcast under autodiff is ours, for the sum in its gradient.
pub(crate) fn add(lhs: DispatchTensor, rhs: DispatchTensor) -> DispatchTensor {
    let differentiable = lhs.autodiff.merge(rhs.autodiff) != DispatchAutodiffContext::Disabled;
    let shapes = [lhs.shape(), rhs.shape()];
    if differentiable && shapes[0] != shapes[1] && accept("add", &[&lhs, &rhs]).is_some() {
        return apply(BroadcastAdd(shapes), vec![lhs, rhs]);
    }
    Stock.float_add(lhs, rhs)
}

struct BroadcastAdd([Shape; 2]);

impl Function for BroadcastAdd {
    fn forward(&self, mut inputs: Vec<Raw>, _: &mut Vec<Raw>) -> Raw {
        Cube::float_add(inputs.remove(0), inputs.remove(0))
    }

    fn reads(&self, _: usize, _: &[bool]) -> bool {
        false
    }

    fn backward(&self, pass: BackwardPass) -> Vec<Option<Raw>> {
        let sum = |shape| summed_to("broadcast_backward", pass.gradient.clone(), shape, 1.0);
        self.0.iter().zip(&pass.wanted).map(|(shape, wanted)| wanted.then(|| sum(shape))).collect()
    }

    fn is_cheap(&self) -> bool {
        true
    }
}

pub(crate) fn cumsum(x: &DispatchTensor, dim: usize) -> Option<DispatchTensor> {
    accept("cumsum", &[x])?;
    Some(apply(RunningSum(dim), vec![x.clone()]))
}

struct RunningSum(usize);

impl RunningSum {
    fn scan(&self, op: &'static str, x: Raw, reverse: bool) -> Raw {
        let (output, dim) = (spec(&x), self.0);
        launch(op, vec![x], output, move |client, inputs| {
            bf16_kernels::cumsum(client, &inputs.float(), dim, reverse)
        })
    }
}

impl Function for RunningSum {
    fn forward(&self, mut inputs: Vec<Raw>, _: &mut Vec<Raw>) -> Raw {
        self.scan("cumsum", inputs.remove(0), false)
    }

    fn reads(&self, _: usize, _: &[bool]) -> bool {
        false
    }

    fn backward(&self, pass: BackwardPass) -> Vec<Option<Raw>> {
        vec![Some(self.scan("cumsum_backward", pass.gradient, true))]
    }
}
