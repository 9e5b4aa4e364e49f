//! Operations that only change where a tensor's elements lie.

use bf16_kernels::expression::{Affine, Element, Sizes};
use smallvec::SmallVec;

use super::memory::LARGE;
use super::operands::{Rounding, fits, viewed};
use super::twins::SMALL_SHARE;
use super::values::{Formula, Recipe, Value};
use super::{Engine, Operand, Output};

/// `len` elements of one dimension, `step` apart, from the one at `first`.
#[derive(Clone, Copy, Debug)]
pub struct Slice {
    pub first: usize,
    pub len: usize,
    pub step: isize,
}

/// One for each dimension.
pub type Slices = SmallVec<[Slice; 4]>;

#[derive(Clone, Debug)]
pub enum ViewOp {
    /// To the output's shape. It copies where strides cannot say it.
    Reshape,
    /// To the output's shape, which may have more dimensions in front.
    Expand,
    /// Dimension `i` is the operand's `axes[i]`.
    Permute(Sizes),
    Slice(Slices),
    /// Windows of the output's last size, `step` apart.
    Unfold {
        dim: usize,
        step: usize,
    },
    /// The whole operand again and again along `dim`.
    Repeat {
        dim: usize,
    },
}

impl Value {
    pub(super) fn sliced(&self, slices: &[Slice]) -> Self {
        let shape: Sizes = slices.iter().map(|slice| slice.len).collect();
        let pairs = || slices.iter().zip(&self.at.strides);
        let skipped: isize = pairs().map(|(slice, stride)| slice.first as isize * stride).sum();
        let at = Affine::new(
            self.at.offset + skipped,
            &shape,
            pairs().map(|(slice, stride)| slice.step * stride),
        );
        Self { shape, at, ..*self }
    }

    /// With size 1 along each dimension that is broadcast.
    pub(super) fn without_repeats(&self) -> Self {
        let size =
            |(&size, &stride): (&usize, &isize)| if stride == 0 { size.min(1) } else { size };
        Self { shape: self.shape.iter().zip(&self.at.strides).map(size).collect(), ..self.clone() }
    }

    /// Whether it runs once from the first to the last of a cell's `len` elements, in rows that
    /// have no gaps.
    pub(super) fn covers(&self, len: usize) -> bool {
        let Self { shape, at, .. } = self;
        let has_rows = len == 1 || at.strides.contains(&1);
        let rises = at.offset == 0 && at.strides.iter().all(|&stride| stride >= 0);
        has_rows && rises && at.span(shape) == len && at.is_injective(shape)
    }

    fn with(&self, shape: &[usize], strides: impl IntoIterator<Item = isize>) -> Self {
        Self { shape: shape.into(), at: Affine::new(self.at.offset, shape, strides), ..*self }
    }
}

impl Engine {
    pub fn view(&mut self, op: &ViewOp, operand: Operand, output: &Output) {
        self.operation(|this| {
            let (x, shape) = (this.take(operand), &output.shape);
            if shape.contains(&0) {
                return this.name_empty(output);
            }
            let strides = x.at.strides.iter().copied();
            let view = match *op {
                ViewOp::Reshape => this.reshaped(&x, shape),
                ViewOp::Expand => x.with(
                    shape,
                    std::iter::repeat_n(0, shape.len() - x.shape.len()).chain(strides),
                ),
                ViewOp::Permute(ref axes) => {
                    x.with(shape, axes.iter().map(|&dim| x.at.strides[dim]))
                }
                ViewOp::Slice(ref slices) => x.sliced(slices),
                ViewOp::Unfold { dim, step } => {
                    let stepped = |(other, stride)| {
                        if other == dim { stride * step as isize } else { stride }
                    };
                    x.with(shape, strides.enumerate().map(stepped).chain([x.at.strides[dim]]))
                }
                ViewOp::Repeat { dim } => {
                    let mut repeated = x.clone();
                    repeated.shape.insert(dim, shape[dim] / x.shape[dim]);
                    repeated.at.strides.insert(dim, 0);
                    this.reshaped(&repeated, shape)
                }
            };
            // Whoever reads the output trusts these two.
            let (range, len) = (view.at.range(shape), this.values.cells[view.cell].len);
            assert!(
                view.shape == *shape && *range.start() >= 0 && (*range.end() as usize) < len,
                "{op:?} leaves its tensor"
            );
            let part = matches!(op, ViewOp::Slice(_)).then(|| this.part_of_gradient(&view));
            this.values.name(output.id, part.flatten().unwrap_or(view));
        });
    }

    /// A cell of its own for a large slice of a waiting f32 gradient, if that would be stored beside
    /// its twin. A skip connection then keeps only its part of a `cat`'s gradient.
    fn part_of_gradient(&mut self, slice: &Value) -> Option<Value> {
        let (cell, half) = (&self.values.cells[slice.cell], self.half?);
        let is_part = (cell.len.div_ceil(SMALL_SHARE)..cell.len).contains(&slice.len());
        if !self.is_gradient(slice.cell) || !is_part || cell.bytes() < LARGE {
            return None;
        }
        if let Some(Recipe::Pieces(_)) = cell.recipe {
            self.close(slice.cell);
        }
        let cell = &self.values.cells[slice.cell];
        let (Some(Recipe::Expr(formula)), None) = (&cell.recipe, &cell.memory) else { return None };
        let (whole, is_lesser) = (&formula.expr, 2 * slice.len() <= cell.len);
        let is_exact = cell.element == Element::F32 && formula.limits.is_none();
        let is_heavy = !fits([whole, whole]) || self.is_costly_to_keep(slice.cell, whole);
        let expr = viewed(formula, slice).filter(|_| is_exact && is_heavy)?;
        let at = Affine::for_tensor(&slice.shape, slice.at.order().into_iter(), Element::F32);
        let cell = self.deferred_cell(Formula { expr, at: at.clone(), limits: None }, Element::F32);
        // It may be stored before its turn comes to go to a product. The greater part most likely
        // has the first turn, or goes on to the next `cat`.
        if is_lesser {
            self.defer_twin(cell, None, Element::Float(half), None);
        }
        self.bound_readers(cell);
        Some(self.values.view(cell, &slice.shape, at))
    }

    fn reshaped(&mut self, x: &Value, shape: &[usize]) -> Value {
        assert_eq!(x.len(), shape.iter().product::<usize>(), "a reshape keeps its elements");
        if let Some(at) = x.at.reshaped(&x.shape, shape) {
            return Value { shape: shape.into(), at, ..*x };
        }
        self.close(x.cell);
        let element = self.values.cells[x.cell].element;
        let padded = Affine::for_tensor(shape, 0..shape.len(), element);
        let (at, own) = match padded.reshaped(shape, &x.shape) {
            Some(own) => (padded, own),
            None => (Affine::row_major(shape), Affine::row_major(&x.shape)),
        };
        // The copy must stay equal to a tensor that is read elsewhere too.
        let (is_private, expr) = (self.is_private(x), self.one(x, Rounding::IfShared));
        let limits = match &self.values.cells[x.cell].recipe {
            Some(Recipe::Expr(formula)) if is_private && expr.loads().next().is_none() => {
                formula.limits
            }
            _ => None,
        };
        Value {
            cell: self.deferred_cell(Formula { expr, at: own, limits }, element),
            shape: shape.into(),
            at,
            element: x.element,
        }
    }
}
