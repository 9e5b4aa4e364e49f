//! The two formats, and the casts to and from them.

use cubecl::prelude::*;
use serde::{Deserialize, Serialize};

use crate::Dtype;
use crate::math::{minus_infinity, nan};
use crate::ptx::math::max_abs_pair;
use crate::ptx::matrix::pack_fp8;

/// An 8-bit float.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Fp8 {
    /// Up to 448, with 3 bits of significand and no infinity.
    E4M3,
    /// Up to 57,344, with 2 bits of significand.
    E5M2,
}

impl Fp8 {
    /// As PTX spells it.
    pub fn name(self) -> &'static str {
        if self == Self::E4M3 { "e4m3" } else { "e5m2" }
    }

    pub(super) fn largest(self) -> f32 {
        if self == Self::E4M3 { 448.0 } else { 57_344.0 }
    }

    fn significand_bits(self) -> u32 {
        if self == Self::E4M3 { 3 } else { 2 }
    }

    /// The f32 exponent field of its smallest normal value.
    fn lowest_field(self) -> u32 {
        if self == Self::E4M3 { 127 - 6 } else { 127 - 14 }
    }
}

pub(super) fn is_native(device: &DeviceProperties) -> bool {
    let arch = device.identity.fingerprint.strip_prefix("ptx_sm");
    arch.and_then(|arch| arch.parse::<u32>().ok()).is_some_and(|arch| arch >= 89)
}

/// The larger magnitude in each half of two words of `S`, with any sign. NaN is the largest.
#[cube]
pub(super) fn larger_magnitudes<S: Numeric>(a: u32, b: u32) -> u32 {
    let (device, storage) = (comptime::device_properties(), elem_type_of::<S>());
    if comptime![is_native(&device)] {
        let dtype =
            comptime![if storage == Dtype::F16.native() { Dtype::F16 } else { Dtype::Bf16 }];
        max_abs_pair(a, b, dtype)
    } else {
        max(a & 0x7fff_0000, b & 0x7fff_0000) | max(a & 0x7fff, b & 0x7fff)
    }
}

/// The codes of the four `values` from `first` on: the nearest, ties to even, and saturating.
#[cube]
pub(super) fn encode(
    values: &Array<f32>,
    #[comptime] first: usize,
    #[comptime] format: Fp8,
) -> u32 {
    let device = comptime::device_properties();
    if comptime![is_native(&device)] {
        pack_fp8(values, first, comptime![format.name()])
    } else {
        let mut word = 0u32;
        #[unroll]
        for i in 0..4usize {
            word |= encode_one(values[first + i], format) << comptime![8 * i as u32];
        }
        word
    }
}

#[cube]
fn encode_one(value: f32, #[comptime] format: Fp8) -> u32 {
    let (digits, lowest) = (comptime![format.significand_bits()], comptime![format.lowest_field()]);
    let bits = u32::reinterpret(value);
    let size = min(bits & 0x7fff_ffff, comptime![format.largest().to_bits()]);
    let field = max(size >> 23, lowest);
    // Adding 2^23 ulps rounds to a whole number of them, which lands in the low bits.
    let ulps = f32::reinterpret(size) + f32::reinterpret((field + 23 - digits) << 23);
    let code = ((field - lowest) << digits) + (u32::reinterpret(ulps) & 0xff);
    select(bits & 0x7fff_ffff > 0x7f80_0000, 0x7fu32, code | ((bits >> 31) << 7))
}

#[cube]
pub(super) fn decode(code: u32, #[comptime] format: Fp8) -> f32 {
    let (digits, lowest) = (comptime![format.significand_bits()], comptime![format.lowest_field()]);
    let size = code & 0x7f;
    let field = max(size >> digits, 1u32) - 1;
    let ulp = f32::reinterpret((field + lowest - digits) << 23);
    let mut value = f32::cast_from(size - (field << digits)) * ulp;
    if comptime![format == Fp8::E5M2] {
        value = select(size == 0x7c, -minus_infinity(), value);
    }
    value =
        select(size >= comptime![if format == Fp8::E4M3 { 0x7fu32 } else { 0x7d }], nan(), value);
    select(code & 0x80 == 0, value, -value)
}
