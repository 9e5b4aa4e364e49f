use bf16_kernels::{Dtype, View, copy};

use crate::support::*;

/// Every value of `dtype`, the ties between them, and the f32 on each side of both.
fn hard_cases(dtype: Dtype) -> Vec<f32> {
    let exact = (0..=u16::MAX).map(|bits| match dtype {
        Dtype::Bf16 => half::bf16::from_bits(bits).to_f64(),
        _ => half::f16::from_bits(bits).to_f64(),
    });
    let ties = exact.clone().map(|value| value + (format(dtype).ulp(value) / 2.0).copysign(value));
    let centres = exact.chain(ties).map(|value| value as f32);
    let extremes = [1e5, f32::MAX, f32::from_bits(0x7f80_0001), f32::from_bits(u32::MAX)];
    centres.flat_map(|value| [value.next_down(), value, value.next_up()]).chain(extremes).collect()
}

#[test]
fn a_result_is_rounded_to_nearest_and_ties_go_to_even() {
    let client = client();
    for dtype in HALVES {
        let values = hard_cases(dtype);
        // Rows of one element take the path without vectors.
        for width in [1, 4] {
            let source =
                View::from_values(&client, &values, &[values.len() / width, width], Dtype::F32);
            let rounded = copy(&client, &source, dtype).to_values(&client).unwrap();
            for (&value, actual) in values.iter().zip(rounded) {
                let expected = format(dtype).round(value.into()) as f32;
                let is_right = actual.to_bits() == expected.to_bits();
                assert!(
                    is_right || (actual.is_nan() && expected.is_nan()),
                    "{value:e} in {dtype} is {actual:e}, not {expected:e}"
                );
            }
        }
    }
}
