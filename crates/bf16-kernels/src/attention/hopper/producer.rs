//! The producer takes the cube's items, and loads their tiles through TMA.

use cubecl::prelude::*;

use super::layout::{ENTRIES_START, ITEMS_START, STATISTICS_START, statistics_bytes};
use crate::attention::blueprint::{Blueprint, Pass};
use crate::attention::schedule::{Place, Work};
use crate::attention::statistics::FIELDS;
use crate::attention::task::Task;
use crate::ptx::barrier::Barrier;
use crate::ptx::transfer::{BatchCoordinates, Corner, global_address, load_box, load_bytes};
use crate::ptx::transfer::{take_number, write_shared_word, written_address};
use crate::ptx::wgmma::ROW_BYTES;
use crate::ring::Ring;
use crate::tensor_map::Batch;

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
pub struct Handout {
    counter: Box<[u32]>,
    /// 1 if the counter says which is next. Otherwise the cubes take turns.
    is_counted: u32,
}

/// The one unit that loads tiles.
#[derive(CubeType)]
pub struct Producer {
    pub maps: Sequence<u64>,
    pub rings: Sequence<Ring>,
    pub base: u32,
}

#[cube]
impl Producer {
    pub fn run(&mut self, operands: &Sequence<Batch>, task: &Task, handout: &Handout) {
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
