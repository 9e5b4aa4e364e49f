//! f32 functions that are cheap enough to hide behind memory traffic.

use cubecl::prelude::*;

use crate::ptx::math::{exp2_approx, reciprocal_approx};

pub(crate) fn is_cuda(device: &DeviceProperties) -> bool {
    device.identity.fingerprint.starts_with("ptx_sm")
}

/// Results under 2^-126 may be 0.
#[cube]
pub(crate) fn exp2(x: f32) -> f32 {
    let device = comptime::device_properties();
    if comptime![is_cuda(&device)] { exp2_approx(x) } else { (x * std::f32::consts::LN_2).exp() }
}

/// Results under 2^-126 may be 0.
#[cube]
pub(crate) fn exp(x: f32) -> f32 {
    let device = comptime::device_properties();
    if comptime![is_cuda(&device)] { exp2_approx(x * std::f32::consts::LOG2_E) } else { x.exp() }
}

/// Within one f32 ulp. Results under 2^-126 may be 0.
#[cube]
pub(crate) fn reciprocal(x: f32) -> f32 {
    let device = comptime::device_properties();
    if comptime![is_cuda(&device)] { reciprocal_approx(x) } else { 1.0f32 / x }
}

/// The logistic function of `x` and of `-x`. Each keeps its relative accuracy in its tail.
#[cube]
pub(crate) fn logistic(x: f32) -> (f32, f32) {
    let decay = exp(-x.abs());
    let larger = reciprocal(1.0f32 + decay);
    let smaller = decay * larger;
    (select(x < 0.0f32, smaller, larger), select(x < 0.0f32, larger, smaller))
}

/// The normal distribution function and its density.
#[cube]
pub(crate) fn normal_distribution(x: f32) -> (f32, f32) {
    let bell = exp2(x * x * comptime![-0.5 * std::f32::consts::LOG2_E]);
    // A minimax fit of the tail over the bell, with a relative error of 7e-7 for |x| up to 15.
    let t = reciprocal(fma(x.abs(), 0.265f32, 1.0f32));
    let ratio = fma(-0.067_712_665f32, t, 0.195_014_39f32);
    let ratio = fma(ratio, t, -0.066_002_496f32);
    let ratio = fma(ratio, t, 0.142_236_96f32);
    let ratio = fma(ratio, t, 0.083_044_395f32);
    let ratio = fma(ratio, t, 0.107_817_87f32);
    let tail = fma(ratio, t, 0.105_601_28f32) * t * bell;
    (select(x < 0.0f32, tail, 1.0f32 - tail), bell * 0.398_942_3f32)
}

/// Shader languages have no literal for these.
#[cube]
pub(crate) fn nan() -> f32 {
    f32::reinterpret(0x7fc0_0000u32.runtime())
}

#[cube]
pub(crate) fn minus_zero() -> f32 {
    f32::reinterpret(0x8000_0000u32.runtime())
}

#[cube]
pub(crate) fn minus_infinity() -> f32 {
    f32::reinterpret(0xff80_0000u32.runtime())
}

#[cube]
pub(crate) fn zeros(#[comptime] len: usize) -> Array<f32> {
    let mut values = Array::<f32>::new(len);
    #[unroll]
    for i in 0..len {
        values[i] = 0.0f32;
    }
    values
}
