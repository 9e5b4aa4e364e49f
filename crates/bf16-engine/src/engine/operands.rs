//! Reads values as expressions, and decides where they are rounded.
//!
//! A half value that was never stored is still f32 to its only reader. One with several readers is
//! rounded for all, or `x - x.max()` could be positive. So is one that is compared, and in
//! deterministic mode every one. An f32 value has the same bits whether it was stored or not.

use bf16_kernels::expression::{Affine, Element, Load};
use smallvec::SmallVec;

use super::Engine;
use super::compute::Siblings;
use super::memory::LARGE;
use super::values::{Expr, Formula, Recipe, Value};

/// The most nodes, leaves and loads of an expression, and the most loads that are not of a few
/// numbers for each channel. It bounds a kernel's registers and compile time.
const LARGEST: [usize; 4] = [48, 16, 12, 8];
/// A value that this many launches have computed again is stored.
const MOST_USES: u32 = 2;

/// When a reader sees a waiting value rounded to its type.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rounding {
    /// For the terms of a sum of gradients.
    Never,
    /// Unless this is its only use, so that no other can disagree.
    IfShared,
    Always,
}

/// Whether one kernel can compute all of `exprs`.
pub(super) fn fits<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> bool {
    let mut left = LARGEST.map(|most| most as isize);
    for expr in exprs {
        let ([nodes, leaves, loads], shape) = (expr.size(), expr.shape());
        let is_per_channel =
            |load: &Load<_>| shape.len() > 2 && load.at.strides[2..].iter().all(|&by| by == 0);
        let sizes = [nodes, leaves, loads, loads - expr.loads().filter(is_per_channel).count()];
        left.iter_mut().zip(sizes).for_each(|(left, size)| *left -= size as isize);
    }
    left.iter().all(|&left| left >= 0)
}

/// The same, where what they share counts once. A mask and what it masks often share most.
fn fit_together(exprs: &[Option<Expr>]) -> bool {
    let joined = || {
        let [Some(first), others @ ..] = exprs else { return None };
        others.iter().flatten().try_fold(first.clone(), |mut all, other| {
            (all.shape() == other.shape() && fits([&all])).then(|| all.absorb(other)).map(|_| all)
        })
    };
    fits(exprs.iter().flatten()) || joined().is_some_and(|all| fits([&all]))
}

impl Engine {
    /// The expressions of `values` on `shape`, to which they broadcast. They fit one kernel, and
    /// hold until the next launch.
    pub(super) fn read<const N: usize>(
        &mut self,
        values: [&Value; N],
        shape: &[usize],
        rounding: Rounding,
    ) -> [Expr; N] {
        let mut exprs = self.read_all(&values, Some(shape), rounding).into_iter();
        std::array::from_fn(|_| exprs.next().expect("one for each"))
    }

    /// The same for any number, each on its own shape if none is given.
    pub(super) fn read_all(
        &mut self,
        values: &[&Value],
        shape: Option<&[usize]>,
        rounding: Rounding,
    ) -> SmallVec<[Expr; 3]> {
        let len = |value: &Value| shape.unwrap_or(&value.shape).iter().product();
        values.iter().for_each(|value| self.close_for_expression(value.cell));
        // A launch may free or overwrite what an expression loads, so all are read again after one.
        let exprs = loop {
            let exprs: SmallVec<[_; 3]> =
                values.iter().map(|value| self.inline(value, rounding, len(value))).collect();
            let is_waiting = |&index: &usize| self.values.cells[values[index].cell].is_expression();
            let size = |&index: &usize| exprs[index].as_ref().map(Expr::size);
            let largest = || (0..values.len()).filter(is_waiting).max_by_key(size);
            let unread = exprs.iter().position(Option::is_none);
            match unread.or_else(|| (!fit_together(&exprs)).then(largest).flatten()) {
                Some(index) => self.spill(values[index], rounding),
                None => break exprs,
            }
        };
        values.iter().for_each(|value| self.mark_used(value));
        exprs
            .into_iter()
            .flatten()
            .map(|expr| shape.into_iter().fold(expr, Expr::broadcast))
            .collect()
    }

    /// The draw's own f32 values, if `value` is a uniform draw that nothing else will ever see.
    pub(super) fn private_draw(&self, value: &Value) -> Option<Expr> {
        let Some(Recipe::Expr(formula)) = &self.values.cells[value.cell].recipe else {
            return None;
        };
        formula.limits.filter(|_| self.is_private(value)).and_then(|_| viewed(formula, value))
    }

    /// Whether this operation is the only one that reads `value`. Only the program decides that.
    pub(super) fn is_private(&self, value: &Value) -> bool {
        let cell = &self.values.cells[value.cell];
        cell.is_given_up() && cell.uses.0 == 0
    }

    pub(super) fn mark_used(&mut self, value: &Value) {
        let (count, latest) = &mut self.values.cells[value.cell].uses;
        if *count == 0 || *latest != self.launches {
            (*count, *latest) = (count.saturating_add(1), self.launches);
        }
    }

    /// A waiting value of `expr`, laid out in the order of what it loads.
    pub(super) fn deferred(&mut self, expr: Expr, element: Element) -> Value {
        let at = Affine::for_tensor(expr.shape(), expr.order().into_iter(), element);
        let shape = expr.shape().into();
        let cell = self.deferred_cell(Formula { expr, at: at.clone(), limits: None }, element);
        Value { cell, shape, at, element }
    }

    pub(super) fn deferred_cell(
        &mut self,
        formula: Formula,
        element: Element,
    ) -> super::values::CellId {
        let cell = self.values.new_cell(element, formula.at.span(formula.expr.shape()), None);
        self.values.add_loads(cell, formula.expr.loads().map(|load| *load.buffer));
        self.values.defer(cell, Recipe::Expr(formula));
        cell
    }

    /// The expression of `value`, for a result of `len` elements. `None` if it should be stored first.
    fn inline(&self, value: &Value, rounding: Rounding, len: usize) -> Option<Expr> {
        let cell = &self.values.cells[value.cell];
        let (Some(Recipe::Expr(formula)), None) = (&cell.recipe, &cell.memory) else {
            return Some(Expr::load(value.cell, cell.element, &value.shape, value.at.clone()));
        };
        let is_repeated =
            cell.uses.0 >= MOST_USES && cell.uses.1 != self.launches && !cell.is_given_up();
        let is_broadcast = len >= LARGE && len >= 8 * cell.len;
        let is_worth_storing = (is_repeated && !cell.loads.is_empty())
            || ((is_repeated || is_broadcast) && formula.expr.is_costly());
        if is_worth_storing && !self.is_implicit(value.cell) {
            return None;
        }
        let expr = viewed(formula, value)?;
        Some(match cell.element {
            Element::F32 if expr.as_load().is_none() && expr.as_constant().is_none() => {
                expr.settled()
            }
            wide if wide == wide.wide() => expr,
            Element::Float(_) if !self.rounds(value, rounding) => expr,
            narrow => formula.limited(expr).convert(narrow),
        })
    }

    fn rounds(&self, value: &Value, rounding: Rounding) -> bool {
        self.is_deterministic
            || rounding == Rounding::Always
            || (rounding == Rounding::IfShared && !self.is_private(value))
    }

    /// Stores an operand that cannot be fused. It keeps f32's precision if no one else will read it.
    fn spill(&mut self, value: &Value, rounding: Rounding) {
        let stays_wide =
            self.values.cells[value.cell].is_given_up() && !self.rounds(value, rounding);
        let cell = &mut self.values.cells[value.cell];
        if let (Element::Float(_), Some(Recipe::Expr(formula)), true) =
            (cell.element, &mut cell.recipe, stays_wide)
        {
            (cell.element, formula.limits) = (Element::F32, None);
        }
        self.compute(value.cell, Siblings::None);
    }
}

/// The expression of a view of the cell that `formula` is to fill, if it has one.
pub(super) fn viewed(formula: &Formula, value: &Value) -> Option<Expr> {
    match formula.expr.shape() == &value.shape[..] && formula.at == value.at {
        true => Some(formula.expr.clone()),
        false => formula.expr.viewed(&formula.at, &value.shape, &value.at),
    }
}
