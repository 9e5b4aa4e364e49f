//! Norms under mixed precision.
//!
//! The forward kernel computes its input if that is an expression, such as a residual sum, and writes only
//! the twin of its output. The f32 output is an expression of the input and the statistics, which
//! the backward pass keeps anyway, so it costs no memory and joins the arithmetic that reads it.
//! The backward kernel likewise computes a gradient that is a sum, as that of q, k and v is.
//! A large twin is transient, and the backward kernel stores it again.

use bf16_kernels::expression::{Affine, Element};
use bf16_kernels::{Dtype, Norm};

use super::kernels::{Named, operand};
use super::operands::viewed;
use super::values::{Expr, Formula, Recipe, Value};
use super::{Engine, Output};
use crate::op::{Op, Role, Stores};

/// From this many bytes on, a twin is worth storing twice.
const TRANSIENT: usize = 2 << 20;

impl Engine {
    /// `operands` are the input, gamma and any beta, in this order.
    pub(super) fn normalize(
        &mut self,
        name: &'static str,
        op: Op,
        mut operands: Named,
        half: Dtype,
        outputs: &[Output],
    ) {
        let Op::Norm { centered, epsilon } = op else { unreachable!("it is a norm") };
        let stores = Stores::of(Element::Float(half));
        operands[1..].iter_mut().for_each(|(role, value)| self.store_as(*role, value));
        self.close(operands[0].1.cell);
        self.sweep();
        let launched = match self.whole_expression(&operands[0].1) {
            Some(input) => {
                let (x, parameters) = (&operands[0].1, &operands[1..]);
                let launched = self.run_on_expression(name, &op, stores, parameters, &input);
                let memory = self.memory_of(name, &launched, 2, x);
                self.values.cells[x.cell].recipe = None;
                self.values.store(x.cell, memory);
                self.mark_used(x);
                launched
            }
            None => {
                self.store_for_kernel(&mut operands[0].1);
                self.run_on(name, op, stores, &operands)
            }
        };
        let mut tensors = match launched {
            Ok(tensors) => tensors.into_iter(),
            Err(cause) => return outputs.iter().for_each(|output| self.lose(name, output, &cause)),
        };
        let [mut twin, statistics] =
            [(); 2].map(|()| self.value_of(tensors.next().expect("an output")));
        let expr = self.normalized(Norm { centered, epsilon: *epsilon }, &operands, &statistics);
        let at = Affine::row_major(&twin.shape);
        // The two kernels need not round alike, and a checkpoint frees the twin anyway.
        if 2 * twin.len() >= TRANSIENT && !self.is_deterministic && self.tapes.is_empty() {
            let formula = Formula { expr: expr.clone(), at: twin.at.clone(), limits: None };
            let transient = self.deferred_cell(formula, twin.element);
            operands.push((Role::Statistics, statistics.clone()));
            let cell = &mut self.values.cells[transient];
            (cell.is_transient, cell.norm) = (true, Some(Box::new(operands)));
            self.keep_copy(transient, std::mem::replace(&mut twin.cell, transient));
        }
        let cell = self.deferred_cell(Formula { expr, at: at.clone(), limits: None }, Element::F32);
        let y = self.values.view(cell, &twin.shape, at);
        self.link(&y, &twin);
        self.values.name(outputs[0].id, y);
        self.values.name(outputs[1].id, statistics);
        self.bound_readers(cell);
    }

    /// The transient output of the norm whose backward pass has these `operands`, if a product waits
    /// for it, and that norm's beta.
    pub(super) fn awaited_output(&self, operands: &Named) -> Option<(Value, Option<Value>)> {
        let readers = &self.values.cells[operand(operands, Role::Statistics).cell].readers;
        readers.iter().find_map(|&id| {
            let cell = &self.values.cells[id];
            let forward = cell.norm.as_deref().filter(|_| cell.is_expression())?;
            let is_same = |role| {
                let [own, other] = [forward, operands].map(|operands| operand(operands, role));
                (own.cell, &own.at) == (other.cell, &other.at)
            };
            let applies = self.is_awaited_operand(id)
                && [Role::Input, Role::Gamma, Role::Statistics].into_iter().all(is_same);
            let Formula { expr, at, .. } = self.formula(id);
            let beta = forward.iter().find(|(role, _)| *role == Role::Bias);
            applies.then(|| {
                (self.values.view(id, expr.shape(), at.clone()), beta.map(|beta| beta.1.clone()))
            })
        })
    }

    /// Stores the operands of a norm's backward pass. It takes out and returns a gradient that
    /// waits, if nothing else will ask for it.
    pub(super) fn store_all_but_gradient(&mut self, operands: &mut Named) -> Option<Expr> {
        let place = operands.iter().position(|operand| operand.0 == Role::Gradient);
        let (role, mut gradient) = operands.remove(place.expect("a gradient"));
        operands.iter_mut().for_each(|(role, value)| self.store_as(*role, value));
        self.close(gradient.cell);
        self.sweep();
        let is_given_up = self.values.cells[gradient.cell].is_given_up();
        let computed = self.whole_expression(&gradient).filter(|_| is_given_up);
        if computed.is_none() {
            self.store_as(role, &mut gradient);
            operands.push((role, gradient));
        }
        computed
    }

    /// The expression of `x`, if it is all of a row-major f32 cell that waits.
    fn whole_expression(&self, x: &Value) -> Option<Expr> {
        let cell = &self.values.cells[x.cell];
        let (Some(Recipe::Expr(formula)), None) = (&cell.recipe, &cell.memory) else { return None };
        let is_whole = x.len() == cell.len && x.at == Affine::row_major(&x.shape);
        let applies = is_whole && cell.element == Element::F32 && formula.limits.is_none();
        applies.then(|| viewed(formula, x)).flatten().map(Expr::settled)
    }

    fn normalized(&self, norm: Norm, operands: &Named, statistics: &Value) -> Expr {
        let (shape, last) = (&operands[0].1.shape, operands[0].1.shape.len() - 1);
        let load = |value: &Value, at| {
            Expr::load(value.cell, self.values.cells[value.cell].element, shape, at)
        };
        let rows = Affine::row_major(&shape[..last]).strides.into_iter().map(|stride| 2 * stride);
        let of_rows = [0, 1]
            .map(|column| load(statistics, Affine::new(column, shape, rows.clone().chain([0]))));
        let mut of_columns = operands[1..].iter().map(|(_, parameter)| {
            let strides = std::iter::repeat_n(0, last).chain([parameter.at.strides[0]]);
            load(parameter, Affine::new(parameter.at.offset, shape, strides))
        });
        let (gamma, beta) = (of_columns.next().expect("gamma"), of_columns.next());
        norm.output(
            load(&operands[0].1, operands[0].1.at.clone()),
            &of_rows,
            (&gamma, beta.as_ref()),
        )
    }
}
