//! Stock Burn's running product, which would round at each step in a half type.

use burn::backend::ops::FloatTensorOps;
use burn::backend::{Dispatch, DispatchTensor, TensorMetadata};
use burn::tensor::FloatDType;
use burn_dispatch::overrides::{OpOverrides, Stock};

use super::is_installed_half;

/// Its casts cannot fuse into it, so they go through the hook, which counts them.
pub(crate) fn call(x: DispatchTensor, dim: usize) -> DispatchTensor {
    if !is_installed_half(&x) {
        return Stock.float_cumprod(x, dim);
    }
    let dtype = x.dtype().into();
    Dispatch::float_cast(Stock.float_cumprod(Dispatch::float_cast(x, FloatDType::F32), dim), dtype)
}
