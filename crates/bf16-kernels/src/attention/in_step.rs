//! What the engines whose products finish before they return have in common.

use cubecl::prelude::*;

use super::blueprint::Blueprint;
use super::engine::{Products, ProductsExpand};
use super::schedule::{Place, Schedule, Work};

/// Tiles, and products that add to registers.
#[cube]
pub(super) trait Tiles: CubeType {
    fn begin(&mut self, resident: Place, first: Place);
    fn acquire(&mut self, #[comptime] side: usize, place: Place, next: Place, more: bool);
    /// Adds a side's scores to `scores`, from `first` on.
    fn add_scores(
        &mut self,
        #[comptime] side: usize,
        scores: &mut Array<f32>,
        #[comptime] first: usize,
    );
    /// Adds a side's `weights` times its tile to its `sums`.
    fn add_sums(&mut self, #[comptime] side: usize, weights: &Array<f32>, sums: &mut Array<f32>);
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
            scores: Array::new(comptime![blueprint.pass.residents() * blueprint.scores()]),
            weights: Array::new(comptime![2 * blueprint.scores()]),
            sums: Array::new(comptime![blueprint.first_sum(2)]),
            blueprint,
        }
    }
}

#[cube]
impl<T: Tiles> Products for InStep<T> {
    fn unit(&self) -> u32 {
        UNIT_POS_X
    }

    /// A cube takes one item, and the device hands the cubes out.
    fn next_item(&mut self, schedule: &Schedule) -> u32 {
        schedule.items
    }

    fn covered(&self, schedule: &Schedule, item: u32) -> u32 {
        schedule.covered(item)
    }

    fn entry(&self, schedule: &Schedule, work: &Work, step: u32) -> u32 {
        schedule.entry(work, step)
    }

    fn begin(&mut self, resident: Place, first: Place) {
        self.tiles.begin(resident, first);
        #[unroll]
        for i in 0..comptime![self.blueprint.first_sum(2)] {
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

    fn set_weights(&mut self, #[comptime] side: usize, weights: &Array<f32>) {
        let len = comptime![self.blueprint.scores()];
        #[unroll]
        for i in 0..len {
            self.weights[side * len + i] = weights[i];
        }
    }

    fn issue_sums(&mut self, #[comptime] side: usize, _step: u32) {
        self.tiles.add_sums(side, &self.weights, &mut self.sums);
    }

    fn wait(&self, #[comptime] _pending: u32) {}

    fn score(&self, #[comptime] side: usize, #[comptime] index: usize) -> f32 {
        self.scores[comptime![side * self.blueprint.scores() + index]]
    }

    fn sum(&self, #[comptime] side: usize, #[comptime] index: usize) -> f32 {
        self.sums[comptime![self.blueprint.first_sum(side) + index]]
    }

    fn scale_sum(&mut self, #[comptime] index: usize, factor: f32) {
        self.sums[index] *= factor;
    }

    fn statistics(
        &self,
        table: &[Vector<f32, Const<2>>],
        first: usize,
        index: u32,
    ) -> Vector<f32, Const<2>> {
        table[first + index as usize]
    }
}
