//! Copies between layouts and element types.

use cubecl::prelude::*;

use crate::element::{narrow, widen};
use crate::walk::{Walk, vector_walk};
use crate::{Dtype, View, grid};

#[cube(launch_unchecked, address_type = "dynamic")]
fn copy_elements<S: Numeric, O: Numeric, N: Size>(
    source: &[Vector<S, N>],
    target: &mut [Vector<O, N>],
    source_walk: Walk,
    target_walk: Walk,
    vectors: usize,
    #[define(S, O)] _storage: [ElemType; 2],
) {
    if ABSOLUTE_POS < vectors {
        let value = widen(source[source_walk.offset(ABSOLUTE_POS)]);
        target[target_walk.offset(ABSOLUTE_POS)] = narrow(value);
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
    let width = grid::vector_width(client, &[source, target], source.rank() - 1);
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
            source.buffer(),
            target.buffer(),
            vector_walk(source, width),
            vector_walk(target, width),
            vectors,
            [source.dtype.storage(client), target.dtype.storage(client)],
        );
    }
}
