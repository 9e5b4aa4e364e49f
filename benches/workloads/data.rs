//! Made-up inputs that are the same on every device.

use bf16_reference::{Array, Format};
use burn::nn::loss::CrossEntropyLossConfig;
use burn::prelude::*;
use burn::tensor::Distribution;

use super::job::Size;

/// Numbers in `1..below` that look random, and that the twins can repeat.
pub fn numbers(count: usize, below: usize) -> Vec<i32> {
    let mut state = 1u64;
    let mut next = || {
        state = state * 48271 % 2147483647;
        1 + (state % (below as u64 - 1)) as i32
    };
    (0..count).map(|_| next()).collect()
}

/// Inputs and flat targets, sent from the host as a loader would.
pub fn batch(
    [b, t]: [usize; 2],
    vocab: usize,
    device: &Device,
) -> (Tensor<2, Int>, Tensor<1, Int>) {
    let tokens = Tensor::<2, Int>::from_data(
        TensorData::new(numbers(b * (t + 1), vocab), [b, t + 1]),
        device,
    );
    (tokens.clone().narrow(1, 0, t), tokens.narrow(1, 1, t).reshape([b * t]))
}

/// The loss of a language model on one batch of tokens that stays on the device.
pub fn predict<M>(
    [b, t]: [usize; 2],
    vocab: usize,
    device: &Device,
    logits: fn(&M, Tensor<2, Int>) -> Tensor<2>,
) -> impl FnMut(&M) -> Tensor<1> + use<M> {
    let tokens = Tensor::<2, Int>::from_data(
        TensorData::new(numbers(b * (t + 1), vocab), [b, t + 1]),
        device,
    );
    let loss = CrossEntropyLossConfig::new().init(device);
    move |model| {
        loss.forward(
            logits(model, tokens.clone().narrow(1, 0, t)),
            tokens.clone().narrow(1, 1, t).reshape([b * t]),
        )
    }
}

/// Values from 0 up to 1.
pub fn noise(count: usize, seed: u64) -> Vec<f32> {
    let mix = |x: u64| (x ^ (x >> 31)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (0..count as u64)
        .map(|i| (mix(mix(mix(i + 1) ^ seed)) >> 40) as f32 / (1 << 24) as f32)
        .collect()
}

pub fn labels(count: usize, classes: usize, device: &Device) -> Tensor<1, Int> {
    let labels: Vec<_> = noise(count, 7).iter().map(|u| (u * classes as f32) as i32).collect();
    Tensor::from_ints(&labels[..], device)
}

/// Standard normal values. Small ones are drawn on the host.
pub fn normal<const D: usize>(size: Size, shape: [usize; D], device: &Device) -> Tensor<D> {
    match size {
        Size::Full => Tensor::random(shape, Distribution::Normal(0.0, 1.0), device),
        Size::Small => {
            let values = Array::normal(&shape, 1, Format::Bf16);
            Tensor::from_data(TensorData::new(values.to_f32(), shape), device)
        }
    }
}

/// The loss of a classifier on one batch that stays on the device.
pub fn classify<M, const D: usize>(
    x: Tensor<D>,
    classes: usize,
    forward: fn(&M, Tensor<D>) -> Tensor<2>,
) -> impl FnMut(&M) -> Tensor<1> + use<M, D> {
    let y = labels(x.dims()[0], classes, &x.device());
    let loss = CrossEntropyLossConfig::new().init(&x.device());
    move |model| loss.forward(forward(model, x.clone()), y.clone())
}
