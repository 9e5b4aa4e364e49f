//! A tensor that is read or written one vector per unit.

use cubecl::prelude::*;

use crate::View;
use crate::dtype::{narrow, widen};
use crate::walk::{Walk, vector_walk};

#[derive(CubeLaunch, CubeType)]
pub(crate) struct Elements<S: Numeric, N: Size> {
    vectors: Box<[Vector<S, N>]>,
    walk: Walk,
}

#[cube]
impl<S: Numeric, N: Size> Elements<S, N> {
    pub(crate) fn read(&self, index: usize) -> Vector<f32, N> {
        self.read_past(0usize, index)
    }

    /// Of the view that starts `skipped` vectors later, which Vulkan might not be able to bind.
    pub(crate) fn read_past(&self, skipped: usize, index: usize) -> Vector<f32, N> {
        widen(self.vectors[skipped + self.walk.offset(index)])
    }

    pub(crate) fn write(&mut self, index: usize, value: Vector<f32, N>) {
        self.write_past(0usize, index, value);
    }

    pub(crate) fn write_past(&mut self, skipped: usize, index: usize, value: Vector<f32, N>) {
        let at = skipped + self.walk.offset(index);
        self.vectors[at] = narrow(value);
    }
}

pub(crate) fn elements<S: Numeric, N: Size>(view: &View, width: usize) -> ElementsLaunch<S, N> {
    ElementsLaunch::new(view.buffer(), vector_walk(view, width))
}
