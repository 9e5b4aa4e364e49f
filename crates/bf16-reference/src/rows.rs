//! Functions of the last dimension, and their gradients.

use crate::Array;

fn sum(x: &Array) -> Array {
    x.per_row(|row| row.iter().sum())
}

fn mean(x: &Array) -> Array {
    x.per_row(|row| row.iter().sum::<f64>() / row.len() as f64)
}

pub fn log_softmax(x: &Array) -> Array {
    let shifted = x - x.per_row(|row| row.iter().copied().fold(f64::MIN, f64::max));
    &shifted - sum(&shifted.map(f64::exp)).map(f64::ln)
}

pub fn softmax(x: &Array) -> Array {
    log_softmax(x).map(f64::exp)
}

/// From the output `y`.
pub fn softmax_gradient(y: &Array, dy: &Array) -> Array {
    y * (dy - sum(&(y * dy)))
}

/// From the output `y`.
pub fn log_softmax_gradient(y: &Array, dy: &Array) -> Array {
    dy - &y.map(f64::exp) * sum(dy)
}

/// Layer norm if `centered`, and otherwise RMS norm.
#[derive(Clone, Copy, Debug)]
pub struct Norm {
    pub centered: bool,
    pub epsilon: f64,
}

impl Norm {
    fn center(self, x: &Array) -> Array {
        if self.centered { x - mean(x) } else { x.clone() }
    }

    fn deviation(self, x: &Array) -> Array {
        mean(&self.center(x).map(|x| x * x)).map(|variance| (variance + self.epsilon).sqrt())
    }

    /// Before gamma and beta.
    pub fn normalized(self, x: &Array) -> Array {
        &self.center(x) / self.deviation(x)
    }

    /// Of `x`, gamma and beta.
    pub fn gradients(self, x: &Array, gamma: &Array, dy: &Array) -> [Array; 3] {
        let (normalized, scaled) = (self.normalized(x), dy * gamma);
        let projected = &self.center(&scaled) - &normalized * mean(&(&scaled * &normalized));
        [
            &projected / self.deviation(x),
            (dy * normalized).summed_to(&gamma.shape),
            dy.summed_to(&gamma.shape),
        ]
    }
}

/// The mean loss and its gradient. A target of `None` is padding.
pub fn cross_entropy(
    logits: &Array,
    targets: &[Option<usize>],
    weights: &Array,
    smoothing: f64,
) -> (f64, Array) {
    let total: f64 = targets.iter().flatten().map(|&class| weights.values[class]).sum();
    let shares = Array::from_fn(&logits.shape, |at| match targets[at[0]] {
        Some(class) => {
            let own = if class == at[1] { 1.0 - smoothing } else { 0.0 };
            -(own + smoothing / logits.shape[1] as f64) * weights.values[at[1]] / total
        }
        None => 0.0,
    });
    let y = log_softmax(logits);
    let loss = shares
        .values
        .iter()
        .zip(&y.values)
        .filter(|(share, _)| **share != 0.0)
        .map(|(share, y)| share * y);
    (loss.sum(), log_softmax_gradient(&y, &shares))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Format;
    use crate::compare::assert_gradient;

    #[test]
    fn gradients_are_the_slopes_of_their_functions() {
        let [x, dy] = [1, 2].map(|seed| Array::normal(&[3, 5], seed, Format::F32));
        let gamma = Array::normal(&[5], 3, Format::F32).map(f64::abs);
        let dot = |y: Array| (&y * &dy).values.iter().sum::<f64>();
        assert_gradient(&x, |x| dot(softmax(x)), &softmax_gradient(&softmax(&x), &dy));
        assert_gradient(&x, |x| dot(log_softmax(x)), &log_softmax_gradient(&log_softmax(&x), &dy));
        for centered in [true, false] {
            let norm = Norm { centered, epsilon: 1e-3 };
            let [dx, dgamma, _] = norm.gradients(&x, &gamma, &dy);
            assert_gradient(&x, |x| dot(&norm.normalized(x) * &gamma), &dx);
            assert_gradient(&gamma, |gamma| dot(&norm.normalized(&x) * gamma), &dgamma);
        }
        let loss = |x: &Array| cross_entropy(x, &[Some(4), None, Some(0)], &gamma, 0.1);
        assert_gradient(&x, |x| loss(x).0, &loss(&x).1);
    }
}
