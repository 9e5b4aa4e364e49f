//! Reductions, each of which absorbs the expression that feeds it.

use bf16_kernels::expression::{
    Affine, Binary, Bound, Count, Element, Fold, Kind, Reduction, Scalar, Sizes, TopK, Unary,
};
use bf16_kernels::gemm::Tally;
use cubecl::ir::{ElemType, UIntKind};
use cubecl::server::Handle;

use super::elementwise::Number;
use super::operands::Rounding;
use super::values::{Expr, Memory, Recipe, Value};
use super::{Engine, Operand, Output};
use crate::op::Op;

/// What is made of each element before it is joined.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Terms {
    Plain,
    Magnitude,
    /// Whether it is not zero.
    Truth,
}

#[derive(Clone, Copy, Debug)]
pub struct Reduce {
    pub fold: Fold,
    pub terms: Terms,
    /// A bit for each dimension that is reduced.
    pub dims: u64,
    /// By which a sum is divided.
    pub divisor: f64,
}

impl Reduce {
    pub fn over(dims: impl Iterator<Item = usize>, fold: Fold, terms: Terms, divisor: f64) -> Self {
        Self { fold, terms, dims: dims.map(|dim| 1 << dim).sum(), divisor }
    }
}

impl Engine {
    /// `outputs` are the values and an extremum's indices, where they are wanted. They may lack
    /// dimensions of size 1. An extremum of numbers needs from 1 up to 2^31 terms.
    pub fn reduce(
        &mut self,
        name: &'static str,
        reduce: Reduce,
        operand: Operand,
        outputs: [Option<&Output>; 2],
    ) {
        let Reduce { fold, terms, dims, divisor } = reduce;
        self.operation(|this| {
            let (mut x, first) =
                (this.take(operand), outputs.into_iter().flatten().next().expect("an output"));
            if x.len() == 0
                || (x.len() == first.shape.iter().product::<usize>() && first.shape == x.shape)
            {
                this.counts().add_op(name, true);
                return this.reduce_trivially(reduce, &x, outputs);
            }
            let (expr, kind) = this.terms(&mut x, terms);
            let Bound { graph, buffers, words } = this.bound(&expr);
            let [values, indices] = outputs.map(|output| output.map(|output| output.element));
            let (root, divisor) = (expr.root(), divisor.to_bits());
            let reduction = Reduction { graph, root, kind, fold, dims, divisor, values, indices };
            let result = reduction.result();
            let launched = this.run_bare(Op::Reduce(reduction), buffers, &words);
            this.name_results(name, launched, result, outputs);
        });
    }

    /// The largest along `dim`, in descending order, and as many as the outputs have there.
    pub fn top_k(&mut self, operand: Operand, dim: usize, outputs: [Option<&Output>; 2]) {
        self.sort("topk", operand, dim, true, outputs);
    }

    /// The values in order along `dim`, and their indices: as many as the outputs have there.
    pub fn sort(
        &mut self,
        name: &'static str,
        operand: Operand,
        dim: usize,
        is_descending: bool,
        outputs: [Option<&Output>; 2],
    ) {
        self.operation(|this| {
            let (mut x, first) =
                (this.take(operand), outputs.into_iter().flatten().next().expect("an output"));
            let k = first.shape[dim];
            assert!(k <= x.shape[dim], "topk: there are only {} elements, not {k}", x.shape[dim]);
            if first.shape.contains(&0) {
                return outputs.into_iter().flatten().for_each(|output| this.name_empty(output));
            }
            // The kernels read a term more than once.
            this.store(&mut x);
            let (expr, kind) = this.terms(&mut x, Terms::Plain);
            let Bound { graph, buffers, words } = this.bound(&expr);
            let [values, indices] = outputs.map(|output| output.map(|output| output.element));
            let top_k =
                TopK { graph, root: expr.root(), kind, dim, k, is_descending, values, indices };
            let result = top_k.result();
            let launched = this.run_bare(Op::TopK(top_k), buffers, &words);
            this.name_results(name, launched, result, outputs);
        });
    }

    /// Adds to [`Self::rounded_integers`] those of the integers `operand` that `half` cannot hold.
    pub fn count_rounded(&mut self, operand: Operand, half: Element) {
        self.operation(|this| {
            let x = this.take(operand);
            let exact = this.one(&x, Rounding::Always).convert(Element::F32);
            let differs =
                exact.clone().convert(half).binary(Binary::Equal, &exact).unary(Unary::Not);
            let Bound { graph, buffers, words } = this.bound(&differs);
            let count = Op::Count(Count { graph, root: differs.root() });
            let launched = this.run_bare(count, buffers, &words);
            this.counts().add_op("check_integers", launched.is_ok());
        });
    }

    /// The count so far, once the device has caught up.
    pub fn rounded_integers(&mut self) -> Tally {
        self.queue.drain();
        self.queue.tallies.integers.clone()
    }

    /// The terms of a launch, which must come next.
    fn terms(&mut self, x: &mut Value, terms: Terms) -> (Expr, Kind) {
        self.launch_batch();
        self.store_if_heavy(x);
        self.sweep();
        self.prepared_terms(x, terms)
    }

    /// Stores a value that a kernel could compute, if whoever else reads it would load too much again.
    pub(super) fn store_if_heavy(&mut self, x: &mut Value) {
        self.close_for_sum(x.cell);
        let cell = &self.values.cells[x.cell];
        let is_heavy = matches!(&cell.recipe, Some(Recipe::Expr(formula)) if 2 * formula.expr.traffic() > 5 * cell.bytes());
        if is_heavy && !cell.is_given_up() {
            self.store(x);
        }
    }

    fn prepared_terms(&mut self, x: &Value, terms: Terms) -> (Expr, Kind) {
        let rounding = if terms == Terms::Truth { Rounding::Always } else { Rounding::IfShared };
        let (kind, expr) = (self.values.cells[x.cell].element.kind(), self.one(x, rounding));
        match terms {
            Terms::Plain => (expr, kind),
            Terms::Magnitude => (expr.unary(Unary::Abs), kind),
            Terms::Truth => {
                (expr.convert(Element::Bool(ElemType::UInt(UIntKind::U32))), Kind::Bool)
            }
        }
    }

    /// Where each result has one term, or none.
    fn reduce_trivially(
        &mut self,
        Reduce { fold, terms, divisor, .. }: Reduce,
        x: &Value,
        outputs: [Option<&Output>; 2],
    ) {
        for (output, is_index) in outputs.into_iter().zip([false, true]) {
            let Some(output) = output else { continue };
            let kind = output.element.kind();
            let constant =
                |value: f64| Expr::constant(&output.shape, Number::Float(value).scalar(kind));
            let expr = match fold {
                _ if output.shape.contains(&0) => {
                    self.name_empty(output);
                    continue;
                }
                _ if is_index => constant(0.0),
                _ if x.len() > 0 => {
                    let term = self.prepared_terms(x, terms).0;
                    if divisor == 1.0 {
                        term
                    } else {
                        term.with(Binary::Div, Number::Float(divisor).scalar(kind))
                    }
                }
                Fold::Sum => constant(0.0 / divisor),
                Fold::Max => Expr::constant(&output.shape, Scalar::int(kind, 0)),
                Fold::Product | Fold::Min => constant(1.0),
            };
            self.name_all([expr], std::slice::from_ref(output));
        }
    }

    fn name_results(
        &mut self,
        name: &'static str,
        launched: Result<Vec<Handle>, String>,
        (shape, at): (Sizes, Affine),
        outputs: [Option<&Output>; 2],
    ) {
        self.counts().add_op(name, launched.is_ok());
        let outputs = outputs.into_iter().flatten();
        let buffers = match launched {
            Ok(buffers) => buffers,
            Err(cause) => return outputs.for_each(|output| self.lose(name, output, &cause)),
        };
        for (output, handle) in outputs.zip(buffers) {
            let cell = self.values.new_cell(
                output.element,
                at.span(&shape),
                Some(Memory { handle, start: 0 }),
            );
            let at = at.reshaped(&shape, &output.shape).expect("only dimensions of size 1 differ");
            self.values.name(output.id, self.values.view(cell, &output.shape, at));
        }
    }
}
