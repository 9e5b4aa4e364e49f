use bf16_engine::{Op, Role};
use bf16_kernels::Norm;
use burn::backend::ops::QTensorOps;
use burn::backend::{Dispatch, DispatchTensor, TensorMetadata};
use burn::tensor::DType;

use super::{accept, owned, promoted, require_one_device};
use crate::autodiff::{BackwardPass, Function, apply};
use crate::counters::count_fallback;
use crate::launch::launch_many;
use crate::types::{Raw, spec};

pub(crate) fn layer_norm(
    x: &DispatchTensor,
    gamma: &DispatchTensor,
    beta: Option<&DispatchTensor>,
    epsilon: f64,
) -> Option<DispatchTensor> {
    let inputs: Vec<_> = [x, gamma].into_iter().chain(beta).collect();
    call("layer_norm", Norm { centered: true, epsilon: epsilon as f32 }, &inputs)
}

pub(crate) fn rms_norm(
    x: &DispatchTensor,
    gamma: &DispatchTensor,
    epsilon: f64,
) -> Option<DispatchTensor> {
    call("rms_norm", Norm { centered: false, epsilon: epsilon as f32 }, &[x, gamma])
}

/// The parameters may have another type than the input.
fn call(op: &'static str, norm: Norm, inputs: &[&DispatchTensor]) -> Option<DispatchTensor> {
    let installed = accept(op, &inputs[..1])?;
    require_one_device(op, inputs);
    // Burn's own layer norm cannot take a quantized parameter in f16.
    let float = inputs.iter().rev().map(|input| input.dtype()).find(DType::is_float)?;
    let dequantized = owned(inputs).into_iter().map(|input| {
        if input.dtype().is_float() {
            return input;
        }
        count_fallback(&installed, op, "a parameter is quantized, and Burn dequantizes it");
        Dispatch::dequantize(input, float.into())
    });
    let mut inputs: Vec<_> = dequantized.collect();
    // The kernel reads half parameters of one type as they are.
    if inputs[0].dtype() != DType::F32 || inputs[1].dtype() != inputs[inputs.len() - 1].dtype() {
        inputs = promoted(inputs);
    }
    accept(op, &Vec::from_iter(&inputs[1..]))?;
    let shape = inputs[0].shape();
    for parameter in inputs[1..].iter().map(|parameter| parameter.shape()) {
        assert!(
            parameter[..] == shape[shape.len() - 1..],
            "{op}: a parameter of shape {parameter:?} does not fit the last dimension of {shape:?}"
        );
    }
    Some(apply(Normalize { op, norm }, inputs))
}

struct Normalize {
    op: &'static str,
    norm: Norm,
}

impl Function for Normalize {
    fn forward(&self, inputs: Vec<Raw>, kept: &mut Vec<Raw>) -> Raw {
        let (statistics, Norm { centered, epsilon }) =
            (Norm::statistics_shape(&inputs[0].shape()), self.norm);
        let outputs = [spec(&inputs[0]), (statistics.into(), DType::F32)];
        let inputs = [Role::Input, Role::Gamma, Role::Bias].into_iter().zip(inputs);
        *kept =
            launch_many(self.op, Op::Norm { centered, epsilon: epsilon.into() }, inputs, &outputs)
                .into_vec();
        kept.remove(0)
    }

    fn reads(&self, index: usize, _: &[bool]) -> bool {
        index < 2
    }

    fn backward(&self, pass: BackwardPass) -> Vec<Option<Raw>> {
        let (inputs, Norm { centered, epsilon }) = (pass.inputs.all(), self.norm);
        let gradients = 1 + pass.wanted.iter().rposition(|&wanted| wanted).unwrap_or(0);
        let outputs: Vec<_> = (0..gradients).map(|index| spec(&inputs[index.min(1)])).collect();
        let roles = [Role::Input, Role::Gamma, Role::Statistics, Role::Gradient];
        let inputs =
            roles.into_iter().zip(inputs.into_iter().chain(pass.kept).chain([pass.gradient]));
        let op = Op::NormBackward { centered, epsilon: epsilon.into(), gradients };
        launch_many("norm_backward", op, inputs, &outputs).into_iter().map(Some).collect()
    }
}
