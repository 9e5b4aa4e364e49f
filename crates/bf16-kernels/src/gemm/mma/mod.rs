//! The GEMM for Ampere, Ada and consumer Blackwell: `cp.async` into a ring of swizzled stages,
//! `ldmatrix` and `mma`.

mod exchange;
mod loader;

use cubecl::prelude::*;

use self::exchange::{pitch, store_sums};
use self::loader::{Lines, Portion, Staging, of_lines, of_windows};
use super::fp8::{Scales, scales_argument};
use super::fragments::{Blocks, Origin};
use super::launch::Job;
use super::output::Output;
use super::pace::Pace;
use super::partial_sums::{Footprint, InRegisters, PartialSums, Quad};
use super::problem::Operand;
use super::schedule::{Capacity, Schedule, Tile, Work};
use super::tree::UNIT;
use super::{Fp8, Gemm};
use crate::error::applies_if;
use crate::ptx::matrix::{Fragments, multiply_add};
use crate::ptx::transfer::{commit_copies, has_async_copies, wait_for_copies};
use crate::ptx::{reserve_shared, uniform_plane};
use crate::swizzle::{fragment_origin, load_fragment};
use crate::view::ALIGNMENT;
use crate::{Error, grid};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tiling {
    rows: u32,
    cols: u32,
    /// At 64, a copy takes whole cache lines. A tree needs its own unit.
    depth: u32,
    /// Planes along M and along N.
    planes: (u32, u32),
    stages: u32,
}

/// All but the first fit the 99 KB of shared memory that the small cards give a cube.
pub(super) const TILINGS: [Tiling; 6] = [
    Tiling { rows: 128, cols: 256, depth: 64, planes: (2, 4), stages: 3 },
    Tiling { rows: 128, cols: 256, depth: 32, planes: (2, 4), stages: 4 },
    Tiling { rows: 128, cols: 128, depth: 64, planes: (2, 2), stages: 3 },
    Tiling { rows: 128, cols: 128, depth: 32, planes: (2, 2), stages: 5 },
    Tiling { rows: 128, cols: 64, depth: 32, planes: (4, 2), stages: 6 },
    Tiling { rows: 32, cols: 64, depth: 32, planes: (2, 2), stages: 6 },
];

/// A large, a middle and a small tile, which fit every card.
pub(super) const STAPLES: [Tiling; 3] = [TILINGS[1], TILINGS[4], TILINGS[5]];

impl Tiling {
    fn blocks(self) -> Blocks {
        Blocks {
            count: self.rows / self.planes.0 / 16,
            spacing: 16,
            cols: self.cols / self.planes.1,
        }
    }

    fn units(self) -> u32 {
        self.planes.0 * self.planes.1 * 32
    }

    fn lhs_bytes(self) -> u32 {
        self.rows * self.depth * 2
    }

    fn stage_bytes(self) -> u32 {
        (self.rows + self.cols) * self.depth * 2
    }

    fn footprint(self) -> Footprint {
        let per_unit = self.blocks().per_unit() as usize;
        Footprint { per_unit, units: self.units() as usize, is_shared: false }
    }

    /// Its rate on full tiles, relative to the best of the family.
    fn efficiency(self) -> f64 {
        match self.blocks().per_unit() {
            128.. if self.depth == 64 => 1.0,
            128.. => 0.83,
            32.. => 0.7,
            _ => 0.35,
        }
    }

    pub(super) fn capacity(self, client: &Client, gemm: &Gemm) -> Result<Capacity, Error> {
        let device = client.properties();
        has_async_copies(client)?;
        applies_if(
            gemm.walked_tree.is_none() || (self.blocks().per_unit() <= 64 && self.depth == UNIT),
            "the tile leaves no registers for a tree",
        )?;
        // A unit keeps the position of each window that it copies from.
        applies_if(
            gemm.unfolded.is_none() || self.lhs_bytes() / 16 / self.units() <= 4,
            "the tile leaves no registers for windows",
        )?;
        applies_if(
            !gemm.scatters() || self.blocks().per_unit() < 128 || self.depth == UNIT,
            "the tile leaves no registers for a scattered result",
        )?;
        if gemm.scales.is_some() {
            Fp8::applies(client)?;
            applies_if(self.blocks().per_unit() <= 64, "no FP8 form")?;
        }
        let by_memory =
            device.hardware.max_shared_memory_size as u32 / (self.stages * self.stage_bytes());
        applies_if(by_memory > 0, "too little shared memory")?;
        // A unit may use 255 of the multiprocessor's 65,536 registers.
        let resident = by_memory.min(256 / self.units()) as usize;
        let tile = Tile { rows: self.rows, cols: self.cols, depth: self.depth };
        let slots = resident * grid::processors(client);
        Ok(Capacity { tile, slots, pace: Pace::typical(tile, slots, self.efficiency()) })
    }
}

impl std::fmt::Display for Tiling {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}x{}x{}", self.rows, self.cols, self.depth)
    }
}

/// The ring of stages, and this plane's place in the tile.
#[derive(CubeType)]
struct Pipeline {
    base: u32,
    /// The stage that holds the next step.
    stage: u32,
    row: u32,
    col: u32,
    /// One slice of each operand, loaded a slice ahead of its use.
    lhs: Array<u32>,
    rhs: Array<u32>,
    #[cube(comptime)]
    tiling: Tiling,
    /// Of the operands, as PTX spells them.
    #[cube(comptime)]
    types: [&'static str; 2],
}

#[cube]
impl Pipeline {
    fn address(&self, stage: u32) -> u32 {
        self.base + stage * comptime![self.tiling.stage_bytes()]
    }

    /// The last portion commits the group.
    fn fetch(
        &self,
        stage_and_step: (u32, u32),
        lhs: &Lines,
        rhs: &Lines,
        work: &Work,
        schedule: &Schedule,
        #[comptime] portion: Portion,
    ) {
        let (target, step) = (self.address(stage_and_step.0), stage_and_step.1);
        lhs.fetch(target, work.row, step, work, schedule, portion);
        let target = target + comptime![self.tiling.lhs_bytes()];
        rhs.fetch(target, work.col, step, work, schedule, portion);
        if comptime![portion.index + 1 == portion.count] {
            commit_copies();
        }
    }

    /// Starts to copy the first steps of `item`, if there is one, into all stages but the last.
    fn prefetch(&self, item: u32, lhs: &Lines, rhs: &Lines, schedule: &Schedule) {
        let whole = comptime![Portion { index: 0, count: 1, units: self.tiling.units() }];
        // The previous item's zeros may still be arriving, and other planes reading its stages.
        wait_for_copies(0u32);
        sync_cube();
        if item < schedule.items {
            let work = schedule.work(item);
            for stage in 0..comptime![self.tiling.stages - 1] {
                self.fetch((stage, work.steps.start + stage), lhs, rhs, &work, schedule, whole);
            }
        }
    }

    fn start(&mut self, lhs: &Lines, rhs: &Lines) {
        self.stage = 0;
        wait_for_copies(comptime![self.tiling.stages - 2]);
        sync_cube();
        self.load_slice(0u32, lhs, rhs);
    }

    /// Adds `step` to `sums`. Its first slice is already loaded, and it loads the next step's.
    fn multiply(
        &mut self,
        sums: &mut InRegisters,
        step: u32,
        lhs: &Lines,
        rhs: &Lines,
        work: &Work,
        schedule: &Schedule,
    ) {
        let stages = comptime![self.tiling.stages];
        let (count, units) =
            (comptime![self.tiling.depth / 16 - 1], comptime![self.tiling.units()]);
        let drained = select(self.stage == 0, stages - 1, self.stage - 1);
        #[unroll]
        for index in 0..count {
            self.load_slice(comptime![index + 1], lhs, rhs);
            self.multiply_slice(sums, comptime![index as usize % 2]);
            let portion = comptime![Portion { index, count, units }];
            self.fetch((drained, step + stages - 1), lhs, rhs, work, schedule, portion);
        }

        self.stage = select(self.stage == stages - 1, 0u32, self.stage + 1);
        wait_for_copies(comptime![stages - 2]);
        sync_cube();
        self.load_slice(0u32, lhs, rhs);
        self.multiply_slice(sums, 1usize);
    }

    fn load_slice(&mut self, #[comptime] slice: u32, lhs: &Lines, rhs: &Lines) {
        let blocks = comptime![self.tiling.blocks()];
        let (stage, swizzle) = (self.address(self.stage), comptime![lhs.staging.swizzle()]);
        let origin = fragment_origin(self.row, 0u32, swizzle);
        #[unroll]
        for i in 0..blocks.count {
            let first = comptime![((slice % 2 * blocks.count + i) * 4) as usize];
            load_fragment(stage, origin, comptime![(i, slice)], &mut self.lhs, first, swizzle);
        }
        let (stage, swizzle) =
            (stage + comptime![self.tiling.lhs_bytes()], comptime![rhs.staging.swizzle()]);
        let origin = fragment_origin(self.col, 1u32, swizzle);
        #[unroll]
        for j in 0..comptime![blocks.cols / 16] {
            let first = comptime![((slice % 2 * blocks.cols / 16 + j) * 4) as usize];
            load_fragment(stage, origin, comptime![(j, slice)], &mut self.rhs, first, swizzle);
        }
    }

    fn multiply_slice(&self, sums: &mut InRegisters, #[comptime] slice: usize) {
        let down = comptime![self.tiling.blocks().count as usize];
        let across = comptime![self.tiling.blocks().cols as usize / 8];
        #[unroll]
        for index in 0..comptime![down * across] {
            let at = comptime![Fragments {
                lhs: (slice * down + index / across) * 4,
                rhs: (slice * across + index % across) * 2,
                sums: index * 4,
            }];
            multiply_add(&self.lhs, &self.rhs, &mut sums.values, at, comptime![self.types]);
        }
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn mma_gemm<S: Numeric, O: Numeric>(
    lhs: &Lines,
    rhs: &Lines,
    scales: &Scales,
    out: &mut Output<S, O, Const<8>>,
    scratch: &mut [Quad],
    schedule: &Schedule,
    #[comptime] tiling: Tiling,
    #[comptime] types: [&'static str; 2],
    #[define(S, O)] _storage: [ElemType; 2],
) {
    let blocks = comptime![tiling.blocks()];
    let per_unit = comptime![blocks.per_unit() as usize];
    let plane = uniform_plane();
    let mut pipeline = Pipeline {
        base: reserve_shared(comptime![tiling.stages * tiling.stage_bytes()]),
        stage: 0u32,
        row: plane / comptime![tiling.planes.1] * comptime![blocks.count * 16],
        col: plane % comptime![tiling.planes.1] * blocks.cols,
        lhs: Array::<u32>::new(comptime![blocks.count as usize * 8]),
        rhs: Array::<u32>::new(comptime![blocks.cols as usize / 2]),
        tiling,
        types,
    };

    // The last stage is free from the end of one item to the first step of the next.
    let exchange =
        pipeline.address(comptime![tiling.stages - 1]) + plane * comptime![8 * pitch(blocks)];

    pipeline.prefetch(CUBE_POS_X, lhs, rhs, schedule);
    for item in range_stepped(CUBE_POS_X, schedule.items, CUBE_COUNT_X) {
        let work = schedule.work(item);
        let origin = Origin {
            matrix: work.matrix,
            row: work.row + pipeline.row,
            col: work.col + pipeline.col,
            end: work.end,
        };
        pipeline.start(lhs, rhs);
        let sums = if comptime![schedule.nodes.is_some()] {
            let mut partial = PartialSums::new(
                UNIT_POS_X,
                comptime![tiling.footprint()],
                comptime![schedule.nodes.unwrap()],
            );
            let mut left = InRegisters::zeroed(comptime![tiling.footprint().per_unit]);
            for index in 0..2 * schedule.pairs() {
                let leaf = schedule.leaf(&work, index);
                let mut sums = InRegisters::zeroed(per_unit);
                for step in leaf.start..leaf.end {
                    pipeline.multiply(&mut sums, step, lhs, rhs, &work, schedule);
                }
                partial.absorb_leaf(&mut left, &sums, leaf, index, schedule.leaf_levels, scratch);
            }
            partial.latest
        } else if comptime![scales.recipe.is_some()] {
            let mut totals = InRegisters::zeroed(per_unit);
            for step in work.steps.start..work.steps.end {
                let mut sums = InRegisters::zeroed(per_unit);
                pipeline.multiply(&mut sums, step, lhs, rhs, &work, schedule);
                #[unroll]
                for i in 0..per_unit {
                    let below = comptime![i as u32 / (blocks.cols / 2) * 16 + i as u32 / 2 % 2 * 8];
                    let row = origin.row + UNIT_POS_X % 32 / 4 + below;
                    let factor = scales.factor(row, origin.col, step * tiling.depth);
                    totals.values[i] = fma(sums.values[i], factor, totals.values[i]);
                }
            }
            scales.finish(&mut totals, origin, blocks);
            totals
        } else {
            let mut sums = InRegisters::zeroed(per_unit);
            for step in work.steps.start..work.steps.end {
                pipeline.multiply(&mut sums, step, lhs, rhs, &work, schedule);
            }
            sums
        };
        pipeline.prefetch(item + CUBE_COUNT_X, lhs, rhs, schedule);
        let corner = (pipeline.row, pipeline.col);
        store_sums::<S, O>(&sums, exchange, corner, out, &work, schedule, blocks);
    }
}

pub(super) fn launch(job: Job, tiling: Tiling) {
    let Job { client, gemm, plan, .. } = job;
    let staging = |extent, major| Staging { extent, depth: tiling.depth, major };
    let stored = |operand: &Operand, extent, tile_extent| {
        let (lines, major) = operand.aligned(client);
        (of_lines(&lines, extent, staging(tile_extent, major), gemm), lines)
    };
    let lhs = match &gemm.unfolded {
        Some(unfolded) => {
            let staging = staging(tiling.rows, unfolded.major);
            (of_windows(unfolded, staging, gemm), unfolded.windows.images.clone())
        }
        None => stored(&gemm.lhs, gemm.m(), tiling.rows),
    };
    let rhs = stored(&gemm.rhs, gemm.n(), tiling.cols);
    let address_type = job.out.address_type([&lhs.1, &rhs.1]);
    // SAFETY: copies past M, N or K read no bytes, and writes are guarded by M and N.
    unsafe {
        mma_gemm::launch_unchecked(
            client,
            CubeCount::Static(plan.workers() as u32, 1, 1),
            CubeDim::new_1d(tiling.units()),
            address_type,
            lhs.0,
            rhs.0,
            scales_argument(gemm),
            job.out.argument(client, address_type, ALIGNMENT),
            tiling.footprint().scratch(&job, plan.workers()),
            plan.schedule(gemm),
            tiling,
            gemm.fp8().map_or([gemm.dtype().name(); 2], |recipe| recipe.formats.map(Fp8::name)),
            [gemm.dtype().native(), job.out.view.dtype.native()],
        );
    }
}
