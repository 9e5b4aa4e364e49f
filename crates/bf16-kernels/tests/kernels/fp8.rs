use bf16_kernels::Dtype;
use bf16_kernels::gemm::{Fp8, Gemm, Kernel, Recipe, Scaling};
use bf16_reference::fp8::Codes;
use bf16_reference::gemm::matmul;
use bf16_reference::{Array, Format, relative_l2};

use crate::gemm::results;
use crate::support::*;

fn unscaled(lhs: &Array, rhs: &Array, format: Fp8) -> Vec<(Kernel, Array)> {
    let gemm = Gemm::new(upload(lhs, Dtype::Bf16), upload(rhs, Dtype::Bf16)).unwrap();
    let recipe = Recipe { formats: [format; 2], scaling: Scaling::None };
    let gemm = gemm.with_f32_output().in_fp8(&client(), recipe).unwrap();
    results(&gemm, &[lhs.shape[0], rhs.shape[1]])
}

#[test]
fn every_bf16_input_is_cast_to_its_nearest_code_and_every_code_is_read_back() {
    let inputs = Array::new(&[65_536, 1], (0..=u16::MAX).map(half::bf16::from_bits));
    for format in [Fp8::E4M3, Fp8::E5M2] {
        let codes = Codes::named(format.name());
        for (kernel, actual) in unscaled(&inputs, &Array::full(&[1, 1], 1.0), format) {
            for (&input, &got) in inputs.values.iter().zip(&actual.values) {
                let want = codes.round(input);
                let same = got == want || (got.is_nan() && want.is_nan());
                assert!(same, "{kernel}: {input:e} in {format:?} is {got:e}, not {want:e}");
            }
            let reached =
                |code: &f64| actual.values.contains(code) && actual.values.contains(&-code);
            assert!(codes.0.iter().all(reached));
        }
    }
}

#[test]
fn each_scaling_in_any_layout() {
    let whole = [usize::MAX; 2];
    let cases = [
        (Scaling::Tensor, [whole; 2], [Fp8::E5M2, Fp8::E4M3], Layout::Spread, Layout::Pitched),
        (
            Scaling::Row,
            [[1, usize::MAX], [usize::MAX, 1]],
            [Fp8::E4M3; 2],
            Layout::Transposed,
            Layout::Dense,
        ),
        (
            Scaling::Block,
            [[1, 128], [128, 128]],
            [Fp8::E4M3; 2],
            Layout::Pitched,
            Layout::Transposed,
        ),
    ];
    let deep = if on_cuda() { 4104 } else { 1032 };
    for ((scaling, blocks, formats, left, right), [m, k, n]) in cases.into_iter().cycle().zip([
        [131, 265, 259],
        [136, 264, 131],
        [140, 392, 300],
        [3, deep, 5],
        [5, deep, 3],
        [19, deep, 131],
    ]) {
        // Sizes vary along both dimensions, so that a scale from the wrong place shows.
        let uneven = |shape: [usize; 2], seed| {
            let size =
                Array::from_fn(&shape, |at| 2f64.powi(((at[0] / 50 + at[1] / 70) % 4) as i32));
            &Array::normal(&shape, seed, Format::Bf16) * size
        };
        let (mut operands, bias) =
            ([uneven([m, k], 1), uneven([k, n], 2)], uneven([1, n], 3).reshaped(&[n]));
        let [lhs, rhs] = [0, 1].map(|side| {
            let codes = Codes::named(formats[side].name());
            if !on_cuda() {
                // Vulkan's division may be 2.5 ulps off, so a tie may go either way.
                operands[side] = codes.without_ties(&operands[side], blocks[side]);
            }
            codes.quantized(&operands[side], blocks[side])
        });
        let expected = &matmul(&lhs, &rhs) + &bias;
        let gemm = Gemm::new(
            upload_as(&operands[0], Dtype::Bf16, left),
            upload_as(&operands[1], Dtype::Bf16, right),
        );
        let gemm = gemm.unwrap().with_bias(upload(&bias, Dtype::Bf16)).unwrap();
        let gemm = gemm.in_fp8(&client(), Recipe { formats, scaling }).unwrap();
        for (gemm, bound) in [(gemm.clone(), 3e-3), (gemm.with_f32_output(), 5e-4)] {
            let results = results(&gemm, &[m, n]);
            assert_eq!(results.len() > 1, Fp8::applies(&client()).is_ok());
            for (kernel, actual) in results {
                let error = relative_l2(&actual, &expected);
                println!("{kernel} by {scaling:?}, {} output: {error:.1e}", gemm.output_dtype());
                assert!(error < bound && actual.values.iter().all(|value| value.is_finite()));
                assert_eq!(
                    gemm.spot_check(&client(), &upload(&actual, gemm.output_dtype())),
                    Ok(())
                );
            }
        }
    }
}

#[test]
fn an_infinity_makes_nan_of_its_own_row_and_zeros_stay_zeros() {
    let mut lhs = Array::from_fn(&[3, 16], |at| at[0].min(1) as f64);
    lhs.values[20] = f64::INFINITY;
    let gemm = Gemm::new(upload(&lhs, Dtype::F16), upload(&Array::full(&[16, 1], 2.0), Dtype::F16));
    let recipe = Recipe { formats: [Fp8::E4M3; 2], scaling: Scaling::Block };
    for (kernel, actual) in results(&gemm.unwrap().in_fp8(&client(), recipe).unwrap(), &[3, 1]) {
        assert_eq!(format!("{:?}", actual.values), "[0.0, NaN, 32.0]", "{kernel}");
    }
}
