//! Each function returns its value and its derivative.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, TAU};

pub type Activation = fn(f64) -> (f64, f64);

pub fn gelu(x: f64) -> (f64, f64) {
    let cumulative = libm::erfc(-x * FRAC_1_SQRT_2) / 2.0;
    (x * cumulative, cumulative + x * (-x * x / 2.0).exp() / TAU.sqrt())
}

/// Written with the sigmoid, as `1 + tanh` cancels in the tail even in f64.
pub fn gelu_tanh(x: f64) -> (f64, f64) {
    let factor = 2.0 * FRAC_2_PI.sqrt();
    let (gate, slope) = sigmoid(factor * (x + 0.044715 * x.powi(3)));
    (x * gate, gate + x * slope * factor * (1.0 + 3.0 * 0.044715 * x * x))
}

pub fn silu(x: f64) -> (f64, f64) {
    let (gate, slope) = sigmoid(x);
    (x * gate, gate + x * slope)
}

pub fn sigmoid(x: f64) -> (f64, f64) {
    let logistic = |x: f64| 1.0 / (1.0 + (-x).exp());
    (logistic(x), logistic(x) * logistic(-x))
}

pub fn relu(x: f64) -> (f64, f64) {
    if x <= 0.0 { (0.0, 0.0) } else { (x, 1.0) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_the_known_ones_and_derivatives_are_their_slopes() {
        let known: [(Activation, f64); 4] = [
            (gelu, 0.841_344_746),
            (gelu_tanh, 0.841_191_991),
            (silu, 0.731_058_579),
            (sigmoid, 0.731_058_579),
        ];
        for (function, at_one) in known {
            assert!((function(1.0).0 - at_one).abs() < 1e-9);
            for x in [-3.0, -0.7, 0.0, 2.0] {
                let slope = (function(x + 1e-6).0 - function(x - 1e-6).0) / 2e-6;
                assert!((function(x).1 - slope).abs() < 1e-8);
            }
        }
    }
}
