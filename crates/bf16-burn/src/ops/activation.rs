use bf16_engine as engine;
use bf16_kernels::Activation;
use burn::backend::{DispatchTensor, TensorMetadata};

use super::{accept, owned, promoted};
use crate::autodiff::{BackwardPass, Function, apply};
use crate::launch::elementwise;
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
        let outputs = vec![spec(&pass.gradient); pass.wanted.len()];
        let inputs = pass.inputs.all().into_iter().chain([pass.gradient]).collect();
        let function = engine::Function::ActivationBackward(self.activation);
        elementwise("activation_backward", function, inputs, &outputs)
            .into_iter()
            .map(Some)
            .collect()
    }

    fn is_cheap(&self) -> bool {
        true
    }
}
