use cubecl::prelude::*;

use super::Keys;
use crate::elements::{Elements, elements};
use crate::error::require;
use crate::math::nan;
use crate::ptx::await_previous_kernel;
use crate::{Dtype, Error, View, grid};

/// A lookup's sizes. The table is `[outer, range, inner]` and the values `[outer, count, inner]`,
/// with `inner` in vectors.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Sizes {
    pub(super) outer: usize,
    pub(super) range: usize,
    pub(super) count: usize,
    pub(super) inner: usize,
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn gather<S: Numeric, O: Numeric, K: Int, N: Size>(
    table: &Elements<S, N>,
    keys: &[K],
    values: &mut Elements<O, N>,
    sizes: &Sizes,
    #[define(S, O, K)] _types: [ElemType; 3],
) {
    await_previous_kernel();
    let (line, column) = (ABSOLUTE_POS / sizes.inner, ABSOLUTE_POS % sizes.inner);
    if line < sizes.outer * sizes.count {
        let key = usize::cast_from(keys[line % sizes.count]);
        let mut value = Vector::<f32, N>::new(nan());
        if key < sizes.range {
            value = table.read((line / sizes.count * sizes.range + key) * sizes.inner + column);
        }
        values.write(ABSOLUTE_POS, value);
    }
}

impl Keys {
    /// What the keys take from `table`.
    pub fn gather(&self, client: &Client, table: &View) -> Result<View, Error> {
        self.gather_in(client, table, table.dtype)
    }

    /// The same with a result of `dtype`.
    #[doc(hidden)]
    pub fn gather_in(&self, client: &Client, table: &View, dtype: Dtype) -> Result<View, Error> {
        require!(
            table.shape() == self.table,
            "the keys are for shape {:?}, not {:?}",
            self.table,
            table.shape()
        );
        let values = View::empty(client, &self.shape, dtype);
        if values.len() == 0 {
            return Ok(values);
        }
        // An empty table has no memory to bind, and no key reads it.
        let table = if table.len() == 0 { &values.empty_like(client) } else { table };
        let width = self.vector_width(client, &[table, &values]);
        let (cubes, units) = grid::units(client, values.len() / width);
        // SAFETY: the kernel guards its position and its key.
        unsafe {
            gather::launch_unchecked(
                client,
                cubes,
                units,
                grid::address_type([table, &values]),
                width,
                elements(table, width),
                self.list.buffer(),
                elements(&values, width),
                self.sizes(width),
                [table.dtype.storage(client), dtype.storage(client), self.list.dtype],
            );
        }
        Ok(values)
    }

    pub(super) fn sizes(&self, width: usize) -> SizesLaunch {
        let [outer, range, inner] = self.extents();
        SizesLaunch::new(outer, range, self.list.len(), inner / width)
    }
}
