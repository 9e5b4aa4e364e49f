use bf16_burn::{Ema, LossScaler, clip_global_norm};
use burn::optim::decay::WeightDecayConfig;
use burn::optim::grad_clipping::GradientClippingConfig as Clip;
use burn::optim::momentum::MomentumConfig;
use burn::optim::*;
use cubecl_runtime::memory_management::MemoryScope;

use crate::support::*;

const SHAPE: [usize; 2] = [6, 10];

fn steps(
    optimizer: &mut ModuleOptimizer,
    model: Weights,
    count: u64,
    gradient: impl Fn(u64) -> Array,
) -> Weights {
    (0..count).fold(model, |model, step| {
        let gradients = model.gradients(&gradient(step));
        optimizer.step(1e-3, model, gradients)
    })
}

/// On half weights, the optimizer must end where it does in f32 on the CPU, rounded once.
fn check(name: &str, dtype: DType, optimizer: impl Fn() -> ModuleOptimizer) {
    let start = normal(&SHAPE, 1, dtype);
    let gradient =
        |step| (&normal(&SHAPE, 2, dtype) + normal(&SHAPE, 3 + step, dtype)).rounded(format(dtype));
    let run = |dtype, device: &Device| {
        steps(&mut optimizer(), Weights::new(&start, dtype, device), 40, gradient).host()
    };
    let (actual, expected) = (run(dtype, &device()), run(DType::F32, &Device::flex().autodiff()));
    assert_rounded(&actual, &expected, dtype, name);
    let same = actual
        .values
        .iter()
        .zip(expected.rounded(format(dtype)).values)
        .filter(|(a, b)| *a == b)
        .count();
    assert!(same >= 58 && actual != start, "{name}: only {same} weights are the rounded f32 ones");
}

#[test]
fn the_fused_optimizers_with_all_their_options() {
    let penalty = || Some(WeightDecayConfig::new(0.3));
    let momentum = |nesterov| Some(MomentumConfig::new().with_nesterov(nesterov));
    for dtype in HALVES {
        on_ours(&["optimizer_step", "gradient_norm"], || {
            check("AdamW", dtype, || AdamWConfig::new().with_weight_decay(0.5).init());
            check("cautious AdamW", dtype, || {
                AdamWConfig::new().with_weight_decay(0.5).with_cautious_weight_decay(true).init()
            });
            check("AMSGrad", dtype, || {
                AdamWConfig::new().with_beta_2(0.5).with_amsgrad(true).init()
            });
            check("Adam", dtype, || {
                AdamConfig::new().with_weight_decay(penalty()).with_epsilon(0.1).init()
            });
            check("SGD", dtype, || {
                SgdConfig::new()
                    .with_weight_decay(penalty())
                    .with_gradient_clipping(Some(Clip::Value(0.7)))
                    .init()
            });
            check("momentum", dtype, || SgdConfig::new().with_momentum(momentum(false)).init());
            check("Nesterov", dtype, || {
                SgdConfig::new()
                    .with_momentum(momentum(true))
                    .with_gradient_clipping(Some(Clip::Norm(5.0)))
                    .init()
            });
        });
    }
}

#[test]
fn every_other_optimizer_gets_f32_state_and_master_weights() {
    for dtype in model_dtypes() {
        check("AdaGrad", dtype, || AdaGradConfig::new().init());
        check("RMSProp", dtype, || {
            RmsPropConfig::new()
                .with_centered(true)
                .with_grad_clipping(Some(Clip::Norm(1.0)))
                .init()
        });
        check("Adan", dtype, || AdanConfig::new().init());
        check("Lion", dtype, || LionConfig::new().init());
        check("LAMB", dtype, || LambConfig::new().init());
        check("Adafactor", dtype, || AdafactorConfig::new().init());
    }
}

#[test]
fn muon_multiplies_on_our_kernels() {
    isolated(|| {
        let start = normal(&SHAPE, 1, half()).map(|x| x / 64.0).rounded(format(half()));
        let run = |dtype, device: &Device| {
            &steps(&mut MuonConfig::new().init(), Weights::new(&start, dtype, device), 10, |step| {
                normal(&SHAPE, step, half())
            })
            .host()
                - &start
        };
        let expected = run(DType::F32, &Device::flex().autodiff());
        // The device is strict, so no product can reach Burn's tuner.
        assert!(relative_l2(&run(half(), &device()), &expected) < 0.05);
        let in_f16 = bf16_burn::autocast(FloatDType::F16, || run(half(), &device()));
        assert!(relative_l2(&in_f16, &expected) < 0.05);
        // Each of 20 steps has five rounds of three products.
        assert_eq!(report().ran("matmul"), 300);
        assert!(!cfg!(feature = "fusion") || report().stock.is_empty(), "{}", report());
    });
}

#[test]
fn small_updates_and_small_moments_survive() {
    let adamw = || AdamWConfig::new().with_weight_decay(0.0).with_epsilon(1e-8).init();
    let run = |dtype, count, slope| {
        steps(
            &mut adamw(),
            Weights::new(&Array::full(&SHAPE, 1.0), dtype, &device()),
            count,
            |_| Array::full(&SHAPE, slope),
        )
        .host()
    };
    assert_eq!(run(DType::BF16, 100, 1.0), Array::full(&SHAPE, Format::Bf16.round(0.9)));
    assert_eq!(run(DType::F16, 1, 1e-3), Array::full(&SHAPE, Format::F16.round(0.999)));
}

#[test]
fn a_weight_that_the_user_edits_wins_over_its_master() {
    for optimizer in [SgdConfig::new().init(), LionConfig::new().init()] {
        let (mut optimizer, ones) = (optimizer, |_| Array::full(&SHAPE, 1.0));
        let mut model = steps(&mut optimizer, Weights::new(&ones(0), half(), &device()), 50, ones);
        model.values = model
            .values
            .map(|values| values.detach().slice_fill(0..1, 0.25).detach().require_grad());
        let expected = Array::from_fn(&SHAPE, |at| if at[0] == 0 { 0.2 } else { 0.9 });
        assert_eq!(steps(&mut optimizer, model, 50, ones).host(), expected.rounded(format(half())));
    }
}

#[test]
fn stochastic_rounding_keeps_no_master_and_is_right_on_average() {
    isolated(|| {
        let (device, mut optimizer) = (
            install(Options::default().stochastic_rounding(true)),
            AdamWConfig::new().with_weight_decay(0.0).init(),
        );
        let ones = |_| Array::full(&[100, 100], 1.0);
        let weights =
            steps(&mut optimizer, Weights::new(&ones(0), DType::BF16, &device), 100, ones).host();
        assert!((weights.summed_to(&[1]).values[0] / 1e4 - 0.9).abs() < 1e-3);
        assert!(optimizer.into_bytes().unwrap().len() < 9 * 10_000);
    });
}

#[test]
fn gradients_of_another_module_are_refused_and_not_dropped() {
    let model = Weights::new(&Array::full(&SHAPE, 1.0), half(), &device());
    let with_stray = || {
        let mut gradients = model.gradients(&model.host());
        gradients.register(8.into(), model.values.val().inner());
        gradients
    };
    let messages = [
        panic_of(|| clip_global_norm(with_stray(), &model, 1.0)),
        panic_of(|| LossScaler::guard().unscale(with_stray(), &model)),
    ];
    assert!(messages.iter().all(|message| message.contains("belong to no parameter")));
}

#[test]
fn global_clipping_accumulation_and_the_average_keep_f32_precision() {
    let model = Weights::new(&Array::full(&SHAPE, 1.0), half(), &device());
    let mut accumulator = GradientsAccumulator::new();
    (0..3000)
        .for_each(|_| accumulator.accumulate(&model, model.gradients(&Array::full(&SHAPE, 1.0))));
    let (clipped, norm) = clip_global_norm(accumulator.grads(), &model, 1.0);
    assert_summed(
        &download(norm.unwrap()),
        &Array::full(&[1], 3000.0 * 60f64.sqrt()),
        DType::F32,
        "the norm",
    );
    assert_summed(
        &flattened(&model, Some(&clipped)),
        &Array::full(&[60], 60f64.sqrt().recip()),
        DType::F32,
        "the clipped gradient",
    );
    assert_eq!(
        flattened(&model, Some(&clip_global_norm(model.gradients(&model.host()), &model, 8.0).0))
            .values,
        [1.0; 60]
    );

    let mut ema = Ema::new(&model, 1.0 - 2f32.powi(-13));
    let moved = Weights::new(&Array::full(&SHAPE, 2.0), half(), &device());
    (0..200).for_each(|_| ema.update(&moved));
    let expected = Array::full(&SHAPE, 2.0 - (1.0 - 2f64.powi(-13)).powi(200));
    assert_summed(&ema.averaged_f32(&moved).host(), &expected, DType::F32, "the average");
    assert_eq!(ema.averaged(&moved).host(), expected.rounded(format(half())));
}

#[test]
fn the_loss_scaler_skips_a_bad_step_and_leaves_the_state_untouched() {
    let run = |slopes: &[f32]| {
        let (mut model, mut optimizer) = (
            Weights::new(&Array::full(&SHAPE, 1.0), DType::F16, &device()),
            AdamWConfig::new().with_epsilon(1e-12).init(),
        );
        let mut scaler = LossScaler::dynamic().with_growth_interval(2);
        let mut scales = Vec::new();
        for &slope in slopes {
            let loss = model.values.val().sum().cast(DType::F32) * slope;
            if let Some(gradients) = scaler
                .unscale(GradientsParams::from_grads(scaler.scale(loss).backward(), &model), &model)
            {
                model = optimizer.step(0.125, model, gradients);
            }
            scales.push(scaler.current_scale() / 32_768.0);
        }
        (model.host(), scaler.skipped_steps(), scales)
    };
    // Unscaled, these gradients would be 0 in f16.
    let tiny = 2f32.powi(-26);
    let (clean, spoiled) = (run(&[tiny, tiny, tiny]), run(&[tiny, 4.0, f32::NAN, tiny, tiny]));
    assert_eq!(spoiled, (clean.0.clone(), 2, vec![1.0, 0.5, 0.25, 0.25, 0.5]));
    assert_eq!((clean.0.values[0], clean.1), (0.625, 0));

    let (model, mut guard) =
        (Weights::new(&Array::full(&SHAPE, 1.0), DType::BF16, &device()), LossScaler::guard());
    let passes = [1.0, f64::INFINITY]
        .map(|slope| guard.unscale(model.gradients(&Array::full(&SHAPE, slope)), &model).is_some());
    assert_eq!((passes, guard.current_scale()), ([true, false], 1.0));
    assert!(report().skipped_steps >= 3);
}

/// As a `Learner` on several devices has at the end of an epoch.
#[test]
fn accumulators_of_two_gradients_and_of_one_add_up_in_f32() {
    let model = Weights::new(&Array::full(&[1, 8], 0.0), half(), &device());
    // No half type holds their sum, 2,049.
    let grads = [&[1024.0, 1024.0][..], &[1.0]].map(|values| {
        let mut accumulator = GradientsAccumulator::new();
        for &value in values {
            accumulator.accumulate(&model, model.gradients(&Array::full(&[1, 8], value)));
        }
        (accumulator.grads(), device().inner())
    });
    let mut optimizer = SgdConfig::new().init();
    let model = optimizer.step_multi(1.0, model, MultiGradientsParams { grads: grads.into() });
    let back = model.gradients(&Array::full(&[1, 8], -2048.0));
    assert_eq!(optimizer.step(1.0, model, back).host(), Array::full(&[1, 8], -1.0));
}

/// The tensors in the persistent pool, which must hold no dead ones.
fn persistent() -> u64 {
    device().sync().unwrap();
    let report = client(&device()).memory_report(MemoryScope::CurrentStream);
    let usage = &report.streams[0].pools.persistent.usage;
    assert_eq!(usage.bytes_reserved, usage.bytes_in_use + usage.bytes_padding);
    usage.number_allocs
}

#[test]
fn only_small_state_is_kept_in_the_persistent_pool_whether_fresh_or_loaded() {
    isolated(|| {
        let mut alive = Vec::new();
        // The weights' rows are padded at an odd width, and the state's must be too.
        for (shape, tensors) in [([64, 64], 3), ([64, 67], 3), ([512, 515], 0)] {
            let (before, gradient) = (persistent(), |step| normal(&shape, step, half()));
            let mut fresh = AdamWConfig::new().init();
            let model =
                steps(&mut fresh, Weights::new(&gradient(9), half(), &device()), 2, gradient);
            let mut loaded =
                AdamWConfig::new().init().from_bytes(fresh.into_bytes().unwrap()).unwrap();
            steps(&mut loaded, model, 2, gradient).host();
            assert_eq!(persistent() - before, 2 * tensors, "{shape:?}");
            alive.push([fresh, loaded]);
        }
    });
}

#[test]
#[cfg(feature = "fusion")]
fn a_panic_closes_a_persistent_window() {
    isolated(|| {
        panic_of(|| device().memory_persistent_allocations((), |()| panic!("planted")));
        let _later = full([9, 9], 1.0, half());
        assert_eq!(persistent(), 0);
    });
}
