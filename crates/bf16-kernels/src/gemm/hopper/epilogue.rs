//! From a consumer's sums to the result.

use cubecl::prelude::*;

use super::tiling::{BOX_BYTES, Blueprint};
use crate::gemm::fragments::{Origin, Pairs, PlaneBias};
use crate::gemm::partial_sums::Sums;
use crate::gemm::schedule::Schedule;
use crate::ptx::barrier::fence_async_proxy;
use crate::ptx::matrix::{pack, store_matrices};
use crate::ptx::transfer::{store_box, wait_for_stores};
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
            self.store_boxes::<R>(sums, bias, origin);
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

    fn store_boxes<R: Sums>(&self, sums: &R, bias: &PlaneBias, origin: Origin) {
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
            fence_async_proxy();
            sync_plane();
            if lane == 0 {
                let row = origin.row + comptime![index / across * blocks.spacing];
                store_box(
                    self.map,
                    origin.matrix,
                    row,
                    origin.col + comptime![index % across * 64],
                    staging,
                );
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
