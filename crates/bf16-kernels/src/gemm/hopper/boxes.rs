//! Takes a consumer's sums to the result, through boxes of 16 x 64 rounded values in shared memory.

use cubecl::prelude::*;

use super::epilogue::{Ahead, finish};
use super::tiling::{BOX_BYTES, Blueprint};
use crate::gemm::fragments::{Origin, PlaneBias};
use crate::gemm::output::Output;
use crate::gemm::partial_sums::Sums;
use crate::gemm::schedule::Schedule;
use crate::ptx::barrier::fence_async_proxy;
use crate::ptx::matrix::{pack, store_matrices};
use crate::ptx::transfer::{store_box, store_chunk, wait_for_stores, written_address};
use crate::ptx::wgmma::ROW_BYTES;

/// Each plane has its own, so a plain store needs no barrier wider than a plane.
#[derive(CubeType)]
pub(super) struct Boxes {
    pub(super) map: u64,
    pub(super) first: u32,
    #[cube(comptime)]
    pub(super) blueprint: Blueprint,
}

#[cube]
impl Boxes {
    pub(super) fn store<S: Numeric, R: Sums>(
        &self,
        sums: &R,
        bias: &PlaneBias,
        origin: Origin,
        ahead: &mut Ahead,
        out: &mut Output<S, f32, Const<2>>,
        schedule: &Schedule,
    ) {
        let blueprint = comptime![self.blueprint];
        if comptime![blueprint.has_epilogue] {
            self.store_for_epilogue::<S, R>(sums, bias, origin, ahead, out, schedule);
        } else if comptime![blueprint.stores_boxes()] {
            self.store_in_turn::<S, R>(sums, bias, origin, &*out, schedule);
        } else {
            let blocks = comptime![blueprint.tiling.blocks()];
            out.store_fragments::<R>(sums, bias, origin, schedule, blocks);
        }
    }

    /// Shared memory must outlive the stores that read it.
    pub(super) fn drain(&self) {
        if comptime![self.blueprint.stores_boxes()] {
            wait_for_stores(0u32);
        }
    }

    fn store_in_turn<S: Numeric, R: Sums>(
        &self,
        sums: &R,
        bias: &PlaneBias,
        origin: Origin,
        out: &Output<S, f32, Const<2>>,
        schedule: &Schedule,
    ) {
        let count = comptime![self.blueprint.tiling.blocks().per_unit() / 32];
        let boxes = comptime![self.blueprint.boxes()];
        #[unroll]
        for index in 0..count {
            let staging = self.first + comptime![index % boxes * BOX_BYTES];
            // After an odd number of boxes, the previous tile's last store read this one.
            wait_for_stores(comptime![if index == 0 && count % boxes == 1 {
                0
            } else {
                boxes - 1
            }]);
            sync_plane();
            self.fill::<R>(staging, sums, bias, index);
            if comptime![self.blueprint.scatters] {
                sync_plane();
                scatter_box::<S>(staging, self.corner(origin, index), out, schedule);
            } else {
                fence_async_proxy();
                sync_plane();
                self.send(staging, self.corner(origin, index));
            }
        }
    }

    /// Leaves the whole tile in the boxes, so that the sums' registers are free at once.
    fn store_for_epilogue<S: Numeric, R: Sums>(
        &self,
        sums: &R,
        bias: &PlaneBias,
        origin: Origin,
        ahead: &mut Ahead,
        out: &mut Output<S, f32, Const<2>>,
        schedule: &Schedule,
    ) {
        let blueprint = comptime![self.blueprint];
        wait_for_stores(0u32);
        sync_plane();
        #[unroll]
        for index in 0..comptime![blueprint.boxes()] {
            self.fill::<R>(self.first + comptime![index * BOX_BYTES], sums, bias, index);
        }
        fence_async_proxy();
        sync_plane();
        if out.keeps_product() {
            #[unroll]
            for index in 0..comptime![blueprint.boxes()] {
                self.send(self.first + comptime![index * BOX_BYTES], self.corner(origin, index));
            }
        }
        if comptime![blueprint.is_crowded()] {
            ahead.fetch(0u32, &out.fused, origin, schedule);
        }
        finish(&mut out.fused, ahead, self.first, origin, schedule);
    }

    /// Rounds box `index` of the plane's sums into `staging`.
    fn fill<R: Sums>(&self, staging: u32, sums: &R, bias: &PlaneBias, #[comptime] index: u32) {
        let lane = UNIT_POS_X % 32;
        #[unroll]
        for j in 0..4u32 {
            let first = comptime![index * 32 + j * 8];
            let chunk = (j * 2 + lane / 16) ^ (lane % 8);
            store_matrices(
                staging + lane % 16 * ROW_BYTES + chunk * 16,
                self.pair::<R>(sums, bias, first),
                self.pair::<R>(sums, bias, comptime![first + 2]),
                self.pair::<R>(sums, bias, comptime![first + 4]),
                self.pair::<R>(sums, bias, comptime![first + 6]),
            );
        }
    }

    fn corner(&self, origin: Origin, #[comptime] index: u32) -> Origin {
        let blocks = comptime![self.blueprint.tiling.blocks()];
        let across = comptime![blocks.cols / 64];
        Origin {
            matrix: origin.matrix,
            row: origin.row + comptime![index / across * blocks.spacing],
            col: origin.col + comptime![index % across * 64],
            end: origin.end,
        }
    }

    fn send(&self, staging: u32, corner: Origin) {
        if UNIT_POS_X % 32 == 0 {
            store_box(self.map, corner.matrix, corner.row, corner.col, staging);
        }
    }

    fn pair<R: Sums>(&self, sums: &R, bias: &PlaneBias, #[comptime] first: u32) -> u32 {
        let blocks = comptime![self.blueprint.tiling.blocks()];
        let (low, high) = bias.add_to::<R>(sums, first, blocks);
        pack(low, high, comptime![self.blueprint.out])
    }
}

/// Stores a box without TMA. Eight lanes take a row, and write up to its padding.
#[cube]
fn scatter_box<S: Numeric>(
    staging: u32,
    corner: Origin,
    out: &Output<S, f32, Const<2>>,
    schedule: &Schedule,
) {
    let (lane, base) = (UNIT_POS_X % 32, written_address(&out.values));
    let col = corner.col + lane % 8 * 8;
    #[unroll]
    for round in 0..4u32 {
        let line = round * 4 + lane / 8;
        let row = corner.row + line;
        // The buffer is declared as f32, but a pair of halves has 4 bytes.
        let place = out.place(schedule.line(corner.matrix, row), col as usize);
        let source = staging + line * ROW_BYTES + ((lane % 8) ^ (line % 8)) * 16;
        store_chunk(base + u64::cast_from(place) * 4, source, row < corner.end && col < schedule.n);
    }
}
