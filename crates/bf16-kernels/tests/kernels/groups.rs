use bf16_kernels::Dtype;
use bf16_kernels::gemm::Gemm;
use bf16_kernels::index::Fault;
use bf16_reference::gemm::matmul;
use bf16_reference::{Array, Tolerance};

use crate::gemm::results;
use crate::support::*;

/// Every kernel, along the rows and along the depth.
fn check([rows, k, n]: [usize; 3], ends: &[i64], (dtype, layout): (Dtype, Layout), is_wide: bool) {
    let normal = |shape: &[usize], seed| Array::normal(shape, seed, format(dtype));
    let (x, weights, dy) =
        (normal(&[rows, k], 1), normal(&[ends.len(), k, n], 2), normal(&[rows, n], 3));
    let (mut products, mut sums, mut start) = (Vec::new(), Vec::new(), 0);
    for (group, &end) in ends.iter().enumerate() {
        let [x, dy] = [&x, &dy].map(|all| all.narrow(0, start, end as usize - start));
        products.extend(matmul(&x, &weights.narrow(0, group, 1).reshaped(&[k, n])).values);
        sums.extend(matmul(&x.transposed(), &dy).values);
        start = end as usize;
    }
    products.resize(rows * n, 0.0);

    let [x, weights, dy] = [x, weights, dy].map(|array| upload_as(&array, dtype, layout));
    let (on_device, fault) = (upload_indices(ends, &[ends.len()]), Fault::new(&client()));
    let cases = [
        (
            Gemm::grouped(&client(), [x.clone(), weights], on_device.clone(), fault.clone()),
            Array::new(&[rows, n], products),
        ),
        (
            Gemm::summed_by_group(&client(), [x, dy], on_device, fault.clone()),
            Array::new(&[ends.len(), k, n], sums),
        ),
    ];
    for (gemm, expected) in cases {
        let gemm = if is_wide { gemm.unwrap().with_f32_output() } else { gemm.unwrap() };
        for (kernel, actual) in results(&gemm, &expected.shape) {
            let what = format!("{kernel} on {:?}", expected.shape);
            Tolerance::long_sum(format(gemm.output_dtype())).assert(&actual, &expected, &what);
        }
    }
    assert_eq!(fault.read(&client()).unwrap(), None);
}

#[test]
fn groups_may_be_empty_short_or_long_and_leave_rows_over() {
    check([700, 72, 136], &[0, 1, 129, 129, 193, 650], (Dtype::Bf16, Layout::Dense), false);
}

#[test]
fn groups_take_any_layout_and_give_f32() {
    check([160, 13, 21], &[3, 160], (Dtype::F16, Layout::Transposed), true);
}
