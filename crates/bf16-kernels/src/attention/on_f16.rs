//! bf16 blocks of the portable engine on f16 matrix units, as on V100 and T4.
//!
//! Each row of a block is scaled by the power of two that puts its largest element at the top of
//! f16's range. Every element within 2^-30 of that one is then exact in f16.

use cubecl::prelude::*;

use super::portable::BLOCK;
use crate::dtype::{narrow_one, widen_one};

/// Writes `row` of `block`, scaled, to row `target` of `packed`. Returns what undoes the scale.
#[cube]
pub(super) fn pack_row<S: Numeric, P: Numeric>(
    block: &Shared<[S]>,
    row: u32,
    packed: &mut Shared<[P]>,
    target: u32,
) -> f32 {
    // Any smaller exponent field would need a scale that f32 cannot hold.
    let mut top = 16u32;
    // Each unit starts at another column, and so in another bank.
    for step in 0..BLOCK {
        let value = widen_one::<S>(block[(row * BLOCK + (row + step) % BLOCK) as usize]);
        let field = (u32::reinterpret(value) >> 23u32) & 0xffu32;
        top = max(top, select(field == 0xff, 0u32, field));
    }
    // f32's exponent has a bias of 127, and f16's largest is 15.
    let scale = f32::reinterpret((2u32 * 127 + 15 - top) << 23u32);
    for step in 0..BLOCK {
        let col = (row + step) % BLOCK;
        let value = widen_one::<S>(block[(row * BLOCK + col) as usize]);
        packed[(target * BLOCK + col) as usize] = narrow_one::<P>(value * scale);
    }
    f32::reinterpret((top - 15u32) << 23u32)
}
