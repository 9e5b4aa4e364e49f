use bf16_kernels::Activation;
use burn::backend::{DispatchTensor, TensorMetadata};

use super::{accept, owned};
use crate::autodiff::{BackwardPass, Function, apply};
use crate::launch::{Raw, launch, launch_many, spec};

/// The activation of the first of `inputs`, times the second if there is one.
pub(crate) fn call(
    op: &'static str,
    activation: Activation,
    inputs: &[&DispatchTensor],
) -> Option<DispatchTensor> {
    accept(op, inputs)?;
    let (gate, factor) = (inputs[0].shape(), inputs[inputs.len() - 1].shape());
    assert!(gate == factor, "{op}: the gate has shape {gate:?} and its factor {factor:?}");
    Some(apply(Activate { op, activation }, owned(inputs)))
}

struct Activate {
    op: &'static str,
    activation: Activation,
}

impl Function for Activate {
    fn forward(&self, inputs: Vec<Raw>, _: &mut Vec<Raw>) -> Raw {
        let (output, activation) = (spec(&inputs[0]), self.activation);
        launch(self.op, inputs, output, move |client, inputs| {
            activation.forward(client, &inputs.float(), inputs.optional().as_ref())
        })
    }

    fn reads(&self, _: usize, _: &[bool]) -> bool {
        true
    }

    fn backward(&self, pass: BackwardPass) -> Vec<Option<Raw>> {
        let (outputs, activation) =
            (vec![spec(&pass.gradient); pass.wanted.len()], self.activation);
        let inputs = [pass.gradient].into_iter().chain(pass.inputs.all()).collect();
        let gradients =
            launch_many("activation_backward", inputs, outputs, move |client, inputs| {
                let (gradient, x) = (inputs.float(), inputs.float());
                activation.backward(client, &x, inputs.optional().as_ref(), &gradient)
            });
        gradients.into_iter().map(Some).collect()
    }

    fn is_cheap(&self) -> bool {
        true
    }
}
