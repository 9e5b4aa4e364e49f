//! The types in which a product runs, by the device's mode and the thread's scope.

use std::cell::Cell;

use bf16_engine::Factor;
use burn::tensor::{DType, FloatDType};
use smallvec::smallvec;

use crate::error::or_panic;
use crate::launch::{convert, submit};
use crate::options::{Options, half_dtype};
use crate::types::{Raw, spec};

thread_local! {
    /// The type that the innermost scope gives to f32 operands.
    static SCOPE: Cell<Option<FloatDType>> = const { Cell::new(None) };
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Precision {
    /// As the program sees them.
    pub(crate) tensors: DType,
    pub(crate) operands: DType,
    /// What a result is rounded to.
    pub(crate) results: DType,
    /// Whether the engine finds the rounded operands, which the backward pass then keeps.
    pub(crate) is_mixed: bool,
}

impl Precision {
    /// That of a product on `tensors`, if our kernels take it.
    pub(crate) fn of(options: &Options, tensors: DType) -> Option<Self> {
        let (operands, results) = match (tensors, SCOPE.get()) {
            (DType::BF16 | DType::F16, _) => (tensors, tensors),
            (DType::F32, Some(dtype)) => (dtype.into(), tensors),
            (DType::F32, None) if options.mixed => (options.dtype.into(), options.dtype.into()),
            (DType::F32, None) if options.autocast => (options.dtype.into(), tensors),
            _ => return None,
        };
        Some(Self { tensors, operands, results, is_mixed: options.mixed && operands != tensors })
    }

    /// That of a convolution. Only `mixed` rounds its f32 operands.
    pub(crate) fn of_convolution(options: &Options, tensors: DType) -> Self {
        Self::of(options, tensors).filter(|_| options.mixed).unwrap_or(Self::unrounded(tensors))
    }

    pub(crate) fn unrounded(tensors: DType) -> Self {
        Self { tensors, operands: tensors, results: tensors, is_mixed: false }
    }

    /// `tensor` as a product reads it.
    pub(crate) fn operand(self, tensor: Raw, factor: Factor) -> Raw {
        let (shape, dtype) = spec(&tensor);
        if !self.is_mixed || dtype == self.operands {
            return convert(tensor, self.operands);
        }
        let output = [(shape, self.operands)];
        let mut rounded =
            submit("narrow", smallvec![tensor], &output, move |engine, operands, outputs| {
                engine.narrow(operands[0], factor, &outputs[0]);
            });
        rounded.remove(0)
    }
}

/// Runs `scope` with the f32 operands of matmul, linear and attention rounded to `dtype`, on this
/// thread and on any installed device. Their backward passes do the same, wherever they run. Under
/// `mixed`, so do convolutions.
///
/// # Panics
/// If `dtype` is not `BF16` or `F16`.
pub fn autocast<T>(dtype: FloatDType, scope: impl FnOnce() -> T) -> T {
    or_panic("autocast", half_dtype(dtype));
    with_operands_in(dtype, scope)
}

/// Runs `scope` with matmul, linear, convolution and attention rounding nothing of their f32 tensors, on this
/// thread and on any installed device. Their backward passes do the same, wherever they run.
///
/// It suits a router, a solver or a table of angles. Its products use no matrix units, so large
/// ones are slow.
///
/// ```no_run
/// # use burn::prelude::*;
/// # fn angles(positions: Tensor<2>, frequencies: Tensor<2>) -> Tensor<2> {
/// bf16_burn::full_precision(|| positions.matmul(frequencies))
/// # }
/// ```
pub fn full_precision<T>(scope: impl FnOnce() -> T) -> T {
    with_operands_in(FloatDType::F32, scope)
}

pub(crate) fn with_operands_in<T>(dtype: FloatDType, scope: impl FnOnce() -> T) -> T {
    in_scope(Some(dtype), scope)
}

/// The type that this thread's innermost scope gives to f32 operands.
pub(crate) fn current_scope() -> Option<FloatDType> {
    SCOPE.get()
}

/// Runs `scope` as if [`current_scope`] were `dtype`.
pub(crate) fn in_scope<T>(dtype: Option<FloatDType>, scope: impl FnOnce() -> T) -> T {
    struct Restore(Option<FloatDType>);
    impl Drop for Restore {
        fn drop(&mut self) {
            SCOPE.set(self.0);
        }
    }
    let _outer = Restore(SCOPE.replace(dtype));
    scope()
}
