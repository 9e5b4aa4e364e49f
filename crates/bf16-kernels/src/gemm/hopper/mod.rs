//! The Hopper GEMM: one persistent cube per multiprocessor, in which a producer feeds two or
//! three warpgroups of wgmma through a ring of stages that TMA fills.

mod boxes;
mod column_sums;
mod consumer;
mod epilogue;
mod im2col;
mod producer;
mod scaled;
mod tiling;

use cubecl::prelude::*;
use cubecl_cpp::cuda::ptx::tensor_map_address;

use self::boxes::Boxes;
use self::column_sums::sum_columns;
use self::consumer::Consumer;
use self::producer::{Part, produce};
use self::tiling::{BOX_BYTES, Blueprint, DEPTH};
pub(super) use self::tiling::{STAPLES, TILINGS, Tiling};
use super::Major;
use super::fp8::{Scales, scales_argument};
use super::groups::Along;
use super::launch::Job;
use super::output::Output;
use super::partial_sums::{Quad, REGISTER_LEVELS};
use super::schedule::Schedule;
use super::unfolded::Unfolding;
use crate::View;
use crate::expression::{Buffer, BufferArgument, Element, fused_argument};
use crate::ptx::barrier::{claim_registers, fence_async_proxy, release_registers};
use crate::ptx::cluster::{announce_to_cluster, await_cluster};
use crate::ptx::transfer::{global_address, prefetch_map};
use crate::ptx::wgmma::{Accumulator, Instruction};
use crate::ptx::{
    await_previous_kernel, await_previous_kernel_unless, reserve_shared, uniform_plane,
};
use crate::ring::Ring;
use crate::tensor_map::{Batch, only_loaded, operand_map, tensor_map};
use crate::view::ALIGNMENT;

/// `out_map` and `out` are the same memory; the result's type decides which is written.
#[cube(launch_unchecked, address_type = "dynamic", cluster_dim = CubeDim::new_1d(blueprint.tiling.cluster))]
fn hopper_gemm<S: Numeric>(
    lhs: &TensorMap<u16, Tiled>,
    rhs: &TensorMap<u16, Tiled>,
    out_map: &mut TensorMap<u16, Tiled>,
    second_term: &Sequence<TensorMap<u16, Tiled>>,
    overlapped: &[u32],
    is_independent: u32,
    lhs_batch: &Batch,
    rhs_batch: &Batch,
    unfolding: &ComptimeOption<Unfolding>,
    loaded_bytes: u32,
    scales: &Scales,
    out: &mut Output<S, f32, Const<2>>,
    column_sums: &mut Sequence<Buffer>,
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
    let mut maps = Sequence::<u64>::new();
    maps.push(tensor_map_address(lhs));
    maps.push(tensor_map_address(rhs));
    #[unroll]
    for index in 0..second_term.len() {
        only_loaded(&second_term[index]);
        maps.push(tensor_map_address(&second_term[index]));
    }

    if UNIT_POS_X == 0 {
        prefetch_map(maps[0usize]);
        prefetch_map(maps[1usize]);
    }
    Ring::init_barriers(base, comptime![blueprint.ring()]);
    fence_async_proxy();
    sync_cube();
    if comptime![blueprint.tiling.cluster > 1] {
        announce_to_cluster();
        await_cluster();
    }

    // A failure of the launch that this one overlaps must stop it too, as it then waits for nothing.
    let _read = global_address::<u32>(overlapped);
    await_previous_kernel_unless(is_independent != 0);

    // The first warpgroup is the producer's, and the others are the consumers.
    let (plane, registers) = (uniform_plane(), comptime![blueprint.registers()]);
    if plane < 4 {
        if comptime![registers.is_some()] {
            release_registers(comptime![registers.unwrap()[0]]);
        }
        if plane == 0 {
            if plane_elect() {
                let batches = (lhs_batch, rhs_batch);
                produce(&maps, batches, unfolding, base, loaded_bytes, schedule, blueprint);
                // The next kernel waits only for this one, which must not end before its predecessor.
                if CUBE_POS_X == 0 {
                    await_previous_kernel();
                }
            }
        } else if comptime![blueprint.summed_chunks > 0] {
            sum_columns(&mut column_sums[0usize], base, plane - 1, schedule, blueprint);
        }
    } else {
        if comptime![registers.is_some()] {
            claim_registers(comptime![registers.unwrap()[1]]);
        }
        let (plane, map) = (plane - 4, tensor_map_address(&*out_map));
        let first =
            comptime![blueprint.boxes_offset()] + plane * comptime![blueprint.boxes() * BOX_BYTES];
        let boxes = Boxes { map, first: base + first, blueprint };
        let consumer = Consumer { sums, left, base, plane, blueprint };
        if comptime![blueprint.shares_level] {
            let mut level =
                Shared::<[Quad]>::new_slice(comptime![blueprint.footprint().level_bytes() / 16]);
            consumer.run::<S>(scales, &boxes, out, &mut level, schedule);
        } else {
            consumer.run::<S>(scales, &boxes, out, scratch, schedule);
        }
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
    let (batched, tree) = (gemm.batch_rank() > 0, gemm.walked_tree.is_some());
    let blueprint = Blueprint {
        tiling,
        instruction,
        batched,
        tree,
        shares_level: plan.leaf_levels(gemm) == REGISTER_LEVELS + 1,
        fp8: gemm.scales.is_some(),
        out: job.out.view.dtype,
        // TMA cannot stop a store at the end of a group.
        scatters: job.out.view.rank() > 3 || gemm.grouping() == Some(Along::M),
        has_epilogue: job.out.epilogue.is_some(),
        summed_chunks: tiling.summed_chunks(gemm, gemm.m()).unwrap_or(0),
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
    // Rows that are scattered or not kept are not stored through the map, so any part will do.
    let mut mapped = job.out.view.clone();
    if blueprint.scatters || mapped.strides[1] == 0 {
        mapped = View { shape: [1, 1, gemm.n()].into(), strides: [0, 0, 1].into(), ..mapped };
    }
    let (rhs_map, rhs_batch) = operand_map(&rhs, rhs_lines);
    let mut second_term = SequenceArg::new();
    for (operand, lines) in
        gemm.second_term.iter().flatten().zip([lhs_part.loaded(gemm.m()).0, rhs_lines])
    {
        second_term.push(operand_map(&operand.lines(), lines).0);
    }
    if let Some(groups) = gemm.groups.as_ref().filter(|groups| groups.along == Along::K) {
        for (operand, lines) in [(&gemm.lhs, lhs_part.loaded(gemm.m()).0), (&gemm.rhs, rhs_lines)] {
            second_term
                .push(operand_map(&groups.last_steps(client, &operand.lines(), DEPTH), lines).0);
        }
    }
    let cubes = plan.workers() * tiling.cluster as usize;
    let address_type = job.out.address_type([]);
    let fused = fused_argument(client, job.out.epilogue, address_type, ALIGNMENT, true);
    let column_sums = job
        .column_sums
        .iter()
        .map(|sums| BufferArgument::new(client, &sums.handle, Element::Float(sums.dtype), 1));
    // SAFETY: TMA clips its boxes to the maps, and direct stores are guarded by M and N.
    unsafe {
        hopper_gemm::launch_unchecked(
            client,
            CubeCount::Static(cubes as u32, 1, 1),
            CubeDim::new_1d(128 * (1 + tiling.consumers())),
            address_type,
            lhs_map,
            rhs_map,
            tensor_map(mapped, 16),
            second_term,
            job.overlapped.unwrap_or(&rhs).buffer(),
            job.overlapped.is_some().into(),
            lhs_batch,
            rhs_batch,
            gemm.unfolded.as_ref().map(|unfolded| unfolded.argument(1)).into(),
            lhs_bytes + rhs_bytes,
            scales_argument(gemm),
            job.out.argument_with(2, fused),
            column_sums.collect(),
            blueprint.footprint().scratch(&job, cubes),
            plan.schedule(gemm),
            blueprint,
            gemm.dtype().native(),
        );
    }
}
