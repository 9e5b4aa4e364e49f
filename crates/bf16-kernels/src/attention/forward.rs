//! The forward pass of one item, on any engine.

use cubecl::prelude::*;

use super::engine::{Products, ProductsExpand};
use super::outputs::{Outputs, store};
use super::schedule::{Place, Work};
use super::scoring::Patch;
use super::task::{Task, own_rows};
use crate::math::{minus_infinity, zeros};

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
pub(super) fn forward<E: Products, O: Numeric>(
    engine: &mut E,
    task: &Task,
    outputs: &mut Outputs<O>,
    work: &Work,
) {
    let blueprint = comptime![task.blueprint];
    let mut softmax =
        RunningSoftmax { max: zeros(2usize), sum: zeros(2usize), decay: zeros(2usize) };
    // A quiet softmax has one more score, 0.
    let has_spare = comptime![task.scoring.style.is_quiet].runtime()
        && (comptime![!blueprint.is_split].runtime() || work.part == 0);
    #[unroll]
    for row in 0..2usize {
        // It is finite, so that a row of nothing but -inf has a sum of 0.
        softmax.max[row] = select(has_spare, 0.0f32, f32::MIN);
        softmax.sum[row] = select(has_spare, 0.25f32, 0.0f32);
    }

    task.acquire::<E>(engine, 0usize, work, 0u32);
    let patch = task.patch::<E>(&*engine, work, 0u32);
    engine.issue_scores(0usize);
    engine.wait(0u32);
    engine.release(0usize);
    let first = weights::<E>(&*engine, task, &mut softmax, &patch, work);
    engine.set_weights(1usize, &first);
    if work.steps > 1 {
        task.acquire::<E>(engine, 0usize, work, 1u32);
    }
    for step in 1..work.steps {
        let patch = task.patch::<E>(&*engine, work, step);
        engine.issue_scores(0usize);
        task.acquire::<E>(engine, 1usize, work, step - 1);
        engine.issue_sums(1usize, step - 1);
        engine.wait(1u32);
        engine.release(0usize);
        let next = weights::<E>(&*engine, task, &mut softmax, &patch, work);
        // Here, its loop keeps ptxas from moving the wait below ahead of the exponentials.
        if step + 1 < work.steps {
            task.acquire::<E>(engine, 0usize, work, step + 1);
        }
        engine.wait(0u32);
        engine.release(1usize);
        #[unroll]
        for i in 0..comptime![blueprint.sums(1)] {
            engine.scale_sum(i, softmax.decay[comptime![i / 2 % 2]]);
        }
        engine.set_weights(1usize, &next);
    }
    engine.end();
    task.acquire::<E>(engine, 1usize, work, work.steps - 1);
    engine.issue_sums(1usize, work.steps - 1);

    let own = own_rows::<E>(&*engine, work);
    let later =
        if comptime![blueprint.is_split] { work.part * outputs.batch } else { 0u32.runtime() };
    let place = Place { batch: own.batch + later, head: own.head, row: own.row };
    let mut factors = zeros(2usize);
    #[unroll]
    for row in 0..2usize {
        let pair = softmax.sum[row] + plane_shuffle_xor(softmax.sum[row], 1u32);
        let sum = pair + plane_shuffle_xor(pair, 2u32);
        factors[row] = select(sum == 0.0f32, task.scoring.blind, task.scoring.gain / sum);
        let (statistics, below) = (outputs.statistics.index_mut(0usize), comptime![row as u32 * 8]);
        if engine.unit() % 4 == 0 && place.row + below < statistics.length {
            let (at, mut entry) = (statistics.start(place, below), Vector::new(softmax.max[row]));
            let logarithm = sum.ln() * std::f32::consts::LOG2_E;
            entry.insert(1usize, select(sum == 0.0f32, -minus_infinity(), logarithm));
            statistics.pairs[at] = entry;
        }
    }
    engine.wait(0u32);
    engine.release(1usize);
    store::<E, O>(&*engine, outputs, 1usize, place, (factors[0], factors[1]), blueprint);
}

/// The weights of a step under the maximum so far, which it brings up to date.
#[cube]
fn weights<E: Products>(
    engine: &E,
    task: &Task,
    softmax: &mut RunningSoftmax,
    patch: &Patch,
    work: &Work,
) -> Array<f32> {
    let len = comptime![task.blueprint.scores()];
    let mut values = task.products::<E>(engine, 0usize);
    task.scoring.apply(&mut values, &mut Array::new(len), patch, &task.schedule, len);
    if comptime![task.blueprint.is_split] {
        if work.is_spare {
            #[unroll]
            for i in 0..len {
                values[i] = minus_infinity();
            }
        }
    }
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
        softmax.decay[row] = task.scoring.weight(softmax.max[row], largest);
        softmax.max[row] = largest;
        softmax.sum[row] *= softmax.decay[row];
    }
    #[unroll]
    for i in 0..len {
        let row = comptime![i / 2 % 2];
        values[i] = task.scoring.weight(values[i], softmax.max[row]);
        softmax.sum[row] += values[i];
    }
    task.scoring.drop_out(&mut values, patch, len);
    values
}
