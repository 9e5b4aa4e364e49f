//! A product whose epilogue joins the two halves of its columns, as a gate after `chunk` does.
//!
//! No tile has both halves. So the first is a product of its own, and the second one's epilogue loads it.

use cubecl::prelude::*;

use super::Gemm;
use super::problem::Operand;
use crate::view::{ALIGNMENT, VECTOR_BYTES};
use crate::{Dtype, View};

/// Whether the second half of `cols` columns of `dtype` starts where the device can bind it.
#[doc(hidden)]
pub fn has_halves(client: &Client, cols: usize, dtype: Dtype) -> bool {
    let bytes = match client.name() {
        "cuda" => VECTOR_BYTES,
        _ => client.properties().memory.alignment as usize,
    };
    cols.is_multiple_of(2 * ALIGNMENT.max(bytes / 2)) && dtype != Dtype::F32
}

impl Gemm {
    /// The two products, if it has such an epilogue, and their parts of the `[B, M, N]` result.
    pub(super) fn halves(&self, result: &View) -> Option<[(Self, View); 2]> {
        let (len, epilogue) = (self.n() / 2, self.epilogue.as_ref()?.after_first_half(result)?);
        Some([(0, None), (len, Some(epilogue))].map(|(start, epilogue)| {
            let part = |rhs: &Operand| Operand(rhs.0.clone().narrow(rhs.batch_rank(), start, len));
            let second_term = self.second_term.as_ref().map(|[lhs, rhs]| [lhs.clone(), part(rhs)]);
            let bias = self.bias.clone().map(|bias| bias.narrow(0, start, len));
            let out = result.clone().narrow(2, start, len);
            let half = Self { rhs: part(&self.rhs), second_term, epilogue, ..self.clone() };
            (half.laid_out_as(&out, bias), out)
        }))
    }
}
