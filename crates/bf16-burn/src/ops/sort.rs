//! `sort` and `argsort`, which stock Burn runs on the host.

use burn::backend::ops::FloatTensorOps;
use burn::backend::{Dispatch, DispatchTensor, TensorMetadata};
use burn::tensor::{DType, Device, IntDType};
use smallvec::smallvec;

use crate::autodiff::{constant, integers, is_tracked, raw};
use crate::counters::counters;
use crate::installed::Installed;
use crate::launch::submit;
use crate::types::{Raw, element};

/// The values and their indices. Those of integers have the integers' type, as in stock Burn.
pub(crate) fn call(
    x: &DispatchTensor,
    dim: usize,
    is_descending: bool,
    indices: Option<IntDType>,
) -> Option<(DispatchTensor, DispatchTensor)> {
    Installed::on(&x.device())?;
    let (shape, dtype) = (x.shape(), x.dtype());
    // The engine computes u64 as i64.
    if element(dtype).is_none() || dtype == DType::U64 || shape[dim] >= 1 << 31 {
        *counters().stock.entry("Sort".into()).or_default() += 1;
        return None;
    }
    let usual = || Device::new(x.device()).settings().int_dtype;
    let indices = if dtype.is_float() { indices.unwrap_or_else(usual).into() } else { dtype };
    let outputs = [(shape.clone(), dtype), (shape, indices)];
    let mut sorted =
        submit("sort", smallvec![raw(x.clone())], &outputs, move |engine, operands, outputs| {
            let outputs = [outputs.first(), outputs.last()];
            engine.sort("sort", operands[0], dim, is_descending, outputs);
        });
    Some(picked(x, dim, sorted.remove(0), sorted.remove(0)))
}

/// `values` and `indices` that were picked from `x` below autodiff, in its graph.
pub(super) fn picked(
    x: &DispatchTensor,
    dim: usize,
    values: Raw,
    indices: Raw,
) -> (DispatchTensor, DispatchTensor) {
    let indices = integers(indices, x.autodiff);
    let values = match x.dtype().is_float() {
        true if is_tracked(x) => Dispatch::float_gather(dim, x.clone(), indices.clone()),
        true => constant(values, x.autodiff),
        false => integers(values, x.autodiff),
    };
    (values, indices)
}
