//! What a pass needs from the hardware, and which hardware provides it.

use cubecl::prelude::*;

use super::passes::{Outputs, OutputsLaunch, Task, TaskLaunch};
use super::schedule::{Place, Work};
use super::{hopper, mma, portable};
use crate::ptx::transfer::has_async_copies;
use crate::ptx::wgmma;
use crate::{Dtype, Error, View};

/// A way to compute attention's products.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Engine {
    /// Hopper's wgmma and TMA.
    Wgmma,
    /// `mma` and `cp.async`, from Ampere on.
    Mma,
    /// The device's matrix units, which may be f16 ones for bf16, or else plain arithmetic.
    Portable,
    /// For tests: the portable engine, as it runs on a device that has only f16 matrix units.
    #[doc(hidden)]
    PortableOnF16,
    /// For tests: the portable engine, as it runs on a device that has none.
    #[doc(hidden)]
    PortableScalar,
}

impl Engine {
    /// Every engine, the fastest first.
    pub const ALL: [Self; 3] = [Self::Wgmma, Self::Mma, Self::Portable];

    /// `wgmma`, `mma` or `portable`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Wgmma => "wgmma",
            Self::Mma => "mma",
            _ => "portable",
        }
    }

    /// Whether it runs on this device, or why not.
    pub fn applies(self, client: &Client) -> Result<(), Error> {
        match self {
            Self::Wgmma => wgmma::applies(client),
            Self::Mma => has_async_copies(client),
            _ => Ok(()),
        }
    }

    /// The fastest that runs on this device.
    pub fn best(client: &Client) -> Self {
        Self::ALL
            .into_iter()
            .find(|engine| engine.applies(client).is_ok())
            .unwrap_or(Self::Portable)
    }

    /// Rows of the resident tile and of a streamed one, as far as the registers allow.
    pub(super) fn tile(self, pass: Pass, depth: u32, plain: bool) -> (u32, u32) {
        let crowded = pass == Pass::Keys && depth > 64;
        match self {
            Self::Wgmma if plain => (128, if crowded { 64 } else { 128 }),
            Self::Wgmma => (128, if pass == Pass::Keys { 32 } else { 64 }),
            Self::Mma if pass != Pass::Forward && (depth > 64 || !plain) => (128, 32),
            Self::Mma => (128, 64),
            _ => (portable::ROWS, portable::BLOCK),
        }
    }

    pub(super) fn launch(self, job: Job) {
        match self {
            Self::Wgmma => hopper::launch(job),
            Self::Mma => mma::launch(job),
            Self::Portable => portable::launch(&[job.blueprint.dtype, Dtype::F16], job),
            Self::PortableOnF16 => portable::launch(&[Dtype::F16], job),
            Self::PortableScalar => portable::launch(&[], job),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Pass {
    /// Keeps Q; K and V stream past.
    Forward,
    /// Keeps Q and dO; K and V stream past. Its result is dQ.
    Queries,
    /// Keeps K and V; Q and dO stream past. Its results are dK and dV.
    Keys,
}

/// A kernel's compile-time choices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Blueprint {
    pub(super) pass: Pass,
    pub(super) dtype: Dtype,
    /// Of the resident tile. A cube has two units for each.
    pub(super) rows: u32,
    /// Rows of a streamed tile, which are the columns of the scores.
    pub(super) cols: u32,
    /// The larger head dimension, rounded up to 32.
    pub(super) depth: u32,
}

impl Blueprint {
    /// The head dimension in shared memory and in the sums.
    pub(super) fn width(self) -> u32 {
        self.depth.next_multiple_of(64)
    }

    /// Tensors that stay in the cube, and so products of scores.
    pub(super) fn residents(self) -> usize {
        if self.pass == Pass::Forward { 1 } else { 2 }
    }

    pub(super) fn results(self) -> usize {
        if self.pass == Pass::Keys { 2 } else { 1 }
    }

    /// Scores of one step that each unit holds.
    pub(super) fn scores(self) -> usize {
        self.cols as usize / 2
    }

    /// Sums of one result that each unit holds.
    pub(super) fn sums(self) -> usize {
        self.width() as usize / 2
    }
}

/// What an engine's launcher is given.
pub(super) struct Job<'a> {
    pub(super) client: &'a Client,
    pub(super) blueprint: Blueprint,
    /// `[batch, heads, length, dimension]`: two resident ones, then two streamed ones.
    pub(super) operands: [&'a View; 4],
    pub(super) source: &'a super::problem::Launch<'a>,
}

impl Job<'_> {
    pub(super) fn task<S: Numeric, M: Numeric>(&self) -> (TaskLaunch<S, M>, OutputsLaunch<S>) {
        (Task::argument(self.source, self.blueprint), Outputs::argument(self.source))
    }
}

/// The products of a pass, which may run in the background until [`Products::wait`].
///
/// There are two sides. The scores of a side are its resident tile times its streamed tile,
/// transposed. A result is a sum over steps of weights times a streamed tile. A unit holds scores,
/// weights and sums as NVIDIA's matrix instructions lay them out.
#[cube]
pub(super) trait Products: CubeType {
    /// This unit's place among those that compute.
    fn unit(&self) -> u32;
    /// Takes in the resident tiles, and clears the results.
    fn begin(&mut self, work: &Work);
    /// No more scores will be asked for.
    fn end(&mut self);
    /// Takes in a side's next streamed tile. `next` is the one after it, if `more`.
    fn acquire(&mut self, #[comptime] side: usize, place: Place, next: Place, more: bool);
    /// Every product that reads that tile has been waited for.
    fn release(&mut self, #[comptime] side: usize);
    fn issue_scores(&mut self, #[comptime] side: usize);
    /// Rounds the weights of a result's next product.
    fn set_weights(&mut self, #[comptime] result: usize, weights: &Array<f32>);
    /// `step` counts the products that this result has had.
    fn issue_sums(&mut self, #[comptime] result: usize, #[comptime] side: usize, step: u32);
    /// Blocks until at most `pending` products are in flight.
    fn wait(&self, #[comptime] pending: u32);
    fn score(&self, #[comptime] side: usize, #[comptime] index: usize) -> f32;
    fn sum(&self, #[comptime] result: usize, #[comptime] index: usize) -> f32;
    fn scale_sum(&mut self, #[comptime] index: usize, factor: f32);
    /// The statistics of two queries of the first side's tile, which is `table[first]` on.
    fn statistics(
        &self,
        table: &[Vector<f32, Const<4>>],
        first: usize,
        pair: u32,
    ) -> Vector<f32, Const<4>>;
}
