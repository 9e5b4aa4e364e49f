//! The safe way to capture a training step.

use burn::tensor::Device;

use super::Recorder;
use super::tensors::StepTensors;
use crate::counters::count_step;
use crate::installed::Installed;

const LOST: &str = "the step's closure has panicked, and taken the state with it";

/// Runs a step's closure a few times, and from then on repeats its launches without calling it. That
/// suits steps of many small ops, which otherwise wait for the host.
///
/// ```no_run
/// # use burn::{optim::*, prelude::*};
/// # fn train(model: nn::Linear, batches: Vec<(Tensor<2>, Tensor<2>)>, device: Device) {
/// let state = (model, AdamConfig::new().init());
/// let mut step = bf16_burn::CapturedStep::new(&device, state, |(model, mut optimizer), (x, y)| {
///     let loss = nn::loss::MseLoss::new().forward(model.forward(x), y, nn::loss::Reduction::Mean);
///     let gradients = GradientsParams::from_grads(loss.backward(), &model);
///     ((optimizer.step(1e-3, model, gradients), optimizer), loss)
/// });
/// for batch in batches {
///     println!("{}", step.run(batch).into_scalar::<f32>());
/// }
/// let (model, optimizer) = step.into_state();
/// # }
/// ```
///
/// Every call of [`run`](Self::run) is one real step on its batch. Each shape of batch has its own
/// recording. A replay advances the weights, Adam, AdamW and SGD, a `ModuleLrScheduler`, random
/// numbers, running statistics, a [`LossScaler`](crate::LossScaler) and any other tensor of the state.
///
/// **Other host code does not run in a replay.** A counter in the state stands still, and a number
/// that the closure reads is replayed as it was. Pass what changes as a tensor of the batch, or
/// change it through [`state_mut`](Self::state_mut).
///
/// A step that cannot be replayed calls the closure, and the report's `uncaptured_steps` says why.
/// On a device that is not installed, every step does.
pub struct CapturedStep<'a, S, B: StepTensors, O: StepTensors> {
    device: Device,
    state: Option<S>,
    step: Box<dyn Fn(S, B) -> (S, O) + Send + 'a>,
    recorder: Recorder<B::Form, O::Form>,
}

impl<'a, S, B: StepTensors, O: StepTensors> CapturedStep<'a, S, B, O> {
    /// `step` takes the state and a batch, and returns the new state and its output.
    pub fn new(device: &Device, state: S, step: impl Fn(S, B) -> (S, O) + Send + 'a) -> Self {
        Self {
            device: device.clone(),
            state: Some(state),
            step: Box::new(step),
            recorder: Recorder::new(false),
        }
    }

    /// One step. Its output has no gradient, and later steps leave it as it is.
    pub fn run(&mut self, batch: B) -> O {
        let mut call = |batch| {
            let (state, output) = (self.step)(self.state.take().expect(LOST), batch);
            self.state = Some(state);
            output
        };
        let Some(installed) = Installed::on(self.device.as_dispatch()) else { return call(batch) };
        let (form, batch) = batch.parted();
        let run = |tensors: Vec<_>| call(B::join(&form, &mut tensors.into_iter())).parted();
        let ((form, output), refusal) = self.recorder.step(&installed, (form.clone(), batch), run);
        count_step(refusal);
        O::join(&form, &mut output.into_iter())
    }

    /// The state after the latest step. A clone of one of its tensors keeps its elements: if it still
    /// exists at the next step, that one calls the closure.
    pub fn state(&self) -> &S {
        self.state.as_ref().expect(LOST)
    }

    /// The same, to change it. The next steps call the closure, until they show what it does now.
    pub fn state_mut(&mut self) -> &mut S {
        self.recorder.doubt();
        self.state.as_mut().expect(LOST)
    }

    /// Frees the recordings.
    pub fn into_state(self) -> S {
        self.state.expect(LOST)
    }
}
