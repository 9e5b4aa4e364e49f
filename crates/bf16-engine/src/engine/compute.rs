//! Turns recipes into stored cells, with the elementwise kernel.

use bf16_kernels::expression::{Affine, Binary, Bound, Element, Map, Place, Scalar, Target};
use cubecl::server::Handle;
use smallvec::{SmallVec, smallvec};

use super::Engine;
use super::operands::fits;
use super::values::{Cell, CellId, Expr, Formula, Memory, Pieces, Recipe, Value};
use crate::counts::LOG;
use crate::op::{Op, Role, Stores};
use crate::prepare::bare;

/// The most cells that one launch stores.
pub(super) const MOST_TARGETS: usize = 4;
pub(super) const NAME: &str = "elementwise";

/// Which other waiting cells a launch stores beside its own, of those that load the same memory.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Siblings {
    None,
    /// Those that would otherwise cost more memory or traffic than storing them does.
    Costly,
    All,
}

impl Formula {
    /// The expression whose rounding is the stored value.
    pub(super) fn limited(&self, expr: Expr) -> Expr {
        let Some([least, greatest]) = self.limits else { return expr };
        expr.with(Binary::AtLeast, Scalar::float(least))
            .with(Binary::AtMost, Scalar::float(greatest))
    }
}

impl Engine {
    /// Makes `value` a view of a stored cell.
    pub(super) fn store(&mut self, value: &mut Value) {
        self.close(value.cell);
        self.adopt_copy(value.cell);
        let cell = &self.values.cells[value.cell];
        // Only the part that is still wanted need be computed.
        let is_mostly_unwanted = || 2 * value.at.distinct(&value.shape) < cell.len;
        let wants_copy = if cell.is_given_up() { is_mostly_unwanted() } else { cell.is_transient };
        if cell.memory.is_none() && wants_copy {
            *value = self.compacted(value);
        }
        self.compute(value.cell, Siblings::Costly);
        self.mark_used(value);
    }

    /// Stores a cell, unless it is stored.
    pub(super) fn compute(&mut self, cell: CellId, siblings: Siblings) {
        self.close(cell);
        self.adopt_copy(cell);
        if self.values.cells[cell].memory.is_some() {
            return;
        }
        if siblings == Siblings::Costly {
            self.guess_twins(cell);
        }
        let (cells, expr, roots) = self.gather(cell, siblings);
        let target = |(&cell, root): (&CellId, u8)| Target {
            root,
            element: self.values.cells[cell].element,
            at: self.formula(cell).at.clone(),
            place: Place::New,
        };
        let mut targets: Vec<_> = cells.iter().zip(roots).map(target).collect();
        let fused = self.in_epilogue(&expr, (&targets, 1), &cells);
        if fused.is_none() {
            self.store_loads(&expr);
            self.place_over_loads(&expr, &cells, &mut targets);
        }
        let places: SmallVec<[_; MOST_TARGETS]> =
            targets.iter().map(|target| target.place).collect();
        let mut launched =
            fused.unwrap_or_else(|| self.map(&expr, targets, Vec::new())).map(Vec::into_iter);
        let mut memories = SmallVec::<[_; MOST_TARGETS]>::new();
        for (&cell, place) in cells.iter().zip(places) {
            memories.push(match (&mut launched, place) {
                (Ok(_), Place::Over(load)) => {
                    self.memory(*expr.loads().nth(load).expect("a load").buffer).clone()
                }
                (Ok(new), _) => Memory { handle: new.next().expect("a buffer for each"), start: 0 },
                (Err(cause), _) => self.lost(
                    NAME,
                    self.values.cells[cell].len,
                    self.values.cells[cell].element,
                    cause,
                ),
            });
        }
        for (cell, memory) in cells.into_iter().zip(memories) {
            // A draw keeps its formula, for a comparison that must not depend on who stored it.
            if self.formula(cell).limits.is_none() {
                self.values.cells[cell].recipe = None;
            }
            self.values.store(cell, memory);
        }
    }

    /// Stores every waiting cell that is numbered `first` or later, unless it is meant to wait.
    pub(super) fn compute_from(&mut self, first: u64) {
        // The later of two related cells is the larger expression, and stores the other too.
        for cell in self.values.waiting_from(first).into_iter().rev() {
            if self.values.cells.contains_key(cell) && !self.is_dormant(cell) {
                self.settle(cell, if first == 0 { Siblings::All } else { Siblings::None });
            }
        }
    }

    fn is_dormant(&self, cell: CellId) -> bool {
        let Cell { is_dormant, is_transient, .. } = self.values.cells[cell];
        is_dormant || is_transient || self.is_implicit(cell)
    }

    /// Stores the rest, as a recorded graph's inputs must have memory.
    pub(super) fn compute_implicit(&mut self) {
        for cell in self.values.waiting_from(0) {
            if self.values.cells.contains_key(cell) {
                self.compute(cell, Siblings::None);
            }
        }
    }

    /// Makes a cell let go of what it loads, though no operation has asked for it.
    pub(super) fn settle(&mut self, cell: CellId, siblings: Siblings) {
        match self.values.cells[cell].recipe {
            // More gradients may come, so it must not be rounded yet.
            Some(Recipe::Pieces(Pieces { thread, .. })) if self.in_backward.contains(&thread) => {
                self.compact(cell)
            }
            Some(_) => self.compute(cell, siblings),
            None => {}
        }
    }

    /// Leaves a cell stored, or with an expression as its recipe.
    pub(super) fn close(&mut self, cell: CellId) {
        match self.values.cells[cell].recipe {
            Some(Recipe::Pieces(_)) => self.close_pieces(cell),
            Some(Recipe::Assign(_)) => self.close_assignment(cell),
            Some(Recipe::Step) => self.launch_batch(),
            Some(Recipe::Kernel(ref call)) => self.close_call(&call.clone(), None),
            Some(Recipe::Product(_)) => self.close_products(&[cell], None),
            Some(Recipe::Replay(_)) => self.replay(cell),
            Some(Recipe::Expr(_)) | None => {}
        }
    }

    /// A stored copy of `value` in its own order, with no gaps. What was broadcast still is.
    pub(super) fn compacted(&mut self, value: &Value) -> Value {
        self.compacted_as(value, self.values.cells[value.cell].element)
    }

    /// The same in a cell of `element`.
    pub(super) fn compacted_as(&mut self, value: &Value, element: Element) -> Value {
        let once = value.without_repeats();
        let at = Affine::for_tensor(&once.shape, value.at.order().into_iter(), element);
        Value { shape: value.shape.clone(), ..self.copied_as(&once, at, element) }
    }

    /// A stored copy of `value` that lies at `at`.
    pub(super) fn copied(&mut self, value: &Value, at: Affine) -> Value {
        self.copied_as(value, at, self.values.cells[value.cell].element)
    }

    pub(super) fn copied_as(&mut self, value: &Value, at: Affine, element: Element) -> Value {
        if value.len() == 0 {
            return self.uninitialised(&value.shape, value.element);
        }
        let [expr] = self.read([value], &value.shape, super::operands::Rounding::Always);
        Value { cell: self.written(&expr, element, &at), at, ..value.clone() }
    }

    /// A new stored cell that holds `expr` at `at`.
    pub(super) fn written(&mut self, expr: &Expr, element: Element, at: &Affine) -> CellId {
        let target = Target { root: expr.root(), element, at: at.clone(), place: Place::New };
        let len = at.span(expr.shape());
        let fused = self.in_epilogue(expr, (std::slice::from_ref(&target), 1), &[]);
        let memory = match fused.unwrap_or_else(|| self.map(expr, vec![target], Vec::new())) {
            Ok(mut new) => Memory { handle: new.remove(0), start: 0 },
            Err(cause) => self.lost(NAME, len, element, &cause),
        };
        self.values.new_cell(element, len, Some(memory))
    }

    /// Writes `expr` at `at` of a stored cell. It may load that cell only at those same places.
    pub(super) fn write_into(&mut self, expr: &Expr, cell: CellId, at: &Affine) {
        self.write_all_into(expr, &[(cell, at, expr.root())]);
    }

    /// The same for several nodes of `expr`, each in a cell of its own.
    pub(super) fn write_all_into(&mut self, expr: &Expr, parts: &[(CellId, &Affine, u8)]) {
        let mut given = Vec::new();
        let target = |&(cell, at, root): &(CellId, &Affine, u8)| {
            let (Memory { handle, start }, element) =
                (self.memory(cell), self.values.cells[cell].element);
            let at = Affine { offset: at.offset + start, strides: at.strides.clone() };
            let (handle, at, _) =
                at.rebased(&self.queue.client, handle, element, Some(expr.shape()));
            let own = expr.loads().position(|load| *load.buffer == cell);
            given.extend(own.is_none().then_some(handle));
            Target { root, element, at, place: own.map_or(Place::Given, Place::Within) }
        };
        let targets = parts.iter().map(target).collect();
        if let Err(cause) = self.map(expr, targets, given) {
            for &(cell, ..) in parts {
                let Cell { len, element, .. } = self.values.cells[cell];
                self.values.cells[cell].memory = Some(self.lost(NAME, len, element, &cause));
            }
        }
    }

    pub(super) fn memory(&self, cell: CellId) -> &Memory {
        self.values.cells[cell].memory.as_ref().expect("only a stored cell is loaded")
    }

    pub(super) fn bound(&mut self, expr: &Expr) -> Bound {
        self.store_loads(expr);
        expr.bind(&self.queue.client, |&cell| (&self.memory(cell).handle, self.memory(cell).start))
    }

    /// Launches an operation that describes its own layouts, and returns its new buffers.
    pub(super) fn run_bare(
        &mut self,
        op: Op,
        buffers: Vec<Handle>,
        words: &[u32],
    ) -> Result<Vec<Handle>, String> {
        let operands =
            bare::<Vec<_>>(buffers).into_iter().map(|buffer| (Role::Input, buffer)).collect();
        Ok(self
            .run(op, Stores::F32, operands, words)?
            .into_iter()
            .map(|output| output.into_parts().0)
            .collect())
    }

    fn map(
        &mut self,
        expr: &Expr,
        targets: Vec<Target>,
        given: Vec<Handle>,
    ) -> Result<Vec<Handle>, String> {
        let Bound { graph, mut buffers, words } = self.bound(expr);
        if self.half.is_some() && given.is_empty() && only_casts(expr, &targets[0]) {
            log::debug!(target: LOG, "cast: {:?} to {:?}", expr.shape(), targets[0].element);
            self.counts().casts += 1;
        }
        log::trace!(
            "{:?} loads {} bytes of {} buffers, and stores {:?}",
            expr.shape(),
            expr.traffic(),
            buffers.len(),
            Vec::from_iter(targets.iter().map(|target| target.element))
        );
        buffers.extend(given);
        let launched = self.run_bare(Op::Map(Map { graph, targets }), buffers, &words);
        self.counts().add_op(NAME, launched.is_ok());
        launched
    }

    pub(super) fn formula(&self, cell: CellId) -> &Formula {
        let Some(Recipe::Expr(formula)) = &self.values.cells[cell].recipe else {
            panic!("a formula")
        };
        formula
    }

    /// The cells that one launch stores, starting with `cell`; their expression; and their nodes.
    fn gather(
        &self,
        cell: CellId,
        siblings: Siblings,
    ) -> (SmallVec<[CellId; MOST_TARGETS]>, Expr, SmallVec<[u8; MOST_TARGETS]>) {
        let own = self.formula(cell);
        let mut expr = own.limited(own.expr.clone());
        let (mut cells, mut roots): (SmallVec<_>, SmallVec<_>) =
            (smallvec![cell], smallvec![expr.root()]);
        let (shape, len) = (own.expr.shape(), own.expr.shape().iter().product::<usize>());
        let large = own
            .expr
            .loads()
            .filter(|load| siblings != Siblings::None && 2 * load.at.distinct(shape) >= len);
        for &other in large.flat_map(|load| &self.values.cells[*load.buffer].readers) {
            let Some(Recipe::Expr(formula)) = &self.values.cells[other].recipe else { continue };
            let is_alike = formula.expr.shape() == shape && formula.at == own.at;
            let is_wanted = (siblings == Siblings::All && !self.values.cells[other].is_transient)
                || self.is_awaited_operand(other)
                || self.will_not_fit_again(other, &formula.expr, cell)
                || (self.is_costly_to_keep(other, &formula.expr) && !self.awaits_product(other));
            if is_alike && is_wanted && cells.len() < MOST_TARGETS && !cells.contains(&other) {
                let mut both = expr.clone();
                let root = both.absorb(&formula.expr);
                if fits([&both]) {
                    cells.push(other);
                    roots.push(root);
                    expr = both;
                }
            }
        }
        (cells, expr, roots)
    }

    /// Gives each target the buffer of a load, where one is free.
    fn place_over_loads(&self, expr: &Expr, cells: &[CellId], targets: &mut [Target]) {
        for index in 0..targets.len() {
            let Target { element, ref at, .. } = targets[index];
            let is_free =
                |load: &usize| targets.iter().all(|other| other.place != Place::Over(*load));
            let load = self.overwritable(expr, cells, element, at).find(is_free);
            targets[index].place = load.map_or(Place::New, Place::Over);
        }
    }

    /// The loads whose buffers can become a target's: those that only `cells` still need.
    fn overwritable(
        &self,
        expr: &Expr,
        cells: &[CellId],
        element: Element,
        at: &Affine,
    ) -> impl Iterator<Item = usize> {
        let bytes = at.span(expr.shape()) * element.size();
        expr.loads().enumerate().filter_map(move |(ordinal, load)| {
            let (cell, memory) = (&self.values.cells[*load.buffer], self.memory(*load.buffer));
            let is_alike = load.element == element && load.at == at && !load.is_guarded;
            let is_whole = memory.start == 0 && cell.bytes() <= bytes + bytes / 8 + 512;
            let is_free = self.tapes.is_empty()
                && !cell.is_named()
                && cell.readers.iter().all(|reader| cells.contains(reader));
            let is_read_once =
                || expr.loads().filter(|other| other.buffer == load.buffer).count() == 1;
            (is_alike && is_whole && is_free && is_read_once() && memory.handle.can_mut())
                .then_some(ordinal)
        })
    }
}

/// Whether storing `expr` changes the type of several elements, and does nothing else.
fn only_casts(expr: &Expr, target: &Target) -> bool {
    let len = expr.shape().iter().product::<usize>();
    expr.as_cast().is_some_and(|load| {
        let is_in_order = load.at.order() == target.at.order();
        len > 1
            && load.element != target.element
            && load.at.distinct(expr.shape()) == len
            && is_in_order
    })
}
