//! An operand as the engines without TMA address it.

use cubecl::prelude::*;

use super::schedule::Place;
use crate::View;

/// `[batch, heads, length, dimension]`.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Operand<S: Numeric> {
    pub(super) values: Box<[S]>,
    pub(super) strides: (usize, usize, usize, usize),
    pub(super) length: u32,
    pub(super) dimension: u32,
}

#[cube]
impl<S: Numeric> Operand<S> {
    /// Of the row that lies `below` the first of `place`.
    pub(super) fn start(&self, place: Place, below: u32) -> usize {
        let head = place.batch as usize * self.strides.0 + place.head as usize * self.strides.1;
        head + (place.row + below) as usize * self.strides.2
    }
}

pub(super) fn operands<S: Numeric>(views: [&View; 4]) -> SequenceArg<Operand<S>> {
    let operand = |view: &View| {
        let strides = (view.strides[0], view.strides[1], view.strides[2], view.strides[3]);
        OperandLaunch::new(view.buffer(), strides, view.shape[2] as u32, view.shape[3] as u32)
    };
    views.into_iter().map(operand).collect()
}
