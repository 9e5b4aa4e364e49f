//! Copies an operand's part of a stage with `cp.async`: lines of a matrix, or a convolution's windows.

use cubecl::prelude::*;

use crate::View;
use crate::gemm::problem::Operand;
use crate::gemm::schedule::{Schedule, Work};
use crate::gemm::unfolded::Unfolding;
use crate::gemm::{Gemm, Major, Unfolded};
use crate::ptx::transfer::{copy_async, copy_whole_async, global_address};
use crate::swizzle::{Swizzle, swizzled};
use crate::walk::{Walk, walk};

/// An operand whose lines are contiguous and aligned.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Lines {
    values: Box<[u16]>,
    matrices: Walk,
    line_stride: usize,
    /// M or N.
    extent: u32,
    unfolding: ComptimeOption<Unfolding>,
    #[cube(comptime)]
    pub(super) staging: Staging,
    /// Whether a step must look its matrix up, as several are summed.
    #[cube(comptime)]
    folded: bool,
    /// Whether lines end inside a chunk.
    #[cube(comptime)]
    ragged: bool,
}

/// An operand's part of a stage: lines of 16-byte chunks, as they lie in global memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Staging {
    pub(super) extent: u32,
    pub(super) depth: u32,
    pub(super) major: Major,
}

impl Staging {
    fn lines(self) -> u32 {
        if self.major == Major::K { self.extent } else { self.depth }
    }

    pub(super) fn swizzle(self) -> Swizzle {
        Swizzle { chunks: self.chunks(), transposed: self.major == Major::Mn }
    }

    fn chunks(self) -> u32 {
        self.extent * self.depth / 8 / self.lines()
    }
}

/// One of several portions of a stage's copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Portion {
    pub(super) index: u32,
    pub(super) count: u32,
    /// That share the copies.
    pub(super) units: u32,
}

#[cube]
impl Lines {
    /// Starts to copy `step` of the tile that begins at `mn` into the stage at `target`. Past the
    /// last step it copies zeros: a branch would keep the copies from mixing with the products.
    pub(super) fn fetch(
        &self,
        target: u32,
        mn: u32,
        step: u32,
        work: &Work,
        schedule: &Schedule,
        #[comptime] portion: Portion,
    ) {
        let (staging, units) = (comptime![self.staging], comptime![portion.units]);
        let exists = step < work.steps.end;
        let (matrix, step) =
            if comptime![self.folded] { schedule.locate(work, step) } else { (work.batch, step) };
        let k = work.depth.start + step * staging.depth;
        let (first_line, first, lines, line_len) = if comptime![staging.major == Major::K] {
            (mn, k, self.extent, work.depth.end)
        } else {
            (k, mn, work.depth.end, self.extent)
        };
        let (line, chunk) =
            (UNIT_POS_X / comptime![staging.chunks()], UNIT_POS_X % comptime![staging.chunks()]);
        let element = first + chunk * 8;
        let bytes = min(line_len - min(element, line_len), 8) * 2;
        let start = self.matrices.offset(matrix as usize)
            + (first_line + line) as usize * self.line_stride
            + element as usize;
        let mut source = global_address::<u16>(&self.values) + u64::cast_from(start) * 2;
        let target = target + swizzled(line, chunk, comptime![staging.swizzle()]);
        let lines_left =
            select(exists && element < line_len, lines as i32 - (first_line + line) as i32, 0i32);

        // Every round has the same permutation.
        let spacing = comptime![units / staging.chunks()];
        #[unroll]
        for round in 0..comptime![staging.lines() / spacing] {
            if comptime![round % portion.count == portion.index] {
                let exists = comptime![(round * spacing) as i32] < lines_left;
                let target = target + round * units * 16;
                #[comptime]
                match &self.unfolding {
                    ComptimeOption::Some(unfolding) => {
                        let line = first_line + line + comptime![round * spacing];
                        self.gather(target, unfolding, (matrix, line, element), exists);
                    }
                    ComptimeOption::None => self.copy(target, source, bytes, exists),
                }
            }
            source += u64::cast_from(self.line_stride) * comptime![u64::from(spacing) * 2];
        }
    }

    /// Copies the chunk of a window. `at` is its matrix, its line and its first element.
    fn gather(&self, target: u32, unfolding: &Unfolding, at: (u32, u32, u32), exists: bool) {
        let (offset, channels) = if comptime![self.staging.major == Major::K] {
            unfolding.find(at.0, at.1, at.2)
        } else {
            unfolding.find(at.0, at.2, at.1)
        };
        let source = global_address::<u16>(&self.values) + u64::cast_from(offset) * 2;
        self.copy(target, source, min(channels, 8) * 2, exists && channels > 0);
    }

    fn copy(&self, target: u32, source: u64, bytes: u32, exists: bool) {
        if comptime![self.ragged] {
            copy_async(target, source, select(exists, bytes, 0u32));
        } else {
            copy_whole_async(target, source, exists);
        }
    }
}

/// `extent` is the M or N of `lines`, which are aligned.
pub(super) fn of_lines(lines: &View, extent: usize, staging: Staging, gemm: &Gemm) -> LinesLaunch {
    LinesLaunch::new(
        lines.buffer(),
        walk(Operand(lines.clone()).batch_dims()),
        lines.strides[lines.rank() - 2],
        extent as u32,
        None.into(),
        staging,
        gemm.summed_rank > 0,
        !lines.width().is_multiple_of(8),
    )
}

pub(super) fn of_windows(unfolded: &Unfolded, staging: Staging, gemm: &Gemm) -> LinesLaunch {
    LinesLaunch::new(
        unfolded.windows.images.buffer(),
        walk([].into_iter()),
        0,
        gemm.m() as u32,
        Some(unfolded.argument(1)).into(),
        staging,
        gemm.summed_rank > 0,
        !unfolded.channels.is_multiple_of(8),
    )
}
