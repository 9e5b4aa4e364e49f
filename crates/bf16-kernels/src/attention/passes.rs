//! The three passes, on any engine.

use cubecl::prelude::*;

use super::engine::{Blueprint, Pass, Products, ProductsExpand};
use super::problem::Launch;
use super::schedule::{Place, Schedule, Work, schedule};
use super::scoring::{Patch, PerScore, Scoring, per_score, scoring};
use crate::dtype::narrow;
use crate::math::{exp2, minus_infinity, zeros};
use crate::{View, grid};

/// What a pass reads beside its operands.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Task<S: Numeric, M: Numeric> {
    pub(super) schedule: Schedule,
    scoring: Scoring<S, M>,
    /// In a backward pass, the shift and the dot product of each pair of queries.
    pub(super) statistics: Box<[Vector<f32, Const<4>>]>,
    /// The forward pass's statistics. Scores that are not plain read their log-sum from here.
    sums: Box<[f32]>,
    #[cube(comptime)]
    pub(super) blueprint: Blueprint,
}

impl<S: Numeric, M: Numeric> Task<S, M> {
    pub(super) fn argument(launch: &Launch, blueprint: Blueprint) -> TaskLaunch<S, M> {
        let Launch { problem, client, sizes, .. } = launch;
        let (schedule, _) = schedule(sizes, problem.causal, blueprint, grid::processors(client));
        TaskLaunch::new(
            schedule,
            scoring(problem),
            launch.statistics[1].buffer(),
            launch.statistics[0].buffer(),
            blueprint,
        )
    }
}

/// A result of shape `[batch, heads, length, dimension]`, written in pairs.
#[derive(CubeLaunch, CubeType)]
struct Heads<S: Numeric> {
    pairs: Box<[Vector<S, Const<2>>]>,
    strides: (usize, usize, usize),
    length: u32,
    dimension: u32,
}

#[derive(CubeLaunch, CubeType)]
pub(super) struct Outputs<S: Numeric> {
    results: Sequence<Heads<S>>,
    /// None or one: the forward pass's statistics, or the gradient of each score.
    extra: Sequence<PerScore<f32>>,
}

impl<S: Numeric> Outputs<S> {
    pub(super) fn argument(launch: &Launch) -> OutputsLaunch<S> {
        let heads = |view: &&View| {
            let strides = (view.strides[0] / 2, view.strides[1] / 2, view.strides[2] / 2);
            HeadsLaunch::new(view.buffer(), strides, view.shape[2] as u32, view.shape[3] as u32)
        };
        OutputsLaunch::new(
            launch.results.iter().map(heads).collect(),
            launch.extra.into_iter().map(per_score).collect(),
        )
    }
}

#[cube]
pub(super) fn run<E: Products, S: Numeric, M: Numeric>(
    engine: &mut E,
    task: &Task<S, M>,
    outputs: &mut Outputs<S>,
) {
    for turn in 0..task.schedule.turns() {
        let work = task.schedule.work(turn);
        if work.exists {
            engine.begin(&work);
            if comptime![task.blueprint.pass == Pass::Forward] {
                forward::<E, S, M>(engine, task, outputs, &work);
            } else {
                backward::<E, S, M>(engine, task, outputs, &work);
            }
        }
    }
}

/// The running maximum and sum of a unit's two rows. The sums cover only its own columns.
#[derive(CubeType)]
struct RunningSoftmax {
    max: Array<f32>,
    sum: Array<f32>,
    /// What the last step's new maximum scales everything before it by.
    decay: Array<f32>,
}

/// Each step's scores are computed while the step before is summed, so the tensor cores have work
/// during the exponentials.
#[cube]
fn forward<E: Products, S: Numeric, M: Numeric>(
    engine: &mut E,
    task: &Task<S, M>,
    outputs: &mut Outputs<S>,
    work: &Work,
) {
    let blueprint = comptime![task.blueprint];
    let quiet = comptime![task.scoring.style.quiet];
    let mut softmax =
        RunningSoftmax { max: zeros(2usize), sum: zeros(2usize), decay: zeros(2usize) };
    #[unroll]
    for row in 0..2usize {
        // Finite, so that a row of nothing but -inf gives 0. A quiet softmax has one more score, 0.
        softmax.max[row] = comptime![if quiet { 0.0 } else { f32::MIN }].runtime();
        softmax.sum[row] = comptime![if quiet { 0.25f32 } else { 0.0 }].runtime();
    }

    task.acquire::<E>(engine, 0usize, work, 0u32);
    engine.issue_scores(0usize);
    engine.wait(0u32);
    engine.release(0usize);
    let weights = task.weights::<E>(&*engine, &mut softmax, work, 0u32);
    engine.set_weights(0usize, &weights);
    if work.steps > 1 {
        task.acquire::<E>(engine, 0usize, work, 1u32);
    }
    for step in 1..work.steps {
        engine.issue_scores(0usize);
        task.acquire::<E>(engine, 1usize, work, step - 1);
        engine.issue_sums(0usize, 1usize, step - 1);
        engine.wait(1u32);
        engine.release(0usize);
        let weights = task.weights::<E>(&*engine, &mut softmax, work, step);
        // Here, its loop keeps ptxas from moving the wait below ahead of the exponentials.
        if step + 1 < work.steps {
            task.acquire::<E>(engine, 0usize, work, step + 1);
        }
        engine.wait(0u32);
        engine.release(1usize);
        #[unroll]
        for i in 0..comptime![blueprint.sums()] {
            engine.scale_sum(i, softmax.decay[comptime![i / 2 % 2]]);
        }
        engine.set_weights(0usize, &weights);
    }
    engine.end();
    task.acquire::<E>(engine, 1usize, work, work.steps - 1);
    engine.issue_sums(0usize, 1usize, work.steps - 1);

    let place = own_rows::<E>(&*engine, work);
    let mut factors = zeros(2usize);
    #[unroll]
    for row in 0..2usize {
        let pair = softmax.sum[row] + plane_shuffle_xor(softmax.sum[row], 1u32);
        let sum = pair + plane_shuffle_xor(pair, 2u32);
        factors[row] = select(sum == 0.0f32, 0.0f32, 1.0f32 / sum);
        if engine.unit() % 4 == 0 {
            let at = (task.schedule.query_index(place) + row * 8) * 2;
            let statistics = outputs.extra.index_mut(0usize);
            statistics.values[at] = softmax.max[row];
            statistics.values[at + 1] =
                select(sum == 0.0f32, -minus_infinity(), sum.ln() * std::f32::consts::LOG2_E);
        }
    }
    engine.wait(0u32);
    engine.release(1usize);
    store::<E, S>(&*engine, outputs, 0usize, place, (factors[0], factors[1]), blueprint);
}

#[cube]
fn backward<E: Products, S: Numeric, M: Numeric>(
    engine: &mut E,
    task: &Task<S, M>,
    outputs: &mut Outputs<S>,
    work: &Work,
) {
    let blueprint = comptime![task.blueprint];
    let (len, of_keys) = (comptime![blueprint.scores()], comptime![blueprint.pass == Pass::Keys]);
    let plain = comptime![task.scoring.style.plain];
    let place = own_rows::<E>(&*engine, work);
    // The shift and the dot product of each of the unit's queries, which in turn are its rows or
    // its columns.
    let mut own = Array::<f32>::new(comptime![if of_keys { len } else { 4 }]);
    if comptime![!of_keys] {
        #[unroll]
        for row in 0..2usize {
            let pair = task.statistics[task.schedule.query_index(place) / 2 + row * 4];
            own[row * 2] = select(place.row % 2 == 0, pair.extract(0usize), pair.extract(2usize));
            own[row * 2 + 1] =
                select(place.row % 2 == 0, pair.extract(1usize), pair.extract(3usize));
        }
    }

    for step in 0..work.steps {
        #[unroll]
        for side in 0..2usize {
            task.acquire::<E>(engine, side, work, step);
            engine.issue_scores(side);
        }
        let patch = task.patch::<E>(&*engine, work, step);
        engine.wait(1u32);
        let mut slopes = Array::<f32>::new(len);
        let mut weights = task.scores::<E>(&*engine, &mut slopes, work, step);
        let first = task.schedule.query_index(task.schedule.place(work, step)) / 2;
        #[unroll]
        for i in 0..len {
            let query = comptime![if of_keys { i / 4 * 2 + i % 2 } else { i / 2 % 2 }];
            if comptime![of_keys && i % 4 == 0] {
                let pair = engine.statistics(
                    &task.statistics,
                    first,
                    engine.unit() % 4 + comptime![i as u32],
                );
                own[query * 2] = pair.extract(0usize);
                own[query * 2 + 2] = pair.extract(2usize);
            }
            weights[i] = task.scoring.weight(weights[i], own[query * 2]);
            if comptime![!plain] {
                let row = min(patch.query_of(i), task.schedule.queries - 1);
                let at = task.schedule.query_index(Place {
                    batch: patch.query.batch,
                    head: patch.query.head,
                    row,
                });
                weights[i] *= exp2(-task.sums[at * 2 + 1]);
            }
        }

        engine.wait(0u32);
        let mut gradients = Array::<f32>::new(len);
        #[unroll]
        for i in 0..len {
            let query = comptime![if of_keys { i / 4 * 2 + i % 2 } else { i / 2 % 2 }];
            if comptime![of_keys && i % 4 == 0] {
                // Read again, as there are no registers to keep them in.
                let pair = engine.statistics(
                    &task.statistics,
                    first,
                    engine.unit() % 4 + comptime![i as u32],
                );
                own[query * 2 + 1] = pair.extract(1usize);
                own[query * 2 + 3] = pair.extract(3usize);
            }
            let upstream = task.scoring.dropped(engine.score(1usize, i), &patch, i, &task.schedule);
            gradients[i] = weights[i] * (upstream - own[query * 2 + 1]);
            if comptime![outputs.extra.len() > 0] {
                let each = outputs.extra.index_mut(0usize);
                if patch.query_of(i) < task.schedule.queries && patch.key_of(i) < task.schedule.keys
                {
                    let at = each.offset(&patch, i, &task.schedule);
                    each.values[at] = gradients[i];
                }
            }
            if comptime![!plain] {
                gradients[i] *= slopes[i];
                weights[i] = task.scoring.dropped(weights[i], &patch, i, &task.schedule);
            }
        }
        engine.set_weights(0usize, &gradients);
        if of_keys {
            engine.set_weights(1usize, &weights);
        }
        #[unroll]
        for result in 0..comptime![blueprint.results()] {
            engine.issue_sums(result, result, step);
        }
        engine.wait(0u32);
        engine.release(0usize);
        engine.release(1usize);
    }
    engine.end();
    store::<E, S>(
        &*engine,
        outputs,
        0usize,
        place,
        (task.scoring.scale, task.scoring.scale),
        blueprint,
    );
    if of_keys {
        store::<E, S>(
            &*engine,
            outputs,
            1usize,
            place,
            (1.0f32.runtime(), 1.0f32.runtime()),
            blueprint,
        );
    }
}

/// The first of the unit's two resident rows. The other lies 8 below it.
#[cube]
fn own_rows<E: Products>(engine: &E, work: &Work) -> Place {
    let row = work.resident.row + engine.unit() / 32 * 16 + engine.unit() % 32 / 4;
    Place { batch: work.resident.batch, head: work.resident.head, row }
}

#[cube]
fn store<E: Products, S: Numeric>(
    engine: &E,
    outputs: &mut Outputs<S>,
    #[comptime] result: usize,
    place: Place,
    factors: (f32, f32),
    #[comptime] blueprint: Blueprint,
) {
    let heads = outputs.results.index_mut(result);
    let pair = engine.unit() % 4;
    let head = place.batch as usize * heads.strides.0 + place.head as usize * heads.strides.1;
    #[unroll]
    for half in 0..2usize {
        let row = place.row + comptime![half as u32 * 8];
        let start = head + row as usize * heads.strides.2 + pair as usize;
        let factor = if comptime![half == 0] { factors.0 } else { factors.1 };
        let dimension = select(row < heads.length, heads.dimension, 0u32);
        #[unroll]
        for group in 0..comptime![blueprint.depth as usize / 8] {
            let mut values = Vector::<f32, Const<2>>::empty();
            values.insert(0usize, engine.sum(result, comptime![group * 4 + half * 2]) * factor);
            values.insert(1usize, engine.sum(result, comptime![group * 4 + half * 2 + 1]) * factor);
            if pair * 2 + comptime![group as u32 * 8] < dimension {
                heads.pairs[start + group * 4] = narrow(values);
            }
        }
    }
}

#[cube]
impl<S: Numeric, M: Numeric> Task<S, M> {
    fn acquire<E: Products>(
        &self,
        engine: &mut E,
        #[comptime] side: usize,
        work: &Work,
        step: u32,
    ) {
        engine.acquire(
            side,
            self.schedule.place(work, step),
            self.schedule.place(work, step + 1),
            step + 1 < work.steps,
        );
    }

    fn patch<E: Products>(&self, engine: &E, work: &Work, step: u32) -> Patch {
        let (rows, streamed) = (own_rows::<E>(engine, work), self.schedule.place(work, step));
        let col = streamed.row + engine.unit() % 4 * 2;
        if comptime![self.blueprint.pass == Pass::Keys] {
            Patch {
                query: Place { batch: streamed.batch, head: streamed.head, row: col },
                key: rows.row,
                transposed: true,
            }
        } else {
            Patch { query: rows, key: col, transposed: false }
        }
    }

    /// The first side's scores of `step`.
    fn scores<E: Products>(
        &self,
        engine: &E,
        slopes: &mut Array<f32>,
        work: &Work,
        step: u32,
    ) -> Array<f32> {
        let blueprint = comptime![self.blueprint];
        let mut scores = Array::<f32>::new(comptime![blueprint.scores()]);
        #[unroll]
        for i in 0..comptime![blueprint.scores()] {
            scores[i] = engine.score(0usize, i);
        }
        let (row, col) = (work.resident.row, self.schedule.place(work, step).row);
        let at_edge = if comptime![blueprint.pass == Pass::Keys] {
            (row + blueprint.rows - 1) as i32 > col as i32 + self.schedule.reach
        } else {
            (col + blueprint.cols - 1) as i32
                > min(row as i32 + self.schedule.reach, self.schedule.keys as i32 - 1)
        };
        let patch = self.patch::<E>(engine, work, step);
        self.scoring.apply(
            &mut scores,
            slopes,
            &patch,
            at_edge,
            &self.schedule,
            comptime![blueprint.scores()],
        );
        scores
    }

    /// The weights of `step` under the maximum so far, which it brings up to date.
    fn weights<E: Products>(
        &self,
        engine: &E,
        softmax: &mut RunningSoftmax,
        work: &Work,
        step: u32,
    ) -> Array<f32> {
        let len = comptime![self.blueprint.scores()];
        let mut values = self.scores::<E>(engine, &mut Array::new(len), work, step);
        let patch = self.patch::<E>(engine, work, step);
        #[unroll]
        for row in 0..2usize {
            let mut largest = softmax.max[row];
            #[unroll]
            for i in 0..comptime![len / 2] {
                largest = max(largest, values[comptime![i / 2 * 4 + row * 2 + i % 2]]);
            }
            largest = max(largest, plane_shuffle_xor(largest, 1u32));
            largest = max(largest, plane_shuffle_xor(largest, 2u32));
            // Exactly 1 if the maximum stands, so masked tiles change no bit.
            softmax.decay[row] = self.scoring.weight(softmax.max[row], largest);
            softmax.max[row] = largest;
            softmax.sum[row] *= softmax.decay[row];
        }
        #[unroll]
        for i in 0..len {
            let row = comptime![i / 2 % 2];
            let weight = self.scoring.weight(values[i], softmax.max[row]);
            softmax.sum[row] += weight;
            values[i] = self.scoring.dropped(weight, &patch, i, &self.schedule);
        }
        values
    }
}
