//! Adam, AdamW and SGD, as one launch for each parameter.

use bf16_kernels::optimizer::{Clip, Parameter, Rule, Step};
use burn::backend::ops::FloatTensorOps;
use burn::backend::{Cube, DispatchDevice, DispatchTensor, TensorMetadata};
use burn::optim::grad_clipping::GradientClipping;
use burn::tensor::{DType, FloatDType};
use burn_optim::overrides::{MomentumRule, StepRule};

use super::record::{Leaves, MASTER_LEAF, TIME_LEAF};
use super::{MixedPrecision, Update};
use crate::autodiff::{raw, untracked};
use crate::installed::Installed;
use crate::launch::{launch_many, spec};
use crate::ops::sum::sum_of_squares;

const OP: &str = "optimizer_step";

#[derive(Clone)]
pub(super) struct State {
    pub(super) time: u64,
    pub(super) master: Option<DispatchTensor>,
    pub(super) moments: Vec<DispatchTensor>,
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
        leaves.set_count(time, self.time);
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
            time: leaves.count(time).unwrap_or(1),
            master: leaves.tensor(MASTER_LEAF, device),
            moments,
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
            time: 0,
            master: None,
            moments: (0..rule.moments()).map(|_| zeros()).collect(),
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
        let master = has_master.then(|| state.master.unwrap_or_else(zeros));

        let updated: Vec<_> =
            [update.weights].into_iter().chain(master).chain(state.moments).map(raw).collect();
        let (outputs, gradient) = (updated.iter().map(spec).collect(), raw(update.gradient));
        let squares = matches!(self.clipping, Some(GradientClipping::Norm(_)))
            .then(|| sum_of_squares(gradient.clone()));
        let inputs = squares.into_iter().chain([gradient]).chain(updated).collect();
        let (clipping, rate, time) = (self.clipping.clone(), update.rate as f32, state.time + 1);
        let outputs = launch_many(OP, inputs, outputs, move |client, inputs| {
            let clip = clipping.as_ref().map(|clipping| match *clipping {
                GradientClipping::Value(limit) => Clip::Value(limit),
                GradientClipping::Norm(limit) => Clip::Norm(limit, inputs.float()),
            });
            let gradient = inputs.float();
            let parameter = Parameter {
                weights: inputs.float(),
                master: has_master.then(|| inputs.float()),
                moments: inputs.rest(),
            };
            let Parameter { weights, master, moments } =
                Step { rule, rate, time, penalty, clip }.launch(client, parameter, &gradient)?;
            Ok([weights].into_iter().chain(master).chain(moments).collect())
        });

        let mut outputs = outputs.into_iter().map(untracked);
        let (weights, master) =
            (outputs.next().expect("the weights"), has_master.then(|| outputs.next()).flatten());
        (weights, State { time, master, moments: outputs.collect() })
    }
}
