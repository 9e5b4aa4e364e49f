//! Attention with its full matrix of scores.

use crate::gemm::matmul;
use crate::{Array, Format};

/// Masks, bias and dropout are broadcast to the scores.
#[derive(Clone, Debug, Default)]
pub struct Attention {
    pub scale: Option<f64>,
    pub causal: bool,
    pub softcap: Option<f64>,
    /// Anything but 0 masks a score.
    pub masks: Vec<Array>,
    /// Minus infinity if `None`.
    pub masked_score: Option<f64>,
    pub bias: Option<Array>,
    pub quiet: bool,
    /// The factor of each weight.
    pub dropout: Option<Array>,
    /// Rounds where a fused kernel such as PyTorch's must: the weights, their gradients and every
    /// result. The error that this causes is the yardstick of the contract.
    pub rounding: Option<Format>,
}

impl Attention {
    /// The output, then the gradients of `q`, `k`, `v` and of the scores.
    pub fn run(&self, [q, k, v]: [&Array; 3], gradient: &Array) -> [Array; 5] {
        let round = |x: Array| self.rounding.map_or(x.clone(), |format| x.rounded(format));
        let group = q.shape[1] / k.shape[1];
        let heads: Vec<_> = (0..q.shape[1]).map(|head| head / group).collect();
        let (all_k, all_v) = (k.select(1, &heads), v.select(1, &heads));
        let scale = self.scale.unwrap_or((q.shape[3] as f64).sqrt().recip());

        let (scores, slopes) = self.scores(matmul(q, &all_k.transposed()).map(|dot| dot * scale));
        let floor = if self.quiet { 0.0 } else { f64::MIN };
        let max = scores.per_row(|row| row.iter().copied().fold(floor, f64::max));
        let powers = (&scores - &max).map(f64::exp);
        let sums = powers
            .per_row(|row| row.iter().sum())
            .zip(&max, |sum, max| sum + if self.quiet { (-max).exp() } else { 0.0 });
        let weights = powers.zip(&sums, |power, sum| if sum == 0.0 { 0.0 } else { power / sum });
        let dropped = |x: &Array| self.dropout.as_ref().map_or(x.clone(), |factors| x * factors);

        let used = round(dropped(&weights));
        let output = round(matmul(&used, &all_v));
        let dots = (&output * gradient).summed_to(&[&q.shape[..3], &[1]].concat());
        let of_scores = &weights * (&dropped(&matmul(gradient, &all_v.transposed())) - dots);
        let of_dots = round(&of_scores * slopes).map(|x| x * scale);
        let per_key_head = |x: Array, like: &Array| {
            let [batch, heads, keys, dimension] = like.shape[..] else { panic!("rank 4") };
            let grouped = x.reshaped(&[batch, heads, group, keys * dimension]);
            round(grouped.summed_to(&[batch, heads, 1, keys * dimension]).reshaped(&like.shape))
        };
        let dk = per_key_head(matmul(&of_dots.transposed(), q), k);
        let dv = per_key_head(matmul(&used.transposed(), gradient), v);
        [output, round(matmul(&of_dots, &all_k)), dk, dv, of_scores]
    }

    /// The scores, and their derivatives.
    fn scores(&self, scaled: Array) -> (Array, Array) {
        let (queries, keys) = (scaled.shape[2], scaled.shape[3]);
        let masked = |at: &[usize]| self.masks.iter().any(|mask| mask.at(at) != 0.0);
        let capped =
            self.softcap.map_or(scaled.clone(), |cap| scaled.map(|x| cap * (x / cap).tanh()));
        let scores = Array::from_fn(&scaled.shape, |at| {
            let score = if masked(at) {
                self.masked_score.unwrap_or(f64::NEG_INFINITY)
            } else {
                capped.at(at)
            };
            let future = self.causal && at[3] + queries > at[2] + keys;
            if future {
                f64::NEG_INFINITY
            } else {
                score + self.bias.as_ref().map_or(0.0, |bias| bias.at(at))
            }
        });
        let slope =
            |at: &[usize]| self.softcap.map_or(1.0, |cap| 1.0 - (capped.at(at) / cap).powi(2));
        (scores, Array::from_fn(&scaled.shape, |at| if masked(at) { 0.0 } else { slope(at) }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compare::assert_gradient;

    #[test]
    fn gradients_are_the_slopes_of_the_output() {
        let normal = |shape: &[usize], seed| Array::normal(shape, seed, Format::F32);
        let inputs = [normal(&[1, 2, 3, 2], 1), normal(&[1, 1, 4, 2], 2), normal(&[1, 1, 4, 3], 3)];
        let (gradient, masks) =
            (normal(&[1, 2, 3, 3], 4), vec![Array::new(&[1, 1, 1, 4], [0, 1, 0, 0])]);
        let dropout = Some(Array::integers(&[1, 2, 3, 4], 5, 0..3));
        let attention = Attention {
            causal: true,
            softcap: Some(2.0),
            masks,
            quiet: true,
            dropout,
            ..Default::default()
        };
        let results = attention.run(inputs.each_ref(), &gradient);
        for index in 0..3 {
            let loss = |x: &Array| {
                let mut changed = inputs.each_ref();
                changed[index] = x;
                (&attention.run(changed, &gradient)[0] * &gradient).values.iter().sum()
            };
            assert_gradient(&inputs[index], loss, &results[index + 1]);
        }
    }
}
