use bf16_kernels::Softmax;
use burn::backend::DispatchTensor;

use super::accept;
use crate::autodiff::{BackwardPass, Function, apply};
use crate::launch::{Raw, launch, spec};

pub(crate) fn call(kind: Softmax, x: &DispatchTensor, dim: usize) -> Option<DispatchTensor> {
    let op = if kind == Softmax::Log { "log_softmax" } else { "softmax" };
    accept(op, &[x])?;
    Some(apply(Normalize { op, kind, dim }, vec![x.clone()]))
}

#[derive(Clone, Copy)]
struct Normalize {
    op: &'static str,
    kind: Softmax,
    dim: usize,
}

impl Function for Normalize {
    fn forward(&self, inputs: Vec<Raw>, kept: &mut Vec<Raw>) -> Raw {
        let (output, Self { op, kind, dim }) = (spec(&inputs[0]), *self);
        let y = launch(op, inputs, output, move |client, inputs| {
            kind.forward(client, &inputs.float(), dim)
        });
        kept.push(y.clone());
        y
    }

    fn reads(&self, _: usize, _: &[bool]) -> bool {
        false
    }

    fn backward(&self, mut pass: BackwardPass) -> Vec<Option<Raw>> {
        let (output, Self { kind, dim, .. }) = (spec(&pass.gradient), *self);
        pass.kept.push(pass.gradient);
        vec![Some(launch("softmax_backward", pass.kept, output, move |client, inputs| {
            kind.backward(client, &inputs.float(), &inputs.float(), dim)
        }))]
    }
}
