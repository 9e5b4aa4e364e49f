//! Brings back the master weights of a run whose weights were half, where they are now f32.

use burn::backend::ops::FloatTensorOps;
use burn::backend::{Dispatch, DispatchTensor, TensorMetadata};
use burn::tensor::{DType, Device};

use crate::autodiff::{raw, untracked};
use crate::launch::convert;

/// `master` wherever the f32 `weights` are its rounding, and elsewhere the weights, which the user
/// must have changed. A record does not say which half type it was rounded to.
pub(crate) fn unrounded(weights: DispatchTensor, master: DispatchTensor) -> DispatchTensor {
    let flags = Device::new(weights.device()).settings().bool_dtype;
    [DType::BF16, DType::F16].into_iter().fold(weights.clone(), |found, half| {
        let rounded = untracked(convert(convert(raw(master.clone()), half), DType::F32));
        let is_unchanged = Dispatch::float_equal(rounded, weights.clone(), flags);
        Dispatch::float_mask_where(found, is_unchanged, master.clone())
    })
}
