//! Between the engine's values and plain tensors, which kernels and other crates take and give.

use bf16_kernels::View;
use bf16_kernels::expression::{Affine, Element, bytes_for};

use super::values::{Id, Memory, Value};
use super::{Engine, Operand, Output};
use crate::op::Tensor;

/// The widest access of our kernels, and the alignment that Hopper's copy engine needs.
const VECTOR_BYTES: usize = 16;

/// What another crate will do with a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Run its own kernels, which take any strides that are not negative.
    Kernel,
    /// Copy it out, which needs row-major memory.
    Copy,
}

impl Engine {
    /// Takes a stored tensor as the value of `id`.
    pub fn import(&mut self, id: Id, tensor: Tensor) {
        self.operation(|this| {
            let value = this.value_of(tensor);
            if this.tracer().is_some() {
                let upload = this.memory(value.cell).handle.clone();
                this.tracing.iter_mut().for_each(|tracing| tracing.keep(&upload));
            }
            if this.values.cells[value.cell].bytes() >= super::memory::LARGE {
                this.sweep();
            }
            this.values.name(id, value);
        });
    }

    /// The same for a tensor in another stream's memory, which is copied into the device's own.
    pub fn import_copy(&mut self, id: Id, tensor: Tensor) {
        self.operation(|this| {
            this.sweep();
            let staged = this.value_of(tensor);
            let element = this.values.cells[staged.cell].element;
            let at = Affine::for_tensor(&staged.shape, 0..staged.shape.len(), element);
            let value = this.copied(&staged, at);
            this.values.name(id, value);
        });
    }

    /// Computes `operand` now, and gives it the name `id`.
    pub fn keep_stored(&mut self, operand: Operand, id: Id) {
        self.operation(|this| {
            let mut value = this.take(operand);
            this.store(&mut value);
            this.values.name(id, value);
        });
    }

    /// A tensor whose elements may be anything.
    pub fn allocate(&mut self, output: &Output) {
        self.operation(|this| {
            let value = this.uninitialised(&output.shape, output.element);
            this.values.name(output.id, value);
        });
    }

    /// Stored tensors for another crate, which may write over one that nothing else holds. All
    /// that they depend on has been submitted.
    pub fn export(&mut self, operands: &[Operand], access: Access) -> Vec<Tensor> {
        let tensors: Vec<_> = self.operation(|this| {
            let mut values: Vec<_> = operands.iter().map(|&operand| this.take(operand)).collect();
            this.launch_batch();
            let alignment = this.queue.client.properties().memory.alignment as usize;
            for value in &mut values {
                this.widen(value);
                this.store_aligned(value, alignment);
                let dense = Affine::row_major(&value.shape);
                if access == Access::Copy && value.at.strides != dense.strides {
                    *value = this.copied(value, dense);
                }
            }
            this.sweep();
            values.iter().map(|value| this.trimmed(value, alignment)).collect()
        });
        self.queue.drain();
        tensors.iter().for_each(|tensor| self.keep_on_tapes(tensor));
        tensors
    }

    /// Runs another crate's `work`, and says so if that takes long.
    pub fn run_stock<T>(&mut self, name: &str, work: impl FnOnce() -> T) -> T {
        self.counts().add_stock(name);
        self.queue.drain();
        let _wait =
            self.queue.patience.waiting_for(format!("stock Burn to compile and tune {name}"));
        work()
    }

    pub(super) fn value_of(&mut self, tensor: Tensor) -> Value {
        let (handle, shape, strides, element) = tensor.into_parts();
        assert!(handle.service == self.queue.client.service_id(), "a tensor of another device");
        let at = Affine::new(0, &shape, strides.iter().map(|&stride| stride as isize));
        let cell =
            self.values.new_cell(element, at.span(&shape), Some(Memory::of(handle, element)));
        self.values.view(cell, &shape, at)
    }

    pub(super) fn uninitialised(&mut self, shape: &[usize], element: Element) -> Value {
        self.uninitialised_at(shape, element, Affine::for_tensor(shape, 0..shape.len(), element))
    }

    pub(super) fn uninitialised_at(
        &mut self,
        shape: &[usize],
        element: Element,
        at: Affine,
    ) -> Value {
        let len = at.span(shape);
        let handle = self.queue.client.empty(bytes_for(len, element));
        let cell = self.values.new_cell(element, len, Some(Memory { handle, start: 0 }));
        self.values.view(cell, shape, at)
    }

    /// Makes `value` one that our kernels can read in place.
    pub(super) fn store_for_kernel(&mut self, value: &mut Value) {
        let client = &self.queue.client;
        let alignment = match (client.name(), self.values.cells[value.cell].element) {
            ("cuda", Element::Float(_)) => VECTOR_BYTES,
            ("cuda", _) => 1,
            _ => client.properties().memory.alignment as usize,
        };
        self.store_aligned(value, alignment);
    }

    /// Stores `value`, or a copy with no negative stride that starts at a multiple of `alignment`.
    fn store_aligned(&mut self, value: &mut Value, alignment: usize) {
        self.store(value);
        let cell = &self.values.cells[value.cell];
        let start = cell.memory.as_ref().expect("it is stored").start + value.at.offset;
        if !(start as usize * cell.element.size()).is_multiple_of(alignment)
            || value.at.strides.iter().any(|&stride| stride < 0)
        {
            *value = self.compacted(value);
        }
    }

    /// A stored value as a tensor. If `overwrites`, it is its buffer's only owner wherever it can be.
    pub(super) fn tensor(&mut self, value: &Value, overwrites: bool) -> Tensor {
        self.replay(value.cell);
        let is_free = overwrites
            && self.values.cells[value.cell].is_given_up()
            && self.evict_readers(value.cell, None);
        let cell = &mut self.values.cells[value.cell];
        let memory = if is_free { cell.memory.take() } else { cell.memory.clone() };
        let Memory { handle, start } = memory.expect("it is stored");
        let handle =
            handle.offset_start((start + value.at.offset) as u64 * cell.element.size() as u64);
        // SAFETY: a value's elements lie inside its cell.
        unsafe {
            View::new(handle, value.shape[..].into(), value.at.unsigned(&value.shape), cell.element)
        }
    }

    /// The same, with a handle that ends where the tensor does, as transfers send all of a handle.
    fn trimmed(&mut self, value: &Value, alignment: usize) -> Tensor {
        let (mut handle, shape, strides, element) = self.tensor(value, false).into_parts();
        let rows = shape.iter().zip(&strides[..]).map(|(size, stride)| size * stride);
        let len = rows.fold(value.at.span(&shape), usize::max).max(1);
        let bytes = (len * element.size()).next_multiple_of(alignment) as u64;
        handle = match handle.size_in_used().saturating_sub(bytes) {
            0 => handle,
            spare => handle.offset_end(spare),
        };
        // SAFETY: the handle still holds the tensor's span.
        unsafe { View::new(handle, shape, strides, element) }
    }
}
