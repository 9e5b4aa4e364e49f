//! Stock elementwise operations that round too early in half precision. They run in f32 instead,
//! which costs nothing under fusion.

use burn::backend::{DispatchTensor, Scalar, TensorMetadata};
use burn::tensor::{DType, FloatDType, bf16, f16};
use burn_dispatch::overrides::{OpOverrides, Stock};

use crate::counters::counters;
use crate::installed::Installed;

/// Stock Burn rounds the scalar to the tensor's type: `x / 1e5` is 0 in f16.
pub(crate) fn with_scalar(
    x: DispatchTensor,
    scalar: Scalar,
    op: fn(DispatchTensor, Scalar) -> DispatchTensor,
) -> DispatchTensor {
    let value = scalar.elem::<f32>();
    let rounded = match x.dtype() {
        DType::BF16 => bf16::from_f32(value).to_f32(),
        DType::F16 => f16::from_f32(value).to_f32(),
        _ => value,
    };
    if rounded == value { op(x, scalar) } else { in_f32(x, |x| op(x, scalar)) }
}

/// `op` on an f32 copy of `x`, if that is a half tensor on an installed device.
pub(crate) fn in_f32(
    x: DispatchTensor,
    op: impl FnOnce(DispatchTensor) -> DispatchTensor,
) -> DispatchTensor {
    let dtype = x.dtype();
    if !matches!(dtype, DType::BF16 | DType::F16) || Installed::on(&x.device()).is_none() {
        return op(x);
    }
    if !cfg!(feature = "fusion") && x.shape().num_elements() > 1 {
        counters().casts += 2;
    }
    Stock.float_cast(op(Stock.float_cast(x, FloatDType::F32)), dtype.into())
}
