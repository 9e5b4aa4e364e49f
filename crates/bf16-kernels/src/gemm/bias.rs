//! The bias that every kernel's epilogue adds.

use cubecl::prelude::*;

use crate::View;
use crate::dtype::widen_one;

/// A vector that is added to every row of a result.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Bias<S: Numeric> {
    values: ComptimeOption<Box<[S]>>,
    stride: usize,
}

#[cube]
impl<S: Numeric> Bias<S> {
    pub(super) fn is_present(&self) -> comptime_type!(bool) {
        self.values.is_some()
    }

    /// `sum` plus the bias of column `col`, which must exist.
    pub(super) fn add_to(&self, sum: f32, col: usize) -> f32 {
        #[comptime]
        match &self.values {
            ComptimeOption::Some(values) => sum + widen_one::<S>(values[col * self.stride]),
            ComptimeOption::None => sum,
        }
    }
}

pub(super) fn bias_argument<S: Numeric>(bias: Option<&View>) -> BiasLaunch<S> {
    BiasLaunch::new(bias.map(View::buffer).into(), bias.map_or(0, |bias| bias.strides[0]))
}
