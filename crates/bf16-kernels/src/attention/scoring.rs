//! From a dot product to a score: scale, cap, masks and bias; and dropout.

use cubecl::prelude::*;

use super::Attention;
use super::schedule::{Place, Schedule};
use crate::View;
use crate::dtype::widen_one;
use crate::math::{exp2, logistic, minus_infinity};
use crate::random::{bits, mix};

/// Where a unit's scores of one step lie.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub(super) struct Patch {
    /// The query and the key of its first score.
    pub(super) query: Place,
    pub(super) key: u32,
    /// Rows are keys, and columns are queries.
    #[cube(comptime)]
    pub(super) transposed: bool,
}

/// How far score `index` lies from a unit's first, in queries and in keys.
pub(super) fn offsets(index: usize, transposed: bool) -> (u32, u32) {
    let (row, col) = ((index / 2 % 2 * 8) as u32, (index / 4 * 8 + index % 2) as u32);
    if transposed { (col, row) } else { (row, col) }
}

#[cube]
impl Patch {
    pub(super) fn query_of(&self, #[comptime] index: usize) -> u32 {
        self.query.row + comptime![offsets(index, self.transposed).0]
    }

    pub(super) fn key_of(&self, #[comptime] index: usize) -> u32 {
        self.key + comptime![offsets(index, self.transposed).1]
    }

    /// Whether the score is neither in the future nor past the last key.
    fn sees(&self, #[comptime] index: usize, schedule: &Schedule) -> bool {
        let last = self.query_of(index) as i32 + schedule.reach;
        if comptime![self.transposed] {
            // A key that does not exist is a row that is never stored.
            let first = self.key_of(index) as i32 - schedule.reach - self.query.row as i32;
            first <= comptime![offsets(index, true).0 as i32]
        } else {
            min(last, schedule.keys as i32 - 1) - self.key as i32
                >= comptime![offsets(index, false).1 as i32]
        }
    }
}

/// A tensor with an element for each score, which may be broadcast.
#[derive(CubeLaunch, CubeType)]
pub(super) struct PerScore<T: Numeric> {
    pub(super) values: Box<[T]>,
    strides: (usize, usize, usize, usize),
}

pub(super) fn per_score<T: Numeric, D>(view: &View<D>) -> PerScoreLaunch<T> {
    let stride = |dim: usize| if view.shape[dim] == 1 { 0 } else { view.strides[dim] };
    PerScoreLaunch::new(view.buffer(), (stride(0), stride(1), stride(2), stride(3)))
}

#[cube]
impl<T: Numeric> PerScore<T> {
    /// Of the nearest score that exists.
    pub(super) fn offset(
        &self,
        patch: &Patch,
        #[comptime] index: usize,
        schedule: &Schedule,
    ) -> usize {
        let head = patch.query.batch as usize * self.strides.0
            + patch.query.head as usize * self.strides.1;
        let query = min(patch.query_of(index), schedule.queries - 1) as usize;
        head + query * self.strides.2
            + min(patch.key_of(index), schedule.keys - 1) as usize * self.strides.3
    }

    fn read(&self, patch: &Patch, #[comptime] index: usize, schedule: &Schedule) -> T {
        self.values[self.offset(patch, index, schedule)]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Style {
    /// Nothing but a positive scale and causality. A score is then the bare dot product, and the
    /// scale goes into the exponent's one multiplication.
    pub(super) plain: bool,
    capped: bool,
    pub(super) quiet: bool,
}

#[derive(CubeLaunch, CubeType)]
pub(super) struct Scoring<S: Numeric, M: Numeric> {
    pub(super) scale: f32,
    cap: f32,
    masks: Sequence<PerScore<M>>,
    masked_score: f32,
    /// None or one.
    bias: Sequence<PerScore<S>>,
    seed: ComptimeOption<Box<[u32]>>,
    /// Of dropping a weight, in units of 2^-32.
    chance: u32,
    /// Of the weights that are kept.
    gain: f32,
    #[cube(comptime)]
    pub(super) style: Style,
}

pub(super) fn scoring<S: Numeric, M: Numeric>(problem: &Attention) -> ScoringLaunch<S, M> {
    let chance = problem.dropout.as_ref().map_or(0.0, |dropout| dropout.probability);
    ScoringLaunch::new(
        problem.scale,
        problem.softcap.unwrap_or(1.0),
        problem.masks.iter().map(per_score).collect(),
        problem.masked_score,
        problem.bias.iter().map(per_score).collect(),
        problem.dropout.as_ref().map(|dropout| dropout.seed.buffer()).into(),
        (chance * 2f64.powi(32)) as u32,
        if chance < 1.0 { (1.0 / (1.0 - chance)) as f32 } else { 0.0 },
        Style {
            plain: problem.is_plain(),
            capped: problem.softcap.is_some(),
            quiet: problem.quiet,
        },
    )
}

#[cube]
impl<S: Numeric, M: Numeric> Scoring<S, M> {
    /// Turns `len` dot products into scores, and sets `slopes` to their derivatives over the scale.
    /// `at_edge` says that some may be in the future or past the last key.
    pub(super) fn apply(
        &self,
        scores: &mut Array<f32>,
        slopes: &mut Array<f32>,
        patch: &Patch,
        at_edge: bool,
        schedule: &Schedule,
        #[comptime] len: usize,
    ) {
        if comptime![self.style.plain] {
            if at_edge {
                #[unroll]
                for i in 0..len {
                    scores[i] = select(patch.sees(i, schedule), scores[i], minus_infinity());
                }
            }
        } else {
            #[unroll]
            for i in 0..len {
                let (score, slope) = self.adjust(scores[i] * self.scale, patch, i, schedule);
                scores[i] = select(patch.sees(i, schedule), score, minus_infinity());
                slopes[i] = slope;
            }
        }
    }

    fn adjust(
        &self,
        scaled: f32,
        patch: &Patch,
        #[comptime] index: usize,
        schedule: &Schedule,
    ) -> (f32, f32) {
        let mut score = scaled;
        let mut slope = 1.0f32;
        if comptime![self.style.capped] {
            let twice = scaled * (2.0f32 / self.cap);
            let (up, down) = logistic(twice);
            // Near 0 the difference cancels, so the series of tanh takes over.
            let square = twice * twice;
            let series = scaled * fma(square, -0.083_333_336f32, 1.0f32);
            score = select(square < 0.004f32, series, (up - down) * self.cap);
            slope = 4.0f32 * up * down;
        }
        #[unroll]
        for mask in 0..self.masks.len() {
            let masked = self.masks[mask].read(patch, index, schedule) != M::from_int(0);
            score = select(masked, self.masked_score, score);
            slope = select(masked, 0.0f32, slope);
        }
        #[unroll]
        for bias in 0..self.bias.len() {
            score += widen_one::<S>(self.bias[bias].read(patch, index, schedule));
        }
        (score, slope)
    }

    /// The weight of `score` beside one of `shift`, which weighs 1.
    pub(super) fn weight(&self, score: f32, shift: f32) -> f32 {
        let rate = if comptime![self.style.plain] {
            self.scale * std::f32::consts::LOG2_E
        } else {
            std::f32::consts::LOG2_E.runtime()
        };
        // One fma would need `shift * rate`, whose rounding error grows with the scores.
        exp2((score - shift) * rate)
    }

    /// `value`, after the dropout of its score.
    pub(super) fn dropped(
        &self,
        value: f32,
        patch: &Patch,
        #[comptime] index: usize,
        schedule: &Schedule,
    ) -> f32 {
        #[comptime]
        match &self.seed {
            ComptimeOption::Some(seed) => {
                let head = bits(seed[0], patch.query.batch * schedule.heads + patch.query.head);
                let draw = bits(mix(head + patch.query_of(index)), patch.key_of(index));
                select(draw < self.chance, 0.0f32, value * self.gain)
            }
            ComptimeOption::None => value,
        }
    }
}
