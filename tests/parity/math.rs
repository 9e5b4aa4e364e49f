//! Burn's elementwise functions.

use crate::support::*;

#[test]
#[ignore = "needs a device with bf16 arithmetic"]
fn every_bf16_input_is_within_one_ulp() {
    type Function = (&'static str, fn(Tensor<1>) -> Tensor<1>, fn(f64) -> f64);
    // As in PyTorch, a NaN wins a comparison.
    fn or_nan(x: f64, result: f64) -> f64 {
        if x.is_nan() { x } else { result }
    }
    let functions: [Function; 17] = [
        ("sqrt", Tensor::sqrt, f64::sqrt),
        ("rsqrt", |x| x.powf_scalar(-0.5), |x| x.powf(-0.5)),
        ("recip", Tensor::recip, f64::recip),
        ("exp", Tensor::exp, f64::exp),
        ("log", Tensor::log, f64::ln),
        ("log1p", Tensor::log1p, f64::ln_1p),
        ("pow 2.5", |x| x.powf_scalar(2.5), |x| x.powf(2.5)),
        ("pow 3", |x| x.powi_scalar(3), |x| x.powi(3)),
        ("pow 0.3", |x| x.powf_scalar(0.3), |x| x.powf(0.3)),
        ("1.5 to the power", |x| x.full_like(1.5).powf(x), |x| 1.5f64.powf(x)),
        ("tanh", Tensor::tanh, f64::tanh),
        ("cos", Tensor::cos, f64::cos),
        ("sin", Tensor::sin, f64::sin),
        ("erf", Tensor::erf, libm::erf),
        ("abs", Tensor::abs, f64::abs),
        ("min", |x| x.full_like(0.75).min_pair(x), |x| or_nan(x, x.min(0.75))),
        ("max", |x| x.clone().max_pair(x.full_like(0.75)), |x| or_nan(x, x.max(0.75))),
    ];
    let inputs = Array::new(&[65_536], (0..=u16::MAX).map(half::bf16::from_bits));
    let misses = functions.iter().filter_map(|(name, function, exact)| {
        let outputs = download(function(upload(&inputs, DType::BF16, &device().inner())));
        let wrong = inputs.values.iter().zip(outputs.values).filter(|&(&x, got)| {
            let want = Format::Bf16.round(exact(x));
            !(got == want
                || (got.is_nan() && want.is_nan())
                || (want.is_finite() && (got - want).abs() <= Format::Bf16.ulp(want)))
        });
        let wrong: Vec<_> =
            wrong.map(|(&x, got)| format!("{x:e} gives {got:e}, not {:e}", exact(x))).collect();
        wrong.first().map(|first| {
            format!("{name}: {} inputs, such as {first}; {}", wrong.len(), wrong[wrong.len() - 1])
        })
    });
    assert_eq!(misses.collect::<Vec<_>>().join("\n"), "");
}

#[test]
fn a_scalar_is_not_rounded_to_the_half_type() {
    type Function = (fn(Tensor<1>) -> Tensor<1>, fn(f64) -> f64);
    let functions: [Function; 6] = [
        (|x| x - 0.9999, |x| x - f64::from(0.9999f32)),
        (|x| x + -0.9999, |x| x - f64::from(0.9999f32)),
        (|x| x * 1.0037, |x| x * 1.0037),
        (|x| x * 512 / 1e5, |x| x * 512.0 / 1e5),
        (|x| (x * 64) % 0.3, |x| (x * 64.0).rem_euclid(f64::from(0.3f32))),
        (|x| (x * 64).powf_scalar(1.3), |x| (x * 64.0).powf(1.3)),
    ];
    let inputs = Array::new(&[4], [1.0, 0.5, 1.75, 1.25]);
    for dtype in model_dtypes() {
        for (index, (function, exact)) in functions.iter().enumerate() {
            let actual = download(function(upload(&inputs, dtype, &device().inner())));
            assert_rounded(&actual, &inputs.map(exact), dtype, &format!("function {index}"));
        }
    }
}

#[test]
fn log1p_keeps_a_small_input_in_both_passes() {
    for dtype in model_dtypes() {
        let inputs = Array::new(&[6, 1], [1.2e-7, -3.8e-6, 2e-4, -0.02, 0.5, 300.0]);
        let inputs = inputs.rounded(format(dtype));
        let x = leaf::<2>(&inputs, dtype);
        let y = x.clone().log1p();
        assert_rounded(&download(y.clone()), &inputs.map(f64::ln_1p), dtype, "log1p");
        let slopes = gradient_of(&x, &y.sum().backward());
        assert_rounded(&slopes, &inputs.map(|x| 1.0 / (1.0 + x)), dtype, "its gradient");
    }
}

#[test]
fn a_nan_wins_on_either_side_of_a_pair() {
    let x = upload::<1>(&Array::new(&[2], [f64::NAN, 1.0]), half(), &device().inner());
    for pair in [Tensor::min_pair, Tensor::max_pair] {
        let result = download(pair(x.clone(), x.clone().flip([0])));
        assert!(result.values.iter().all(|value| value.is_nan()), "{:?}", result.values);
    }
}

#[test]
#[cfg(feature = "fusion")]
fn a_full_tensor_needs_no_memory_in_training() {
    isolated(|| {
        for device in [device(), device().gradient_checkpointing()] {
            // Stored, it would pass the size limit of a tensor on lavapipe.
            let corner = Tensor::<2>::full([1 << 14; 2], 2.5, &device).slice([0..2, 0..3]);
            assert_eq!(
                corner.device().gradient_checkpointing_strategy(),
                device.gradient_checkpointing_strategy()
            );
            let x = Tensor::<2>::full([2, 3], -3, &device).require_grad();
            let gradients = (x.clone().square() * corner).sum().backward();
            assert_eq!(gradient_of(&x, &gradients), Array::full(&[2, 3], -15.0));
        }
    });
}

#[test]
fn a_full_tensor_holds_its_value_as_its_type_does() {
    for value in [0.1, 2049.0, -1e9] {
        let full = Tensor::<1>::full([2], value, (&device(), DType::F16)).cast(DType::F32);
        assert_eq!(download(full), Array::full(&[2], value).rounded(format(DType::F16)));
    }
}
