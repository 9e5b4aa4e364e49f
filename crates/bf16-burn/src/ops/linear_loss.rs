//! A linear layer and the cross-entropy of its logits as one operation, which never holds them all.
//!
//! It takes the rows in chunks. A mean's gradient is known but for one factor, so its forward pass
//! does the backward pass's products too, while it has each chunk. Each row's own loss may get any
//! gradient, so that backward pass computes the logits again.

use std::ops::Range;

use bf16_engine::{Op, Role};
use bf16_kernels::LossSums;
use burn::backend::ops::{FloatTensorOps, IntTensorOps};
use burn::backend::{Cube, DispatchTensor, TensorMetadata};
use burn::tensor::{DType, FloatDType, Slice};

use super::cross_entropy::Targets;
use super::matmul::Multiply;
use super::sum::summed_as;
use crate::autodiff::{BackwardPass, Function, apply_in, is_tracked};
use crate::launch::{convert, launch_many};
use crate::types::{Raw, spec};

/// A chunk has a quarter of the rows, within these bounds. The pool's pages are as large as a chunk,
/// but with fewer rows, adding up the weights' gradient would take as long as its product.
const FEWEST_ROWS: usize = 1024;
const MOST_BYTES: usize = 200 << 20;
/// The largest gradient of a logit. It lifts the small ones into the normal range of f16.
const GAIN: f64 = 16_384.0;

/// What is made of the rows' losses.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reduction {
    /// Their weighted mean, of shape `[1]`.
    Mean,
    /// Their negatives, of shape `[rows, 1]`.
    LogProbabilities,
}

/// `inputs` are `x` as `[rows, width]`, the weights as `[width, classes]`, and any bias.
pub(crate) fn call(
    multiply: Multiply,
    inputs: Vec<DispatchTensor>,
    targets: Targets,
    (reduction, dtype): (Reduction, DType),
) -> DispatchTensor {
    let (context, wanted) = (targets.context, inputs.iter().map(is_tracked).collect());
    apply_in(context, LinearLoss { multiply, targets, reduction, dtype, wanted }, inputs)
}

struct LinearLoss {
    multiply: Multiply,
    targets: Targets,
    reduction: Reduction,
    dtype: DType,
    wanted: Vec<bool>,
}

impl LinearLoss {
    fn chunks(&self, inputs: &[Raw]) -> impl Iterator<Item = Range<usize>> + use<> {
        let (rows, classes) = (inputs[0].shape()[0], inputs[1].shape()[1]);
        let largest = (MOST_BYTES / (2 * classes)).max(2 * FEWEST_ROWS);
        let most = if self.wanted[1] { rows.div_ceil(4).min(largest) } else { 0 };
        let count = rows.div_ceil(most.max(FEWEST_ROWS));
        // Whole tiles of rows, and few sizes of product to tune.
        let len = rows.div_ceil(count).next_multiple_of(128);
        (0..rows).step_by(len).map(move |first| first..rows.min(first + len))
    }

    /// The statistics of all rows. With an f32 factor for each, also the f32 gradients of their losses
    /// times those, of which the unwanted ones are `None`.
    fn sweep(&self, inputs: &[Raw], factors: Option<Raw>) -> (Raw, Vec<Option<Raw>>) {
        let (mut statistics, mut of_rows) = (Vec::new(), Vec::new());
        let mut of_parameters = vec![None; inputs.len() - 1];
        for rows in self.chunks(inputs) {
            let slices = [Slice::from(rows.clone())];
            let x = Cube::float_slice(inputs[0].clone(), &[slices[0], Slice::full()]);
            let logits = self
                .multiply
                .rounded([x.clone()].into_iter().chain(inputs[1..].to_vec()).collect());
            let factors = factors.clone().map(|factors| Cube::float_slice(factors, &slices));
            let mut outputs = self.row_losses(logits, &slices, factors).into_iter();
            statistics.extend(outputs.next());
            let Some(dy) = outputs.next() else { continue };
            let mut parts = self.multiply.wide_gradients([x, inputs[1].clone(), dy], &self.wanted);
            of_rows.extend(parts.remove(0));
            for (total, part) in of_parameters.iter_mut().zip(parts) {
                *total = total.take().into_iter().chain(part).reduce(Cube::float_add);
            }
        }
        let of_x = (!of_rows.is_empty()).then(|| Cube::float_cat(of_rows, 0));
        (Cube::float_cat(statistics, 0), [of_x].into_iter().chain(of_parameters).collect())
    }

    fn row_losses(&self, logits: Raw, rows: &[Slice], factors: Option<Raw>) -> Vec<Raw> {
        let Targets { labels, fault, classes, weights, .. } = &self.targets;
        let statistics = (LossSums::shapes(logits.shape()[0])[0].into(), DType::F32);
        let outputs = [statistics].into_iter().chain(factors.as_ref().map(|_| spec(&logits)));
        let (labels, fault, has_gradients) = (labels.clone(), fault.clone(), factors.is_some());
        let outputs: Vec<_> = outputs.collect();
        let inputs = [
            Some((Role::Input, logits)),
            Some((Role::Indices, Cube::int_slice(classes.clone(), rows))),
            weights.clone().map(|weights| (Role::ClassWeights, weights)),
            factors.map(|factors| (Role::Scale, factors)),
        ];
        let op = Op::RowLosses { labels, fault, has_gradients };
        launch_many("linear_cross_entropy", op, inputs.into_iter().flatten(), &outputs).into_vec()
    }

    /// The factor of every row's gradient, for which the heaviest class reaches [`GAIN`].
    fn gain(&self, like: &Raw) -> Raw {
        let gain = Cube::float_full([1].into(), GAIN.into(), &like.device(), FloatDType::F32);
        let Some(weights) = self.targets.weights.clone() else { return gain };
        let largest = Cube::float_max_abs(convert(weights, DType::F32));
        Cube::float_div(gain, Cube::float_clamp_min(largest, 1e-30.into()))
    }

    /// `gradients` times the f32 `factor` of one element, in the inputs' type.
    fn scaled(
        &self,
        gradients: impl Iterator<Item = Option<Raw>>,
        factor: Raw,
    ) -> Vec<Option<Raw>> {
        let scaled = |gradient: Raw| {
            let factor = Cube::float_reshape(factor.clone(), vec![1; gradient.rank()].into());
            convert(Cube::float_mul(gradient, factor), self.multiply.dtype())
        };
        gradients.map(|gradient| gradient.map(scaled)).collect()
    }
}

/// Column `index` of a matrix.
fn column(matrix: Raw, index: usize) -> Raw {
    Cube::float_slice(matrix, &[Slice::full(), Slice::from(index..index + 1)])
}

impl Function for LinearLoss {
    fn forward(&self, inputs: Vec<Raw>, kept: &mut Vec<Raw>) -> Raw {
        if self.reduction == Reduction::LogProbabilities {
            return convert(Cube::float_neg(column(self.sweep(&inputs, None).0, 0)), self.dtype);
        }
        let is_trained = self.wanted.contains(&true);
        let gain = is_trained.then(|| self.gain(&inputs[0]));
        let factors =
            gain.clone().map(|gain| Cube::float_expand(gain, [inputs[0].shape()[0]].into()));
        let (statistics, gradients) = self.sweep(&inputs, factors);
        let sums = Cube::float_slice(statistics, &[Slice::full(), Slice::from(0..2)]);
        let totals = summed_as("sum", sums, ([1, 2].into(), DType::F32), 1.0);
        let [loss, weight] =
            [0, 1].map(|index| Cube::float_reshape(column(totals.clone(), index), [1].into()));
        let divisor = gain.map(|gain| Cube::float_mul(weight.clone(), gain));
        *kept = gradients.into_iter().flatten().chain(divisor).collect();
        convert(Cube::float_div(loss, weight), self.dtype)
    }

    fn operand(&self, index: usize, input: Raw) -> Raw {
        self.multiply.operand(index, input)
    }

    fn keeps_operands(&self) -> bool {
        true
    }

    fn reads(&self, _: usize, _: &[bool]) -> bool {
        self.reduction == Reduction::LogProbabilities
    }

    fn backward(&self, pass: BackwardPass) -> Vec<Option<Raw>> {
        let (gradient, mut kept) = (convert(pass.gradient, DType::F32), pass.kept);
        if let Some(divisor) = kept.pop() {
            // A batch that is all padding has a gradient of 0.
            let divisor = Cube::float_clamp_min(divisor, 1e-30.into());
            let mut kept = kept.into_iter();
            let gradients = self.wanted.iter().map(|&wanted| wanted.then(|| kept.next()).flatten());
            return self.scaled(gradients, Cube::float_div(gradient, divisor));
        }
        let rows = [gradient.shape()[0]].into();
        let factors = Cube::float_neg(Cube::float_reshape(gradient, rows));
        let gradients = self.sweep(&pass.inputs.all(), Some(factors)).1.into_iter();
        gradients.map(|gradient| Some(convert(gradient?, self.multiply.dtype()))).collect()
    }
}
