//! f32 state and master weights for every Burn optimizer, and the tools around a step.

mod clip;
mod ema;
mod fused;
mod master;
mod record;
mod scaler;
mod unfused;

use std::sync::Arc;

use burn::backend::ops::FloatTensorOps;
use burn::backend::{Dispatch, DispatchTensor, TensorMetadata};
use burn::optim::grad_clipping::GradientClipping;
use burn::optim::{DynOptimizer, DynState, LearningRate, StateSink, StateSource};
use burn::tensor::Device;
use burn::tensor::kind::BridgeTensor;

pub use self::clip::clip_global_norm;
pub use self::ema::Ema;
pub(crate) use self::master::unrounded;
use self::record::Leaves;
pub use self::scaler::LossScaler;
pub(crate) use self::scaler::RemoteScaler;
use crate::capture::journal;
use crate::ops::accept;

pub(crate) fn wrap(
    stock: Arc<dyn DynOptimizer>,
    clipping: Option<GradientClipping>,
) -> Arc<dyn DynOptimizer> {
    Arc::new(MixedPrecision { stock, clipping })
}

/// Steps one parameter for the optimizer `stock`.
struct MixedPrecision {
    stock: Arc<dyn DynOptimizer>,
    clipping: Option<GradientClipping>,
}

#[derive(Clone)]
enum State {
    Fused(fused::State),
    Unfused(unfused::State),
    /// A record's leaves. Only the first step knows the device, and so what to make of them.
    Loaded(Arc<Leaves>),
}

/// The arguments of a step.
struct Update {
    rate: LearningRate,
    weights: DispatchTensor,
    gradient: DispatchTensor,
}

impl DynOptimizer for MixedPrecision {
    fn step_dyn(
        &self,
        rank: usize,
        rate: LearningRate,
        weights: BridgeTensor,
        gradient: BridgeTensor,
        state: Option<DynState>,
    ) -> (BridgeTensor, Option<DynState>) {
        let update = Update { rate, weights: weights.into(), gradient: gradient.into() };
        crate::patterns::before_update(&update.weights.device(), &[]);
        let installed = accept("optimizer", &[&update.weights]);
        let state = state.map(DynState::downcast::<State>);
        // A parameter may have moved to or from an installed device.
        let leaves = |state| self.leaves(&state);
        let (weights, state) = match (&installed, self.stock.rule_dyn()) {
            (Some(installed), Some(rule)) => {
                let state = state.and_then(|state| match state {
                    State::Fused(state) => Some(state),
                    other => fused::State::load(&leaves(other), rule, &update.weights.device()),
                });
                let (weights, state) = self.step_fused(installed, rule, update, state);
                (weights, Some(State::Fused(state)))
            }
            _ => {
                journal::refuse(
                    "it steps an optimizer other than Adam, AdamW or SGD, or on another device",
                );
                let state = state.map(|state| match state {
                    State::Unfused(state) => state,
                    other => {
                        self.load_unfused(&leaves(other), &update.weights, installed.is_some())
                    }
                });
                let (weights, state) =
                    self.step_unfused(installed.as_deref(), update, state.unwrap_or_default());
                (weights, state.map(State::Unfused))
            }
        };
        (BridgeTensor::float(weights), state.map(|state| DynState::unshared(state, rank)))
    }

    fn to_device_dyn(&self, state: DynState, device: &Device) -> DynState {
        let rank = state.rank();
        let moved = |tensor: DispatchTensor| match tensor.device() == *device.as_dispatch() {
            true => tensor,
            false => Dispatch::float_to_device(tensor, device.as_dispatch()),
        };
        let state = match state.downcast() {
            State::Fused(state) => State::Fused(fused::State {
                master: state.master.map(moved),
                moments: state.moments.into_iter().map(moved).collect(),
                ..state
            }),
            State::Unfused(unfused::State { master, stock }) => State::Unfused(unfused::State {
                master: master.map(moved),
                stock: stock.map(|state| self.stock.to_device_dyn(state, device)),
            }),
            loaded => loaded,
        };
        DynState::unshared(state, rank)
    }

    fn state_flatten(&self, prefix: &str, state: &DynState, out: &mut StateSink) {
        self.leaves(state.downcast_ref()).write(prefix, out);
    }

    fn state_unflatten(
        &self,
        rank: usize,
        prefix: &str,
        source: &mut StateSource,
        _: &Device,
    ) -> Option<DynState> {
        Some(DynState::create(State::Loaded(Arc::new(Leaves::read(prefix, source))), rank))
    }
}

impl MixedPrecision {
    fn leaves(&self, state: &State) -> Arc<Leaves> {
        match state {
            State::Fused(state) => {
                Arc::new(state.save(self.stock.rule_dyn().expect("it was fused")))
            }
            State::Unfused(state) => Arc::new(self.save_unfused(state)),
            State::Loaded(leaves) => leaves.clone(),
        }
    }
}
