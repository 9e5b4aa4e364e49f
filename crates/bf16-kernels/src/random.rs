//! Counter-based random numbers: a value depends only on its seed and its position.

use cubecl::prelude::*;

use crate::dtype::narrow_one;
use crate::{Dtype, View, grid};

/// 32 random bits for `position` in the stream `seed`.
#[cube]
pub(crate) fn bits(seed: u32, position: u32) -> u32 {
    // Two rounds, so that neither neighbouring seeds nor neighbouring positions correlate.
    mix(mix(position ^ 0x9e37_79b9u32) + seed)
}

#[cube]
pub(crate) fn mix(value: u32) -> u32 {
    let mixed = (value ^ (value >> 16)) * 0x7feb_352du32;
    let mixed = (mixed ^ (mixed >> 15)) * 0x846c_a68bu32;
    mixed ^ (mixed >> 16)
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn fill_normal<O: Numeric>(out: &mut [O], len: usize, seed: u32, #[define(O)] _storage: ElemType) {
    if ABSOLUTE_POS < len {
        let first = bits(seed, ABSOLUTE_POS as u32);
        let radius = (f32::cast_from(first >> 8) + 0.5f32) / 16_777_216.0f32;
        let angle =
            f32::cast_from(mix(first) >> 8) * comptime![std::f32::consts::TAU / 16_777_216.0];
        out[ABSOLUTE_POS] =
            narrow_one::<O>((-2.0f32 * radius.ln()).max(0.0f32).sqrt() * angle.cos());
    }
}

/// A dense tensor of unit-normal values.
pub fn normal(client: &Client, shape: &[usize], dtype: Dtype, seed: u32) -> View {
    let out = View::empty(client, shape, dtype);
    if out.len() > 0 {
        let (cubes, units) = grid::units(client, out.len());
        let address = grid::address_type([&out]);
        // SAFETY: the kernel guards its index, and the view is dense.
        unsafe {
            let storage = dtype.storage(client);
            fill_normal::launch_unchecked(
                client,
                cubes,
                units,
                address,
                out.buffer(),
                out.len(),
                seed,
                storage,
            );
        }
    }
    out
}
