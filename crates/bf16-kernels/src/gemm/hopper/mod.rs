//! The Hopper GEMM: one persistent cube per multiprocessor, in which a producer feeds two or
//! three warpgroups of wgmma through a ring of stages that TMA fills.

mod consumer;
mod epilogue;
mod im2col;
mod producer;
mod scaled;
mod tiling;

use cubecl::prelude::*;
use cubecl_cpp::cuda::ptx::tensor_map_address;

use self::consumer::Consumer;
use self::epilogue::Epilogue;
use self::producer::{Part, produce};
use self::tiling::{BOX_BYTES, Blueprint};
pub(super) use self::tiling::{TILINGS, Tiling};
use super::Major;
use super::bias::{Bias, bias_argument};
use super::fp8::{Scales, scales_argument};
use super::fragments::{Pairs, pairs_argument};
use super::kernel::Job;
use super::partial_sums::Quad;
use super::schedule::Schedule;
use super::unfolded::Unfolding;
use crate::ptx::barrier::{claim_registers, fence_async_proxy, release_registers};
use crate::ptx::cluster::{announce_to_cluster, await_cluster};
use crate::ptx::transfer::prefetch_map;
use crate::ptx::wgmma::{Accumulator, Instruction};
use crate::ptx::{await_previous_kernel, reserve_shared, uniform_plane};
use crate::ring::Ring;
use crate::tensor_map::{Batch, only_loaded, operand_map, tensor_map};
use crate::{View, grid};

/// `out_map` and `out` are the same memory; the result's type decides which is written.
#[cube(launch_unchecked, address_type = "dynamic", cluster_dim = CubeDim::new_1d(blueprint.tiling.cluster))]
fn hopper_gemm<S: Numeric>(
    lhs: &TensorMap<u16, Tiled>,
    rhs: &TensorMap<u16, Tiled>,
    out_map: &mut TensorMap<u16, Tiled>,
    lhs_batch: &Batch,
    rhs_batch: &Batch,
    unfolding: &ComptimeOption<Unfolding>,
    loaded_bytes: u32,
    scales: &Scales,
    bias: &Bias<S>,
    out: &mut Pairs<f32>,
    scratch: &mut [Quad],
    schedule: &Schedule,
    #[comptime] blueprint: Blueprint,
    #[define(S)] _storage: ElemType,
) {
    let sums = Accumulator::declare("sum", comptime![blueprint.tiling.blocks().per_unit()]);
    let left = Accumulator::declare("left", comptime![blueprint.tiling.blocks().per_unit()]);
    let base = reserve_shared(comptime![blueprint.shared_bytes()]);
    only_loaded(lhs);
    only_loaded(rhs);
    let maps = (tensor_map_address(lhs), tensor_map_address(rhs));

    if UNIT_POS_X == 0 {
        prefetch_map(maps.0);
        prefetch_map(maps.1);
    }
    Ring::init_barriers(base, comptime![blueprint.ring()]);
    fence_async_proxy();
    sync_cube();
    if comptime![blueprint.tiling.cluster > 1] {
        announce_to_cluster();
        await_cluster();
    }

    await_previous_kernel();

    let plane = uniform_plane();
    if plane < 4 {
        if comptime![blueprint.moves_registers()] {
            release_registers(comptime![blueprint.registers().0]);
        }
        if plane == 0 {
            if plane_elect() {
                let batches = (lhs_batch, rhs_batch);
                produce(maps, batches, unfolding, base, loaded_bytes, schedule, blueprint);
            }
        }
    } else {
        if comptime![blueprint.moves_registers()] {
            claim_registers(comptime![blueprint.registers().1]);
        }
        let first_box = base
            + comptime![blueprint.boxes_offset()]
            + (plane - 4) * comptime![blueprint.tiling.boxes() * BOX_BYTES];
        let epilogue = Epilogue { map: tensor_map_address(&*out_map), first_box, blueprint };
        let consumer = Consumer { sums, left, base, plane: plane - 4, blueprint };
        consumer.run::<S>(scales, bias, &epilogue, out, scratch, schedule);
    }
}

pub(super) fn launch(job: Job, tiling: Tiling) {
    let Job { client, gemm, plan, .. } = job;
    let ([lhs_major, rhs_major], rhs) = (gemm.majors(), gemm.rhs.aligned(client).0);
    let instruction = Instruction {
        cols: tiling.cols,
        dtype: gemm.dtype(),
        lhs_transposed: lhs_major == Major::Mn,
        rhs_transposed: rhs_major == Major::Mn,
    };
    let (batched, tree) = (gemm.batch_rank() > 0, gemm.tree.is_some());
    let blueprint = Blueprint {
        tiling,
        instruction,
        batched,
        tree,
        fp8: gemm.scales.is_some(),
        out: job.out.dtype,
        scatters: job.out.rank() > 3,
    };

    let [lhs_part, rhs_part] = Part::of(blueprint);
    let (rhs_lines, rhs_bytes) = rhs_part.loaded(gemm.n());
    let ((lhs_map, lhs_batch), lhs_bytes) = match &gemm.unfolded {
        Some(unfolded) => {
            // The batch tells the right operand's sizes, which are the same.
            ((im2col::map(unfolded, blueprint), operand_map(&rhs, 1).1), blueprint.lhs_bytes())
        }
        None => {
            let (lines, bytes) = lhs_part.loaded(gemm.m());
            (operand_map(&gemm.lhs.aligned(client).0, lines), bytes)
        }
    };
    // Rows that are scattered are not stored through the map, so any part of them will do.
    let mut mapped = job.out.clone();
    if blueprint.scatters {
        mapped = View { shape: [1, 1, gemm.n()].into(), strides: [0, 0, 1].into(), ..mapped };
    }
    let (rhs_map, rhs_batch) = operand_map(&rhs, rhs_lines);
    let cubes = plan.workers() * tiling.cluster as usize;
    // SAFETY: TMA clips its boxes to the maps, and direct stores are guarded by M and N.
    unsafe {
        hopper_gemm::launch_unchecked(
            client,
            CubeCount::Static(cubes as u32, 1, 1),
            CubeDim::new_1d(128 * (1 + tiling.consumers())),
            grid::address_type([&job.out].into_iter().chain(job.bias)),
            lhs_map,
            rhs_map,
            tensor_map(mapped, 16),
            lhs_batch,
            rhs_batch,
            gemm.unfolded.as_ref().map(|unfolded| unfolded.argument(1)).into(),
            lhs_bytes + rhs_bytes,
            scales_argument(gemm),
            bias_argument(job.bias),
            pairs_argument(&job.out),
            tiling.footprint().scratch(&job, cubes),
            plan.schedule(gemm),
            blueprint,
            gemm.dtype().native(),
        );
    }
}
