//! Sorting, and what samples tokens with it.

use burn::tensor::activation::softmax;

use crate::support::*;

/// The first `k` indices of each row, in order. Among equals the first comes first.
fn order(rows: &Array, k: usize, is_descending: bool) -> Array {
    let key = |x: f64| if x.is_nan() { f64::NAN } else { x + 0.0 };
    let sorted = rows.values.chunks(rows.shape[1]).flat_map(|row| {
        let mut indices = Vec::from_iter(0..row.len());
        indices.sort_by(|&a, &b| {
            let rising = key(row[a]).total_cmp(&key(row[b]));
            if is_descending { rising.reverse() } else { rising }
        });
        indices.into_iter().take(k).map(|index| index as f64)
    });
    Array::new(&[rows.shape[0], k], sorted)
}

fn host<const D: usize>(tensor: Tensor<D, Int>) -> Array {
    Array::new(&tensor.dims(), tensor.into_data().iter::<f64>())
}

fn assert_picks(rows: &Array, (values, indices): (Tensor<2>, Tensor<2, Int>), expected: &Array) {
    assert_eq!(host(indices), *expected);
    let picked = Array::from_fn(&expected.shape, |at| rows.at(&[at[0], expected.at(at) as usize]));
    let bits = |array: Array| array.values.into_iter().map(|x| (!x.is_nan()).then(|| x.to_bits()));
    assert!(bits(download(values)).eq(bits(picked)));
}

#[test]
fn rows_of_any_length_with_ties_and_special_values() {
    for (shape, dtype) in
        [([3, 1], half()), ([700, 5], half()), ([2, 2048], DType::F32), ([3, 7001], half())]
    {
        let mut rows = normal(&shape, 1, dtype);
        let special = [0.0, f64::NAN, -0.0, f64::NEG_INFINITY, -f64::NAN, f64::INFINITY, 0.0];
        rows.values.iter_mut().step_by(3).zip(special).for_each(|(x, value)| *x = value);
        let x = upload::<2>(&rows, dtype, &device());
        let sorted = on_ours(&["sort"], || x.clone().sort_with_indices(1));
        assert_picks(&rows, sorted, &order(&rows, shape[1], false));
        let (values, indices) = x.clone().transpose().sort_descending_with_indices(0);
        assert_picks(
            &rows,
            (values.transpose(), indices.transpose()),
            &order(&rows, shape[1], true),
        );
        #[cfg(feature = "fusion")]
        for k in [50, 2500].into_iter().filter(|&k| k < shape[1]) {
            assert_picks(
                &rows,
                on_ours(&["topk"], || x.clone().topk_with_indices(k, 1)),
                &order(&rows, k, true),
            );
        }
    }
}

#[test]
fn integers_of_both_signs_and_widths() {
    for (dtype, largest) in [(DType::I32, i64::from(i32::MAX)), (DType::I64, i64::MAX)] {
        let mut values: Vec<_> =
            (0..3000).map(|i| (i * 7919 % 101 - 50) * (largest / 50)).collect();
        values.extend([largest, -largest - 1]);
        let x = Tensor::<1, Int>::from_data(&values[..], (&device(), dtype));
        let mut indices = Vec::from_iter(0..values.len() as i64);
        indices.sort_by_key(|&index| values[index as usize]);
        assert!(on_ours(&["sort"], || x.clone().argsort(0)).into_data().iter::<i64>().eq(indices));
        values.sort_by(|a, b| b.cmp(a));
        #[cfg(feature = "fusion")]
        assert!(
            on_ours(&["topk"], || x.clone().topk_with_indices(20, 0))
                .0
                .into_data()
                .iter::<i64>()
                .eq(values[..20].to_vec())
        );
        assert!(x.sort_descending(0).into_data().iter::<i64>().eq(values));
    }
}

#[test]
fn a_gradient_returns_to_where_its_value_was() {
    let x = leaf::<2>(&Array::new(&[1, 4], [3, 1, 4, 2]), half());
    let dy = upload(&Array::new(&[1, 4], [10, 20, 30, 40]), half(), &device());
    let gradients = backward_with(x.clone().sort(1), dy);
    assert_eq!(gradient_of(&x, &gradients), Array::new(&[1, 4], [30, 10, 40, 20]));
}

#[test]
fn nucleus_sampling_draws_only_from_the_nucleus_and_in_proportion() {
    under_mixed(|device| {
        let likely = [(4000, 0.5), (17, 0.25), (2222, 0.125)];
        let chance = |token| likely.iter().find(|x| x.0 == token).map_or(0.125 / 4997.0, |x| x.1);
        let logits = Array::from_fn(&[2, 5000], |at| f64::ln(chance(at[1])));
        let probabilities = softmax(upload::<2>(&logits, DType::F32, device), 1);
        let (sorted, tokens) = probabilities.sort_descending_with_indices(1);
        let is_past = (sorted.clone().cumsum(1) - sorted.clone()).greater_elem(0.8);
        let drawn = host(tokens.gather(1, sorted.mask_fill(is_past, 0.0).categorical(1000)));
        let counts = likely.map(|x| drawn.values.iter().filter(|&&own| own == x.0 as f64).count());
        assert_eq!(counts.iter().sum::<usize>(), 2000);
        for (count, (_, chance)) in counts.into_iter().zip(likely) {
            assert!((count as f64 / 2000.0 - chance / 0.875).abs() < 0.05, "{counts:?}");
        }
    });
}
