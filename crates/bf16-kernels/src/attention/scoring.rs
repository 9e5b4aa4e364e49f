//! From a dot product to a score: scale, cap, masks and bias.
//!
//! With a usual scale and no cap, a score is kept as the bare dot product, and the scale goes into
//! the exponent's one multiplication. Masked scores and biases are brought to those units.

use cubecl::prelude::*;

use super::block_mask::{EXACT, PARTIAL};
use super::dropout::Draws;
use super::launch::Launch;
use super::schedule::{Place, Schedule};
use super::score_mod::Evaluator;
use crate::math::{exp2, logistic, minus_infinity};

/// Where a unit's scores of one step lie, and what the masks do to them.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub(super) struct Patch {
    /// The query and the key of its first score.
    pub(super) query: Place,
    pub(super) key: u32,
    /// Whether some of the tile's scores are in the future or past the last key.
    pub(super) is_at_edge: bool,
    /// Of its block, and the bits of its two rows if that has any.
    pub(super) kind: u32,
    pub(super) bits: (u32, u32),
    /// Rows are keys, and columns are queries.
    #[cube(comptime)]
    pub(super) transposed: bool,
}

/// How far score `index` lies from a unit's first, in queries and in keys.
pub(super) fn offsets(index: usize, transposed: bool) -> (u32, u32) {
    let (row, col) = ((index / 2 % 2 * 8) as u32, (index / 4 * 8 + index % 2) as u32);
    if transposed { (col, row) } else { (row, col) }
}

/// That of score `index`, in the word of its row.
fn bit(index: usize) -> u32 {
    1 << (index / 4 * 2 + index % 2)
}

#[cube]
fn is_set(bits: (u32, u32), #[comptime] index: usize) -> bool {
    (if comptime![index / 2 % 2 == 0] { bits.0 } else { bits.1 }) & comptime![bit(index)] != 0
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Style {
    /// Whether a score is the scaled dot product, and not the bare one.
    is_scaled: bool,
    pub(super) is_capped: bool,
    pub(super) is_quiet: bool,
    pub(super) is_masked: bool,
    pub(super) has_bits: bool,
}

#[derive(CubeLaunch, CubeType)]
pub(super) struct Scoring {
    pub(super) scale: f32,
    /// Of a score, to its weight's exponent of 2.
    rate: f32,
    /// Of a bias, to the units of a score.
    unit: f32,
    cap: f32,
    masked_score: f32,
    /// For the exact path, if bits cannot serve it.
    evaluator: ComptimeOption<Evaluator>,
    draws: ComptimeOption<Draws>,
    /// Of the weights that dropout keeps.
    pub(super) gain: f32,
    /// The output of a query that has no weights: 0 or NaN.
    pub(super) blind: f32,
    #[cube(comptime)]
    pub(super) style: Style,
}

impl Launch<'_> {
    pub(super) fn scoring(&self, address_type: AddressType) -> ScoringLaunch {
        let problem = self.problem;
        let evaluated = self.masks.filter(|masks| masks.are_evaluated());
        ScoringLaunch::new(
            problem.scale,
            problem.rate(),
            if problem.scales_scores() { 1.0 } else { problem.scale.recip() },
            problem.softcap.unwrap_or(1.0),
            problem.masked_score,
            evaluated.map(|masks| masks.score_mod.evaluator(self.client, address_type)).into(),
            problem.dropout.as_ref().map(|dropout| dropout.draws(self.sizes.heads)).into(),
            problem.gain(),
            problem.blind(),
            Style {
                is_scaled: problem.scales_scores(),
                is_capped: problem.softcap.is_some(),
                is_quiet: problem.quiet,
                is_masked: self.masks.is_some(),
                has_bits: self.masks.is_some_and(|masks| masks.layout.has_bits),
            },
        )
    }
}

#[cube]
impl Scoring {
    /// Turns `len` dot products into scores, and sets `slopes` to the derivatives of a cap. On the
    /// exact path it returns the bits of the scores that are masked.
    pub(super) fn apply(
        &self,
        scores: &mut Array<f32>,
        slopes: &mut Array<f32>,
        patch: &Patch,
        schedule: &Schedule,
        #[comptime] len: usize,
    ) -> (u32, u32) {
        if comptime![self.style.is_scaled] {
            #[unroll]
            for i in 0..len {
                let (score, slope) = self.capped(scores[i] * self.scale);
                scores[i] = score;
                slopes[i] = slope;
            }
        }
        let mut masked = Array::<u32>::new(2usize);
        masked[0] = patch.bits.0;
        masked[1] = patch.bits.1;
        #[comptime]
        match &self.evaluator {
            ComptimeOption::Some(evaluator) => {
                if comptime![self.style.has_bits] {
                    if patch.kind == PARTIAL {
                        fill(scores, patch.bits, minus_infinity(), len);
                    }
                }
                if patch.kind == EXACT {
                    self.evaluate(evaluator, scores, &mut masked, patch, schedule, len);
                }
            }
            ComptimeOption::None => {
                if comptime![self.style.is_masked] {
                    if patch.kind >= PARTIAL {
                        let exact = self.in_units(self.masked_score);
                        let score = select(patch.kind == EXACT, exact, minus_infinity());
                        fill(scores, patch.bits, score, len);
                    }
                }
            }
        }
        if patch.is_at_edge {
            #[unroll]
            for i in 0..len {
                scores[i] = select(patch.sees(i, schedule), scores[i], minus_infinity());
            }
        }
        (masked[0], masked[1])
    }

    fn capped(&self, scaled: f32) -> (f32, f32) {
        let mut score = scaled;
        let mut slope = 1.0f32;
        if comptime![self.style.is_capped] {
            let twice = scaled * (2.0f32 / self.cap);
            let (up, down) = logistic(twice);
            // Near 0 the difference cancels, so the series of tanh takes over.
            let square = twice * twice;
            let series = scaled * fma(square, -0.083_333_336f32, 1.0f32);
            score = select(square < 0.004f32, series, (up - down) * self.cap);
            slope = 4.0f32 * up * down;
        }
        (score, slope)
    }

    fn evaluate(
        &self,
        evaluator: &Evaluator,
        scores: &mut Array<f32>,
        masked: &mut Array<u32>,
        patch: &Patch,
        schedule: &Schedule,
        #[comptime] len: usize,
    ) {
        masked[0] = 0;
        masked[1] = 0;
        #[unroll]
        for i in 0..len {
            let query = min(patch.query_of(i), schedule.queries - 1);
            let key = min(patch.key_of(i), schedule.keys - 1);
            let (is_masked, bias) = evaluator.at(patch.query.batch, patch.query.head, query, key);
            let term = self.in_units(select(is_masked, self.masked_score, 0.0f32) + bias);
            scores[i] = select(is_masked, 0.0f32, scores[i]) + term;
            masked[comptime![i / 2 % 2]] |= select(is_masked, comptime![bit(i)], 0u32);
        }
    }

    /// What is finite stays so, as a row of such scores still has weights.
    fn in_units(&self, term: f32) -> f32 {
        let scaled = term * self.unit;
        select(scaled < f32::MIN && term >= f32::MIN, f32::MIN, scaled)
    }

    /// The weight of `score` beside one of `shift`, which weighs 1.
    pub(super) fn weight(&self, score: f32, shift: f32) -> f32 {
        // One fma would need `shift * rate`, whose rounding error grows with the scores.
        exp2((score - shift) * self.rate)
    }

    /// Zeroes those of `len` values whose weights dropout takes. The gain is left to the results.
    pub(super) fn drop_out(&self, values: &mut Array<f32>, patch: &Patch, #[comptime] len: usize) {
        #[comptime]
        if let ComptimeOption::Some(draws) = &self.draws {
            draws.apply(values, patch, len);
        }
    }
}

/// Puts `value` in place of those of `len` values whose bits are set.
#[cube]
pub(super) fn fill(values: &mut Array<f32>, bits: (u32, u32), value: f32, #[comptime] len: usize) {
    #[unroll]
    for i in 0..len {
        values[i] = select(is_set(bits, i), value, values[i]);
    }
}
