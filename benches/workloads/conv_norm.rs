//! What the convolutional classifiers share: a convolution with its batch norm, and their training.

use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::{BatchNorm, BatchNormConfig, PaddingConfig2d};
use burn::optim::{SgdConfig, momentum::MomentumConfig};
use burn::prelude::*;

use super::data::{classify, normal};
use super::job::{Job, PLAIN, Size, Training};

pub(super) const CLASSES: usize = 1000;

#[derive(Module, Debug)]
pub(super) struct ConvNorm {
    conv: Conv2d,
    norm: BatchNorm,
}

pub(super) fn padding(by: usize) -> PaddingConfig2d {
    PaddingConfig2d::Explicit(by, by, by, by)
}

/// A square convolution that keeps the image's size, but for its stride.
pub(super) fn square(from: usize, to: usize, kernel: usize, stride: usize) -> Conv2dConfig {
    Conv2dConfig::new([from, to], [kernel; 2])
        .with_stride([stride; 2])
        .with_padding(padding(kernel / 2))
}

impl ConvNorm {
    pub(super) fn new(conv: Conv2dConfig, dev: &Device) -> Self {
        let norm = BatchNormConfig::new(conv.channels[1]).init(dev);
        Self { conv: conv.with_bias(false).init(dev), norm }
    }

    pub(super) fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        self.norm.forward(self.conv.forward(x))
    }
}

/// SGD with momentum, on one batch of ImageNet's size that is already on the device.
pub(super) fn train<M: Module + 'static>(
    size: Size,
    build: impl Fn(&Device) -> M + 'static,
    forward: fn(&M, Tensor<4>) -> Tensor<2>,
) -> Box<dyn Job> {
    let shape = size.pick([128, 3, 224, 224], [4, 3, 32, 32]);
    let optimizer =
        || SgdConfig::new().with_momentum(Some(MomentumConfig::new().with_dampening(0.))).init();
    let training = Training { optimizer, rate: 0.01, ..PLAIN };
    training.on_data(build, move |dev| classify(normal(size, shape, dev), CLASSES, forward))
}
