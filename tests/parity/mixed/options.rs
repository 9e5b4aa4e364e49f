//! `mixed` with the other options, and the warning that leads to it.

use bf16_burn::{Error, LossScaler, ParallelLinear, clip_global_norm};
use bf16_cli::corpus::Corpus;
use bf16_cli::gpt::LanguageModel;
use burn::nn::LinearConfig;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::optim::{AdamWConfig, GradientsParams};

use super::contract::wide;
use crate::support::*;
use crate::training::{SMALLEST, assert_within_two_percent};

#[test]
fn a_combination_that_makes_no_sense_is_refused() {
    let mixed = Options::default().mixed(true);
    for (options, other) in [
        (mixed.clone().autocast(true), "autocast"),
        (mixed.stochastic_rounding(true), "stochastic_rounding"),
    ] {
        let Err(Error::Invalid(reason)) = options.install(gpu()) else {
            panic!("it was installed")
        };
        assert!(reason.contains(other) && reason.contains("mixed"), "{reason}");
    }
}

fn losses(mut model: impl LanguageModel, mut scaler: LossScaler) -> Vec<f32> {
    let (device, corpus) = (&model.devices()[0], Corpus::open(None, 16).unwrap());
    let (function, mut optimizer) =
        (CrossEntropyLossConfig::new().init(device), AdamWConfig::new().init());
    let mut losses = Vec::new();
    for step in 0..40 {
        let (tokens, targets) = corpus.batch(2, 0, step, device);
        let loss = function.forward(model.logits(tokens), targets);
        let gradients = GradientsParams::from_grads(scaler.scale(loss.clone()).backward(), &model);
        let gradients = scaler.unscale(gradients, &model).expect("finite gradients");
        let (gradients, _) = clip_global_norm(gradients, &model, 1.0);
        model = optimizer.step(1e-3, model, gradients);
        losses.push(loss.into_scalar());
    }
    losses
}

#[test]
fn a_gpt_trains_in_bf16_in_f16_with_a_scaler_and_in_fp8() {
    isolated(|| {
        let fp8 = Options::default().fp8(true).fp8_smallest_layer(0);
        let [on_cpu, model] =
            twins(&install_mixed(Options::default()), |device| SMALLEST.init(device));
        let expected = losses(on_cpu, LossScaler::guard());
        for (options, scaler) in [
            (Options::default(), LossScaler::guard()),
            (Options::default().dtype(FloatDType::F16), LossScaler::dynamic()),
            (if on_cuda() { fp8 } else { fp8.gemm_kernel("plain") }, LossScaler::guard()),
        ] {
            let fresh =
                SMALLEST.init(&install_mixed(options)).load_record(model.clone().into_record());
            assert_within_two_percent([expected.clone(), losses(fresh, scaler)]);
        }
        assert!(report().fp8_layers > 0);
    });
}

#[test]
fn in_deterministic_mode_batches_and_shards_change_no_bit() {
    isolated(|| {
        let device = &install_mixed(Options::default().deterministic(true));
        let (model, tokens) =
            (SMALLEST.init(device), Tensor::<1, Int>::arange(0..48, device).reshape([3, 16]));
        let run = |tokens| {
            [
                download(model.logits(Tensor::clone(tokens))),
                download(bf16_burn::full_precision(|| model.logits(Tensor::clone(tokens)))),
            ]
        };
        let (batch, alone) = (run(&tokens), tokens.clone().narrow(0, 2, 1));
        assert_eq!(batch.map(|logits| logits.narrow(0, 32, 16)), run(&alone));

        let (layer, devices) =
            (LinearConfig::new(128, 64).init(device), [device.clone(), device.clone()]);
        let passes = |forward: &dyn Fn(Tensor<2>) -> Tensor<2>, weights: &[Tensor<2>], axis| {
            let x = leaf::<2>(&wide(&[5, 128], 1), DType::F32);
            let y = forward(x.clone());
            let gradients = y.clone().sin().sum().backward();
            let parts = weights.iter().map(|weight| weight.grad(&gradients).unwrap());
            [y.inner(), x.grad(&gradients).unwrap(), Tensor::cat(parts.collect(), axis)]
                .map(Tensor::into_data)
        };
        let whole = passes(&|x| layer.forward(x), &[layer.weight.val()], 0);
        for (axis, cut) in
            [ParallelLinear::by_rows, ParallelLinear::by_columns].into_iter().enumerate()
        {
            let sharded = cut(layer.clone(), &devices).unwrap();
            let weights: Vec<_> = sharded.shards.iter().map(|shard| shard.val()).collect();
            assert_eq!(passes(&|x| sharded.forward(x), &weights, axis), whole);
        }
    });
}

#[test]
fn integers_that_half_tensors_cannot_hold_are_counted_and_warned_of_once() {
    let log = isolated(|| {
        let (device, exact) = (&device(), if half() == DType::BF16 { 256 } else { 2048 });
        let positions = |end| Tensor::<1, Int>::arange(0..end, device);
        download(positions(exact + 1).float());
        download(positions(2 * exact).cast(FloatDType::F32));
        assert_eq!(report().rounded_integers, 0);
        eprintln!("so far they fit");

        download(positions(2 * exact).float());
        eprintln!("one has been read");
        let loaded = Tensor::<1, Int>::from_ints([1, exact + 1, -exact - 3], device);
        download(loaded.float() + Tensor::from_data([2, exact + 1, 4], device));
        assert_eq!(report().rounded_integers, exact as u64 / 2 + 3);
        assert!(report().to_string().contains("integers were rounded"));
    });
    if let Some(log) = log {
        let places = ["so far they fit", "Use bf16_burn::mixed", "one has been read"]
            .map(|line| log.find(line).unwrap());
        assert!(places.is_sorted() && log.matches("precision: ").count() == 1, "{log}");
    }
}
