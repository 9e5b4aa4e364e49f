//! The special function unit.

use cubecl::prelude::*;

use super::f;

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
