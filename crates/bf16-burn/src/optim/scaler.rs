use burn::module::Module;
use burn::optim::GradientsParams;
use burn::tensor::{DType, Tensor};
use serde::{Deserialize, Serialize};

use super::clip::{global_norm, scaled};

/// The largest power of two in f16, which the gradient of an f16 loss must fit.
const LARGEST_SCALE: f32 = 32_768.0;

/// Keeps f16 gradients in range, and skips a step whose gradients are not finite. Save it with
/// serde beside the optimizer.
///
/// ```no_run
/// # use burn::{optim::*, prelude::*};
/// # fn step(mut model: nn::Linear, optimizer: &mut ModuleOptimizer, loss: Tensor<1>) {
/// let mut scaler = bf16_burn::LossScaler::dynamic();
/// // In each step:
/// let gradients = GradientsParams::from_grads(scaler.scale(loss).backward(), &model);
/// if let Some(gradients) = scaler.unscale(gradients, &model) {
///     model = optimizer.step(1e-3, model, gradients);
/// }
/// # }
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LossScaler {
    format: Format,
    scale: f32,
    /// Good steps after which the scale doubles, unless it is fixed.
    growth_interval: Option<u32>,
    good_steps: u32,
    skipped_steps: u64,
}

/// The version of the saved form. Serde refuses one from a later release.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Format {
    V1,
}

impl LossScaler {
    /// For f16. The scale starts at 32,768, halves after a skipped step, and doubles back after
    /// 2,000 good ones.
    pub fn dynamic() -> Self {
        Self { scale: LARGEST_SCALE, growth_interval: Some(2000), ..Self::guard() }
    }

    /// For bf16, which needs no scale: it only skips steps.
    pub fn guard() -> Self {
        Self {
            format: Format::V1,
            scale: 1.0,
            growth_interval: None,
            good_steps: 0,
            skipped_steps: 0,
        }
    }

    /// Doubles the scale after `steps` good steps.
    #[must_use]
    pub fn with_growth_interval(self, steps: u32) -> Self {
        Self { growth_interval: Some(steps), ..self }
    }

    /// The loss to call `backward` on.
    pub fn scale(&self, loss: Tensor<1>) -> Tensor<1> {
        loss.cast(DType::F32) * self.scale
    }

    /// The true gradients, or `None` if the step must be skipped. It waits for the device.
    ///
    /// # Panics
    /// If one of them belongs to no parameter of `model`.
    pub fn unscale<M: Module>(
        &mut self,
        gradients: GradientsParams,
        model: &M,
    ) -> Option<GradientsParams> {
        let Some(norm) = global_norm(&gradients, model) else { return Some(gradients) };
        let (scale, factor) = (self.scale, norm.full_like(self.scale.recip()));
        if !norm.into_scalar::<f32>().is_finite() {
            (self.skipped_steps, self.good_steps) = (self.skipped_steps + 1, 0);
            if self.growth_interval.is_some() {
                self.scale = (scale / 2.0).max(LARGEST_SCALE.recip());
            }
            crate::counters::counters().skipped_steps += 1;
            log::info!(
                "loss scaler: skipped a step whose gradients are not finite at scale {scale}"
            );
            return None;
        }
        self.good_steps = self.good_steps.saturating_add(1);
        if self.growth_interval.is_some_and(|interval| self.good_steps >= interval) {
            (self.scale, self.good_steps) = ((scale * 2.0).min(LARGEST_SCALE), 0);
        }
        Some(if scale == 1.0 { gradients } else { scaled(gradients, model, factor) })
    }

    /// The factor that [`scale`](Self::scale) applies now.
    pub fn current_scale(&self) -> f32 {
        self.scale
    }

    /// Steps skipped so far.
    pub fn skipped_steps(&self) -> u64 {
        self.skipped_steps
    }
}
