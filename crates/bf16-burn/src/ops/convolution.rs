//! Convolutions along one to three axes, plain and transposed.
//!
//! A transposed one is the data gradient of a plain one, so the two differ only in which pass comes
//! first. Operands are kept with their channels last, as all three passes read them.

use std::sync::Arc;

use bf16_engine::{Factor, Op, Role};
use bf16_kernels::convolution::{Axis, Convolution, Geometry, Pass};
use burn::backend::ops::FloatTensorOps;
use burn::backend::{Cube, Dispatch, DispatchTensor, TensorMetadata};
use burn_dispatch::overrides::ConvWindows;
use smallvec::smallvec;

use super::sum::summed_as;
use super::{accept, patches, promoted};
use crate::autodiff::{BackwardPass, Function, apply, constant, raw};
use crate::error::or_panic;
use crate::installed::Installed;
use crate::launch::{launch, submit};
use crate::precision::Precision;
use crate::types::{Raw, kernel_dtype};

const PLAIN: [&str; 2] = ["conv", "conv_backward"];
const TRANSPOSED: [&str; 2] = ["conv_transpose", "conv_transpose_backward"];

/// `operands` are the input, the weights and any bias.
pub(super) fn plain(windows: ConvWindows, operands: Vec<DispatchTensor>) -> DispatchTensor {
    let convolve = Convolve::new(PLAIN, plain_geometry(windows, &operands), &operands);
    // Autocast would round a `Linear`, but leaves convolutions in f32.
    let as_linear = convolve.installed.precision(operands[0].dtype()) == Some(convolve.precision);
    match as_linear && patches::tile(windows, &operands[1].shape()) {
        true => patches::embed(operands),
        false => apply(convolve, operands),
    }
}

/// `extra` is added to the size of each axis of the output.
pub(super) fn transposed(
    windows: ConvWindows,
    extra: &[usize],
    operands: Vec<DispatchTensor>,
) -> DispatchTensor {
    let (op, x, weights) = (TRANSPOSED[0], operands[0].shape(), operands[1].shape());
    let axes = axes(windows, &weights, |axis, Axis { stride, padding, .. }, span| {
        let outputs = x[axis + 2];
        let whole =
            outputs.checked_sub(1).map(|last| last.saturating_mul(stride).saturating_add(span));
        let inputs =
            whole.and_then(|whole| whole.saturating_add(extra[axis]).checked_sub(2 * padding));
        let inputs = inputs.filter(|&inputs| inputs > 0).unwrap_or_else(|| {
            panic!(
                "{op}: a padding of {padding} leaves no output of an input of shape {x:?}. Pad less"
            )
        });
        [inputs, outputs]
    });
    let channels = [weights[1] * windows.groups, x[1]];
    let geometry = or_panic(op, Geometry::new(x[0], channels, windows.groups, &axes));
    apply(Convolve::new(TRANSPOSED, geometry, &operands), operands)
}

/// `operands` are the input, the weights and the output's gradient.
pub(super) fn weights_gradient(
    windows: ConvWindows,
    operands: Vec<DispatchTensor>,
) -> DispatchTensor {
    let mut operands = promoted(operands);
    let geometry = plain_geometry(windows, &operands);
    let ([.., expected], actual) = (geometry.shapes(), operands[2].shape());
    assert!(
        actual[..] == expected,
        "{}: the gradient must have shape {expected:?}, not {actual:?}",
        PLAIN[1]
    );
    accept(PLAIN[1], &Vec::from_iter(&operands));
    let (convolve, context) =
        (Convolve::new(PLAIN, geometry, &operands[..2]), operands[0].autodiff);
    let images =
        [operands.remove(0), operands.remove(1)].map(|image| convolve.operand(0, raw(image)));
    constant(convolve.pass(PLAIN[1], Pass::Weights, images), context)
}

fn plain_geometry(windows: ConvWindows, operands: &[DispatchTensor]) -> Geometry {
    let (op, x, weights) = (PLAIN[0], operands[0].shape(), operands[1].shape());
    let axes = axes(windows, &weights, |axis, Axis { stride, padding, .. }, span| {
        let padded = x[axis + 2].saturating_add(padding).saturating_add(windows.padding[axis].1);
        assert!(
            span <= padded,
            "{op}: a kernel that spans {span} does not fit {padded} padded positions of an input of \
             shape {x:?}. Pad more, or use a larger input"
        );
        [x[axis + 2], (padded - span) / stride.max(1) + 1]
    });
    or_panic(op, Geometry::new(x[0], [x[1], weights[0]], windows.groups, &axes))
}

/// `sizes` gives the inputs and outputs of an axis, from its index, its options and its kernel's span.
fn axes(
    windows: ConvWindows,
    weights: &[usize],
    sizes: impl Fn(usize, Axis, usize) -> [usize; 2],
) -> Vec<Axis> {
    let axis = |(index, &taps): (usize, &usize)| {
        let (stride, dilation) = (windows.stride[index], windows.dilation[index]);
        let axis = Axis {
            inputs: 0,
            outputs: 0,
            taps,
            stride,
            dilation,
            padding: windows.padding[index].0,
        };
        let span = taps.saturating_sub(1).saturating_mul(dilation).saturating_add(1);
        let [inputs, outputs] = sizes(index, axis, span);
        Axis { inputs, outputs, ..axis }
    };
    weights[2..].iter().enumerate().map(axis).collect()
}

struct Convolve {
    /// Of the forward and the backward pass.
    names: [&'static str; 2],
    installed: Arc<Installed>,
    geometry: Geometry,
    precision: Precision,
    /// Weights that a model computes may have another shape in each step.
    has_parameter: bool,
}

impl Convolve {
    fn new(names: [&'static str; 2], geometry: Geometry, operands: &[DispatchTensor]) -> Self {
        let (op, [x, weights, y]) = (names[0], geometry.shapes());
        let installed = accept(op, &Vec::from_iter(operands)).expect("the hook took it");
        let (actual, channels) = (operands[1].shape(), if names == PLAIN { y[1] } else { x[1] });
        assert!(
            actual[..] == weights,
            "{op}: the weights must have shape {weights:?}, not {actual:?}"
        );
        if let Some(bias) = operands.get(2).map(DispatchTensor::shape) {
            assert!(
                bias[..] == [channels],
                "{op}: the bias must have shape [{channels}], not {bias:?}"
            );
        }
        let precision = Precision::of_convolution(&installed.options, operands[0].dtype());
        let has_parameter = Dispatch::float_is_require_grad(&operands[1]);
        Self { names, installed, geometry, precision, has_parameter }
    }

    /// The pass that makes the output, and the one that makes the input's gradient.
    fn directions(&self) -> [Pass; 2] {
        if self.names == PLAIN { [Pass::Forward, Pass::Data] } else { [Pass::Data, Pass::Forward] }
    }

    fn pass(&self, name: &'static str, pass: Pass, inputs: impl IntoIterator<Item = Raw>) -> Raw {
        let convolution = Convolution {
            geometry: self.geometry.clone(),
            pass,
            dtype: kernel_dtype(self.precision.results).expect("accepted"),
            is_repeatable: self.installed.options.deterministic,
        };
        let output = (convolution.result_shape().into(), self.precision.tensors);
        let is_for_parameter = self.has_parameter && pass == Pass::Weights;
        let field = self.installed.field.with_cublas(false);
        let op = Op::Convolution { convolution, is_for_parameter, field };
        launch(name, op, [Role::Lhs, Role::Rhs, Role::Bias].into_iter().zip(inputs), output)
    }
}

impl Function for Convolve {
    fn forward(&self, inputs: Vec<Raw>, _: &mut Vec<Raw>) -> Raw {
        self.pass(self.names[0], self.directions()[0], inputs)
    }

    fn operand(&self, index: usize, input: Raw) -> Raw {
        let (factor, innermost) = match index {
            0 => (Factor::Data, 1),
            1 => (Factor::Parameter, if self.geometry.is_depthwise() { 0 } else { 1 }),
            _ => return self.precision.operand(input, Factor::Parameter),
        };
        let output = [(input.shape(), self.precision.operands)];
        let mut arranged =
            submit("arrange", smallvec![input], &output, move |engine, operands, outputs| {
                engine.arrange(operands[0], factor, innermost, &outputs[0]);
            });
        arranged.remove(0)
    }

    fn keeps_operands(&self) -> bool {
        true
    }

    /// The input and the weights are each needed for the other's gradient.
    fn reads(&self, index: usize, wanted: &[bool]) -> bool {
        index < 2 && wanted[1 - index]
    }

    fn backward(&self, pass: BackwardPass) -> Vec<Option<Raw>> {
        let BackwardPass { gradient, wanted, mut inputs, .. } = pass;
        let (op, dy) = (self.names[1], self.operand(0, gradient));
        // This comes first, as it frees the input before the input's gradient needs memory.
        let weights = wanted[1].then(|| {
            let mut images = [inputs.take(0), dy.clone()];
            images.rotate_left((self.names == TRANSPOSED).into());
            self.pass(op, Pass::Weights, images)
        });
        let bias = (wanted.get(2) == Some(&true)).then(|| {
            // A sum that keeps its last dimension is the one that suits channels that lie last.
            let (channels, last) = (dy.shape()[1], dy.rank() - 1);
            let order: Vec<_> = [0].into_iter().chain(2..=last).chain([1]).collect();
            let rows = Cube::float_permute(dy.clone(), &order);
            summed_as("bias_backward", rows, ([channels].into(), self.precision.tensors), 1.0)
        });
        let x = wanted[0].then(|| self.pass(op, self.directions()[1], [dy, inputs.take(1)]));
        vec![x, weights, bias]
    }
}
