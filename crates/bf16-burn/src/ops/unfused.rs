//! Without Burn's fusion, elementwise operations are stock. These round too early in half
//! precision, and so run in f32.

use burn::backend::ops::FloatTensorOps;
use burn::backend::{Dispatch, DispatchTensor, Scalar, TensorMetadata};
use burn::tensor::{DType, Device, FloatDType, bf16, f16};
use burn_dispatch::overrides::{OpOverrides, Stock};

use super::is_installed_half;
use crate::counters::counters;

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

/// CubeCL computes `log(1 + x)`, which even in f32 loses a small `x`.
pub(crate) fn log1p(x: DispatchTensor) -> DispatchTensor {
    /// Below it `x` is the closer of the two, and either is within half an ulp of f16.
    const SMALL: f32 = 1.0 / 4096.0;
    if !is_installed_half(&x) {
        return Stock.float_log1p(x);
    }
    let flags = Device::new(x.device()).settings().bool_dtype;
    in_f32(x, |x| {
        let is_small =
            Dispatch::float_lower_elem(Dispatch::float_abs(x.clone()), SMALL.into(), flags);
        Dispatch::float_mask_where(Stock.float_log1p(x.clone()), is_small, x)
    })
}

/// `op` on an f32 copy of `x`, if that is a half tensor on an installed device.
fn in_f32(x: DispatchTensor, op: impl FnOnce(DispatchTensor) -> DispatchTensor) -> DispatchTensor {
    let dtype = x.dtype();
    if !is_installed_half(&x) {
        return op(x);
    }
    if x.shape().num_elements() > 1 {
        counters().casts += 2;
    }
    Stock.float_cast(op(Stock.float_cast(x, FloatDType::F32)), dtype.into())
}
