//! What a pass needs from the hardware, and which hardware provides it.

use cubecl::prelude::*;

use super::blueprint::{Blueprint, Pass};
use super::launch::Job;
use super::schedule::{Place, Schedule, Work};
use super::{hopper, mma, portable};
use crate::ptx::transfer::has_async_copies;
use crate::ptx::wgmma;
use crate::{Dtype, Error};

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

    /// The largest tiles that the registers and the shared memory allow. A step holds `extras` beside
    /// its scores. They change no forward pass, so a mask changes no other bits.
    pub(super) fn blueprint(
        self,
        pass: Pass,
        dtype: Dtype,
        dimensions: [usize; 2],
        extras: usize,
    ) -> Blueprint {
        let depths = dimensions.map(|dimension| dimension.next_multiple_of(32) as u32);
        let mut widths = depths.map(|depth| self.width(depth));
        if pass == Pass::StoredQueries {
            widths[1] = 128;
        }
        let mut blueprint =
            Blueprint { pass, dtype, rows: 128, cols: 64, depths, widths, is_split: false };
        let (sums, widest) = (blueprint.first_sum(2), widths[0].max(widths[1]));
        (blueprint.rows, blueprint.cols) = match (self, pass) {
            (Self::Wgmma, Pass::Forward) if sums <= 64 && widest < 256 => (128, 128),
            (Self::Wgmma, Pass::StoredQueries) if widest == 128 => (128, 128),
            (Self::Wgmma, Pass::Forward | Pass::Values | Pass::StoredQueries) => (128, 64),
            (Self::Wgmma, _) if extras > 0 => {
                (128, if pass == Pass::Queries && sums <= 64 && extras < 3 { 64 } else { 32 })
            }
            (Self::Wgmma, _) => (128, if sums <= 64 && widest <= 128 { 128 } else { 64 }),
            (Self::Mma, _) if widest > 128 => (64, 32 / pass.residents() as u32),
            (Self::Mma, Pass::Forward) => (128, 64),
            (Self::Mma, _) => (128, if widest > 64 || extras > 0 { 32 } else { 64 }),
            _ => (portable::ROWS, portable::BLOCK),
        };
        blueprint
    }

    /// A head dimension as it lies in shared memory and in the sums.
    pub(super) fn width(self, depth: u32) -> u32 {
        let width = depth.next_multiple_of(64);
        if self == Self::Mma { width.next_power_of_two() } else { width }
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

/// The products of a pass, which may run in the background until [`Products::wait`]. A unit holds
/// scores, weights and sums as NVIDIA's matrix instructions lay them out.
#[cube]
pub(super) trait Products: CubeType {
    /// This unit's place among those that compute.
    fn unit(&self) -> u32;
    /// The item that this cube takes after the one that it has finished, or one past the last.
    fn next_item(&mut self, schedule: &Schedule) -> u32;
    /// What [`Schedule::covered`] says of that item.
    fn covered(&self, schedule: &Schedule, item: u32) -> u32;
    /// What [`Schedule::entry`] says of the tile that side 0 has acquired.
    fn entry(&self, schedule: &Schedule, work: &Work, step: u32) -> u32;
    /// Takes in the resident tiles, and clears the results. `first` is the first streamed tile.
    fn begin(&mut self, resident: Place, first: Place);
    /// No more scores will be asked for.
    fn end(&mut self);
    /// Takes in a side's next streamed tile. `next` is the one after it, if `more`.
    fn acquire(&mut self, #[comptime] side: usize, place: Place, next: Place, more: bool);
    /// Every product that reads that tile has been waited for.
    fn release(&mut self, #[comptime] side: usize);
    fn issue_scores(&mut self, #[comptime] side: usize);
    /// Rounds the weights of a side's next sum.
    fn set_weights(&mut self, #[comptime] side: usize, weights: &Array<f32>);
    /// `step` counts the products that this side's result has had.
    fn issue_sums(&mut self, #[comptime] side: usize, step: u32);
    /// Blocks until at most `pending` products are in flight.
    fn wait(&self, #[comptime] pending: u32);
    fn score(&self, #[comptime] side: usize, #[comptime] index: usize) -> f32;
    fn sum(&self, #[comptime] side: usize, #[comptime] index: usize) -> f32;
    /// Of the forward pass's result.
    fn scale_sum(&mut self, #[comptime] index: usize, factor: f32);
    /// Entry `index` of the statistics of side 0's tile, which are `table[first]` on.
    fn statistics(
        &self,
        table: &[Vector<f32, Const<2>>],
        first: usize,
        index: u32,
    ) -> Vector<f32, Const<2>>;
}
