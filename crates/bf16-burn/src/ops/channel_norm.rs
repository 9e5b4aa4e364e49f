//! Batch, group and instance norm.

use bf16_engine::{Normalization, Role};
use bf16_kernels::channel_norm::{ChannelNorm, Over};
use burn::backend::ops::FloatTensorOps;
use burn::backend::{Dispatch, DispatchTensor, TensorMetadata};
use burn::tensor::{DType, FloatDType, Shape};
use burn_dispatch::overrides::{OpOverrides, Stock};

use super::promoted;
use crate::autodiff::{BackwardPass, Extras, Function, apply, constant, raw};
use crate::launch::{convert, submit};
use crate::types::{Raw, spec};

const BATCH: [&str; 2] = ["batch_norm", "batch_norm_backward"];
const GROUPS: [&str; 2] = ["group_norm", "group_norm_backward"];

/// `operands` are the input, gamma, beta, and any running mean and variance. It returns the output,
/// and the new f32 averages.
pub(super) fn over_batch(
    epsilon: f64,
    momentum: f64,
    mut operands: Vec<DispatchTensor>,
) -> Vec<DispatchTensor> {
    require_vectors(BATCH[0], &operands);
    let (averages, context) = (Extras::default(), operands[0].autodiff);
    averages.put(operands.drain(3..).map(|average| convert(raw(average), DType::F32)).collect());
    let norm = Normalization {
        over: Over::Batch,
        epsilon: epsilon as f32,
        momentum: Some(momentum as f32),
    };
    let output =
        apply(Normalize { names: BATCH, norm, averages: averages.clone() }, alike(operands));
    let averages = averages.take().into_iter().map(|average| constant(average, context));
    [output].into_iter().chain(averages).collect()
}

/// `operands` are the input, and any gamma and beta.
pub(super) fn over_groups(
    groups: usize,
    epsilon: f64,
    mut operands: Vec<DispatchTensor>,
) -> DispatchTensor {
    require_vectors(GROUPS[0], &operands);
    let channels = operands[0].shape()[1];
    assert!(
        groups > 0 && channels.is_multiple_of(groups),
        "{}: {groups} groups do not divide {channels} channels. Use a divisor",
        GROUPS[0]
    );
    // The kernels read half parameters as they are.
    if operands[0].dtype() != DType::F32 {
        operands = promoted(operands);
    }
    let norm =
        Normalization { over: Over::Groups(groups), epsilon: epsilon as f32, momentum: None };
    apply(Normalize { names: GROUPS, norm, averages: Extras::default() }, alike(operands))
}

/// A batch norm on given statistics: `operands` are the input, gamma, beta, the mean and the
/// variance. It is only arithmetic, which fuses with its neighbours and has Burn's own gradients.
pub(super) fn with_statistics(epsilon: f64, operands: Vec<DispatchTensor>) -> DispatchTensor {
    require_vectors(BATCH[0], &operands);
    let (dtype, mut per_channel) = (operands[0].dtype(), vec![1; operands[0].rank()]);
    per_channel[1] = operands[0].shape()[1];
    let mut wide = operands.into_iter().map(|operand| cast(operand, DType::F32));
    let x = wide.next().expect("an input");
    let mut vector =
        || Dispatch::float_reshape(wide.next().expect("a vector"), per_channel[..].into());
    let [gamma, beta, mean, variance] = [(); 4].map(|()| vector());
    let deviation = Dispatch::float_sqrt(Dispatch::float_add_scalar(variance, epsilon.into()));
    let scaled =
        Dispatch::float_mul(Dispatch::float_sub(x, mean), Dispatch::float_div(gamma, deviation));
    cast(Dispatch::float_add(scaled, beta), dtype)
}

fn require_vectors(op: &str, operands: &[DispatchTensor]) {
    let x = operands[0].shape();
    for vector in operands[1..].iter().map(DispatchTensor::shape) {
        assert!(
            vector[..] == x[1..2],
            "{op}: a vector of shape {vector:?} does not fit the channels of {x:?}"
        );
    }
}

/// With gamma and beta in one type that the kernels read.
fn alike(mut operands: Vec<DispatchTensor>) -> Vec<DispatchTensor> {
    let dtypes = Vec::from_iter(operands[1..].iter().map(DispatchTensor::dtype));
    if dtypes.iter().any(|&dtype| dtype != dtypes[0] || dtype == DType::F64) {
        let parameters = operands.split_off(1);
        operands.extend(parameters.into_iter().map(|parameter| cast(parameter, DType::F32)));
    }
    operands
}

fn cast(x: DispatchTensor, dtype: DType) -> DispatchTensor {
    if x.dtype() == dtype { x } else { Stock.float_cast(x, FloatDType::from(dtype)) }
}

struct Normalize {
    /// Of the forward and the backward pass.
    names: [&'static str; 2],
    norm: Normalization,
    /// The running averages: the old ones before the forward pass, and the new ones after it.
    averages: Extras,
}

impl Function for Normalize {
    fn forward(&self, inputs: Vec<Raw>, kept: &mut Vec<Raw>) -> Raw {
        let (name, norm, shape) = (self.names[0], self.norm, inputs[0].shape());
        let statistics = norm.over.table_shape(ChannelNorm::STATISTICS, &shape);
        let mut outputs = vec![spec(&inputs[0]), (statistics.into(), DType::F32)];
        outputs.extend(
            norm.momentum
                .iter()
                .flat_map(|_| [(); 2].map(|()| (Shape::new([shape[1]]), DType::F32))),
        );
        let inputs = inputs.into_iter().chain(self.averages.take()).collect();
        *kept = submit(name, inputs, &outputs, move |engine, operands, outputs| {
            let roles = [Role::Input, Role::Gamma, Role::Bias, Role::Moment, Role::Moment];
            let named = Vec::from_iter(roles.into_iter().zip(operands.iter().copied()));
            engine.channel_norm(name, norm, &named, outputs);
        })
        .into_vec();
        self.averages.put(kept.split_off(2));
        kept.remove(0)
    }

    fn reads(&self, index: usize, _: &[bool]) -> bool {
        index < 2
    }

    fn backward(&self, pass: BackwardPass) -> Vec<Option<Raw>> {
        let (name, over, mut saved) = (self.names[1], self.norm.over, pass.inputs.all());
        let outputs =
            Vec::from_iter((0..pass.wanted.len()).map(|index| spec(&saved[index.min(1)])));
        let inputs = [saved.remove(0), pass.gradient].into_iter().chain(pass.kept).chain(saved);
        let gradients =
            submit(name, inputs.collect(), &outputs, move |engine, operands, outputs| {
                let roles = [Role::Input, Role::Gradient, Role::Statistics, Role::Gamma];
                let named = Vec::from_iter(roles.into_iter().zip(operands.iter().copied()));
                engine.channel_norm_backward(name, over, &named, outputs);
            });
        gradients.into_iter().map(Some).collect()
    }
}
