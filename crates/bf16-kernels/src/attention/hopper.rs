//! Hopper's engine: a persistent cube, in which one unit feeds two warpgroups through TMA.

use cubecl::prelude::*;
use cubecl_cpp::cuda::ptx::tensor_map_address;

use super::blueprint::{Blueprint, Pass};
use super::engine::{Products, ProductsExpand};
use super::launch::Job;
use super::outputs::Outputs;
use super::schedule::{Place, Schedule, Work};
use super::statistics::FIELDS;
use super::stored_scores::sum_stored;
use super::task::{Task, run};
use crate::copy::fill;
use crate::ptx::barrier::{Barrier, claim_registers, fence_async_proxy, release_registers};
use crate::ptx::matrix::pack;
use crate::ptx::transfer::read_shared_pair;
use crate::ptx::transfer::{BatchCoordinates, Corner, global_address, load_box, load_bytes};
use crate::ptx::transfer::{read_shared_word, take_number, write_shared_word, written_address};
use crate::ptx::wgmma::{self, Accumulator, Instruction, ROW_BYTES, SHARED_BYTES, descriptor};
use crate::ptx::{await_previous_kernel, reserve_shared, uniform_plane};
use crate::ring::{Ring, RingLayout};
use crate::tensor_map::{Batch, operand_map};
use crate::view::shared_counter;
use crate::{Dtype, View, grid};

const MOST_STAGES: u32 = 4;
/// The rings come last, and their barriers first. Between them the producer leaves notes, so that no
/// warpgroup waits for a list: the item and the length of each resident stage, and the entry and the
/// statistics of each stage of side 0.
const ITEMS_START: u32 = 3 * MOST_STAGES * 16;
const ENTRIES_START: u32 = ITEMS_START + MOST_STAGES * 8;
const STATISTICS_START: u32 = 256;

fn statistics_bytes(blueprint: Blueprint) -> u32 {
    if blueprint.pass.is_transposed() { blueprint.cols * FIELDS as u32 * 4 } else { 0 }
}

/// The ring of the resident tiles, then of each side. A tile is blocks of 64 columns.
fn rings(blueprint: Blueprint) -> [RingLayout; 3] {
    let bytes =
        [blueprint.resident_bytes(), blueprint.streamed_bytes(0), blueprint.streamed_bytes(1)];
    let start = |stages: [u32; 3], ring: usize| {
        let header = STATISTICS_START + stages[1] * statistics_bytes(blueprint);
        let earlier = (0..ring).map(|earlier| stages[earlier] * bytes[earlier]);
        header.next_multiple_of(1024) + earlier.sum::<u32>()
    };
    // A second resident stage lets the next tile load during this one's epilogue.
    let mut stages = [1; 3];
    for ring in [1, 2, 0, 1, 2, 1, 2] {
        stages[ring] += 1;
        stages[ring] -= u32::from(start(stages, 3) > SHARED_BYTES);
    }
    std::array::from_fn(|ring| RingLayout {
        start: start(stages, ring),
        stages: stages[ring],
        stage_bytes: bytes[ring],
        barriers: ring as u32 * MOST_STAGES * 16,
        readers: 8,
        cluster: 1,
    })
}

/// The registers of a unit of the producer's warpgroup, and of the other two.
fn registers(blueprint: Blueprint) -> [u32; 2] {
    let is_wide = blueprint.widths.iter().any(|&width| width > 128);
    let held = blueprint.pass.residents() * blueprint.scores() + blueprint.first_sum(2);
    // The producer needs more for the many blocks of a wide tile.
    if held >= 192 && !is_wide { [24, 240] } else { [40, 232] }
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

#[cube]
fn load_tile(
    target: u32,
    map: u64,
    operand: &Batch,
    place: Place,
    full: Barrier,
    #[comptime] rows: u32,
    #[comptime] width: u32,
) {
    let batch = operand.follow(BatchCoordinates {
        inner: place.head,
        middle: place.batch,
        outer: 0u32.runtime(),
        present: true,
    });
    #[unroll]
    for block in 0..comptime![width / 64] {
        let corner = Corner { row: place.row, col: comptime![block * 64].runtime(), batch };
        load_box(target + comptime![block * rows * ROW_BYTES], map, corner, full, 1u32);
    }
}

/// How the cubes come by the items after their first.
#[derive(CubeLaunch, CubeType)]
struct Handout {
    counter: Box<[u32]>,
    /// 1 if the counter says which is next. Otherwise the cubes take turns.
    is_counted: u32,
}

/// The one unit that loads tiles.
#[derive(CubeType)]
struct Producer {
    maps: Sequence<u64>,
    rings: Sequence<Ring>,
    base: u32,
}

#[cube]
impl Producer {
    fn run(&mut self, operands: &Sequence<Batch>, task: &Task, handout: &Handout) {
        let items = task.schedule.items;
        let mut item = CUBE_POS as u32;
        while item < items {
            let covered = task.schedule.covered(item);
            let work = task.schedule.work(item, covered);
            self.announce(item, covered);
            self.load_resident(operands, work.resident, comptime![task.blueprint]);
            for step in 0..work.steps {
                self.load_streamed(operands, task, &work, step);
            }
            // Each item takes one number, so the last leaves the counter at 0.
            if handout.is_counted == 1 {
                item = take_number(written_address::<u32>(&handout.counter), items - 1);
            }
            item += CUBE_COUNT as u32;
        }
        self.announce(item, 0u32);
        self.rings[0usize].full().arrive();
    }

    /// Tells the warpgroups which item the next resident stage holds.
    fn announce(&self, item: u32, covered: u32) {
        self.rings[0usize].wait_until_empty();
        let note = self.base + ITEMS_START + self.rings[0usize].index() * 8;
        write_shared_word(note, item);
        write_shared_word(note + 4, covered);
    }

    fn load_resident(
        &mut self,
        operands: &Sequence<Batch>,
        place: Place,
        #[comptime] blueprint: Blueprint,
    ) {
        let ring = self.rings.index_mut(0usize);
        ring.full().expect(comptime![blueprint.resident_bytes()]);
        #[unroll]
        for side in 0..comptime![blueprint.pass.residents()] {
            load_tile(
                ring.address() + comptime![blueprint.resident_start(side)],
                self.maps[side],
                &operands[side],
                place,
                ring.full(),
                blueprint.rows,
                comptime![blueprint.widths[side]],
            );
        }
        ring.advance();
    }

    fn load_streamed(&mut self, operands: &Sequence<Batch>, task: &Task, work: &Work, step: u32) {
        let (blueprint, entry) = (comptime![task.blueprint], task.schedule.entry(work, step));
        let place = task.schedule.place_of(work, step, entry);
        #[unroll]
        for side in 0..2usize {
            let ring = self.rings.index_mut(comptime![side + 1]);
            let statistics = comptime![if side == 0 { statistics_bytes(blueprint) } else { 0 }];
            let is_stored = comptime![side == 1 && blueprint.pass == Pass::StoredQueries];
            let place = if is_stored {
                task.schedule.stored_place(work.resident, place.row)
            } else {
                place
            };
            ring.wait_until_empty();
            if comptime![side == 0 && task.scoring.style.is_masked] {
                write_shared_word(self.base + ENTRIES_START + ring.index() * 4, entry);
            }
            ring.full().expect(comptime![blueprint.streamed_bytes(side) + statistics]);
            load_tile(
                ring.address(),
                self.maps[comptime![side + 2]],
                &operands[comptime![side + 2]],
                place,
                ring.full(),
                blueprint.cols,
                comptime![blueprint.widths[side]],
            );
            if comptime![statistics > 0] {
                let query = u64::cast_from(task.schedule.query_index(place));
                load_bytes(
                    self.base + STATISTICS_START + ring.index() * statistics,
                    global_address::<Vector<f32, Const<2>>>(&task.statistics)
                        + query * comptime![FIELDS as u64 * 4],
                    ring.full(),
                    statistics,
                );
            }
            ring.advance();
        }
    }
}

#[derive(CubeType)]
pub(super) struct Warpgroups {
    scores: Sequence<Accumulator>,
    sums: Sequence<Accumulator>,
    /// Packed pairs, for one side after the other.
    weights: Array<u32>,
    rings: Sequence<Ring>,
    base: u32,
    /// Counts the planes of both warpgroups, 0 to 7.
    plane: u32,
    #[cube(comptime)]
    blueprint: Blueprint,
}

#[cube]
impl Warpgroups {
    /// A note of the producer's. The broadcast tells ptxas that it is uniform.
    fn note(&self, offset: u32) -> u32 {
        plane_broadcast(read_shared_word(self.base + offset), 0u32)
    }

    /// The same for one that only lists need.
    fn note_of_list(&self, schedule: &Schedule, offset: u32) -> u32 {
        #[comptime]
        match &schedule.lists {
            ComptimeOption::Some(_) => self.note(offset),
            ComptimeOption::None => 0u32.runtime(),
        }
    }

    /// Adds side 1's tile, transposed, times side 0's.
    pub(super) fn issue_stored_sums(&mut self, step: u32) {
        let blueprint = comptime![self.blueprint];
        let instruction = comptime![Instruction {
            cols: blueprint.widths[0],
            dtype: blueprint.dtype,
            lhs_transposed: true,
            rhs_transposed: true
        }];
        let block = comptime![blueprint.cols * ROW_BYTES];
        let lhs = descriptor(self.rings[2usize].address() + self.plane / 4 * block, block);
        let rhs = descriptor(self.rings[1usize].address(), block);
        wgmma::fence();
        #[unroll]
        for slice in 0..comptime![blueprint.cols / 16] {
            let later = comptime![u64::from(slice * ROW_BYTES)];
            let keep = if comptime![slice == 0] { step } else { 1u32.runtime() };
            self.sums[0usize].multiply(lhs + later, rhs + later, keep, 0u32, instruction);
        }
        wgmma::commit();
    }

    pub(super) fn clear_sums(&mut self) {
        #[unroll]
        for index in 0..comptime![self.blueprint.sums(0) as u32] {
            self.sums[0usize].write(index, 0.0f32);
        }
    }
}

#[cube]
impl Products for Warpgroups {
    fn unit(&self) -> u32 {
        self.plane * 32 + UNIT_POS_X % 32
    }

    fn next_item(&mut self, _schedule: &Schedule) -> u32 {
        self.rings[0usize].wait_until_full();
        self.note(ITEMS_START + self.rings[0usize].index() * 8)
    }

    fn covered(&self, schedule: &Schedule, _item: u32) -> u32 {
        self.note_of_list(schedule, ITEMS_START + self.rings[0usize].index() * 8 + 4)
    }

    fn entry(&self, schedule: &Schedule, _work: &Work, _step: u32) -> u32 {
        self.note_of_list(schedule, ENTRIES_START + self.rings[1usize].index() * 4)
    }

    fn begin(&mut self, _resident: Place, _first: Place) {}

    fn end(&mut self) {
        self.rings.index_mut(0usize).release();
    }

    fn acquire(&mut self, #[comptime] side: usize, _place: Place, _next: Place, _more: bool) {
        self.rings[comptime![side + 1]].wait_until_full();
    }

    fn release(&mut self, #[comptime] side: usize) {
        // The plane's reads of the statistics must be done before one lane speaks for it.
        if comptime![side == 0 && self.blueprint.pass.is_transposed()] {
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
        let mut resident = self.rings[0usize].address() + comptime![blueprint.resident_start(side)];
        // Without a shuffle, ptxas would keep the descriptor of every slice, and spill them.
        if comptime![blueprint.depths[side] > 128] {
            resident = plane_broadcast(resident, 0u32);
        }
        let lhs = descriptor(resident + self.plane / 4 * 64 * ROW_BYTES, 0u32);
        let rhs = descriptor(self.rings[comptime![side + 1]].address(), 0u32);
        wgmma::fence();
        #[unroll]
        for slice in 0..comptime![blueprint.depths[side] / 16] {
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

    fn set_weights(&mut self, #[comptime] side: usize, weights: &Array<f32>) {
        let pairs = comptime![self.blueprint.scores() / 2];
        #[unroll]
        for i in 0..pairs {
            self.weights[side * pairs + i] =
                pack(weights[2 * i], weights[2 * i + 1], comptime![self.blueprint.dtype]);
        }
    }

    fn issue_sums(&mut self, #[comptime] side: usize, step: u32) {
        let blueprint = comptime![self.blueprint];
        let instruction = comptime![Instruction {
            cols: blueprint.widths[side],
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
            self.sums[side].multiply_registers(
                &self.weights,
                comptime![side * blueprint.scores() / 2 + slice * 4],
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

    fn sum(&self, #[comptime] side: usize, #[comptime] index: usize) -> f32 {
        self.sums[side].read(comptime![index as u32])
    }

    fn scale_sum(&mut self, #[comptime] index: usize, factor: f32) {
        self.sums[1usize].scale(comptime![index as u32], factor);
    }

    fn statistics(
        &self,
        _table: &[Vector<f32, Const<2>>],
        _first: usize,
        index: u32,
    ) -> Vector<f32, Const<2>> {
        let stage = self.rings[1usize].index() * comptime![statistics_bytes(self.blueprint)];
        read_shared_pair(self.base + STATISTICS_START + stage + index * 8)
    }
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
