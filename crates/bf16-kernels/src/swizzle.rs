//! Tiles in shared memory as `cp.async` writes them and `ldmatrix` reads them.

use cubecl::prelude::*;

use crate::ptx::matrix::load_matrices;

/// A tile's lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Swizzle {
    /// Pieces of 16 bytes in each: 4, or a multiple of 8.
    pub(crate) chunks: u32,
    /// They lie along M or N instead of K.
    pub(crate) transposed: bool,
}

/// The byte offset of a chunk, permuted so that the same chunk of eight lines hits every bank.
#[cube]
pub(crate) fn swizzled(line: u32, chunk: u32, #[comptime] swizzle: Swizzle) -> u32 {
    let chunks = comptime![swizzle.chunks];
    let turn = if comptime![chunks >= 8] { line % 8 } else { line / 2 % 4 };
    (line * chunks + (chunk ^ turn)) * 16
}

/// Where this lane starts to read the fragments that begin at `mn`, a multiple of their extent. A
/// fragment is four matrices, of which bit `mn_bit` of the index steps along M or N.
#[cube]
pub(crate) fn fragment_origin(
    mn: u32,
    #[comptime] mn_bit: u32,
    #[comptime] swizzle: Swizzle,
) -> u32 {
    let lane = UNIT_POS_X % 32;
    let mn = mn + ((lane >> comptime![3 + mn_bit]) & 1) * 8;
    let k = ((lane >> comptime![4 - mn_bit]) & 1) * 8;
    if swizzle.transposed {
        swizzled(k + lane % 8, mn / 8, swizzle)
    } else {
        swizzled(mn + lane % 8, k / 8, swizzle)
    }
}

/// Loads the 16 x 16 fragment that lies `at` fragments along M or N and along K from `origin`.
#[cube]
pub(crate) fn load_fragment(
    tile: u32,
    origin: u32,
    #[comptime] at: (u32, u32),
    words: &mut Array<u32>,
    #[comptime] first: usize,
    #[comptime] swizzle: Swizzle,
) {
    let line = comptime![16 * if swizzle.transposed { at.1 } else { at.0 }];
    let chunk = comptime![2 * if swizzle.transposed { at.0 } else { at.1 }];
    // Only the chunk's low bits meet the permutation, so the rest is the instruction's offset.
    let address = tile + (origin ^ comptime![chunk % 8 * 16]);
    load_matrices(
        address + comptime![(line * swizzle.chunks + chunk / 8 * 8) * 16],
        words,
        first,
        swizzle.transposed,
    );
}
