//! Arithmetic that CubeCL does not emit.

use cubecl::prelude::*;

use super::{f, r};
use crate::Dtype;

/// Volatile, so that it stays on its side of a wait for the tensor cores.
#[cube]
pub(crate) fn exp2_approx(x: f32) -> f32 {
    let power: f32;
    gpu_asm!("ex2.approx.ftz.f32 {}, {};", out(_) power, in(_) f(x), options(nomem));
    power
}

#[cube]
pub(crate) fn reciprocal_approx(x: f32) -> f32 {
    let inverse: f32;
    gpu_asm!("rcp.approx.ftz.f32 {}, {};", out(_) inverse, in(_) f(x), options(pure, nomem));
    inverse
}

/// The larger magnitude, or NaN, in each half of two words of `dtype`. The signs mean nothing.
#[cube]
pub(crate) fn max_abs_pair(a: u32, b: u32, #[comptime] dtype: Dtype) -> u32 {
    let dtype = comptime![dtype.name()];
    let larger: u32;
    gpu_asm!(
        "max.NaN.xorsign.abs.{dtype}x2 {}, {}, {};",
        out(_) larger, in(_) r(a), in(_) r(b), options(pure, nomem)
    );
    larger
}
