//! Scatters along a short axis. Each element of the table looks through the few keys that may name
//! it, so nothing is sorted.

use cubecl::prelude::*;

use super::gather::{Sizes, SizesLaunch};
use super::{Keys, Lookup};
use crate::elements::{Elements, elements};
use crate::math::nan;
use crate::ptx::await_previous_kernel;
use crate::{View, grid};

/// Reading this many keys costs about as much as the search in a sorted list.
const LONGEST: usize = 64;

/// `sizes` are around the axis, and a bad key is the table's length.
#[cube(launch_unchecked, address_type = "dynamic")]
fn scatter_add_short<B: Numeric, S: Numeric, O: Numeric, K: Int, N: Size>(
    base: &ComptimeOption<Elements<B, N>>,
    values: &Elements<S, N>,
    keys: &[K],
    table: &mut Elements<O, N>,
    sizes: &Sizes,
    #[define(B, S, O, K)] _types: [ElemType; 4],
) {
    await_previous_kernel();
    let len = sizes.outer * sizes.range * sizes.inner;
    if ABSOLUTE_POS >= len {
        terminate!();
    }
    let outer = ABSOLUTE_POS / sizes.inner / sizes.range;
    let first = outer * sizes.count * sizes.inner + ABSOLUTE_POS % sizes.inner;
    #[comptime]
    let mut sum = match base {
        ComptimeOption::Some(base) => base.read(ABSOLUTE_POS),
        ComptimeOption::None => Vector::<f32, N>::new(0.0f32),
    };
    for index in 0..sizes.count {
        let position = first + index * sizes.inner;
        let (key, value) = (usize::cast_from(keys[position]), values.read(position));
        sum = select(key == ABSOLUTE_POS, sum + value, sum);
        sum = select(key == len, Vector::new(nan()), sum);
    }
    table.write(ABSOLUTE_POS, sum);
}

impl Keys {
    /// The axis along which the keys point, if it is short and they have the table's other sizes.
    pub(super) fn short_axis(&self) -> Option<usize> {
        let Lookup::Elements(axis) = self.lookup else { return None };
        let is_whole = |dim: usize| dim == axis || self.shape[dim] == self.table[dim];
        (self.shape[axis] <= LONGEST && (0..self.table.len()).all(is_whole)).then_some(axis)
    }

    pub(super) fn scatter_along(
        &self,
        client: &Client,
        axis: usize,
        base: Option<&View>,
        [values, table]: [&View; 2],
    ) {
        let [outer, inner] =
            [&self.table[..axis], &self.table[axis + 1..]].map(|sizes| sizes.iter().product());
        let [first, terms, sums] =
            [base.unwrap_or(values), values, table].map(|view| view.dtype.storage(client));
        let (cubes, units) = grid::units(client, table.len());
        // SAFETY: the kernel guards its position, and no key is used as an address.
        unsafe {
            scatter_add_short::launch_unchecked(
                client,
                cubes,
                units,
                grid::address_type([values, table].into_iter().chain(base)),
                1,
                base.map(|base| elements(base, 1)).into(),
                elements(values, 1),
                self.list.buffer(),
                elements(table, 1),
                SizesLaunch::new(outer, self.table[axis], self.shape[axis], inner),
                [first, terms, sums, self.list.dtype],
            );
        }
    }
}
