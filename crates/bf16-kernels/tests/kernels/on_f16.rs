use bf16_kernels::Dtype;
use bf16_kernels::gemm::{Gemm, Kernel, Tally};
use bf16_reference::gemm::matmul;
use bf16_reference::{Array, Format, relative_l2};

use crate::support::*;

const LAYOUTS: [Layout; 2] = [Layout::Dense, Layout::Transposed];

/// The f32 result, and the elements that were rounded.
fn product(mode: &str, operands: [&Array; 2], layouts: [Layout; 2]) -> (Array, u64) {
    let kernel: Kernel = format!("on-f16-{mode}").parse().unwrap();
    let [lhs, rhs] = [0, 1].map(|side| upload_as(operands[side], Dtype::Bf16, layouts[side]));
    let tally = Tally::new(&client());
    let gemm = Gemm::new(lhs, rhs).unwrap().with_f32_output().with_tally(tally.clone());
    (download(&kernel.launch(&client(), &gemm).unwrap()), tally.read(&client()).unwrap())
}

/// With each vector on either side and in either layout, as each takes other code.
#[track_caller]
fn dot(mode: &str, a: &[f64], b: &[f64]) -> (f64, u64) {
    let twice = |vector: &[f64]| Array::new(&[2, vector.len()], vector.repeat(2));
    let mut results = Vec::new();
    for (lhs, rhs) in [(a, b), (b, a)] {
        for layout in LAYOUTS {
            let (out, rounded) =
                product(mode, [&twice(lhs), &twice(rhs).transposed()], [layout; 2]);
            results.extend(out.values.iter().map(|&value| (value, rounded / 2)));
        }
    }
    assert!(
        results.iter().all(|result| format!("{result:?}") == format!("{:?}", results[0])),
        "{results:?}"
    );
    results[0]
}

fn power(exponent: i32) -> f64 {
    2f64.powi(exponent)
}

#[test]
fn an_f32_result_is_within_a_millionth_at_any_scale() {
    let scaled = |shape: [usize; 2], dim: usize, seed| {
        let scales = Array::from_fn(&shape, |at| power(at[dim] as i32 * 3 - 50));
        (&Array::normal(&shape, seed, Format::Bf16) * &scales, scales)
    };
    let ((lhs, rows), (rhs, cols)) = (scaled([33, 1024], 0, 1), scaled([1024, 31], 1, 2));
    let scales = matmul(&rows, &cols);
    for mode in ["exact", "scaled"] {
        let (actual, rounded) = product(mode, [&lhs, &rhs], LAYOUTS);
        let error = relative_l2(&(&actual / &scales), &(&matmul(&lhs, &rhs) / &scales));
        println!("{mode}: relative error {error:.1e} at K = 1024");
        assert!(error <= 1e-6 && rounded == 0 && actual.values.iter().all(|x| x.is_finite()));
    }
}

#[test]
fn an_element_outside_the_band_is_added_or_else_counted() {
    let (a, b) = ([1.0, power(-60)], [0.0, power(60)]);
    assert_eq!([dot("exact", &a, &b), dot("scaled", &a, &b)], [(1.0, 0), (0.0, 1)]);

    let band = if on_cuda() { 33 } else { 30 };
    for span in [30, 31, 33, 34] {
        let small = 255.0 * power(1 - span);
        let (a, b) = ([255.0, small], [0.0, 1.0]);
        assert_eq!(dot("exact", &a, &b), (small, 0), "a span of {span}");
        let (value, rounded) = dot("scaled", &a, &b);
        assert_eq!(rounded, u64::from(span > band), "a span of {span}");
        assert!(value == small || span > band);
    }
}

#[test]
fn elements_of_every_size_along_a_deep_k() {
    let spread = |shape: &[usize], seed| {
        let sizes = Array::integers(shape, seed, -50..50).map(|exponent| power(exponent as i32));
        &Array::normal(shape, seed, Format::Bf16).map(f64::abs) * sizes
    };
    let (lhs, rhs) = (spread(&[2, 3, 1100], 1), spread(&[1, 1100, 5], 2));
    for layouts in [LAYOUTS, [Layout::Reversed, Layout::Spread]] {
        let ratios = &product("exact", [&lhs, &rhs], layouts).0 / matmul(&lhs, &rhs);
        assert!(ratios.values.iter().all(|ratio| (ratio - 1.0).abs() < 1e-6), "{ratios:?}");
    }
}

#[test]
fn zeros_subnormals_and_the_largest_values() {
    let (tiny, huge) = (power(-133), 255.0 * power(120));
    for mode in ["exact", "scaled"] {
        assert_eq!(dot(mode, &[0.0, -0.0], &[huge, 1.0]).0, 0.0);
        assert_eq!(dot(mode, &[-0.0, 3.0], &[5.0, 7.0]), (21.0, 0));
        assert_eq!(dot(mode, &[3.0 * tiny, tiny], &[huge, huge]), (4.0 * tiny * huge, 0));
        // Here the two scales' product fits no f32.
        assert_eq!(dot(mode, &[power(80), power(52)], &[0.0, power(70)]), (power(122), 0));
        assert_eq!(dot(mode, &[huge, 0.0], &[huge, 0.0]).0, f64::INFINITY);
    }
    assert_eq!(dot("exact", &[1.0, 3.0 * tiny], &[0.0, huge]), (3.0 * tiny * huge, 0));
}

#[test]
fn infinities_and_nans_meet_the_true_values() {
    let infinity = f64::INFINITY;
    for mode in ["exact", "scaled", "rounded"] {
        assert!(dot(mode, &[infinity, 1.0], &[0.0, 1.0]).0.is_nan());
        assert!(dot(mode, &[f64::NAN, 1.0], &[1.0, 1.0]).0.is_nan());
        assert!(dot(mode, &[infinity, infinity], &[1.0, -1.0]).0.is_nan());
        assert_eq!(dot(mode, &[infinity, 1.0], &[-power(-130), 1.0]).0, -infinity);
        assert_eq!(dot(mode, &[infinity, 1.0], &[infinity, 1.0]), (infinity, 0));
    }
}

#[test]
fn rounded_mode_counts_what_f16_cannot_hold() {
    assert_eq!(dot("rounded", &[1.5, 2.0], &[2.0, 0.25]), (3.5, 0));
    assert_eq!(dot("rounded", &[power(-40), 2.0], &[1.0, 0.0]), (0.0, 1));
    assert_eq!(dot("rounded", &[power(17), 2.0], &[1.0, 1.0]), (f64::INFINITY, 1));
}

#[test]
fn it_is_chosen_only_where_bf16_has_no_matrix_units() {
    let ones = upload(&Array::full(&[64, 64], 1.0), Dtype::Bf16);
    let gemm = Gemm::new(ones.clone(), ones).unwrap();
    let native = "cmma".parse::<Kernel>().unwrap().applies(&client(), &gemm).is_ok();
    assert_eq!(Kernel::shortlist(&client(), &gemm)[0].to_string() == "on-f16-scaled", !native);
}
