//! Any other optimizer: Burn's own step, run on f32 master weights.

use burn::backend::ops::FloatTensorOps;
use burn::backend::{Dispatch, DispatchTensor, TensorMetadata};
use burn::optim::DynState;
use burn::tensor::kind::BridgeTensor;
use burn::tensor::{DType, Device, FloatDType, Tensor};

use super::record::{Leaves, MASTER_LEAF};
use super::{MixedPrecision, Update, unrounded};
use crate::installed::Installed;
use crate::precision::{current_scope, with_operands_in};

#[derive(Clone, Default)]
pub(super) struct State {
    pub(super) master: Option<DispatchTensor>,
    pub(super) stock: Option<DynState>,
}

impl MixedPrecision {
    /// On a device that is not `installed`, it is exactly the stock step.
    pub(super) fn step_unfused(
        &self,
        installed: Option<&Installed>,
        update: Update,
        state: State,
    ) -> (DispatchTensor, Option<State>) {
        let Update { rate, mut weights, mut gradient } = update;
        let (rank, dtype) = (weights.rank(), weights.dtype());
        let has_master = installed.is_some() && dtype != DType::F32;
        if has_master {
            weights = master_of(weights, state.master);
            gradient = Dispatch::float_cast(gradient, FloatDType::F32);
        } else if let Some(master) = state.master.filter(|_| installed.is_some()) {
            weights = unrounded(weights, master);
        }
        if let Some(clipping) = &self.clipping {
            let shape = gradient.shape();
            let flat = Tensor::<1>::from_dispatch(Dispatch::float_reshape(
                gradient,
                [shape.num_elements()].into(),
            ));
            gradient = Dispatch::float_reshape(clipping.clip_gradient(flat).into_dispatch(), shape);
        }
        let [weights, gradient] = [weights, gradient].map(BridgeTensor::float);
        let step = || self.stock.step_dyn(rank, rate, weights, gradient, state.stock);
        // The masters are f32, and PyTorch too orthogonalises Muon's update in the half type.
        let (weights, stock) = match installed.filter(|_| self.stock.rounds_products_dyn()) {
            Some(installed) if !installed.options.mixed && current_scope().is_none() => {
                with_operands_in(installed.options.dtype, step)
            }
            _ => step(),
        };
        let weights: DispatchTensor = weights.into();
        if has_master {
            return (
                Dispatch::float_cast(weights.clone(), dtype.into()),
                Some(State { master: Some(weights), stock }),
            );
        }
        (weights, stock.is_some().then_some(State { master: None, stock }))
    }

    pub(super) fn save_unfused(&self, state: &State) -> Leaves {
        let mut leaves = Leaves::default();
        state.stock.iter().for_each(|stock| self.stock.state_flatten("", stock, &mut leaves.0));
        let Some(master) = &state.master else { return leaves };
        leaves.set_tensor(MASTER_LEAF, master);
        leaves.versioned()
    }

    pub(super) fn load_unfused(
        &self,
        leaves: &Leaves,
        weights: &DispatchTensor,
        installed: bool,
    ) -> State {
        let device = Device::new(weights.device());
        // Leaves take their device's default type, which on the CPU is f32.
        let staging = if installed { Device::flex() } else { device.clone() };
        let stock = self.stock.state_unflatten(weights.rank(), "", &mut leaves.source(), &staging);
        State {
            master: installed.then(|| leaves.tensor(MASTER_LEAF, device.as_dispatch())).flatten(),
            stock: stock.map(|state| self.stock.to_device_dyn(state, &device)),
        }
    }
}

/// The master, except where the user has changed the weight since it was rounded.
fn master_of(weights: DispatchTensor, master: Option<DispatchTensor>) -> DispatchTensor {
    let wide = Dispatch::float_cast(weights.clone(), FloatDType::F32);
    let Some(master) = master else { return wide };
    let rounded = Dispatch::float_cast(master.clone(), weights.dtype().into());
    let flags = Device::new(weights.device()).settings().bool_dtype;
    Dispatch::float_mask_where(wide, Dispatch::float_equal(rounded, weights, flags), master)
}
