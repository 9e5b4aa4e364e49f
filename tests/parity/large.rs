//! Sizes that only a large card holds.

use bf16_reference::rows;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::tensor::module::{attention, embedding, layer_norm};
use burn::tensor::ops::AttentionModuleOptions;
use burn::tensor::{Distribution, activation};

use crate::support::*;

#[test]
#[ignore = "needs 40 GB on a CUDA card"]
fn the_last_row_past_2_to_the_32_elements_is_right() {
    const WIDTH: usize = 4096;
    const HEIGHT: usize = (1 << 32) / WIDTH + 8;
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
