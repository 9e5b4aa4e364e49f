//! A sum of two products as one, such as a layer's and that of its low-rank adapter.
//!
//! Hopper's kernel takes the second term's stages after the first's. For the others, each side's
//! operands are copied next to each other along K.

use cubecl::prelude::*;

use super::Gemm;
use super::problem::Operand;
use crate::error::require;
use crate::expression::{Affine, Element, Expr, Scalar};
use crate::{Error, View};

impl Gemm {
    /// Adds the product of `lhs` and `rhs` before the rounding. Both products must be of matrices.
    #[doc(hidden)]
    pub fn with_second_term(self, lhs: View, rhs: View) -> Result<Self, Error> {
        let other = Self::new(lhs, rhs)?;
        let is_plain =
            |gemm: &Self| gemm.batch_rank() == 0 && gemm.k() > 0 && !gemm.is_repeatable();
        require!(
            is_plain(&self)
                && is_plain(&other)
                && (other.m(), other.n(), other.dtype()) == (self.m(), self.n(), self.dtype()),
            "both terms must be products of matrices, with results of one shape and type"
        );
        Ok(Self { second_term: Some([other.lhs, other.rhs]), ..self })
    }

    /// Whether the second term lies as the first does, if there is one.
    pub(super) fn has_alike_terms(&self) -> bool {
        let mut operands = self.second_term.iter().flatten().zip(self.majors());
        operands.all(|(operand, major)| operand.is_aligned() && operand.major() == major)
    }

    /// The same product with one term.
    pub(super) fn with_joined_terms(&self, client: &Client) -> Self {
        let Some([lhs, rhs]) = &self.second_term else { return self.clone() };
        let join = |first: &Operand, second: &Operand| {
            let (views, shape) = ([&first.0, &second.0], [first.0.height(), self.k()]);
            let whole = Expr::constant(&shape, Scalar::float(0.0))
                .patched(&[0..shape[0], 0..self.depth()], Expr::of_view(&views, 0))
                .patched(&[0..shape[0], self.depth()..shape[1]], Expr::of_view(&views, 1));
            let order = first.0.affine().order().into_iter();
            let at = Affine::for_tensor(&shape, order, Element::Float(self.dtype()));
            Operand(whole.compute(client, &views, &[whole.root()], &at).remove(0))
        };
        Self {
            lhs: join(&self.lhs, lhs),
            rhs: join(&self.rhs, rhs),
            second_term: None,
            ..self.clone()
        }
    }
}
