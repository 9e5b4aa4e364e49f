//! The sizes of a convolution, checked once.

use smallvec::SmallVec;

use crate::Error;
use crate::axis::{Axis, MAX_EXTENT, check_windows, product};
use crate::error::require;
use crate::window::Slide;

impl Axis {
    pub(super) fn slide(&self) -> Slide {
        Slide {
            windows: self.outputs,
            taps: self.taps,
            first: -(self.padding as isize),
            // A step that is never taken must not keep a kernel from applying.
            stride: if self.outputs > 1 { self.stride } else { 1 },
            spacing: if self.taps > 1 { self.dilation } else { 1 },
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Geometry {
    pub(super) batch: usize,
    pub(super) groups: usize,
    /// Of the input and of the output, over all the groups.
    pub(super) channels: [usize; 2],
    pub(super) axes: SmallVec<[Axis; 3]>,
}

impl Geometry {
    /// `channels` are the input's and the output's. `axes` start with the outermost.
    pub fn new(
        batch: usize,
        channels: [usize; 2],
        groups: usize,
        axes: &[Axis],
    ) -> Result<Self, Error> {
        check_windows(axes)?;
        require!(
            groups > 0 && channels.iter().all(|count| count.is_multiple_of(groups)),
            "{groups} groups do not divide {} and {} channels: use a common divisor",
            channels[0],
            channels[1]
        );
        let extents = [
            product(batch, axes, |axis| axis.inputs),
            product(batch, axes, |axis| axis.outputs),
            product(channels[0].max(channels[1]).saturating_add(64), axes, |axis| axis.taps),
        ];
        require!(
            extents.into_iter().chain(axes.iter().map(Axis::reach)).all(|n| n <= MAX_EXTENT),
            "the pixels of a batch, the weights of a channel and each padded axis are limited to \
             2^30: split the batch"
        );
        Ok(Self { batch, groups, channels, axes: axes.into() })
    }

    /// Of the input, the weights and the output.
    pub fn shapes(&self) -> [Vec<usize>; 3] {
        let shape = |first: [usize; 2], size: fn(&Axis) -> usize| {
            first.into_iter().chain(self.axes.iter().map(size)).collect()
        };
        [
            shape([self.batch, self.channels[0]], |axis| axis.inputs),
            shape([self.channels[1], self.channels[0] / self.groups], |axis| axis.taps),
            shape([self.batch, self.channels[1]], |axis| axis.outputs),
        ]
    }

    /// Whether each channel has a filter of its own, and no other.
    pub fn is_depthwise(&self) -> bool {
        self.channels == [self.groups; 2]
    }

    pub(super) fn slides(&self) -> Vec<Slide> {
        self.axes.iter().map(Axis::slide).collect()
    }
}
