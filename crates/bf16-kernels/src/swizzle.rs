//! Tiles in shared memory as `cp.async` writes them and `ldmatrix` reads them.

use cubecl::prelude::*;

use crate::Error;
use crate::error::applies_if;
use crate::ptx::matrix::load_matrices;

/// A tile's lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Swizzle {
    /// Pieces of 16 bytes in each: 4, or a multiple of 8.
    pub(crate) chunks: u32,
    /// They lie along M or N instead of K.
    pub(crate) transposed: bool,
}

pub(crate) fn applies(client: &Client) -> Result<(), Error> {
    applies_if(
        client.properties().features.copy_async && client.name() == "cuda",
        "no async copies",
    )
}

/// The byte offset of a chunk, permuted so that the same chunk of eight lines hits every bank.
#[cube]
pub(crate) fn swizzled(line: u32, chunk: u32, #[comptime] swizzle: Swizzle) -> u32 {
    let chunks = comptime![swizzle.chunks];
    let turn = if comptime![chunks >= 8] { line % 8 } else { line / 2 % 4 };
    (line * chunks + (chunk ^ turn)) * 16
}

/// Loads a 16 x 16 fragment as four matrices, of which bit `mn_bit` of the index steps along M or N.
#[cube]
pub(crate) fn load_fragment(
    stage: u32,
    at: (u32, u32),
    words: &mut Array<u32>,
    #[comptime] first: usize,
    #[comptime] mn_bit: u32,
    #[comptime] swizzle: Swizzle,
) {
    let lane = UNIT_POS_X % 32;
    let mn = at.0 + ((lane >> comptime![3 + mn_bit]) & 1) * 8;
    let k = at.1 + ((lane >> comptime![4 - mn_bit]) & 1) * 8;
    let transposed = comptime![swizzle.transposed];
    let offset = if transposed {
        swizzled(k + lane % 8, mn / 8, swizzle)
    } else {
        swizzled(mn + lane % 8, k / 8, swizzle)
    };
    load_matrices(stage + offset, words, first, transposed);
}
