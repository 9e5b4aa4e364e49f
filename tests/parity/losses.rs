use bf16_reference::rows;
use burn::nn::loss::{
    CrossEntropyLossConfig, HuberLossConfig, KLDivLossConfig, MseLoss, Reduction,
};

use crate::support::*;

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
            &gradient_of(&x, &backward_with(loss, full([1], 1.0, dtype))),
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
        assert_rounded(&gradient_of(&x, &precise.backward()), &gradient, dtype, "its gradient");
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
        gradient_of(&logits, &loss.backward()).values[7..],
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
