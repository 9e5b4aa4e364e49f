//! Blocks whose activations are made again in the backward pass.

use bf16_burn::checkpoint;
use burn::nn::conv::Conv2dConfig;
use burn::nn::transformer::{TransformerEncoderConfig, TransformerEncoderInput};
use burn::nn::{BatchNormConfig, LinearConfig};
use burn::optim::GradientsParams;
use burn::tensor::activation::{gelu, relu};

use crate::support::*;

fn replays() -> u64 {
    report().ops.get("recompute").map_or(0, |counts| counts.ran)
}

/// The loss and the gradients of three encoders with dropout, and the memory between the passes.
fn encoders(device: &Device, is_recomputed: bool) -> (Vec<Array>, u64) {
    device.seed(1);
    let blocks =
        [(); 3].map(|()| TransformerEncoderConfig::new(32, 128, 2, 1).init(device)).to_vec();
    per_parameter(&blocks, None);
    let dtype = device.settings().float_dtype.into();
    let mut x = upload::<3>(&normal(&[8, 64, 32], 1, half()), dtype, device);
    let before = bytes_in_use(device);
    for block in &blocks {
        let block = |x| block.forward(TransformerEncoderInput::new(x));
        x = if is_recomputed { checkpoint(block, x) } else { block(x) };
    }
    let loss = x.tanh().mean();
    let (value, kept) = (download(loss.clone()), bytes_in_use(device) - before);
    let gradients = GradientsParams::from_grads(loss.backward(), &blocks);
    ([value].into_iter().chain(per_parameter(&blocks, Some(&gradients))).collect(), kept)
}

#[test]
fn the_gradients_and_the_dropout_are_the_same_in_a_fraction_of_the_memory() {
    isolated(|| {
        let device = install_mixed(Options::default().deterministic(true));
        let [(expected, all), (actual, few)] = [false, true].map(|on| encoders(&device, on));
        assert!(actual == expected);
        assert!(4 * few < all, "{few} bytes against {all}");
        assert_eq!(replays(), 3);
    });
}

#[test]
fn the_same_with_half_tensors() {
    isolated(|| {
        let device = install(Options::default().deterministic(true));
        let [(expected, all), (actual, few)] = [false, true].map(|on| encoders(&device, on));
        assert!(actual == expected);
        assert!(4 * few < all, "{few} bytes against {all}");
    });
}

#[test]
fn running_statistics_advance_once() {
    under_mixed(|device| {
        let run = |is_recomputed| {
            device.seed(1);
            let block = (
                Conv2dConfig::new([8, 8], [3, 3]).init(device),
                BatchNormConfig::new(8).init(device),
            );
            let forward = |x| relu(block.1.forward(block.0.forward(x)));
            let x = leaf::<4>(&normal(&[4, 8, 14, 14], 1, half()), DType::F32);
            let y = if is_recomputed { checkpoint(forward, x.clone()) } else { forward(x.clone()) };
            [
                gradient_of(&x, &y.square().sum().backward()),
                download(block.1.running_mean.value_sync()),
            ]
        };
        for (actual, expected) in run(true).iter().zip(&run(false)) {
            assert!(relative_l2(actual, expected) < 1e-3);
        }
        assert_eq!(replays(), 1);
    });
}

#[test]
fn a_block_may_update_its_input_read_a_tensor_and_leave_one_behind() {
    under_mixed(|device| {
        let run = |is_recomputed| {
            device.seed(1);
            let (layer, mut left) = (LinearConfig::new(64, 64).init(device), None);
            let x = leaf::<2>(&normal(&[64, 64], 1, half()), DType::F32);
            let mut block = |x: Tensor<2>| {
                let hidden = layer.forward(x.clone());
                let patch = gelu(hidden.clone()).narrow(0, 0, 8);
                let y = layer.forward(x.slice_assign(s![8..16], patch)).tanh();
                assert!(download(y.clone()).values[0].is_finite());
                left = Some(hidden);
                let inner = checkpoint(|y| layer.forward(y).sin(), y);
                (layer.forward(inner.clone()), inner.mean())
            };
            let (y, penalty) = if is_recomputed {
                checkpoint(block, x.clone() * 2.0)
            } else {
                block(x.clone() * 2.0)
            };
            let left = download(left.unwrap());
            [left, gradient_of(&x, &(y.sum() + penalty).backward())]
        };
        for (actual, expected) in run(true).iter().zip(&run(false)) {
            assert!(relative_l2(actual, expected) < 1e-3);
        }
    });
}

#[test]
fn a_block_that_panics_leaves_the_device_as_it_was() {
    under_mixed(|device| {
        let x = leaf::<2>(&normal(&[8, 8], 1, half()), DType::F32);
        let block = |x: Tensor<2>| x.exp().matmul(Tensor::zeros([9, 9], device));
        assert!(!panic_of(|| drop(checkpoint(block, x.clone()))).is_empty());
        let gradients = checkpoint(|x| x.clone() * x, x.clone()).sum().backward();
        assert_eq!(gradient_of(&x, &gradients), download(x * 2.0));
    });
}

#[test]
fn burns_own_checkpointing_keeps_no_more() {
    let log = under_mixed(|device| {
        encoders(device, false);
        assert_eq!(
            encoders(&device.clone().gradient_checkpointing(), false).1,
            encoders(device, false).1
        );
    });
    assert!(log.is_none_or(|log| log.contains("bf16_burn::checkpoint")));
}
