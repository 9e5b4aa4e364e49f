//! bf16 products on f16 matrix units, for cards that have no others.
//!
//! f16 holds every bf16 significand over a band of 33 binades, and the product of two fits f32.
//! So each row of the left operand and each column of the right is scaled by a power of two that
//! puts its largest element at the top of the band. Elements outside it are packed as 0 and marked,
//! and their products are added in f32 at the end. Infinities and NaNs take that way too.

mod finish;
mod pack;
mod tally;

use cubecl::prelude::*;

use self::pack::Packed;
pub use self::tally::Tally;
pub(crate) use self::tally::add_to_tally;
use super::output::Destination;
use super::{Gemm, KTree, Kernel, fragment_size};
use crate::error::applies_if;
use crate::{Dtype, Error};

/// What becomes of a finite element that f16 cannot hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Mode {
    /// It is rounded, and counted.
    Scaled,
    /// Its products are added in f32.
    Exact,
    /// As `Scaled`, but nothing is scaled, so a large one overflows.
    Rounded,
}

impl Mode {
    /// The default is first: real weights fit the band, and the gradient of a confident softmax has
    /// so many negligible elements outside it that adding each would take long.
    pub(super) const ALL: [Self; 3] = [Self::Scaled, Self::Exact, Self::Rounded];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Scaled => "on-f16-scaled",
            Self::Exact => "on-f16-exact",
            Self::Rounded => "on-f16-rounded",
        }
    }
}

pub(super) fn applies(client: &Client, gemm: &Gemm) -> Result<(), Error> {
    applies_if(gemm.dtype() == Dtype::Bf16 && gemm.scales.is_none(), "the operands are not bf16")?;
    applies_if(!gemm.is_repeatable(), "its scales depend on all of K, so it cannot follow a tree")?;
    applies_if(fragment_size(client, Dtype::F16).is_some(), "no tile size for this dtype")
}

/// `gemm` has stored operands and no summed batches.
pub(super) fn launch(
    client: &Client,
    gemm: &Gemm,
    mode: Mode,
    out: Destination,
) -> Result<(), Error> {
    /// Matrix units truncate as they add, which an f32 result would show over a longer run.
    const RUN: usize = 128;

    let tally = gemm.tally.clone().unwrap_or_else(|| Tally::unread(client));
    let packed = [&gemm.lhs, &gemm.rhs].map(|operand| Packed::of(client, operand, mode, &tally));
    let runs = KTree::coarse(gemm.k().div_ceil(RUN).next_power_of_two())?;
    let scaled = Gemm {
        lhs: packed[0].values.clone(),
        rhs: packed[1].values.clone(),
        bias: None,
        epilogue: None,
        walked_tree: (gemm.out_dtype == Dtype::F32).then_some(runs),
        out_dtype: Dtype::F32,
        out_shape: [gemm.batches(), gemm.m(), gemm.n()].into(),
        out_strides: None,
        ..gemm.clone()
    };
    finish::launch(client, gemm, &packed, &Kernel::CMMA.launch(client, &scaled)?, &out);
    Ok(())
}

/// The bits of a bf16 as a whole number, or else itself if it is not finite, and its power of two
/// plus 134. Shaders may flush f32 subnormals, and these are none.
#[cube]
fn decompose(bits: u32) -> (f32, i32) {
    let field = (bits >> 7) & 0xff;
    let whole = f32::cast_from((bits & 0x7f) | select(field > 0, 0x80u32, 0u32));
    let signed = f32::reinterpret(u32::reinterpret(whole) | ((bits & 0x8000) << 16));
    (select(field == 0xff, f32::reinterpret(bits << 16), signed), max(field, 1u32) as i32)
}

/// `exponent` is from -126 to 127.
#[cube]
fn power_of_two(exponent: i32) -> f32 {
    f32::reinterpret((exponent + 127) as u32 * 0x80_0000)
}
