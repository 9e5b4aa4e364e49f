use bf16_engine as engine;
use bf16_kernels::Activation;
use burn::backend::{DispatchTensor, TensorMetadata};
use burn::tensor::{DType, FloatDType};
use burn_dispatch::overrides::{OpOverrides, Stock};

use super::{accept, owned, promoted};
use crate::autodiff::{BackwardPass, Function, apply, is_tracked};
use crate::launch::{elementwise, submit};
use crate::types::{Raw, spec};

/// The activation of the first of `inputs`, times the second if there is one.
pub(crate) fn call(
    op: &'static str,
    activation: Activation,
    inputs: &[&DispatchTensor],
) -> Option<DispatchTensor> {
    let inputs = promoted(owned(inputs));
    accept(op, &Vec::from_iter(&inputs))?;
    let (gate, factor) = (inputs[0].shape(), inputs[inputs.len() - 1].shape());
    assert!(gate == factor, "{op}: the gate has shape {gate:?} and its factor {factor:?}");
    Some(apply(Activate { op, activation }, inputs))
}

pub(crate) fn relu(x: DispatchTensor) -> DispatchTensor {
    let Some(installed) = accept("relu", &[&x]) else { return Stock.relu(x) };
    let options = &installed.options;
    // f16 would round a small positive f32 to 0, and so stop its gradient.
    let witness = match x.dtype() {
        DType::F32 => (options.mixed && options.dtype == FloatDType::BF16).then_some(DType::BF16),
        half => Some(half),
    };
    match witness.filter(|_| cfg!(feature = "fusion") && is_tracked(&x)) {
        Some(witness) => apply(Rectify { witness }, vec![x]),
        None => apply(Activate { op: "relu", activation: Activation::Relu }, vec![x]),
    }
}

/// A ReLU that keeps its output's signs, in whatever form costs the engine least.
struct Rectify {
    witness: DType,
}

impl Function for Rectify {
    fn forward(&self, inputs: Vec<Raw>, kept: &mut Vec<Raw>) -> Raw {
        let outputs = [spec(&inputs[0]), (inputs[0].shape(), self.witness)];
        *kept = submit("relu", inputs.into(), &outputs, |engine, operands, outputs| {
            engine.rectify(operands[0], [&outputs[0], &outputs[1]]);
            engine.counts().add_op("relu", true);
        })
        .into_vec();
        kept.remove(0)
    }

    fn reads(&self, _: usize, _: &[bool]) -> bool {
        false
    }

    fn backward(&self, pass: BackwardPass) -> Vec<Option<Raw>> {
        gradients(Activation::Relu, pass.kept, pass.gradient)
    }
}

fn gradients(activation: Activation, inputs: Vec<Raw>, gradient: Raw) -> Vec<Option<Raw>> {
    let outputs = vec![spec(&gradient); inputs.len()];
    let inputs = inputs.into_iter().chain([gradient]).collect();
    let function = engine::Function::ActivationBackward(activation);
    elementwise("activation_backward", function, inputs, &outputs).into_iter().map(Some).collect()
}

struct Activate {
    op: &'static str,
    activation: Activation,
}

impl Function for Activate {
    fn forward(&self, inputs: Vec<Raw>, _: &mut Vec<Raw>) -> Raw {
        let output = spec(&inputs[0]);
        elementwise(
            self.op,
            engine::Function::Activation(self.activation),
            inputs.into(),
            &[output],
        )
        .remove(0)
    }

    fn reads(&self, _: usize, _: &[bool]) -> bool {
        true
    }

    fn backward(&self, pass: BackwardPass) -> Vec<Option<Raw>> {
        gradients(self.activation, pass.inputs.all(), pass.gradient)
    }
}
