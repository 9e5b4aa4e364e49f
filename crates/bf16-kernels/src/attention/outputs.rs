//! Where a pass stores its results.

use cubecl::prelude::*;

use super::blueprint::Blueprint;
use super::engine::{Products, ProductsExpand};
use super::launch::Job;
use super::schedule::Place;
use super::stored_scores::StoredScores;
use crate::View;
use crate::dtype::narrow;

/// A tensor of shape `[batch, heads, length, dimension]`, written in pairs.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Heads<O: Numeric> {
    pub(super) pairs: Box<[Vector<O, Const<2>>]>,
    strides: (usize, usize, usize),
    pub(super) length: u32,
    pub(super) dimension: u32,
}

pub(super) fn heads<O: Numeric>(view: &View) -> HeadsLaunch<O> {
    let strides = (view.strides[0] / 2, view.strides[1] / 2, view.strides[2] / 2);
    HeadsLaunch::new(view.buffer(), strides, view.shape[2] as u32, view.shape[3] as u32)
}

#[cube]
impl<O: Numeric> Heads<O> {
    /// Of the first pair of the row that lies `below` the first of `place`.
    pub(super) fn start(&self, place: Place, below: u32) -> usize {
        let head = place.batch as usize * self.strides.0 + place.head as usize * self.strides.1;
        head + (place.row + below) as usize * self.strides.2
    }
}

#[derive(CubeLaunch, CubeType)]
pub(super) struct Outputs<O: Numeric> {
    /// One for each side that has a result.
    results: Sequence<Heads<O>>,
    /// Of the forward pass: each query's largest score, and log2 of its sum.
    pub(super) statistics: Sequence<Heads<f32>>,
    /// The gradient of each score, row-major, if the bias wants it.
    pub(super) of_scores: Sequence<Box<[f32]>>,
    /// The same in the operands' type, if the queries' pass is to read it.
    pub(super) stored: Sequence<StoredScores>,
    /// Part `i` of a split tile is stored `i` times this many batches on.
    pub(super) batch: u32,
}

impl Job<'_> {
    pub(super) fn outputs<O: Numeric>(&self) -> OutputsLaunch<O> {
        let (source, pass) = (self.source, self.blueprint.pass);
        let stored = source.chunk.filter(|_| pass.is_transposed() && pass.has_result(0));
        OutputsLaunch::new(
            source.results.iter().map(|view| heads(view)).collect(),
            source.forward_statistics.into_iter().map(heads).collect(),
            source.of_scores.into_iter().map(View::buffer).collect(),
            stored.into_iter().map(|chunk| StoredScores::argument(chunk.stored)).collect(),
            source.sizes.batch as u32,
        )
    }
}

/// Stores a side's result, with a factor for each of the unit's two rows.
#[cube]
pub(super) fn store<E: Products, O: Numeric>(
    engine: &E,
    outputs: &mut Outputs<O>,
    #[comptime] side: usize,
    place: Place,
    factors: (f32, f32),
    #[comptime] blueprint: Blueprint,
) {
    let heads = outputs.results.index_mut(comptime![blueprint.first_sum(side).min(1)]);
    let pair = engine.unit() % 4;
    #[unroll]
    for half in 0..2usize {
        let below = comptime![half as u32 * blueprint.row_spacing()];
        let start = heads.start(place, below) + pair as usize;
        let factor = if comptime![half == 0] { factors.0 } else { factors.1 };
        // Against this one number, each store's guard is a comparison with a constant.
        let left = select(place.row + below < heads.length, heads.dimension as i32, 0i32)
            - pair as i32 * 2;
        #[unroll]
        for group in 0..comptime![blueprint.depths[side] as usize / 8] {
            let mut values = Vector::<f32, Const<2>>::empty();
            values.insert(0usize, engine.sum(side, comptime![group * 4 + half * 2]) * factor);
            values.insert(1usize, engine.sum(side, comptime![group * 4 + half * 2 + 1]) * factor);
            if comptime![group as i32 * 8] < left {
                heads.pairs[start + group * 4] = narrow(values);
            }
        }
    }
}
