//! Pooling and interpolation of `[batch, channels, axes..]`, and their gradients.
//!
//! Each is separable: along every axis, an output takes a few inputs with weights. One kernel sums
//! over those for the forward pass, and over the outputs that take an input for the backward pass.
//! So each result has one owner, and the order of its f32 sum is fixed. The kernel reads an
//! expression, and finds its pixels with whole numbers.
//!
//! This module serves `bf16-engine`, and may change in any release.

mod kernel;
mod line;

use smallvec::SmallVec;

use crate::Error;
pub use crate::axis::Axis;
use crate::axis::{MAX_EXTENT, check_windows, product};
use crate::error::require;
use crate::expression::{Affine, Element, Sizes};

/// How an output is made of the inputs along each axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    /// The largest of a window. The last NaN wins, and of equals the first.
    Max,
    /// The mean of a window, in which the padding may count.
    Average { counts_padding: bool },
    /// The mean of the inputs that an equal share of the axis touches.
    Adaptive,
    /// The input under an output's start, or under its centre.
    Nearest { is_centered: bool },
    /// Past the edge, this and the next repeat the last input.
    Linear { aligns_corners: bool },
    /// Keys' cubic with a = -0.75.
    Cubic { aligns_corners: bool },
    /// Three lobes, scaled so that the weights inside the image sum to 1.
    Lanczos { aligns_corners: bool },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Resampling {
    rule: Rule,
    axes: SmallVec<[Axis; 3]>,
    is_backward: bool,
}

impl Resampling {
    /// The forward pass. `axes` start with the outermost.
    pub fn new(rule: Rule, axes: &[Axis]) -> Result<Self, Error> {
        check_windows(axes)?;
        require!(
            axes.iter().all(|axis| axis.inputs > 0 || axis.outputs == 0),
            "an image with no pixels has nothing to sample"
        );
        let extents = [product(1, axes, |axis| axis.inputs), product(1, axes, |axis| axis.outputs)];
        require!(
            extents.into_iter().chain(axes.iter().map(Axis::reach)).all(|n| n <= MAX_EXTENT),
            "the pixels of an image and each padded axis are limited to 2^30: work on tiles"
        );
        Ok(Self { rule, axes: axes.into(), is_backward: false })
    }

    /// From the output's gradient to the input's. That of [`Rule::Max`] also reads its indices.
    pub fn backward(&self) -> Self {
        Self { is_backward: true, ..self.clone() }
    }

    /// Whether it gives the index of each result too, among the pixels of its image.
    pub fn has_indices(&self) -> bool {
        self.rule == Rule::Max && !self.is_backward
    }

    /// Whether each result is one of the inputs.
    pub fn only_selects(&self) -> bool {
        matches!(self.rule, Rule::Max | Rule::Nearest { .. }) && !self.is_backward
    }

    /// Of the result, from that of what it reads.
    pub fn result_shape(&self, shape: &[usize]) -> Sizes {
        let size = |axis: &Axis| if self.is_backward { axis.inputs } else { axis.outputs };
        shape[..2].iter().copied().chain(self.axes.iter().map(size)).collect()
    }
}

/// A launch, but for its expression.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Resample {
    pub resampling: Resampling,
    /// Of the results.
    pub is_channels_last: bool,
    /// The node of the indices that a maximum's backward pass reads.
    pub indices_root: Option<u8>,
    /// The type of the indices that its forward pass writes, if they are wanted.
    pub indices: Option<Element>,
}

impl Resample {
    /// Where a result of this shape and type will lie.
    pub fn layout(&self, shape: &[usize], element: Element) -> Affine {
        Affine::for_tensor(shape, self.order(shape.len()).into_iter(), element)
    }

    fn order(&self, rank: usize) -> Sizes {
        let mut order: Sizes = (0..rank).collect();
        order[1..].rotate_left(self.is_channels_last.into());
        order
    }
}
