//! Pooling and interpolation.

use bf16_kernels::resample::{Axis, Resampling, Rule};
use burn::backend::ops::conv::calculate_pool_output_size;
use burn::backend::ops::{InterpolateMode, InterpolateOptions};
use burn::backend::{DispatchTensor, TensorMetadata};
use burn::tensor::{DType, IntDType};
use burn_dispatch::overrides::PoolWindows;

use super::sum;
use crate::autodiff::{BackwardPass, Extras, Function, apply, constant, integers, is_tracked, raw};
use crate::error::or_panic;
use crate::launch::submit;
use crate::queue::Tensors;
use crate::types::Raw;

#[derive(Clone, Copy)]
pub(super) enum Pooling {
    /// With the type of the indices, if the caller wants them.
    Max(Option<IntDType>),
    /// With whether the padding counts.
    Average(bool),
}

const MAX: [&str; 2] = ["max_pool", "max_pool_backward"];
const AVERAGE: [&str; 2] = ["avg_pool", "avg_pool_backward"];

/// The result, and any indices.
pub(super) fn pool(
    kind: Pooling,
    windows: PoolWindows,
    operands: Vec<DispatchTensor>,
) -> Vec<DispatchTensor> {
    let (mut function, context) =
        (Resample::pool(kind, windows, &operands[0]), operands[0].autodiff);
    if let Pooling::Max(wanted) = kind {
        function.indices =
            wanted.map(DType::from).or(is_tracked(&operands[0]).then_some(DType::I32));
        function.extras = wanted.map(|_| Extras::default());
    }
    let extras = function.extras.clone();
    let result = apply(function, operands);
    let indices = extras.iter().flat_map(Extras::take).map(|indices| integers(indices, context));
    [result].into_iter().chain(indices).collect()
}

/// `operands` are the input, the output's gradient, and a maximum's indices.
pub(super) fn pool_gradient(
    kind: Pooling,
    windows: PoolWindows,
    mut operands: Vec<DispatchTensor>,
) -> DispatchTensor {
    let x = operands.remove(0);
    let function = Resample::pool(kind, windows, &x);
    let (op, expected) = (function.names[1], function.resampling.result_shape(&x.shape()));
    for actual in operands.iter().map(DispatchTensor::shape) {
        assert!(
            actual[..] == expected[..],
            "{op}: the output has shape {expected:?}, not {actual:?}"
        );
    }
    constant(function.gradient(operands.into_iter().map(raw).collect()), x.autodiff)
}

pub(super) fn adaptive_pool(sizes: &[usize], mut operands: Vec<DispatchTensor>) -> DispatchTensor {
    let function = Resample::resize(AVERAGE, Rule::Adaptive, sizes, &operands[0]);
    if sizes.iter().any(|&size| size != 1) {
        return apply(function, operands);
    }
    // A reduction shares a whole image among its units, and its gradient is only a broadcast.
    let axes = Vec::from_iter(2..2 + sizes.len());
    sum::mean(operands.remove(0), Some(&axes)).unwrap_or_else(|_| unreachable!("the hook took it"))
}

pub(super) fn interpolate(
    sizes: [usize; 2],
    options: &InterpolateOptions,
    operands: Vec<DispatchTensor>,
) -> DispatchTensor {
    let aligns_corners = options.align_corners;
    let rule = match options.mode {
        InterpolateMode::Nearest => Rule::Nearest { is_centered: false },
        InterpolateMode::NearestExact => Rule::Nearest { is_centered: true },
        InterpolateMode::Bilinear => Rule::Linear { aligns_corners },
        InterpolateMode::Bicubic => Rule::Cubic { aligns_corners },
        InterpolateMode::Lanczos3 => Rule::Lanczos { aligns_corners },
    };
    let names = ["interpolate", "interpolate_backward"];
    apply(Resample::resize(names, rule, &sizes, &operands[0]), operands)
}

struct Resample {
    /// Of the forward and the backward pass.
    names: [&'static str; 2],
    resampling: Resampling,
    /// The type of a maximum's indices, if the caller or the backward pass needs them.
    indices: Option<DType>,
    extras: Option<Extras>,
}

impl Resample {
    fn new(names: [&'static str; 2], rule: Rule, axes: &[Axis]) -> Self {
        let resampling = or_panic(names[0], Resampling::new(rule, axes));
        Self { names, resampling, indices: None, extras: None }
    }

    fn resize(names: [&'static str; 2], rule: Rule, sizes: &[usize], x: &DispatchTensor) -> Self {
        let axis = |(&inputs, &outputs)| Axis::resized(inputs, outputs);
        Self::new(names, rule, &Vec::from_iter(x.shape()[2..].iter().zip(sizes).map(axis)))
    }

    fn pool(kind: Pooling, windows: PoolWindows, x: &DispatchTensor) -> Self {
        let (names, rule) = match kind {
            Pooling::Max(_) => (MAX, Rule::Max),
            Pooling::Average(counts_padding) => (AVERAGE, Rule::Average { counts_padding }),
        };
        let (op, shape) = (names[0], x.shape());
        let axis = |(index, &inputs): (usize, &usize)| {
            let PoolWindows { kernel_size, stride, padding, dilation, ceil_mode } = windows;
            let [taps, stride, padding, dilation] =
                [kernel_size, stride, padding, dilation].map(|all| all[index]);
            let axis = Axis { inputs, outputs: 1, taps, stride, dilation, padding };
            // It bounds the numbers that follow.
            or_panic(op, Resampling::new(rule, &[axis]));
            let (span, padded) = ((taps - 1) * dilation + 1, inputs + 2 * padding);
            assert!(
                span <= padded + if ceil_mode { stride - 1 } else { 0 },
                "{op}: a window that spans {span} does not fit {padded} padded positions of an \
                 input of shape {shape:?}. Pad more, or use a larger input"
            );
            let outputs =
                calculate_pool_output_size(taps, stride, padding, dilation, inputs, ceil_mode);
            Axis { outputs, ..axis }
        };
        Self::new(names, rule, &Vec::from_iter(shape[2..].iter().enumerate().map(axis)))
    }

    /// `inputs` are the output's gradient and any indices.
    fn gradient(&self, inputs: Tensors) -> Raw {
        run(self.names[1], self.resampling.backward(), inputs, None).remove(0)
    }
}

fn run(
    name: &'static str,
    resampling: Resampling,
    inputs: Tensors,
    indices: Option<DType>,
) -> Tensors {
    let shape = resampling.result_shape(&inputs[0].shape());
    let outputs =
        [inputs[0].dtype()].into_iter().chain(indices).map(|dtype| (shape[..].into(), dtype));
    submit(name, inputs, &Vec::from_iter(outputs), move |engine, operands, outputs| {
        engine.resample(name, resampling, operands, outputs);
    })
}

impl Function for Resample {
    fn forward(&self, inputs: Vec<Raw>, kept: &mut Vec<Raw>) -> Raw {
        *kept = run(self.names[0], self.resampling.clone(), inputs.into(), self.indices).into_vec();
        let result = kept.remove(0);
        self.extras.iter().for_each(|extras| extras.put(kept.clone()));
        result
    }

    fn reads(&self, _: usize, _: &[bool]) -> bool {
        false
    }

    fn backward(&self, pass: BackwardPass) -> Vec<Option<Raw>> {
        vec![Some(self.gradient([pass.gradient].into_iter().chain(pass.kept).collect()))]
    }
}
