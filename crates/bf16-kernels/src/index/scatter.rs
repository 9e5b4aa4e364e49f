//! Adds values into a table in f32, in the order of their positions and with no atomics.

use cubecl::prelude::*;

use super::Keys;
use super::gather::Sizes;
use crate::copy::{copy_into, fill};
use crate::elements::{Elements, elements};
use crate::error::require;
use crate::math::nan;
use crate::merge::{Runs, Sorted, bound, sorted_argument};
use crate::ptx::await_previous_kernel;
use crate::{Dtype, Error, View, grid};

/// Runs of keys that one launch merges. The lists are short, so launches cost most.
const FAN_IN: usize = 16;
/// Sorted values that are added ahead if they share a key, so that a common key is not one long loop.
const BLOCK: usize = 32;
/// The vectors of a long line that one unit takes. Its search for the line's key costs more than one.
const RUN: usize = 4;

/// The sum of the values at a range of sorted `places`. `at` is their outer and inner position.
#[cube]
fn sum_places<S: Numeric, K: Int, N: Size>(
    values: &Elements<S, N>,
    sorted: &Sorted<K>,
    places: (usize, usize),
    at: (usize, usize),
    sizes: &Sizes,
) -> Vector<f32, N> {
    let mut sum = Vector::<f32, N>::new(0.0f32);
    let first = at.0 * sizes.count * sizes.inner + at.1;
    for place in places.0..places.1 {
        let position = usize::cast_from(sorted.positions[place]);
        sum += values.read(first + position * sizes.inner);
    }
    sum
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn sum_blocks<S: Numeric, K: Int, N: Size>(
    values: &Elements<S, N>,
    sorted: &Sorted<K>,
    blocks: &mut [Vector<f32, N>],
    sizes: &Sizes,
    #[define(S, K)] _types: [ElemType; 2],
) {
    await_previous_kernel();
    let (line, column) = (ABSOLUTE_POS / sizes.inner, ABSOLUTE_POS % sizes.inner);
    let (outer, start) = (line / (sizes.count / BLOCK), line % (sizes.count / BLOCK) * BLOCK);
    if outer < sizes.outer {
        if sorted.keys[start] == sorted.keys[start + BLOCK - 1] {
            blocks[ABSOLUTE_POS] =
                sum_places(values, sorted, (start, start + BLOCK), (outer, column), sizes);
        }
    }
}

/// Each line of the table has `units`.
#[cube(launch_unchecked, address_type = "dynamic")]
fn scatter_add<B: Numeric, S: Numeric, O: Numeric, K: Int, N: Size>(
    base: &ComptimeOption<Elements<B, N>>,
    values: &Elements<S, N>,
    sorted: &Sorted<K>,
    blocks: &[Vector<f32, N>],
    table: &mut Elements<O, N>,
    sizes: &Sizes,
    units: usize,
    #[define(B, S, O, K)] _types: [ElemType; 4],
) {
    await_previous_kernel();
    let line = ABSOLUTE_POS / units;
    let (outer, key) = (line / sizes.range, line % sizes.range);
    if outer >= sizes.outer {
        terminate!();
    }
    let start = bound::<K>(&sorted.keys, 0usize, sizes.count, K::cast_from(key), false);
    let mut end = start;
    if usize::cast_from(sorted.keys[min(start, sizes.count - 1)]) == key {
        end = bound::<K>(&sorted.keys, start, sizes.count, K::cast_from(key), true);
    }
    let head_end = min(start.div_ceil(BLOCK) * BLOCK, end);
    let tail_start = max(end / BLOCK * BLOCK, head_end);
    // A bad key sorts last. Any element may be the one that it was meant for.
    let spoiled = usize::cast_from(sorted.keys[sizes.count - 1]) == sizes.range;
    for column in range_stepped(ABSOLUTE_POS % units, sizes.inner, units) {
        let place = line * sizes.inner + column;
        #[comptime]
        let mut sum = match base {
            ComptimeOption::Some(base) => base.read(place),
            ComptimeOption::None => Vector::<f32, N>::new(0.0f32),
        };
        if start < end {
            sum += sum_places(values, sorted, (start, head_end), (outer, column), sizes);
            for block in head_end / BLOCK..tail_start / BLOCK {
                sum += blocks[(outer * (sizes.count / BLOCK) + block) * sizes.inner + column];
            }
            sum += sum_places(values, sorted, (tail_start, end), (outer, column), sizes);
        }
        table.write(place, select(spoiled, Vector::new(nan()), sum));
    }
}

impl Keys {
    /// `base`, or zeros, with each of `values` added where its key points.
    pub fn scatter_add(
        &self,
        client: &Client,
        base: Option<&View>,
        values: &View,
    ) -> Result<View, Error> {
        require!(
            base.is_none_or(|base| base.dtype == values.dtype),
            "the table must be {} of shape {:?}",
            values.dtype,
            self.table
        );
        self.scatter_add_in(client, base, values, values.dtype)
    }

    /// The same for operands of any types, with a result of `dtype`.
    #[doc(hidden)]
    pub fn scatter_add_in(
        &self,
        client: &Client,
        base: Option<&View>,
        values: &View,
        dtype: Dtype,
    ) -> Result<View, Error> {
        require!(
            values.shape() == self.shape,
            "the values must have shape {:?}, not {:?}",
            self.shape,
            values.shape()
        );
        require!(
            base.is_none_or(|base| base.shape() == self.table),
            "the table must be {dtype} of shape {:?}",
            self.table
        );
        let table = View::empty(client, &self.table, dtype);
        if values.len() == 0 || table.len() == 0 {
            base.map_or_else(|| fill(client, &table, 0.0), |base| copy_into(client, base, &table));
            return Ok(table);
        }
        if let Some(axis) = self.short_axis() {
            self.scatter_along(client, axis, base, [values, &table]);
            return Ok(table);
        }
        let views: Vec<_> = [values, &table].into_iter().chain(base).collect();
        let (width, address) = (self.vector_width(client, &views), grid::address_type(views));
        let [outer, _, inner] = self.extents();
        let blocks = View::empty(client, &[outer, self.list.len() / BLOCK, inner], Dtype::F32);
        let runs = Runs { rows: 1, width: self.list.len(), run: 1 };
        let sorted = runs.merged(client, self.list.clone(), None, FAN_IN, runs.width);
        let [first, terms, sums] =
            [base.unwrap_or(values), values, &table].map(|view| view.dtype.storage(client));
        // SAFETY: both kernels guard their positions, and read only the blocks and places that exist.
        unsafe {
            if blocks.len() > 0 {
                let (cubes, units) = grid::units(client, blocks.len() / width);
                let (values, sorted) = (elements(values, width), sorted_argument(&sorted));
                sum_blocks::launch_unchecked(
                    client,
                    cubes,
                    units,
                    address,
                    width,
                    values,
                    sorted,
                    blocks.buffer(),
                    self.sizes(width),
                    [terms, self.list.dtype],
                );
            }
            // A small table needs all its units to fill the device.
            let is_large = inner / width >= 8 * RUN && table.len() >= 1 << 22;
            let per_line = (inner / width).div_ceil(if is_large { RUN } else { 1 });
            let (cubes, units) = grid::units(client, table.len() / inner * per_line);
            scatter_add::launch_unchecked(
                client,
                cubes,
                units,
                address,
                width,
                base.map(|base| elements(base, width)).into(),
                elements(values, width),
                sorted_argument(&sorted),
                blocks.buffer(),
                elements(&table, width),
                self.sizes(width),
                per_line,
                [first, terms, sums, self.list.dtype],
            );
        }
        Ok(table)
    }
}
