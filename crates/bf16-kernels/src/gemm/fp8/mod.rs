//! Products of 8-bit floats.
//!
//! To the kernels, an FP8 operand is a K-major half operand of half the depth: two codes travel as
//! one element. Their matrix units keep fewer bits than f32 as they add, so every 128 of K, or
//! sooner, their sums are scaled and added into f32 registers.

mod casts;
mod format;
mod quantize;
mod scales;

use cubecl::prelude::*;
use serde::{Deserialize, Serialize};

pub use self::casts::{Cast, Casts};
pub use self::format::Fp8;
pub(super) use self::scales::{PlaneScales, Scales, Tables, scales_argument};
use super::problem::Operand;
use super::{Gemm, Major};
use crate::error::applies_if;
use crate::expression::{Bound, Expr};
use crate::{Error, View};

/// Codes along K that share a scale, at the least; and rows of the right operand's blocks.
const BLOCK: usize = 128;

/// Which elements share a scale. It maps their largest magnitude to the format's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Scaling {
    /// Nothing is scaled, and what is too large saturates.
    None,
    /// All of an operand.
    Tensor,
    /// Each row of the left operand, and each column of the right.
    Row,
    /// Blocks of 1 x 128 of the left operand, and of 128 x 128 of the right.
    Block,
}

/// How a product's operands are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Recipe {
    /// Of the left and the right operand.
    pub formats: [Fp8; 2],
    /// Of both.
    pub scaling: Scaling,
}

impl Fp8 {
    /// Whether the device's matrix units multiply it.
    pub fn applies(client: &Client) -> Result<(), Error> {
        applies_if(format::is_native(client.properties()), "no FP8 matrix units")
    }
}

impl Gemm {
    /// Queues the operands' casts to FP8, and returns the product of those. A scale that covers an
    /// infinity or a NaN makes NaN of every result that it enters.
    pub fn in_fp8(&self, client: &Client, recipe: Recipe) -> Result<Self, Error> {
        applies_if(self.batch_rank() == 0, "a batch that does not merge into the matrices")?;
        applies_if(self.tree.is_none(), "FP8 cannot follow a tree")?;
        applies_if(self.scales.is_none(), "the operands are already FP8")?;
        applies_if(self.m() * self.n() > 0 && self.k() > 0, "an empty dimension")?;
        let [[lhs, lhs_scales], [rhs, rhs_scales]] =
            [(&self.lhs, 0), (&self.rhs, 1)].map(|(operand, side)| {
                let lines = &operand.lines();
                let expr = Expr::of_view(&[lines], 0);
                let Bound { graph, buffers, words } = expr.bind_views(client, &[lines]);
                let sums_rows = operand.major() == Major::Mn;
                let casts = vec![Cast { root: expr.root(), side, sums_rows }];
                let casts = Casts { graph, dtype: lines.dtype, recipe, casts };
                // SAFETY: a view's elements lie inside its handle, and this one has some.
                unsafe { casts.launch(client, &buffers, &words) }.remove(0)
            });
        let scales = Some(Tables { recipe, views: [lhs_scales, rhs_scales] });
        Ok(Self { lhs: Operand(lhs), rhs: Operand(rhs), scales, ..self.clone() })
    }

    /// The product of two operands that [`Casts::launch`] has made. `shape` is that of the result.
    #[doc(hidden)]
    pub fn of_codes(operands: [[View; 2]; 2], recipe: Recipe, shape: &[usize]) -> Self {
        let [[lhs, lhs_scales], [rhs, rhs_scales]] = operands;
        let scales = Some(Tables { recipe, views: [lhs_scales, rhs_scales] });
        Self { scales, out_shape: shape.into(), ..Self::of_operands(Operand(lhs), Operand(rhs)) }
    }

    /// How its operands are stored, if they are FP8. [`Self::k`] then counts pairs of codes.
    pub fn fp8(&self) -> Option<Recipe> {
        self.scales.as_ref().map(|scales| scales.recipe)
    }
}
