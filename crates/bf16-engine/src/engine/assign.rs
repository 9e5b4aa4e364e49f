//! `slice_assign`: an expression on a constant, and otherwise a write in place where that is safe.

use bf16_kernels::expression::{Affine, Element, Scalar};
use smallvec::{SmallVec, smallvec};

use super::compute::MOST_TARGETS;
use super::operands::{Rounding, fits};
use super::values::{Assignment, CellId, Expr, Memory, Piece, Recipe, Value};
use super::views::Slice;
use super::{Engine, Operand, Output};

/// An assignment of more elements is worth a launch of its own.
const MOST_TO_JOIN: usize = 1 << 16;

impl Engine {
    /// `base`, with `value` in place of the elements that `slices` take. It has one for each dimension.
    pub fn assign(&mut self, base: Operand, slices: &[Slice], value: Operand, output: &Output) {
        self.operation(|this| {
            let (mut base, value) = (this.take(base), this.take(value));
            assert!(
                slices.iter().map(|slice| slice.len).eq(value.shape.iter().copied()),
                "the value must fill its slice"
            );
            let is_plain = slices.iter().all(|slice| slice.step == 1 || slice.len <= 1);
            let ranges = slices.iter().map(|slice| slice.first..slice.first + slice.len).collect();
            let is_float = matches!(output.element, Element::Float(_));
            // That is how Burn spells the gradient of a slice.
            let fill = this.constant(&base);
            let is_gradient =
                fill.is_some_and(Scalar::is_zero) && is_float && this.is_in_backward();
            let result = match fill.filter(|_| is_plain) {
                _ if value.len() == 0 => base,
                None if is_gradient && let Some(sum) = this.interleaved(slices, &value, output) => {
                    this.counts().add_op("slice_backward", true);
                    sum
                }
                Some(_) if is_gradient => {
                    this.counts().add_op("slice_backward", true);
                    let piece = Piece { ranges, expr: this.one(&value, Rounding::Never) };
                    this.sum_of(&output.shape, output.element, piece)
                }
                Some(fill) => {
                    let piece = this.one(&value, Rounding::IfShared);
                    let whole = Expr::constant(&output.shape, fill).patched(&ranges, piece);
                    let half = this.common_half([&value]).filter(|_| fill.is_zero());
                    let result = this.deferred(whole, half.unwrap_or(output.element));
                    Value { element: output.element, ..result }
                }
                None => {
                    this.close(base.cell);
                    if this.common_half([&base, &value]).is_none() {
                        this.widen(&mut base);
                    }
                    this.store(&mut base);
                    // Or else a cache of keys would be rounded whole for each token.
                    let twin = this.in_twin(&base).map(|mut twin| {
                        this.store(&mut twin);
                        this.assignment(twin, slices, &value)
                    });
                    let result = this.assignment(base, slices, &value);
                    twin.into_iter().for_each(|twin| this.link(&result, &twin));
                    result
                }
            };
            this.values.cells[result.cell].is_assigned = true;
            this.values.name(output.id, result);
        });
    }

    fn assignment(&mut self, base: Value, slices: &[Slice], value: &Value) -> Value {
        let (shape, old) = (base.shape.clone(), &self.values.cells[base.cell]);
        let (element, is_most) = (old.element, 4 * base.len() >= old.len);
        let at = match is_most
            && base.at.is_injective(&shape)
            && base.at.strides.iter().all(|&stride| stride >= 0)
        {
            true => Affine { offset: 0, strides: base.at.strides.clone() },
            false => Affine::for_tensor(&shape, 0..shape.len(), element),
        };
        let value = self.one(value, Rounding::Always);
        let cell = self.values.new_cell(element, at.span(&shape), None);
        let result = Value { cell, shape, at: at.clone(), element: base.element };
        let region = result.sliced(slices).at;
        let reach = region.range(value.shape());
        assert!(
            *reach.start() >= 0 && (*reach.end() as usize) < self.values.cells[cell].len,
            "the slice leaves its tensor"
        );
        self.values.add_loads(cell, value.loads().map(|load| *load.buffer).chain([base.cell]));
        self.values.defer(cell, Recipe::Assign(Assignment { base, at, region, value }));
        self.assignments.truncate(MOST_TARGETS - 1);
        self.assignments.insert(0, cell);
        result
    }

    /// It waited so that a drop of the base, which often follows its last use, could arrive.
    pub(super) fn close_assignment(&mut self, cell: CellId) {
        let Some(Recipe::Assign(assignment)) = self.values.cells[cell].recipe.take() else {
            unreachable!()
        };
        let (Assignment { base, at, region, mut value }, element) =
            (assignment, self.values.cells[cell].element);
        let is_in_place = self.is_free(&base, &at) && self.evict_readers(base.cell, Some(cell));
        let memory = if is_in_place {
            if value.loads().any(|load| *load.buffer == base.cell) {
                let own = Affine::for_tensor(value.shape(), region.order().into_iter(), element);
                value =
                    Expr::load(self.written(&value, element, &own), element, value.shape(), own);
            }
            self.memory_from(&base)
        } else {
            let copy =
                self.written(&Expr::load(base.cell, element, &base.shape, base.at), element, &at);
            self.values.cells[copy].memory.take().expect("it was written")
        };
        self.values.cells[cell].memory = Some(memory);
        let mut parts: SmallVec<[_; MOST_TARGETS]> = smallvec![(cell, region, value.root())];
        for index in 0..self.assignments.len() {
            parts.extend(self.join(self.assignments[index], &mut value));
        }
        let places: SmallVec<[_; MOST_TARGETS]> =
            parts.iter().map(|(cell, region, root)| (*cell, region, *root)).collect();
        self.write_all_into(&value, &places);
        for &(cell, ..) in &parts {
            // A twin may go with what another part loaded.
            if self.values.cells.contains_key(cell) {
                self.values.drop_loads(cell);
            }
        }
    }

    /// Adds the value of a waiting assignment to `expr`, if one launch can write both in place. So
    /// a token's keys and values go to their caches together.
    fn join(&mut self, cell: CellId, expr: &mut Expr) -> Option<(CellId, Affine, u8)> {
        let Some(Recipe::Assign(other)) = &self.values.cells.get(cell)?.recipe else { return None };
        let Assignment { base, at, region, value } = other;
        let loads_base = |expr: &Expr| expr.loads().any(|load| *load.buffer == base.cell);
        let can_join = value.shape() == expr.shape()
            && value.shape().iter().product::<usize>() <= MOST_TO_JOIN
            && self.is_free(base, at)
            && self.values.cells[base.cell].readers.iter().all(|&reader| reader == cell)
            && !loads_base(value)
            && !loads_base(expr)
            && fits([&*expr, value]);
        let part = can_join.then(|| (cell, region.clone(), expr.absorb(value)))?;
        let memory = self.memory_from(base);
        let own = &mut self.values.cells[cell];
        (own.recipe, own.memory) = (None, Some(memory));
        Some(part)
    }

    /// Whether a tensor that lies at `at` may take the memory of `base`, once that has no readers.
    fn is_free(&self, base: &Value, at: &Affine) -> bool {
        at.strides == base.at.strides
            && self.tapes.is_empty()
            && !self.values.cells[base.cell].is_named()
            && self.memory(base.cell).handle.can_mut()
    }

    fn memory_from(&self, base: &Value) -> Memory {
        let Memory { handle, start } = self.memory(base.cell).clone();
        Memory { handle, start: start + base.at.offset }
    }
}
