//! From a consumer's sums to the result.

use cubecl::prelude::*;

use super::tiling::{BOX_BYTES, Blueprint};
use crate::gemm::fragments::{Origin, Pairs, PlaneBias};
use crate::gemm::partial_sums::Sums;
use crate::gemm::schedule::Schedule;
use crate::ptx::barrier::fence_async_proxy;
use crate::ptx::matrix::{pack, store_matrices};
use crate::ptx::transfer::{store_box, store_chunk, wait_for_stores, written_address};
use crate::ptx::wgmma::ROW_BYTES;

/// Each plane stages its own boxes, so the epilogue needs no barrier wider than a plane.
#[derive(CubeType)]
pub(super) struct Epilogue {
    pub(super) map: u64,
    pub(super) first_box: u32,
    #[cube(comptime)]
    pub(super) blueprint: Blueprint,
}

#[cube]
impl Epilogue {
    pub(super) fn store<R: Sums>(
        &self,
        sums: &R,
        bias: &PlaneBias,
        origin: Origin,
        out: &mut Pairs<f32>,
        schedule: &Schedule,
    ) {
        if comptime![self.blueprint.stores_boxes()] {
            self.store_boxes::<R>(sums, bias, origin, &*out, schedule);
        } else {
            out.store::<R>(sums, bias, origin, schedule, comptime![self.blueprint.tiling.blocks()]);
        }
    }

    /// Shared memory must outlive the stores that read it.
    pub(super) fn finish(&self) {
        if comptime![self.blueprint.stores_boxes()] {
            wait_for_stores(0u32);
        }
    }

    fn store_boxes<R: Sums>(
        &self,
        sums: &R,
        bias: &PlaneBias,
        origin: Origin,
        out: &Pairs<f32>,
        schedule: &Schedule,
    ) {
        let blocks = comptime![self.blueprint.tiling.blocks()];
        let across = comptime![blocks.cols / 64];
        let count = comptime![blocks.count * across];
        let boxes = comptime![self.blueprint.tiling.boxes()];
        let lane = UNIT_POS_X % 32;
        #[unroll]
        for index in 0..count {
            let staging = self.first_box + comptime![index % boxes * BOX_BYTES];
            // After an odd number of boxes, the previous tile's last store read this one.
            wait_for_stores(comptime![if index == 0 && count % boxes == 1 {
                0
            } else {
                boxes - 1
            }]);
            sync_plane();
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
            let corner = Origin {
                matrix: origin.matrix,
                row: origin.row + comptime![index / across * blocks.spacing],
                col: origin.col + comptime![index % across * 64],
            };
            if comptime![self.blueprint.scatters] {
                sync_plane();
                scatter_box(staging, corner, out, schedule);
            } else {
                fence_async_proxy();
                sync_plane();
                if lane == 0 {
                    store_box(self.map, corner.matrix, corner.row, corner.col, staging);
                }
            }
        }
    }

    fn pair<R: Sums>(&self, sums: &R, bias: &PlaneBias, #[comptime] first: u32) -> u32 {
        let blocks = comptime![self.blueprint.tiling.blocks()];
        let low = bias.add_to::<R>(sums, first, blocks);
        pack(
            low,
            bias.add_to::<R>(sums, comptime![first + 1], blocks),
            comptime![self.blueprint.out],
        )
    }
}

/// Stores a box without TMA. Eight lanes take a row, and write up to its padding.
#[cube]
fn scatter_box(staging: u32, corner: Origin, out: &Pairs<f32>, schedule: &Schedule) {
    let (lane, base) = (UNIT_POS_X % 32, written_address(&out.values));
    let col = corner.col + lane % 8 * 8;
    #[unroll]
    for round in 0..4u32 {
        let line = round * 4 + lane / 8;
        let row = corner.row + line;
        // The buffer is declared as f32, but a pair of halves has 4 bytes.
        let target = base + u64::cast_from(out.place(corner.matrix, row, col, schedule)) * 4;
        let source = staging + line * ROW_BYTES + ((lane % 8) ^ (line % 8)) * 16;
        store_chunk(target, source, row < schedule.m && col < schedule.n);
    }
}
