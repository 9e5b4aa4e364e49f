//! Products that keep f32's precision.

use bf16_burn::{autocast, full_precision};
use burn::tensor::module::{attention, linear};

use super::contract::{rounded, times_one, wide};
use crate::support::*;

#[test]
fn in_full_precision_neither_pass_rounds_or_tunes() {
    under_mixed(|device| {
        // The second splits K, and the third sums its weight's gradient over the batch.
        for (batch, [m, k, n]) in
            [(1, [70, 45, 67]), (1, [5, 20_000, 3]), (3, [9, 33, 130]), (1, [4, 0, 3])]
        {
            let arrays = [[batch, k, m], [1, k, n], [batch, m, n]]
                .map(|shape| wide(&shape, shape[2] as u64));
            let [expected, actual] = [&Device::flex().autodiff(), device].map(|device| {
                let [x, w, dy] = arrays
                    .each_ref()
                    .map(|array| upload::<3>(array, DType::F32, device).require_grad());
                let y = full_precision(|| x.clone().transpose().matmul(w.clone()));
                let gradients = (y.clone() * dy.detach()).sum().backward();
                [download(y), gradient_of(&x, &gradients), gradient_of(&w, &gradients)]
            });
            for (actual, expected) in actual.iter().zip(&expected) {
                assert!(actual == expected || relative_l2(actual, expected) < 1e-5, "{m}x{k}x{n}");
            }
        }
        let [expected, actual] = [&Device::flex(), device].map(|device| {
            let [x, w] = [1, 2].map(|seed| upload::<2>(&wide(&[8, 8], seed), DType::F32, device));
            full_precision(|| {
                let y =
                    linear(x, w, Some(upload(&wide(&[8], 3), DType::F32, device))).unsqueeze::<4>();
                download(attention(y.clone(), y.clone(), y, None, None, Default::default()))
            })
        });
        assert!(relative_l2(&actual, &expected) < 1e-5);
        let report = report();
        assert_eq!(Vec::from_iter(report.gemm_kernels.keys()), ["f32"]);
        // Without fusion, attention's maximum is a stock reduction.
        let tunings = usize::from(!cfg!(feature = "fusion"));
        assert!(report.autotune.tunings.len() == tunings && report.fallbacks() == 0, "{report}");

        // The innermost scope decides, and none outlives its call.
        let array = wide(&[4, 8], 4);
        let x = || upload::<2>(&array, DType::F32, device);
        assert_eq!(download(full_precision(|| times_one(x()))), array);
        assert_eq!(download(times_one(x())), rounded(&array));
        let nested = full_precision(|| autocast(FloatDType::F16, || times_one(x())));
        assert_eq!(download(nested), array.rounded(Format::F16));
        assert_eq!(
            download(full_precision(|| times_one(x()).matmul(Tensor::eye(8, device)))),
            array
        );
    });
}

#[test]
fn it_also_serves_f32_tensors_among_half_ones() {
    let (positions, rates) = (Array::from_fn(&[2048, 1], |at| at[0] as f64), wide(&[1, 4], 1));
    let [lhs, rhs] = [&positions, &rates].map(|array| leaf::<2>(array, DType::F32));
    let angles = download(full_precision(|| lhs.matmul(rhs)));
    assert_eq!(
        angles,
        Array::from_fn(&[2048, 4], |at| at[0] as f64 * rates.values[at[1]]).rounded(Format::F32)
    );
}
