//! Attention and norms that are written in tensor ops, against the same code on the CPU.

mod attention;
mod deferred;
#[cfg(feature = "fusion")]
mod elementwise;
#[cfg(feature = "fusion")]
mod logits;
mod low_rank;
mod norms;

use std::collections::BTreeMap;

use crate::support::*;

/// Leaves that want gradients, on the device of one run.
pub struct Inputs(Vec<Tensor<1>>, Device);

impl Inputs {
    /// Leaf `index`, or as much of it as `shape` needs.
    fn get<const D: usize>(&self, index: usize, shape: [usize; D]) -> Tensor<D> {
        self.0[index].clone().narrow(0, 0, shape.iter().product()).reshape(shape)
    }
}

/// What the report gained: the patterns that were recognised, and the reasons of near misses.
#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    recognised: Vec<&'static str>,
    near_misses: Vec<&'static str>,
}

fn outcome_of<T>(work: impl FnOnce() -> T) -> (T, Outcome) {
    let counts = || {
        let report = report();
        let mut reasons = BTreeMap::new();
        for (reason, count) in report.near_misses.into_values().flatten() {
            *reasons.entry(reason).or_default() += count;
        }
        [report.recognised, reasons]
    };
    let (before, result, after) = (counts(), work(), counts());
    let [recognised, near_misses] = [0, 1].map(|kind| {
        let gain = |(name, count): (&&'static str, &u64)| {
            vec![*name; (count - before[kind].get(name).unwrap_or(&0)) as usize]
        };
        after[kind].iter().flat_map(gain).collect()
    });
    (result, Outcome { recognised, near_misses })
}

/// The result of `code`, and the gradient of each leaf that it uses.
fn both_passes<const D: usize>(
    device: &Device,
    code: &impl Fn(&Inputs) -> Tensor<D>,
) -> Vec<Array> {
    let dtype = device.settings().float_dtype.into();
    let leaf = |seed| upload(&normal(&[1 << 14], seed, half()), dtype, device).require_grad();
    let inputs = Inputs((1..=5).map(leaf).collect(), device.clone());
    let y = code(&inputs);
    let dy = upload(&normal(&y.dims(), 9, half()), y.dtype(), device);
    let gradients = (y.clone() * dy).sum().backward();
    let of_leaves = inputs.0.iter().filter_map(|leaf| leaf.grad(&gradients)).map(download);
    [download(y)].into_iter().chain(of_leaves).collect()
}

/// Asserts that `code` gives what it does on the CPU, in both passes and with NaN in the same places.
#[track_caller]
fn compare<const D: usize>(error: f64, code: impl Fn(&Inputs) -> Tensor<D>) -> Outcome {
    let expected = both_passes(&Device::flex().autodiff(), &code);
    let (actual, outcome) = outcome_of(|| both_passes(&device(), &code));
    assert_eq!(actual.len(), expected.len(), "the leaves that have a gradient");
    for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
        let [nans, own] = [expected, actual].map(|array| array.map(|x| x.is_nan().into()));
        assert!(nans == own, "result {index} has NaN in other places");
        let [actual, expected] =
            [actual, expected].map(|array| array.map(|x| if x.is_nan() { 0.0 } else { x }));
        let found = relative_l2(&actual, &expected);
        assert!(found < error || actual == expected, "result {index} is off by {found}");
    }
    outcome
}

#[track_caller]
fn assert_recognised<const D: usize>(
    pattern: &'static str,
    error: f64,
    code: impl Fn(&Inputs) -> Tensor<D>,
) {
    assert_eq!(compare(error, code), Outcome { recognised: vec![pattern], ..Default::default() });
}

#[track_caller]
fn assert_near_miss<const D: usize>(reason: &str, error: f64, code: impl Fn(&Inputs) -> Tensor<D>) {
    let outcome = compare(error, code);
    let is_told = matches!(outcome.near_misses[..], [own] if own.contains(reason));
    assert!(is_told && outcome.recognised.is_empty(), "{outcome:?}");
}
