//! The tensors that a captured step leaves for the next, and where they lie.
//!
//! Each step makes them anew, in the same order. So they are known by their place in that order, and
//! a replay writes over the buffers of the latest ones.

use bf16_kernels::expression::{Affine, Element, Sizes};
use cubecl::server::BufferBinding;
use cubecl_runtime::memory_management::ManagedMemoryId;
use foldhash::{HashMap, HashSet};

use super::Engine;
use super::values::{Cell, CellId, Id};
use crate::capture::{Refusal, refusals};

/// All that a step's launches can tell about its state, but the addresses.
#[derive(Clone, PartialEq)]
pub(super) struct Layout {
    pub(super) tensors: Vec<TensorLayout>,
    /// Of each buffer, in bytes.
    pub(super) sizes: Vec<u64>,
}

#[derive(Clone, PartialEq)]
pub(super) struct TensorLayout {
    shape: Sizes,
    at: Affine,
    pub(super) cell: CellLayout,
    pub(super) twin: Option<CellLayout>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct CellLayout {
    pub(super) buffer: usize,
    start: isize,
    element: Element,
    /// How many tensors view it, and whether no other cell has its buffer. A replay must not change
    /// what the program has taken from the state since.
    holders: (u32, bool),
}

impl TensorLayout {
    /// Whether it would be the same, were it in the other's buffer.
    pub(super) fn lies_as(&self, other: &Self) -> bool {
        let cell = CellLayout { buffer: other.cell.buffer, ..self.cell };
        (&self.shape, &self.at, cell) == (&other.shape, &other.at, other.cell)
    }
}

/// A buffer that a cell has, or a tensor's view of it. A slice that is replaced by the next keeps its buffer.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct BufferUse {
    pub(super) buffer: ManagedMemoryId,
    view: Option<(isize, Sizes, Affine)>,
}

pub(super) struct State {
    pub(super) layout: Layout,
    pub(super) buffers: Vec<BufferBinding>,
    pub(super) cells: Vec<CellId>,
}

impl Engine {
    /// Stores the tensors `ids`, and leaves no recipe that reads them.
    pub(super) fn settle_state(&mut self, ids: &[Id]) -> Result<(), Refusal> {
        self.operation(|this| this.launch_batch());
        for &id in ids {
            let cell = self.values.get(id).ok_or(refusals::UNKNOWN_TYPE)?.cell;
            let twin = self.values.cells[cell].twin.as_ref().map(|twin| twin.cell);
            let twin = twin.filter(|&twin| self.values.cells[twin].memory.is_some());
            self.operation(|this| {
                if twin.is_none() {
                    this.values.set_twin(cell, None);
                }
                this.values.keep(cell);
                this.close(cell);
                this.compute(cell, super::compute::Siblings::None);
                for cell in [cell].into_iter().chain(twin) {
                    this.evict_readers(cell, None);
                }
            });
            self.values.cells[cell].room = None;
        }
        Ok(())
    }

    /// Says that a real step has left `state`, and so which of its twins the step keeps up.
    pub fn end_step(&mut self, state: &[Id]) {
        if self.settle_state(state).is_ok() {
            for &id in state {
                let cell = self.values.get(id).expect("it is settled").cell;
                self.values.cells[cell].twin.iter_mut().for_each(|twin| twin.is_of_state = true);
            }
        }
    }

    /// Drops the twins that the program's own products have given to `state` since its step.
    pub(super) fn forget_later_twins(&mut self, state: &[Id]) {
        for &id in state {
            let is_later = |cell: &CellId| {
                self.values.cells[*cell].twin.as_ref().is_some_and(|twin| !twin.is_of_state)
            };
            if let Some(cell) = self.values.get(id).map(|value| value.cell).filter(is_later) {
                self.values.set_twin(cell, None);
            }
        }
    }

    /// The tensors must be settled.
    pub(super) fn state(&self, ids: &[Id]) -> State {
        let (mut buffers, mut cells) = (Vec::<BufferBinding>::new(), Vec::new());
        let mut known = HashMap::<ManagedMemoryId, usize>::default();
        let mut of_cell = |id: CellId| {
            let (cell, memory) = (&self.values.cells[id], self.memory(id));
            let holders = (cell.names(), memory.handle.can_mut());
            let buffer = *known.entry(memory.handle.memory.descriptor().id).or_insert_with(|| {
                buffers.push(memory.handle.clone().binding());
                buffers.len() - 1
            });
            CellLayout { buffer, start: memory.start, element: cell.element, holders }
        };
        let tensor = |&id: &Id| {
            let value = self.values.get(id).expect("it is settled");
            cells.push(value.cell);
            TensorLayout {
                shape: value.shape.clone(),
                at: value.at.clone(),
                cell: of_cell(value.cell),
                twin: self.values.cells[value.cell].twin.as_ref().map(|twin| of_cell(twin.cell)),
            }
        };
        let tensors = ids.iter().map(tensor).collect();
        let sizes = buffers.iter().map(|buffer| buffer.size).collect();
        State { layout: Layout { tensors, sizes }, buffers, cells }
    }

    pub(super) fn uses_of(&self, buffers: HashSet<ManagedMemoryId>) -> HashSet<BufferUse> {
        if buffers.is_empty() {
            return HashSet::default();
        }
        let inside = |cell: &Cell| {
            let memory = cell.memory.as_ref()?;
            Some((memory.handle.memory.descriptor().id, memory.start))
                .filter(|(buffer, _)| buffers.contains(buffer))
        };
        let of_cells = self
            .values
            .cells
            .values()
            .filter_map(inside)
            .map(|(buffer, _)| BufferUse { buffer, view: None });
        let of_tensors = self.values.named().filter_map(|(_, value)| {
            let (buffer, start) = inside(&self.values.cells[value.cell])?;
            Some(BufferUse { buffer, view: Some((start, value.shape.clone(), value.at.clone())) })
        });
        of_cells.chain(of_tensors).collect()
    }

    /// The oldest tensor that lies in `buffer`.
    pub(super) fn tensor_in(&self, buffer: ManagedMemoryId) -> Option<Id> {
        let memory = |cell: CellId| self.values.cells[cell].memory.as_ref();
        let is_inside = |cell| {
            memory(cell).is_some_and(|memory| memory.handle.memory.descriptor().id == buffer)
        };
        self.values.named().filter(|(_, value)| is_inside(value.cell)).map(|(id, _)| id).min()
    }
}
