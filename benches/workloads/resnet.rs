//! ResNet-18 with batch norm and SGD with momentum, on one batch that is already on the device.

use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::pool::{MaxPool2d, MaxPool2dConfig};
use burn::nn::{BatchNorm, BatchNormConfig, Linear, LinearConfig, PaddingConfig2d};
use burn::optim::{ModuleOptimizer, SgdConfig, momentum::MomentumConfig};
use burn::prelude::*;
use burn::tensor::{activation::relu, module::adaptive_avg_pool2d};

use super::data::{classify, normal};
use super::job::{Job, PLAIN, Size, Training};

#[derive(Module, Debug)]
struct ConvNorm {
    conv: Conv2d,
    norm: BatchNorm,
}

#[derive(Module, Debug)]
struct Block {
    first: ConvNorm,
    second: ConvNorm,
    shortcut: Option<ConvNorm>,
}

#[derive(Module, Debug)]
struct ResNet {
    stem: ConvNorm,
    pool: MaxPool2d,
    blocks: Vec<Block>,
    head: Linear,
}

fn padding(by: usize) -> PaddingConfig2d {
    PaddingConfig2d::Explicit(by, by, by, by)
}

fn sgd() -> ModuleOptimizer {
    SgdConfig::new().with_momentum(Some(MomentumConfig::new().with_dampening(0.))).init()
}

impl ConvNorm {
    fn new(from: usize, to: usize, kernel: usize, stride: usize, dev: &Device) -> Self {
        let conv = Conv2dConfig::new([from, to], [kernel; 2])
            .with_stride([stride; 2])
            .with_padding(padding(kernel / 2));
        Self { conv: conv.with_bias(false).init(dev), norm: BatchNormConfig::new(to).init(dev) }
    }

    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        self.norm.forward(self.conv.forward(x))
    }
}

impl ResNet {
    fn new(widths: &[usize], dev: &Device) -> Self {
        let block = |pair: &[usize]| {
            let (from, to) = (pair[0], pair[1]);
            Block {
                first: ConvNorm::new(from, to, 3, to / from, dev),
                second: ConvNorm::new(to, to, 3, 1, dev),
                shortcut: (from != to).then(|| ConvNorm::new(from, to, 1, 2, dev)),
            }
        };
        Self {
            stem: ConvNorm::new(3, 64, 7, 2, dev),
            pool: MaxPool2dConfig::new([3, 3]).with_strides([2, 2]).with_padding(padding(1)).init(),
            blocks: widths.windows(2).map(block).collect(),
            head: LinearConfig::new(widths[widths.len() - 1], 1000).init(dev),
        }
    }

    fn forward(&self, images: Tensor<4>) -> Tensor<2> {
        let mut x = self.pool.forward(relu(self.stem.forward(images)));
        for block in &self.blocks {
            let y = block.second.forward(relu(block.first.forward(x.clone())));
            x = relu(y + block.shortcut.iter().fold(x, |x, shortcut| shortcut.forward(x)));
        }
        self.head.forward(adaptive_avg_pool2d(x, [1, 1]).flatten::<2>(1, 3))
    }
}

pub fn train(size: Size) -> Box<dyn Job> {
    let shape = size.pick([128, 3, 224, 224], [4, 3, 32, 32]);
    // At full depth any rounding to bf16, PyTorch's too, changes the gradients by 0.7 to 1.
    let widths: &[_] = size.pick(&[64, 64, 64, 128, 128, 256, 256, 512, 512], &[64, 64, 128]);
    let training = Training { optimizer: sgd, rate: 0.01, ..PLAIN };
    training.on_data(
        move |dev| ResNet::new(widths, dev),
        move |dev| classify(normal(size, shape, dev), 1000, ResNet::forward),
    )
}
