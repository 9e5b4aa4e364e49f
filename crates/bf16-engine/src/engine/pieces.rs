//! Tensors that are made of pieces: `cat`, padding, and the gradients that meet at one tensor.
//!
//! Gradients add up in f32, in the order of their arrival, and are rounded once. A slice's gradient
//! is a piece, so the gradients of many slices cost one pass over the whole.

use std::ops::Range;

use bf16_kernels::expression::{Affine, Binary, Element, Scalar, Sizes};
use cubecl_environment::stream::StreamId;

use super::elementwise::Number;
use super::memory::LARGE;
use super::operands::{Rounding, fits};
use super::values::{CellId, Expr, Formula, Memory, Piece, Pieces, Recipe, Value};
use super::views::Slice;
use super::{Engine, Operand, Output};

/// An expression computes each of its pieces at every index, so more than these get a launch each.
const FEW: usize = 4;

#[derive(Clone, Copy, Debug)]
pub enum Padding {
    Constant(Number),
    /// The elements next to the edge, mirrored.
    Reflect,
    /// The element at the edge.
    Edge,
}

impl Piece {
    fn whole(expr: Expr) -> Self {
        Self { ranges: expr.shape().iter().map(|&size| 0..size).collect(), expr }
    }

    fn is_whole(&self, shape: &[usize]) -> bool {
        self.expr.shape() == shape
    }

    /// Its place in a whole that lies at `at`.
    pub(super) fn region(&self, at: &Affine) -> Affine {
        region(&self.ranges, at)
    }
}

fn region(ranges: &[Range<usize>], at: &Affine) -> Affine {
    let skipped =
        ranges.iter().zip(&at.strides).map(|(range, stride)| range.start as isize * stride);
    let shape: Sizes = ranges.iter().map(Range::len).collect();
    Affine::new(at.offset + skipped.sum::<isize>(), &shape, at.strides.iter().copied())
}

impl Pieces {
    /// Whether some dimension keeps all the terms apart, and if so whether they leave no gap.
    pub(super) fn tiling(&self) -> Option<bool> {
        let separates = |dim: usize| {
            let mut ranges: Vec<_> = self.terms.iter().map(|term| &term.ranges[dim]).collect();
            ranges.sort_by_key(|range| range.start);
            ranges.windows(2).all(|pair| pair[0].end <= pair[1].start)
        };
        let len = |shape: &[usize]| shape.iter().product::<usize>();
        let covered = self.terms.iter().map(|term| len(term.expr.shape())).sum::<usize>();
        (self.total.is_none() && (0..self.shape.len()).any(separates))
            .then(|| covered == len(&self.shape))
    }
}

impl Engine {
    pub fn cat(&mut self, operands: &[Operand], dim: usize, output: &Output) {
        self.operation(|this| {
            let values: Vec<_> = operands.iter().map(|&operand| this.take(operand)).collect();
            if output.shape.contains(&0) {
                return this.name_empty(output);
            }
            let appended = match &values[..] {
                [base, tail] => this.appended(base, tail, dim),
                _ => None,
            };
            let joined = appended.unwrap_or_else(|| {
                let joined = this.joined(values, dim, output.element);
                this.set_room(&joined, dim, 0);
                joined
            });
            assert_eq!(joined.shape, output.shape, "the parts must fill the whole");
            this.values.name(output.id, joined);
        });
    }

    /// `padding` has the elements to add before and after, for each dimension. A mirrored one must
    /// be shorter than its dimension.
    pub fn pad(
        &mut self,
        operand: Operand,
        padding: &[(usize, usize)],
        mode: Padding,
        output: &Output,
    ) {
        self.operation(|this| {
            let (mut x, &Output { id, ref shape, element }) = (this.take(operand), output);
            if let Padding::Constant(number) = mode {
                let mut whole = Expr::constant(shape, number.scalar(element.kind()));
                if shape.contains(&0) {
                    return this.name_empty(output);
                } else if x.len() > 0 {
                    let ranges: Vec<_> = padding
                        .iter()
                        .zip(&x.shape)
                        .map(|(&(before, _), size)| before..before + size)
                        .collect();
                    whole = whole.patched(&ranges, this.one(&x, Rounding::IfShared));
                }
                return this.name_all([whole], std::slice::from_ref(output));
            }
            for (dim, &(before, after)) in
                padding.iter().enumerate().filter(|(_, pair)| **pair != (0, 0))
            {
                let last = x.shape[dim] - 1;
                let sides = match mode {
                    Padding::Reflect => [(before, before, -1), (last.wrapping_sub(1), after, -1)],
                    _ => [(0, before, 0), (last, after, 0)],
                };
                let [before, after] = sides.map(|(first, len, step)| {
                    let mut slices: Vec<_> =
                        x.shape.iter().map(|&len| Slice { first: 0, len, step: 1 }).collect();
                    slices[dim] = Slice { first: if len == 0 { 0 } else { first }, len, step };
                    x.sliced(&slices)
                });
                x = this.joined(vec![before, x, after], dim, element);
            }
            this.values.name(id, x);
        });
    }

    /// `old + new`, where both are gradients of one tensor.
    pub(super) fn accumulate(&mut self, old: &Value, new: &Value) -> Value {
        let (sum, element) = (self.open_sum(old), old.element);
        let sum = sum.map(|_| old.clone()).unwrap_or_else(|| {
            let first = Piece::whole(self.one(old, Rounding::Never));
            self.sum_of(&old.shape, element, first)
        });
        // Under mixed precision the last term waits, so that the launch which adds it can round too.
        let adds_late = self.half.is_some();
        if adds_late {
            self.compact_if_large(&sum);
        }
        let term = match self.open_sum(new) {
            Some(Pieces { total: None, terms, .. }) if terms.len() == 1 => {
                Piece { ranges: terms[0].ranges.clone(), expr: terms[0].expr.clone() }
            }
            _ => Piece::whole(self.one(new, Rounding::Never)),
        };
        self.add_term(sum.cell, term);
        if !adds_late {
            self.compact_if_large(&sum);
        }
        sum
    }

    fn compact_if_large(&mut self, sum: &Value) {
        let Some(Recipe::Pieces(pieces)) = &self.values.cells[sum.cell].recipe else {
            unreachable!()
        };
        let wholes = pieces.terms.iter().rev().take(16).filter(|term| term.is_whole(&sum.shape));
        // The terms may hold twice the memory of their f32 sum.
        if pieces.held > LARGE.max(8 * sum.len()) || !fits(wholes.map(|term| &term.expr)) {
            self.compact(sum.cell);
        }
    }

    /// A sum of gradients that has one term so far.
    pub(super) fn sum_of(&mut self, shape: &[usize], element: Element, first: Piece) -> Value {
        let order =
            if first.is_whole(shape) { first.expr.order() } else { (0..shape.len()).collect() };
        let at = Affine::for_tensor(shape, order.into_iter(), element);
        let cell = self.values.new_cell(element, at.span(shape), None);
        let pieces = Pieces {
            shape: shape.into(),
            at: at.clone(),
            total: None,
            terms: Vec::new(),
            held: 0,
            thread: StreamId::current(),
        };
        self.values.defer(cell, Recipe::Pieces(pieces));
        self.add_term(cell, first);
        self.values.view(cell, shape, at)
    }

    /// Adds up the terms so far in f32, so that they can be freed.
    pub(super) fn compact(&mut self, cell: CellId) {
        let mut pieces = self.take_pieces(cell);
        let sum = self.add_up(&mut pieces);
        let total = self.keep(&mut pieces, &sum);
        self.values.hold(total);
        self.values.drop_loads(cell);
        self.values.add_loads(cell, [total]);
        self.values.release(total);
        self.values.cells[cell].recipe = Some(Recipe::Pieces(Pieces { held: 0, ..pieces }));
    }

    /// Ends a sum, as something reads it.
    pub(super) fn close_pieces(&mut self, cell: CellId) {
        // Under mixed precision an f32 sum stays an expression, as it may only be wanted rounded.
        let element = self.values.cells[cell].element;
        if (self.half.is_none() || element != Element::F32)
            && self.pieces_in_epilogue(cell, element)
        {
            return;
        }
        let mut pieces = self.take_pieces(cell);
        let tiling = pieces.tiling();
        // Results of products that are only laid side by side need no more than their own type.
        let is_half =
            |half, term: &Piece| term.expr.as_load().is_some_and(|load| load.element == half);
        let half = self.half.map(Element::Float).filter(|&half| {
            let is_wide = self.values.cells[cell].element == Element::F32;
            is_wide && tiling.is_some() && pieces.terms.iter().all(|term| is_half(half, term))
        });
        let element = half.unwrap_or(self.values.cells[cell].element);
        self.values.cells[cell].element = element;
        if let Some(memory) = self.side_by_side(&pieces, element).filter(|_| tiling == Some(true)) {
            return self.values.store(cell, memory);
        }
        let zeros = || Expr::constant(&pieces.shape, Scalar::int(element.kind(), 0));
        let expr = match tiling {
            None => self.add_up(&mut pieces),
            Some(_)
                if pieces.terms.len() <= FEW
                    && fits(pieces.terms.iter().map(|term| &term.expr)) =>
            {
                let zeros = zeros();
                pieces
                    .terms
                    .into_iter()
                    .fold(zeros, |whole, term| whole.patched(&term.ranges, term.expr))
            }
            Some(is_tiled) => {
                let whole = match is_tiled {
                    true => self.uninitialised_at(&pieces.shape, element, pieces.at.clone()).cell,
                    false => self.written(&zeros(), element, &pieces.at),
                };
                pieces
                    .terms
                    .iter()
                    .for_each(|term| self.write_into(&term.expr, whole, &term.region(&pieces.at)));
                let memory = self.values.cells[whole].memory.take().expect("it was written");
                return self.values.store(cell, memory);
            }
        };
        let loads: Vec<_> = expr.loads().map(|load| *load.buffer).collect();
        loads.iter().for_each(|&load| self.values.hold(load));
        self.values.drop_loads(cell);
        self.values.add_loads(cell, loads.iter().copied());
        loads.into_iter().for_each(|load| self.values.release(load));
        self.values.cells[cell].recipe =
            Some(Recipe::Expr(Formula { expr, at: pieces.at, limits: None }));
    }

    /// The sum that `value` is, if more may be added to it.
    pub(super) fn open_sum(&self, value: &Value) -> Option<&Pieces> {
        let Some(Recipe::Pieces(pieces)) = &self.values.cells[value.cell].recipe else {
            return None;
        };
        (self.is_private(value) && (&pieces.shape, &pieces.at) == (&value.shape, &value.at))
            .then_some(pieces)
    }

    fn add_term(&mut self, cell: CellId, term: Piece) {
        self.values.add_loads(cell, term.expr.loads().map(|load| *load.buffer));
        let Some(Recipe::Pieces(pieces)) = &mut self.values.cells[cell].recipe else {
            unreachable!()
        };
        pieces.held += term.expr.traffic();
        pieces.terms.push(term);
    }

    fn take_pieces(&mut self, cell: CellId) -> Pieces {
        let Some(Recipe::Pieces(pieces)) = self.values.cells[cell].recipe.take() else {
            unreachable!()
        };
        pieces
    }

    /// The f32 sum of the total and the terms, which it takes. It launches for what does not fit.
    fn add_up(&mut self, pieces: &mut Pieces) -> Expr {
        let (terms, shape) = (std::mem::take(&mut pieces.terms), pieces.shape.clone());
        let are_few = terms.iter().filter(|term| !term.is_whole(&shape)).count() <= FEW;
        let zeros = Expr::constant(&shape, Scalar::float(0.0));
        let load = |total, at: &Affine, shape: &[usize]| {
            Expr::load(total, Element::F32, shape, at.clone())
        };
        // A Vulkan driver may turn `a + b + b` into `a + 2b`. CUDA's compiler keeps the order.
        let may_regroup = self.queue.client.name() != "cuda";
        let add = |sum: Expr, term: &Expr| {
            let sum = sum.binary(Binary::Add, term);
            if may_regroup { sum.settled() } else { sum }
        };
        let mut sum = pieces.total.map(|total| load(total, &pieces.at, &shape));
        for term in terms {
            if term.is_whole(&shape) || are_few {
                let term = zeros.clone().patched(&term.ranges, term.expr);
                // Storing a sum that is only a load would not make the expression smaller.
                let must_store =
                    |so_far: &mut Expr| so_far.as_load().is_none() && !fits([&*so_far, &term]);
                if let Some(so_far) = sum.take_if(must_store) {
                    sum = Some(load(self.keep(pieces, &so_far), &pieces.at, &shape));
                }
                sum = Some(sum.map_or_else(|| term.clone(), |sum| add(sum, &term)));
            } else {
                let (total, at) =
                    (self.keep(pieces, sum.as_ref().unwrap_or(&zeros)), term.region(&pieces.at));
                let part = load(total, &at, term.expr.shape()).binary(Binary::Add, &term.expr);
                self.write_into(&part, total, &at);
                sum = Some(load(total, &pieces.at, &shape));
            }
        }
        sum.expect("a sum has a term")
    }

    /// Stores `sum` as the total.
    fn keep(&mut self, pieces: &mut Pieces, sum: &Expr) -> CellId {
        match pieces.total {
            Some(total) if sum.as_load().is_some_and(|load| *load.buffer == total) => {}
            Some(total) => self.write_into(sum, total, &pieces.at),
            None => pieces.total = Some(self.written(sum, Element::F32, &pieces.at)),
        }
        pieces.total.expect("it was set")
    }

    /// The memory of the whole, if each term already lies at its place in one buffer.
    fn side_by_side(&self, pieces: &Pieces, element: Element) -> Option<Memory> {
        let mut wholes = pieces.terms.iter().map(|term| {
            let (load, region) = (term.expr.as_load()?, term.region(&pieces.at));
            let Memory { handle, start } = self.values.cells[*load.buffer].memory.clone()?;
            let whole = Memory { handle, start: start + load.at.offset - region.offset };
            (load.at.strides == region.strides && load.element == element).then_some(whole)
        });
        let place = |Memory { handle, start }: &Memory| {
            (handle.memory.descriptor().id, handle.offset_end, *start)
        };
        let first = wholes.next()??;
        wholes
            .all(|other| other.is_some_and(|other| place(&other) == place(&first)))
            .then_some(first)
    }

    /// `values` side by side along `dim`. Some must have elements.
    fn joined(&mut self, mut values: Vec<Value>, dim: usize, element: Element) -> Value {
        values.retain(|value| value.len() > 0);
        let (declared, element) = (element, self.common_half(&values).unwrap_or(element));
        let mut shape = values[0].shape.clone();
        shape[dim] = values.iter().map(|value| value.shape[dim]).sum();
        let mut end = 0;
        let mut place = |value: &Value| {
            let mut ranges: Vec<_> = shape.iter().map(|&size| 0..size).collect();
            (ranges[dim], end) = (end..end + value.shape[dim], end + value.shape[dim]);
            assert!(
                ranges.iter().map(Range::len).eq(value.shape.iter().copied()),
                "the parts must be alike"
            );
            ranges
        };
        let largest =
            values.iter().max_by_key(|value| value.at.distinct(&value.shape)).expect("a part");
        let at = Affine::for_tensor(&shape, largest.at.order().into_iter(), element);
        if values.len() > FEW {
            let whole = self.uninitialised_at(&shape, element, at);
            for value in &values {
                let part = self.one(value, Rounding::Always);
                self.write_into(&part, whole.cell, &region(&place(value), &whole.at));
            }
            return Value { element: declared, ..whole };
        }
        let parts = self.read_all(&Vec::from_iter(&values), None, Rounding::IfShared);
        let zeros = Expr::constant(&shape, Scalar::int(element.kind(), 0));
        let expr = parts
            .into_iter()
            .zip(&values)
            .fold(zeros, |whole, (part, value)| whole.patched(&place(value), part));
        let cell = self.deferred_cell(Formula { expr, at: at.clone(), limits: None }, element);
        Value { cell, shape, at, element: declared }
    }
}
