use bf16_kernels::{Activation, Dtype};
use bf16_reference::{Array, activation};

use crate::support::*;

const ALL: [(Activation, activation::Activation); 5] = [
    (Activation::Relu, activation::relu),
    (Activation::Gelu, activation::gelu),
    (Activation::GeluTanh, activation::gelu_tanh),
    (Activation::Silu, activation::silu),
    (Activation::Sigmoid, activation::sigmoid),
];

#[test]
fn every_finite_half_input_is_within_one_ulp() {
    let decoders: [fn(u16) -> f64; 2] =
        [|bits| half::bf16::from_bits(bits).into(), |bits| half::f16::from_bits(bits).into()];
    for (dtype, decode) in HALVES.into_iter().zip(decoders) {
        let inputs: Vec<_> = (0..=u16::MAX).map(decode).filter(|x| x.is_finite()).collect();
        let x = Array::new(&[inputs.len()], inputs);
        let (view, ones) = (upload(&x, dtype), upload(&x.map(|_| 1.0), dtype));
        for (function, reference) in ALL {
            let y = download(&function.forward(&client(), &view, None).unwrap());
            let dx = download(&function.backward(&client(), &view, None, &ones).unwrap()[0]);
            for (index, &x) in x.values.iter().enumerate() {
                // The special function unit flushes tiny results, and a derivative crosses zero.
                let close = |got: f64, want: f64, floor: f64| {
                    (got - want).abs() <= format(dtype).ulp(want).max(floor)
                };
                let (value, slope) = reference(x);
                assert!(
                    close(y.values[index], value, 1e-35),
                    "{function:?}({x:e}) is {:e}, not {value:e}",
                    y.values[index]
                );
                let floor = if x.abs() < 2.0 { 2f64.powi(-20) } else { 1e-35 };
                assert!(
                    close(dx.values[index], slope, floor),
                    "{function:?}'({x:e}) is {:e}, not {slope:e}",
                    dx.values[index]
                );
            }
        }
    }
}

#[test]
fn a_gated_activation_rounds_once_in_any_layout() {
    for (layout, shape) in
        [(Layout::Dense, [3, 5, 16]), (Layout::Pitched, [2, 3, 10]), (Layout::Reversed, [4, 3, 7])]
    {
        let arrays = [1, 2, 3].map(|seed| Array::normal(&shape, seed, format(Dtype::Bf16)));
        let [x, factor, dy] = arrays.each_ref().map(|array| upload_as(array, Dtype::Bf16, layout));
        let (value, slope) =
            (arrays[0].map(|x| activation::silu(x).0), arrays[0].map(|x| activation::silu(x).1));
        assert_rounded(
            &Activation::Silu.forward(&client(), &x, Some(&factor)).unwrap(),
            &(&value * &arrays[1]),
            "SwiGLU",
        );
        let gradients = Activation::Silu.backward(&client(), &x, Some(&factor), &dy).unwrap();
        assert_rounded(&gradients[0], &(&slope * (&arrays[1] * &arrays[2])), "the gate's gradient");
        assert_rounded(&gradients[1], &(&value * &arrays[2]), "the factor's gradient");
    }
}

#[test]
fn nan_stays_nan_and_infinity_saturates() {
    let x = upload(&Array::new(&[2], [f64::NAN, f64::INFINITY]), Dtype::Bf16);
    for (function, _) in ALL {
        let limit = if function == Activation::Sigmoid { 1.0 } else { f64::INFINITY };
        assert_rounded(
            &function.forward(&client(), &x, None).unwrap(),
            &Array::new(&[2], [f64::NAN, limit]),
            "special values",
        );
    }
}

#[test]
fn relu_stops_a_gradient_that_is_not_finite() {
    let [x, dy] = [[-1.0, 0.0, 2.0], [f64::INFINITY, f64::NAN, f64::INFINITY]]
        .map(|values| upload(&Array::new(&[3], values), Dtype::F16));
    let dx = Activation::Relu.backward(&client(), &x, None, &dy).unwrap();
    assert_eq!(download(&dx[0]).values, [0.0, 0.0, f64::INFINITY]);
}
