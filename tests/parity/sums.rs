//! Sums, means, running totals and running statistics.

use burn::nn::BatchNormConfig;

use crate::rows::both_passes;
use crate::support::*;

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
        &gradient_of(&x, &gradients),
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
    assert_eq!(
        gradient_of(&x, &backward_with(y, full([4096], 1.0, DType::BF16))).values[0],
        4096.0
    );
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
            gradient_of(&bias, &on_ours(&["broadcast_backward"], || y.sum().backward())),
            Array::full(&[1, 1, 8], 12_288.0)
        );
        let x = Array::from_fn(&[1, 4096], |at| 1000.0 + 4.0 * (at[1] % 2) as f64);
        assert_eq!(download(leaf::<2>(&x, dtype).var_bias(1)).values, [4.0]);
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
