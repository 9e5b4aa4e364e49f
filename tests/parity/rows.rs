//! Row ops, activations, sums and losses.

use bf16_reference::{activation as exact, rows};
use burn::module::Param;
use burn::nn::loss::{
    CrossEntropyLossConfig, HuberLossConfig, KLDivLossConfig, MseLoss, Reduction,
};
use burn::nn::{
    BatchNormConfig, LayerNormConfig, PositionalEncodingConfig, RmsNormConfig,
    RotaryEncodingConfig, SwiGluConfig,
};
use burn::tensor::activation;

use crate::support::*;

const SHAPE: [usize; 3] = [3, 5, 40];

/// The output and the input's gradient, with the input and the upstream gradient that gave them.
fn both_passes(
    ops: &[&str],
    dtype: DType,
    function: impl Fn(Tensor<3>) -> Tensor<3>,
) -> [Array; 4] {
    let x = normal(&SHAPE, 1, dtype);
    on_ours(ops, || {
        let tensor = leaf::<3>(&x, dtype);
        let y = function(tensor.clone());
        let upstream = normal(&y.dims(), 2, dtype);
        let gradients = backward_with(y.clone(), upload(&upstream, dtype, &device()));
        [download(y), host(&tensor, &gradients), x.clone(), upstream]
    })
}

#[test]
fn softmax_and_log_softmax_along_any_axis() {
    for (dtype, dim) in HALVES.into_iter().zip([2, 1]) {
        let along = |arrays: [Array; 4]| arrays.map(|array| array.swap_dims(dim, 2));
        let [y, dx, x, dy] = along(both_passes(&["softmax", "softmax_backward"], dtype, |x| {
            activation::softmax(x, dim)
        }));
        assert_rounded(&y, &rows::softmax(&x), dtype, "softmax");
        assert_summed(&dx, &rows::softmax_gradient(&y, &dy), dtype, "its gradient");
        let [y, dx, x, dy] =
            along(both_passes(&["log_softmax"], dtype, |x| activation::log_softmax(x, dim)));
        assert_rounded(&y, &rows::log_softmax(&x), dtype, "log_softmax");
        assert_summed(&dx, &rows::log_softmax_gradient(&y, &dy), dtype, "its gradient");
    }
    let [y, _, x, _] = both_passes(&["softmax"], half(), |x| activation::softmin(x, 2));
    assert_rounded(&y, &rows::softmax(&x.map(|x| -x)), half(), "softmin");
}

#[test]
fn the_norm_modules_and_their_parameter_gradients() {
    for (dtype, centered, biased) in [
        (DType::BF16, true, true),
        (DType::F16, true, false),
        (DType::BF16, false, false),
        (DType::F16, false, false),
    ] {
        let (x, dy, [gamma, beta]) = (
            normal(&SHAPE, 1, dtype),
            normal(&SHAPE, 2, dtype),
            [3, 4].map(|seed| normal(&[40], seed, dtype)),
        );
        let (input, parameters) = (
            leaf::<3>(&x, dtype),
            [&gamma, &beta].map(|array| Param::from_tensor(leaf::<1>(array, dtype))),
        );
        let (mut layer, mut rms) =
            (LayerNormConfig::new(40).init(&device()), RmsNormConfig::new(40).init(&device()));
        (layer.gamma, layer.beta, rms.gamma) =
            (parameters[0].clone(), biased.then(|| parameters[1].clone()), parameters[0].clone());
        let y = match centered {
            true => on_ours(&["layer_norm"], || layer.forward(input.clone())),
            false => on_ours(&["rms_norm"], || rms.forward(input.clone())),
        };
        let norm = rows::Norm { centered, epsilon: 1e-5 };
        assert_rounded(
            &download(y.clone()),
            &(&(&norm.normalized(&x) * &gamma) + beta.map(|b| b * f64::from(biased))),
            dtype,
            "the norm",
        );
        let (gradients, expected) =
            (backward_with(y, upload(&dy, dtype, &device())), norm.gradients(&x, &gamma, &dy));
        assert_summed(&host(&input, &gradients), &expected[0], dtype, "dX");
        for (parameter, expected) in
            parameters.iter().zip(&expected[1..]).take(1 + usize::from(biased))
        {
            assert_summed(
                &host(&parameter.val(), &gradients),
                expected,
                dtype,
                "a parameter's gradient",
            );
        }
    }
}

#[test]
fn layer_norm_keeps_its_statistics_in_f32() {
    let x = Array::from_fn(&[1, 1024], |at| 1000.0 + 4.0 * (at[1] % 2) as f64);
    let y = burn::tensor::module::layer_norm(
        leaf::<2>(&x, DType::BF16),
        full([1024], 1.0, DType::BF16),
        None,
        1e-5,
    );
    assert_eq!(download(y), x.map(|x| (x - 1002.0) / 2.0));
}

#[test]
fn activations_have_their_own_derivatives() {
    type Function = fn(Tensor<3>) -> Tensor<3>;
    let all: [(&str, Function, exact::Activation); 5] = [
        ("relu", activation::relu, exact::relu),
        ("gelu", activation::gelu, exact::gelu),
        ("gelu_tanh", activation::gelu_approximate, exact::gelu_tanh),
        ("silu", activation::silu, exact::silu),
        ("sigmoid", activation::sigmoid, exact::sigmoid),
    ];
    let check = |ops: &[&str], dtype, function, exact: exact::Activation| {
        let [y, dx, x, dy] = both_passes(ops, dtype, function);
        assert_rounded(&y, &x.map(|x| exact(x).0), dtype, &format!("{ops:?}"));
        assert_rounded(
            &dx,
            &(&dy * x.map(|x| exact(x).1)),
            dtype,
            &format!("the gradient of {ops:?}"),
        );
    };
    for (op, function, exact) in all {
        HALVES
            .into_iter()
            .for_each(|dtype| check(&[op, "activation_backward"], dtype, function, exact));
    }
}

#[test]
fn swiglu_rounds_its_product_once() {
    let module = SwiGluConfig::new(40, 24).init(&device());
    let [y, _, x, _] = both_passes(&["swiglu"], half(), |x| module.forward(x));
    let [gate, value] = [&module.linear_inner, &module.linear_outer]
        .map(|linear| download(linear.forward(leaf::<3>(&x, half()))));
    assert_rounded(&y, &(&gate.map(|x| exact::silu(x).0) * value), half(), "SwiGLU");
}

#[test]
fn sums_means_and_their_gradients() {
    for dtype in HALVES {
        let [y, dx, x, dy] = both_passes(&["sum"], dtype, |x| x.sum_dims(&[0, 2]));
        assert_summed(&y, &x.summed_to(&[1, 5, 1]), dtype, "the sum");
        assert_eq!(y.shape, dy.shape);
        let [y, ..] = both_passes(&["mean", "mean_backward"], dtype, |x| x.mean_dim(1));
        assert_summed(&y, &x.summed_to(&[3, 1, 40]).map(|sum| sum / 5.0), dtype, "the mean");
        assert_eq!(dx, &x.map(|_| 0.0) + dy);
    }
}

#[test]
fn a_mean_of_more_terms_than_f16_can_count() {
    let x = full([100_000], 3.0, DType::F16);
    assert_eq!(download(x.clone().mean()).values, [3.0]);
    let gradients = backward_with(x.clone().mean(), full([1], 1000.0, DType::F16));
    assert_rounded(
        &host(&x, &gradients),
        &Array::full(&[100_000], 0.01),
        DType::F16,
        "the gradient",
    );
}

#[test]
fn running_totals_do_not_stall() {
    let x = full([4096], 1.0, DType::BF16);
    let y = on_ours(&["cumsum"], || x.clone().cumsum(0));
    assert_eq!(download(y.clone()), Array::new(&[4096], 1..=4096).rounded(Format::Bf16));
    assert_eq!(host(&x, &backward_with(y, full([4096], 1.0, DType::BF16))).values[0], 4096.0);
    let step = 1.0 + format(half()).ulp(1.0);
    assert_rounded(
        &download(full([300], step, half()).cumprod(0)),
        &Array::new(&[300], (1..=300).map(|n| step.powi(n))),
        half(),
        "cumprod",
    );
}

#[test]
fn the_gradient_of_a_broadcast_and_the_variance_sum_in_f32() {
    for dtype in model_dtypes() {
        let bias = full([1, 1, 8], 0.0, dtype);
        let y = full([3, 4096, 8], 1.0, dtype) + bias.clone();
        assert_eq!(
            host(&bias, &on_ours(&["broadcast_backward"], || y.sum().backward())),
            Array::full(&[1, 1, 8], 12_288.0)
        );
        let x = Array::from_fn(&[1, 4096], |at| 1000.0 + 4.0 * (at[1] % 2) as f64);
        assert_eq!(download(leaf::<2>(&x, dtype).var_bias(1)).values, [4.0]);
    }
}

#[test]
fn cross_entropy_with_padding_weights_and_smoothing() {
    for dtype in HALVES {
        let (logits, classes) =
            (normal(&[9, 12], 1, dtype), Array::new(&[9], [3, 0, 11, 7, 7, 1, 0, 5, 2]));
        let weights =
            normal(&[12], 2, DType::BF16).map(|weight| weight.abs() + 0.5).rounded(Format::Bf16);
        let config = CrossEntropyLossConfig::new()
            .with_pad_tokens(Some(vec![0, 5]))
            .with_weights(Some(weights.to_f32()))
            .with_smoothing(Some(0.25));
        let targets: Vec<_> = classes
            .values
            .iter()
            .map(|&class| Some(class as usize).filter(|class| ![0, 5].contains(class)))
            .collect();
        let (mean, gradient) = rows::cross_entropy(&logits, &targets, &weights, 0.25);

        let (function, x) = (config.init(&device()), leaf::<2>(&logits, dtype));
        let loss = on_ours(&["cross_entropy"], || {
            function.forward(x.clone(), indices(&classes, &device()))
        });
        assert_rounded(&download(loss.clone()), &Array::full(&[1], mean), dtype, "the loss");
        assert_rounded(
            &host(&x, &backward_with(loss, full([1], 1.0, dtype))),
            &gradient,
            dtype,
            "the gradient",
        );
        assert_eq!(download(x.clone()), logits);
        let precise =
            bf16_burn::cross_entropy_f32(&function, x.clone(), indices(&classes, &device()));
        assert_summed(
            &download(precise.clone()),
            &Array::full(&[1], mean),
            DType::F32,
            "the f32 loss",
        );
        assert_rounded(&host(&x, &precise.backward()), &gradient, dtype, "its gradient");
    }
}

#[test]
fn cross_entropy_neither_overflows_nor_counts_padding() {
    let function = CrossEntropyLossConfig::new().with_pad_tokens(Some(vec![0])).init(&device());
    let loss =
        function.forward(full([2, 131_072], 0.0, DType::F16), Tensor::from_ints([1, 2], &device()));
    assert!((download(loss).values[0] - 11.78).abs() < 0.01);
    let logits = full([4, 4], 0.0, half());
    let loss = function.forward(logits.clone(), Tensor::from_ints([1, 2, 0, 0], &device()));
    assert_rounded(&download(loss.clone()), &Array::full(&[1], 4f64.ln()), half(), "the loss");
    assert_eq!(
        host(&logits, &loss.backward()).values[7..],
        [0.125, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]
    );
}

#[test]
fn the_regression_losses_sum_in_f32() {
    for dtype in model_dtypes() {
        // One square overflows f16, and their mean does not.
        let errors = Array::from_fn(&[64, 1024], |at| if at == [0, 0] { 512.0 } else { 1.0 });
        let (x, zeros) = (leaf::<2>(&errors, dtype), full([64, 1024], 0.0, dtype));
        let mean =
            |each: fn(f64) -> f64| errors.map(|error| each(error) / 65_536.0).summed_to(&[1]);
        assert_rounded(
            &download(MseLoss::new().forward(x.clone(), zeros.clone(), Reduction::Mean)),
            &mean(|e| e * e),
            dtype,
            "MSE",
        );
        let huber = HuberLossConfig::new(1000.0).init().forward(x.clone(), zeros, Reduction::Mean);
        assert_rounded(&download(huber), &mean(|e| e * e / 2.0), dtype, "Huber");
        let divergence =
            KLDivLossConfig::new().init().forward(-x.clone(), x.ones_like(), Reduction::Mean);
        assert_rounded(&download(divergence), &mean(|e| e), dtype, "KL");
    }
}

#[test]
fn position_tables_are_right_at_position_2047() {
    let angle = |pair: usize| 2047.0 * 1e4f64.powf(-(pair as f64) / 32.0);
    let close = |actual: Array, expected: Array| {
        assert!((&actual - expected).values.iter().all(|miss| miss.abs() < 0.01), "{actual:?}")
    };
    let x = Array::from_fn(&[1, 1, 64], |at| f64::from(at[2] % 2 == 0));
    let turned = on_ours(&["rotary"], || {
        RotaryEncodingConfig::new(2048, 64).init(&device()).apply(leaf::<3>(&x, half()), 2047)
    });
    close(
        download(turned),
        Array::from_fn(&[1, 1, 64], |at| {
            if at[2] % 2 == 0 { angle(at[2] / 2).cos() } else { angle(at[2] / 2).sin() }
        }),
    );
    let waves =
        PositionalEncodingConfig::new(64).init(&device()).forward(full([1, 2048, 64], 0.0, half()));
    close(
        download(waves).narrow(1, 2047, 1),
        Array::from_fn(&[1, 1, 64], |at| {
            if at[2] % 2 == 0 { angle(at[2] / 2).sin() } else { angle(at[2] / 2).cos() }
        }),
    );
}

#[test]
fn rotary_encoding_matches_burns_own_in_both_passes() {
    let [x, dy] = [1, 2].map(|seed| normal(&[2, 9, 3, 16], seed, half()));
    let [expected, actual] =
        [(Device::flex().autodiff(), DType::F32), (device(), half())].map(|(device, dtype)| {
            let tensor = upload::<4>(&x, dtype, &device).require_grad();
            let y = RotaryEncodingConfig::new(20, 16)
                .init(&device)
                .apply(tensor.clone().swap_dims(1, 2), 5)
                .swap_dims(1, 2);
            [
                download(y.clone()),
                host(&tensor, &(y * upload(&dy, dtype, &device)).sum().backward()),
            ]
        });
    for (actual, expected) in actual.iter().zip(&expected) {
        Tolerance::roundings(format(half()), 2).assert(actual, expected, "rotary encoding");
    }
}

#[test]
fn batch_norm_keeps_moving_its_running_statistics() {
    let norm = BatchNormConfig::new(2).with_momentum(1e-4).init(&device());
    let x = Array::from_fn(&[8, 2, 4], |at| 3.0 * (at[0] % 2) as f64);
    for _ in 0..20 {
        assert_eq!(norm.forward(leaf::<3>(&x, half())).dtype(), half());
    }
    let variance = download(norm.running_var.value_sync()).values[0];
    assert!((1.0024..1.0027).contains(&variance), "{variance}");
}
