//! What every pass reads beside its operands, and the loop over a cube's items.

use cubecl::prelude::*;

use super::backward::backward;
use super::block_mask::{FULL, KINDS};
use super::blueprint::{Blueprint, Pass};
use super::engine::{Products, ProductsExpand};
use super::forward::forward;
use super::launch::Job;
use super::outputs::Outputs;
use super::schedule::{Place, Schedule, Work};
use super::scoring::{Patch, Scoring};

#[derive(CubeLaunch, CubeType)]
pub(super) struct Task {
    pub(super) schedule: Schedule,
    pub(super) scoring: Scoring,
    /// Of a backward pass.
    pub(super) statistics: Box<[Vector<f32, Const<2>>]>,
    #[cube(comptime)]
    pub(super) blueprint: Blueprint,
}

impl Job<'_> {
    pub(super) fn task(&self) -> TaskLaunch {
        let scoring = self.source.scoring(self.address_type());
        TaskLaunch::new(self.schedule(), scoring, self.source.statistics.buffer(), self.blueprint)
    }
}

#[cube]
pub(super) fn run<E: Products, O: Numeric>(
    engine: &mut E,
    task: &Task,
    outputs: &mut Outputs<O>,
    first: u32,
) {
    let mut item = first;
    while item < task.schedule.items {
        let work = task.schedule.work(item, engine.covered(&task.schedule, item));
        engine.begin(work.resident, task.schedule.place(&work, 0u32));
        if comptime![task.blueprint.pass == Pass::Forward] {
            forward::<E, O>(engine, task, outputs, &work);
        } else {
            backward::<E, O>(engine, task, outputs, &work);
        }
        item = engine.next_item(&task.schedule);
    }
}

/// The first of the unit's two resident rows. The other lies 8 below it.
#[cube]
pub(super) fn own_rows<E: Products>(engine: &E, work: &Work) -> Place {
    let row = work.resident.row + engine.unit() / 32 * 16 + engine.unit() % 32 / 4;
    Place { batch: work.resident.batch, head: work.resident.head, row }
}

#[cube]
impl Task {
    pub(super) fn acquire<E: Products>(
        &self,
        engine: &mut E,
        #[comptime] side: usize,
        work: &Work,
        step: u32,
    ) {
        engine.acquire(
            side,
            self.schedule.place(work, step),
            self.schedule.place(work, min(step + 1, work.steps - 1)),
            step + 1 < work.steps,
        );
    }

    /// Call it once side 0 is acquired, and before its product, which hides the load of the bits.
    pub(super) fn patch<E: Products>(&self, engine: &E, work: &Work, step: u32) -> Patch {
        let (blueprint, schedule) = (comptime![self.blueprint], &self.schedule);
        let transposed = comptime![blueprint.pass.is_transposed()];
        let entry = engine.entry(schedule, work, step);
        let (rows, kind) = (own_rows::<E>(engine, work), entry % KINDS);
        let streamed = schedule.place_of(work, step, entry);
        let (top, left) = (work.resident.row as i32, streamed.row as i32);
        let is_at_edge = if transposed {
            top + comptime![blueprint.rows as i32 - 1] > left + schedule.reach
        } else {
            left + comptime![blueprint.cols as i32 - 1]
                > min(top + schedule.reach, schedule.keys as i32 - 1)
        };
        let col = streamed.row + engine.unit() % 4 * 2;
        let query = Place {
            batch: rows.batch,
            head: if transposed { streamed.head } else { rows.head },
            row: if transposed { col } else { rows.row },
        };

        let mut bits = Array::<u32>::new(2usize);
        bits[0] = 0;
        bits[1] = 0;
        #[comptime]
        if let ComptimeOption::Some(lists) = &schedule.lists {
            if comptime![lists.has_bits] {
                if kind != FULL {
                    #[unroll]
                    for half in 0..2usize {
                        let mut row = rows.row + comptime![half as u32 * 8];
                        // The rows of a split tile may be the heads of one query.
                        if comptime![blueprint.is_split] {
                            row = min(row, schedule.queries - 1);
                        }
                        bits[half] =
                            lists.bits(query.batch, query.head, row, streamed.row, engine.unit());
                    }
                }
            }
        }
        let key = if transposed { rows.row } else { col };
        Patch { query, key, is_at_edge, kind, bits: (bits[0], bits[1]), transposed }
    }

    /// A side's dot products.
    pub(super) fn products<E: Products>(&self, engine: &E, #[comptime] side: usize) -> Array<f32> {
        let mut products = Array::<f32>::new(comptime![self.blueprint.scores()]);
        #[unroll]
        for i in 0..comptime![self.blueprint.scores()] {
            products[i] = engine.score(side, i);
        }
        products
    }
}
