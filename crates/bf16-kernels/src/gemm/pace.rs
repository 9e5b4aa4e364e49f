//! The estimate of a product's time, by which the rules rank tilings and choose splits.
//!
//! All times are nanoseconds on an H200. `race rules --splits` prints the data that they are fitted to.

use super::schedule::Tile;

/// What one more launch costs the device or the host, whichever the step waits for.
pub(super) const LAUNCH: f64 = 2000.0;
/// An f32 partial result is written and read back.
pub(super) const PER_PARTIAL: f64 = 0.0019;
const BYTES_PER_NANOSECOND: f64 = 4250.0;

/// How fast a kernel goes through its tiles.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pace {
    /// One step of K, where the matrix units alone limit it.
    pub(super) lone_step: f64,
    /// The same where the cache and the power limit it, which all cubes share.
    pub(super) shared_step: f64,
    /// Filling the pipeline and storing a tile.
    pub(super) tile: f64,
}

impl Pace {
    /// For a kernel that has no fit of its own, and has this `efficiency` within its family.
    pub(super) fn typical(tile: Tile, slots: usize, efficiency: f64) -> Self {
        const MULTIPLY_ADDS_PER_NANOSECOND: f64 = 3.5e5;
        /// A tile's start and end take about as long as this much of K.
        const TILE_OVERHEAD: f64 = 192.0;

        let area = (tile.rows * tile.cols) as f64 * slots as f64;
        let per_depth = area / (MULTIPLY_ADDS_PER_NANOSECOND * efficiency);
        Self {
            lone_step: per_depth * tile.depth as f64,
            shared_step: 0.0,
            tile: per_depth * TILE_OVERHEAD,
        }
    }

    /// Of a launch with `waves` of items, each of `steps`, whose tensors have `bytes`.
    pub(super) fn time(self, waves: f64, steps: usize, bytes: f64) -> f64 {
        let step = near_max(waves.ceil() * self.lone_step, waves * self.shared_step);
        LAUNCH
            + near_max(steps as f64 * step, bytes / BYTES_PER_NANOSECOND)
            + waves.ceil() * self.tile
    }
}

/// Two limits that are close cost more than either would.
fn near_max(a: f64, b: f64) -> f64 {
    (a.powi(4) + b.powi(4)).sqrt().sqrt()
}
