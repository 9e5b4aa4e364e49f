use bf16_reference::gemm::matmul;
use burn::nn::LinearConfig;
use burn::tensor::module::linear;

use crate::support::*;

#[test]
fn matmul_and_both_gradients_with_broadcast_batches() {
    isolated(check_broadcast_batches);
}

fn check_broadcast_batches() {
    for (dtype, [lhs, rhs]) in
        HALVES.into_iter().zip([[[2, 1, 33, 40], [1, 3, 40, 24]], [[2, 3, 17, 9], [2, 1, 9, 70]]])
    {
        let (a, b) = (normal(&lhs, 1, dtype), normal(&rhs, 2, dtype));
        let (expected, (x, y)) = (matmul(&a, &b), (leaf::<4>(&a, dtype), leaf::<4>(&b, dtype)));
        let upstream = normal(&expected.shape, 3, dtype);
        let product = on_ours(&["matmul"], || x.clone().matmul(y.clone()));
        assert_summed(&download(product.clone()), &expected, dtype, "the product");
        let gradients = on_ours(&["matmul_backward"], || {
            backward_with(product, upload(&upstream, dtype, &device()))
        });
        assert_summed(
            &gradient_of(&x, &gradients),
            &matmul(&upstream, &b.transposed()).summed_to(&lhs),
            dtype,
            "the left gradient",
        );
        assert_summed(
            &gradient_of(&y, &gradients),
            &matmul(&a.transposed(), &upstream).summed_to(&rhs),
            dtype,
            "the right gradient",
        );
    }
}

#[test]
fn linear_adds_its_bias_before_the_one_rounding() {
    isolated(check_linear);
}

fn check_linear() {
    for dtype in HALVES {
        let [x, weight, bias, upstream] = [&[3, 21, 40][..], &[40, 24], &[24], &[3, 21, 24]]
            .map(|shape| normal(shape, shape[0] as u64, dtype));
        let tensors = (leaf::<3>(&x, dtype), leaf::<2>(&weight, dtype), leaf::<1>(&bias, dtype));
        let y = on_ours(&["linear"], || {
            linear(tensors.0.clone(), tensors.1.clone(), Some(tensors.2.clone()))
        });
        let batched = weight.reshaped(&[1, 40, 24]);
        assert_summed(&download(y.clone()), &(&matmul(&x, &batched) + bias), dtype, "the output");
        let gradients = on_ours(&["linear_backward", "bias_backward"], || {
            backward_with(y, upload(&upstream, dtype, &device()))
        });
        assert_summed(
            &gradient_of(&tensors.0, &gradients),
            &matmul(&upstream, &batched.transposed()),
            dtype,
            "dX",
        );
        assert_summed(
            &gradient_of(&tensors.1, &gradients),
            &matmul(&x.transposed(), &upstream).summed_to(&[40, 24]),
            dtype,
            "dW",
        );
        assert_summed(
            &gradient_of(&tensors.2, &gradients),
            &upstream.summed_to(&[24]),
            dtype,
            "the bias's gradient",
        );
    }
}

#[test]
fn a_view_that_would_split_a_linear_layer_into_thin_products_is_copied() {
    isolated(|| {
        let (dtype, weight) = (half(), normal(&[1, 128, 128], 1, half()));
        // A short sequence does not repay the launch of a copy.
        for (length, copies) in [(8, [0, 0]), (4096, [1, 3])] {
            let [x, upstream] = [2, 3].map(|seed| normal(&[2, length, 128], seed, dtype));
            let leaves = (leaf::<3>(&x, dtype), leaf::<2>(&weight.reshaped(&[128, 128]), dtype));
            let before = report().repacks;
            let y =
                linear(leaves.0.clone().swap_dims(0, 1), leaves.1.clone(), None).swap_dims(0, 1);
            assert_summed(&download(y.clone()), &matmul(&x, &weight), dtype, "the output");
            let forward = report().repacks;
            let gradients = backward_with(y, upload(&upstream, dtype, &device()));
            let dx = matmul(&upstream, &weight.transposed());
            assert_summed(&gradient_of(&leaves.0, &gradients), &dx, dtype, "dX");
            let dw = matmul(&x.transposed(), &upstream).summed_to(&[128, 128]);
            assert_summed(&gradient_of(&leaves.1, &gradients), &dw, dtype, "dW");
            assert_eq!([forward - before, report().repacks - forward], copies);
        }
        let (x, before) = (normal(&[1, 2, 128], 2, dtype), report().repacks);
        let expanded = leaf::<3>(&x, dtype).expand([4096, 2, 128]);
        let y = expanded.matmul(leaf(&weight, dtype)).narrow(0, 4095, 1);
        assert_summed(&download(y), &matmul(&x, &weight), dtype, "an expanded view");
        assert_eq!(report().repacks, before, "a copy is never larger than its source");
    });
}

#[test]
fn empty_dimensions() {
    let product =
        |lhs, rhs| download(Tensor::<2>::ones(lhs, &device()).matmul(Tensor::ones(rhs, &device())));
    assert_eq!(product([4, 0], [0, 5]), Array::full(&[4, 5], 0.0));
    assert_eq!(product([0, 8], [8, 5]).shape, [0, 5]);
}

#[test]
fn a_transposed_view() {
    let a = leaf::<2>(&Array::new(&[2, 3], [1, 2, 3, 4, 5, 6]), half());
    assert_eq!(
        download(a.transpose().matmul(full([2, 2], 1.0, half()))),
        Array::new(&[3, 2], [5, 5, 7, 7, 9, 9])
    );
}

#[test]
fn one_past_a_tile() {
    // Lavapipe would take minutes over the full size.
    let size = if on_cuda() { 1024 } else { 64 };
    let (x, weight) = (full([2, size, size + 1], 1.0, half()), full([size + 1, size], 1.0, half()));
    let gradients = linear(x.clone(), weight.clone(), None).sum().backward();
    assert_eq!(gradient_of(&weight, &gradients), Array::full(&[size + 1, size], 2.0 * size as f64));
    assert_eq!(gradient_of(&x, &gradients), Array::full(&[2, size, size + 1], size as f64));
}

#[test]
fn a_tuning_for_one_width_serves_its_odd_neighbour() {
    for n in [8, 7] {
        assert_eq!(
            download(full([512, 128], 1.0, half()).matmul(full([128, n], 1.0, half()))),
            Array::full(&[512, n], 128.0)
        );
    }
}

#[test]
fn a_vector_goes_through_a_linear_layer() {
    let [cpu, ours] = twins(&device(), |device| LinearConfig::new(40, 24).init(device));
    let x = normal(&[40], 1, half());
    let expected = download(cpu.forward(upload::<1>(&x, DType::F32, &cpu.devices()[0])));
    assert_summed(&download(ours.forward(leaf::<1>(&x, half()))), &expected, half(), "the output");
}

#[test]
fn autocast_rounds_only_the_operands_in_both_passes() {
    for dtype in HALVES {
        let [a, b, upstream] =
            [[20, 48], [48, 24], [20, 24]].map(|shape| normal(&shape, shape[1] as u64, DType::F32));
        let (x, y) = (leaf::<2>(&a, DType::F32), leaf::<2>(&b, DType::F32));
        let product = bf16_burn::autocast(dtype.into(), || x.clone().matmul(y.clone()));
        let [a, b, rounded] = [&a, &b, &upstream].map(|array| array.rounded(format(dtype)));
        assert_summed(&download(product.clone()), &matmul(&a, &b), DType::F32, "the product");
        let gradients = backward_with(product, upload(&upstream, DType::F32, &device()));
        assert_summed(
            &gradient_of(&y, &gradients),
            &matmul(&a.transposed(), &rounded),
            DType::F32,
            "the gradient",
        );
        assert!(panic_of(|| x.matmul(y)).contains("autocast is off"));
    }
}

#[test]
fn a_bias_of_one_element_is_added_to_every_column() {
    let [x, weights, bias, dy] = [&[3, 5, 24][..], &[24, 16], &[1], &[3, 5, 16]]
        .map(|shape| normal(shape, shape.len() as u64, half()));
    let (own, layer) = (leaf::<1>(&bias, half()), leaf::<2>(&weights, half()));
    let y = linear(leaf::<3>(&x, half()), layer, Some(own.clone()));
    let gradients = backward_with(y.clone(), upload(&dy, half(), &device()));
    assert_summed(
        &download(y),
        &(&matmul(&x, &weights.reshaped(&[1, 24, 16])) + &bias),
        half(),
        "the output",
    );
    let total = Array::full(&[1], dy.values.iter().sum());
    assert_summed(&gradient_of(&own, &gradients), &total, half(), "the bias's gradient");
    let empty = linear(full([0, 24], 1.0, half()), leaf::<2>(&weights, half()), Some(own));
    assert_eq!(download(empty).shape, [0, 16]);
}
