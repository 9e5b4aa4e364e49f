//! Reductions that also find indices. On CUDA, Burn's tuner pads those and half values differently.

use crate::support::*;

/// Of `reduce` on `values`: the result, its indices if it has any, and the gradient.
fn both_passes(
    values: &Array,
    (dtype, device): (DType, &Device),
    reduce: Reduce,
) -> (Array, Option<Vec<i64>>, Array) {
    let x = upload::<3>(values, dtype, device).require_grad();
    let (y, indices) = reduce(x.clone());
    let upstream = upload(&normal(&y.dims(), 9, half()), dtype, device);
    let gradients = (y.clone() * upstream).sum().backward();
    let indices = indices.map(|indices| indices.into_data().iter().collect());
    (download(y), indices, gradient_of(&x, &gradients))
}

type Reduce = fn(Tensor<3>) -> (Tensor<3>, Option<Tensor<3, Int>>);

fn indexed((y, indices): (Tensor<3>, Tensor<3, Int>)) -> (Tensor<3>, Option<Tensor<3, Int>>) {
    (y, Some(indices))
}

#[test]
fn values_indices_and_gradients_are_those_of_f32() {
    let cases: [([usize; 3], Reduce); 7] = [
        ([1, 2, 3], |x| indexed(x.max_dim_with_indices(1))),
        ([1, 2, 3], |x| indexed(x.min_dim_with_indices(1))),
        ([2, 2, 3], |x| indexed(x.topk_with_indices(2, 2))),
        ([1, 2, 2], |x| (x.min_dim(1), None)),
        ([1, 2, 3], |x| (x.max_dim(1), None)),
        ([1, 2, 3], |x| (x.max_abs_dim(1), None)),
        ([2, 2, 3], |x| (x.topk(2, 2), None)),
    ];
    for (index, (shape, reduce)) in cases.into_iter().enumerate() {
        let values = normal(&shape, index as u64, half());
        let actual = both_passes(&values, (half(), &device()), reduce);
        let expected = both_passes(&values, (DType::F32, &Device::flex().autodiff()), reduce);
        assert_eq!(actual, expected, "case {index}");
    }
}

#[test]
fn rows_that_are_not_finite_give_what_f32_gives_on_the_same_device() {
    let (nan, infinity) = (f64::NAN, f64::INFINITY);
    let rows = [
        1.0, nan, 2.0, nan, nan, nan, -infinity, -infinity, -infinity, infinity, infinity, infinity,
    ];
    let values = Array::new(&[1, 4, 3], rows);
    let reductions: [Reduce; 3] = [
        |x| indexed(x.max_dim_with_indices(2)),
        |x| indexed(x.min_dim_with_indices(2)),
        |x| indexed(x.topk_with_indices(2, 2)),
    ];
    for reduce in reductions {
        let [actual, expected] = [half(), DType::F32].map(|dtype| {
            let (y, indices) = reduce(upload(&values, dtype, &device()));
            format!("{:?} at {}", download(y).values, indices.unwrap().into_data())
        });
        assert_eq!(actual, expected);
    }
}
