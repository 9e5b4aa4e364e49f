//! A ReLU that tells its backward pass where to look for the signs.
//!
//! Its output has the same signs as its input, and the next layer keeps that output anyway. Keeping
//! the input instead would cost as much again, and twice that for an f32 residual sum.

use bf16_kernels::Activation;

use super::operands::Rounding;
use super::values::{Recipe, Value};
use super::{Engine, Factor, Operand, Output};

impl Engine {
    /// `outputs` are the result and a witness: a tensor that is positive, or NaN, where that is.
    /// The witness has the result's type, or bf16 for f32.
    pub fn rectify(&mut self, operand: Operand, [result, witness]: [&Output; 2]) {
        self.operation(|this| {
            let x = this.take(operand);
            if x.len() == 0 {
                return [result, witness].into_iter().for_each(|output| this.name_empty(output));
            }
            let expr = Activation::Relu.of(this.one(&x, Rounding::IfShared), None);
            let y = this.deferred(expr.clone(), result.element);
            this.values.name(result.id, y.clone());
            this.bound_readers(y.cell);
            if this.follows_from_kept(&x) {
                this.name_all([expr], std::slice::from_ref(witness));
            } else if witness.element == result.element {
                this.values.name(witness.id, y);
            } else {
                this.name_rounded(y, Factor::Data, witness);
            }
        });
    }

    /// Whether `x` waits, and loads one large tensor, which something else keeps. That is so after a
    /// norm, whose backward pass loads the same tensor.
    fn follows_from_kept(&self, x: &Value) -> bool {
        let cells = &self.values.cells;
        let mut large = cells[x.cell].loads.iter().filter(|&&load| 2 * cells[load].len >= x.len());
        let is_kept = large.next().is_some_and(|&load| cells[load].is_named());
        matches!(cells[x.cell].recipe, Some(Recipe::Expr(_))) && is_kept && large.next().is_none()
    }
}
