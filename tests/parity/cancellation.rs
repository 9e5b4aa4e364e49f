//! Functions that Burn composes from steps which cancel or leave a half type's range. Deterministic
//! mode rounds each step, which is the worst that a `sync` or another thread does to a fused chain.

use burn::nn::loss::*;
use burn::tensor::activation;

use crate::support::*;

type Function = fn(Tensor<1>) -> Tensor<1>;

fn binary_cross_entropy(logits: Tensor<1>, label: i32) -> Tensor<1> {
    let device = logits.device();
    let config = BinaryCrossEntropyLossConfig::new().with_weights(Some(vec![2.0, 0.5]));
    config.with_logits(true).init(&device).forward(logits, Tensor::from_ints([label], &device))
}

/// A batch of one row: `x`, and then `rest`.
fn row(x: Tensor<1>, rest: f64) -> Tensor<2> {
    Tensor::cat(vec![x.clone(), x.full_like(rest)], 0).unsqueeze()
}

fn cross_entropy(probability: Tensor<1>, smoothing: Option<f32>) -> Tensor<1> {
    let device = probability.device();
    let config = CrossEntropyLossConfig::new().with_logits(false).with_smoothing(smoothing);
    let loss = config.with_weights(Some(vec![2.0, 0.5])).init(&device);
    loss.forward(row(probability, 0.5), Tensor::from_ints([0], &device))
}

fn l2(x: Tensor<1>) -> Tensor<1> {
    let errors = row(x, 0.0);
    LpLossConfig::l2().forward(errors.clone(), errors.zeros_like(), Reduction::Mean)
}

fn triplet(x: Tensor<1>) -> Tensor<1> {
    let anchor = row(x, 0.0);
    let (positive, negative) = (anchor.zeros_like(), anchor.full_like(64.0));
    TripletMarginLossConfig::new().init().forward(anchor, positive, negative, Reduction::Mean)
}

fn poisson(x: Tensor<1>, config: PoissonNllLossConfig, target: f64) -> Tensor<1> {
    config.init().forward(x.clone(), x.full_like(target), Reduction::Mean)
}

fn gaussian(variance: Tensor<1>) -> Tensor<1> {
    let (input, target) = (variance.full_like(0.007_812_5), variance.zeros_like());
    GaussianNLLLossConfig::new().init().forward(input, target, variance, Reduction::Mean)
}

fn cosine_embedding(x: Tensor<1>) -> Tensor<1> {
    let (similar, input) = (Tensor::from_ints([1], &x.device()), row(x, 1.0));
    CosineEmbeddingLossConfig::new().init().forward(input.clone(), input.ones_like(), similar)
}

fn multi_margin(x: Tensor<1>) -> Tensor<1> {
    let class = Tensor::from_ints([1], &x.device());
    MultiMarginLossConfig::new().init().forward(row(x, 1.0), class, Reduction::Mean)
}

/// Each with a point at which a step in half precision would spoil its value or its slope.
const CASES: &[(&str, Function, f64)] = &[
    ("log_sigmoid", activation::log_sigmoid, 6.0),
    ("BCE with label 1", |x| binary_cross_entropy(x, 1), 6.0),
    ("BCE with label 0", |x| binary_cross_entropy(x, 0), -6.0),
    ("elu", |x| activation::elu(x, 1.0), -0.003),
    ("celu", |x| activation::celu(x, 0.5), -0.003),
    ("selu", activation::selu, -0.003),
    ("tanhshrink", activation::tanhshrink, 0.2),
    ("softsign", activation::softsign, 50.0),
    ("cross-entropy", |x| cross_entropy(x, None), 0.001),
    ("smoothed cross-entropy", |x| cross_entropy(x, Some(0.1)), 0.001),
    ("L2", l2, 300.0),
    ("triplet margin", triplet, 300.0),
    ("Poisson", |x| poisson(x, PoissonNllLossConfig::new().with_log_input(false), 0.0), 0.0),
    ("full Poisson", |x| poisson(x, PoissonNllLossConfig::new().with_full(true), 1000.0), 6.8),
    ("Gaussian", gaussian, 1e-4),
    ("cosine embedding", cosine_embedding, 1.25),
    ("multi-margin", multi_margin, 0.01),
];

fn assert_rounded_once(options: Options) {
    let (device, cpu) = (install(options), Device::flex().autodiff());
    let misses = CASES.iter().filter_map(|(name, function, point)| {
        let point = Array::full(&[1], *point).rounded(format(half()));
        let [actual, expected] = [(&device, half()), (&cpu, DType::F32)].map(|(device, dtype)| {
            let x = upload::<1>(&point, dtype, device).require_grad();
            let y = function(x.clone());
            assert_eq!(y.dtype(), dtype, "{name}");
            let slope = gradient_of(&x, &y.backward());
            [download(y).values[0], slope.values[0]]
        });
        let is_near =
            |at: usize| (actual[at] - expected[at]).abs() <= format(half()).ulp(expected[at]);
        (!is_near(0) || !is_near(1)).then(|| format!("{name}: {actual:?}, not {expected:?}"))
    });
    assert_eq!(misses.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn values_and_slopes_are_rounded_once() {
    isolated(|| assert_rounded_once(Options::default()));
}

#[test]
fn values_and_slopes_are_rounded_once_in_deterministic_mode() {
    isolated(|| assert_rounded_once(Options::default().deterministic(true)));
}
