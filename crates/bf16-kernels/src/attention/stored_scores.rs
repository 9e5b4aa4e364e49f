//! The backward pass of wide heads on Hopper, in five products instead of seven.
//!
//! The keys' pass has the gradient of each score at hand. It stores them, and the queries' gradient
//! is then one product with the keys. At a head dimension of 128 or more, that traffic costs less than
//! the two products that would find them again. A few heads go at a time, so the memory is bounded.

use std::ops::Range;

use cubecl::prelude::*;

use super::block_mask::BLOCK;
use super::blueprint::Pass;
use super::engine::{Products, ProductsExpand};
use super::hopper::Warpgroups;
use super::launch::Launch;
use super::outputs::{Outputs, store};
use super::schedule::{Place, Schedule};
use super::scoring::Patch;
use super::task::{Task, own_rows};
use super::{Engine, Sizes};
use crate::ptx::matrix::pack;
use crate::ptx::transfer::{store_streaming, written_address};
use crate::{Dtype, View, grid};

/// The most bytes that they may take, outright and as a multiple of the queries'.
const MOST_BYTES: usize = 1 << 30;
const MOST_PER_QUERY_BYTE: usize = 16;

/// `[heads, blocks of queries, keys, 128]`.
#[derive(CubeLaunch, CubeType)]
pub(super) struct StoredScores {
    values: Box<[u16]>,
    blocks: u32,
}

impl StoredScores {
    pub(super) fn argument(view: &View) -> StoredScoresLaunch {
        StoredScoresLaunch::new(view.buffer(), view.shape[1] as u32)
    }
}

/// A unit stores the pairs that it holds of 32 queries side by side. That swaps two digits of a
/// query's number, so the same function leads back.
#[cube]
fn shuffled(query: u32) -> u32 {
    (query & 0xffff_ffe1u32) | (query & 6) << 2 | (query & 24) >> 2
}

#[cube]
impl StoredScores {
    /// Stores the first `len` of `gradients`, whose rows are keys.
    pub(super) fn write(
        &mut self,
        gradients: &Array<f32>,
        patch: &Patch,
        schedule: &Schedule,
        #[comptime] len: usize,
        #[comptime] dtype: Dtype,
    ) {
        let at = schedule.stored_place(patch.query, patch.key);
        let row = (at.batch * self.blocks + at.head) * schedule.keys + at.row;
        let first = row * BLOCK + shuffled(patch.query.row) % BLOCK;
        let address = written_address::<u16>(&self.values) + u64::cast_from(first) * 2;
        #[unroll]
        for chunk in 0..comptime![len / 8] {
            let (half, queries) = comptime![(chunk % 2, chunk / 2 * 32)];
            let mut words = Array::<u32>::new(4usize);
            #[unroll]
            for word in 0..4usize {
                let index = comptime![queries / 2 + word * 4 + half * 2];
                words[word] = pack(gradients[index], gradients[index + 1], dtype);
            }
            let later = comptime![2 * (half * 8 * BLOCK as usize + queries) as u64];
            let exists = patch.key + comptime![half as u32 * 8] < schedule.keys;
            store_streaming(address + later, &words, exists);
        }
    }
}

/// The queries' pass, which only multiplies what the keys' pass stored.
#[cube]
pub(super) fn sum_stored<O: Numeric>(
    engine: &mut Warpgroups,
    task: &Task,
    outputs: &mut Outputs<O>,
    first: u32,
) {
    let mut item = first;
    while item < task.schedule.items {
        let work = task.schedule.work(item, engine.covered(&task.schedule, item));
        engine.end();
        for step in 0..work.steps {
            #[unroll]
            for side in 0..2usize {
                task.acquire::<Warpgroups>(engine, side, &work, step);
            }
            engine.issue_stored_sums(step);
            engine.wait(0u32);
            engine.release(0usize);
            engine.release(1usize);
        }
        // Nothing was stored for a tile that has no scores.
        if work.is_spare {
            engine.clear_sums();
        }
        let own = own_rows::<Warpgroups>(&*engine, &work);
        let place = Place { batch: own.batch, head: own.head, row: shuffled(own.row) };
        let factor = task.scoring.gain * task.scoring.scale;
        let blueprint = comptime![task.blueprint];
        store::<Warpgroups, O>(&*engine, outputs, 0usize, place, (factor, factor), blueprint);
        item = engine.next_item(&task.schedule);
    }
}

impl Launch<'_> {
    /// How many key heads go at a time, if their scores are to be stored. They must fill the card,
    /// though a causal mask makes their tiles uneven.
    fn heads_at_a_time(&self, engine: Engine) -> Option<usize> {
        let Sizes { batch, heads, key_heads, queries, keys, dimensions } = self.sizes;
        // A query that comes before every key would read scores that nothing stored.
        let sees_a_key = !self.problem.causal || keys >= queries;
        (engine == Engine::Wgmma && dimensions[0] >= 128 && sees_a_key).then_some(())?;
        let (all, tiles) = (batch * key_heads, keys.div_ceil(BLOCK as usize));
        let each = self.sizes.group() * queries.next_multiple_of(BLOCK as usize) * keys * 2;
        let room =
            MOST_BYTES.min(MOST_PER_QUERY_BYTE * batch * heads * queries * dimensions[0] * 2);
        let fewest = (grid::processors(self.client) * 15 / 8).div_ceil(tiles).min(all);
        // More would take memory, and save only a little at the end of each launch.
        let most = (room / each).min((2 * fewest).max(room / 4 / each));
        let even = all.div_ceil(all.div_ceil(most.max(1)));
        (most >= fewest && self.of_scores.is_none()).then_some(even)
    }

    /// Runs the queries' pass, which this describes, and `keys`. It says whether it did.
    pub(super) fn backward_by_stored_scores(&self, engine: Engine, keys: &Launch) -> bool {
        let Some(count) = self.heads_at_a_time(engine) else { return false };
        let (sizes, [q, _, k, _]) = (self.sizes, self.operands);
        let blocks = sizes.queries.div_ceil(BLOCK as usize);
        let shape = [count * sizes.group(), blocks, sizes.keys, BLOCK as usize];
        let stored = &View::empty(self.client, &shape, q.dtype);
        let all = sizes.batch * sizes.key_heads;
        for first in (0..all).step_by(count) {
            let chunk = Chunk { key_heads: first..all.min(first + count), stored };
            Launch { chunk: Some(&chunk), ..*keys }.keys_and_values(engine);
            Launch { chunk: Some(&chunk), operands: [q, q, k, stored], ..*self }
                .run(engine, Pass::StoredQueries);
        }
        true
    }
}

/// Key heads of all batches that go together, and where their scores' gradients are stored.
pub(super) struct Chunk<'a> {
    pub(super) key_heads: Range<usize>,
    pub(super) stored: &'a View,
}
