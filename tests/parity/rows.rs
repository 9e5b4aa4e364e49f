//! Softmax, norms and activations.

use bf16_reference::{activation as exact, rows};
use burn::module::Param;
use burn::nn::{LayerNormConfig, RmsNormConfig, SwiGluConfig};
use burn::tensor::activation;

use crate::support::*;

const SHAPE: [usize; 3] = [3, 5, 40];

/// The output and the input's gradient, with the input and the upstream gradient that gave them.
pub fn both_passes(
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
        [download(y), gradient_of(&tensor, &gradients), x.clone(), upstream]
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
        assert_summed(&gradient_of(&input, &gradients), &expected[0], dtype, "dX");
        for (parameter, expected) in
            parameters.iter().zip(&expected[1..]).take(1 + usize::from(biased))
        {
            assert_summed(
                &gradient_of(&parameter.val(), &gradients),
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
