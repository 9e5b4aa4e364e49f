//! Ordinary f32 code that half tensors get wrong, against the same on Burn's CPU backend.

use burn::nn::interpolate::{Interpolate2dConfig, InterpolateMode};
use burn::nn::loss::{BinaryCrossEntropyLossConfig, MseLoss, Reduction};
use burn::nn::pool::{AvgPool1dConfig, AvgPool2dConfig};
use burn::nn::{BatchNormConfig, GroupNormConfig, InstanceNormConfig, LstmConfig};
use burn::tensor::activation::{log_softmax, sigmoid, softmax};
use burn::tensor::module::{adaptive_avg_pool2d, linear};
use burn::tensor::ops::GridSampleOptions;
use burn::tensor::{Distribution, s};

use crate::support::*;
use crate::workloads::dqn;

type Parts = Vec<Array>;
type Case = (&'static str, fn(&Inputs) -> Parts);

/// Makes values that bf16 holds, so that a product of them by 1 is exact.
struct Inputs {
    device: Device,
    are_of_a_linear: bool,
}

impl Inputs {
    fn of<const D: usize>(&self, values: &Array) -> Tensor<D> {
        let x = upload::<D>(&values.rounded(Format::Bf16), DType::F32, &self.device);
        if !self.are_of_a_linear {
            return x;
        }
        let (shape, one) = (x.dims(), Tensor::ones([1, 1], &self.device));
        linear(x.reshape([-1, 1]), one, None).reshape(shape).detach()
    }

    fn uniform<const D: usize>(&self, shape: [usize; D], low: f64, high: f64) -> Tensor<D> {
        let steps = Array::integers(&shape, low.to_bits() ^ high.to_bits() >> 1, 0..1 << 16);
        self.of(&steps.map(|step| low + step / 65_536.0 * (high - low)))
    }

    fn full<const D: usize>(&self, shape: [usize; D], value: f64) -> Tensor<D> {
        self.of(&Array::full(&shape, value))
    }

    fn positions(&self, end: i64) -> Tensor<1> {
        Tensor::<1, Int>::arange(0..end, &self.device).float()
    }

    /// Maps of deviation 1 around `mean`.
    fn maps(&self, mean: f64) -> Tensor<4> {
        self.uniform([size(32, 2), 32, 32, size(32, 4)], mean - 1.73, mean + 1.73)
    }
}

/// A debug build of Burn's CPU backend is slow, as lavapipe is.
fn size(full: usize, small: usize) -> usize {
    if cfg!(debug_assertions) { small } else { full }
}

/// The output, and the gradients of the input and of `weights` under a random pull.
fn passes<const D: usize>(
    x: Tensor<D>,
    f: impl FnOnce(Tensor<D>) -> Tensor<D>,
    weights: &[Tensor<1>],
) -> Parts {
    let x = x.require_grad();
    let y = f(x.clone());
    let pull = upload(&normal(&y.dims(), 99, DType::BF16), DType::F32, &y.device());
    let gradients = (y.clone() * pull).sum().backward();
    let of_weights = weights.iter().map(|weight| gradient_of(weight, &gradients));
    [download(y), gradient_of(&x, &gradients)].into_iter().chain(of_weights).collect()
}

fn batch_norm(inputs: &Inputs) -> Parts {
    let (norm, x) =
        (BatchNormConfig::new(32).with_momentum(0.01).init(&inputs.device), inputs.maps(10.0));
    let mut parts = passes(x.clone(), |x| norm.forward(x), &[norm.gamma.val(), norm.beta.val()]);
    (0..size(300, 20)).for_each(|_| drop(norm.forward(x.clone().narrow(0, 0, 1))));
    parts.extend([&norm.running_mean, &norm.running_var].map(|state| download(state.value_sync())));
    parts.push(download(norm.valid().forward(x.without_autodiff())));
    parts
}

fn group_norm(inputs: &Inputs, mean: f64) -> Parts {
    let norm = GroupNormConfig::new(8, 32).init(&inputs.device);
    let weights = [&norm.gamma, &norm.beta].map(|weight| weight.as_ref().unwrap().val());
    passes(inputs.maps(mean), |x| norm.forward(x), &weights)
}

fn average(inputs: &Inputs, side: usize) -> Parts {
    let pool = AvgPool2dConfig::new([side; 2]).init();
    passes(inputs.uniform([2, size(8, 1), 56, 56], 0.0, 1.0), |x| pool.forward(x), &[])
}

fn adaptive(inputs: &Inputs, side: usize) -> Parts {
    let x = inputs.uniform([2, size(8, 1), 112, 112], 0.0, 1.0);
    passes(x, |x| adaptive_avg_pool2d(x, [side; 2]), &[])
}

fn doubled(x: Tensor<4>, mode: InterpolateMode) -> Parts {
    let resize =
        Interpolate2dConfig::new().with_scale_factor(Some([2.0; 2])).with_mode(mode).init();
    passes(x, |x| resize.forward(x), &[])
}

fn nearest(inputs: &Inputs, side: usize) -> Parts {
    let x = inputs.uniform([1, size(4, 1), size(side, 8), side], 0.0, 1.0);
    doubled(x, InterpolateMode::Nearest)
}

/// A confident classifier that is wrong one time in fifty.
fn bce(inputs: &Inputs, takes_logits: bool) -> Parts {
    let x = inputs.uniform([size(1 << 16, 1 << 10)], -8.0, 8.0);
    let logits = download(x.clone()).values.into_iter().enumerate();
    let labels: Vec<_> = logits.map(|(i, x)| i32::from((x > 0.0) != (i % 50 == 0))).collect();
    let loss = BinaryCrossEntropyLossConfig::new().with_logits(takes_logits).init(&inputs.device);
    let labels = Tensor::from_ints(&labels[..], &inputs.device);
    passes(x, |x| loss.forward(if takes_logits { x } else { sigmoid(x) }, labels), &[])
}

fn noise_schedule(inputs: &Inputs) -> Tensor<1> {
    let betas = inputs.positions(1000) * (0.0199 / 999.0) * inputs.full([1], 1.0) + 1e-4;
    (1f32 - (1f32 - betas).cumprod(0)).sqrt()
}

/// The share of the gap that a target network closes in 1,000 soft updates.
fn soft_target(inputs: &Inputs) -> Tensor<1> {
    let start = inputs.uniform([4096], -0.1, 0.1).without_autodiff();
    let online = start.clone() * 1.2;
    let target = (0..1000).fold(start.clone(), |target, _| target * 0.995 + online.clone() * 0.005);
    1f32 - (target - online.clone()).abs().sum() / (start - online).abs().sum()
}

fn log_ratio(inputs: &Inputs) -> Parts {
    let (logits, tokens) = (inputs.uniform([512, 64], -4.0, 4.0), inputs.positions(512).int() % 64);
    let total = |x| log_softmax(x, 1).gather(1, tokens.clone().unsqueeze_dim(1)).sum();
    vec![download(total(logits.clone()) - total(logits * 1.02))]
}

const CASES: &[Case] = &[
    ("batch norm", batch_norm),
    ("group norm", |inputs| [0.0, 10.0].map(|mean| group_norm(inputs, mean)).concat()),
    ("instance norm", |inputs| {
        let norm = InstanceNormConfig::new(32).init(&inputs.device);
        passes(inputs.maps(10.0), |x| norm.forward(x), &[norm.gamma.clone().unwrap().val()])
    }),
    ("average pool", |inputs| [7, 14, 56].map(|side| average(inputs, side)).concat()),
    ("long pool", |inputs| {
        let square =
            AvgPool2dConfig::new([32, 32]).init().forward(inputs.full([1, 1, 32, 32], 1.0));
        let line =
            AvgPool1dConfig::new(1000).init().forward(inputs.uniform([2, 8, 1000], 0.0, 1.0));
        vec![download(square), download(line)]
    }),
    ("adaptive pool", |inputs| [2, 1].map(|side| adaptive(inputs, side)).concat()),
    ("mean squared error", |inputs| {
        let [x, y] =
            [-1.0, 0.0].map(|low| inputs.uniform([size(1 << 20, 1 << 12)], low, low + 2.0));
        passes(x, |x| MseLoss::new().forward(x, y, Reduction::Mean), &[])
    }),
    ("binary cross-entropy", |inputs| [true, false].map(|logits| bce(inputs, logits)).concat()),
    ("nearest", |inputs| [300, 64, 128, 256, 512].map(|side| nearest(inputs, side)).concat()),
    ("bilinear", |inputs| {
        let shapes = [[1, 4, size(300, 5), 300], [1, 4, 8, 8]];
        shapes
            .map(|shape| doubled(inputs.uniform(shape, 0.0, 1.0), InterpolateMode::Linear))
            .concat()
    }),
    ("bicubic", |inputs| doubled(inputs.uniform([2, 3, 9, 7], 0.0, 1.0), InterpolateMode::Cubic)),
    ("grid sample", |inputs| {
        let (x, grid) = (
            inputs.uniform([1, size(4, 1), 256, 256], 0.0, 1.0),
            inputs.uniform([1, 64, 64, 2], -0.9, 0.9),
        );
        vec![download(x.grid_sample_2d(grid, GridSampleOptions::default()))]
    }),
    ("projected distribution", |inputs| {
        let mass = softmax(inputs.uniform([256, dqn::ATOMS], -2.0, 2.0), 1);
        let (reward, discount) =
            (inputs.uniform([256, 1], -1.0, 1.0), inputs.full([256, 1], 1.0) * 0.99);
        vec![download(dqn::project(mass, reward, discount, dqn::atoms(&inputs.device)))]
    }),
    ("noise schedule", |inputs| vec![download(noise_schedule(inputs).recip())]),
    ("time embedding", |inputs| {
        let steps = inputs.of::<2>(&Array::from_fn(&[1, 64], |at| at[1] as f64));
        let rates = (steps * (-(1e4f64.ln()) / 64.0)).exp();
        vec![download((inputs.positions(1000).unsqueeze_dim(1) * rates).sin())]
    }),
    ("ratio of two policies", log_ratio),
    ("running total", |inputs| vec![download(inputs.uniform([4096], 0.0, 1.0).cumsum(0))]),
];

fn both_ways(device: &Device) -> [Inputs; 2] {
    [false, true].map(|are_of_a_linear| Inputs { device: device.clone(), are_of_a_linear })
}

#[test]
fn f32_code_has_the_results_of_the_cpu() {
    under_mixed(|device| {
        for (name, case) in CASES {
            let expected =
                case(&Inputs { device: Device::flex().autodiff(), are_of_a_linear: false });
            for inputs in both_ways(device) {
                for (index, (actual, expected)) in case(&inputs).iter().zip(&expected).enumerate() {
                    // A seventh of one rounding to bf16.
                    let (error, source) = (relative_l2(actual, expected), inputs.are_of_a_linear);
                    assert!(error < 2.5e-4, "{name} {index} is off by {error} (Linear: {source})");
                }
            }
        }
        assert_eq!(report().fallbacks(), 0);
    });
}

#[track_caller]
fn assert_near(actual: Tensor<1>, expected: f32, allowed: f32) {
    let actual = actual.into_data().as_slice::<f32>().unwrap()[0];
    assert!((actual - expected).abs() <= allowed, "{actual} is not {expected}");
}

fn assert_known_values(inputs: &Inputs) {
    let one = || inputs.full([1], 1.0);
    assert_near((inputs.positions(2048) * one()).cos().slice(s![1001]), -0.3919, 1e-4);
    assert_near(noise_schedule(inputs).slice(s![5]), 0.02997, 1e-5);
    assert_near(soft_target(inputs), 0.9933, 1e-4);
    assert_near((0..1000).fold(one() * 0.0, |sum, _| sum * 0.99 + one()), 99.996, 1e-2);
    let loss = || -log_softmax(inputs.full([16], 0.0), 0).slice(s![0]).detach();
    assert_near((0..1000).fold(one() * 0.0, |sum, _| sum + loss()) / 1000, 2.7726, 1e-3);

    let (found, truth) = (inputs.full([512, 512], 0.75), inputs.full([512, 512], 1.0));
    assert_near(
        (found.clone() * truth.clone()).sum() * 2 / (found.sum() + truth.sum()),
        6.0 / 7.0,
        1e-5,
    );
    let uniform = Tensor::<1>::random([1 << 20], Distribution::Uniform(1e-10, 1.0), &inputs.device);
    assert_near((-(-(uniform * one()).log()).log()).mean(), 0.5772, 0.01);

    let (x, values) = (inputs.full([2, 8], 3.0), inputs.full([8, 1], 0.5));
    assert_near(softmax(x.clone().cast(DType::F32), 1).matmul(values).flatten(0, 1), 0.5, 0.0);
    assert_near((x.cast(DType::F32) * inputs.full([1, 8], 2.0)).flatten(0, 1), 6.0, 0.0);
}

#[test]
fn positions_schedules_averages_and_totals_have_their_known_values() {
    isolated(|| {
        for half in [FloatDType::BF16, FloatDType::F16] {
            both_ways(&install_mixed(Options::default().dtype(half)))
                .iter()
                .for_each(assert_known_values);
        }
    });
}

#[test]
fn a_long_recurrence_is_within_a_few_roundings() {
    under_mixed(|device| {
        let [expected, actual] = twins(device, |device| LstmConfig::new(64, 64, true).init(device))
            .map(|lstm| {
                let inputs = Inputs { device: lstm.devices().remove(0), are_of_a_linear: true };
                let x = inputs.uniform([16, size(256, 24), 64], -1.0, 1.0).require_grad();
                let y = lstm.forward(x.clone(), None).0;
                let gradients = (y.clone() * inputs.uniform(y.dims(), -2.0, 2.0)).sum().backward();
                let gate = [&lstm.cell_gate.input_transform, &lstm.cell_gate.hidden_transform];
                let [input, hidden] =
                    gate.map(|layer| gradient_of(&layer.weight.val(), &gradients));
                [download(y), gradient_of(&x, &gradients), input, hidden]
            });
        for (actual, expected) in actual.iter().zip(&expected) {
            assert!(relative_l2(actual, expected) < 0.01, "{}", relative_l2(actual, expected));
        }
    });
}
