//! The gradients of slices with a step, as interleaved rotary encoding takes them.
//!
//! Every other element of a dimension is a plain slice once that dimension is split in two. So such
//! gradients are summed in the split shape, where they are ordinary pieces.

use bf16_kernels::expression::{Affine, Sizes};

use super::operands::Rounding;
use super::values::{Piece, Recipe, Value};
use super::views::Slice;
use super::{Engine, Output};

impl Value {
    /// The same elements in `shape`, if strides can say that.
    fn in_shape(&self, shape: &[usize]) -> Option<Self> {
        Some(Self { shape: shape.into(), at: self.at.reshaped(&self.shape, shape)?, ..*self })
    }
}

impl Engine {
    /// Zeros with `value` at `slices`, if one of those takes every so many of a whole dimension.
    pub(super) fn interleaved(
        &mut self,
        slices: &[Slice],
        value: &Value,
        output: &Output,
    ) -> Option<Value> {
        let mut stepped = slices.iter().enumerate().filter(|(_, x)| x.step != 1 && x.len > 1);
        let (dim, &Slice { first, len, step }) = stepped.next()?;
        let step = usize::try_from(step).ok().filter(|_| stepped.next().is_none())?;
        let (mut shape, mut part) = (output.shape.clone(), value.shape.clone());
        (len * step == shape[dim]).then_some(())?;
        shape[dim] = len;
        shape.insert(dim + 1, step);
        part.insert(dim + 1, 1);
        // Padded rows could not be merged again.
        Affine::for_tensor(&shape, 0..shape.len(), output.element)
            .reshaped(&shape, &output.shape)?;

        let mut ranges: Vec<_> = slices.iter().map(|x| x.first..x.first + x.len).collect();
        ranges.splice(dim..=dim, [0..len, first..first + 1]);
        let expr = self.one(&value.in_shape(&part)?, Rounding::Never);
        let sum = self.sum_of(&shape, output.element, Piece { ranges: ranges.into(), expr });
        sum.in_shape(&output.shape)
    }

    /// `old + new`, if both are such sums.
    pub(super) fn accumulate_interleaved(&mut self, old: &Value, new: &Value) -> Option<Value> {
        let split = |value: &Value| -> Option<Sizes> {
            let Some(Recipe::Pieces(pieces)) = &self.values.cells[value.cell].recipe else {
                return None;
            };
            let is_split = pieces.shape.len() == value.shape.len() + 1
                && pieces.at.reshaped(&pieces.shape, &value.shape).as_ref() == Some(&value.at)
                && pieces.shape.iter().product::<usize>() == value.len();
            is_split.then(|| pieces.shape.clone())
        };
        let shape = split(old).filter(|shape| split(new).as_ref() == Some(shape))?;
        let parts = [old.in_shape(&shape)?, new.in_shape(&shape)?];
        // Any other sum would be a new one, with a layout of its own.
        self.open_sum(&parts[0])?;
        self.accumulate(&parts[0], &parts[1]).in_shape(&old.shape)
    }
}
