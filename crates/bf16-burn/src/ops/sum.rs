//! Sums, means and running totals, and the sums that the gradient of a broadcast needs.

use bf16_engine::{self as engine, Binary, Fold, Op, Role, Terms};
use burn::backend::ops::FloatTensorOps;
use burn::backend::{
    Cube, DispatchAutodiffContext, DispatchTensor, GradientCheckpointingStrategy, TensorMetadata,
};
use burn::tensor::Shape;
use burn_dispatch::overrides::{OpOverrides, Stock};
use smallvec::smallvec;

use super::accept;
use crate::autodiff::{BackwardPass, Function, apply};
use crate::launch::{elementwise, launch, submit};
use crate::types::{Raw, Spec, spec};

/// The result, or the operand of a call that is stock Burn's.
type Reduced = Result<DispatchTensor, Box<DispatchTensor>>;

/// Over `dims`, which stay with size 1; or over everything, to shape `[1]`.
pub(crate) fn sum(x: DispatchTensor, dims: Option<&[usize]>) -> Reduced {
    reduce("sum", x, dims, false)
}

pub(crate) fn mean(x: DispatchTensor, dims: Option<&[usize]>) -> Reduced {
    reduce("mean", x, dims, true)
}

fn reduce(op: &'static str, x: DispatchTensor, dims: Option<&[usize]>, mean: bool) -> Reduced {
    if accept(op, &[&x]).is_none() {
        return Err(Box::new(x));
    }
    let (shape, mut reduced) = (x.shape(), x.shape());
    match dims {
        Some(dims) => dims.iter().for_each(|&dim| reduced[dim] = 1),
        None => reduced = [1].into(),
    }
    let summed = |&(dim, _): &(usize, &usize)| dims.is_none_or(|dims| dims.contains(&dim));
    let terms: usize = shape.iter().enumerate().filter(summed).map(|(_, size)| size).product();
    Ok(apply(
        Reduce { op, shape, reduced, divisor: if mean { terms as f64 } else { 1.0 } },
        vec![x],
    ))
}

/// `x` summed over the dimensions that `shape` lacks or has as 1, and divided by `divisor`.
pub(crate) fn summed_to(op: &'static str, x: Raw, shape: &Shape, divisor: f64) -> Raw {
    if x.shape() == *shape && divisor == 1.0 {
        return x;
    }
    let output = (shape.clone(), x.dtype());
    summed_as(op, x, output, divisor)
}

/// The same, to the shape and the type of `output`.
pub(crate) fn summed_as(op: &'static str, x: Raw, output: Spec, divisor: f64) -> Raw {
    let (shape, lacking) = (&output.0, x.rank() - output.0.len());
    let dims = (0..x.rank()).filter(|&dim| dim < lacking || shape[dim - lacking] == 1);
    let reduce = engine::Reduce::over(dims, Fold::Sum, Terms::Plain, divisor);
    let mut sums = submit(op, smallvec![x], &[output], move |engine, operands, outputs| {
        engine.reduce(op, reduce, operands[0], [outputs.first(), None]);
    });
    sums.remove(0)
}

struct Reduce {
    op: &'static str,
    shape: Shape,
    reduced: Shape,
    divisor: f64,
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

/// Two sums under autodiff are ours. A broadcast is, for the sum in its gradient. So is one that
/// Burn's checkpointing would compute again, as the engine would take that for a sum of gradients.
pub(crate) fn add(lhs: DispatchTensor, rhs: DispatchTensor) -> DispatchTensor {
    let is_ours = match lhs.autodiff.merge(rhs.autodiff) {
        DispatchAutodiffContext::Disabled => false,
        DispatchAutodiffContext::Enabled(GradientCheckpointingStrategy::Balanced) => true,
        DispatchAutodiffContext::Enabled(_) => lhs.shape() != rhs.shape(),
    };
    if is_ours && accept("add", &[&lhs, &rhs]).is_some() {
        return apply(Add([lhs.shape(), rhs.shape()]), vec![lhs, rhs]);
    }
    Stock.float_add(lhs, rhs)
}

struct Add([Shape; 2]);

impl Function for Add {
    fn forward(&self, inputs: Vec<Raw>, _: &mut Vec<Raw>) -> Raw {
        let [lhs, rhs] = &self.0;
        let shape = lhs.broadcast(rhs);
        let output = (
            shape.unwrap_or_else(|_| panic!("add: {lhs:?} and {rhs:?} do not broadcast")),
            inputs[0].dtype(),
        );
        elementwise("add", engine::Function::Binary(Binary::Add), inputs.into(), &[output])
            .remove(0)
    }

    fn reads(&self, _: usize, _: &[bool]) -> bool {
        false
    }

    fn backward(&self, pass: BackwardPass) -> Vec<Option<Raw>> {
        let sum = |shape| summed_to("broadcast_backward", pass.gradient.clone(), shape, 1.0);
        self.0.iter().zip(&pass.wanted).map(|(shape, wanted)| wanted.then(|| sum(shape))).collect()
    }
}

pub(crate) fn cumsum(x: &DispatchTensor, dim: usize) -> Option<DispatchTensor> {
    accept("cumsum", &[x])?;
    Some(apply(RunningSum(dim), vec![x.clone()]))
}

struct RunningSum(usize);

impl RunningSum {
    fn scan(&self, name: &'static str, x: Raw, is_reversed: bool) -> Raw {
        let output = spec(&x);
        launch(name, Op::RunningSum { dim: self.0, is_reversed }, [(Role::Input, x)], output)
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
