//! bf16 blocks of the portable engine on f16 matrix units, as on V100 and T4.
//!
//! Each row of a block is scaled by the power of two that puts its largest element at the top of
//! f16's range. Every element within 2^-30 of that one is then exact in f16.

use cubecl::prelude::*;

use super::portable::{BLOCK, UNITS};
use crate::dtype::{narrow_one, widen_one};

/// The elements of a row that each of its four units takes. A unit with a whole row would spill.
const QUARTER: u32 = BLOCK / 4;

/// Writes the `rows` rows of `block`, scaled, to `packed` from its row `first` on, and what undoes
/// each scale to `unscales`.
#[cube]
pub(super) fn pack_rows<S: Numeric, P: Numeric>(
    block: &Shared<[S]>,
    packed: &mut Shared<[P]>,
    unscales: &mut Shared<[f32]>,
    #[comptime] rows: u32,
    #[comptime] first: u32,
) {
    for quarter in range_stepped(UNIT_POS_X, comptime![rows * 4], UNITS) {
        let mut values = Array::<f32>::new(comptime![QUARTER as usize]);
        // Any smaller exponent field would need a scale that f32 cannot hold.
        let mut top = 16u32;
        #[unroll]
        for i in 0..QUARTER {
            values[i as usize] = widen_one::<S>(block[(quarter * QUARTER + i) as usize]);
            let field = (u32::reinterpret(values[i as usize]) >> 23u32) & 0xffu32;
            top = max(top, select(field == 0xff, 0u32, field));
        }
        top = max(top, plane_shuffle_xor(top, 1));
        top = max(top, plane_shuffle_xor(top, 2));
        // f32's exponent has a bias of 127, and f16's largest is 15.
        let scale = f32::reinterpret((2u32 * 127 + 15 - top) << 23u32);
        #[unroll]
        for i in 0..QUARTER {
            packed[(first * BLOCK + quarter * QUARTER + i) as usize] =
                narrow_one::<P>(values[i as usize] * scale);
        }
        if quarter.is_multiple_of(4) {
            unscales[(first + quarter / 4) as usize] = f32::reinterpret((top - 15u32) << 23u32);
        }
    }
}
