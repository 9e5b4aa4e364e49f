//! Hopper's engine: a persistent cube, in which one unit feeds two warpgroups through TMA.

mod consumer;
mod layout;
mod producer;

use cubecl::prelude::*;
use cubecl_cpp::cuda::ptx::tensor_map_address;

use super::blueprint::{Blueprint, Pass};
use super::engine::{Products, ProductsExpand};
use super::launch::Job;
use super::outputs::Outputs;
use super::stored_scores::sum_stored;
use super::task::{Task, run};
use crate::copy::fill;
use crate::ptx::barrier::{claim_registers, fence_async_proxy, release_registers};
use crate::ptx::wgmma::Accumulator;
use crate::ptx::{await_previous_kernel, reserve_shared, uniform_plane};
use crate::ring::Ring;
use crate::tensor_map::{Batch, operand_map};
use crate::view::shared_counter;
use crate::{Dtype, View, grid};
pub(super) use consumer::Warpgroups;
use layout::{first_stages, rings};
use producer::{Handout, HandoutLaunch, Producer};

/// The registers of a unit of the producer's warpgroup, and of the other two.
fn registers(blueprint: Blueprint) -> [u32; 2] {
    let is_wide = blueprint.widths.iter().any(|&width| width > 128);
    let held = blueprint.pass.residents() * blueprint.scores() + blueprint.first_sum(2);
    // The producer needs more for the many blocks of a wide tile.
    if held >= 192 && !is_wide { [24, 240] } else { [40, 232] }
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn hopper_attention<O: Numeric>(
    maps: &Sequence<TensorMap<u16, Tiled>>,
    operands: &Sequence<Batch>,
    task: &Task,
    outputs: &mut Outputs<O>,
    handout: &Handout,
    #[define(O)] _storage: ElemType,
) {
    let blueprint = comptime![task.blueprint];
    #[unroll]
    for index in 0..maps.len() {
        crate::tensor_map::only_loaded(&maps[index]);
    }
    let mut scores = Sequence::<Accumulator>::new();
    let mut sums = Sequence::<Accumulator>::new();
    #[unroll]
    for index in 0..2usize {
        scores.push(Accumulator::declare(
            comptime![["score", "slope"][index]],
            comptime![blueprint.scores() as u32],
        ));
        sums.push(Accumulator::declare(
            comptime![["first", "second"][index]],
            comptime![blueprint.sums(index).max(1) as u32],
        ));
    }
    let last = comptime![rings(blueprint)[2]];
    let base = reserve_shared(comptime![last.start + last.stages * last.stage_bytes]);
    #[unroll]
    for index in 0..3usize {
        Ring::init_barriers(base, comptime![rings(blueprint)[index]]);
    }
    fence_async_proxy();
    sync_cube();
    await_previous_kernel();

    // Narrow tiles need no more than an equal share, and ptxas then refuses to move any.
    let moves_registers = comptime![
        blueprint.cols as usize * blueprint.pass.residents().min(1) + blueprint.first_sum(2) > 96
    ];
    let plane = uniform_plane();
    if plane < 4 {
        if moves_registers {
            release_registers(comptime![registers(blueprint)[0]]);
        }
        if plane == 0 {
            if plane_elect() {
                let mut addresses = Sequence::<u64>::new();
                #[unroll]
                for index in 0..4usize {
                    addresses.push(tensor_map_address(&maps[index]));
                }
                let rings = first_stages(base, blueprint);
                let mut producer = Producer { maps: addresses, rings, base };
                producer.run(operands, task, handout);
            }
        }
    } else {
        if moves_registers {
            claim_registers(comptime![registers(blueprint)[1]]);
        }
        let weights = Array::<u32>::new(comptime![blueprint.scores()]);
        let mut engine = Warpgroups {
            scores,
            sums,
            weights,
            rings: first_stages(base, blueprint),
            base,
            plane: plane - 4,
            blueprint,
        };
        let first = engine.next_item(&task.schedule);
        if comptime![blueprint.pass == Pass::StoredQueries] {
            sum_stored::<O>(&mut engine, task, outputs, first);
        } else {
            run::<Warpgroups, O>(&mut engine, task, outputs, first);
        }
    }
}

pub(super) fn launch(job: Job) {
    let Job { client, blueprint, source, .. } = job;
    let (mut maps, mut operands) = (SequenceArg::new(), SequenceArg::new());
    for (index, view) in source.operands.into_iter().enumerate() {
        let (map, batch) =
            operand_map(view, if index < 2 { blueprint.rows } else { blueprint.cols });
        maps.push(map);
        operands.push(batch);
    }
    let cubes = job.items().min(grid::processors(client));
    let is_counted = job.is_uneven() && job.items() > cubes;
    let counter = source.problem.counter.as_ref().map(|counter| counter.0.clone());
    let counter = counter.unwrap_or_else(|| {
        let new = View::empty(client, &[4], Dtype::F32);
        is_counted.then(|| fill(client, &new, 0.0));
        new.handle
    });
    // SAFETY: TMA clips its boxes, the statistics fill whole tiles, and stores are guarded.
    unsafe {
        let (cubes, units) = (CubeCount::Static(cubes as u32, 1, 1), CubeDim::new_1d(384));
        hopper_attention::launch_unchecked(
            client,
            cubes,
            units,
            job.address_type(),
            maps,
            operands,
            job.task(),
            job.outputs(),
            HandoutLaunch::new(shared_counter(&counter, 1), is_counted.into()),
            job.types()[1],
        );
    }
}
