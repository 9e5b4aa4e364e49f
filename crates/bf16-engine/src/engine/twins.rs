//! Mixed precision: between the f32 tensors that a program has, and the half ones that products use.
//!
//! A product's result stays in its half cell, which an f32 tensor views. An f32 cell that a product
//! reads gets a twin: the same elements, rounded. Whatever makes the cell writes the twin, so that
//! no pass only casts, and the cell itself is stored only if something else needs it.

use bf16_kernels::Dtype;
use bf16_kernels::expression::{Affine, Element, Load, Sizes};
use smallvec::SmallVec;

use super::compute::Siblings;
use super::memory::is_costly;
use super::operands::{Rounding, viewed};
use super::values::{CellId, Expr, Formula, Id, Recipe, Value};
use super::{Engine, Operand, Output};

/// A view is small if it has fewer than one in this many of its cell's elements.
pub(super) const SMALL_SHARE: usize = 8;
/// For this many launches, a cell with a guessed twin waits to be asked for it.
const PATIENCE: u64 = 16;
/// Callers count their ids up from 0, and may keep the last for themselves.
const FIRST_SCRATCH: Id = Id::MAX - 1;

/// What an operand of a product is likely to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Factor {
    /// A left operand or a gradient. A small view is rounded alone, as a batch of a data set should be.
    Data,
    /// A right operand. All of a stored cell is rounded, as a view may be one expert of many.
    Weights,
    /// A layer's weights. Their twin gets memory of its own: among a step's activations, it would
    /// keep a page of theirs from being freed when the pool's pages grow.
    Parameter,
    /// The same with no gradient. Inside a checkpoint they get no twin, as those would take more
    /// memory than all that it frees.
    Frozen,
}

pub(super) struct Twin {
    pub(super) cell: CellId,
    /// `None` if each element has the same place in both cells.
    places: Option<Box<Places>>,
    /// The count of launches at which it was made, if no product has asked for it yet.
    guessed_at: Option<u64>,
    /// Whether a captured step has left it, as part of its state.
    pub(super) is_of_state: bool,
}

/// A tensor that covers a cell, and where it lies there and in the twin.
struct Places {
    shape: Sizes,
    at: [Affine; 2],
}

impl Places {
    /// Where a view of the cell lies in the twin, if strides can say that.
    fn of(&self, shape: &[usize], at: &Affine) -> Option<Affine> {
        let twin = Expr::load(CellId::default(), Element::F32, &self.shape, self.at[1].clone());
        Some(twin.viewed(&self.at[0], shape, at)?.as_load()?.at.clone())
    }
}

impl Engine {
    /// `operand`, rounded to the half type of `output`.
    pub fn narrow(&mut self, operand: Operand, factor: Factor, output: &Output) {
        self.operation(|this| {
            let value = this.take(operand);
            this.name_rounded(value, factor, output);
        });
    }

    /// [`Self::narrow`], for an operand that the next launch takes as its `index`-th, and nothing else does.
    pub fn narrowed(
        &mut self,
        index: usize,
        operand: Operand,
        factor: Factor,
        half: Element,
    ) -> Operand {
        let id = FIRST_SCRATCH - index as Id;
        self.operation(|this| {
            let value = this.take(operand);
            let output = Output { id, shape: value.shape.clone(), element: half };
            this.name_rounded(value, factor, &output);
        });
        Operand { id, is_last: true }
    }

    pub(super) fn name_rounded(&mut self, value: Value, factor: Factor, output: &Output) {
        let element = output.element;
        let Element::Float(half) = element else { panic!("{element:?} is no half type") };
        if value.len() == 0 {
            return self.name_empty(output);
        }
        let value = self.uncast(&value).unwrap_or(value);
        let cell = &self.values.cells[value.cell];
        let is_first = cell.memory.is_some() && cell.twin.is_none();
        if factor == Factor::Frozen && is_first && cell.element != element && !self.tapes.is_empty()
        {
            let rounded = self.rounded_alone(&value, element);
            return self.values.name(output.id, Value { element, ..rounded });
        }
        let lasts = matches!(factor, Factor::Parameter | Factor::Frozen) && is_first;
        let rounded = self.rounded(&value, half, factor);
        if let Some(twin) = self.values.cells[value.cell].twin.as_ref().filter(|_| lasts) {
            let twin = twin.cell;
            self.persistently(|this| this.compute(twin, Siblings::None));
        }
        self.values.name(output.id, Value { element, ..rounded });
    }

    /// Forgets every room, and every twin but those of `spared`. A replay reads its inputs unseen, so
    /// it must make for itself all that follows from them.
    pub(super) fn forget_twins(&mut self, spared: &[CellId]) {
        self.values.cells.values_mut().for_each(|cell| cell.room = None);
        let twinned = self
            .values
            .cells
            .iter()
            .filter(|(id, cell)| cell.twin.is_some() && !spared.contains(id));
        for cell in twinned.map(|(id, _)| id).collect::<Vec<_>>() {
            if self.values.cells.contains_key(cell) {
                self.values.set_twin(cell, None);
            }
        }
    }

    /// Makes `value` a view of a cell of its own type.
    pub(super) fn widen(&mut self, value: &mut Value) {
        // A sum of gradients settles its cell's type as it closes.
        self.close(value.cell);
        if self.values.is_narrow(value) {
            *value = self.compacted_as(value, value.element);
        }
    }

    /// The half type in which all of `values` are held, if they are f32 and have one.
    pub(super) fn common_half<'a>(
        &self,
        values: impl IntoIterator<Item = &'a Value>,
    ) -> Option<Element> {
        let half =
            |value| self.values.is_narrow(value).then(|| self.values.cells[value.cell].element);
        let mut halves = values.into_iter().map(half);
        let first = halves.next()?;
        first.filter(|_| halves.all(|other| other == first))
    }

    /// The same elements in the twin of its cell, if that has one and strides can find them.
    pub(super) fn in_twin(&self, value: &Value) -> Option<Value> {
        let twin = self.values.cells[value.cell].twin.as_ref()?;
        let at = match &twin.places {
            Some(places) => places.of(&value.shape, &value.at)?,
            None => value.at.clone(),
        };
        Some(self.values.view(twin.cell, &value.shape, at))
    }

    /// Makes `twin` the twin of the cell that `whole` covers. They have one shape.
    pub(super) fn link(&mut self, whole: &Value, twin: &Value) {
        let is_dense = whole.len() == self.values.cells[whole.cell].len;
        let places = (!is_dense || whole.at != twin.at).then(|| {
            Box::new(Places { shape: whole.shape.clone(), at: [whole.at.clone(), twin.at.clone()] })
        });
        self.values.set_twin(
            whole.cell,
            Some(Twin { cell: twin.cell, places, guessed_at: None, is_of_state: false }),
        );
    }

    /// `value` as a view of stored half elements, if it is only their cast to f32, and that waits.
    fn uncast(&mut self, value: &Value) -> Option<Value> {
        let cell = &self.values.cells[value.cell];
        let (Some(Recipe::Expr(formula)), None) = (&cell.recipe, &cell.memory) else { return None };
        let is_of_half = formula.expr.as_load().is_some_and(|load| {
            matches!(load.element, Element::Float(Dtype::Bf16 | Dtype::F16)) && !load.is_guarded
        });
        let expr =
            (is_of_half && cell.element == Element::F32).then(|| viewed(formula, value))??;
        let load = expr.as_load()?;
        self.values.keep(*load.buffer);
        Some(Value { cell: *load.buffer, at: load.at.clone(), ..value.clone() })
    }

    fn rounded(&mut self, value: &Value, half: Dtype, factor: Factor) -> Value {
        let element = Element::Float(half);
        let twin = self.values.cells[value.cell].twin.as_ref().map(|twin| twin.cell);
        if twin.is_none_or(|twin| self.values.cells[twin].element != element) {
            self.make_twin(value, half, factor);
        }
        self.mark_used(value);
        let cell = &mut self.values.cells[value.cell];
        if cell.element == element {
            return value.clone();
        }
        cell.twin.iter_mut().for_each(|twin| twin.guessed_at = None);
        let found = self.in_twin(value).or_else(|| self.in_dense_twin(value));
        let found = found.filter(|twin| twin.element == element);
        found.unwrap_or_else(|| self.rounded_alone(value, element))
    }

    fn rounded_alone(&mut self, value: &Value, half: Element) -> Value {
        let expr = self.one(&value.without_repeats(), Rounding::Always);
        Value { shape: value.shape.clone(), ..self.deferred(expr, half) }
    }

    /// For a view that runs across the padded rows of its cell's twin: the same in a dense copy.
    fn in_dense_twin(&mut self, value: &Value) -> Option<Value> {
        let cell = &self.values.cells[value.cell];
        let Twin { cell: twin, places, .. } = cell.twin.as_ref()?;
        let Places { shape, at } = places.as_deref()?;
        let (padded, home) = (self.values.view(*twin, shape, at[1].clone()), at[0].clone());
        let dense = (padded.len() == cell.len).then(|| self.copied(&padded, home))?;
        Some(self.values.view(dense.cell, &value.shape, value.at.clone()))
    }

    /// It makes none for a cell that has the type, or of which too little is asked for.
    fn make_twin(&mut self, value: &Value, half: Dtype, factor: Factor) {
        if let Some(call) = self.call_of(value.cell).filter(|call| call.first() == value.cell) {
            self.sweep();
            // The sweep may have launched it, for another of its outputs.
            if self.values.cells[value.cell].memory.is_none() {
                return self.close_call(&call, Some(half));
            }
        }
        if self.values.cells[value.cell].is_given_up() {
            self.pieces_in_epilogue(value.cell, Element::Float(half));
        }
        self.close(value.cell);
        let (cell, whole) = (&self.values.cells[value.cell], value.without_repeats());
        let is_all = whole.covers(cell.len);
        // The other parts of a `cat`'s gradient are asked for next, as each expert's is.
        let is_reused = cell.is_assigned
            || (factor != Factor::Data && cell.memory.is_some())
            || self.is_gradient(value.cell);
        let is_wanted = !cell.is_given_up() && (is_reused || SMALL_SHARE * whole.len() >= cell.len);
        // A half value that waits is not yet rounded, so its twin would not be of what it stores.
        let is_settled = cell.element == Element::F32 || cell.memory.is_some();
        if cell.element != Element::Float(half) && is_settled && (is_all || is_wanted) {
            self.defer_twin(value.cell, is_all.then_some(&whole), Element::Float(half), None);
        }
    }

    /// Gives `cell` a twin that waits. With a view that covers the cell, its rows are aligned.
    pub(super) fn defer_twin(
        &mut self,
        cell: CellId,
        whole: Option<&Value>,
        half: Element,
        guessed_at: Option<u64>,
    ) {
        let own = &self.values.cells[cell];
        let (expr, home) = match (&own.recipe, &own.memory) {
            (Some(Recipe::Expr(formula)), None) => (formula.expr.clone(), formula.at.clone()),
            _ => {
                let flat = self.values.view(cell, &[own.len], Affine::row_major(&[own.len]));
                let Value { shape, at, .. } = whole.unwrap_or(&flat);
                (Expr::load(cell, own.element, shape, at.clone()), at.clone())
            }
        };
        let places = whole.map(|Value { shape, at, .. }| Places {
            shape: shape.clone(),
            at: [at.clone(), Affine::for_tensor(shape, at.order().into_iter(), half)],
        });
        let moved = places
            .filter(|Places { shape, at }| at[0] != at[1] || at[0].distinct(shape) < own.len)
            .and_then(|places| Some((places.of(expr.shape(), &home)?, Box::new(places))));
        let (at, places) = moved.map_or((home, None), |(at, places)| (at, Some(places)));
        let twin = self.deferred_cell(Formula { expr, at, limits: None }, half);
        self.values
            .set_twin(cell, Some(Twin { cell: twin, places, guessed_at, is_of_state: false }));
    }

    /// Before a launch stores the half `cell`: the gradients that load the same results of products
    /// will most likely go to products too, as those of a gate and its factor do. They get twins,
    /// which the launch can store in place of the f32 cells.
    pub(super) fn guess_twins(&mut self, cell: CellId) {
        let half = self.values.cells[cell].element;
        if self.half.map(Element::Float) != Some(half) || !self.is_gradient(cell) {
            return;
        }
        let cells = &self.values.cells;
        let Some(Recipe::Expr(own)) = &cells[cell].recipe else { return };
        let len = own.expr.shape().iter().product::<usize>();
        let mut guesses = SmallVec::<[Value; 2]>::new();
        let large = cells[cell].loads.iter().filter(|&&load| 2 * cells[load].len >= len);
        for &id in large.flat_map(|&load| &cells[load].readers) {
            let other = &cells[id];
            let Some(Recipe::Expr(Formula { expr, at, .. })) = &other.recipe else { continue };
            let is_open = other.element == Element::F32 && other.twin.is_none() && !other.is_held();
            let large_loads =
                || expr.loads().filter(|load| 2 * load.at.distinct(expr.shape()) >= len);
            let is_shared = |load: Load<_>| {
                own.expr.loads().any(|own| (own.buffer, own.at) == (load.buffer, load.at))
            };
            let is_alike = expr.shape() == own.expr.shape()
                && large_loads().all(|load| load.element == half)
                && large_loads().any(is_shared);
            let is_new = self.is_gradient(id) && guesses.iter().all(|guess| guess.cell != id);
            if is_open && is_alike && is_new && is_costly(self.kept_by(id), expr, len * half.size())
            {
                guesses.push(self.values.view(id, expr.shape(), at.clone()));
            }
        }
        guesses.iter().for_each(|guess| self.guess_twin(guess, half));
    }

    /// Gives a twin to the waiting f32 cell that `whole` covers, as a product will likely ask for one.
    pub(super) fn guess_twin(&mut self, whole: &Value, half: Element) {
        self.defer_twin(whole.cell, Some(whole), half, Some(self.launches));
    }

    /// Whether that twin is stored.
    pub(super) fn has_stored_guess(&self, cell: CellId) -> bool {
        let is_stored = |twin: &Twin| self.values.cells[twin.cell].memory.is_some();
        self.awaits_product(cell) && self.values.cells[cell].twin.as_ref().is_some_and(is_stored)
    }

    /// Whether `cell` should not be stored yet, as it will likely be asked only for its twin.
    pub(super) fn awaits_product(&self, cell: CellId) -> bool {
        let guessed_at = self.values.cells[cell].twin.as_ref().and_then(|twin| twin.guessed_at);
        guessed_at.is_some_and(|then| self.launches < then + PATIENCE)
    }
}
