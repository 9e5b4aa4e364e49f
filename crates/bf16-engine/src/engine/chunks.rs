//! The gradients of a tensor's chunks, which one epilogue writes side by side.

use bf16_kernels::expression::{Element, Place, Target};

use super::Engine;
use super::compute::{MOST_TARGETS, NAME};
use super::operands::fits;
use super::values::{Cell, CellId, Expr, Memory, Piece, Recipe};

impl Engine {
    /// Stores `cell` as `element`, if it is the gradients of a tensor's chunks and one epilogue can
    /// compute them all. It returns whether it did.
    pub(super) fn pieces_in_epilogue(&mut self, cell: CellId, element: Element) -> bool {
        let Some((mut expr, mut targets)) = self.pieces_as_targets(cell, element) else {
            return false;
        };
        let (parts, mut cells) = (targets.len(), vec![cell]);
        if let Some((both, target, operand)) = self.with_awaited_operand(&expr) {
            expr = both;
            targets.push(target);
            cells.push(operand);
        }
        let Some(launched) = self.in_epilogue(&expr, (&targets, parts), &cells) else {
            return false;
        };
        self.values.cells[cell].element = element;
        for (index, cell) in cells.into_iter().enumerate() {
            let Cell { len, element, .. } = self.values.cells[cell];
            let memory = match &launched {
                Ok(buffers) => Memory { handle: buffers[index].clone(), start: 0 },
                Err(cause) => self.lost(NAME, len, element, cause),
            };
            self.values.cells[cell].recipe = None;
            self.values.store(cell, memory);
        }
        true
    }

    /// One expression for all the terms of `cell`, if they are alike, fill it, and load one product.
    fn pieces_as_targets(&self, cell: CellId, element: Element) -> Option<(Expr, Vec<Target>)> {
        let Some(Recipe::Pieces(pieces)) = &self.values.cells[cell].recipe else { return None };
        let [first, _, ..] = &pieces.terms[..] else { return None };
        let mut loads = first.expr.loads().map(|load| *load.buffer);
        let product = loads.find(|&load| self.pending(load).is_some())?;
        let is_alike = |term: &Piece| {
            term.expr.shape() == first.expr.shape()
                && term.expr.loads().any(|load| *load.buffer == product)
        };
        let applies = pieces.terms.len() < MOST_TARGETS
            && pieces.tiling() == Some(true)
            && pieces.terms.iter().all(is_alike);
        let mut expr = applies.then(|| first.expr.clone())?;
        let target = |term: &Piece| {
            let (root, at) = (expr.absorb(&term.expr), term.region(&pieces.at));
            fits([&expr]).then_some(Target { root, element, at, place: Place::New })
        };
        let targets = pieces.terms.iter().map(target).collect::<Option<_>>()?;
        Some((expr, targets))
    }

    /// `expr` with an activation that a product waits for, if that loads only what `expr` does.
    fn with_awaited_operand(&self, expr: &Expr) -> Option<(Expr, Target, CellId)> {
        let mut readers = expr.loads().flat_map(|load| &self.values.cells[*load.buffer].readers);
        readers.find_map(|&id| {
            let cell = &self.values.cells[id];
            (cell.is_transient && cell.is_expression() && self.is_awaited_operand(id))
                .then_some(())?;
            let (own, mut both) = (self.formula(id), expr.clone());
            let root = (own.expr.shape() == expr.shape()).then(|| both.absorb(&own.expr))?;
            let target =
                Target { root, element: cell.element, at: own.at.clone(), place: Place::New };
            let applies = both.loads().count() == expr.loads().count() && fits([&both]);
            applies.then_some((both, target, id))
        })
    }
}
