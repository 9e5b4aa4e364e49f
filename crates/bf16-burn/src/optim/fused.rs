//! Adam, AdamW and SGD, whose steps the engine gathers into few launches.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bf16_engine::Role;
use bf16_kernels::optimizer::{Rule, Step};
use burn::backend::ops::FloatTensorOps;
use burn::backend::{Cube, DispatchDevice, DispatchTensor, TensorMetadata};
use burn::optim::grad_clipping::GradientClipping;
use burn::tensor::{DType, FloatDType};
use burn_optim::overrides::{MomentumRule, StepRule};

use super::record::{Leaves, MASTER_LEAF, TIME_LEAF};
use super::{MixedPrecision, Update, unrounded};
use crate::autodiff::{raw, untracked};
use crate::capture::journal;
use crate::installed::Installed;
use crate::launch::submit;
use crate::queue::Tensors;
use crate::types::spec;

const OP: &str = "optimizer_step";

#[derive(Clone)]
pub(super) struct State {
    /// A replay advances it too. A clone of the state shares it until either steps.
    pub(super) time: Arc<AtomicU64>,
    pub(super) master: Option<DispatchTensor>,
    pub(super) moments: Vec<DispatchTensor>,
    /// Whether no step has had it yet.
    pub(super) is_new: bool,
}

/// The kernel's rule, and the share of a weight that is added to its gradient.
fn kernel_rule(rule: StepRule) -> (Rule, f32) {
    match rule {
        StepRule::Adam { beta_1, beta_2, epsilon, amsgrad, penalty, decay, cautious } => {
            (Rule::Adam { beta_1, beta_2, epsilon, amsgrad, decay, cautious }, penalty)
        }
        StepRule::Sgd { penalty, momentum: Some(MomentumRule { factor, dampening, nesterov }) } => {
            (Rule::Momentum { factor, dampening, nesterov }, penalty)
        }
        StepRule::Sgd { penalty, momentum: None } => (Rule::Descent, penalty),
    }
}

/// Where Burn's own record keeps the step count and the moments.
fn leaf_names(rule: StepRule) -> (&'static str, &'static [&'static str]) {
    let (time, moments): (_, &[_]) = match rule {
        StepRule::Adam { .. } => {
            ("momentum.time", &["momentum.moment_1", "momentum.moment_2", "momentum.max_moment_2"])
        }
        StepRule::Sgd { .. } => (TIME_LEAF, &["momentum.velocity"]),
    };
    (time, &moments[..kernel_rule(rule).0.moments()])
}

impl State {
    pub(super) fn save(&self, rule: StepRule) -> Leaves {
        let ((time, moments), mut leaves) = (leaf_names(rule), Leaves::default().versioned());
        leaves.set_count(time, self.time.load(Ordering::Relaxed));
        moments
            .iter()
            .zip(&self.moments)
            .for_each(|(leaf, moment)| leaves.set_tensor(leaf, moment));
        self.master.iter().for_each(|master| leaves.set_tensor(MASTER_LEAF, master));
        leaves
    }

    /// `None`, as in stock Burn, if the leaves are another optimizer's.
    pub(super) fn load(leaves: &Leaves, rule: StepRule, device: &DispatchDevice) -> Option<Self> {
        let (time, names) = leaf_names(rule);
        // AMSGrad may be turned on after the record was made.
        let moment = |leaf: &&str| {
            leaves.tensor(leaf, device).or_else(|| leaves.tensor(&leaf.replace("max_", ""), device))
        };
        let Some(moments) = names.iter().map(moment).collect() else {
            log::warn!(
                "optimizer: a parameter's record lacks one of {names:?}, so its state starts afresh"
            );
            return None;
        };
        Some(Self {
            time: Arc::new(leaves.count(time).unwrap_or(1).into()),
            master: leaves.tensor(MASTER_LEAF, device),
            moments,
            is_new: true,
        })
    }
}

impl MixedPrecision {
    pub(super) fn step_fused(
        &self,
        installed: &Installed,
        rule: StepRule,
        update: Update,
        state: Option<State>,
    ) -> (DispatchTensor, State) {
        let ((rule, penalty), shape) = (kernel_rule(rule), update.weights.shape());
        let zeros =
            || untracked(Cube::float_zeros(shape.clone(), &installed.device, FloatDType::F32));
        let state = state.unwrap_or_else(|| State {
            time: Arc::default(),
            master: None,
            moments: (0..rule.moments()).map(|_| zeros()).collect(),
            is_new: true,
        });
        for other in state
            .master
            .iter()
            .chain(&state.moments)
            .chain([&update.gradient])
            .map(TensorMetadata::shape)
        {
            assert!(
                other == shape,
                "{OP}: a parameter of shape {shape:?} has a gradient or state of shape {other:?}"
            );
        }
        // The kernel replaces each element of a master that does not round to its weight.
        let has_master =
            update.weights.dtype() != DType::F32 && !installed.options.stochastic_rounding;
        let (weights, master) = match state.master {
            Some(master) if update.weights.dtype() == DType::F32 => {
                (unrounded(update.weights, master), None)
            }
            master => (update.weights, has_master.then(|| master.unwrap_or_else(zeros))),
        };

        let (limit, clips_norm) = match self.clipping {
            Some(GradientClipping::Norm(limit)) => (limit, true),
            Some(GradientClipping::Value(limit)) => (limit, false),
            None => (f32::INFINITY, false),
        };
        let (time, is_new) = (state.time.load(Ordering::Relaxed) + 1, state.is_new);
        let count = if Arc::strong_count(&state.time) == 1 { state.time } else { Arc::default() };
        count.store(time, Ordering::Relaxed);
        let step = Step { rule, rate: update.rate as f32, time, penalty, clip: None };
        let (form, words) = (step.form(clips_norm), step.words(limit));
        let group = journal::note_update(&step, limit, &count);

        let tensors = [update.gradient, weights].into_iter().chain(master).chain(state.moments);
        let inputs: Tensors = tensors.map(raw).collect();
        let outputs: Vec<_> = inputs[1..].iter().map(spec).collect();
        let outputs = submit(OP, inputs, &outputs, move |engine, operands, outputs| {
            let roles = [Role::Weights].into_iter().chain(has_master.then_some(Role::Master));
            let roles = roles.chain(std::iter::repeat(Role::Moment));
            let state = roles
                .zip(&operands[1..])
                .zip(outputs)
                .map(|((role, &old), new)| (role, old, new.id));
            engine.step(&bf16_engine::Update {
                form,
                words,
                group,
                gradient: operands[0],
                state: state.collect(),
                is_new,
            });
        });

        let mut outputs = outputs.into_iter().map(untracked);
        let (weights, master) =
            (outputs.next().expect("the weights"), has_master.then(|| outputs.next()).flatten());
        (weights, State { time: count, master, moments: outputs.collect(), is_new: false })
    }
}
