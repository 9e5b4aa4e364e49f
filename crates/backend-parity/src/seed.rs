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

impl Backward<Cube, 1> for Seed {
    type State = FloatTensor<Cube>;

    fn backward(
        self,
        ops: Ops<Self::State, 1>,
        gradients: &mut autodiff::grads::Gradients,
        _: &mut Checkpointer,
    ) {
        let [output] = ops.parents;
        gradients.register::<Cube>(output.expect("a tracked output").id, ops.state);
    }
}

/// The gradients, if that of `output` is `gradient`. A loss would add kernels, and roundings.
pub fn backward_with<const D: usize>(output: Tensor<D>, gradient: Tensor<D>) -> Gradients {
    let primitive = "a tensor on a GPU, with no gradient checkpointing";
    let gradient = gradient.without_autodiff();
    let root = Tensor::<1>::empty([1], (&gradient.device(), DType::F32))
        .try_into_primitive::<Cube>()
        .expect(primitive);
    let nodes = [output.try_into_primitive::<Autodiff<Cube>>().expect(primitive).node()];
    let OpsKind::Tracked(step) = Seed.prepare::<NoCheckpointing>(nodes).compute_bound().stateful()
    else {
        panic!("nothing wants a gradient")
    };
    Tensor::<1>::from_primitive::<Autodiff<Cube>>(
        step.finish(gradient.try_into_primitive::<Cube>().expect(primitive), root),
    )
    .backward()
}
