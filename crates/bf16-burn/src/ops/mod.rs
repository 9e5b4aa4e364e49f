//! One module for each operation: when it declines, its forward pass and its backward pass.

pub(crate) mod activation;
pub(crate) mod attention;
mod channel_norm;
mod convolution;
pub(crate) mod cross_entropy;
pub(crate) mod cumprod;
pub(crate) mod extremum;
mod grid_sample;
pub(crate) mod grouped;
pub(crate) mod images;
pub(crate) mod linear_loss;
pub(crate) mod lookup;
pub(crate) mod low_rank;
pub(crate) mod matmul;
pub(crate) mod norm;
mod patches;
pub(crate) mod recurrent;
mod resample;
pub(crate) mod rotary;
pub(crate) mod softmax;
pub(crate) mod sort;
pub(crate) mod sum;
mod unfold;
#[cfg(not(feature = "fusion"))]
pub(crate) mod unfused;

use std::sync::Arc;

use burn::backend::{DispatchTensor, TensorMetadata};
use burn::tensor::{DType, FloatDType};
use burn_dispatch::overrides::{OpOverrides, Stock};

use crate::counters::count_fallback;
use crate::installed::Installed;
use crate::types::kernel_dtype;

/// The device of `floats`, if `op` is ours to run on them. Otherwise it is stock Burn's, and
/// counted if the device is installed.
///
/// # Panics
/// If their devices or types differ.
pub(crate) fn accept(op: &'static str, floats: &[&DispatchTensor]) -> Option<Arc<Installed>> {
    let installed = floats.iter().find_map(|tensor| Installed::on(&tensor.device()))?;
    require_one_device(op, floats);
    // A quantized tensor stands for floats of any type.
    if floats.iter().all(|tensor| tensor.dtype().is_float()) {
        require_one_dtype(op, floats);
    }
    if floats.iter().any(|tensor| kernel_dtype(tensor.dtype()).is_none()) {
        count_fallback(&installed, op, "its type is not bf16, f16 or f32");
        return None;
    }
    Some(installed)
}

pub(crate) fn require_one_device(op: &str, tensors: &[&DispatchTensor]) {
    let first = tensors[0].device().inner();
    for other in tensors[1..].iter().map(|tensor| tensor.device().inner()) {
        assert!(
            other == first,
            "{op}: its tensors are on {first:?} and {other:?}. Move one with to_device"
        );
    }
}

pub(crate) fn require_one_dtype(op: &str, tensors: &[&DispatchTensor]) {
    let first = tensors[0].dtype();
    for other in tensors.iter().map(|tensor| tensor.dtype()) {
        assert!(other == first, "{op}: its tensors are {first:?} and {other:?}. Cast one of them");
    }
}

/// `floats`, with the half ones in f32 if their types differ under `mixed`. burn-tensor does the same
/// for the operations that reach `Dispatch`.
pub(crate) fn promoted(floats: Vec<DispatchTensor>) -> Vec<DispatchTensor> {
    let differ = floats.iter().any(|other| other.dtype() != floats[0].dtype());
    if differ { floats.into_iter().map(widened_if_mixed).collect() } else { floats }
}

pub(crate) fn widened_if_mixed(x: DispatchTensor) -> DispatchTensor {
    match x.dtype() {
        DType::BF16 | DType::F16 if Installed::is_mixed(&x.device()) => {
            Stock.float_cast(x, FloatDType::F32)
        }
        _ => x,
    }
}

fn is_installed_half(x: &DispatchTensor) -> bool {
    matches!(x.dtype(), DType::BF16 | DType::F16) && Installed::on(&x.device()).is_some()
}

fn owned(tensors: &[&DispatchTensor]) -> Vec<DispatchTensor> {
    tensors.iter().map(|&tensor| tensor.clone()).collect()
}
