//! The largest, the smallest or the top `k` along a dimension, where their indices are needed too.
//!
//! Burn's kernel for both wants them in one layout, and its tuner pads each by the size of its
//! elements. Where those differ, the two are found apart, or in types of one size. With fusion
//! the engine has its own kernel for most types.

use burn::backend::ops::{FloatTensorOps, IntTensorOps};
use burn::backend::{Dispatch, DispatchAutodiffContext, DispatchTensor, TensorMetadata};
use burn::tensor::{DType, Device, FloatDType, IntDType};
use burn_dispatch::overrides::Extremum;

use crate::autodiff::{is_tracked, raw, untracked};
use crate::installed::Installed;
use crate::types::kernel_dtype;

/// `indices` is their type, if the caller wants them. Otherwise only a gradient needs them.
pub(crate) fn call(
    x: &DispatchTensor,
    dim: usize,
    extremum: Extremum,
    indices: Option<IntDType>,
) -> Option<(DispatchTensor, DispatchTensor)> {
    Installed::on(&x.device())?;
    let usual = || Device::new(x.device()).settings().int_dtype;
    let dtype = indices.or_else(|| is_tracked(x).then(usual))?;
    let is_engines =
        cfg!(feature = "fusion") && kernel_dtype(x.dtype()).is_some() && dtype != IntDType::U64;
    if let (Extremum::TopK(k), Some(_), true) = (extremum, indices, is_engines) {
        return (x.autodiff != DispatchAutodiffContext::Disabled)
            .then(|| below_autodiff(x, dim, k, dtype));
    }
    (!is_engines && DType::from(dtype).size() != x.dtype().size()).then_some(())?;
    let indices = match extremum {
        Extremum::Max => Dispatch::float_argmax(x.clone(), dim, dtype),
        Extremum::Min => Dispatch::float_argmin(x.clone(), dim, dtype),
        Extremum::TopK(k) => return Some(top_k(x, dim, k, dtype)),
    };
    Some((Dispatch::float_gather(dim, x.clone(), indices.clone()), indices))
}

/// Autodiff has no such op, and would sort on the host.
fn below_autodiff(
    x: &DispatchTensor,
    dim: usize,
    k: usize,
    dtype: IntDType,
) -> (DispatchTensor, DispatchTensor) {
    let (values, indices) =
        Dispatch::float_topk_with_indices(untracked(raw(x.clone())), dim, k, dtype);
    super::sort::picked(x, dim, raw(values), raw(indices))
}

/// Burn's `argtopk` gives -1 for an element of minus infinity, so its indices cannot be gathered.
fn top_k(
    x: &DispatchTensor,
    dim: usize,
    k: usize,
    dtype: IntDType,
) -> (DispatchTensor, DispatchTensor) {
    let (float, int) = match x.dtype() {
        DType::F64 => (FloatDType::F64, IntDType::I64),
        _ => (FloatDType::F32, IntDType::I32),
    };
    let wide = Dispatch::float_cast(x.clone(), float);
    let (values, indices) = Dispatch::float_topk_with_indices(wide, dim, k, int);
    (Dispatch::float_cast(values, x.dtype().into()), Dispatch::int_cast(indices, dtype))
}
