//! Clipping by the norm of all gradients together.

use std::collections::HashSet;

use bf16_engine::{Op, Role};
use burn::backend::ops::FloatTensorOps;
use burn::backend::{Dispatch, DispatchTensor, TensorMetadata};
use burn::module::{Module, ModuleVisitor, Param, ParamId};
use burn::optim::GradientsParams;
use burn::tensor::{DType, Tensor};
use smallvec::smallvec;

use crate::autodiff::{raw, untracked};
use crate::installed::Installed;
use crate::launch::{launch, submit};
use crate::types::{kernel_dtype, spec};

/// Scales all of `gradients` so that their joint L2 norm is at most `max_norm`, with no wait for
/// the device. Returns them in f32, and the norm that they had.
///
/// # Panics
/// If one of them belongs to no parameter of `model`.
pub fn clip_global_norm<M: Module>(
    gradients: GradientsParams,
    model: &M,
    max_norm: f32,
) -> (GradientsParams, Option<Tensor<1>>) {
    let Some(norm) = global_norm(&gradients, model) else { return (gradients, None) };
    let share = (norm.clone() + f32::MIN_POSITIVE).recip() * max_norm;
    // A comparison, as `clamp_max` would drop a NaN.
    let share = share.clone().mask_fill(share.greater_scalar(1.0), 1.0);
    (scaled(gradients, model, share), Some(norm))
}

/// In f32, on the first gradient's device. `None` if there are no gradients.
pub(super) fn global_norm<M: Module>(gradients: &GradientsParams, model: &M) -> Option<Tensor<1>> {
    struct Gather<'a>(&'a GradientsParams, Vec<DispatchTensor>, HashSet<ParamId>);
    impl ModuleVisitor for Gather<'_> {
        fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
            // Tied weights are visited once for each use.
            if self.2.insert(param.id) {
                self.1.extend(self.0.get::<D>(param.id).map(Tensor::into_dispatch));
            }
        }
    }
    let mut visitor = Gather(gradients, Vec::new(), HashSet::new());
    model.visit(&mut visitor);
    let strays = gradients.len() - visitor.1.len();
    assert!(
        strays == 0,
        "{strays} gradients belong to no parameter of this module. Pass the module they came from"
    );
    let (mut left, mut sums) = (visitor.1, Vec::new());
    while let Some(kind) = left.first().map(|first| (first.device(), first.dtype())) {
        sums.push(squares(
            left.extract_if(.., |other| (other.device(), other.dtype()) == kind).collect(),
        ));
    }
    let device = sums.first()?.device();
    sums.into_iter().map(|sum| sum.to_device(&device)).reduce(Tensor::add).map(Tensor::sqrt)
}

fn is_ours(tensor: &DispatchTensor) -> bool {
    Installed::on(&tensor.device()).is_some() && kernel_dtype(tensor.dtype()).is_some()
}

/// The sum of all their squares. They have one device and one type.
fn squares(gradients: Vec<DispatchTensor>) -> Tensor<1> {
    if is_ours(&gradients[0]) {
        let inputs = gradients.into_iter().map(|gradient| (Role::Gradient, raw(gradient)));
        let sum = launch("gradient_norm", Op::SumOfSquares, inputs, ([1].into(), DType::F32));
        return Tensor::from_dispatch(untracked(sum));
    }
    let squares = |gradient: DispatchTensor| {
        let len = gradient.shape().num_elements();
        let flat = Tensor::<1>::from_dispatch(Dispatch::float_reshape(gradient, [len].into()));
        flat.cast(DType::F32).square().sum()
    };
    gradients.into_iter().map(squares).reduce(Tensor::add).expect("a gradient")
}

/// The same value, computed now. The optimizer's kernel can apply a stored factor as it reads.
fn stored(factor: Tensor<1>) -> Tensor<1> {
    let factor = factor.into_dispatch();
    if !is_ours(&factor) {
        return Tensor::from_dispatch(factor);
    }
    let factor = raw(factor);
    let output = spec(&factor);
    let mut outputs = submit("store", smallvec![factor], &[output], |engine, operands, outputs| {
        engine.keep_stored(operands[0], outputs[0].id);
    });
    Tensor::from_dispatch(untracked(outputs.remove(0)))
}

/// Each gradient in f32, times the one element of `factor`.
pub(super) fn scaled<M: Module>(
    gradients: GradientsParams,
    model: &M,
    factor: Tensor<1>,
) -> GradientsParams {
    struct Scale {
        from: GradientsParams,
        to: GradientsParams,
        factor: Tensor<1>,
    }
    impl ModuleVisitor for Scale {
        fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
            if let Some(gradient) = self.from.remove::<D>(param.id) {
                let factor = self.factor.clone().to_device(&gradient.device()).unsqueeze();
                self.to.register(param.id, gradient.cast(DType::F32) * factor);
            }
        }
    }
    let mut visitor = Scale { from: gradients, to: GradientsParams::new(), factor: stored(factor) };
    model.visit(&mut visitor);
    visitor.to
}
