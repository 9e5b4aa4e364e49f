//! The two 8-bit formats, by the table of their values.

use crate::Array;

/// Every finite value that is not negative, in the order of its code.
#[derive(Clone, Debug)]
pub struct Codes(pub Vec<f64>);

impl Codes {
    /// Of `e4m3` or `e5m2`.
    pub fn named(name: &str) -> Self {
        let (count, steps, bias) = if name == "e4m3" { (127, 8, 7) } else { (124, 4, 15) };
        let value = |code: i32| match (code / steps, f64::from(code % steps) / f64::from(steps)) {
            (0, fraction) => fraction * 2f64.powi(1 - bias),
            (exponent, fraction) => (1.0 + fraction) * 2f64.powi(exponent - bias),
        };
        Self((0..count).map(value).collect())
    }

    pub fn largest(&self) -> f64 {
        self.0[self.0.len() - 1]
    }

    /// To nearest, ties to the even code, and saturating.
    pub fn round(&self, value: f64) -> f64 {
        let size = value.abs();
        let above = self.0.partition_point(|&code| code < size).clamp(1, self.0.len() - 1);
        let middle = (self.0[above - 1] + self.0[above]) / 2.0;
        let rises = size > middle || (size == middle && above % 2 == 0);
        if value.is_nan() { value } else { self.0[above - 1 + usize::from(rises)].copysign(value) }
    }

    /// What is left of `matrix` when each `block` of it is scaled to the format and rounded. The
    /// scaling is in f32, as it decides which way an element near a tie goes.
    pub fn quantized(&self, matrix: &Array, block: [usize; 2]) -> Array {
        matrix.zip(&self.scales(matrix, block), |value, scale| {
            self.round((value as f32 * (scale as f32).recip()).into()) * scale
        })
    }

    /// `matrix`, with 0 for each element whose code an error of a few ulps in its scale would change.
    pub fn without_ties(&self, matrix: &Array, block: [usize; 2]) -> Array {
        matrix.zip(&self.scales(matrix, block), |value, scale| {
            let [low, high] = [-1e-6, 1e-6].map(|error| self.round(value / scale * (1.0 + error)));
            if low == high { value } else { 0.0 }
        })
    }

    /// The scale of each element.
    fn scales(&self, matrix: &Array, block: [usize; 2]) -> Array {
        let blocks = [0, 1].map(|dim| matrix.shape[dim].div_ceil(block[dim]));
        let block_of = |at: &[usize]| at[0] / block[0] * blocks[1] + at[1] / block[1];
        let mut scales = vec![f32::MIN_POSITIVE; blocks[0] * blocks[1]];
        for (index, value) in matrix.values.iter().enumerate() {
            let scale = &mut scales[block_of(&[index / matrix.shape[1], index % matrix.shape[1]])];
            *scale = scale.max(value.abs() as f32 / self.largest() as f32);
        }
        Array::from_fn(&matrix.shape, |at| scales[block_of(at)].into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_extremes_and_the_ties_are_those_of_the_specification() {
        let [small, wide] = ["e4m3", "e5m2"].map(Codes::named);
        assert_eq!([small.0[1], small.largest()], [2f64.powi(-9), 448.0]);
        assert_eq!([wide.0[1], wide.largest()], [2f64.powi(-16), 57_344.0]);
        assert_eq!([17.0, 19.0, -1e9, 1e-9].map(|x| small.round(x)), [16.0, 20.0, -448.0, 0.0]);
    }
}
