//! A backward pass from a given gradient, with no kernel in between.

use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::NoCheckpointing;
use burn::backend::autodiff::ops::{Backward, Ops, OpsKind};
use burn::backend::tensor::FloatTensor;
use burn::backend::{Autodiff, Cube, autodiff};
use burn::prelude::*;
use burn::tensor::{DType, Gradients};

#[derive(Debug)]
struct Seed;

impl<const N: usize> Backward<Cube, N> for Seed {
    type State = FloatTensor<Cube>;

    fn backward(
        self,
        ops: Ops<Self::State, N>,
        gradients: &mut autodiff::grads::Gradients,
        _: &mut Checkpointer,
    ) {
        for output in ops.parents {
            gradients.register::<Cube>(output.expect("a tracked output").id, ops.state.clone());
        }
    }
}

/// The gradients, if that of `output` is `gradient`. A loss would add stock kernels, which cost
/// time in a gate and cannot compute in bf16 on every device.
pub fn backward_with<const D: usize>(output: Tensor<D>, gradient: Tensor<D>) -> Gradients {
    backward_with_each([output], gradient)
}

/// The same in one pass for several outputs, each of which has that gradient.
pub fn backward_with_each<const D: usize, const N: usize>(
    outputs: [Tensor<D>; N],
    gradient: Tensor<D>,
) -> Gradients {
    let primitive = "a tensor on a GPU, with no gradient checkpointing";
    let gradient = gradient.without_autodiff();
    let root = Tensor::<1>::empty([1], (&gradient.device(), DType::F32))
        .try_into_primitive::<Cube>()
        .expect(primitive);
    let nodes = outputs.map(|y| y.try_into_primitive::<Autodiff<Cube>>().expect(primitive).node());
    let OpsKind::Tracked(step) = Seed.prepare::<NoCheckpointing>(nodes).compute_bound().stateful()
    else {
        panic!("nothing wants a gradient")
    };
    Tensor::<1>::from_primitive::<Autodiff<Cube>>(
        step.finish(gradient.try_into_primitive::<Cube>().expect(primitive), root),
    )
    .backward()
}
