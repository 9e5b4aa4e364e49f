//! The one unit that keeps the ring full.

use cubecl::prelude::*;

use super::tiling::{Blueprint, DEPTH};
use crate::gemm::schedule::{Schedule, Work};
use crate::gemm::tree::UNIT;
use crate::gemm::unfolded::Unfolding;
use crate::ptx::barrier::Barrier;
use crate::ptx::transfer::{BatchCoordinates, Corner, load_box};
use crate::ptx::wgmma::{BLOCK_BYTES, ROW_BYTES};
use crate::ring::Ring;
use crate::tensor_map::Batch;

/// Stages that `work` passes through the ring.
#[cube]
pub(super) fn stages_of(work: &Work, #[comptime] blueprint: Blueprint) -> u32 {
    let steps = work.steps.end - work.steps.start;
    if blueprint.tree { steps.div_ceil(comptime![DEPTH / UNIT]) } else { steps }
}

/// `maps` are those of the left and the right operand, and then those of a second term or of the
/// groups' last steps.
#[cube]
pub(super) fn produce(
    maps: &Sequence<u64>,
    batches: (&Batch, &Batch),
    unfolding: &ComptimeOption<Unfolding>,
    base: u32,
    loaded_bytes: u32,
    schedule: &Schedule,
    #[comptime] blueprint: Blueprint,
) {
    let tiling = comptime![blueprint.tiling];
    let batched = comptime![blueprint.batched];
    let rank = CUBE_POS_X % tiling.cluster;
    let lhs_part = comptime![Part::of(blueprint)[0]];
    let rhs_part = comptime![Part::of(blueprint)[1]];
    let mut ring = Ring::at(base, 0u32, comptime![blueprint.ring()]);

    for item in
        range_stepped(CUBE_POS_X / tiling.cluster, schedule.items, CUBE_COUNT_X / tiling.cluster)
    {
        let work = schedule.work(item);
        for stage in 0..stages_of(&work, blueprint) {
            let (matrix, k) = if blueprint.tree {
                (work.batch, work.steps.start * UNIT + stage * DEPTH)
            } else if batched {
                let (matrix, step) = schedule.locate(&work, work.steps.start + stage);
                (matrix, work.depth.start + step * DEPTH)
            } else {
                (work.batch, (work.steps.start + stage) * DEPTH)
            };
            let (maps, k) = term_at(maps, k, &work, schedule);
            let (row, batch) =
                (work.row + rank * tiling.rows, split_batch(batches.0, unfolding, matrix, batched));
            let rhs = Corner { row: work.col, col: k, batch: batches.1.follow(batch) };

            ring.wait_until_empty();
            ring.full().expect(loaded_bytes);
            #[comptime]
            match unfolding {
                ComptimeOption::Some(unfolding) => {
                    let (at, full) = ((matrix, row, k), ring.full());
                    unfolding.load_stage(ring.address(), maps.0, at, schedule.m, full, tiling.rows);
                }
                ComptimeOption::None => {
                    let lhs = Corner { row, col: k, batch: batches.0.follow(batch) };
                    load_part(ring.address(), maps.0, lhs, ring.full(), 0u32, lhs_part);
                }
            }
            load_part(
                ring.address() + comptime![blueprint.lhs_bytes()],
                maps.1,
                rhs,
                ring.full(),
                rank,
                rhs_part,
            );
            ring.advance();
        }
    }
    // A cube must outlive the arrivals that the other cubes' consumers still send to it.
    if comptime![tiling.cluster > 1] {
        for _ in 0..comptime![blueprint.stages()] {
            ring.wait_until_empty();
            ring.advance();
        }
    }
}

/// The maps of the term that has the stage at `k`, and the stage's place in that term.
#[cube]
fn term_at(maps: &Sequence<u64>, k: u32, work: &Work, schedule: &Schedule) -> ((u64, u64), u32) {
    let count = maps.len();
    if comptime![count > 2] {
        let (is_first, other) = if comptime![schedule.grouping.is_some()] {
            (k + DEPTH <= work.depth.end, work.batch * DEPTH)
        } else {
            (k < schedule.k, k - schedule.k.div_ceil(DEPTH) * DEPTH)
        };
        let lhs = select(is_first, maps[0usize], maps[2usize]);
        ((lhs, select(is_first, maps[1usize], maps[3usize])), select(is_first, k, other))
    } else {
        ((maps[0usize], maps[1usize]), k)
    }
}

/// Once for both operands, as each divisor keeps its reciprocal in registers.
#[cube]
fn split_batch(
    batch: &Batch,
    unfolding: &ComptimeOption<Unfolding>,
    matrix: u32,
    #[comptime] batched: bool,
) -> BatchCoordinates {
    #[comptime]
    match unfolding {
        ComptimeOption::Some(unfolding) => unfolding.rhs_batch(matrix, batched),
        ComptimeOption::None => batch.split(matrix, batched),
    }
}

/// An operand's part of a stage, which `cubes` cubes load together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Part {
    extent: u32,
    transposed: bool,
    cubes: u32,
}

impl Part {
    /// Of the left and the right operand.
    pub(super) fn of(Blueprint { tiling, instruction, .. }: Blueprint) -> [Self; 2] {
        [
            Self { extent: tiling.rows, transposed: instruction.lhs_transposed, cubes: 1 },
            Self {
                extent: tiling.cols,
                transposed: instruction.rhs_transposed,
                cubes: tiling.cluster,
            },
        ]
    }

    fn box_lines(self) -> u32 {
        (if self.transposed { DEPTH } else { self.extent }) / self.cubes
    }

    /// The lines of a box and the bytes of a stage, when M or N is `size`. TMA zeroes an absent
    /// line more slowly than it loads a real one, so a box stops at `size` where it can. The rest
    /// of the stage then holds anything, but reaches only sums that are not stored.
    pub(super) fn loaded(self, size: usize) -> (u32, u32) {
        if self.transposed || self.cubes > 1 {
            return (self.box_lines(), self.extent * ROW_BYTES);
        }
        let lines = self.extent.min(size as u32);
        (lines, lines * ROW_BYTES)
    }
}

/// Loads share `rank` of the part into every cube. `at` has M or N as its row and K as its column.
#[cube]
fn load_part(target: u32, map: u64, at: Corner, full: Barrier, rank: u32, #[comptime] part: Part) {
    let skipped = rank * comptime![part.box_lines()];
    let target = target + skipped * ROW_BYTES;
    if part.transposed {
        #[unroll]
        for block in 0..comptime![part.extent / 64] {
            let corner =
                Corner { row: at.col + skipped, col: at.row + block * 64, batch: at.batch };
            load_box(target + block * BLOCK_BYTES, map, corner, full, part.cubes);
        }
    } else {
        let corner = Corner { row: at.row + skipped, col: at.col, batch: at.batch };
        load_box(target, map, corner, full, part.cubes);
    }
}
