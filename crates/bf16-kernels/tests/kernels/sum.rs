use bf16_kernels::{Dtype, Sum, cumsum};
use bf16_reference::Array;
use proptest::prelude::*;

use crate::support::*;

fn check(shape: &[usize], dims: &[usize], dtype: Dtype, layout: Layout) {
    let x = Array::normal(shape, 1, format(dtype)).map(|x| format(dtype).round(x + 0.25));
    let kept: Vec<_> =
        (0..shape.len()).map(|dim| if dims.contains(&dim) { 1 } else { shape[dim] }).collect();
    let (view, what) = (upload_as(&x, dtype, layout), format!("{shape:?} over {dims:?}"));
    let thirds = Sum::over(dims).divided_by(3.0).launch(&client(), &view).unwrap();
    assert_summed(&thirds, &x.summed_to(&kept).map(|sum| sum / 3.0), &what);
    let squares =
        Sum::over(dims).of_squares().into_dtype(Dtype::F32).launch(&client(), &view).unwrap();
    assert_summed(&squares, &(&x * &x).summed_to(&kept), &what);
}

/// With `first`, the lines are transposed to run along the first dimension.
fn check_running([others, len]: [usize; 2], first: bool, reverse: bool, layout: Layout) {
    let x = Array::normal(&[others, len], 1, format(Dtype::Bf16));
    let mut expected = x.clone();
    for row in expected.values.chunks_mut(len) {
        let order: Vec<_> = if reverse { (0..len).rev().collect() } else { (0..len).collect() };
        order.windows(2).for_each(|pair| row[pair[1]] += row[pair[0]]);
    }
    let (x, expected) = if first { (x.transposed(), expected.transposed()) } else { (x, expected) };
    let sums = cumsum(&client(), &upload_as(&x, Dtype::Bf16, layout), usize::from(!first), reverse)
        .unwrap();
    assert_summed(&sums, &expected, "cumsum");
}

proptest! {
    #![proptest_config(cases(14))]

    #[test]
    fn sums_over_any_dimensions(
        dims in prop::collection::vec((prop_oneof![1..4usize, Just(16usize), 5..24usize], any::<bool>()), 1..5),
        dtype in float(),
        layout in layout(),
    ) {
        let shape: Vec<_> = dims.iter().map(|dim| dim.0).collect();
        check(&shape, &(0..dims.len()).filter(|&dim| dims[dim].1).collect::<Vec<_>>(), dtype, layout);
    }

    #[test]
    fn running_sums_along_any_dimension(
        (len, others) in (prop_oneof![1..40usize, 100..9000usize], 1..5usize),
        (first, reverse) in any::<(bool, bool)>(),
        layout in layout(),
    ) {
        check_running([others, len], first, reverse, layout);
    }
}

#[test]
fn long_rows_and_tall_columns_take_several_passes() {
    check(&[3, 100_000], &[1], Dtype::Bf16, Layout::Dense);
    check(&[2, 70_001], &[0, 1], Dtype::Bf16, Layout::Dense);
    check(&[5, 2000, 24], &[0, 1], Dtype::Bf16, Layout::Pitched);
    check(&[1_100_000, 2], &[0], Dtype::Bf16, Layout::Dense);
}

#[test]
fn a_long_running_sum_takes_several_cubes() {
    check_running([3, 50_257], false, false, Layout::Dense);
    check_running([2, 16_385], false, true, Layout::Pitched);
    check_running([2, 20_000], true, true, Layout::Dense);
}

#[test]
fn an_empty_sum_is_zero_and_its_mean_is_nan() {
    let x = upload(&Array::full(&[3, 0], 0.0), Dtype::F16);
    assert_eq!(
        download(&Sum::over(&[1]).launch(&client(), &x).unwrap()),
        Array::full(&[3, 1], 0.0)
    );
    assert!(
        download(&Sum::over(&[1]).divided_by(0.0).launch(&client(), &x).unwrap()).values[2]
            .is_nan()
    );
}
