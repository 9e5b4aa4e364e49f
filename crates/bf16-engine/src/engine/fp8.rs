//! Casts the operands of FP8 products.
//!
//! One launch serves all the waiting products that read the same matrix, in either direction. An
//! activation or a gradient that is still an expression is computed by that launch, and is never stored
//! in the half type.

use std::sync::Arc;

use bf16_kernels::expression::{Bound, Element};
use bf16_kernels::gemm::{Cast, Casts, Fp8, Recipe as Formats, Scaling};
use smallvec::SmallVec;

use super::Engine;
use super::compute::Siblings;
use super::operands::{fits, viewed};
use super::products::Pending;
use super::values::{CellId, Expr, Recipe, Value};
use crate::op::{Op, Role, Stores};

/// Scales this fine leave a gradient no need of E5M2's range.
pub(crate) const FORMATS: Formats = Formats { formats: [Fp8::E4M3; 2], scaling: Scaling::Block };
const SCALES: [Role; 2] = [Role::LhsScales, Role::RhsScales];
const NAME: &str = "fp8_cast";

/// An operand that awaits its cast.
struct Request {
    /// The cell of its product's result.
    product: CellId,
    side: usize,
    /// With the dimension that lies closest in memory last.
    matrix: Value,
    sums_rows: bool,
}

impl Pending {
    fn awaits_cast(&self, side: usize) -> bool {
        self.is_in_fp8() && self.operands.iter().all(|(role, _)| *role != SCALES[side])
    }

    fn request(&self, side: usize) -> Option<Request> {
        let mut matrix = self.awaits_cast(side).then(|| self.operands[side].1.clone())?;
        let mut sums_rows = self.op.as_product()?.transposed[side] == (side == 0);
        let last = matrix.shape.len() - 1;
        let is_one = matrix.shape[..last - 1].iter().all(|&size| size == 1);
        if is_one && matrix.at.strides[last - 1] == 1 {
            matrix.shape.swap(last - 1, last);
            matrix.at.strides.swap(last - 1, last);
            sums_rows = !sums_rows;
        }
        Some(Request { product: self.outputs[0].cell, side, matrix, sums_rows })
    }
}

impl Engine {
    /// Whether `operand` of an FP8 product can be left for its cast to compute.
    pub(super) fn leaves_to_cast(&mut self, role: Role, operand: &Value) -> bool {
        let is_activation = role == Role::Lhs && self.is_cheap_to_repeat(operand);
        let is_gradient = self.is_gradient(operand.cell) && role != Role::Bias;
        let cell = &mut self.values.cells[operand.cell];
        cell.is_transient |= is_activation;
        is_activation || (is_gradient && cell.is_expression() && cell.element == operand.element)
    }

    /// The product that waits to fill `cell`, with the casts of its operands launched.
    pub(super) fn with_casts(&mut self, cell: CellId) -> Option<Arc<Pending>> {
        for side in 0..2 {
            if let Some(request) = self.pending(cell)?.request(side) {
                self.cast(request);
            }
        }
        self.pending(cell).cloned()
    }

    /// Launches the casts that `cell` is an operand of, if it is still an expression. That may free it.
    pub(super) fn cast_expression(&mut self, cell: CellId) {
        if self.values.cells[cell].is_expression() {
            let request = self.requests().find(|request| request.matrix.cell == cell);
            request.into_iter().for_each(|request| self.cast(request));
        }
    }

    fn requests(&self) -> impl Iterator<Item = Request> {
        let waiting = self.products.iter().filter_map(|&cell| self.pending(cell));
        waiting.flat_map(|pending| (0..2).filter_map(|side| pending.request(side)))
    }

    fn expression_of(&self, matrix: &Value) -> Option<Expr> {
        let cell = &self.values.cells[matrix.cell];
        match &cell.recipe {
            Some(Recipe::Expr(formula)) if cell.is_expression() => {
                viewed(formula, matrix).map(|expr| formula.limited(expr))
            }
            _ => Some(Expr::load(matrix.cell, cell.element, &matrix.shape, matrix.at.clone())),
        }
    }

    fn cast(&mut self, Request { matrix, .. }: Request) {
        self.values.hold(matrix.cell);
        match self.expression_of(&matrix) {
            Some(expr) => self.store_loads(&expr),
            None => self.compute(matrix.cell, Siblings::None),
        }
        // Those launches may have stored it, or cast it for another product.
        let mut expr = self.expression_of(&matrix).expect("it is stored if it has no view");
        let mut served = SmallVec::<[(Request, Cast); 4]>::new();
        let (own, others): (Vec<_>, Vec<_>) = self.requests().partition(|request| {
            let other = &request.matrix;
            (other.cell, &other.shape, &other.at) == (matrix.cell, &matrix.shape, &matrix.at)
        });
        let mut serve = |request: Request, root| {
            let cast = Cast { root, side: request.side, sums_rows: request.sums_rows };
            served.push((request, cast));
        };
        let (root, is_wanted) = (expr.root(), !own.is_empty());
        own.into_iter().for_each(|request| serve(request, root));
        // A stored matrix is cast in the midst of a launch, which may be about to store those others.
        let has_siblings = is_wanted && self.values.cells[matrix.cell].is_expression();
        for request in others.into_iter().filter(|_| has_siblings) {
            if let Some((both, root)) = self.with_sibling(&expr, &matrix, &request.matrix) {
                expr = both;
                serve(request, root);
            }
        }
        if is_wanted {
            self.launch_casts(&expr, matrix.element, &served);
        }
        self.values.release(matrix.cell);
    }

    /// `expr` with that of `other`, and the node of that, if they load some of the same memory.
    fn with_sibling(&self, expr: &Expr, own: &Value, other: &Value) -> Option<(Expr, u8)> {
        let is_alike = (&other.shape, other.element) == (&own.shape, own.element);
        let added = self.expression_of(other).filter(|_| is_alike)?;
        let is_stored = added.loads().all(|load| self.values.cells[*load.buffer].memory.is_some());
        let is_shared = added.loads().any(|load| {
            2 * load.at.distinct(&own.shape) > own.len()
                && expr.loads().any(|own| (own.buffer, own.at) == (load.buffer, load.at))
        });
        let mut both = expr.clone();
        let root = (is_stored && is_shared).then(|| both.absorb(&added))?;
        fits([&both]).then_some((both, root))
    }

    fn launch_casts(&mut self, expr: &Expr, half: Element, served: &[(Request, Cast)]) {
        let mut casts = Vec::new();
        for (_, cast) in served {
            casts.extend(Some(*cast).filter(|cast| !casts.contains(cast)));
        }
        let Bound { graph, buffers, words } = self.bound(expr);
        let dtype = Stores::of(half).dtype;
        let op = Op::Casts(Casts { graph, dtype, recipe: FORMATS, casts: casts.clone() });
        let launched =
            self.run_with_buffers(NAME, op, Stores::F32, &[], (Role::Input, buffers), &words);
        let outputs: Vec<_> = match launched {
            Ok(tensors) => tensors.into_iter().map(|tensor| self.value_of(tensor)).collect(),
            Err(cause) => return self.lose_products(served, &cause),
        };
        for (request, cast) in served {
            let first = 2 * casts.iter().position(|own| own == cast).expect("it was launched");
            self.replace_operand(request, [&outputs[first], &outputs[first + 1]]);
        }
        outputs.iter().for_each(|output| self.values.give_up(output.cell));
    }

    fn lose_products(&mut self, served: &[(Request, Cast)], cause: &str) {
        for (request, _) in served {
            if let Some(pending) = self.pending(request.product).cloned() {
                self.store_products(NAME, &Err(cause.into()), 0, &pending.outputs);
            }
        }
    }

    fn replace_operand(&mut self, request: &Request, [codes, scales]: [&Value; 2]) {
        let (cell, side) = (request.product, request.side);
        let mut pending = Pending::clone(self.pending(cell).expect("it waits for this"));
        pending.operands[side].1 = codes.clone();
        pending.operands.push((SCALES[side], scales.clone()));
        self.values.replace_loads(cell, pending.operands.iter().map(|(_, operand)| operand.cell));
        self.values.cells[cell].recipe = Some(Recipe::Product(Arc::new(pending)));
    }
}
