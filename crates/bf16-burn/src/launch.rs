//! Runs our operations on Burn's tensors, below autodiff. Pass tensors by value: a spare clone keeps
//! a buffer from being written over, and an expression from being absorbed.

use bf16_engine::{Function, Op, Role};
use burn::backend::ops::FloatTensorOps;
use burn::backend::{Cube, TensorMetadata};
use burn::tensor::DType;
use smallvec::{SmallVec, smallvec};

use crate::installed::Installed;
use crate::queue::{Tensors, Work};
use crate::types::{Raw, Spec};

/// Gives `work` to the engine of the first input's device.
pub(crate) fn submit(
    name: &'static str,
    inputs: Tensors,
    outputs: &[Spec],
    work: impl Work,
) -> Tensors {
    let installed =
        Installed::on_cube(&inputs[0].device()).expect("the hook declines other devices");
    installed.state.queue.submit(name, inputs, outputs, work)
}

/// Launches `op`, and counts it under `name`.
pub(crate) fn launch_many(
    name: &'static str,
    op: Op,
    inputs: impl IntoIterator<Item = (Role, Raw)>,
    outputs: &[Spec],
) -> Tensors {
    let (roles, inputs): (SmallVec<[Role; 16]>, Tensors) = inputs.into_iter().unzip();
    submit(name, inputs, outputs, move |engine, operands, outputs| {
        let named: SmallVec<[_; 8]> = roles.into_iter().zip(operands.iter().copied()).collect();
        engine.launch(name, op, &named, outputs);
    })
}

/// The same, for one output.
pub(crate) fn launch(
    name: &'static str,
    op: Op,
    inputs: impl IntoIterator<Item = (Role, Raw)>,
    output: Spec,
) -> Raw {
    launch_many(name, op, inputs, &[output]).remove(0)
}

/// An elementwise function, which fuses with those around it.
pub(crate) fn elementwise(
    name: &'static str,
    function: Function,
    inputs: Tensors,
    outputs: &[Spec],
) -> Tensors {
    submit(name, inputs, outputs, move |engine, operands, outputs| {
        engine.apply(function, operands, outputs);
        engine.counts().add_op(name, true);
    })
}

/// `tensor` in `dtype`. Unlike Burn's cast, it also works where the device lacks bf16.
pub(crate) fn convert(tensor: Raw, dtype: DType) -> Raw {
    if tensor.dtype() == dtype {
        return tensor;
    }
    let output = (tensor.shape(), dtype);
    elementwise("convert", Function::Convert, smallvec![tensor], &[output]).remove(0)
}

/// They take no memory unless a kernel reads them.
pub(crate) fn zeros((shape, dtype): Spec, installed: &Installed) -> Raw {
    Cube::float_zeros(shape, &installed.device, dtype.into())
}
