use bf16_kernels::gemm::{Gemm, Kernel, launch_together};
use bf16_kernels::{Dtype, Error, View};
use bf16_reference::gemm::matmul;
use bf16_reference::{Array, Tolerance};
use proptest::prelude::*;

use crate::support::*;

/// The result of every kernel that applies.
pub fn results(gemm: &Gemm, shape: &[usize]) -> Vec<(Kernel, Array)> {
    results_among(Kernel::all(), gemm, shape)
}

fn results_among(
    kernels: impl Iterator<Item = Kernel>,
    gemm: &Gemm,
    shape: &[usize],
) -> Vec<(Kernel, Array)> {
    let launch = |kernel: Kernel| {
        spoil_free_memory(shape, gemm.output_dtype());
        match kernel.launch(&client(), gemm) {
            Ok(out) => Some((kernel, download(&out))),
            Err(Error::DoesNotApply(_)) => None,
            Err(error) => panic!("{kernel}: {error}"),
        }
    };
    let results: Vec<_> = kernels.filter_map(launch).collect();
    assert!(results.iter().any(|(kernel, _)| *kernel == Kernel::PLAIN));
    results
}

#[track_caller]
fn check(gemm: &Gemm, expected: &Array) {
    check_among(Kernel::all(), gemm, expected);
}

/// Each draw of a property compiles new variants, so it takes only a third of a family's tilings.
fn check_some(gemm: &Gemm, expected: &Array) {
    let is_taken = |&(index, kernel): &(usize, Kernel)| {
        kernel.to_string() == kernel.family() || (index + gemm.m() + gemm.n()).is_multiple_of(3)
    };
    check_among(
        Kernel::all().enumerate().filter(is_taken).map(|(_, kernel)| kernel),
        gemm,
        expected,
    );
}

#[track_caller]
fn check_among(kernels: impl Iterator<Item = Kernel>, gemm: &Gemm, expected: &Array) {
    for (kernel, actual) in results_among(kernels, gemm, &expected.shape) {
        let what = format!("{kernel} on {} {}x{}x{}", gemm.dtype(), gemm.m(), gemm.k(), gemm.n());
        Tolerance::long_sum(format(gemm.output_dtype())).assert(&actual, expected, &what);
    }
}

fn operands(lhs: &[usize], rhs: &[usize], dtype: Dtype) -> (Array, Array) {
    (Array::normal(lhs, 1, format(dtype)), Array::normal(rhs, 2, format(dtype)))
}

fn extent() -> impl Strategy<Value = usize> {
    prop_oneof![1..4usize, 1..70usize, (1..18usize).prop_map(|n| n * 8), 120..300usize]
}

proptest! {
    #![proptest_config(cases(if on_cuda() { 20 } else { 10 }))]

    #[test]
    fn any_shape_in_any_layout(
        (m, k, n) in (extent(), extent(), extent()),
        (lhs_layout, rhs_layout, dtype) in (layout(), layout(), half()),
        (with_bias, wide) in any::<(bool, bool)>(),
    ) {
        let (lhs, rhs) = operands(&[m, k], &[k, n], dtype);
        let mut expected = matmul(&lhs, &rhs);
        let mut gemm = Gemm::new(upload_as(&lhs, dtype, lhs_layout), upload_as(&rhs, dtype, rhs_layout)).unwrap();
        if with_bias {
            let bias = Array::normal(&[n], 3, format(dtype));
            expected = expected.zip(&bias, |sum, bias| sum + bias);
            gemm = gemm.with_bias(upload_as(&bias, dtype, rhs_layout)).unwrap();
        }
        check_some(&if wide { gemm.with_f32_output() } else { gemm }, &expected);
    }

    #[test]
    fn batches_broadcast_and_sum(
        batch in prop::collection::vec((2..4usize, 0..4u8, any::<bool>()), 1..5),
        (m, k, n) in (1..40usize, 1..80usize, 1..40usize),
        (lhs_layout, rhs_layout) in (layout(), layout()),
    ) {
        let shape = |broadcast, matrix: [usize; 2]| -> Vec<usize> {
            batch.iter().map(|&(size, side, _)| if side == broadcast { 1 } else { size }).chain(matrix).collect()
        };
        let (lhs, rhs) = operands(&shape(0, [m, k]), &shape(1, [k, n]), Dtype::F16);
        let kept: Vec<_> = batch.iter().map(|&(size, _, summed)| if summed { 1 } else { size }).collect();
        let views = (upload_as(&lhs, Dtype::F16, lhs_layout), upload_as(&rhs, Dtype::F16, rhs_layout));
        let expected = matmul(&lhs, &rhs).summed_to(&[&kept[..], &[m, n]].concat());
        check_some(&Gemm::summed_to(views.0, views.1, &kept).unwrap(), &expected);
    }
}

#[test]
fn tensor_cores_are_among_the_kernels_that_run() {
    let ones = upload(&Array::full(&[64, 64], 1.0), Dtype::F16);
    let gemm = Gemm::new(ones.clone(), ones).unwrap();
    let families: Vec<_> =
        results(&gemm, &[64, 64]).iter().map(|(kernel, _)| kernel.family()).collect();
    assert!(families.contains(&"cmma"), "only {families:?} ran");
    assert_ne!(Kernel::shortlist(&client(), &gemm)[0], Kernel::PLAIN);
}

#[test]
fn more_tiles_than_cubes_in_every_layout() {
    let (m, k, n) = if on_cuda() { (2500, 200, 2300) } else { (330, 40, 300) };
    let (lhs, rhs) = operands(&[m, k], &[k, n], Dtype::F16);
    let expected = matmul(&lhs, &rhs);
    for lhs_layout in [Layout::Pitched, Layout::Transposed] {
        for rhs_layout in [Layout::Pitched, Layout::Transposed] {
            let views =
                (upload_as(&lhs, Dtype::F16, lhs_layout), upload_as(&rhs, Dtype::F16, rhs_layout));
            let gemm = Gemm::new(views.0, views.1).unwrap();
            assert!(Kernel::all().all(|kernel| kernel.repacks(&gemm) == 0));
            check(&gemm, &expected);
        }
    }
}

/// On 132 multiprocessors, the largest tiles leave the last rows to a launch of their own.
#[test]
#[ignore = "too large for lavapipe"]
fn a_little_over_one_wave_of_tiles() {
    let (m, k, n) = (2200, 4096, 2040);
    let (lhs, rhs) = operands(&[m, k], &[k, n], Dtype::Bf16);
    let bias = Array::normal(&[n], 3, format(Dtype::Bf16));
    let rows: Vec<_> = (0..m).step_by(97).chain([2047, 2048, m - 1]).collect();
    let expected = matmul(&lhs.select(0, &rows), &rhs).zip(&bias, |sum, bias| sum + bias);
    for layout in [Layout::Pitched, Layout::Transposed] {
        let gemm = Gemm::new(upload_as(&lhs, Dtype::Bf16, layout), upload(&rhs, Dtype::Bf16));
        let gemm = gemm.unwrap().with_bias(upload(&bias, Dtype::Bf16)).unwrap();
        let largest = Kernel::all().filter(|kernel| {
            ["x256", "192x192", "plain"].iter().any(|part| kernel.to_string().contains(part))
        });
        for (kernel, actual) in results_among(largest, &gemm, &[m, n]) {
            assert!(actual.values.iter().all(|value| value.is_finite()), "{kernel}");
            let tolerance = Tolerance::long_sum(format(Dtype::Bf16));
            tolerance.assert(&actual.select(0, &rows), &expected, &kernel.to_string());
        }
    }
}

#[test]
fn a_thin_deep_product_is_right_and_repeatable() {
    for dtype in HALVES {
        let (lhs, rhs) = operands(&[9, 150_001], &[150_001, 8], dtype);
        let bias = Array::normal(&[8], 3, format(dtype));
        let gemm =
            Gemm::new(upload_as(&lhs, dtype, Layout::Transposed), upload(&rhs, dtype)).unwrap();
        let gemm = gemm.with_bias(upload(&bias, dtype)).unwrap();
        check(&gemm, &matmul(&lhs, &rhs).zip(&bias, |sum, bias| sum + bias));
        let wide = gemm.with_f32_output();
        assert_eq!(results(&wide, &[9, 8]), results(&wide, &[9, 8]));
    }
}

/// Each tile is one step of K, so the ring and the turns wrap as fast as they can. The second cube
/// of a pair loads a box that lies wholly outside the right operand.
#[test]
fn a_tall_column_times_one_element() {
    let m = if on_cuda() { 230_400 } else { 2_304 };
    let (lhs, rhs) = operands(&[m, 1], &[1, 1], Dtype::Bf16);
    let gemm = Gemm::new(upload(&lhs, Dtype::Bf16), upload(&rhs, Dtype::Bf16)).unwrap();
    check(&gemm, &matmul(&lhs, &rhs));
}

#[test]
fn more_than_65535_batches() {
    let (lhs, rhs) = operands(&[66_000, 2, 3], &[66_000, 3, 2], Dtype::F16);
    let gemm = Gemm::new(upload(&lhs, Dtype::F16), upload(&rhs, Dtype::F16)).unwrap();
    assert_eq!(gemm.batches(), 66_000);
    check(&gemm, &matmul(&lhs, &rhs));
}

#[test]
fn a_linear_layers_batch_merges_into_its_matrices() {
    let view = |shape: &[usize]| View::empty(&client(), shape, Dtype::Bf16);
    let forward = Gemm::new(view(&[4, 6, 8]), view(&[1, 8, 16])).unwrap();
    assert_eq!((forward.m(), forward.batch_rank()), (24, 0));
    let gradient = Gemm::summed_to(view(&[4, 6, 8]).transposed(), view(&[4, 6, 16]), &[1]).unwrap();
    assert_eq!((gradient.k(), gradient.batch_rank()), (24, 0));
}

#[test]
fn empty_dimensions() {
    for (m, k, n) in [(4, 0, 5), (0, 8, 5), (4, 8, 0)] {
        let (lhs, rhs) = operands(&[m, k], &[k, n], Dtype::Bf16);
        let gemm = Gemm::new(upload(&lhs, Dtype::Bf16), upload(&rhs, Dtype::Bf16)).unwrap();
        check(&gemm, &Array::full(&[m, n], 0.0));
        let gemm = gemm.with_bias(upload(&Array::full(&[n], 3.0), Dtype::Bf16)).unwrap();
        check(&gemm, &Array::full(&[m, n], 3.0));
    }
}

#[test]
fn an_expanded_operand_repeats_its_elements() {
    let (row, rhs) = operands(&[1, 40], &[40, 24], Dtype::F16);
    let handle = upload(&row, Dtype::F16).into_parts().0;
    // SAFETY: every row is the one that was uploaded.
    let lhs = unsafe { View::new(handle, [20, 40].into(), [0, 1].into(), Dtype::F16) };
    let expected = matmul(&row.select(0, &[0; 20]), &rhs);
    check(&Gemm::new(lhs, upload(&rhs, Dtype::F16)).unwrap(), &expected);
}

#[test]
fn nan_and_infinity_reach_only_their_own_rows() {
    let (mut lhs, rhs) = operands(&[5, 40], &[40, 24], Dtype::F16);
    (lhs.values[45], lhs.values[159]) = (f64::NAN, f64::INFINITY);
    let gemm = Gemm::new(upload(&lhs, Dtype::F16), upload(&rhs, Dtype::F16)).unwrap();
    check(&gemm, &matmul(&lhs, &rhs));
}

/// Hopper loads only the lines that exist, so the rest of a stage keeps what was there before.
#[test]
fn a_thin_product_is_untouched_by_the_nans_of_the_one_before() {
    let gemm = |lhs: &Array, rhs: &Array| {
        let rhs = upload_as(rhs, Dtype::F16, Layout::Transposed);
        Gemm::new(upload_as(lhs, Dtype::F16, Layout::Pitched), rhs).unwrap()
    };
    let side = if on_cuda() { 3072 } else { 64 };
    let nans = gemm(&Array::full(&[side, 832], f64::NAN), &Array::full(&[832, side], f64::NAN));
    let (lhs, rhs) = operands(&[3, 832], &[832, 5], Dtype::F16);
    let (thin, expected) = (gemm(&lhs, &rhs), matmul(&lhs, &rhs));
    for kernel in Kernel::all().filter(|kernel| kernel.applies(&client(), &thin).is_ok()) {
        kernel.launch(&client(), &nans).unwrap();
        let actual = download(&kernel.launch(&client(), &thin).unwrap());
        Tolerance::long_sum(format(Dtype::F16)).assert(&actual, &expected, &kernel.to_string());
    }
}

#[test]
fn contradictions_are_refused_with_the_reason() {
    let view = |shape: &[usize], dtype| View::empty(&client(), shape, dtype);
    let refusal = |lhs, rhs| Gemm::new(lhs, rhs).unwrap_err().to_string();
    let (bf16, f16) = (Dtype::Bf16, Dtype::F16);
    assert!(
        refusal(view(&[2, 3], bf16), view(&[4, 2], bf16))
            .contains("cannot multiply [2, 3] by [4, 2]")
    );
    assert!(refusal(view(&[2, 2, 3], f16), view(&[3, 3, 2], f16)).contains("equal or 1"));
    assert!(refusal(view(&[2, 3], bf16), view(&[3, 2], f16)).contains("bf16 and f16"));
    assert!(refusal(view(&[1 << 31, 0], f16), view(&[0, 2], f16)).contains("limited to 2^30"));
}

#[test]
fn the_spot_check_passes_the_product_and_refuses_another() {
    let client = client();
    let view = |shape: &[usize]| View::empty(&client, shape, Dtype::F16);
    let gemm = Gemm::summed_to(view(&[3, 2, 70, 40]).transposed(), view(&[3, 2, 70, 24]), &[1, 2])
        .unwrap();
    let gemm = gemm.with_bias(view(&[24])).unwrap().with_random_operands(&client, 1);
    let out = Kernel::PLAIN.launch(&client, &gemm).unwrap();
    assert_eq!(gemm.spot_check(&client, &out), Ok(()));

    let mut last_is_wrong = download(&out);
    *last_is_wrong.values.last_mut().unwrap() += 1.0;
    let miss = gemm.spot_check(&client, &upload(&last_is_wrong, Dtype::F16)).unwrap_err();
    assert!(miss.starts_with("row 79, column 23"), "{miss}");
    assert!(gemm.with_random_operands(&client, 2).spot_check(&client, &out).is_err());
}

#[test]
fn a_second_term_is_added_before_the_rounding() {
    let (dtype, [m, k, n]) =
        (Dtype::Bf16, if on_cuda() { [2200, 200, 2040] } else { [70, 72, 40] });
    let cases = [
        (16, [Layout::Pitched; 2]),
        (70, [Layout::Transposed; 2]),
        (3, [Layout::Pitched, Layout::Transposed]),
    ];
    for (rank, layouts) in cases {
        let terms = [k, rank].map(|depth| operands(&[m, depth], &[depth, n], dtype));
        let [first, second] = [0, 1].map(|term| {
            let (lhs, rhs) = &terms[term];
            (upload_as(lhs, dtype, Layout::Pitched), upload_as(rhs, dtype, layouts[term]))
        });
        let gemm = Gemm::new(first.0, first.1).unwrap().with_second_term(second.0, second.1);
        let [first, second] = terms.map(|(lhs, rhs)| matmul(&lhs, &rhs));
        check(&gemm.unwrap(), &(&first + &second));
    }
}

#[test]
fn products_that_are_launched_together_have_the_bits_that_each_has_alone() {
    let (client, scale) = (client(), if on_cuda() { 24 } else { 1 });
    let gemms = [[96, 64, 88], [8, 2200, 16], [40, 33, 24], [96, 64, 88]].map(|[m, k, n]| {
        let (lhs, rhs) = operands(&[m * scale, k], &[k, n * scale], Dtype::F16);
        Gemm::new(upload(&lhs, Dtype::F16), upload(&rhs, Dtype::F16)).unwrap()
    });
    let products = gemms.each_ref().map(|gemm| (Kernel::shortlist(&client, gemm)[0], gemm));
    let alone = products.map(|(kernel, gemm)| download(&kernel.launch(&client, gemm).unwrap()));
    alone.iter().for_each(|result| spoil_free_memory(&result.shape, Dtype::F16));
    // The last to be queued may finish first, and its reader must still wait for the others.
    for (result, alone) in launch_together(&client, &products).unwrap().iter().zip(alone) {
        assert!(download(result).values == alone.values);
    }
}
