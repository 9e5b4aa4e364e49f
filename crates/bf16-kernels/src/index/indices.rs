//! Reading indices of any integer type.

use cubecl::prelude::*;

use crate::walk::{Walk, walk};

/// A tensor of integers of any type.
pub type IndexView = crate::View<cubecl::ir::ElemType>;

#[derive(CubeLaunch, CubeType)]
pub(crate) struct Indices<I: Int> {
    values: Box<[I]>,
    walk: Walk,
}

#[cube]
impl<I: Int> Indices<I> {
    /// Element `position`, in row-major order.
    pub(crate) fn get(&self, position: usize) -> i64 {
        i64::cast_from(self.values[self.walk.offset(position)])
    }
}

pub(crate) fn indices_argument<I: Int>(indices: &IndexView) -> IndicesLaunch<I> {
    IndicesLaunch::new(indices.buffer(), walk(indices.dims()))
}
