//! The driver that runs a whole pass in one launch, on `mma`.
//!
//! A cube keeps the weights of 16 hidden units in shared memory, and takes 16 sequences at a time.
//! The cubes that have the same sequences form a team. After each turn they exchange their parts of
//! the operand through L2, and wait for each other. So all of them must run at once.

use cubecl::prelude::*;

use super::Job;
use super::passes::{Extent, Pass, PassExpand, Place, Strided, strided};
use crate::copy::fill;
use crate::math::zeros;
use crate::ptx::await_previous_kernel;
use crate::ptx::barrier::{await_arrivals, count_arrival};
use crate::ptx::matrix::{Fragments, multiply_add, pack};
use crate::ptx::transfer::{has_async_copies, read_fresh_chunk, written_address};
use crate::{Dtype, View, grid};

/// The sequences, and the hidden units, that a cube has at a time. Each pair has a thread.
const SIDE: usize = 16;
const PLANES: usize = SIDE * SIDE / 32;
/// Each plane takes blocks of this much of the depth, in which a lane has 8 neighbours.
const BLOCK: usize = 32;
/// The blocks whose loads are in flight together.
const AHEAD: usize = 8;
/// A plane's sums for 8 units. The padding puts the next 8 in other banks.
const PITCH: usize = SIDE * 8 + 16;
/// In words. Each team's counter has a cache line.
const COUNTER: usize = 32;
/// With more rounds of sequences than this, large products between launches are faster.
const MOST_ROUNDS: usize = 4;

type Chunk = Vector<u32, Const<4>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Blueprint {
    /// The values that a unit gives to the operand, and the products that it takes.
    given: usize,
    taken: usize,
    /// For each plane.
    blocks: usize,
    dtype: Dtype,
}

impl Blueprint {
    /// The operand's width, with its padding of zeros.
    fn depth(self) -> usize {
        self.blocks * PLANES * BLOCK
    }

    /// The 8 columns that one `mma` gives.
    fn tiles(self) -> usize {
        2 * self.taken
    }

    fn chunks(self) -> usize {
        self.depth() * self.tiles()
    }

    fn partial_sums(self) -> usize {
        PLANES * self.tiles() * PITCH
    }
}

/// A cube's weights, in the order in which its lanes take them, and its planes' sums.
#[derive(CubeType)]
struct Workspace {
    weights: Shared<[Chunk]>,
    sums: Shared<[f32]>,
    #[cube(comptime)]
    blueprint: Blueprint,
}

#[cube]
impl Workspace {
    fn load_weights(&mut self, weights: &Strided, first_unit: usize, units: usize) {
        let Blueprint { given, dtype, .. } = comptime![self.blueprint];
        let tiles = comptime![self.blueprint.tiles()];
        for chunk in
            range_stepped(UNIT_POS as usize, comptime![self.blueprint.chunks()], SIDE * SIDE)
        {
            let (lane, tile, block) = (chunk % 32, chunk / 32 % tiles, chunk / 32 / tiles);
            let (unit, first) =
                (first_unit + tile % 2 * 8 + lane / 4, block * BLOCK + lane % 4 * 8);
            let mut values = zeros(8usize);
            #[unroll]
            for i in 0..8usize {
                let (part, k) = ((first + i) / units, (first + i) % units);
                // Only one of the two counts gates.
                if part < given && unit < units {
                    values[i] = weights.read(part + tile / 2, k, unit);
                }
            }
            let mut words = Chunk::empty();
            #[unroll]
            for i in 0..4usize {
                words.insert(i, pack(values[2 * i], values[2 * i + 1], dtype));
            }
            self.weights[chunk] = words;
        }
    }

    /// Multiplies this plane's blocks of the 16 rows at `operand`. Both factors give a lane 8
    /// neighbours along the depth, which is not `mma`'s order but pairs the same elements.
    fn multiply(&mut self, operand: u64) {
        let blueprint = comptime![self.blueprint];
        let (tiles, row_bytes) = comptime![(blueprint.tiles(), 2 * blueprint.depth())];
        let (plane, lane) = (UNIT_POS as usize / 32, UNIT_POS as usize % 32);
        let first = plane * blueprint.blocks;
        let own =
            operand + u64::cast_from(lane / 4 * row_bytes + 2 * (first * BLOCK + lane % 4 * 8));
        let mut sums = zeros(comptime![4 * tiles]);
        #[unroll]
        for batch in 0..comptime![blueprint.blocks.div_ceil(AHEAD)] {
            let count = comptime![AHEAD.min(blueprint.blocks - batch * AHEAD)];
            let mut lhs = Array::<u32>::new(comptime![8 * count]);
            #[unroll]
            for load in 0..comptime![2 * count] {
                let skipped =
                    comptime![(batch * AHEAD + load / 2) * BLOCK * 2 + load % 2 * 8 * row_bytes];
                let words = read_fresh_chunk(own + comptime![skipped as u64]);
                #[unroll]
                for i in 0..4usize {
                    lhs[comptime![load / 2 * 8 + 2 * i + load % 2]] = words.extract(i);
                }
            }
            #[unroll]
            for index in 0..comptime![count * tiles] {
                let chunk = first * tiles + comptime![batch * AHEAD * tiles + index];
                let (words, mut rhs) = (self.weights[chunk * 32 + lane], Array::<u32>::new(4usize));
                #[unroll]
                for i in 0..4usize {
                    rhs[i] = words.extract(i);
                }
                #[unroll]
                for half in 0..2usize {
                    let at = comptime![Fragments {
                        lhs: index / tiles * 8 + half * 4,
                        rhs: half * 2,
                        sums: index % tiles * 4,
                    }];
                    multiply_add(&lhs, &rhs, &mut sums, at, comptime![[blueprint.dtype.name(); 2]]);
                }
            }
        }
        #[unroll]
        for i in 0..comptime![4 * tiles] {
            let within = comptime![i / 4 * PITCH + i / 2 % 2 * 64 + i % 2];
            self.sums[plane * tiles * PITCH + 2 * lane + within] = sums[i];
        }
    }

    /// Adds the planes' sums for this thread, in a fixed order.
    fn products(&self) -> Array<f32> {
        let (taken, tiles) = comptime![(self.blueprint.taken, self.blueprint.tiles())];
        let (row, unit) = (UNIT_POS as usize / SIDE, UNIT_POS as usize % SIDE);
        let (own, mut products) = (unit / 8 * PITCH + row * 8 + unit % 8, zeros(taken));
        #[unroll]
        for i in 0..comptime![PLANES * taken] {
            let tile = comptime![i / taken * tiles + i % taken * 2];
            products[comptime![i % taken]] += self.sums[own + tile * PITCH];
        }
        products
    }
}

/// `exchange` starts as zeros. It has a counter for each 16 sequences, and then two operands for each.
#[cube(launch_unchecked, address_type = "dynamic")]
fn recurrent_pass<P: Pass, S: Float>(
    pass: &mut P,
    weights: &Strided,
    exchange: &mut [S],
    extent: &Extent,
    #[comptime] blueprint: Blueprint,
    #[define(S)] _storage: ElemType,
) {
    let mut space = Workspace {
        weights: Shared::new_aligned_slice(comptime![blueprint.chunks()], 16usize),
        sums: Shared::new_aligned_slice(comptime![blueprint.partial_sums()], 16usize),
        blueprint,
    };
    let (thread, depth) = (UNIT_POS as usize, comptime![blueprint.depth()]);
    let (first_unit, batches) = (CUBE_POS_X as usize * SIDE, extent.rows.div_ceil(SIDE));
    await_previous_kernel();
    space.load_weights(weights, first_unit, extent.units);
    let base = written_address::<S>(&*exchange);

    for batch in range_stepped(CUBE_POS_Y as usize, batches, CUBE_COUNT_Y as usize) {
        let (row, unit) = (batch * SIDE + thread / SIDE, first_unit + thread % SIDE);
        let exists = row < extent.rows && unit < extent.units;
        let (row, unit) = (min(row, extent.rows - 1), min(unit, extent.units - 1));
        let counter = base + u64::cast_from(batch * COUNTER * 4);
        let operands = batches * COUNTER * 2 + batch * 2 * SIDE * depth;
        let mut carry = 0.0f32;
        for turn in 0..extent.steps + 1 {
            let at = Place { row, unit, turn };
            let fetched = pass.fetch(at, extent);
            if turn > 0 {
                if thread == 0 {
                    await_arrivals(counter, turn as u32 * CUBE_COUNT_X);
                }
                sync_cube();
                space.multiply(base + u64::cast_from(operands + (turn - 1) % 2 * SIDE * depth) * 2);
                sync_cube();
            }
            if exists {
                let next = pass.turn(at, &fetched, &space.products(), carry, extent);
                carry = next.carry;
                // A slower cube may still be reading the other operand.
                let own = operands + (turn % 2 * SIDE + thread / SIDE) * depth + unit;
                #[unroll]
                for part in 0..blueprint.given {
                    exchange[own + part * extent.units] = S::cast_from(next.operand[part]);
                }
            }
            sync_cube();
            if thread == 0 {
                count_arrival(counter);
            }
        }
    }
}

pub(super) struct Plan {
    blueprint: Blueprint,
    /// The cubes of a team.
    cubes: usize,
    teams: usize,
}

impl Plan {
    pub(super) fn new(job: &Job) -> Option<Self> {
        let ((given, taken), dtype) = (job.parts(), job.weights.dtype);
        let blocks = (given * job.units()).div_ceil(PLANES * BLOCK);
        let blueprint = Blueprint { given, taken, blocks, dtype };
        let (cubes, batches) = (job.units().div_ceil(SIDE), job.rows.div_ceil(SIDE));
        let teams = batches.min(grid::processors(job.client) / cubes);
        let bytes = 16 * blueprint.chunks() + 4 * blueprint.partial_sums();
        let applies = has_async_copies(job.client).is_ok()
            && dtype != Dtype::F32
            && bytes <= job.client.properties().hardware.max_shared_memory_size
            && teams > 0
            && (job.steps + 1) * cubes <= u32::MAX as usize
            && (job.recurrence.is_repeatable || batches <= MOST_ROUNDS * teams);
        applies.then_some(Self { blueprint, cubes, teams })
    }

    pub(super) fn launch<P: Pass>(self, job: &Job, pass: P::RuntimeArg) {
        let (client, Blueprint { dtype, .. }) = (job.client, self.blueprint);
        let len = job.rows.div_ceil(SIDE) * 2 * (COUNTER + SIDE * self.blueprint.depth());
        let exchange = View::empty(client, &[len], dtype);
        fill(client, &exchange, 0.0);
        let is_long = grid::address_type([&exchange]) == AddressType::U64;
        // SAFETY: a thread past the last sequence or unit reads that one, and writes nothing. There
        // is a multiprocessor for every cube.
        unsafe {
            recurrent_pass::launch_unchecked::<P>(
                client,
                CubeCount::Static(self.cubes as u32, self.teams as u32, 1),
                CubeDim::new_1d((SIDE * SIDE) as u32),
                if is_long { AddressType::U64 } else { job.address_type },
                pass,
                strided(client, &job.weights),
                exchange.buffer(),
                job.extent(),
                self.blueprint,
                dtype.native(),
            );
        }
    }
}
