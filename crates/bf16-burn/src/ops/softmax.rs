use bf16_engine::{Op, Role};
use bf16_kernels::Softmax;
use burn::backend::DispatchTensor;

use super::accept;
use crate::autodiff::{BackwardPass, Function, apply};
use crate::launch::launch;
use crate::types::{Raw, spec};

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
        let y =
            launch(op, Op::Softmax { kind, dim }, [Role::Input].into_iter().zip(inputs), output);
        kept.push(y.clone());
        y
    }

    fn reads(&self, _: usize, _: &[bool]) -> bool {
        false
    }

    fn backward(&self, mut pass: BackwardPass) -> Vec<Option<Raw>> {
        let (output, Self { kind, dim, .. }) = (spec(&pass.gradient), *self);
        let inputs = [(Role::Output, pass.kept.remove(0)), (Role::Gradient, pass.gradient)];
        vec![Some(launch("softmax_backward", Op::SoftmaxBackward { kind, dim }, inputs, output))]
    }
}
