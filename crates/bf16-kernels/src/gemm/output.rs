//! How the portable kernels store their result.

use cubecl::prelude::*;

use super::bias::{Bias, bias_argument};
use super::kernel::Job;
use super::schedule::{Schedule, Work};
use crate::dtype::narrow_one;
use crate::walk::{Walk, line_walk};

/// The result, written one element at a time.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Output<S: Numeric, O: Numeric> {
    values: Box<[O]>,
    lines: Walk,
    bias: Bias<S>,
}

#[cube]
impl<S: Numeric, O: Numeric> Output<S, O> {
    /// Stores the sum at (`row`, `col`) of the tile, if that lies inside the result.
    pub(super) fn store(&mut self, sum: f32, row: u32, col: u32, work: &Work, schedule: &Schedule) {
        let (row, col) = (work.row + row, work.col + col);
        if row < schedule.m && col < schedule.n {
            let line = work.matrix as usize * schedule.m as usize + row as usize;
            let value = narrow_one::<O>(self.bias.add_to(sum, work.batch as usize, col as usize));
            let start = self.lines.offset(line);
            self.values[start + col as usize] = value;
        }
    }
}

pub(super) fn output_argument<S: Numeric, O: Numeric>(job: &Job) -> OutputLaunch<S, O> {
    OutputLaunch::new(job.out.buffer(), line_walk(&job.out, 1), bias_argument(job.bias))
}
