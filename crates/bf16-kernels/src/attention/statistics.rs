//! The numbers for each query that the backward passes start from.

use cubecl::prelude::*;

use super::{Attention, Forward};
use crate::math::{exp2, minus_infinity};
use crate::rows::{Appetite, Extent, Layout, Rows, Team, rows_argument};
use crate::{Dtype, View, grid};

/// A head's statistics fill whole tiles, so that no read of them needs a guard.
pub(super) const PADDING: usize = 128;

/// A backward pass reads these fields. Each holds those of two neighbouring queries.
pub(super) const FIELDS: usize = 3;
/// The score that would weigh 1.
pub(super) const SHIFT: usize = 0;
/// Of the output and its gradient.
pub(super) const DOT: usize = 1;
/// The factor of each weight that undoes the shift's rounding. Beside a masked score of -1e9, that
/// loses the whole sum.
pub(super) const CORRECTION: usize = 2;

/// Of the forward pass's: `[batch, heads, padded queries, 2]`.
pub(super) fn shape(batch: usize, heads: usize, queries: usize) -> [usize; 4] {
    [batch, heads, queries.next_multiple_of(PADDING), 2]
}

/// From each query's largest score and log2 of its sum, to the fields above. Padding is shifted by
/// infinity, so it weighs 0.
#[cube(launch_unchecked, address_type = "dynamic")]
fn backward_statistics<S: Numeric, N: Size>(
    tensors: &Sequence<Rows<S, N>>,
    forward: &[f32],
    backward: &mut [f32],
    extent: &Extent,
    queries: usize,
    rate: f32,
    kept_share: f32,
    blind: f32,
    zero: u32,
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
        let exists = query < queries;
        let (largest, logarithm) = (forward[index * 2], forward[index * 2 + 1]);
        let is_blind = logarithm > f32::MAX;
        let weighs = exists && !is_blind;
        // A compiler that saw through this would cancel the rounding that is to be measured.
        let shift = f32::reinterpret(u32::reinterpret(largest + logarithm / rate) ^ zero);
        let correction = exp2((shift - largest) * rate - logarithm);
        let at = index / 2 * comptime![2 * FIELDS] + index % 2;
        let unweighted = select(exists, blind, 0.0f32) - minus_infinity();
        backward[at + 2 * SHIFT] = select(weighs, shift, unweighted);
        backward[at + 2 * DOT] = select(exists, dot * kept_share, 0.0f32);
        backward[at + 2 * CORRECTION] = select(weighs, correction, 1.0f32);
    }
}

pub(super) fn for_backward(
    client: &Client,
    problem: &Attention,
    Forward { output, statistics: forward }: &Forward,
    gradient: &View,
) -> View {
    let backward = View::empty(client, &[forward.height(), FIELDS], Dtype::F32);
    // The passes leave dropout's gain to their results.
    let kept_share = problem.dropout.as_ref().map_or(1.0, |dropout| 1.0 - dropout.probability);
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
            grid::address_type([output, gradient, &backward]),
            layout.vector,
            [output, gradient].map(|view| rows_argument(view, layout)).into_iter().collect(),
            forward.buffer(),
            backward.buffer(),
            Layout::extent(output),
            output.shape[2],
            problem.rate(),
            kept_share as f32,
            problem.blind(),
            0,
            layout,
            output.dtype.storage(client),
        );
    }
    backward
}
