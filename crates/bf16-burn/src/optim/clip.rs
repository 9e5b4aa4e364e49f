//! Clipping by the norm of all gradients together.

use std::collections::HashSet;

use burn::backend::TensorMetadata;
use burn::module::{Module, ModuleVisitor, Param, ParamId};
use burn::optim::GradientsParams;
use burn::tensor::overrides::operand;
use burn::tensor::{DType, Tensor};

use crate::autodiff::{raw, untracked};
use crate::installed::Installed;
use crate::launch::kernel_dtype;
use crate::ops::sum::sum_of_squares;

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
    struct Squares<'a>(&'a GradientsParams, Vec<Tensor<1>>, HashSet<ParamId>);
    impl ModuleVisitor for Squares<'_> {
        fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
            // Tied weights are visited once for each use.
            if self.2.insert(param.id) {
                self.1.extend(self.0.get::<D>(param.id).map(squares));
            }
        }
    }
    let mut visitor = Squares(gradients, Vec::new(), HashSet::new());
    model.visit(&mut visitor);
    let strays = gradients.len() - visitor.1.len();
    assert!(
        strays == 0,
        "{strays} gradients belong to no parameter of this module. Pass the module they came from"
    );
    let device = visitor.1.first()?.device();
    visitor.1.into_iter().map(|sum| sum.to_device(&device)).reduce(Tensor::add).map(Tensor::sqrt)
}

fn squares<const D: usize>(gradient: Tensor<D>) -> Tensor<1> {
    if Installed::on(&operand(&gradient).device()).is_some()
        && kernel_dtype(gradient.dtype()).is_some()
    {
        return Tensor::from_dispatch(untracked(sum_of_squares(raw(gradient.into_dispatch()))));
    }
    gradient.cast(DType::F32).square().sum()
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
    let mut visitor = Scale { from: gradients, to: GradientsParams::new(), factor };
    model.visit(&mut visitor);
    visitor.to
}
