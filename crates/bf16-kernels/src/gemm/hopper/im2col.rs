//! Loads a convolution's windows with TMA's im2col mode, which walks the images for us.

use cubecl::prelude::*;

use super::tiling::{Blueprint, DEPTH};
use crate::Error;
use crate::error::applies_if;
use crate::gemm::Major;
use crate::gemm::unfolded::{Entry, Unfolded, Unfolding, UnfoldingExpand};
use crate::ptx::barrier::Barrier;
use crate::ptx::transfer::{BatchCoordinates, load_windows};
use crate::ptx::wgmma::BLOCK_BYTES;
use crate::tensor_map::described;
use crate::window::Slide;

/// The bounding box's corners: how far the first window's first tap lies after the image's first
/// position, and the last window's after its last.
fn corners(unfolded: &Unfolded) -> impl Iterator<Item = [isize; 2]> {
    let sizes = &unfolded.windows.images.shape[1..];
    unfolded.windows.slides.iter().zip(sizes).map(|(slide, &size)| {
        let last = slide.first + ((slide.windows - 1) * slide.stride) as isize;
        [slide.first, last - (size as isize - 1)]
    })
}

pub(super) fn applies(unfolded: &Unfolded) -> Result<(), Error> {
    /// The most that an element stride can be.
    const LONGEST_STRIDE: usize = 8;

    let slides = &unfolded.windows.slides;
    // The axes share 16 bits for each corner, and for a tap's offset.
    let range = 1isize << (16 / slides.len());
    let fits = |slide: &Slide| ((slide.taps - 1) * slide.spacing) < range as usize;
    applies_if(slides.iter().all(|slide| slide.stride <= LONGEST_STRIDE), "a stride over 8")?;
    applies_if(
        slides.iter().all(fits)
            && corners(unfolded).flatten().all(|corner| (-range / 2..range / 2).contains(&corner)),
        "the windows reach too far for TMA",
    )
}

/// The map that loads 64 channels of as many windows as a box of `blueprint` has lines.
pub(super) fn map(unfolded: &Unfolded, blueprint: Blueprint) -> TensorMapArg<Tiled> {
    let lines = if unfolded.major == Major::K { blueprint.tiling.rows } else { DEPTH };
    let corner = |side: usize| corners(unfolded).map(|corner| corner[side] as i32).collect();
    let format = TensorMapFormat::Im2col(Im2colArgs {
        pixel_box_lower_corner: corner(0),
        pixel_box_upper_corner: corner(1),
        channels_per_pixel: 64,
        pixels_per_column: lines,
    });
    let strides = unfolded.windows.slides.iter().map(|slide| slide.stride);
    let strides: Vec<_> = [1].into_iter().chain(strides).chain([1]).collect();
    described(unfolded.windows.images.clone(), format).with_elem_stride(strides.into())
}

#[cube]
impl Unfolding {
    /// Loads the left operand's part of a stage, whose first element is at `row` and `k`.
    pub(super) fn load_stage(
        &self,
        target: u32,
        map: u64,
        at: (u32, u32, u32),
        m: u32,
        full: Barrier,
        #[comptime] rows: u32,
    ) {
        let (matrix, row, k) = at;
        if comptime![self.form.major == Major::K] {
            self.load_box(target, map, self.entry(matrix, row, k), full);
        } else {
            #[unroll]
            for block in 0..comptime![rows / 64] {
                // A tap that does not exist might overflow its offset.
                let entry = self.entry(matrix, min(row + block * 64, m - 64), k);
                self.load_box(target + block * BLOCK_BYTES, map, entry, full);
            }
        }
    }

    fn load_box(&self, target: u32, map: u64, entry: Entry, full: Barrier) {
        let (window, tap) = (self.sliding.window(entry.window), self.sliding.tap(entry.tap));
        let mut corner = Sequence::new();
        let mut offsets = Sequence::new();
        corner.push(entry.group * self.group_pitch + entry.channel);
        #[unroll]
        for index in 0..tap.len() {
            let axis = &self.sliding.axes[index];
            corner.push(window[index] * axis.stride + axis.first);
            offsets.push(tap[index] * axis.spacing);
        }
        corner.push(window[tap.len()]);
        load_windows(target, map, &corner, &offsets, full);
    }

    /// Where a matrix of the right operand lies in its batch: by any taps, and then by its group.
    pub(super) fn rhs_batch(&self, matrix: u32, #[comptime] present: bool) -> BatchCoordinates {
        let entry = self.entry(matrix, 0u32, 0u32);
        let mut at = if comptime![self.form.major == Major::K] {
            self.sliding.tap(self.partner(entry.tap))
        } else {
            Sequence::new()
        };
        at.push(entry.group);
        at.push(0u32.runtime());
        at.push(0u32.runtime());
        BatchCoordinates { inner: at[0usize], middle: at[1usize], outer: at[2usize], present }
    }
}
