//! Launches our kernels. Under mixed precision, one with an f32 result waits for its first reader,
//! so that it can write the half type if that is a product.

use std::sync::Arc;

use bf16_kernels::expression::{Affine, Bound, Element};
use bf16_kernels::{Dtype, rotary_order};
use cubecl::server::Handle;
use smallvec::SmallVec;

use super::values::{CellId, Expr, Memory, Recipe, Value};
use super::{Engine, Operand, Output};
use crate::op::{Op, Role, Stores};
use crate::prepare::{Operands, Outputs, bare};

pub(super) type Named = SmallVec<[(Role, Value); 4]>;

/// A launch that waits. Each of its outputs has it as a recipe, and loads all its operands.
#[derive(Clone)]
pub(super) struct Call {
    name: &'static str,
    op: Op,
    operands: Named,
    /// An operand that the kernel is to compute: a pool's input, or a norm's `Gradient`.
    computed: Option<Expr>,
    /// Those that were dropped meanwhile have no cell.
    outputs: SmallVec<[Value; 3]>,
}

impl Call {
    pub(super) fn new(name: &'static str, op: Op, operands: Named, computed: Option<Expr>) -> Self {
        Self { name, op, operands, computed, outputs: SmallVec::new() }
    }

    /// The cell of the output whose type is still open.
    pub(super) fn first(&self) -> CellId {
        self.outputs[0].cell
    }

    fn loads(&self) -> impl Iterator<Item = CellId> {
        let computed = self.computed.iter().flat_map(|expr| expr.loads()).map(|load| *load.buffer);
        self.operands.iter().map(|(_, operand)| operand.cell).chain(computed)
    }
}

impl Engine {
    /// Launches `op`, and counts it under `name`. If it cannot, reading an output fails with why.
    /// An f32 output may be of a half result.
    pub fn launch(
        &mut self,
        name: &'static str,
        op: Op,
        operands: &[(Role, Operand)],
        outputs: &[Output],
    ) {
        self.operation(|this| {
            let mut values: Named =
                operands.iter().map(|&(role, operand)| (role, this.take(operand))).collect();
            this.launch_batch();
            if let Op::Attention(_) | Op::AttentionBackward { .. } = op {
                return this.attend(name, op, values, outputs);
            }
            let first = &outputs[0];
            if op.takes_epilogue() && !first.shape.contains(&0) {
                return this.multiply(name, op, values, outputs);
            }
            let half =
                this.half.filter(|_| first.element == Element::F32 && !first.shape.contains(&0));
            if let (Op::Norm { .. }, Some(half)) = (&op, half) {
                return this.normalize(name, op, values, half, outputs);
            }
            let gradient = match (&op, half) {
                (Op::NormBackward { .. }, Some(_)) => this.store_all_but_gradient(&mut values),
                _ => {
                    values.iter_mut().for_each(|(role, value)| this.store_as(*role, value));
                    this.sweep();
                    None
                }
            };
            if let Some(at) = half.and_then(|_| this.layout_if_it_waits(&op, &values, first)) {
                return this.defer_call(Call::new(name, op, values, gradient), vec![at], outputs);
            }
            // A lookup only moves elements, so it keeps the type in which they are stored.
            let stores = Stores::of(match op {
                Op::Gather { .. } => this.values.cells[operand(&values, Role::Table).cell].element,
                _ => first.element,
            });
            let launched = this.run_on(name, op, stores, &values);
            this.name_outputs(name, launched, outputs);
        });
    }

    /// Makes `value` an operand that a kernel can read as its `role`.
    pub(super) fn store_as(&mut self, role: Role, value: &mut Value) {
        if !role.takes_any_float() {
            self.widen(value);
        }
        self.store_for_kernel(value);
    }

    pub(super) fn run_on(
        &mut self,
        name: &'static str,
        op: Op,
        stores: Stores,
        operands: &[(Role, Value)],
    ) -> Result<Outputs, String> {
        let tensors =
            operands.iter().map(|(role, value)| (*role, self.tensor(value, op.overwrites(*role))));
        let tensors = tensors.collect();
        let launched = self.run(op, stores, tensors, &[]);
        self.counts().add_op(name, launched.is_ok());
        launched
    }

    /// Launches `op` on the `stored` operands, and on `computed` for the one they lack.
    pub(super) fn run_on_expression(
        &mut self,
        name: &'static str,
        op: &Op,
        stores: Stores,
        stored: &[(Role, Value)],
        computed: &Expr,
    ) -> Result<Outputs, String> {
        let (Bound { graph, buffers, words }, root) = (self.bound(computed), computed.root());
        let (op, role) = match *op {
            Op::Norm { centered, epsilon } => {
                (Op::NormOfExpression { centered, epsilon, graph, root }, Role::Input)
            }
            Op::NormBackward { centered, epsilon, gradients } => (
                Op::NormBackwardOfExpression { centered, epsilon, gradients, graph, root },
                Role::Gradient,
            ),
            Op::Resample { ref resample, .. } => (
                Op::Resample { resample: resample.clone(), input: Some((graph, root)) },
                Role::Input,
            ),
            _ => unreachable!("no other kernel computes an operand"),
        };
        self.run_with_buffers(name, op, stores, stored, (role, buffers), &words)
    }

    /// Launches `op` on the `stored` operands, and on the buffers of an expression under one name.
    pub(super) fn run_with_buffers(
        &mut self,
        name: &'static str,
        op: Op,
        stores: Stores,
        stored: &[(Role, Value)],
        buffers: (Role, Vec<Handle>),
        words: &[u32],
    ) -> Result<Outputs, String> {
        let tensors = self.with_buffers(stored, buffers);
        let launched = self.run(op, stores, tensors, words);
        self.counts().add_op(name, launched.is_ok());
        launched
    }

    pub(super) fn with_buffers(
        &mut self,
        stored: &[(Role, Value)],
        (role, buffers): (Role, Vec<Handle>),
    ) -> Operands {
        let buffers = bare::<Vec<_>>(buffers).into_iter().map(|buffer| (role, buffer));
        let stored = stored.iter().map(|(role, value)| (*role, self.tensor(value, false)));
        stored.chain(buffers).collect()
    }

    pub(super) fn name_outputs(
        &mut self,
        name: &'static str,
        launched: Result<Outputs, String>,
        outputs: &[Output],
    ) {
        let tensors = match launched {
            Ok(tensors) => tensors,
            Err(cause) => return outputs.iter().for_each(|output| self.lose(name, output, &cause)),
        };
        assert_eq!(tensors.len(), outputs.len(), "the outputs of {name}");
        for (tensor, output) in tensors.into_iter().zip(outputs) {
            assert_eq!(tensor.shape(), &output.shape[..], "an output of {name}");
            let value = self.value_of(tensor);
            self.values.name(output.id, Value { element: output.element, ..value });
        }
    }

    /// Where the f32 form of the `first` output will lie, if `op` can write either type.
    fn layout_if_it_waits(&self, op: &Op, operands: &Named, first: &Output) -> Option<Affine> {
        let is_wide =
            |role| self.values.cells[operand(operands, role).cell].element == Element::F32;
        match op {
            Op::Rotary { .. } => {
                let x = operand(operands, Role::Input);
                let order = rotary_order(&x.at.unsigned(&x.shape));
                return Some(Affine::for_tensor(&first.shape, order.into_iter(), Element::F32));
            }
            Op::Softmax { .. } | Op::SoftmaxBackward { .. } | Op::NormBackward { .. } => true,
            Op::Gather { .. } => is_wide(Role::Table),
            // No product made f32 logits, so none reads their gradient.
            Op::CrossEntropyBackward(_) => !is_wide(Role::Input),
            _ => false,
        }
        .then(|| Affine::row_major(&first.shape))
    }

    /// Gives `call` its `outputs`. The first will lie at `layouts`, and any others are row-major.
    pub(super) fn defer_call(&mut self, mut call: Call, layouts: Vec<Affine>, outputs: &[Output]) {
        let mut layouts = layouts.into_iter();
        let value = |Output { id, shape, element }: &Output| {
            let at = layouts.next().unwrap_or_else(|| Affine::row_major(shape));
            let cell = self.values.new_cell(*element, at.span(shape), None);
            self.values.add_loads(cell, call.loads());
            let value = self.values.view(cell, shape, at);
            self.values.name(*id, value.clone());
            value
        };
        call.outputs = outputs.iter().map(value).collect();
        let call = Arc::new(call);
        for output in &call.outputs {
            self.values.defer(output.cell, Recipe::Kernel(call.clone()));
        }
    }

    /// Has the norm's backward pass that is to make `gradient` add `addend` to it, if it can.
    pub(super) fn add_in_kernel(&mut self, gradient: &Value, addend: &Value) -> bool {
        let Some(call) = self.call_of(gradient.cell) else { return false };
        let is_stored_wide = |value: &Value| {
            let cell = &self.values.cells[value.cell];
            cell.memory.is_some() && cell.element == Element::F32
        };
        let first = &call.outputs[0];
        let applies = matches!(call.op, Op::NormBackward { .. })
            && (first.cell, &first.shape, &first.at)
                == (gradient.cell, &gradient.shape, &gradient.at)
            && self.is_private(gradient)
            && call.operands.iter().all(|(role, _)| *role != Role::Addend)
            && is_stored_wide(operand(&call.operands, Role::Input))
            && is_stored_wide(addend);
        if applies {
            let (mut call, mut addend) = (Call::clone(&call), addend.clone());
            self.store_for_kernel(&mut addend);
            let (load, waiting) = (addend.cell, self.waiting_outputs(&call));
            call.operands.push((Role::Addend, addend));
            let call = Arc::new(call);
            for cell in waiting {
                self.values.add_loads(cell, [load]);
                self.values.cells[cell].recipe = Some(Recipe::Kernel(call.clone()));
            }
        }
        applies
    }

    /// Closes a cell that a reduction is to read. A norm's gradient that is still wanted after that
    /// is that of a broadcast sum, whose other term is most likely of a product.
    pub(super) fn close_for_sum(&mut self, cell: CellId) {
        let is_of_norm =
            |call: &Arc<Call>| matches!(call.op, Op::NormBackward { .. }) && call.first() == cell;
        match self.call_of(cell).filter(is_of_norm) {
            Some(call) if !self.values.cells[cell].is_given_up() => {
                self.close_call(&call, self.half)
            }
            _ => self.close(cell),
        }
    }

    pub(super) fn call_of(&self, cell: CellId) -> Option<Arc<Call>> {
        let Some(Recipe::Kernel(call)) = &self.values.cells[cell].recipe else { return None };
        Some(call.clone())
    }

    /// Launches `call`. With `half`, which only the reader of its first output may ask for, that
    /// output gets a twin. If it is still wanted in f32, it is stored too or it keeps its recipe.
    pub(super) fn close_call(&mut self, call: &Call, half: Option<Dtype>) {
        let (first, mut waiting) = (&call.outputs[0], self.waiting_outputs(call));
        let is_wanted = || !self.values.cells[first.cell].is_given_up();
        let mut stores = match half {
            None => Stores::F32,
            Some(_) if is_wanted() && call.op.writes_copies() => {
                Stores { copy: half, ..Stores::F32 }
            }
            Some(dtype) => Stores { dtype, ..Stores::F32 },
        };
        if stores.dtype != Dtype::F32 && is_wanted() {
            waiting.retain(|cell| *cell != first.cell);
        }
        let is_of_norm = matches!(call.op, Op::NormBackward { .. });
        let (repeated, beta) =
            is_of_norm.then(|| self.awaited_output(&call.operands)).flatten().unzip();
        let mut operands = call.operands.clone();
        operands.extend(beta.flatten().map(|beta| (Role::Bias, beta)));
        stores.repeated = repeated.as_ref().map(|output| Stores::of(output.element).dtype);
        // Without these readers, an operand that nothing else needs can be written over.
        call.loads().for_each(|cell| self.values.hold(cell));
        for &cell in &waiting {
            self.values.cells[cell].recipe = None;
            self.values.drop_loads(cell);
        }
        let mut launched = match &call.computed {
            Some(expr) => self.run_on_expression(call.name, &call.op, stores, &operands, expr),
            None => self.run_on(call.name, call.op.clone(), stores, &operands),
        };
        call.loads().for_each(|cell| self.values.release(cell));

        for (index, output) in call.outputs.iter().enumerate() {
            if waiting.contains(&output.cell) && (index > 0 || stores.dtype == Dtype::F32) {
                let memory = self.memory_of(call.name, &launched, index, output);
                self.values.store(output.cell, memory);
            }
        }
        if let Some(output) = repeated.filter(|output| self.values.cells.contains_key(output.cell))
        {
            let memory = self.memory_of(call.name, &launched, call.outputs.len(), &output);
            self.values.cells[output.cell].recipe = None;
            self.values.store(output.cell, memory);
        }
        if let Some(half) = half {
            let twin = match &mut launched {
                Ok(tensors) => {
                    let index = if stores.copy.is_some() { tensors.len() - 1 } else { 0 };
                    self.value_of(tensors.swap_remove(index))
                }
                Err(cause) => self.lost_value(call.name, &first.shape, Element::Float(half), cause),
            };
            self.link(first, &twin);
        }
    }

    fn waiting_outputs(&self, call: &Call) -> SmallVec<[CellId; 3]> {
        let waits =
            |&cell: &CellId| self.values.cells.get(cell).is_some_and(|cell| cell.memory.is_none());
        call.outputs.iter().map(|output| output.cell).filter(waits).collect()
    }

    /// The memory of output `index` of a launch, which must lie as `expected` does.
    pub(super) fn memory_of(
        &mut self,
        name: &'static str,
        launched: &Result<Outputs, String>,
        index: usize,
        expected: &Value,
    ) -> Memory {
        let Value { shape, at, element, .. } = expected;
        let (handle, _, strides, stored) = match launched {
            Ok(tensors) => tensors[index].clone().into_parts(),
            Err(cause) => return self.lost(name, at.span(shape), *element, cause),
        };
        let actual = Affine::new(0, shape, strides.iter().map(|&stride| stride as isize));
        assert_eq!((&actual, stored), (at, *element), "an output of {name}");
        Memory::of(handle, stored)
    }
}

pub(super) fn operand(operands: &Named, role: Role) -> &Value {
    &operands.iter().find(|operand| operand.0 == role).expect("an operand of that name").1
}
