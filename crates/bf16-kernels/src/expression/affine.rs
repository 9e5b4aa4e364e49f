//! Affine functions of a tensor's index: strides that may be negative, and an offset.

use std::ops::RangeInclusive;

use cubecl::zspace::Strides;
use smallvec::{SmallVec, smallvec};

use super::Element;
use crate::view::ALIGNMENT;

/// A number for each dimension.
pub type Sizes = SmallVec<[usize; 5]>;

/// `offset`, plus each coordinate times its stride.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Affine {
    pub offset: isize,
    pub strides: SmallVec<[isize; 5]>,
}

impl Affine {
    /// Counts the elements of `shape` in row-major order.
    pub fn row_major(shape: &[usize]) -> Self {
        Self::packed(shape, 0..shape.len(), false)
    }

    /// The layout of a new tensor whose dimensions lie in `order`, outermost first. Half rows start
    /// at multiples of 16 bytes, so that a product can read them in place.
    pub fn for_tensor(
        shape: &[usize],
        order: impl DoubleEndedIterator<Item = usize>,
        element: Element,
    ) -> Self {
        Self::packed(shape, order, matches!(element, Element::Float(dtype) if dtype.size() == 2))
    }

    fn packed(shape: &[usize], order: impl DoubleEndedIterator<Item = usize>, pads: bool) -> Self {
        let (mut strides, mut step) = (smallvec![0; shape.len()], 1);
        for dim in order.rev().filter(|&dim| shape[dim] > 1) {
            strides[dim] = step as isize;
            // Padding may at most double the memory.
            let is_padded = pads && step == 1 && 2 * shape[dim] >= ALIGNMENT;
            step *= if is_padded { shape[dim].next_multiple_of(ALIGNMENT) } else { shape[dim] };
        }
        Self { offset: 0, strides }
    }

    /// With a stride of 0 for each dimension of size 1, so that equal functions compare equal.
    pub fn new(offset: isize, shape: &[usize], strides: impl IntoIterator<Item = isize>) -> Self {
        let stride = |(&size, stride)| if size > 1 { stride } else { 0 };
        Self { offset, strides: shape.iter().zip(strides).map(stride).collect() }
    }

    /// The strides, which must not be negative. A dimension of size 1 gets the one that would
    /// continue its neighbour, as kernels that test for a row-major tensor expect.
    pub fn unsigned(&self, shape: &[usize]) -> Strides {
        let (mut strides, mut next) = (Strides::new(shape), 1);
        for dim in (0..shape.len()).rev() {
            strides[dim] = if shape[dim] > 1 { self.strides[dim] as usize } else { next };
            next = (strides[dim] * shape[dim]).max(1);
        }
        strides
    }

    /// The least and the greatest value on `shape`, which must have elements.
    pub fn range(&self, shape: &[usize]) -> RangeInclusive<isize> {
        let (mut least, mut greatest) = (self.offset, self.offset);
        for (&size, &stride) in shape.iter().zip(&self.strides) {
            *(if stride < 0 { &mut least } else { &mut greatest }) += (size as isize - 1) * stride;
        }
        least..=greatest
    }

    /// Elements from the first to the last, inclusive.
    pub fn span(&self, shape: &[usize]) -> usize {
        let range = self.range(shape);
        if shape.contains(&0) { 0 } else { (range.end() - range.start() + 1) as usize }
    }

    /// How many indices of `shape` have different values, if broadcasts are all that repeats them.
    pub fn distinct(&self, shape: &[usize]) -> usize {
        let size = |(&size, &stride): (&usize, _)| if stride == 0 { size.min(1) } else { size };
        shape.iter().zip(&self.strides).map(size).product()
    }

    /// Whether no two indices of `shape` have the same value.
    pub fn is_injective(&self, shape: &[usize]) -> bool {
        let mut dims = self.order().into_iter().rev().filter(|&dim| shape[dim] > 1);
        let outside = |reach: usize, dim: usize| {
            let stride = self.strides[dim].unsigned_abs();
            (stride > reach).then(|| reach + (shape[dim] - 1) * stride)
        };
        dims.try_fold(0, outside).is_some()
    }

    /// The dimensions from the longest stride to the shortest. One with no stride keeps its place.
    pub fn order(&self) -> Sizes {
        let mut order: Sizes = (0..self.strides.len()).collect();
        let places: Sizes = order.iter().copied().filter(|&dim| self.strides[dim] != 0).collect();
        let mut sorted = places.clone();
        sorted.sort_by_key(|&dim| std::cmp::Reverse(self.strides[dim].unsigned_abs()));
        places.into_iter().zip(sorted).for_each(|(place, dim)| order[place] = dim);
        order
    }

    /// The same values in row-major order on `to`, if an affine function can give them.
    pub fn reshaped(&self, from: &[usize], to: &[usize]) -> Option<Self> {
        if from.contains(&0) {
            return Some(Self::row_major(to));
        }
        let mut strides = smallvec![0; to.len()];
        let mut old = from.iter().zip(&self.strides).rev().filter(|&(&size, _)| size != 1);
        // A run of evenly spaced elements that no new dimension has taken yet.
        let (mut left, mut step) = (1usize, 1);
        for (dim, &size) in to.iter().enumerate().rev().filter(|&(_, &size)| size != 1) {
            while !left.is_multiple_of(size) {
                let (&outer, &stride) = old.next()?;
                if left > 1 && stride != left as isize * step {
                    return None;
                }
                step = if left == 1 { stride } else { step };
                left *= outer;
            }
            strides[dim] = step;
            (left, step) = (left / size, step * size as isize);
        }
        Some(Self { offset: self.offset, strides })
    }
}

/// Dimensions that every function of a launch steps through evenly, as one.
#[derive(Clone, Debug)]
pub(crate) struct Axis {
    pub(crate) size: usize,
    /// One for each function.
    pub(crate) strides: SmallVec<[isize; 8]>,
}

/// The fewest axes that cover the dimensions in `order`, which starts with the outermost. They
/// start with the innermost, and there is at least one.
pub(crate) fn coalesce(shape: &[usize], order: &[usize], functions: &[&Affine]) -> Vec<Axis> {
    let mut axes: Vec<Axis> = Vec::new();
    for &dim in order.iter().rev().filter(|&&dim| shape[dim] != 1) {
        let strides: SmallVec<_> = functions.iter().map(|function| function.strides[dim]).collect();
        let continues = |axis: &&mut Axis| {
            axis.strides
                .iter()
                .map(|stride| stride * axis.size as isize)
                .eq(strides.iter().copied())
        };
        match axes.last_mut().filter(continues) {
            Some(inner) => inner.size *= shape[dim],
            None => axes.push(Axis { size: shape[dim], strides }),
        }
    }
    if axes.is_empty() {
        axes.push(Axis { size: 1, strides: smallvec![0; functions.len()] });
    }
    axes
}

/// The axis of the last dimension, and then those that count the rows.
pub(crate) fn columns_then_rows(shape: &[usize], functions: &[&Affine]) -> Vec<Axis> {
    let last = shape.len() - 1;
    let mut axes = coalesce(shape, &[last], functions);
    axes.extend(coalesce(shape, &Vec::from_iter(0..last), functions));
    axes
}

/// Rewrites `functions` of `shape` for a view of a tensor of that shape. `home` is the tensor's
/// layout, and `view` is that of the view, on `view_shape`, in the same memory.
///
/// It returns `None` where one of them would not be affine, as when the view merges two dimensions
/// of which a function is broadcast along one.
pub(super) fn through_view(
    functions: &[&Affine],
    (shape, home): (&[usize], &Affine),
    (view_shape, view): (&[usize], &Affine),
) -> Option<Vec<Affine>> {
    let all: SmallVec<[&Affine; 8]> = [home].into_iter().chain(functions.iter().copied()).collect();
    let at_origin = |function: &&Affine| Affine {
        offset: function.offset,
        strides: smallvec![0; view_shape.len()],
    };
    let mut rewritten: Vec<_> = functions.iter().map(at_origin).collect();
    // Each axis of the tensor takes its digit of the view's offset and strides.
    let mut rest = Affine { offset: view.offset - home.offset, strides: view.strides.clone() };
    for axis in coalesce(shape, &home.order(), &all).iter().rev() {
        let step = axis.strides[0].max(1);
        let digit = |value: &mut isize| std::mem::replace(value, *value % step) / step;
        let coordinate = Affine {
            offset: digit(&mut rest.offset),
            strides: rest.strides.iter_mut().map(digit).collect(),
        };
        let range = coordinate.range(view_shape);
        if *range.start() < 0 || *range.end() >= axis.size as isize {
            return None;
        }
        for (function, &stride) in rewritten.iter_mut().zip(&axis.strides[1..]) {
            function.offset += coordinate.offset * stride;
            let pairs = function.strides.iter_mut().zip(&coordinate.strides);
            pairs.for_each(|(total, digit)| *total += digit * stride);
        }
    }
    Some(rewritten)
}
