//! The denominator of a softmax, in one pass over the row.

use cubecl::prelude::*;

use super::Team;
use crate::math::exp;

/// A running maximum, and the sum of `exp(x - max)`.
#[derive(CubeType)]
pub(crate) struct Normalizer {
    pub(crate) max: f32,
    pub(crate) sum: f32,
}

#[cube]
impl Normalizer {
    /// The maximum starts finite, so that a share of nothing but -inf adds 0 instead of NaN.
    pub(crate) fn new() -> Normalizer {
        Normalizer { max: comptime![f32::MIN].runtime(), sum: 0.0f32 }
    }

    /// Returns the terms that it added.
    pub(crate) fn absorb(&mut self, values: &Array<f32>, #[comptime] len: usize) -> Array<f32> {
        let mut largest = self.max;
        #[unroll]
        for i in 0..len {
            largest = max(largest, values[i]);
        }
        self.sum *= exp(self.max - largest);
        self.max = largest;
        let mut terms = Array::<f32>::new(len);
        #[unroll]
        for i in 0..len {
            terms[i] = exp(values[i] - self.max);
            self.sum += terms[i];
        }
        terms
    }

    pub(crate) fn of_row(&self, team: &mut Team) -> Normalizer {
        let (max, sum) = team.normalizer(self.max, self.sum);
        Normalizer { max, sum }
    }
}
