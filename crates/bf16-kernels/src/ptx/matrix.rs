//! Plane-wide matrix instructions on fragments in registers.

use cubecl::prelude::*;

use super::{f, r};
use crate::Dtype;

/// Rounds two values to `dtype` and packs them in a word.
#[cube]
pub(crate) fn pack(low: f32, high: f32, #[comptime] dtype: Dtype) -> u32 {
    let dtype = comptime![dtype.name()];
    let pair: u32;
    gpu_asm!(
        "cvt.rn.{dtype}x2.f32 {}, {}, {};",
        out(_) pair, in(_) f(high), in(_) f(low), options(pure, nomem)
    );
    pair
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
    let m0: u32;
    let m1: u32;
    let m2: u32;
    let m3: u32;
    gpu_asm!(
        "ldmatrix.sync.aligned.m8n8.x4{transpose}.shared.b16 {{{}, {}, {}, {}}}, [{}];",
        out(_) m0, out(_) m1, out(_) m2, out(_) m3, in(_) r(address)
    );
    words[first] = m0;
    words[first + 1] = m1;
    words[first + 2] = m2;
    words[first + 3] = m3;
}

/// Where the fragments of one [`multiply_add`] start in their arrays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fragments {
    pub(crate) lhs: usize,
    pub(crate) rhs: usize,
    pub(crate) sums: usize,
}

/// Adds a 16 x 16 by 16 x 8 product to four of `sums`.
#[cube]
pub(crate) fn multiply_add(
    lhs: &Array<u32>,
    rhs: &Array<u32>,
    sums: &mut Array<f32>,
    #[comptime] at: Fragments,
    #[comptime] dtype: Dtype,
) {
    let dtype = comptime![dtype.name()];
    let d0: f32;
    let d1: f32;
    let d2: f32;
    let d3: f32;
    gpu_asm!(
        "mma.sync.aligned.m16n8k16.row.col.f32.{dtype}.{dtype}.f32",
        "{{{}, {}, {}, {}}}, {{{}, {}, {}, {}}}, {{{}, {}}}, {{{}, {}, {}, {}}};",
        out(_) d0, out(_) d1, out(_) d2, out(_) d3,
        in(_) r(lhs[at.lhs]), in(_) r(lhs[at.lhs + 1]), in(_) r(lhs[at.lhs + 2]), in(_) r(lhs[at.lhs + 3]),
        in(_) r(rhs[at.rhs]), in(_) r(rhs[at.rhs + 1]),
        in(_) f(sums[at.sums]), in(_) f(sums[at.sums + 1]), in(_) f(sums[at.sums + 2]), in(_) f(sums[at.sums + 3]),
        options(nomem)
    );
    sums[at.sums] = d0;
    sums[at.sums + 1] = d1;
    sums[at.sums + 2] = d2;
    sums[at.sums + 3] = d3;
}
