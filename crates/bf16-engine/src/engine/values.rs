//! The engine's books: each tensor is a view of a cell, and a cell is stored or is still a recipe.
//!
//! A recipe never changes, so a value is the same however late it is computed. It loads only stored
//! cells, products of those and what a checkpoint has freed, so no long chain of waiting cells can form.

use std::ops::Range;
use std::sync::Arc;

use bf16_kernels::expression::{Affine, Element, Sizes};
use cubecl::server::Handle;
use cubecl_environment::stream::StreamId;
use foldhash::HashMap;
use slotmap::{SlotMap, new_key_type};
use smallvec::SmallVec;

use super::append::Room;
use super::kernels::{Call, Named};
use super::products::Pending;
use super::recompute::Tape;
use super::twins::Twin;

/// The name that the caller gave a tensor.
pub type Id = u64;

new_key_type! { pub(super) struct CellId; }

pub(super) type Expr = bf16_kernels::expression::Expr<CellId>;

/// A tensor: a shape, and where each element lies in a cell.
#[derive(Clone, Debug)]
pub(super) struct Value {
    pub(super) cell: CellId,
    pub(super) shape: Sizes,
    pub(super) at: Affine,
    /// The type that the program sees. Where that is f32, a half cell may hold the elements exactly.
    pub(super) element: Element,
}

impl Value {
    pub(super) fn len(&self) -> usize {
        self.shape.iter().product()
    }
}

/// A buffer, and the element of it at which a cell starts.
#[derive(Clone)]
pub(super) struct Memory {
    pub(super) handle: Handle,
    pub(super) start: isize,
}

impl Memory {
    /// That of a cell which starts where `handle` does.
    pub(super) fn of(mut handle: Handle, element: Element) -> Self {
        let start = handle.offset_start.take().unwrap_or(0) as usize / element.size();
        Self { handle, start: start as isize }
    }
}

/// How a cell's elements will be made. Its layout is settled before they are.
pub(super) enum Recipe {
    Expr(Formula),
    /// A sum of gradients, to which more may be added.
    Pieces(Pieces),
    /// A tensor with some of its elements replaced, in place if nothing else holds it by then.
    Assign(Assignment),
    /// An output of the optimizer's next launch.
    Step,
    /// An output of a kernel that waits to hear which type its first reader wants.
    Kernel(Arc<Call>),
    /// An output of a matrix product, which waits to hear whether it has an epilogue.
    Product(Arc<Pending>),
    /// It was stored, and a checkpoint has freed it.
    Replay(Arc<Tape>),
}

pub(super) struct Formula {
    pub(super) expr: Expr,
    /// Where the expression's elements lie in the cell.
    pub(super) at: Affine,
    /// For a uniform draw, the least and the greatest value that it may be rounded to.
    pub(super) limits: Option<[f32; 2]>,
}

pub(super) struct Pieces {
    pub(super) shape: Sizes,
    pub(super) at: Affine,
    /// The f32 sum of earlier terms, in a cell that nothing else knows.
    pub(super) total: Option<CellId>,
    pub(super) terms: Vec<Piece>,
    /// What the terms load, in bytes.
    pub(super) held: usize,
    /// The thread whose backward pass may add more. Every device hears of every thread's pass.
    pub(super) thread: StreamId,
}

/// An expression, and its place in a larger tensor that is otherwise zero.
pub(super) struct Piece {
    pub(super) ranges: SmallVec<[Range<usize>; 4]>,
    pub(super) expr: Expr,
}

pub(super) struct Assignment {
    pub(super) base: Value,
    pub(super) at: Affine,
    /// Where the new elements go.
    pub(super) region: Affine,
    pub(super) value: Expr,
}

pub(super) struct Cell {
    pub(super) element: Element,
    /// Elements from its first to its last.
    pub(super) len: usize,
    pub(super) memory: Option<Memory>,
    pub(super) recipe: Option<Recipe>,
    /// The cells that its recipe loads, and the cells whose recipes load it.
    pub(super) loads: SmallVec<[CellId; 4]>,
    pub(super) readers: SmallVec<[CellId; 2]>,
    /// It holds that cell for as long as it can be asked for itself.
    pub(super) twin: Option<Twin>,
    pub(super) room: Option<Box<Room>>,
    /// Whether it was made by replacing some elements of a tensor, as a cache is.
    pub(super) is_assigned: bool,
    /// Whether a channel norm has read it, whose backward pass keeps it.
    pub(super) is_normalized: bool,
    /// Whether its readers in the forward pass get a copy, so that it takes no memory until the backward one.
    pub(super) is_transient: bool,
    /// The operands of the norm whose rounded output it is, if it is transient, and the statistics.
    pub(super) norm: Option<Box<Named>>,
    /// Whether it waited when its checkpoint ended. Then a `sync` does not store it.
    pub(super) is_dormant: bool,
    /// How many tensors view it, and the exclusive or of their ids, which names the last one.
    names: (u32, Id),
    /// By operations that are under way.
    holds: u32,
    /// How many times an operation has read it, at most once between two launches; and when last.
    pub(super) uses: (u32, u64),
    /// Cells are numbered in the order of their making.
    pub(super) serial: u64,
    is_suspect: bool,
}

impl Cell {
    /// Whether a tensor or an operation can still ask for it.
    pub(super) fn is_named(&self) -> bool {
        self.names.0 + self.holds > 0
    }

    /// How many tensors view it.
    pub(super) fn names(&self) -> u32 {
        self.names.0
    }

    /// Whether it is an expression that has not been stored.
    pub(super) fn is_expression(&self) -> bool {
        self.memory.is_none() && matches!(self.recipe, Some(Recipe::Expr(_)))
    }

    pub(super) fn is_held(&self) -> bool {
        self.holds > 0
    }

    /// Whether only the operation under way has it.
    pub(super) fn is_given_up(&self) -> bool {
        (self.names.0, self.holds) == (0, 1)
    }

    /// Whether one tensor has it, beside the operation under way.
    pub(super) fn has_one_other_holder(&self) -> bool {
        (self.names.0, self.holds) == (1, 1)
    }

    /// The one tensor that has it, if that is all.
    pub(super) fn only_name(&self) -> Option<Id> {
        ((self.names.0, self.holds) == (1, 0)).then_some(self.names.1)
    }

    /// The memory that it takes, or would.
    pub(super) fn bytes(&self) -> usize {
        let stored = self.memory.as_ref().map(|memory| memory.handle.size() as usize);
        stored.unwrap_or(self.len * self.element.size())
    }
}

#[derive(Default)]
pub(super) struct Values {
    pub(super) cells: SlotMap<CellId, Cell>,
    names: HashMap<Id, Value>,
    /// The cells that the operation under way holds.
    held: Vec<CellId>,
    /// Every cell that has a recipe, oldest first, among some that no longer do.
    waiting: Vec<CellId>,
    /// Cells that may keep more memory alive than they need, among some that are gone.
    suspects: Vec<CellId>,
    pub(super) next_serial: u64,
}

impl Values {
    /// A cell that the operation under way holds.
    pub(super) fn new_cell(
        &mut self,
        element: Element,
        len: usize,
        memory: Option<Memory>,
    ) -> CellId {
        self.next_serial += 1;
        let cell = self.cells.insert(Cell {
            element,
            len,
            memory,
            recipe: None,
            loads: SmallVec::new(),
            readers: SmallVec::new(),
            twin: None,
            room: None,
            is_assigned: false,
            is_normalized: false,
            is_transient: false,
            norm: None,
            is_dormant: false,
            names: (0, 0),
            holds: 1,
            uses: (0, 0),
            serial: self.next_serial - 1,
            is_suspect: false,
        });
        self.held.push(cell);
        cell
    }

    /// Gives a new cell its recipe. The caller says what it loads, with [`Self::add_loads`].
    pub(super) fn defer(&mut self, cell: CellId, recipe: Recipe) {
        self.cells[cell].recipe = Some(recipe);
        pruned_push(&mut self.waiting, cell, |&cell| {
            self.cells.get(cell).is_some_and(|cell| cell.memory.is_none())
        });
        self.suspect(cell);
    }

    pub(super) fn add_loads(&mut self, cell: CellId, loads: impl IntoIterator<Item = CellId>) {
        for load in loads {
            if !self.cells[load].readers.iter().rev().any(|&reader| reader == cell) {
                self.cells[load].readers.push(cell);
                self.cells[cell].loads.push(load);
            }
        }
    }

    /// Forgets what a cell's recipe loaded, which frees what nothing else has.
    pub(super) fn drop_loads(&mut self, cell: CellId) {
        for load in std::mem::take(&mut self.cells[cell].loads) {
            let readers = &mut self.cells[load].readers;
            readers.remove(readers.iter().rposition(|&reader| reader == cell).expect("a reader"));
            self.review(load);
        }
    }

    /// Makes `loads` all that a cell's recipe loads.
    pub(super) fn replace_loads(
        &mut self,
        cell: CellId,
        loads: impl Iterator<Item = CellId> + Clone,
    ) {
        loads.clone().for_each(|load| self.hold(load));
        self.drop_loads(cell);
        self.add_loads(cell, loads.clone());
        loads.for_each(|load| self.release(load));
    }

    /// Gives a waiting cell its memory.
    pub(super) fn store(&mut self, cell: CellId, memory: Memory) {
        self.cells[cell].memory = Some(memory);
        self.drop_loads(cell);
    }

    /// A view of `cell`, in the type that it stores.
    pub(super) fn view(&self, cell: CellId, shape: &[usize], at: Affine) -> Value {
        Value { cell, shape: shape.into(), at, element: self.cells[cell].element }
    }

    /// Whether `value` is f32, and its cell has a half type.
    pub(super) fn is_narrow(&self, value: &Value) -> bool {
        value.element == Element::F32 && self.cells[value.cell].element != Element::F32
    }

    /// Replaces the twin of `cell`.
    pub(super) fn set_twin(&mut self, cell: CellId, twin: Option<Twin>) {
        twin.iter().for_each(|twin| self.hold(twin.cell));
        if let Some(old) = std::mem::replace(&mut self.cells[cell].twin, twin) {
            self.release(old.cell);
        }
    }

    pub(super) fn named(&self) -> impl Iterator<Item = (Id, &Value)> {
        self.names.iter().map(|(&id, value)| (id, value))
    }

    pub(super) fn get(&self, id: Id) -> Option<&Value> {
        self.names.get(&id)
    }

    pub(super) fn name(&mut self, id: Id, value: Value) {
        let names = &mut self.cells[value.cell].names;
        *names = (names.0 + 1, names.1 ^ id);
        if let Some(old) = self.names.insert(id, value) {
            self.unname(id, old.cell);
        }
    }

    pub(super) fn free(&mut self, id: Id) -> bool {
        self.names.remove(&id).map(|value| self.unname(id, value.cell)).is_some()
    }

    fn unname(&mut self, id: Id, cell: CellId) {
        let names = &mut self.cells[cell].names;
        *names = (names.0 - 1, names.1 ^ id);
        self.review(cell);
    }

    /// The value of `id`, held until the operation ends. The name is freed if this is its last use.
    pub(super) fn take(&mut self, id: Id, is_last: bool) -> Value {
        let value =
            self.names.get(&id).unwrap_or_else(|| panic!("tensor {id} does not exist")).clone();
        self.keep(value.cell);
        if is_last {
            self.free(id);
        }
        value
    }

    /// Holds `cell` until the operation ends.
    pub(super) fn keep(&mut self, cell: CellId) {
        self.hold(cell);
        self.held.push(cell);
    }

    /// Lets go of a cell that the operation under way has made, before that ends.
    pub(super) fn give_up(&mut self, cell: CellId) {
        self.held.remove(self.held.iter().rposition(|&held| held == cell).expect("it is held"));
        self.release(cell);
    }

    pub(super) fn hold(&mut self, cell: CellId) {
        self.cells[cell].holds += 1;
    }

    pub(super) fn release(&mut self, cell: CellId) {
        self.cells[cell].holds -= 1;
        self.review(cell);
    }

    pub(super) fn end_operation(&mut self) {
        while let Some(cell) = self.held.pop() {
            self.release(cell);
        }
    }

    /// The cells that wait, of those numbered `first` or later, oldest first.
    pub(super) fn waiting_from(&mut self, first: u64) -> Vec<CellId> {
        self.waiting.retain(|&cell| self.cells.get(cell).is_some_and(|cell| cell.memory.is_none()));
        let older = self.waiting.partition_point(|&cell| self.cells[cell].serial < first);
        self.waiting[older..].to_vec()
    }

    pub(super) fn take_suspects(&mut self) -> Vec<CellId> {
        let mut suspects = std::mem::take(&mut self.suspects);
        suspects.retain(|&cell| {
            self.cells.get_mut(cell).is_some_and(|cell| std::mem::take(&mut cell.is_suspect))
        });
        suspects
    }

    /// After a cell has lost a holder: frees it, or notes who may now be keeping it for too little.
    fn review(&mut self, id: CellId) {
        let is_named = self.cells[id].is_named();
        let twin = self.cells[id].twin.take_if(|_| !is_named);
        let cell = &self.cells[id];
        let is_large = cell.only_name().is_some() && cell.bytes() >= super::memory::LARGE;
        if is_large || (cell.is_named() && cell.memory.is_none()) {
            self.suspect(id);
        } else if !cell.is_named() && cell.readers.is_empty() {
            self.drop_loads(id);
            self.cells.remove(id);
        } else if !cell.is_named() && cell.len > 1 {
            cell.readers.clone().into_iter().for_each(|reader| self.suspect(reader));
        }
        twin.into_iter().for_each(|twin| self.release(twin.cell));
    }

    pub(super) fn suspect(&mut self, cell: CellId) {
        if !std::mem::replace(&mut self.cells[cell].is_suspect, true) {
            pruned_push(&mut self.suspects, cell, |&cell| self.cells.contains_key(cell));
        }
    }
}

/// Pushes `item`, after dropping what is stale if the list would otherwise grow.
fn pruned_push<T>(list: &mut Vec<T>, item: T, is_live: impl FnMut(&T) -> bool) {
    if list.len() == list.capacity() {
        list.retain(is_live);
        list.reserve(list.len().max(64));
    }
    list.push(item);
}
