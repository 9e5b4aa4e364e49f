//! The two numbers for each query that the backward passes start from.

use cubecl::prelude::*;

use crate::math::minus_infinity;
use crate::rows::{Appetite, Extent, Layout, Rows, Team, rows_argument};
use crate::{Dtype, View, grid};

/// A head's statistics fill whole tiles, so that no read of them needs a guard.
pub(super) const PADDING: usize = 128;

/// `[batch, heads, padded queries, 2]`.
pub(super) fn shape(batch: usize, heads: usize, queries: usize) -> [usize; 4] {
    [batch, heads, queries.next_multiple_of(PADDING), 2]
}

/// From each query's largest score and log2 of its sum, to what its scores are shifted by and
/// the dot product of its output and gradient. Padding is shifted by infinity, so it weighs 0.
#[cube(launch_unchecked, address_type = "dynamic")]
fn backward_statistics<S: Numeric, N: Size>(
    tensors: &Sequence<Rows<S, N>>,
    forward: &[f32],
    backward: &mut [f32],
    extent: &Extent,
    queries: usize,
    doubling: f32,
    #[comptime] plain: bool,
    #[comptime] layout: Layout,
    #[define(S)] _storage: ElemType,
) {
    let mut team = Team::new(extent, layout);
    let (index, padded) = (Team::index(layout), queries.div_ceil(PADDING) * PADDING);
    let (head, query) = (index / padded, index % padded);
    team.move_to(select(query < queries, head * queries + query, extent.rows), extent);
    let mut output = Array::<f32>::new(comptime![layout.share()]);
    tensors[0usize].read_into(&mut output, &team, 0usize, 0.0f32);
    let gradient = tensors[1usize].read_any(&team, 0usize);
    let mut own = 0.0f32;
    #[unroll]
    for i in 0..comptime![layout.share()] {
        own = fma(output[i], gradient[i], own);
    }
    let dot = team.sum(own);
    if team.unit == 0 && head * queries < extent.rows {
        let shift = if plain {
            fma(forward[index * 2 + 1], doubling, forward[index * 2])
        } else {
            forward[index * 2]
        };
        backward[index * 2] = select(query < queries, shift, -minus_infinity());
        backward[index * 2 + 1] = select(query < queries, dot, 0.0f32);
    }
}

/// For plain scores the shift includes the logarithm of the sum. `doubling` is the rise in such a
/// score that doubles its weight.
pub(super) fn for_backward(
    client: &Client,
    output: &View,
    gradient: &View,
    forward: &View,
    doubling: Option<f32>,
) -> View {
    let backward = View::empty(client, forward.shape(), Dtype::F32);
    let layout = Layout::new(
        client,
        &[output, gradient],
        Appetite { usual: 2, most: 2, cube: 256, ..Appetite::USUAL },
    );
    // SAFETY: a head dimension fits one round, and there is a team for each padded query.
    unsafe {
        backward_statistics::launch_unchecked(
            client,
            layout.cube_count(client, backward.height()),
            layout.cube_dim(),
            grid::address_type([output, gradient, forward]),
            layout.vector,
            [output, gradient].map(|view| rows_argument(view, layout)).into_iter().collect(),
            forward.buffer(),
            backward.buffer(),
            Layout::extent(output),
            output.shape[2],
            doubling.unwrap_or_default(),
            doubling.is_some(),
            layout,
            output.dtype.storage(client),
        );
    }
    backward
}
