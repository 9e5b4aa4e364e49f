//! Copies between layouts and element types.

use cubecl::prelude::*;

use crate::elements::{Elements, elements};
use crate::ptx::await_previous_kernel;
use crate::{Dtype, View, grid};

#[cube(launch_unchecked, address_type = "dynamic")]
fn copy_elements<S: Numeric, O: Numeric, N: Size>(
    source: &Elements<S, N>,
    target: &mut Elements<O, N>,
    vectors: usize,
    #[define(S, O)] _storage: [ElemType; 2],
) {
    await_previous_kernel();
    if ABSOLUTE_POS < vectors {
        target.write(ABSOLUTE_POS, source.read(ABSOLUTE_POS));
    }
}

/// A dense copy of `source` in `dtype`.
pub fn copy(client: &Client, source: &View, dtype: Dtype) -> View {
    let target = View::empty(client, &source.shape, dtype);
    copy_into(client, source, &target);
    target
}

pub(crate) fn copy_into(client: &Client, source: &View, target: &View) {
    assert_eq!(source.shape, target.shape);
    if source.len() == 0 {
        return;
    }
    let width = grid::row_vector_width(client, &[source, target]);
    let vectors = source.len() / width;
    let (cubes, units) = grid::units(client, vectors);
    // SAFETY: the kernel guards its index, and both walks stay inside their views.
    unsafe {
        copy_elements::launch_unchecked(
            client,
            cubes,
            units,
            grid::address_type([source, target]),
            width,
            elements(source, width),
            elements(target, width),
            vectors,
            [source.dtype.storage(client), target.dtype.storage(client)],
        );
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn fill_elements<O: Numeric, N: Size>(
    target: &mut Elements<O, N>,
    value: f32,
    vectors: usize,
    #[define(O)] _storage: ElemType,
) {
    await_previous_kernel();
    if ABSOLUTE_POS < vectors {
        target.write(ABSOLUTE_POS, Vector::new(value));
    }
}

pub(crate) fn fill(client: &Client, target: &View, value: f32) {
    if target.len() == 0 {
        return;
    }
    let width = grid::row_vector_width(client, &[target]);
    let (vectors, address) = (target.len() / width, grid::address_type([target]));
    let (cubes, units) = grid::units(client, vectors);
    // SAFETY: the kernel guards its index.
    unsafe {
        fill_elements::launch_unchecked(
            client,
            cubes,
            units,
            address,
            width,
            elements(target, width),
            value,
            vectors,
            target.dtype.storage(client),
        );
    }
}
