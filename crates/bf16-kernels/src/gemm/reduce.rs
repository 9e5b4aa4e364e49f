//! Adds f32 partial products in a fixed order: the splits of K, or the shards of a layer.

use cubecl::prelude::*;

use super::Nodes;
use super::output::{Destination, Output};
use super::partial_sums::node;
use crate::error::require;
use crate::expression::{Buffer, BufferArgument, Element};
use crate::ptx::await_previous_kernel;
use crate::walk::{Walk, vector_walk};
use crate::{Dtype, Error, View, grid};

/// Parts that a unit loads before it adds the first.
const IN_FLIGHT: usize = 8;

#[derive(CubeLaunch, CubeType)]
struct Parts<N: Size> {
    values: Box<[Vector<f32, N>]>,
    walk: Walk,
    stride: usize,
    count: usize,
}

/// The column sums of each split, and where their totals go.
#[derive(CubeLaunch, CubeType)]
struct Columns {
    parts: Box<[f32]>,
    totals: Buffer,
    len: usize,
}

#[cube]
fn add_up(columns: &mut Columns, count: usize) {
    if ABSOLUTE_POS < columns.len {
        let mut total = columns.parts[ABSOLUTE_POS];
        for part in 1..count {
            total += columns.parts[part * columns.len + ABSOLUTE_POS];
        }
        columns.totals.set::<f32>(ABSOLUTE_POS, total);
    }
}

/// With a `tree`, which gives the number of parts, they are added pairwise; otherwise in turn.
#[cube(launch_unchecked, address_type = "dynamic")]
fn sum_parts<S: Numeric, O: Numeric, N: Size>(
    parts: &Parts<N>,
    out: &mut Output<S, O, N>,
    columns: &mut Sequence<Columns>,
    vectors: usize,
    vectors_per_row: usize,
    rows_per_batch: usize,
    #[comptime] tree: Option<(usize, Nodes)>,
    #[define(S, O)] _storage: [ElemType; 2],
) {
    await_previous_kernel();
    #[unroll]
    for index in 0..columns.len() {
        add_up(&mut columns[index], parts.count);
    }
    if ABSOLUTE_POS >= vectors {
        terminate!();
    }
    let start = parts.walk.offset(ABSOLUTE_POS);
    let sum = if comptime![tree.is_some()] {
        subtree(parts, start, 0usize, comptime![tree.unwrap().0], comptime![tree.unwrap().1])
    } else {
        let mut sum = parts.values[start];
        // A thin product has many parts and few units, which would wait for each load in turn.
        for first in range_stepped(1, parts.count, IN_FLIGHT) {
            #[unroll]
            for index in 0..IN_FLIGHT {
                let part = parts.values[start + min(first + index, parts.count - 1) * parts.stride];
                sum = select(first + index < parts.count, sum + part, sum);
            }
        }
        sum
    };
    let line = ABSOLUTE_POS / vectors_per_row;
    out.store(sum, line / rows_per_batch, line, ABSOLUTE_POS % vectors_per_row * sum.vector_size());
}

#[cube]
fn subtree<N: Size>(
    parts: &Parts<N>,
    start: usize,
    #[comptime] first: usize,
    #[comptime] count: usize,
    #[comptime] nodes: Nodes,
) -> Vector<f32, N> {
    if comptime![count == 1] {
        parts.values[start + first * parts.stride]
    } else {
        let left = comptime![count / 2];
        let mut sum = subtree(parts, start, first, left, nodes)
            + subtree(parts, start, comptime![first + left], comptime![count - left], nodes);
        #[unroll]
        for i in 0..sum.vector_size() {
            sum.insert(i, node(sum.extract(i), nodes));
        }
        sum
    }
}

/// Adds the f32 `parts` along their first dimension as a mid-split tree, then `bias` along their
/// last, and rounds once to `dtype`. This joins the results of a [`KTree`](super::KTree)'s shards.
pub fn sum_tree(
    client: &Client,
    parts: &View,
    nodes: Nodes,
    bias: Option<&View>,
    dtype: Dtype,
) -> Result<View, Error> {
    require!(
        parts.dtype == Dtype::F32 && parts.rank() >= 2 && (1..=1024).contains(&parts.shape[0]),
        "expected 1 to 1024 f32 parts along the first dimension, not {} of shape {:?}",
        parts.dtype,
        parts.shape()
    );
    let cols = parts.shape[parts.rank() - 1];
    require!(bias.is_none_or(|bias| bias.shape() == [cols]), "the bias must have shape [{cols}]");
    let view = View::empty(client, &parts.shape[1..], dtype);
    let out = Destination { view, bias, epilogue: None };
    sum_into(client, parts, Some(nodes), &out, None);
    Ok(out.view)
}

/// `columns` are the column sums of each part, and their totals.
pub(super) fn sum_into(
    client: &Client,
    parts: &View,
    nodes: Option<Nodes>,
    out: &Destination,
    columns: Option<[View; 2]>,
) {
    let view = out.view.clone().with_rank(parts.rank());
    if view.len() == 0 {
        return;
    }
    let width = grid::vector_width(client, &[parts, &view], view.rank() - 1).min(4);
    let (vectors, count) = (view.len() / width, parts.shape[0]);
    let (cubes, units) = grid::units(client, vectors.max(view.width()));
    let first_part = vector_walk(&parts.clone().narrow(0, 0, 1), width);
    let columns = columns.into_iter().map(|[parts, totals]| {
        let element = Element::Float(totals.dtype);
        let buffer = BufferArgument::new(client, &totals.handle, element, 1);
        ColumnsLaunch::new(parts.buffer(), buffer, totals.len())
    });
    let address_type = out.address_type([parts]);
    // SAFETY: the kernel guards its index, and each part has the shape of `out`.
    unsafe {
        sum_parts::launch_unchecked(
            client,
            cubes,
            units,
            address_type,
            width,
            PartsLaunch::new(parts.buffer(), first_part, parts.strides[0] / width, count),
            out.argument(client, address_type, width),
            columns.collect(),
            vectors,
            view.width() / width,
            view.height() / out.bias.map_or(1, View::height),
            nodes.map(|nodes| (count, nodes)),
            [out.bias.unwrap_or(&view).dtype.storage(client), view.dtype.storage(client)],
        );
    }
}
