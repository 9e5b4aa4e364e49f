use burn::nn::{PositionalEncodingConfig, RotaryEncodingConfig};

use crate::support::*;

#[test]
fn position_tables_are_right_at_position_2047() {
    let angle = |pair: usize| 2047.0 * 1e4f64.powf(-(pair as f64) / 32.0);
    let close = |actual: Array, expected: Array| {
        assert!((&actual - expected).values.iter().all(|miss| miss.abs() < 0.01), "{actual:?}")
    };
    let x = Array::from_fn(&[1, 1, 64], |at| f64::from(at[2] % 2 == 0));
    let turned = on_ours(&["rotary"], || {
        RotaryEncodingConfig::new(2048, 64).init(&device()).apply(leaf::<3>(&x, half()), 2047)
    });
    close(
        download(turned),
        Array::from_fn(&[1, 1, 64], |at| {
            if at[2] % 2 == 0 { angle(at[2] / 2).cos() } else { angle(at[2] / 2).sin() }
        }),
    );
    let waves =
        PositionalEncodingConfig::new(64).init(&device()).forward(full([1, 2048, 64], 0.0, half()));
    close(
        download(waves).narrow(1, 2047, 1),
        Array::from_fn(&[1, 1, 64], |at| {
            if at[2] % 2 == 0 { angle(at[2] / 2).sin() } else { angle(at[2] / 2).cos() }
        }),
    );
}

#[test]
fn rotary_encoding_matches_burns_own_in_both_passes() {
    let [x, dy] = [1, 2].map(|seed| normal(&[2, 9, 3, 16], seed, half()));
    let [expected, actual] =
        [(Device::flex().autodiff(), DType::F32), (device(), half())].map(|(device, dtype)| {
            let tensor = upload::<4>(&x, dtype, &device).require_grad();
            let y = RotaryEncodingConfig::new(20, 16)
                .init(&device)
                .apply(tensor.clone().swap_dims(1, 2), 5)
                .swap_dims(1, 2);
            [
                download(y.clone()),
                gradient_of(&tensor, &(y * upload(&dy, dtype, &device)).sum().backward()),
            ]
        });
    for (actual, expected) in actual.iter().zip(&expected) {
        Tolerance::roundings(format(half()), 2).assert(actual, expected, "rotary encoding");
    }
}
