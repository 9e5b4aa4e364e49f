//! The windows that slide over a batch of images, and where each tap of each lies in memory.

#![allow(clippy::identity_op, reason = "adding 0 makes a value of a kernel's mutable variable")]

use cubecl::prelude::*;
use cubecl::std::FastDivmod;

use crate::View;

/// Along one axis, tap `t` of window `w` is at `first + w * stride + t * spacing`. A tap outside
/// the image is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slide {
    pub(crate) windows: usize,
    pub(crate) taps: usize,
    pub(crate) first: isize,
    pub(crate) stride: usize,
    pub(crate) spacing: usize,
}

impl Slide {
    /// Windows of one tap, which visit each of `size` positions.
    pub(crate) fn identity(size: usize) -> Self {
        Self { windows: size, taps: 1, first: 0, stride: 1, spacing: 1 }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Windows {
    /// `[images, axes.., channels]`.
    pub(crate) images: View,
    /// One for each axis, outermost first.
    pub(crate) slides: Vec<Slide>,
}

impl Windows {
    /// Over all the images. They are numbered in row-major order, as the taps are.
    pub(crate) fn count(&self) -> usize {
        self.images.shape[0] * self.slides.iter().map(|slide| slide.windows).product::<usize>()
    }

    pub(crate) fn taps(&self) -> usize {
        self.slides.iter().map(|slide| slide.taps).product()
    }

    /// The kernel's offsets count `unit` elements, from `skipped` elements before the images.
    pub(crate) fn argument(&self, unit: usize, skipped: usize) -> SlidingLaunch {
        let (mut axes, mut origin) = (SequenceArg::new(), skipped as isize);
        for (dim, slide) in self.slides.iter().enumerate().rev() {
            let size = self.images.shape[dim + 1];
            let pitch = if size > 1 { self.images.strides[dim + 1] } else { 0 };
            origin += slide.first * pitch as isize;
            axes.push(AxisLaunch::new(
                slide.windows as u32,
                slide.taps as u32,
                slide.first as u32,
                slide.stride as u32,
                slide.spacing as u32,
                size as u32,
                pitch / unit,
            ));
        }
        let (ahead, behind) = (origin.max(0) as usize, origin.min(0).unsigned_abs());
        SlidingLaunch::new(axes, self.images.strides[0] / unit, ahead / unit, behind / unit)
    }
}

#[derive(CubeLaunch, CubeType)]
pub(crate) struct Axis {
    windows: FastDivmod<u32>,
    taps: FastDivmod<u32>,
    /// A negative one wraps.
    pub(crate) first: u32,
    pub(crate) stride: u32,
    pub(crate) spacing: u32,
    size: u32,
    pitch: usize,
}

/// [`Windows`] as a kernel sees them.
#[derive(CubeLaunch, CubeType)]
pub(crate) struct Sliding {
    /// Innermost first.
    pub(crate) axes: Sequence<Axis>,
    image_stride: usize,
    /// The first tap of the first window lies at their difference, which may be negative.
    ahead: usize,
    behind: usize,
}

#[cube]
impl Sliding {
    /// A window's coordinate along each axis, innermost first, and then its image.
    pub(crate) fn window(&self, index: u32) -> Sequence<u32> {
        let mut coordinates = Sequence::new();
        let mut rest = index;
        #[unroll]
        for axis in 0..self.axes.len() {
            let axis = &self.axes[axis];
            let (outer, coordinate) = axis.windows.div_mod(rest);
            coordinates.push(coordinate);
            rest = outer;
        }
        coordinates.push(rest + 0);
        coordinates
    }

    /// A tap's coordinate along each axis, innermost first.
    pub(crate) fn tap(&self, index: u32) -> Sequence<u32> {
        let mut coordinates = Sequence::new();
        let mut rest = index;
        #[unroll]
        for axis in 1..self.axes.len() {
            let axis = &self.axes[comptime![axis - 1]];
            let (outer, coordinate) = axis.taps.div_mod(rest);
            coordinates.push(coordinate);
            rest = outer;
        }
        coordinates.push(rest + 0);
        coordinates
    }

    /// The offset of a tap's first channel, and whether it lies inside the image. `shift` moves it
    /// along the innermost axis.
    pub(crate) fn find(&self, window: u32, tap: u32, shift: u32) -> (usize, bool) {
        let (window, tap) = (self.window(window), self.tap(tap));
        // Loops vary one of the two sums, so the compiler can hoist the other.
        let mut of_window = window[self.axes.len()] as usize * self.image_stride;
        let mut of_tap = self.ahead - self.behind;
        let mut is_inside = true;
        #[unroll]
        for index in 0..self.axes.len() {
            let axis = &self.axes[index];
            let corner = window[index] * axis.stride;
            let mut within = tap[index] * axis.spacing;
            if comptime![index == 0] {
                within += shift;
            }
            of_window += corner as usize * axis.pitch;
            of_tap += within as usize * axis.pitch;
            is_inside = is_inside && corner + (within + axis.first) < axis.size;
        }
        (of_window + of_tap, is_inside)
    }
}
