//! A tensor that `cat` extends again and again, as a cache of keys is, grows in place.
//!
//! Its buffer has room along that dimension. The longer tensor shares the buffer with the shorter
//! one and takes over the room, so the shorter one keeps its elements and can be extended only by
//! a copy.

use bf16_kernels::expression::{Affine, Element, Sizes};

use super::Engine;
use super::operands::Rounding;
use super::values::Value;

/// Marks a cell as the result of a `cat`.
pub(super) struct Room {
    /// The tensor that fills the cell, and the dimension along which it was joined.
    shape: Sizes,
    at: Affine,
    dim: usize,
    /// Indices along `dim` that the buffer has past that tensor's.
    spare: usize,
}

impl Room {
    /// Whether `base` is the cell's tensor, but for any indices that a sliding window has dropped.
    fn follows(&self, base: &Value) -> bool {
        let end = |shape: &[usize], at: &Affine| {
            at.offset + shape[self.dim] as isize * at.strides[self.dim]
        };
        let is_alike = |dim| dim == self.dim || base.shape[dim] == self.shape[dim];
        base.at.strides == self.at.strides
            && (0..self.shape.len()).all(is_alike)
            && end(&base.shape, &base.at) == end(&self.shape, &self.at)
    }
}

impl Engine {
    /// `base` and then `tail` along `dim`, if `base` looks like a cache.
    pub(super) fn appended(&mut self, base: &Value, tail: &Value, dim: usize) -> Option<Value> {
        let room = self.values.cells[base.cell].room.as_ref()?;
        // A gap in the innermost dimension would make readers copy it.
        let is_cache = room.dim == dim
            && (1..=base.shape[dim] / 2).contains(&tail.shape[dim])
            && base.at.strides[dim] > 1;
        if !is_cache {
            return None;
        }
        self.close(tail.cell);
        let element = self.common_half([base, tail]).unwrap_or(base.element);
        // Or else a product would round the whole for each token.
        let twin = self.in_twin(base).filter(|_| element == Element::F32);
        twin.iter().for_each(|twin| self.values.keep(twin.cell));
        let whole = self.extended(base, tail, dim, element);
        if let Some(twin) = twin {
            let twin = self.extended(&twin, tail, dim, twin.element);
            self.link(&whole, &twin);
        }
        self.values.cells[whole.cell].is_assigned = true;
        Some(whole)
    }

    pub(super) fn set_room(&mut self, whole: &Value, dim: usize, spare: usize) {
        let room = Room { shape: whole.shape.clone(), at: whole.at.clone(), dim, spare };
        self.values.cells[whole.cell].room = Some(Box::new(room));
    }

    fn extended(&mut self, base: &Value, tail: &Value, dim: usize, element: Element) -> Value {
        let mut shape = base.shape.clone();
        shape[dim] += tail.shape[dim];
        let cell = &mut self.values.cells[base.cell];
        let fits = |room: &&mut Box<Room>| {
            room.spare >= tail.shape[dim] && room.follows(base) && cell.element == element
        };
        let (whole, spare) = match cell.room.as_mut().filter(fits) {
            Some(room) => {
                let spare = std::mem::take(&mut room.spare) - tail.shape[dim];
                let (len, memory) =
                    (base.at.offset as usize + base.at.span(&shape), cell.memory.clone());
                let cell = self.values.new_cell(element, len, memory);
                (self.values.view(cell, &shape, base.at.clone()), spare)
            }
            None => self.moved(base, &shape, dim, element),
        };
        let mut region = whole.at.clone();
        region.offset += base.shape[dim] as isize * region.strides[dim];
        let region = Affine::new(region.offset, &tail.shape, region.strides);
        let expr = self.one(tail, Rounding::Always);
        self.write_into(&expr, whole.cell, &region);
        self.set_room(&whole, dim, spare);
        Value { element: base.element, ..whole }
    }

    /// A new tensor of `shape` that starts with `base`, and the room after it.
    fn moved(
        &mut self,
        base: &Value,
        shape: &[usize],
        dim: usize,
        element: Element,
    ) -> (Value, usize) {
        // A plain copy is the kernel that every later move will need.
        let base = &mut base.clone();
        self.store(base);
        self.sweep();
        let (mut capacity, spare) = (shape.to_vec(), shape[dim] / 4 + 8);
        capacity[dim] += spare;
        let at = Affine::for_tensor(&capacity, base.at.order().into_iter(), element);
        let cell = self.uninitialised_at(&capacity, element, at.clone()).cell;
        self.values.cells[cell].len = at.span(shape);
        let expr = self.one(base, Rounding::Always);
        self.write_into(&expr, cell, &at);
        (self.values.view(cell, shape, at), spare)
    }
}
