//! Burn's elementwise functions on every bf16 input.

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
