//! An op that is put off must behave as if it had run where it was written.

use burn::tensor::activation::softmax;

use super::*;

fn matrix(seed: u64, device: &Device) -> Tensor<2> {
    upload(&normal(&[16, 16], seed, DType::F32), DType::F32, device)
}

#[test]
fn a_sync_computes_a_result_that_is_kept_but_not_weights_that_were_fused() {
    under_mixed(|device| {
        let ran = |op| {
            device.sync().unwrap();
            report().ran(op)
        };
        let [q, k, v] = [1, 2, 3].map(|seed| matrix(seed, device));
        drop(q.clone().matmul(k.clone()));
        let _kept = q.clone().matmul(k.clone());
        assert_eq!(ran("matmul"), 2, "a benchmark drops the products that it times");
        let weights = softmax(q.matmul(k), 1);
        let _output = weights.clone().matmul(v);
        assert_eq!(["matmul", "softmax", "attention"].map(ran), [2, 0, 1]);
        download(weights);
        assert_eq!(["matmul", "softmax", "attention"].map(ran), [3, 1, 1]);
    });
}

#[test]
fn a_product_keeps_its_scope_its_operands_and_its_device() {
    under_mixed(|device| {
        let (mut x, y) = (matrix(1, &device.clone().inner()), matrix(2, device));
        let exact = bf16_reference::gemm::matmul(&download(x.clone()), &download(y.clone()));
        let in_f16 = bf16_burn::autocast(FloatDType::F16, || x.clone().matmul(y.clone()));
        let in_bf16 = x.clone().matmul(y);
        assert_eq!(in_f16.device(), *device);
        x.inplace(|x| x.slice_assign(s![0..8], Tensor::zeros([8, 16], &device.clone().inner())));
        download(x);
        let errors = std::thread::spawn(move || {
            let rounded = bf16_burn::full_precision(|| download(in_bf16));
            [download(in_f16), rounded].map(|product| relative_l2(&product, &exact))
        });
        let [in_f16, in_bf16] = errors.join().unwrap();
        assert!(in_f16 < 5e-4 && (1e-3..1e-2).contains(&in_bf16), "{in_f16}, {in_bf16}");
    });
}

#[test]
fn results_that_pile_up_do_not_keep_their_operands() {
    under_mixed(|device| {
        let rows = matrix(1, device);
        let mut means = Vec::new();
        for step in 0..100 {
            let held = rows.clone() + step;
            let mean = held.clone().mean_dim(1);
            // Every other one is taken up by a later op too.
            drop((step % 2 == 0).then(|| held.clone() - mean.clone()));
            means.push((held, mean));
        }
        let waiting = means.iter().filter(|(held, _)| !held.can_mut()).count();
        assert!((1..32).contains(&waiting), "{waiting}");
    });
}

#[test]
fn a_mask_may_be_assigned_in_the_middle_of_attention() {
    under_mixed(|_| {
        assert_recognised("attention", 0.012, |x| {
            let scores = x.get(0, [9, 32]).matmul(x.get(1, [32, 12])) / 6.0;
            let mask = Tensor::zeros([9, 12], &x.1).slice_fill(s![.., 8..], -100.0);
            softmax(scores + mask, 1).matmul(x.get(2, [12, 16]))
        });
    });
}

#[test]
fn weights_that_burn_composes_can_be_read_while_other_ops_wait() {
    let product = |device: &Device| {
        let [a, b] = [1, 2].map(|seed| matrix(seed, device).cast(device.settings().float_dtype));
        a.matmul(b)
    };
    let weights =
        |device: &Device| burn::tensor::activation::quiet_softmax(product(device) / 8.0, 1);
    let expected = download(weights(&Device::flex()));
    for others in 0..8 {
        let (weights, _others) =
            (weights(&device()), Vec::from_iter((0..others).map(|_| product(&device()))));
        assert!(relative_l2(&download(weights), &expected) < 0.02);
    }
}

#[test]
fn a_long_chain_does_not_overflow_the_stack() {
    under_mixed(|device| {
        let product = || matrix(1, device).matmul(matrix(2, device));
        let scaled = (0..20_000).fold(product(), |x, _| x * -1.0);
        assert_eq!(download(scaled), download(product()));
    });
}
