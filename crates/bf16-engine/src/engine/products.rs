//! Matrix products and convolutions wait for their first reader, so that their kernel can do its
//! arithmetic too.
//!
//! An expression may load a product that waits. A launch that stores such an expression becomes the
//! product's epilogue where it can. Any other launch that loads the product has it stored first,
//! together with the waiting products that are unlikely to get an epilogue.

use std::sync::Arc;

use bf16_kernels::expression::{Affine, Element};
use bf16_kernels::gemm::result_layout;
use smallvec::SmallVec;

use super::compute::Siblings;
use super::kernels::Named;
use super::memory::LARGE;
use super::values::{CellId, Expr, Id, Recipe, Value};
use super::{Engine, Output};
use crate::op::{Op, Stores};
use crate::prepare::Outputs;

/// The most outputs that wait at a time, and the most launches that may pass one.
const MOST_WAITING: usize = 16;
const LONGEST_WAIT: u64 = 8;
/// Burn's backward pass takes parallel branches, such as experts, one op of each in turn. A product
/// that a transient operand holds up waits this many times as long, for its branch's next turn.
const MOST_BRANCHES: usize = 32;
/// A product that keeps this many bytes is too long to gain from waiting for others.
const HUGE: usize = 128 << 20;
/// Bounds the memory of a run in which right operands keep changing their shape.
const MOST_LAYERS: usize = 1 << 12;

type Cells = SmallVec<[CellId; 4]>;

/// A product that has not been launched. Each of its outputs has it as a recipe.
#[derive(Clone)]
pub(super) struct Pending {
    pub(super) name: &'static str,
    /// A product, or a convolution that is one.
    pub(super) op: Op,
    /// They are stored, but for an activation that the backward pass computes again, and for what
    /// an FP8 cast computes.
    pub(super) operands: Named,
    /// The result, and the column sums if it has any. One that was dropped has no cell.
    pub(super) outputs: SmallVec<[Value; 2]>,
    /// The count of launches when it was asked for.
    since: u64,
    /// From this many bytes on, a launch is spent to save memory. It is 0 if the rows keep changing, as
    /// an expert's do: each side of the line has kernels of its own, which would compile in mid-run.
    pub(super) large: usize,
}

impl Pending {
    pub(super) fn is_in_fp8(&self) -> bool {
        self.op.as_product().is_some_and(|product| product.in_fp8)
    }

    /// Whether it gives a layer's weights their gradient.
    pub(super) fn is_of_weights(&self) -> bool {
        self.op.as_product().is_some_and(|product| product.transposed[0])
    }

    /// The result, with the product's columns last.
    pub(super) fn rows_and_columns(&self) -> Value {
        let mut result = self.outputs[0].clone();
        if self.op.as_product().is_none() {
            result.shape[1..].rotate_left(1);
            result.at.strides[1..].rotate_left(1);
        }
        result
    }
}

impl Engine {
    pub(super) fn multiply(
        &mut self,
        name: &'static str,
        op: Op,
        mut operands: Named,
        outputs: &[Output],
    ) {
        for (role, operand) in &mut operands {
            match op.as_product() {
                Some(product) if product.in_fp8 && self.leaves_to_cast(*role, operand) => {}
                Some(_) => self.store_factor(*role, operand),
                None => self.store_as(*role, operand),
            }
        }
        // It allocates nothing yet, so the latest products lose no memory by waiting for more.
        self.sweep_after(1);
        let (dtype, at) = match &op {
            Op::Product(product) => {
                (product.dtype, result_layout(&self.queue.client, &product.shape))
            }
            Op::Convolution { convolution, .. } => {
                (convolution.dtype, convolution.result_layout(&self.queue.client))
            }
            _ => unreachable!("nothing else takes an epilogue"),
        };
        let sums = outputs.get(1).map(|sums| (sums.element, Affine::row_major(&sums.shape)));
        if sums.is_some() {
            self.counts().add_op("bias_backward", true);
        }
        let layouts = [(Element::Float(dtype), at)].into_iter().chain(sums);
        let value = |(Output { id, shape, element }, (stored, at)): (&Output, (_, Affine))| {
            let cell = self.values.new_cell(stored, at.span(shape), None);
            self.values.add_loads(cell, operands.iter().map(|(_, operand)| operand.cell));
            let value = self.values.view(cell, shape, at);
            self.values.name(*id, Value { element: *element, ..value.clone() });
            value
        };
        let outputs = outputs.iter().zip(layouts).map(value).collect();
        let large = if self.has_varied_rows(&op, &operands) { 0 } else { LARGE };
        let pending =
            Arc::new(Pending { name, op, operands, outputs, since: self.launches, large });
        for output in &pending.outputs {
            self.values.defer(output.cell, Recipe::Product(pending.clone()));
            self.products.push(output.cell);
        }
    }

    /// Notes the rows of a layer's product.
    fn has_varied_rows(&mut self, op: &Op, operands: &Named) -> bool {
        let Some(product) = op.as_product().filter(|product| !product.transposed[0]) else {
            return false;
        };
        let (weights, columns) = (&operands[1].1, product.shape[product.shape.len() - 1]);
        if weights.shape.iter().rev().skip(2).any(|&batches| batches > 1) {
            return false;
        }
        if self.layers.len() == MOST_LAYERS {
            self.layers.clear();
        }
        let rows = self.layers.entry([weights.len(), columns]).or_default();
        rows.is_varied_at(product.shape.iter().product())
    }

    /// Launches the product whose last tensor is `id`, if nothing has read it. Only a benchmark drops
    /// one so, and it must not time a launch that never was.
    pub(super) fn launch_if_unread(&mut self, id: Id) {
        let Some(cell) = self.values.get(id).map(|value| value.cell) else { return };
        let is_result = self.pending(cell).is_some_and(|pending| pending.outputs[0].cell == cell);
        let own = &self.values.cells[cell];
        if is_result && own.only_name() == Some(id) && own.readers.is_empty() {
            self.operation(|this| this.close(cell));
        }
    }

    /// Whether a product waits for `cell` to be stored.
    pub(super) fn is_awaited_operand(&self, cell: CellId) -> bool {
        self.values.cells[cell].readers.iter().any(|&reader| self.pending(reader).is_some())
    }

    pub(super) fn pending(&self, cell: CellId) -> Option<&Arc<Pending>> {
        let Some(Recipe::Product(pending)) = &self.values.cells.get(cell)?.recipe else {
            return None;
        };
        Some(pending)
    }

    /// Launches the products that have waited long enough, and those that keep more memory than they
    /// need and have seen `least_wait` launches.
    pub(super) fn launch_due_products(&mut self, least_wait: u64) {
        let mut products = std::mem::take(&mut self.products);
        products.retain(|&cell| self.pending(cell).is_some());
        let is_due = |&(place, &cell): &(usize, &CellId)| {
            self.is_due(cell, products.len() - place, least_wait)
        };
        let due: Cells =
            products.iter().enumerate().filter(is_due).map(|(_, &cell)| cell).collect();
        self.products = products;
        for &cell in &due {
            self.running_sum_of(cell).into_iter().for_each(|sum| self.compute(sum, Siblings::None));
        }
        self.close_products(&due, None);
    }

    /// The expression that adds a waiting gradient of weights to others, if nothing else wants it.
    fn running_sum_of(&self, id: CellId) -> Option<CellId> {
        let is_of_weights = self.pending(id)?.is_of_weights();
        let cell = &self.values.cells[id];
        let &[reader] = &cell.readers[..] else { return None };
        let sum = &self.values.cells[reader];
        let is_alike = |&load: &CellId| load != id && self.values.cells[load].len >= cell.len;
        let applies = is_of_weights && !cell.is_named() && sum.is_expression() && !sum.is_held();
        (applies && sum.loads.iter().any(is_alike)).then_some(reader)
    }

    /// `queued` counts it and the outputs that wait behind it.
    fn is_due(&self, id: CellId, queued: usize, least_wait: u64) -> bool {
        let Some(pending) = self.pending(id) else { return false };
        let (cell, waited) = (&self.values.cells[id], self.launches - pending.since);
        let is_wasteful = || {
            let least = if waited >= least_wait { pending.large } else { HUGE };
            pending.outputs[0].cell == id
                && self.has_operands(pending)
                && self.kept_by(id) > cell.bytes().max(least)
        };
        let is_late =
            |branches| queued >= branches * MOST_WAITING || waited > branches as u64 * LONGEST_WAIT;
        !cell.is_held()
            && !self.is_spent(id)
            && (is_late(1) || is_wasteful())
            && (is_late(MOST_BRANCHES) || !self.awaits_repeat(pending))
    }

    /// Whether its epilogue has run, and has most likely stored all that will be asked for.
    fn is_spent(&self, id: CellId) -> bool {
        let cell = &self.values.cells[id];
        !cell.is_named() && cell.readers.iter().all(|&reader| self.has_stored_guess(reader))
    }

    fn has_operands(&self, pending: &Pending) -> bool {
        pending.operands.iter().all(|(_, operand)| self.values.cells[operand.cell].memory.is_some())
    }

    /// Leaves `cell` ready for an expression to read: stored, an expression, or a product whose
    /// launch would compute nothing else.
    pub(super) fn close_for_expression(&mut self, cell: CellId) {
        let Some(count) = self.pending(cell).map(|pending| pending.operands.len()) else {
            return self.close(cell);
        };
        // A cast replaces operands.
        let operand = |this: &Self, index: usize| Some(this.pending(cell)?.operands[index].1.cell);
        for index in 0..count {
            if self.pending(cell).is_some_and(|pending| pending.is_in_fp8()) {
                operand(self, index).into_iter().for_each(|own| self.cast_expression(own));
            }
            operand(self, index).into_iter().for_each(|own| self.compute(own, Siblings::Costly));
        }
    }

    /// Stores those of `cells` that are waiting products. Others go with them, but not `spared`.
    pub(super) fn close_products(&mut self, cells: &[CellId], spared: Option<CellId>) {
        if cells.is_empty() {
            return;
        }
        for &cell in cells {
            if self.pending(cell).is_some() {
                self.close_for_expression(cell);
            }
        }
        let mut group = SmallVec::<[Arc<Pending>; 4]>::new();
        let asked = || cells.iter().filter_map(|&cell| self.pending(cell));
        let companions = self.products.iter().filter_map(|&cell| {
            let other = self.pending(cell)?;
            let is_open = spared != Some(other.outputs[0].cell)
                && other.op.as_product().is_some()
                && self.has_operands(other)
                && !self.is_spent(cell);
            // Gradients of weights have no epilogue, and the queries' product is like the keys'.
            let is_plain = || {
                other.is_of_weights()
                    || asked().any(|own| own.operands[0].1.cell == other.operands[0].1.cell)
            };
            (is_open && is_plain()).then_some(other)
        });
        for pending in asked().chain(companions) {
            if !group.iter().any(|other| Arc::ptr_eq(other, pending)) {
                group.push(pending.clone());
            }
        }
        for pending in group.iter_mut().filter(|pending| pending.is_in_fp8()) {
            *pending = self.with_casts(pending.outputs[0].cell).unwrap_or(pending.clone());
        }
        // One whose cast has failed is lost.
        group.retain(|pending| pending.outputs.iter().any(|own| self.pending(own.cell).is_some()));
        if group.len() < 2 || !self.launch_together(&group) {
            group.iter().for_each(|pending| self.launch_alone(pending));
        }
    }

    fn launch_alone(&mut self, Pending { name, op, operands, outputs, .. }: &Pending) {
        let launched = self.run_on(name, op.clone(), Stores::F32, operands);
        self.store_products(name, &launched, 0, outputs);
    }

    /// It does nothing if one of them cannot run, as the others must not fail with that one.
    fn launch_together(&mut self, group: &[Arc<Pending>]) -> bool {
        let products = group.iter().map(|pending| pending.op.as_product().cloned()).collect();
        let Some(op) = Option::map(products, Op::Products) else { return false };
        let operands = group.iter().flat_map(|pending| &pending.operands);
        let tensors = operands.map(|(role, value)| (*role, self.tensor(value, false))).collect();
        let (launched, mut first) = (self.run(op, Stores::F32, tensors, &[]), 0);
        for pending in group.iter().filter(|_| launched.is_ok()) {
            self.counts().add_op(pending.name, true);
            self.store_products(pending.name, &launched, first, &pending.outputs);
            first += pending.outputs.len();
        }
        launched.is_ok()
    }

    /// Stores the products that `expr` loads, and what a checkpoint has freed.
    pub(super) fn store_loads(&mut self, expr: &Expr) {
        expr.loads().for_each(|load| self.replay(*load.buffer));
        let loads = expr.loads().map(|load| *load.buffer);
        let waiting: Cells = loads.filter(|&cell| self.pending(cell).is_some()).collect();
        self.close_products(&waiting, None);
    }

    /// Gives `outputs` those of a launch, from its `first` on.
    pub(super) fn store_products(
        &mut self,
        name: &'static str,
        launched: &Result<Outputs, String>,
        first: usize,
        outputs: &[Value],
    ) {
        for (index, output) in (first..).zip(outputs) {
            if self.pending(output.cell).is_some() {
                let memory = self.memory_of(name, launched, index, output);
                self.values.cells[output.cell].recipe = None;
                self.values.store(output.cell, memory);
            }
        }
    }
}
