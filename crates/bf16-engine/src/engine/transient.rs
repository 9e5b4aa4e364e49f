//! Operands of products that take no memory between the forward and the backward pass.
//!
//! Such a cell stays an expression of what the backward pass keeps anyway, and the forward products
//! read a copy that is soon freed. In the backward pass, the kernel that gives the cell's gradient
//! loads the same memory, so it stores the cell too, and the weights' gradient waits for that.

use bf16_kernels::expression::Load;

use super::Engine;
use super::products::Pending;
use super::values::{CellId, Formula, Recipe, Value};
use crate::op::Role;

/// A copy is freed after this many launches in which no product has asked for it.
const LIFE: u64 = 6;

/// The elements of a transient cell, at the same places in a cell that this holds.
pub(super) struct Standby {
    of: CellId,
    stored: CellId,
    /// The count of launches when it was last asked for.
    used_at: u64,
}

impl Engine {
    /// Makes `operand` ready for a product, or leaves it to a kernel that will store it soon.
    pub(super) fn store_factor(&mut self, role: Role, operand: &mut Value) {
        let id = operand.cell;
        if role == Role::Lhs && self.is_cheap_to_repeat(operand) {
            let Formula { expr, at, .. } = self.formula(id);
            let (whole, at) = (self.values.view(id, expr.shape(), at.clone()), at.clone());
            self.values.cells[id].is_transient = true;
            let stored = self.copied(&whole, at).cell;
            self.keep_copy(id, stored);
        }
        if let Some(copy) = self.standby.as_mut().filter(|copy| copy.of == id && role == Role::Lhs)
        {
            (copy.used_at, operand.cell) = (self.launches, copy.stored);
            self.values.keep(operand.cell);
        } else if self.is_repeated_soon(operand) {
            return;
        } else {
            // It has more readers than were expected, such as each layer of a decoder.
            self.values.cells[id].is_transient = false;
        }
        self.store_as(role, operand);
    }

    /// Has products read `stored` in place of the transient cell `of`, for a while.
    pub(super) fn keep_copy(&mut self, of: CellId, stored: CellId) {
        self.free_copy();
        self.values.hold(stored);
        self.standby = Some(Standby { of, stored, used_at: self.launches });
    }

    pub(super) fn free_copy(&mut self) {
        self.standby.take().into_iter().for_each(|copy| self.values.release(copy.stored));
    }

    pub(super) fn free_unused_copy(&mut self) {
        let is_unused = |copy: &Standby| {
            self.launches > copy.used_at + LIFE || !self.values.cells.contains_key(copy.of)
        };
        if self.standby.as_ref().is_some_and(is_unused) {
            self.free_copy();
        }
    }

    /// Gives `cell` the memory of its copy, if it has one.
    pub(super) fn adopt_copy(&mut self, cell: CellId) {
        if let Some(Standby { stored, .. }) = self.standby.take_if(|copy| copy.of == cell) {
            self.values.cells[cell].recipe = None;
            self.values.store(cell, self.memory(stored).clone());
            self.values.release(stored);
        }
    }

    /// Whether `operand` is a large activation of products' results that the backward pass keeps.
    pub(super) fn is_cheap_to_repeat(&self, operand: &Value) -> bool {
        let cells = &self.values.cells;
        let cell = &cells[operand.cell];
        let Some(Recipe::Expr(Formula { expr, .. })) = &cell.recipe else { return false };
        let is_kept =
            |load: Load<CellId>| load.element == cell.element && cells[*load.buffer].is_named();
        let is_of_large_product =
            |&load: &CellId| self.pending(load).is_some_and(|own| cell.bytes() >= own.large);
        cell.memory.is_none()
            && !cell.is_transient
            && cell.loads.iter().any(is_of_large_product)
            && cell.has_one_other_holder()
            && operand.len() == expr.shape().iter().product::<usize>()
            && !self.is_in_backward()
            && expr.is_costly()
            && expr.loads().all(is_kept)
    }

    /// Whether `product` gives a gradient of a layer whose transient input is yet to be stored again.
    /// The epilogue of the input's gradient will do that, and an earlier launch would free nothing.
    pub(super) fn awaits_repeat(&self, product: &Pending) -> bool {
        let awaits =
            |own: &Pending| own.is_of_weights() && self.is_repeated_soon(&own.operands[0].1);
        if product.is_of_weights() {
            return awaits(product);
        }
        let readers = &self.values.cells[product.operands[0].1.cell].readers;
        readers.iter().filter_map(|&reader| self.pending(reader)).any(|other| awaits(other))
    }

    /// Whether `operand` is transient, in the product that gives the weights' gradient.
    fn is_repeated_soon(&self, operand: &Value) -> bool {
        let cell = &self.values.cells[operand.cell];
        cell.is_transient
            && cell.is_expression()
            && self.is_in_backward()
            && operand.at.offset == 0
            && operand.at.strides.iter().all(|&stride| stride >= 0)
            && !self.values.is_narrow(operand)
            && cell.loads.iter().all(|&load| self.pending(load).is_none())
    }
}
