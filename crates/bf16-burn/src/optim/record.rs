//! One parameter's part of an optimizer record: Burn's own leaves, in f32, and a few of ours.

use burn::backend::ops::FloatTensorOps;
use burn::backend::{Dispatch, DispatchDevice, DispatchTensor};
use burn::optim::{StateSink, StateSource};
use burn::tensor::{DType, TensorData};

const VERSION: u64 = 1;
const VERSION_LEAF: &str = "bf16_burn.version";
pub(super) const MASTER_LEAF: &str = "bf16_burn.master";
/// The number of steps, for an optimizer whose own leaves lack it.
pub(super) const TIME_LEAF: &str = "bf16_burn.time";

#[derive(Default)]
pub(super) struct Leaves(pub(super) StateSink);

impl Leaves {
    /// # Panics
    /// On a record from a later release, as Burn's loading cannot return an error.
    pub(super) fn read(prefix: &str, source: &mut StateSource) -> Self {
        let leaves = Self(source.take_under(prefix));
        let version = leaves.count(VERSION_LEAF).unwrap_or(VERSION);
        assert!(
            version <= VERSION,
            "this optimizer record has format {version}, and this bf16-burn reads up to {VERSION}: update bf16-burn"
        );
        leaves
    }

    pub(super) fn write(&self, prefix: &str, out: &mut StateSink) {
        self.0.tensors.iter().for_each(|(leaf, data)| out.push_tensor(prefix, leaf, data.clone()));
        self.0.scalars.iter().for_each(|(leaf, value)| out.push_scalar(prefix, leaf, *value));
    }

    /// The leaves as Burn's optimizers read them, with no prefix.
    pub(super) fn source(&self) -> StateSource {
        let mut source = StateSource::new(self.0.scalars.iter().cloned().collect());
        self.0
            .tensors
            .iter()
            .for_each(|(leaf, data)| source.insert_tensor(leaf.clone(), data.clone()));
        source
    }

    /// Marks the record as ours.
    pub(super) fn versioned(mut self) -> Self {
        self.set_count(VERSION_LEAF, VERSION);
        self
    }

    pub(super) fn count(&self, leaf: &str) -> Option<u64> {
        self.0
            .scalars
            .iter()
            .find(|(name, _)| name == leaf)
            .and_then(|(_, value)| u64::try_from(*value).ok())
    }

    pub(super) fn set_count(&mut self, leaf: &str, count: u64) {
        self.0.push_scalar("", leaf, count.into());
    }

    /// In f32, whatever type it was stored in.
    pub(super) fn tensor(&self, leaf: &str, device: &DispatchDevice) -> Option<DispatchTensor> {
        let (_, data) = self.0.tensors.iter().find(|(name, _)| name == leaf)?;
        Some(Dispatch::float_from_data(data.clone().convert_dtype(DType::F32), device))
    }

    pub(super) fn set_tensor(&mut self, leaf: &str, tensor: &DispatchTensor) {
        let data: Result<TensorData, _> =
            cubecl::future::block_on(Dispatch::float_into_data(tensor.clone()));
        self.0.push_tensor("", leaf, crate::error::or_panic("saving the optimizer", data));
    }
}
