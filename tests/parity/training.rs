//! Whole models, unchanged, against the same in f32 on Burn's CPU backend.

#[path = "../../crates/backend-parity/examples/q_network/model.rs"]
mod q_network;

#[path = "../downstream/src/main.rs"]
#[expect(dead_code, reason = "its `main` needs a CUDA card")]
mod downstream;

use bf16_cli::corpus::Corpus;
use bf16_cli::gpt::{GptConfig, LanguageModel};
use burn::nn::loss::CrossEntropyLossConfig;
use burn::optim::{AdamWConfig, GradientsParams};

use crate::support::*;

/// Small enough for lavapipe.
pub const SMALLEST: GptConfig = GptConfig { context: 16, layers: 1, ..GptConfig::TINY };

fn loss_of(model: &impl LanguageModel, [batch, context]: [usize; 2], step: u64) -> Tensor<1> {
    let device = &model.devices()[0];
    let (tokens, targets) = Corpus::open(None, context).unwrap().batch(batch, 0, step, device);
    bf16_burn::cross_entropy_f32(
        &CrossEntropyLossConfig::new().init(device),
        model.logits(tokens),
        targets,
    )
}

/// The trained model, and each step's loss.
pub fn train<M: LanguageModel>(model: M, shape: [usize; 2], steps: u64) -> (M, Vec<f32>) {
    train_at(1e-3, model, shape, steps)
}

/// A rate for models of width 256. At 1e-3 their loss spikes, and two f32 runs whose first weights
/// differ by a rounding end 5% apart; at this rate, 0.03%.
pub const STEADY_RATE: f64 = 3e-4;

pub fn train_at<M: LanguageModel>(
    rate: f64,
    mut model: M,
    shape: [usize; 2],
    steps: u64,
) -> (M, Vec<f32>) {
    let (mut optimizer, mut losses) = (AdamWConfig::new().init(), Vec::new());
    for step in 0..steps {
        let loss = loss_of(&model, shape, step);
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        model = optimizer.step(rate, model, gradients);
        losses.push(loss.into_scalar());
    }
    (model, losses)
}

#[track_caller]
pub fn assert_within_two_percent([expected, actual]: [Vec<f32>; 2]) {
    let [expected_end, end] =
        [&expected, &actual].map(|losses| losses[losses.len() - 20..].iter().sum::<f32>() / 20.0);
    println!("from {}, to {end} against {expected_end}", actual[0]);
    assert!(
        (end / expected_end - 1.0).abs() < 0.02 && end < 0.9 * actual[0],
        "{actual:?} against {expected:?}"
    );
}

fn assert_same_gradients<M: LanguageModel>(device: &Device, build: impl Fn(&Device) -> M) {
    let [expected, actual] = twins(device, build).map(|model| {
        let gradients = (loss_of(&model, [2, 16], 0) * 64.0).backward();
        per_parameter(&model, Some(&GradientsParams::from_grads(gradients, &model)))
    });
    assert_eq!(actual.len(), expected.len(), "parameters with a gradient");
    for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
        let error = relative_l2(actual, expected);
        assert!(
            error < 2.0 * format(half()).ulp(1.0) && actual.values.iter().all(|x| x.is_finite()),
            "{error} in parameter {index}, of shape {:?}",
            actual.shape
        );
    }
}

#[test]
fn gradients_match_with_and_without_checkpointing() {
    for device in [device(), device().gradient_checkpointing()] {
        assert_same_gradients(&device, |device| GptConfig { layers: 2, ..SMALLEST }.init(device));
    }
}

#[test]
fn the_gpt_ends_at_its_f32_loss_with_every_op_ours_and_no_cast() {
    isolated(|| {
        let (config, batch, steps) =
            if on_cuda() { (GptConfig::TINY, 16, 300) } else { (SMALLEST, 2, 40) };
        let models = twins(&device(), |device| config.init(device));
        let casts = report().casts;
        assert_within_two_percent(
            models.map(|model| train(model, [batch, config.context], steps).1),
        );
        let report = report();
        assert_eq!((report.casts, report.fallbacks(), report.repacks), (casts, 0, 0), "{report}");
        assert_eq!(
            report.gemm_kernels.values().sum::<u64>(),
            steps * 3 * (4 * config.layers as u64 + 1),
            "{report}"
        );
        assert!(
            report.autotune.tunings.iter().all(|tuning| tuning.tuner == "bf16-gemm"),
            "{report}"
        );
        drop(full([2], 1.0, half()).cast(DType::F32));
        assert_eq!(bf16_burn::report().casts, casts + 1);
    });
}

#[test]
fn the_q_network_ends_at_its_f32_loss() {
    let steps = if on_cuda() { 400 } else { 120 };
    under_mixed(|device| {
        assert_within_two_percent(
            twins(device, q_network::QNetwork::new).map(|model| model.train(steps)),
        );
        assert!(!cfg!(feature = "fusion") || report().replayed_steps + 5 >= steps, "{}", report());
    });
}

#[test]
fn the_downstream_program_trains() {
    isolated(|| {
        let losses = on_ours(&["linear", "optimizer_step"], || downstream::train(&device()));
        assert!(losses[59] < 0.05 * losses[0], "{losses:?}");
    });
}

#[test]
fn an_f32_model_trains_under_autocast() {
    isolated(|| {
        let device =
            Options::default().autocast(true).strict(true).install(gpu()).unwrap().autodiff();
        assert_eq!(device.settings().float_dtype, FloatDType::F32);
        assert_within_two_percent(
            twins(&device, |device| SMALLEST.init(device)).map(|model| train(model, [2, 16], 30).1),
        );
    });
}

#[test]
#[ignore = "needs a CUDA card"]
fn over_1000_new_lengths_memory_stays_flat_and_tuning_stops() {
    isolated(|| {
        let device = device();
        let mut model = GptConfig { context: 2048, ..SMALLEST }.init(&device);
        let (mut optimizer, mut states) = (AdamWConfig::new().init(), Vec::new());
        for step in 1..=1000 {
            let loss = loss_of(&model, [2, 1049 + step * 619 % 1000], step as u64);
            let gradients = GradientsParams::from_grads(loss.backward(), &model);
            model = optimizer.step(1e-3, model, gradients);
            if [1, 500, 1000].contains(&step) {
                let (tunings, memory) =
                    (report().autotune.tunings, device.memory_pool_usage().unwrap());
                states.push((tunings.len(), (memory.number_allocs, memory.bytes_reserved)));
            }
        }
        println!(
            "tunings, allocations and bytes reserved after 1, 500 and 1,000 steps: {states:?}"
        );
        assert_eq!(states[1].1, states[2].1);
        // A product is tuned again only where its last wave of tiles favours another kernel.
        assert!(states[2].0 < 2 * states[0].0);
    });
}
