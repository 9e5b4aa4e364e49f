use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use burn::backend::TensorMetadata;
use burn::module::Module;
use burn::optim::GradientsParams;
use burn::tensor::{DType, Tensor};
use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::clip::{global_norm, scaled};
use crate::autodiff::{raw, untracked};
use crate::capture::journal;
use crate::installed::Installed;
use crate::launch::submit;
use crate::types::spec;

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
#[derive(Serialize, Deserialize)]
#[serde(from = "Progress", into = "Progress")]
pub struct LossScaler(Arc<Mutex<Progress>>);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "LossScaler")]
struct Progress {
    format: Format,
    scale: f32,
    /// Good steps after which the scale doubles, unless it is fixed.
    growth_interval: Option<u32>,
    good_steps: u32,
    skipped_steps: u64,
}

/// The version of the saved form. Serde refuses one from a later release.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Format {
    V1,
}

impl Progress {
    fn count_good_step(&mut self) {
        self.good_steps = self.good_steps.saturating_add(1);
        if self.growth_interval.is_some_and(|interval| self.good_steps >= interval) {
            (self.scale, self.good_steps) = ((self.scale * 2.0).min(LARGEST_SCALE), 0);
        }
    }

    fn count_skipped_step(&mut self) {
        (self.skipped_steps, self.good_steps) = (self.skipped_steps + 1, 0);
        if self.growth_interval.is_some() {
            self.scale = (self.scale / 2.0).max(LARGEST_SCALE.recip());
        }
    }
}

impl LossScaler {
    /// For f16. The scale starts at 32,768, halves after a skipped step, and doubles back after
    /// 2,000 good ones.
    pub fn dynamic() -> Self {
        Progress { scale: LARGEST_SCALE, growth_interval: Some(2000), ..Self::guard().into() }
            .into()
    }

    /// For bf16, which needs no scale: it only skips steps.
    pub fn guard() -> Self {
        Progress {
            format: Format::V1,
            scale: 1.0,
            growth_interval: None,
            good_steps: 0,
            skipped_steps: 0,
        }
        .into()
    }

    /// Doubles the scale after `steps` good steps.
    #[must_use]
    pub fn with_growth_interval(self, steps: u32) -> Self {
        Progress { growth_interval: Some(steps), ..self.into() }.into()
    }

    /// The loss to call `backward` on.
    pub fn scale(&self, loss: Tensor<1>) -> Tensor<1> {
        loss.cast(DType::F32) * self.current_scale()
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
        let scale = self.current_scale();
        let factor = norm.full_like(scale.recip());
        if !self.is_finite(norm) {
            locked(&self.0).count_skipped_step();
            journal::refuse("its loss scaler skips it");
            crate::counters::counters().skipped_steps += 1;
            log::info!(
                "loss scaler: skipped a step whose gradients are not finite at scale {scale}"
            );
            return None;
        }
        locked(&self.0).count_good_step();
        Some(if scale == 1.0 { gradients } else { scaled(gradients, model, factor) })
    }

    /// The factor that [`scale`](Self::scale) applies now.
    pub fn current_scale(&self) -> f32 {
        let scale = locked(&self.0).scale;
        journal::note_scale(|| self.remote(), scale);
        scale
    }

    /// Steps skipped so far.
    pub fn skipped_steps(&self) -> u64 {
        locked(&self.0).skipped_steps
    }

    /// In a captured step, the engine hears that a replay must stop here and read the norm too.
    fn is_finite(&self, norm: Tensor<1>) -> bool {
        let mut norm = norm.into_dispatch();
        let is_decided = journal::note_guard(|| self.remote());
        if is_decided.is_some() && Installed::on(&norm.device()).is_some() {
            let (output, inputs) = (spec(&raw(norm.clone())), smallvec![raw(norm)]);
            let mut guarded = submit("guard", inputs, &[output], |engine, operands, outputs| {
                engine.guard(operands[0], &outputs[0]);
            });
            norm = untracked(guarded.remove(0));
        }
        is_decided == Some(true)
            || Tensor::<1>::from_dispatch(norm).into_scalar::<f32>().is_finite()
    }

    fn remote(&self) -> RemoteScaler {
        RemoteScaler(Arc::downgrade(&self.0))
    }
}

fn locked(progress: &Mutex<Progress>) -> MutexGuard<'_, Progress> {
    progress.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What a replay has of a scaler.
#[derive(Clone)]
pub(crate) struct RemoteScaler(Weak<Mutex<Progress>>);

impl RemoteScaler {
    /// `None` once the scaler is gone.
    pub(crate) fn scale(&self) -> Option<f32> {
        self.0.upgrade().map(|progress| locked(&progress).scale)
    }

    pub(crate) fn count_good_step(&self) {
        self.0.upgrade().into_iter().for_each(|progress| locked(&progress).count_good_step());
    }
}

impl PartialEq for RemoteScaler {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

impl From<Progress> for LossScaler {
    fn from(progress: Progress) -> Self {
        Self(Arc::new(progress.into()))
    }
}

impl From<LossScaler> for Progress {
    fn from(scaler: LossScaler) -> Self {
        *locked(&scaler.0)
    }
}

impl Clone for LossScaler {
    fn clone(&self) -> Self {
        Self::from(*locked(&self.0))
    }
}

impl PartialEq for LossScaler {
    fn eq(&self, other: &Self) -> bool {
        Progress::from(self.clone()) == other.clone().into()
    }
}

impl std::fmt::Debug for LossScaler {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("LossScaler").field(&Progress::from(self.clone())).finish()
    }
}
