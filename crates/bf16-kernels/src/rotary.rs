//! Rotary position encoding: each pair of neighbouring columns turns by an angle from a table.

use cubecl::prelude::*;

use crate::elements::{Elements, elements};
use crate::error::require;
use crate::ptx::await_previous_kernel;
use crate::{Dtype, Error, View, grid};

/// The views walk `x` in the order of its memory. `table` has two elements for each of its own.
#[cube(launch_unchecked, address_type = "dynamic")]
fn rotate_pairs<S: Numeric, T: Numeric, O: Numeric, N: Size>(
    x: &Elements<S, N>,
    table: &Elements<T, N>,
    skipped: usize,
    out: &mut Elements<O, N>,
    steps: usize,
    #[comptime] backward: bool,
    #[define(S, T, O)] _storage: [ElemType; 3],
) {
    await_previous_kernel();
    if ABSOLUTE_POS >= steps {
        terminate!();
    }
    // A unit takes whole pairs, even where it must read them one element at a time.
    let width = N::value();
    let vectors = comptime![2usize.div_ceil(width)];
    let mut values = gathered(x, 0usize, ABSOLUTE_POS * vectors, vectors);
    let turns = gathered(table, skipped, ABSOLUTE_POS * vectors * 2, comptime![vectors * 2]);
    #[unroll]
    for pair in 0..comptime![vectors * width / 2] {
        let (even, odd) = (values[2 * pair], values[2 * pair + 1]);
        let (even_sine, odd_sine) = (turns[4 * pair + 1], turns[4 * pair + 3]);
        values[2 * pair] =
            fma(even, turns[4 * pair], odd * if backward { odd_sine } else { -even_sine });
        values[2 * pair + 1] =
            fma(odd, turns[4 * pair + 2], even * if backward { -even_sine } else { odd_sine });
    }
    #[unroll]
    for index in 0..vectors {
        let mut vector = Vector::<f32, N>::empty();
        #[unroll]
        for i in 0..width {
            vector.insert(i, values[index * width + i]);
        }
        out.write(ABSOLUTE_POS * vectors + index, vector);
    }
}

#[cube]
fn gathered<S: Numeric, N: Size>(
    from: &Elements<S, N>,
    skipped: usize,
    first: usize,
    #[comptime] vectors: usize,
) -> Array<f32> {
    let width = N::value();
    let mut values = Array::<f32>::new(comptime![vectors * width]);
    #[unroll]
    for index in 0..vectors {
        let vector = from.read_past(skipped, first + index);
        #[unroll]
        for i in 0..width {
            values[index * width + i] = vector.extract(i);
        }
    }
    values
}

/// Turns `x`, which is `[.., length, width]`, by the cosines and sines `table[start..]`, which is
/// `[positions, width, 2]`. If `backward`, it is that function's gradient. The result's dimensions
/// lie in memory in the order of those of `x`.
pub fn rotary(
    client: &Client,
    x: &View,
    table: &View,
    start: usize,
    backward: bool,
) -> Result<View, Error> {
    rotary_in(client, [x, table], start, backward, x.dtype)
}

/// The order in memory of the dimensions of [`rotary`]'s result, outermost first.
#[doc(hidden)]
pub fn rotary_order(strides: &[usize]) -> Vec<usize> {
    let last = strides.len() - 1;
    let mut order: Vec<_> = (0..=last).collect();
    order[..last].sort_by_key(|&dim| std::cmp::Reverse(strides[dim]));
    order
}

/// The same as [`rotary`], with a result of `dtype`.
#[doc(hidden)]
pub fn rotary_in(
    client: &Client,
    [x, table]: [&View; 2],
    start: usize,
    backward: bool,
    dtype: Dtype,
) -> Result<View, Error> {
    check_rotary(x.shape(), table.shape(), start)?;
    let (last, order) = (x.rank() - 1, rotary_order(x.strides()));
    let permuted = |view: &View, order: &[usize]| {
        let (shape, strides): (Vec<_>, Vec<_>) =
            order.iter().map(|&dim| (view.shape[dim], view.strides[dim])).unzip();
        View { shape: shape.into(), strides: strides.into(), ..view.clone() }
    };
    let source = permuted(x, &order);
    let out = View::empty(client, source.shape(), dtype);

    if x.len() > 0 {
        let table = &if table.strides[1..] == [2, 1] {
            table.clone()
        } else {
            crate::copy(client, table, table.dtype)
        };
        let rows = View {
            shape: [x.shape[last - 1], 2 * x.width()].into(),
            strides: [table.strides[0], 1].into(),
            ..table.clone()
        };
        let turns =
            permuted(&rows.broadcast(&[&x.shape[..last], &[2 * x.width()]].concat()), &order);
        let width = grid::vector_width(client, &[&source, &turns, &out], last);
        let width = if (start * table.strides[0]).is_multiple_of(width) { width } else { 1 };
        let steps = x.len() / width.max(2);
        let (cubes, units) = grid::units(client, steps);
        let address = grid::address_type([&source, &turns, &out, table]);
        // SAFETY: the kernel guards its index, and the table has two elements for each of `x`.
        unsafe {
            rotate_pairs::launch_unchecked(
                client,
                cubes,
                units,
                address,
                width,
                elements(&source, width),
                elements(&turns, width),
                start * table.strides[0] / width,
                elements(&out, width),
                steps,
                backward,
                [x.dtype, table.dtype, dtype].map(|dtype| dtype.storage(client)),
            );
        }
    }
    let mut inverse: Vec<_> = (0..=last).collect();
    inverse.sort_by_key(|&place| order[place]);
    Ok(permuted(&out, &inverse))
}

/// Whether tensors of these shapes suit [`rotary`].
pub fn check_rotary(x: &[usize], table: &[usize], start: usize) -> Result<(), Error> {
    require!(
        matches!((x, table), (&[.., length, width], &[positions, columns, 2]) if width == columns && width % 2 == 0 && start.saturating_add(length) <= positions),
        "cannot turn shape {x:?} from position {start} by a table of shape {table:?}: expected an \
         even width, and no position past the table's"
    );
    Ok(())
}
