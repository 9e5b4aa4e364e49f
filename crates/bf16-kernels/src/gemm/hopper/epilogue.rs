//! Computes a product's epilogue from the rounded tile that a plane has left in its boxes.
//!
//! Its loads and stores hide behind the other consumer's product, if the two take turns. Its
//! arithmetic mostly does not, as `wgmma` takes the registers' ports, so each instruction counts.

use cubecl::prelude::*;

use super::tiling::{BOX_BYTES, Blueprint};
use crate::Dtype;
use crate::expression::Fused;
use crate::gemm::fragments::Origin;
use crate::gemm::schedule::Schedule;
use crate::ptx::matrix::unpack;
use crate::ptx::transfer::{read_chunk_early, read_shared_chunk};
use crate::ptx::wgmma::ROW_BYTES;

/// Words that hold a lane's vectors of all the streams.
const STREAMED_WORDS: usize = 8;

impl Blueprint {
    /// The rounds that are computed together. In a round each lane takes eight neighbours.
    fn batch(self) -> u32 {
        if self.is_crowded() { 2 } else { 4 }
    }
}

/// A lane's eight neighbours in one round. Lanes run along the rows.
#[derive(CubeType)]
struct Chunk {
    row: u32,
    col: u32,
    /// Bytes from the plane's first box.
    staged: u32,
}

#[cube]
impl Chunk {
    /// That of round `index` in the batch that starts at round `first`.
    fn of(
        first: u32,
        #[comptime] index: u32,
        origin: Origin,
        #[comptime] blueprint: Blueprint,
    ) -> Chunk {
        let blocks = comptime![blueprint.tiling.blocks()];
        let (lane, across) = (UNIT_POS_X % 32, comptime![blocks.cols / 8]);
        // Written so, the compiler sees that a lane keeps its column, and a batch its block.
        let (block, line, chunk) = if comptime![32 % across == 0] {
            let lines = comptime![32 / across];
            let line = first * lines % 16 + comptime![index * lines] + lane / across;
            (first * lines / 16, line, lane % across)
        } else {
            let place = (first + index) * 32 + lane;
            (0u32.runtime(), place / across, place % across)
        };
        let own_box = block * comptime![across / 8] + chunk / 8;
        Chunk {
            row: origin.row + block * blocks.spacing + line,
            col: origin.col + chunk * 8,
            staged: own_box * BOX_BYTES + line * ROW_BYTES + ((chunk ^ line) % 8) * 16,
        }
    }
}

/// A lane's vectors of the streams, for one batch. A load waits a thousand cycles behind those of the
/// ring, so they start a batch early, and the first before the tile's product.
#[derive(CubeType)]
pub(super) struct Ahead {
    words: Array<u32>,
    #[cube(comptime)]
    blueprint: Blueprint,
}

#[cube]
impl Ahead {
    pub(super) fn new(#[comptime] blueprint: Blueprint) -> Ahead {
        let len = comptime![blueprint.batch() as usize * STREAMED_WORDS];
        let mut words = Array::<u32>::new(len);
        #[unroll]
        for i in 0..len {
            words[i] = 0u32;
        }
        Ahead { words, blueprint }
    }

    /// Starts the loads of the batch at round `first`. Past the result's edge it takes the nearest.
    pub(super) fn fetch(&mut self, first: u32, fused: &Fused, origin: Origin, schedule: &Schedule) {
        #[unroll]
        for round in 0..comptime![self.blueprint.batch()] {
            let chunk = Chunk::of(first, round, origin, comptime![self.blueprint]);
            let line = schedule.line(origin.matrix, min(chunk.row, schedule.m - 1));
            let at = fused.place(line, min(chunk.col, schedule.n - 1) as usize);
            #[unroll]
            for index in 0..fused.streams.len() {
                let stream = &fused.streams[index];
                let address = stream.address_of(&at);
                #[unroll]
                for half in 0..comptime![stream.dtype.size() / 2] {
                    let loaded = read_chunk_early(address + comptime![half as u64 * 16]);
                    let start = comptime![round as usize * STREAMED_WORDS + (index + half) * 4];
                    #[unroll]
                    for i in 0..4usize {
                        self.words[start + i] = loaded.extract(i);
                    }
                }
            }
        }
    }

    /// Adds the lanes of each stream in `round` to `lanes`.
    fn unpack(&self, lanes: &mut Sequence<f32>, #[comptime] round: u32, fused: &Fused) {
        #[unroll]
        for index in 0..fused.streams.len() {
            let stream = &fused.streams[index];
            #[unroll]
            for i in 0..comptime![stream.dtype.size() * 2] {
                let word = self.words[comptime![round as usize * STREAMED_WORDS + index * 4 + i]];
                if comptime![stream.dtype == Dtype::F32] {
                    lanes.push(f32::reinterpret(word));
                } else {
                    push_halves(lanes, word, comptime![stream.dtype]);
                }
            }
        }
    }

    fn copy(&self) -> Ahead {
        let mut copy = Ahead::new(comptime![self.blueprint]);
        #[unroll]
        for i in 0..comptime![self.blueprint.batch() as usize * STREAMED_WORDS] {
            copy.words[i] = self.words[i];
        }
        copy
    }
}

/// Computes the epilogue of one plane's `boxes`. `ahead` has started the first batch's loads.
#[cube]
pub(super) fn finish(
    fused: &mut Fused,
    ahead: &mut Ahead,
    boxes: u32,
    origin: Origin,
    schedule: &Schedule,
) {
    let blueprint = comptime![ahead.blueprint];
    let (rounds, batch) =
        (comptime![blueprint.tiling.blocks().per_unit() / 8], comptime![blueprint.batch()]);
    for first in range_stepped(0, rounds, batch) {
        let mut products = Sequence::<Vector<u32, Const<4>>>::new();
        #[unroll]
        for round in 0..batch {
            products
                .push(read_shared_chunk(boxes + Chunk::of(first, round, origin, blueprint).staged));
        }
        let streams = ahead.copy();
        if first + batch < rounds {
            ahead.fetch(first + batch, &*fused, origin, schedule);
        }
        #[unroll]
        for round in 0..batch {
            let mut given = Sequence::<f32>::new();
            #[unroll]
            for i in 0..4usize {
                let word = products[comptime![round as usize]].extract(i);
                push_halves(&mut given, word, comptime![blueprint.out]);
            }
            streams.unpack(&mut given, round, &*fused);
            let chunk = Chunk::of(first, round, origin, blueprint);
            if chunk.row < schedule.m && chunk.col < schedule.n {
                let at = fused.place(schedule.line(origin.matrix, chunk.row), chunk.col as usize);
                fused.store(&at, given);
            }
        }
    }
}

#[cube]
fn push_halves(lanes: &mut Sequence<f32>, word: u32, #[comptime] dtype: Dtype) {
    let (low, high) = unpack(word, dtype);
    lanes.push(low);
    lanes.push(high);
}
