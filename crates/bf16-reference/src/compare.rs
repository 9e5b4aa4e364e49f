use crate::{Array, Format};

/// How far a result may lie from its f64 reference: as a whole, and in each element.
#[derive(Clone, Copy, Debug)]
pub struct Tolerance {
    format: Format,
    l2: f64,
    ulps: f64,
    /// The error each element may add, as a share of the largest magnitude in its row.
    of_row: f64,
    /// The same, of the largest magnitude in the result.
    of_all: f64,
}

impl Tolerance {
    /// A few f32 operations and one rounding: the row kernels, activations and losses.
    pub fn one_rounding(format: Format) -> Self {
        let (l2, ulps) = match format {
            Format::Bf16 => (2e-3, 1.0),
            Format::F16 => (3e-4, 1.0),
            Format::F32 => (1e-5, 8.0),
        };
        Self { format, l2, ulps, of_row: 2f64.powi(-20), of_all: 0.0 }
    }

    /// A long f32 sum and one rounding. The sum's error follows its terms, not its result.
    pub fn long_sum(format: Format) -> Self {
        let l2 = Self::one_rounding(format).l2.max(3e-5);
        Self { l2, of_all: 2f64.powi(-14), ..Self::one_rounding(format) }
    }

    /// A chain of operations whose `count` intermediate results are rounded to `format`.
    pub fn roundings(format: Format, count: u32) -> Self {
        let one = Self::one_rounding(format);
        let count = f64::from(count);
        Self { l2: one.l2 * count.sqrt(), of_all: count * format.ulp(1.0) / 2.0, ..one }
    }

    /// Says how `actual` misses `expected`, if it does. NaN and infinities must match.
    pub fn check(&self, actual: &Array, expected: &Array) -> Result<(), String> {
        if actual.shape != expected.shape {
            return Err(format!("shape {:?}, expected {:?}", actual.shape, expected.shape));
        }
        let rounded = expected.rounded(self.format);
        let width = expected.shape.last().map_or(1, |&width| width.max(1));
        let overall = largest(&expected.values) * self.of_all;
        for (row, wanted) in expected.values.chunks(width).enumerate() {
            let slack = largest(wanted) * self.of_row + overall;
            for (col, &want) in wanted.iter().enumerate() {
                let (got, nearest) =
                    (actual.values[row * width + col], rounded.values[row * width + col]);
                let exact = got == nearest || (got.is_nan() && want.is_nan());
                let close = want.is_finite()
                    && (got - want).abs() <= self.ulps * self.format.ulp(want) + slack;
                if !exact && !close {
                    return Err(format!("row {row}, column {col} is {got:e}, expected {want:e}"));
                }
            }
        }
        // The correctly rounded reference itself can miss the bound, and in a small result a
        // single sum that falls near a tie can exceed it.
        let near_tie = if expected.values.len() < 256 { self.format.ulp(1.0) / 2.0 } else { 0.0 };
        let bound = self.l2.max(1.2 * finite_l2(&rounded, expected)).max(near_tie);
        match finite_l2(actual, expected) {
            error if error <= bound => Ok(()),
            error => Err(format!("relative L2 error {error:.3e} exceeds {bound:.3e}")),
        }
    }

    #[track_caller]
    pub fn assert(&self, actual: &Array, expected: &Array, what: &str) {
        if let Err(miss) = self.check(actual, expected) {
            panic!("{what}: {miss}");
        }
    }
}

fn largest(values: &[f64]) -> f64 {
    values.iter().filter(|value| value.is_finite()).fold(0.0, |most, value| value.abs().max(most))
}

/// NaN, which no bound admits, if the sizes differ or an element is not finite.
pub fn relative_l2(actual: &Array, expected: &Array) -> f64 {
    let finite = actual.values.iter().chain(&expected.values).all(|value| value.is_finite());
    let comparable = finite && actual.values.len() == expected.values.len();
    if comparable { finite_l2(actual, expected) } else { f64::NAN }
}

/// Over the elements that are finite in both.
fn finite_l2(actual: &Array, expected: &Array) -> f64 {
    let pairs = actual.values.iter().zip(&expected.values);
    let finite = pairs.filter(|(got, want)| got.is_finite() && want.is_finite());
    let (error, norm) = finite.fold((0.0, 0.0), |(error, norm), (got, want)| {
        (error + (got - want).powi(2), norm + want * want)
    });
    if error == 0.0 { 0.0 } else { (error / norm).sqrt() }
}

/// Says how `actual` has over twice the error of `peer`, a usual half-precision result, as a whole
/// or in its worst element. Where the peer happens to be exact, one rounding is allowed.
pub fn within_twice(
    actual: &Array,
    peer: &Array,
    expected: &Array,
    format: Format,
) -> Result<(), String> {
    if actual.shape != expected.shape || actual.values.iter().any(|value| !value.is_finite()) {
        return Err(format!("shape {:?}, or a value that is not finite", actual.shape));
    }
    let errors = |x: &Array| {
        let misses = (x - expected).values;
        [
            (misses.iter().map(|miss| miss * miss).sum::<f64>() / misses.len().max(1) as f64)
                .sqrt(),
            largest(&misses),
        ]
    };
    let (ours, theirs, ulp) = (errors(actual), errors(peer), format.ulp(largest(&expected.values)));
    let few = if expected.values.len() < 256 { ulp / 2.0 } else { 0.0 };
    let close = ours[0] <= 2.0 * theirs[0] + few + 1e-5 && ours[1] <= 2.0 * theirs[1] + ulp + 1e-5;
    close
        .then_some(())
        .ok_or_else(|| format!("RMS and worst errors are {ours:?}, and the peer's {theirs:?}"))
}

#[cfg(test)]
pub(crate) fn assert_gradient(x: &Array, loss: impl Fn(&Array) -> f64, gradient: &Array) {
    let slopes = Array::from_fn(&x.shape, |at| {
        let nudged = |step| {
            let mut nudged = x.clone();
            nudged.values[x.index(at)] += step;
            loss(&nudged)
        };
        (nudged(1e-6) - nudged(-1e-6)) / 2e-6
    });
    assert!(relative_l2(gradient, &slopes) < 1e-7);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepts_one_rounding_and_refuses_each_kind_of_miss() {
        let expected = Array::normal(&[32, 32], 1, Format::F32);
        let rounded = expected.rounded(Format::Bf16);
        let check = |actual: &Array| Tolerance::long_sum(Format::Bf16).check(actual, &expected);
        assert_eq!(check(&rounded), Ok(()));

        for wrong in [f64::NAN, f64::INFINITY, rounded.values[40] + 0.05] {
            let mut actual = rounded.clone();
            actual.values[40] = wrong;
            assert!(check(&actual).unwrap_err().starts_with("row 1, column 8"));
            assert_eq!(relative_l2(&actual, &expected).is_nan(), !wrong.is_finite());
        }
        let truncated = expected.map(|x| (x / Format::Bf16.ulp(x)).trunc() * Format::Bf16.ulp(x));
        assert!(check(&truncated).unwrap_err().starts_with("relative L2"));
        assert!(check(&rounded.reshaped(&[1024])).unwrap_err().starts_with("shape"));
    }
}
