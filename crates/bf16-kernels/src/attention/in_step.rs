//! What the engines whose products finish before they return have in common.

use cubecl::prelude::*;

use super::engine::{Blueprint, Products, ProductsExpand};
use super::schedule::{Place, Work};

/// Tiles, and products that add to registers.
#[cube]
pub(super) trait Tiles: CubeType {
    fn begin(&mut self, work: &Work);
    fn acquire(&mut self, #[comptime] side: usize, place: Place, next: Place, more: bool);
    /// Adds a side's scores to `scores`, from `first` on.
    fn add_scores(
        &mut self,
        #[comptime] side: usize,
        scores: &mut Array<f32>,
        #[comptime] first: usize,
    );
    /// Adds a result's `weights` times a side's tile to its `sums`.
    fn add_sums(
        &mut self,
        #[comptime] side: usize,
        weights: &Array<f32>,
        sums: &mut Array<f32>,
        #[comptime] result: usize,
    );
}

#[derive(CubeType)]
pub(super) struct InStep<T: Tiles> {
    tiles: T,
    scores: Array<f32>,
    weights: Array<f32>,
    sums: Array<f32>,
    #[cube(comptime)]
    blueprint: Blueprint,
}

#[cube]
impl<T: Tiles> InStep<T> {
    pub(super) fn new(tiles: T, #[comptime] blueprint: Blueprint) -> InStep<T> {
        InStep::<T> {
            tiles,
            scores: Array::new(comptime![blueprint.residents() * blueprint.scores()]),
            weights: Array::new(comptime![blueprint.results() * blueprint.scores()]),
            sums: Array::new(comptime![blueprint.results() * blueprint.sums()]),
            blueprint,
        }
    }
}

#[cube]
impl<T: Tiles> Products for InStep<T> {
    fn unit(&self) -> u32 {
        UNIT_POS_X
    }

    fn begin(&mut self, work: &Work) {
        self.tiles.begin(work);
        #[unroll]
        for i in 0..comptime![self.blueprint.results() * self.blueprint.sums()] {
            self.sums[i] = 0.0f32;
        }
    }

    fn end(&mut self) {}

    fn acquire(&mut self, #[comptime] side: usize, place: Place, next: Place, more: bool) {
        self.tiles.acquire(side, place, next, more);
    }

    fn release(&mut self, #[comptime] _side: usize) {}

    fn issue_scores(&mut self, #[comptime] side: usize) {
        let len = comptime![self.blueprint.scores()];
        #[unroll]
        for i in 0..len {
            self.scores[side * len + i] = 0.0f32;
        }
        self.tiles.add_scores(side, &mut self.scores, comptime![side * len]);
    }

    fn set_weights(&mut self, #[comptime] result: usize, weights: &Array<f32>) {
        let len = comptime![self.blueprint.scores()];
        #[unroll]
        for i in 0..len {
            self.weights[result * len + i] = weights[i];
        }
    }

    fn issue_sums(&mut self, #[comptime] result: usize, #[comptime] side: usize, _step: u32) {
        self.tiles.add_sums(side, &self.weights, &mut self.sums, result);
    }

    fn wait(&self, #[comptime] _pending: u32) {}

    fn score(&self, #[comptime] side: usize, #[comptime] index: usize) -> f32 {
        self.scores[comptime![side * self.blueprint.scores() + index]]
    }

    fn sum(&self, #[comptime] result: usize, #[comptime] index: usize) -> f32 {
        self.sums[comptime![result * self.blueprint.sums() + index]]
    }

    fn scale_sum(&mut self, #[comptime] index: usize, factor: f32) {
        self.sums[index] *= factor;
    }

    fn statistics(
        &self,
        table: &[Vector<f32, Const<4>>],
        first: usize,
        pair: u32,
    ) -> Vector<f32, Const<4>> {
        table[first + pair as usize]
    }
}
