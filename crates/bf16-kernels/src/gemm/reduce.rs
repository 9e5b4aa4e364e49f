//! Adds f32 partial products in a fixed order: the splits of K, or the shards of a layer.

use cubecl::prelude::*;

use super::Nodes;
use super::bias::{Bias, bias_argument};
use super::partial_sums::node;
use crate::dtype::narrow;
use crate::error::require;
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

/// With a `tree`, which gives the number of parts, they are added pairwise; otherwise in turn.
#[cube(launch_unchecked, address_type = "dynamic")]
fn sum_parts<S: Numeric, O: Numeric, N: Size>(
    parts: &Parts<N>,
    bias: &Bias<S>,
    out: &mut [Vector<O, N>],
    out_walk: Walk,
    vectors: usize,
    vectors_per_row: usize,
    vectors_per_batch: usize,
    #[comptime] tree: Option<(usize, Nodes)>,
    #[define(S, O)] _storage: [ElemType; 2],
) {
    await_previous_kernel();
    if ABSOLUTE_POS >= vectors {
        terminate!();
    }
    let start = parts.walk.offset(ABSOLUTE_POS);
    let mut sum = if comptime![tree.is_some()] {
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
    let col = ABSOLUTE_POS % vectors_per_row * sum.vector_size();
    #[unroll]
    for i in 0..sum.vector_size() {
        sum.insert(i, bias.add_to(sum.extract(i), ABSOLUTE_POS / vectors_per_batch, col + i));
    }
    out[out_walk.offset(ABSOLUTE_POS)] = narrow(sum);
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
    let out = View::empty(client, &parts.shape[1..], dtype);
    sum_into(client, parts, Some(nodes), bias, &out);
    Ok(out)
}

pub(super) fn sum_into(
    client: &Client,
    parts: &View,
    nodes: Option<Nodes>,
    bias: Option<&View>,
    out: &View,
) {
    if out.len() == 0 {
        return;
    }
    let out = out.clone().with_rank(parts.rank());
    let last = out.rank() - 1;
    let width = grid::vector_width(client, &[parts, &out], last).min(4);
    let (vectors, count) = (out.len() / width, parts.shape[0]);
    let (cubes, units) = grid::units(client, vectors);
    let first_part = vector_walk(&parts.clone().narrow(0, 0, 1), width);
    // SAFETY: the kernel guards its index, and each part has the shape of `out`.
    unsafe {
        sum_parts::launch_unchecked(
            client,
            cubes,
            units,
            grid::address_type([parts, &out].into_iter().chain(bias)),
            width,
            PartsLaunch::new(parts.buffer(), first_part, parts.strides[0] / width, count),
            bias_argument(bias),
            out.buffer(),
            vector_walk(&out, width),
            vectors,
            out.shape[last] / width,
            vectors / bias.map_or(1, View::height),
            nodes.map(|nodes| (count, nodes)),
            [bias.unwrap_or(&out).dtype.storage(client), out.dtype.storage(client)],
        );
    }
}
