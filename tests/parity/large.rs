//! Sizes that only a large card holds.

use bf16_reference::rows;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::tensor::module::{attention, embedding, layer_norm};
use burn::tensor::ops::AttentionModuleOptions;
use burn::tensor::{Distribution, activation};

use crate::support::*;

const WIDTH: usize = 4096;
/// Row 7 and the last row lie 2^32 elements apart.
const HEIGHT: usize = (1 << 32) / WIDTH + 8;

/// The engine's own kernels, on a tensor of ones whose last row is different.
fn arithmetic_and_reductions(height: usize) {
    let (device, end) = (device().inner(), height - 1);
    let row = Array::from_fn(&[1, WIDTH], |at| if at[1] == 77 { 9.0 } else { 2.0 });
    let stored = |x: Tensor<2>| {
        device.sync().unwrap();
        x
    };
    let last = |x: Tensor<2>| download(stored(x).narrow(0, end, 1)).values;
    let ones = || Tensor::<2>::ones([height, WIDTH], &device);
    let small = upload::<2>(&row, half(), &device);

    let x = stored(Tensor::cat(vec![ones().narrow(0, 0, end), small.clone()], 0));
    assert_eq!(download(x.clone().narrow(0, 7, 1)).values, [1.0; WIDTH]);
    assert_eq!(last(x.clone() * 2.0 + small.clone()), row.map(|x| 3.0 * x).values);
    assert_eq!(last(stored(ones()).slice_assign([end..height, 0..WIDTH], small)), row.values);
    let across = stored(Tensor::<2>::ones([WIDTH, height], &device));
    assert_eq!(last(x.clone() + across.transpose()), row.map(|x| x + 1.0).values);
    assert_eq!(download(stored(x.clone().flip([0])).narrow(0, 0, 1)).values, row.values);

    assert_eq!(download(x.clone().max_dim(0)).values, row.values);
    assert_eq!(last(x.clone().argmax(1).float()), [77.0]);
    assert_eq!(last(x.clone().topk(2, 1)), [9.0, 2.0]);
    assert!(x.clone().argmax(0).into_data().iter::<i64>().all(|index| index == end as i64));
    assert_eq!(download((x - 2.0).clamp_min(0.0).sum()).values, [7.0]);

    let noise = stored(Tensor::random([height, WIDTH], Distribution::Default, &device));
    assert_ne!(download(noise.clone().narrow(0, 7, 1)).values, last(noise));
}

#[test]
#[ignore = "needs 40 GB on a CUDA card"]
fn arithmetic_past_2_to_the_32_elements_is_right() {
    isolated(|| arithmetic_and_reductions(HEIGHT));
}

#[test]
#[cfg(feature = "fusion")]
fn the_same_arithmetic_is_right_on_a_few_rows() {
    isolated(|| arithmetic_and_reductions(12));
}

#[test]
#[ignore = "needs 40 GB on a CUDA card"]
fn the_last_row_past_2_to_the_32_elements_is_right() {
    isolated(|| {
        let (dtype, device) = (DType::BF16, device());
        let (table, last) =
            (normal(&[2, WIDTH], 1, dtype), |x: Tensor<2>| download(x.narrow(0, HEIGHT - 1, 1)));
        let (row, ids) = (
            table.narrow(0, 1, 1),
            Array::from_fn(&[1, HEIGHT], |at| f64::from(at[1] == HEIGHT - 1)),
        );
        let weights = leaf::<2>(&table, dtype);
        let tracked = embedding(weights.clone(), indices(&ids, &device)).reshape([HEIGHT, WIDTH]);
        let x = tracked.clone().inner();

        assert_rounded(
            &last(activation::softmax(x.clone(), 1)),
            &rows::softmax(&row),
            dtype,
            "softmax",
        );
        let normalized = rows::Norm { centered: true, epsilon: 1e-5 }.normalized(&row);
        assert_rounded(
            &last(layer_norm(x.clone(), Tensor::ones([WIDTH], &x.device()), None, 1e-5)),
            &normalized,
            dtype,
            "layer norm",
        );
        assert_rounded(
            &last(activation::silu(x.clone())),
            &row.map(|x| bf16_reference::activation::silu(x).0),
            dtype,
            "SiLU",
        );
        assert_summed(&last(x.clone().sum_dim(1)), &row.summed_to(&[1, 1]), dtype, "the sum");
        let product = x.matmul(weights.clone().inner().transpose());
        assert_summed(
            &last(product),
            &bf16_reference::gemm::matmul(&row, &table.transposed()),
            dtype,
            "matmul",
        );

        // Every row but the last is padding.
        let function = CrossEntropyLossConfig::new().with_pad_tokens(Some(vec![0])).init(&device);
        let gradients =
            function.forward(tracked, indices(&ids.reshaped(&[HEIGHT]), &device)).backward();
        let (_, expected) =
            rows::cross_entropy(&table, &[None, Some(1)], &Array::full(&[WIDTH], 1.0), 0.0);
        assert_rounded(&gradient_of(&weights, &gradients), &expected, dtype, "the gradient");
    });
}

#[test]
#[ignore = "needs a CUDA card"]
fn attention_of_length_32768_trains_in_linear_memory() {
    isolated(|| {
        let device = device();
        let in_use = || device.sync().map(|()| device.memory_pool_usage().unwrap()).unwrap();
        let footprints = [16_384, 32_768].map(|length| {
            let before = in_use().bytes_in_use;
            let [q, k, mut v] = [(); 3].map(|()| {
                Tensor::<4>::random([1, 8, length, 64], Distribution::Normal(0.0, 1.0), &device)
            });
            let (mut losses, mut held) = (Vec::new(), 0);
            for _ in 0..2 {
                let [q, k, leaf] = [&q, &k, &v].map(|tensor| tensor.clone().require_grad());
                let y = attention(
                    q,
                    k,
                    leaf.clone(),
                    None,
                    None,
                    AttentionModuleOptions { is_causal: true, ..Default::default() },
                );
                let loss = y.square().sum();
                held = in_use().bytes_in_use - before;
                v = Tensor::from_inner(v.inner() - leaf.grad(&loss.backward()).unwrap() * 0.1);
                losses.push(loss.into_scalar::<f32>());
            }
            assert!(losses[1] < losses[0], "{losses:?}");
            held as f64
        });
        // The scores alone would take 16 GiB.
        assert!(
            footprints[1] < 2.1 * footprints[0] && in_use().bytes_reserved < 4 << 30,
            "{footprints:?} {:?}",
            in_use()
        );
    });
}
