use bf16_kernels::{Dtype, Norm, Softmax, View};
use bf16_reference::{Array, rows};
use proptest::prelude::*;

use crate::support::*;

const EPSILON: f32 = 1e-5;

fn check_softmax(shape: &[usize], dim: usize, dtype: Dtype, layout: Layout) {
    let x = Array::normal(shape, 1, format(dtype)).map(|x| x * 4.0);
    let dy = Array::normal(shape, 2, format(dtype));
    let last = shape.len() - 1;
    let (x_rows, dy_rows) = (x.swap_dims(dim, last), dy.swap_dims(dim, last));
    for kind in [Softmax::Plain, Softmax::Log] {
        let what = format!("{kind:?} of {shape:?} along {dim}");
        spoil_free_memory(shape, dtype);
        let y = kind.forward(&client(), &upload_as(&x, dtype, layout), dim).unwrap();
        let dx = kind.backward(&client(), &y, &upload_as(&dy, dtype, layout), dim).unwrap();
        let (y, dx) = (y.swap_dims(dim, last), dx.swap_dims(dim, last));
        let expected = match kind {
            Softmax::Plain => {
                [rows::softmax(&x_rows), rows::softmax_gradient(&download(&y), &dy_rows)]
            }
            Softmax::Log => {
                [rows::log_softmax(&x_rows), rows::log_softmax_gradient(&download(&y), &dy_rows)]
            }
        };
        assert_rounded(&y, &expected[0], &what);
        assert_summed(&dx, &expected[1], &format!("the gradient of {what}"));
    }
}

fn check_norm(shape: &[usize], centered: bool, dtype: Dtype, layout: Layout, extras: bool) {
    let what = format!("the norm of {shape:?}, centered {centered}");
    let [x, dy, addend] = [1, 2, 3].map(|seed| Array::normal(shape, seed, format(dtype)));
    let [gamma, beta] =
        [4, 5].map(|seed| Array::normal(&shape[shape.len() - 1..], seed, format(dtype)));
    let views = [&x, &dy, &addend, &gamma, &beta].map(|array| upload_as(array, dtype, layout));
    let (norm, reference) =
        (Norm { centered, epsilon: EPSILON }, rows::Norm { centered, epsilon: EPSILON.into() });
    let mut expected = (&reference.normalized(&x) * &gamma, reference.gradients(&x, &gamma, &dy));
    if extras {
        (expected.0, expected.1[0]) = (&expected.0 + beta, &expected.1[0] + addend);
    }

    spoil_free_memory(shape, dtype);
    let [y, statistics] =
        norm.forward(&client(), &views[0], &views[3], extras.then_some(&views[4])).unwrap();
    assert_rounded(&y, &expected.0, &what);
    let gradients = norm
        .backward(
            &client(),
            [&views[0], &views[3], &statistics],
            &views[1],
            extras.then_some(&views[2]),
        )
        .unwrap();
    for (index, (actual, expected)) in gradients.iter().zip(&expected.1).enumerate() {
        assert_summed(actual, expected, &format!("gradient {index} of {what}"));
    }
}

fn shape() -> impl Strategy<Value = Vec<usize>> {
    let width = prop_oneof![3..40usize, (1..130usize).prop_map(|n| n * 8), 200..1500usize];
    (prop::collection::vec(1..7usize, 0..3), width)
        .prop_map(|(batch, width)| [batch, vec![width]].concat())
}

proptest! {
    #![proptest_config(cases(12))]

    #[test]
    fn softmax_of_any_shape_along_any_dimension(shape in shape(), dim in 0..6usize, dtype in float(), layout in layout()) {
        check_softmax(&shape, dim.min(shape.len() - 1), dtype, layout);
    }

    #[test]
    fn norms_of_any_shape(shape in shape(), (centered, extras) in any::<(bool, bool)>(), dtype in float(), layout in layout()) {
        check_norm(&shape, centered, dtype, layout, extras);
    }
}

#[test]
fn rows_from_one_column_to_more_than_fit_on_chip() {
    let widths: &[usize] = if on_cuda() {
        &[1, 768, 4096, 20_000, 50_304, 131_072, 262_144, 300_001]
    } else {
        &[1, 4096, 50_304, 300_001]
    };
    for &width in widths {
        check_softmax(&[3, width], 1, Dtype::Bf16, Layout::Dense);
        check_norm(&[3, width], true, Dtype::Bf16, Layout::Dense, true);
    }
}

#[test]
fn parameter_gradients_sum_more_rows_than_there_are_teams() {
    let wide = if on_cuda() { [300, 140_000] } else { [70, 9000] };
    for shape in [[40_000, 24], [3000, 768], [201, 20_000], wide] {
        check_norm(&shape, true, Dtype::Bf16, Layout::Pitched, false);
    }
}

#[test]
fn a_cluster_takes_several_wide_rows() {
    let height = if on_cuda() { 301 } else { 2 };
    check_softmax(&[height, 20_000], 1, Dtype::F16, Layout::Pitched);
    check_norm(&[height, 20_000], false, Dtype::F16, Layout::Pitched, true);
}

#[test]
fn a_row_has_the_same_bits_alone_and_in_any_layout() {
    for width in [40, 1000] {
        let x = Array::normal(&[19, width], 1, format(Dtype::F32));
        let gamma = upload(&Array::full(&[width], 1.0), Dtype::F32);
        let results = |x: View| {
            let norm = Norm { centered: true, epsilon: EPSILON };
            let [y, statistics] = norm.forward(&client(), &x, &gamma, None).unwrap();
            let [dx, ..] = norm.backward(&client(), [&x, &gamma, &statistics], &x, None).unwrap();
            [Softmax::Plain.forward(&client(), &x, 1).unwrap(), y, dx].map(|view| download(&view))
        };
        let alone = results(upload(&x.narrow(0, 17, 1), Dtype::F32));
        for layout in [Layout::Dense, Layout::Spread] {
            assert_eq!(
                results(upload_as(&x, Dtype::F32, layout)).map(|all| all.narrow(0, 17, 1)),
                alone
            );
        }
    }
}

#[test]
fn nan_and_infinity_spread_as_in_pytorch() {
    let (nan, inf) = (f64::NAN, f64::INFINITY);
    let x = [
        [0.0, -inf, 0.0],
        [-inf, -inf, -inf],
        [1.0, inf, 2.0],
        [1.0, nan, 2.0],
        [3e38, -3e38, 0.0],
    ];
    let x = upload(&Array::new(&[5, 3], x.concat()), Dtype::Bf16);
    let expected = Array::new(
        &[5, 3],
        [[0.5, 0.0, 0.5], [nan; 3], [nan; 3], [nan; 3], [1.0, 0.0, 0.0]].concat(),
    );
    assert_rounded(&Softmax::Plain.forward(&client(), &x, 1).unwrap(), &expected, "softmax");
    let logarithms = download(&Softmax::Log.forward(&client(), &x, 1).unwrap());
    assert_eq!(logarithms.values[1], -inf);
    assert!(logarithms.values[3..12].iter().all(|x| x.is_nan()));
}

#[test]
fn empty_tensors_give_empty_results_and_zero_gradients() {
    let (x, gamma) =
        (View::empty(&client(), &[0, 8], Dtype::F16), upload(&Array::full(&[8], 1.0), Dtype::F16));
    assert_eq!(Softmax::Log.forward(&client(), &x, 0).unwrap().shape(), [0, 8]);
    let norm = Norm { centered: true, epsilon: EPSILON };
    let [_, statistics] = norm.forward(&client(), &x, &gamma, None).unwrap();
    let [dx, dgamma, _] = norm.backward(&client(), [&x, &gamma, &statistics], &x, None).unwrap();
    assert_eq!((dx.shape(), download(&dgamma)), (&[0, 8][..], Array::full(&[8], 0.0)));
}
