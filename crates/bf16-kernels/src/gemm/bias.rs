//! The bias that every kernel's epilogue adds.

use cubecl::prelude::*;

use crate::View;
use crate::dtype::widen_one;

/// A vector that is added to every row of a result, or one for each of its matrices.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Bias<S: Numeric> {
    values: ComptimeOption<Box<[S]>>,
    stride: usize,
    batch_stride: ComptimeOption<usize>,
}

#[cube]
impl<S: Numeric> Bias<S> {
    pub(super) fn is_present(&self) -> comptime_type!(bool) {
        self.values.is_some()
    }

    /// `sum` plus the bias of column `col` in matrix `batch`, which must exist.
    pub(super) fn add_to(&self, sum: f32, batch: usize, col: usize) -> f32 {
        let mut place = col * self.stride;
        #[comptime]
        if let ComptimeOption::Some(batch_stride) = &self.batch_stride {
            place += batch * *batch_stride;
        }
        #[comptime]
        match &self.values {
            ComptimeOption::Some(values) => sum + widen_one::<S>(values[place]),
            ComptimeOption::None => sum,
        }
    }
}

pub(super) fn bias_argument<S: Numeric>(bias: Option<&View>) -> BiasLaunch<S> {
    let stride = bias.map_or(0, |bias| bias.strides[bias.rank() - 1]);
    let batch_stride = bias.filter(|bias| bias.rank() == 2).map(|bias| bias.strides[0]);
    BiasLaunch::new(bias.map(View::buffer).into(), stride, batch_stride.into())
}
