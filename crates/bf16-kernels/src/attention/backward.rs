//! The backward passes of one item, on any engine.

use cubecl::prelude::*;

use super::block_mask::EXACT;
use super::engine::{Products, ProductsExpand};
use super::outputs::{Outputs, store};
use super::schedule::{Place, Work};
use super::scoring::{Patch, fill};
use super::statistics::{CORRECTION, DOT, FIELDS, SHIFT};
use super::task::{Task, own_rows};

#[cube]
pub(super) fn backward<E: Products, O: Numeric>(
    engine: &mut E,
    task: &Task,
    outputs: &mut Outputs<O>,
    work: &Work,
) {
    let blueprint = comptime![task.blueprint];
    let (len, pass) = (comptime![blueprint.scores()], comptime![blueprint.pass]);
    let style = comptime![task.scoring.style];
    let place = own_rows::<E>(&*engine, work);
    let own = resident_statistics(task, place);

    for step in 0..work.steps {
        task.acquire::<E>(engine, 0usize, work, step);
        let patch = task.patch::<E>(&*engine, work, step);
        engine.issue_scores(0usize);
        task.acquire::<E>(engine, 1usize, work, step);
        if comptime![pass.residents() == 2] {
            engine.issue_scores(1usize);
        }
        engine.wait(comptime![pass.residents() as u32 - 1]);
        let mut slopes = Array::<f32>::new(len);
        let mut weights = task.products::<E>(&*engine, 0usize);
        let masked = task.scoring.apply(&mut weights, &mut slopes, &patch, &task.schedule, len);
        let shifts = statistic::<E>(&*engine, task, &own, &patch, SHIFT);
        #[unroll]
        for i in 0..len {
            weights[i] = task.scoring.weight(weights[i], shifts[i]);
        }
        if comptime![style.is_masked] {
            if patch.kind == EXACT {
                let corrections = statistic::<E>(&*engine, task, &own, &patch, CORRECTION);
                #[unroll]
                for i in 0..len {
                    weights[i] *= corrections[i];
                }
            }
        }

        let mut gradients = Array::<f32>::new(len);
        if comptime![pass.has_result(0)] {
            engine.wait(0u32);
            if comptime![!pass.has_result(1)] {
                engine.release(1usize);
            }
            #[unroll]
            for i in 0..len {
                gradients[i] = engine.score(1usize, i);
            }
            task.scoring.drop_out(&mut gradients, &patch, len);
            let dots = statistic::<E>(&*engine, task, &own, &patch, DOT);
            #[unroll]
            for i in 0..len {
                gradients[i] = weights[i] * (gradients[i] - dots[i]);
            }
            if comptime![outputs.of_scores.len() > 0] {
                store_scores(outputs.of_scores.index_mut(0usize), &gradients, task, &patch);
            }
            if comptime![style.is_capped] {
                #[unroll]
                for i in 0..len {
                    gradients[i] *= slopes[i];
                }
            }
            // Elsewhere a masked score has no weight, and so no gradient.
            if comptime![style.is_masked] {
                if patch.kind == EXACT {
                    fill(&mut gradients, masked, 0.0f32, len);
                }
            }
            engine.set_weights(0usize, &gradients);
        }
        if comptime![pass.has_result(1)] {
            task.scoring.drop_out(&mut weights, &patch, len);
            engine.set_weights(1usize, &weights);
        }
        #[unroll]
        for side in 0..2usize {
            if comptime![pass.has_result(side)] {
                engine.issue_sums(side, step);
            }
        }
        if comptime![outputs.stored.len() > 0] {
            let stored = outputs.stored.index_mut(0usize);
            stored.write(&gradients, &patch, &task.schedule, len, blueprint.dtype);
        }
        engine.wait(0u32);
        engine.release(0usize);
        if comptime![pass.has_result(1)] {
            engine.release(1usize);
        }
    }
    engine.end();
    #[unroll]
    for side in 0..2usize {
        if comptime![pass.has_result(side)] {
            let gain = task.scoring.gain;
            let factor = if comptime![side == 0] { gain * task.scoring.scale } else { gain };
            store::<E, O>(&*engine, outputs, side, place, (factor, factor), blueprint);
        }
    }
}

/// The statistics of the unit's two rows, if those are queries.
#[cube]
fn resident_statistics(task: &Task, place: Place) -> Array<f32> {
    let mut own = Array::<f32>::new(comptime![2 * FIELDS]);
    if comptime![!task.blueprint.pass.is_transposed()] {
        let first = task.schedule.query_index(place) / 2 * FIELDS;
        #[unroll]
        for i in 0..comptime![2 * FIELDS] {
            let pair = task.statistics[first + comptime![i % 2 * 4 * FIELDS + i / 2]];
            own[i] = select(place.row % 2 == 0, pair.extract(0usize), pair.extract(1usize));
        }
    }
    own
}

/// One `field` of the statistics, for the query of each score. Those of streamed queries are read
/// when they are needed, as there are no registers to keep them in.
#[cube]
fn statistic<E: Products>(
    engine: &E,
    task: &Task,
    own: &Array<f32>,
    patch: &Patch,
    #[comptime] field: usize,
) -> Array<f32> {
    let len = comptime![task.blueprint.scores()];
    let mut values = Array::<f32>::new(len);
    if comptime![patch.transposed] {
        let pair = engine.unit() % 4;
        let first = (task.schedule.query_index(patch.query) / 2 - pair as usize) * FIELDS;
        #[unroll]
        for group in 0..comptime![len / 4] {
            let later = comptime![(group * 4 * FIELDS + field) as u32];
            let index = pair * comptime![FIELDS as u32] + later;
            let entry = engine.statistics(&task.statistics, first, index);
            #[unroll]
            for i in 0..4usize {
                values[group * 4 + i] = entry.extract(comptime![i % 2]);
            }
        }
    } else {
        #[unroll]
        for i in 0..len {
            values[i] = own[comptime![field * 2 + i / 2 % 2]];
        }
    }
    values
}

#[cube]
fn store_scores(target: &mut Box<[f32]>, gradients: &Array<f32>, task: &Task, patch: &Patch) {
    let schedule = &task.schedule;
    let matrix = schedule.matrix(patch.query) * schedule.queries as usize;
    #[unroll]
    for i in 0..comptime![task.blueprint.scores()] {
        if patch.query_of(i) < schedule.queries && patch.key_of(i) < schedule.keys {
            let row = (matrix + patch.query_of(i) as usize) * schedule.keys as usize;
            target[row + patch.key_of(i) as usize] = gradients[i] * task.scoring.gain;
        }
    }
}
