//! Hopper's engine: a persistent cube, in which one unit feeds two warpgroups through TMA.

use cubecl::prelude::*;
use cubecl_cpp::cuda::ptx::tensor_map_address;

use super::engine::{Blueprint, Job, Pass, Products, ProductsExpand};
use super::passes::{Outputs, Task, run};
use super::schedule::{Place, Work};
use crate::grid;
use crate::ptx::barrier::{Barrier, claim_registers, fence_async_proxy, release_registers};
use crate::ptx::matrix::pack;
use crate::ptx::transfer::{Corner, global_address, load_box, load_bytes, read_shared_quad};
use crate::ptx::wgmma::{self, Accumulator, Instruction, ROW_BYTES, SHARED_BYTES, descriptor};
use crate::ptx::{await_previous_kernel, reserve_shared, uniform_plane};
use crate::ring::{Ring, RingLayout};
use crate::tensor_map::{Batch, operand_map};

const MOST_STAGES: u32 = 4;
/// The rings come last. Before them lie their barriers, and the statistics of the first side.
const STATISTICS_START: u32 = 1024;
const RINGS_START: u32 = STATISTICS_START + MOST_STAGES * 1024;

/// The ring of the resident tiles, then of each side. A tile is blocks of 64 columns.
fn rings(blueprint: Blueprint) -> [RingLayout; 3] {
    let resident = blueprint.residents() as u32 * blueprint.rows * blueprint.width() * 2;
    let streamed = blueprint.cols * blueprint.width() * 2;
    let room = SHARED_BYTES - RINGS_START;
    // A second resident stage lets the next tile load during this one's epilogue.
    let residents = if 2 * resident + 4 * streamed <= room { 2 } else { 1 };
    let stages = ((room - residents * resident) / (2 * streamed)).min(MOST_STAGES);
    let ring = |index: u32, start, stages, stage_bytes| RingLayout {
        start: RINGS_START + start,
        stages,
        stage_bytes,
        barriers: index * MOST_STAGES * 16,
        readers: 8,
        cluster: 1,
    };
    let sides = residents * resident;
    [
        ring(0, 0, residents, resident),
        ring(1, sides, stages, streamed),
        ring(2, sides + stages * streamed, stages, streamed),
    ]
}

#[cube]
fn first_stages(base: u32, #[comptime] blueprint: Blueprint) -> Sequence<Ring> {
    let mut all = Sequence::<Ring>::new();
    #[unroll]
    for index in 0..3usize {
        all.push(Ring::at(base, 0u32, comptime![rings(blueprint)[index]]));
    }
    all
}

#[derive(CubeLaunch, CubeType)]
struct MapIndex {
    batch: Batch,
    heads: u32,
}

#[cube]
fn load_tile(
    target: u32,
    map: u64,
    operand: &MapIndex,
    place: Place,
    full: Barrier,
    #[comptime] rows: u32,
    #[comptime] width: u32,
) {
    let batch = operand.batch.coordinates(place.batch * operand.heads + place.head, true);
    #[unroll]
    for block in 0..comptime![width / 64] {
        let corner = Corner { row: place.row, col: comptime![block * 64].runtime(), batch };
        load_box(target + comptime![block * rows * ROW_BYTES], map, corner, full, 1u32);
    }
}

#[cube]
fn produce<S: Numeric, M: Numeric>(
    maps: &Sequence<u64>,
    operands: &Sequence<MapIndex>,
    task: &Task<S, M>,
    base: u32,
) {
    let blueprint = comptime![task.blueprint];
    let (rows, cols, width) =
        (comptime![blueprint.rows], comptime![blueprint.cols], comptime![blueprint.width()]);
    let mut all = first_stages(base, blueprint);
    for turn in 0..task.schedule.turns() {
        let work = task.schedule.work(turn);
        if work.exists {
            all[0usize].wait_until_empty();
            all[0usize].full().expect(comptime![rings(blueprint)[0].stage_bytes]);
            #[unroll]
            for side in 0..comptime![blueprint.residents()] {
                let target = all[0usize].address() + comptime![side as u32 * rows * width * 2];
                load_tile(
                    target,
                    maps[side],
                    &operands[side],
                    work.resident,
                    all[0usize].full(),
                    rows,
                    width,
                );
            }
            all.index_mut(0usize).advance();

            for step in 0..work.steps {
                let place = task.schedule.place(&work, step);
                #[unroll]
                for side in 0..2usize {
                    let ring = all.index_mut(comptime![side + 1]);
                    let statistics = comptime![if side == 0 && blueprint.pass == Pass::Keys {
                        cols * 8
                    } else {
                        0
                    }];
                    ring.wait_until_empty();
                    ring.full().expect(comptime![cols * width * 2 + statistics]);
                    load_tile(
                        ring.address(),
                        maps[comptime![side + 2]],
                        &operands[comptime![side + 2]],
                        place,
                        ring.full(),
                        cols,
                        width,
                    );
                    if comptime![statistics > 0] {
                        let skipped = u64::cast_from(task.schedule.query_index(place)) * 8;
                        let source =
                            global_address::<Vector<f32, Const<4>>>(&task.statistics) + skipped;
                        load_bytes(
                            base + STATISTICS_START + ring.index() * 1024,
                            source,
                            ring.full(),
                            statistics,
                        );
                    }
                    ring.advance();
                }
            }
        }
    }
}

#[derive(CubeType)]
struct Warpgroups {
    scores: Sequence<Accumulator>,
    sums: Sequence<Accumulator>,
    /// Packed pairs, for one result after the other.
    weights: Array<u32>,
    rings: Sequence<Ring>,
    base: u32,
    /// Counts the planes of both warpgroups, 0 to 7.
    plane: u32,
    #[cube(comptime)]
    blueprint: Blueprint,
}

#[cube]
impl Products for Warpgroups {
    fn unit(&self) -> u32 {
        self.plane * 32 + UNIT_POS_X % 32
    }

    fn begin(&mut self, _work: &Work) {
        self.rings[0usize].wait_until_full();
    }

    fn end(&mut self) {
        self.rings.index_mut(0usize).release();
    }

    fn acquire(&mut self, #[comptime] side: usize, _place: Place, _next: Place, _more: bool) {
        self.rings[comptime![side + 1]].wait_until_full();
    }

    fn release(&mut self, #[comptime] side: usize) {
        // The plane's reads of the statistics must be done before one lane speaks for it.
        if comptime![side == 0 && self.blueprint.pass == Pass::Keys] {
            sync_plane();
        }
        self.rings.index_mut(comptime![side + 1]).release();
    }

    fn issue_scores(&mut self, #[comptime] side: usize) {
        let blueprint = comptime![self.blueprint];
        let (rows, cols) = (comptime![blueprint.rows], comptime![blueprint.cols]);
        let instruction = comptime![Instruction {
            cols,
            dtype: blueprint.dtype,
            lhs_transposed: false,
            rhs_transposed: false
        }];
        let resident =
            self.rings[0usize].address() + comptime![side as u32 * rows * blueprint.width() * 2];
        let lhs = descriptor(resident + self.plane / 4 * 64 * ROW_BYTES, 0u32);
        let rhs = descriptor(self.rings[comptime![side + 1]].address(), 0u32);
        wgmma::fence();
        #[unroll]
        for slice in 0..comptime![blueprint.depth / 16] {
            // A descriptor counts in units of 16 bytes.
            self.scores[side].multiply(
                lhs + comptime![u64::from(slice / 4 * rows * ROW_BYTES + slice % 4 * 32) / 16],
                rhs + comptime![u64::from(slice / 4 * cols * ROW_BYTES + slice % 4 * 32) / 16],
                comptime![slice.min(1)].runtime(),
                0u32,
                instruction,
            );
        }
        wgmma::commit();
    }

    fn set_weights(&mut self, #[comptime] result: usize, weights: &Array<f32>) {
        let pairs = comptime![self.blueprint.scores() / 2];
        #[unroll]
        for i in 0..pairs {
            self.weights[result * pairs + i] =
                pack(weights[2 * i], weights[2 * i + 1], comptime![self.blueprint.dtype]);
        }
    }

    fn issue_sums(&mut self, #[comptime] result: usize, #[comptime] side: usize, step: u32) {
        let blueprint = comptime![self.blueprint];
        let instruction = comptime![Instruction {
            cols: blueprint.width(),
            dtype: blueprint.dtype,
            lhs_transposed: false,
            rhs_transposed: true
        }];
        let rhs = descriptor(
            self.rings[comptime![side + 1]].address(),
            comptime![blueprint.cols * ROW_BYTES],
        );
        wgmma::fence();
        #[unroll]
        for slice in 0..comptime![blueprint.cols as usize / 16] {
            self.sums[result].multiply_registers(
                &self.weights,
                comptime![result * blueprint.scores() / 2 + slice * 4],
                rhs + comptime![slice as u64 * u64::from(ROW_BYTES)],
                if comptime![slice == 0] { step } else { 1u32.runtime() },
                instruction,
            );
        }
        wgmma::commit();
    }

    fn wait(&self, #[comptime] pending: u32) {
        wgmma::wait(pending);
    }

    fn score(&self, #[comptime] side: usize, #[comptime] index: usize) -> f32 {
        self.scores[side].read(comptime![index as u32])
    }

    fn sum(&self, #[comptime] result: usize, #[comptime] index: usize) -> f32 {
        self.sums[result].read(comptime![index as u32])
    }

    fn scale_sum(&mut self, #[comptime] index: usize, factor: f32) {
        self.sums[0usize].scale(comptime![index as u32], factor);
    }

    fn statistics(
        &self,
        _table: &[Vector<f32, Const<4>>],
        _first: usize,
        pair: u32,
    ) -> Vector<f32, Const<4>> {
        read_shared_quad(
            self.base + STATISTICS_START + self.rings[1usize].index() * 1024 + pair * 16,
        )
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn hopper_attention<S: Numeric, M: Numeric>(
    maps: &Sequence<TensorMap<u16, Tiled>>,
    operands: &Sequence<MapIndex>,
    task: &Task<S, M>,
    outputs: &mut Outputs<S>,
    #[define(S, M)] _types: [ElemType; 2],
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
            comptime![blueprint.sums() as u32],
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
    let moves_registers = comptime![blueprint.cols.max(blueprint.width()) > 64];
    let plane = uniform_plane();
    if plane < 4 {
        if moves_registers {
            release_registers(comptime![if blueprint.pass == Pass::Queries {
                24u32
            } else {
                40u32
            }]);
        }
        if plane == 0 {
            if plane_elect() {
                let mut addresses = Sequence::<u64>::new();
                #[unroll]
                for index in 0..4usize {
                    addresses.push(tensor_map_address(&maps[index]));
                }
                produce::<S, M>(&addresses, operands, task, base);
            }
        }
    } else {
        if moves_registers {
            claim_registers(comptime![if blueprint.pass == Pass::Queries {
                240u32
            } else {
                232u32
            }]);
        }
        let weights = Array::<u32>::new(comptime![blueprint.results() * blueprint.scores() / 2]);
        let mut engine = Warpgroups {
            scores,
            sums,
            weights,
            rings: first_stages(base, blueprint),
            base,
            plane: plane - 4,
            blueprint,
        };
        run::<Warpgroups, S, M>(&mut engine, task, outputs);
    }
}

pub(super) fn launch(job: Job) {
    let Job { client, blueprint, source, .. } = job;
    let (mut maps, mut operands) = (SequenceArg::new(), SequenceArg::new());
    for (index, view) in job.operands.into_iter().enumerate() {
        let (map, batch) =
            operand_map(view, if index < 2 { blueprint.rows } else { blueprint.cols });
        maps.push(map);
        operands.push(MapIndexLaunch::new(batch, view.shape[1] as u32));
    }
    let (task, outputs) = job.task();
    let cubes = source.items(blueprint).min(grid::processors(client));
    // SAFETY: TMA clips its boxes, the statistics fill whole tiles, and stores are guarded.
    unsafe {
        let (cubes, units) = (CubeCount::Static(cubes as u32, 1, 1), CubeDim::new_1d(384));
        hopper_attention::launch_unchecked(
            client,
            cubes,
            units,
            source.address_type(),
            maps,
            operands,
            task,
            outputs,
            source.types(),
        );
    }
}
