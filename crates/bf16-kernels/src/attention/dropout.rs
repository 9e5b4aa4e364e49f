//! Dropout of attention's weights.
//!
//! One Philox block decides four weights: those of two queries and two keys that lie 8 apart. A
//! unit holds all four, whether the rows of its scores are queries or keys.

use cubecl::prelude::*;

use super::scoring::{Patch, offsets};
use crate::dtype::narrow_one;
use crate::ptx::await_previous_kernel;
use crate::random::{bits, mix};
use crate::{Dtype, View, grid};

/// With fewer, neighbouring weights correlate.
const ROUNDS: u32 = 5;

/// Which weights are dropped depends only on the seed and their positions.
#[derive(Clone, Debug)]
pub struct Dropout {
    /// Of dropping each.
    pub probability: f64,
    /// Its first 32 bits are the seed.
    pub seed: View,
}

#[derive(CubeLaunch, CubeType)]
pub(super) struct Draws {
    seed: Box<[u32]>,
    /// Of dropping a weight, in units of 2^-32.
    chance: u32,
    heads: u32,
}

#[cube]
impl Draws {
    /// What moves the counters of a head away from those of any other.
    fn origin(&self, batch: u32, head: u32) -> (u32, u32) {
        let first = bits(self.seed[0], batch * self.heads + head);
        (first, mix(first))
    }

    /// A draw for the weight at `query` and `key`, in which bit 3 is clear. Then for those 8 keys
    /// on, 8 queries on, and both.
    #[allow(clippy::manual_rotate, reason = "CubeCL has no rotation")]
    fn block(&self, origin: (u32, u32), query: u32, key: u32) -> Sequence<u32> {
        let (mut high, mut low) = (query + origin.0, key + origin.1);
        #[unroll]
        for round in 0..ROUNDS {
            let product = high * 0xd256_d193u32;
            let key = comptime![0x9e37_79b9u32.wrapping_mul(round + 1)];
            high = high.mul_hi(0xd256_d193u32) ^ key ^ low;
            low = product;
        }
        let mut draws = Sequence::<u32>::new();
        draws.push(high);
        draws.push(high << 16 | high >> 16);
        draws.push(low);
        draws.push(low << 16 | low >> 16);
        draws
    }

    /// Zeroes the first `len` of `values` where their weights are dropped. Two calls for one patch
    /// share their arithmetic.
    pub(super) fn apply(&self, values: &mut Array<f32>, patch: &Patch, #[comptime] len: usize) {
        let origin = self.origin(patch.query.batch, patch.query.head);
        #[unroll]
        for block in 0..comptime![len / 4] {
            let first = comptime![block / 2 * 8 + block % 2];
            let draws = self.block(origin, patch.query_of(first), patch.key_of(first));
            #[unroll]
            for member in 0..4usize {
                let index = comptime![first + member * 2];
                let (query, key) = comptime![offsets(index, patch.transposed)];
                let draw = draws[comptime![(query / 8 % 2 * 2 + key / 8 % 2) as usize]];
                values[index] = select(draw < self.chance, 0.0f32, values[index]);
            }
        }
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn kept_weights<O: Numeric>(
    draws: &Draws,
    kept: &mut [O],
    matrices: usize,
    queries: usize,
    keys: usize,
    #[define(O)] _storage: ElemType,
) {
    await_previous_kernel();
    let (row, key) = (ABSOLUTE_POS / keys, (ABSOLUTE_POS % keys) as u32);
    let (matrix, query) = (row / queries, (row % queries) as u32);
    if matrix < matrices {
        let origin = draws.origin(0u32, matrix as u32);
        let block = draws.block(origin, query & 0xffff_fff7u32, key & 0xffff_fff7u32);
        let early = select(key & 8 == 0, block[0usize], block[1usize]);
        let late = select(key & 8 == 0, block[2usize], block[3usize]);
        let is_dropped = select(query & 8 == 0, early, late) < draws.chance;
        kept[ABSOLUTE_POS] = narrow_one::<O>(select(is_dropped, 0.0f32, 1.0f32));
    }
}

impl Dropout {
    pub(super) fn draws(&self, heads: usize) -> DrawsLaunch {
        let chance = (self.probability * 2f64.powi(32)) as u32;
        DrawsLaunch::new(self.seed.buffer(), chance, heads as u32)
    }

    /// The factor of the weights that are kept.
    pub(super) fn gain(&self) -> f32 {
        if self.probability < 1.0 { (1.0 - self.probability).recip() as f32 } else { 0.0 }
    }

    /// 1 for each weight that is kept, and 0 for the others. `shape` ends with the queries and the keys.
    #[doc(hidden)]
    pub fn kept(&self, client: &Client, shape: &[usize], dtype: Dtype) -> View {
        let kept = View::empty(client, shape, dtype);
        let [ref matrices @ .., queries, keys] = *shape else { panic!("weights are matrices") };
        let (cubes, units) = grid::units(client, kept.len());
        // SAFETY: the kernel guards its index, and the view is dense.
        unsafe {
            kept_weights::launch_unchecked(
                client,
                cubes,
                units,
                grid::address_type([&kept]),
                self.draws(1),
                kept.buffer(),
                matrices.iter().product(),
                queries,
                keys,
                dtype.storage(client),
            );
        }
        kept
    }
}
