//! Decoding: a few queries cannot fill a card, so their keys are cut into parts that are joined after.

use cubecl::prelude::*;

use super::launch::Launch;
use super::outputs::{Heads, heads};
use super::schedule::Place;
use super::{Engine, Sizes};
use crate::dtype::narrow;
use crate::math::{exp2, minus_infinity};
use crate::ptx::await_previous_kernel;
use crate::{Dtype, View, grid};

/// Every engine's tile has at least this many rows.
const MOST_ROWS: usize = 64;
/// A part of fewer keys would spend its time starting and ending.
const FEWEST_KEYS: usize = 128;
const MOST_PARTS: usize = 64;

/// A unit joins a pair of one query's outputs. `parts` lie `batch` batches apart.
#[cube(launch_unchecked, address_type = "dynamic")]
fn join_parts<O: Numeric>(
    partial: &Heads<f32>,
    partial_statistics: &Heads<f32>,
    output: &mut Heads<O>,
    statistics: &mut Heads<f32>,
    batch: u32,
    heads: u32,
    parts: u32,
    rate: f32,
    blind: f32,
    #[define(O)] _storage: ElemType,
) {
    await_previous_kernel();
    let pairs = output.dimension.div_ceil(2u32) as usize;
    let (query, pair) = ((ABSOLUTE_POS / pairs) as u32, ABSOLUTE_POS % pairs);
    let (matrix, row) = (query / output.length, query % output.length);
    let place = Place { batch: matrix / heads, head: matrix % heads, row };
    if place.batch < batch {
        let mut largest = f32::MIN.runtime();
        let mut sum = 0.0f32;
        let mut total = Vector::<f32, Const<2>>::new(0.0f32);
        for part in 0..parts {
            let own = Place { batch: part * batch + place.batch, head: place.head, row };
            let entry = partial_statistics.pairs[partial_statistics.start(own, 0u32)];
            let values = partial.pairs[partial.start(own, 0u32) + pair];
            let (max_score, logarithm) = (entry.extract(0usize), entry.extract(1usize));
            // A part that has no weights may hold NaN.
            let is_empty = logarithm > f32::MAX;
            let next = max(largest, max_score);
            let decay = exp2((largest - next) * rate);
            let weight = select(is_empty, 0.0f32, exp2((max_score - next) * rate + logarithm));
            let term = select(is_empty, Vector::new(0.0f32), values * Vector::new(weight));
            total = total * Vector::new(decay) + term;
            sum = sum * decay + weight;
            largest = next;
        }
        let at = output.start(place, 0u32) + pair;
        output.pairs[at] = narrow(total * Vector::new(select(sum == 0.0f32, blind, 1.0f32 / sum)));
        if pair == 0 {
            let (at, mut entry) = (statistics.start(place, 0u32), Vector::new(largest));
            let logarithm = sum.ln() * std::f32::consts::LOG2_E;
            entry.insert(1usize, select(sum == 0.0f32, -minus_infinity(), logarithm));
            statistics.pairs[at] = entry;
        }
    }
}

impl Launch<'_> {
    /// Whether the heads that share their keys can be the rows of one tile.
    fn packs_heads(&self) -> bool {
        let dropout = &self.problem.dropout;
        let varies = self.masks.is_some_and(|masks| masks.score_mod.terms.varies_along(1));
        self.sizes.queries == 1 && self.sizes.group() <= MOST_ROWS && dropout.is_none() && !varies
    }

    /// Runs the forward pass of a few queries, and says whether it was one. No choice of a kernel
    /// here depends on the number of keys, so a growing cache compiles nothing.
    pub(super) fn decode(&self, engine: Engine) -> bool {
        let (client, mut sizes) = (self.client, self.sizes);
        let packs = self.packs_heads();
        if packs {
            sizes.heads = sizes.key_heads;
        }
        let cubes = grid::processors(client) / (sizes.batch * sizes.heads);
        if !sizes.has_few_queries() || (cubes < 2 && sizes.heads == self.sizes.heads) {
            return false;
        }
        let [q, _, k, v] = self.operands;
        let statistics = self.forward_statistics.expect("it is a forward pass");
        let [q, output, statistics] = &[q, self.results[0], statistics]
            .map(|view| if packs { heads_as_rows(view, &self.sizes) } else { view.clone() });
        let direct = Launch {
            sizes,
            parts: Some(1),
            operands: [q, q, k, v],
            results: &[output],
            forward_statistics: Some(statistics),
            ..*self
        };
        if cubes < 2 || !self.problem.splits_keys {
            direct.forward(engine);
            return true;
        }

        let parts = cubes.min(sizes.keys.div_ceil(FEWEST_KEYS)).min(MOST_PARTS);
        let [partial, partial_statistics] = &[output.shape[3], 2].map(|dimension| {
            let shape = [parts * sizes.batch, sizes.heads, output.shape[2], dimension];
            View::empty_with_pitch(client, &shape, Dtype::F32, 2)
        });
        let (results, forward_statistics) = (&[partial], Some(partial_statistics));
        Launch { parts: Some(parts), results, forward_statistics, ..direct }.forward(engine);
        let (cubes, units) = grid::units(client, output.height() * output.width().div_ceil(2));
        // SAFETY: the kernel guards its query, and every row has whole pairs.
        unsafe {
            join_parts::launch_unchecked(
                client,
                cubes,
                units,
                grid::address_type([partial, output, statistics]),
                heads(partial),
                heads(partial_statistics),
                heads(output),
                heads(statistics),
                sizes.batch as u32,
                sizes.heads as u32,
                parts as u32,
                self.problem.rate(),
                self.problem.blind(),
                output.dtype.storage(client),
            );
        }
        true
    }
}

/// `[B, H, 1, D]` as `[B, Hk, H / Hk, D]`.
fn heads_as_rows(view: &View, sizes: &Sizes) -> View {
    let mut packed = view.clone();
    (packed.shape[1], packed.shape[2]) = (sizes.key_heads, sizes.group());
    (packed.strides[1], packed.strides[2]) = (view.strides[1] * sizes.group(), view.strides[1]);
    packed
}
