//! MobileNetV2, whose blocks widen, filter each channel alone, and narrow again.

use burn::nn::{Dropout, DropoutConfig, Linear, LinearConfig};
use burn::prelude::*;
use burn::tensor::{activation::relu6, module::adaptive_avg_pool2d};

use super::conv_norm::{self, CLASSES, ConvNorm, square};
use super::job::{Job, Size};

/// Of each stage: the expansion, the channels, the blocks and the first one's stride.
const STAGES: [[usize; 4]; 7] = [
    [1, 16, 1, 1],
    [6, 24, 2, 2],
    [6, 32, 3, 2],
    [6, 64, 4, 2],
    [6, 96, 3, 1],
    [6, 160, 3, 2],
    [6, 320, 1, 1],
];

#[derive(Module, Debug)]
struct Block {
    widen: Option<ConvNorm>,
    filter: ConvNorm,
    narrow: ConvNorm,
}

#[derive(Module, Debug)]
struct MobileNet {
    stem: ConvNorm,
    blocks: Vec<Block>,
    top: ConvNorm,
    drop: Dropout,
    head: Linear,
}

impl Block {
    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        let y = self.widen.iter().fold(x.clone(), |y, widen| relu6(widen.forward(y)));
        let y = self.narrow.forward(relu6(self.filter.forward(y)));
        if y.dims() == x.dims() { y + x } else { y }
    }
}

impl MobileNet {
    fn new(size: Size, dev: &Device) -> Self {
        let stem = ConvNorm::new(square(3, 32, 3, 2), dev);
        let (mut blocks, mut from) = (Vec::new(), 32);
        for &[expansion, to, depth, stride] in &STAGES[..size.layers(STAGES.len())] {
            for index in 0..depth {
                let (wide, stride) = (from * expansion, if index == 0 { stride } else { 1 });
                blocks.push(Block {
                    widen: (expansion > 1).then(|| ConvNorm::new(square(from, wide, 1, 1), dev)),
                    filter: ConvNorm::new(square(wide, wide, 3, stride).with_groups(wide), dev),
                    narrow: ConvNorm::new(square(wide, to, 1, 1), dev),
                });
                from = to;
            }
        }
        let width = size.pick(1280, 64);
        Self {
            stem,
            blocks,
            top: ConvNorm::new(square(from, width, 1, 1), dev),
            drop: DropoutConfig::new(size.dropout(0.2)).init(),
            head: LinearConfig::new(width, CLASSES).init(dev),
        }
    }

    fn forward(&self, images: Tensor<4>) -> Tensor<2> {
        let x =
            self.blocks.iter().fold(relu6(self.stem.forward(images)), |x, block| block.forward(x));
        let x = adaptive_avg_pool2d(relu6(self.top.forward(x)), [1, 1]).flatten::<2>(1, 3);
        self.head.forward(self.drop.forward(x))
    }
}

pub fn train(size: Size) -> Box<dyn Job> {
    conv_norm::train(size, move |dev| MobileNet::new(size, dev), MobileNet::forward)
}
