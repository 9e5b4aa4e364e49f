//! ResNet-18 and ResNet-50.

use burn::nn::pool::{MaxPool2d, MaxPool2dConfig};
use burn::nn::{Linear, LinearConfig};
use burn::prelude::*;
use burn::tensor::{activation::relu, module::adaptive_avg_pool2d};

use super::conv_norm::{CLASSES, ConvNorm, padding, square, train};
use super::job::{Job, Size};

#[derive(Module, Debug)]
struct Block {
    /// Each is followed by a ReLU.
    inner: Vec<ConvNorm>,
    last: ConvNorm,
    shortcut: Option<ConvNorm>,
}

#[derive(Module, Debug)]
struct ResNet {
    stem: ConvNorm,
    pool: MaxPool2d,
    blocks: Vec<Block>,
    head: Linear,
}

impl Block {
    fn new(from: usize, to: usize, stride: usize, is_bottleneck: bool, dev: &Device) -> Self {
        let layer = |from, to, kernel, stride| ConvNorm::new(square(from, to, kernel, stride), dev);
        let (inner, last) = match is_bottleneck {
            true => {
                let inner = vec![layer(from, to / 4, 1, 1), layer(to / 4, to / 4, 3, stride)];
                (inner, layer(to / 4, to, 1, 1))
            }
            false => (vec![layer(from, to, 3, stride)], layer(to, to, 3, 1)),
        };
        Self { inner, last, shortcut: (from != to).then(|| layer(from, to, 1, stride)) }
    }

    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        let y =
            self.last.forward(self.inner.iter().fold(x.clone(), |y, layer| relu(layer.forward(y))));
        relu(y + self.shortcut.iter().fold(x, |x, shortcut| shortcut.forward(x)))
    }
}

impl ResNet {
    /// `depths` are the blocks of each stage.
    fn new(depths: &[usize], is_bottleneck: bool, dev: &Device) -> Self {
        let stem = ConvNorm::new(square(3, 64, 7, 2), dev);
        let (mut blocks, mut from) = (Vec::new(), 64);
        for (stage, &depth) in depths.iter().enumerate() {
            let to = if is_bottleneck { 256 } else { 64 } << stage;
            for index in 0..depth {
                let stride = if stage > 0 && index == 0 { 2 } else { 1 };
                blocks.push(Block::new(
                    std::mem::replace(&mut from, to),
                    to,
                    stride,
                    is_bottleneck,
                    dev,
                ));
            }
        }
        Self {
            stem,
            pool: MaxPool2dConfig::new([3, 3]).with_strides([2, 2]).with_padding(padding(1)).init(),
            blocks,
            head: LinearConfig::new(from, CLASSES).init(dev),
        }
    }

    fn forward(&self, images: Tensor<4>) -> Tensor<2> {
        let x = self.pool.forward(relu(self.stem.forward(images)));
        let x = self.blocks.iter().fold(x, |x, block| block.forward(x));
        self.head.forward(adaptive_avg_pool2d(x, [1, 1]).flatten::<2>(1, 3))
    }
}

/// At full depth any rounding to bf16, PyTorch's too, changes the gradients by 0.7 to 1.
const SHALLOW: &[usize] = &[1, 1];

pub fn resnet18(size: Size) -> Box<dyn Job> {
    train(size, move |dev| ResNet::new(size.pick(&[2; 4], SHALLOW), false, dev), ResNet::forward)
}

pub fn resnet50(size: Size) -> Box<dyn Job> {
    let depths = size.pick(&[3, 4, 6, 3][..], SHALLOW);
    train(size, move |dev| ResNet::new(depths, true, dev), ResNet::forward)
}
