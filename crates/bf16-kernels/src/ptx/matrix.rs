//! Plane-wide matrix instructions on fragments in registers.

use cubecl::prelude::*;

use super::{f, r};
use crate::Dtype;

/// Rounds two values to `dtype` and packs them in a word. It is volatile, so that it stays
/// ahead of the fence of a wgmma that reads the word.
#[cube]
pub(crate) fn pack(low: f32, high: f32, #[comptime] dtype: Dtype) -> u32 {
    let dtype = comptime![dtype.name()];
    let pair: u32;
    gpu_asm!(
        "cvt.rn.{dtype}x2.f32 {}, {}, {};",
        out(_) pair, in(_) f(high), in(_) f(low), options(nomem)
    );
    pair
}

/// The two values of the half type `dtype` that `word` holds.
#[cube]
pub(crate) fn unpack(word: u32, #[comptime] dtype: Dtype) -> (f32, f32) {
    if comptime![dtype == Dtype::Bf16] {
        (f32::reinterpret(word << 16), f32::reinterpret(word & 0xffff_0000u32))
    } else {
        let pair =
            Vector::<f32, Const<2>>::cast_from(Vector::<half::f16, Const<2>>::reinterpret(word));
        (pair.extract(0usize), pair.extract(1usize))
    }
}

/// Rounds the four `values` from `first` on to the 8-bit `format`, saturating, and packs them.
#[cube]
pub(crate) fn pack_fp8(
    values: &Array<f32>,
    #[comptime] first: usize,
    #[comptime] format: &'static str,
) -> u32 {
    let word: u32;
    gpu_asm!(
        "{{ .reg .b16 low, high;",
        "cvt.rn.satfinite.{format}x2.f32 low, {b}, {a}; cvt.rn.satfinite.{format}x2.f32 high, {d}, {c};",
        "mov.b32 {word}, {{low, high}}; }}",
        word = out(_) word, a = in(_) f(values[first]), b = in(_) f(values[first + 1]),
        c = in(_) f(values[first + 2]), d = in(_) f(values[first + 3]), options(pure, nomem)
    );
    word
}

/// Stores four 8 x 8 matrices. Each lane gives the address of one of their 32 rows.
#[cube]
pub(crate) fn store_matrices(address: u32, m0: u32, m1: u32, m2: u32, m3: u32) {
    gpu_asm!(
        "stmatrix.sync.aligned.m8n8.x4.shared::cta.b16 [{}], {{{}, {}, {}, {}}};",
        in(_) r(address), in(_) r(m0), in(_) r(m1), in(_) r(m2), in(_) r(m3)
    );
}

/// Loads four 8 x 8 matrices into `words` from `first` on. Each lane gives the address of a row.
#[cube]
pub(crate) fn load_matrices(
    address: u32,
    words: &mut Array<u32>,
    #[comptime] first: usize,
    #[comptime] transposed: bool,
) {
    let transpose = comptime![if transposed { ".trans" } else { "" }];
    // `gpu_asm!` allows one result, so several travel as a vector.
    let loaded: Vector<u32, Const<4>>;
    gpu_asm!(
        "ldmatrix.sync.aligned.m8n8.x4{transpose}.shared.b16 {}, [{}];",
        out(_) loaded, in(_) r(address)
    );
    #[unroll]
    for i in 0..4usize {
        words[first + i] = loaded.extract(i);
    }
}

/// Where the fragments of one [`multiply_add`] start in their arrays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fragments {
    pub(crate) lhs: usize,
    pub(crate) rhs: usize,
    pub(crate) sums: usize,
}

/// Adds a 16 x 16 by 16 x 8 product to four of `sums`. If the `types` have 8 bits, it is 32 deep.
#[cube]
pub(crate) fn multiply_add(
    lhs: &Array<u32>,
    rhs: &Array<u32>,
    sums: &mut Array<f32>,
    #[comptime] at: Fragments,
    #[comptime] types: [&'static str; 2],
) {
    let depth = comptime![if types[0].ends_with("16") { 16 } else { 32 }];
    let types = comptime![types.join(".")];
    let added: Vector<f32, Const<4>>;
    gpu_asm!(
        "mma.sync.aligned.m16n8k{depth}.row.col.f32.{types}.f32",
        "{}, {{{}, {}, {}, {}}}, {{{}, {}}}, {{{}, {}, {}, {}}};",
        out(_) added,
        in(_) r(lhs[at.lhs]), in(_) r(lhs[at.lhs + 1]), in(_) r(lhs[at.lhs + 2]), in(_) r(lhs[at.lhs + 3]),
        in(_) r(rhs[at.rhs]), in(_) r(rhs[at.rhs + 1]),
        in(_) f(sums[at.sums]), in(_) f(sums[at.sums + 1]), in(_) f(sums[at.sums + 2]), in(_) f(sums[at.sums + 3]),
        options(nomem)
    );
    #[unroll]
    for i in 0..4usize {
        sums[at.sums + i] = added.extract(i);
    }
}
