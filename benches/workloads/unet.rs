//! A small diffusion U-Net that learns to find the noise in images of 32 x 32.

use burn::nn::conv::Conv2d;
use burn::nn::interpolate::{Interpolate2d, Interpolate2dConfig};
use burn::nn::loss::{MseLoss, Reduction};
use burn::nn::{GroupNorm, GroupNormConfig, Linear, LinearConfig};
use burn::prelude::*;
use burn::tensor::{activation::silu, module::attention};

use super::conv_norm::square;
use super::data::{labels, normal};
use super::job::{Job, PLAIN, Size};

const HEADS: usize = 4;
const TIMES: usize = 1000;

fn group_norm(channels: usize, dev: &Device) -> GroupNorm {
    GroupNormConfig::new((channels / 4).min(32), channels).init(dev)
}

#[derive(Module, Debug)]
struct Residual {
    norms: [GroupNorm; 2],
    convs: [Conv2d; 2],
    time: Linear,
    shortcut: Option<Conv2d>,
}

impl Residual {
    fn new(from: usize, to: usize, time: usize, dev: &Device) -> Self {
        Self {
            norms: [from, to].map(|channels| group_norm(channels, dev)),
            convs: [from, to].map(|channels| square(channels, to, 3, 1).init(dev)),
            time: LinearConfig::new(time, to).init(dev),
            shortcut: (from != to).then(|| square(from, to, 1, 1).init(dev)),
        }
    }

    fn forward(&self, x: Tensor<4>, time: &Tensor<2>) -> Tensor<4> {
        let layer = |index: usize, x| self.convs[index].forward(silu(self.norms[index].forward(x)));
        let y = layer(0, x.clone()) + self.time.forward(silu(time.clone())).unsqueeze_dims(&[2, 3]);
        layer(1, y) + self.shortcut.iter().fold(x, |x, shortcut| shortcut.forward(x))
    }
}

#[derive(Module, Debug)]
struct Attention {
    norm: GroupNorm,
    qkv: Conv2d,
    out: Conv2d,
}

impl Attention {
    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        let shape @ [batch, channels, height, width] = x.dims();
        let qkv = self.qkv.forward(self.norm.forward(x.clone()));
        let [q, k, v] = [0, 1, 2].map(|part| {
            let part = qkv.clone().narrow(1, part * channels, channels);
            part.reshape([batch, HEADS, channels / HEADS, height * width]).swap_dims(2, 3)
        });
        let y = attention(q, k, v, None, None, Default::default());
        x + self.out.forward(y.swap_dims(2, 3).reshape(shape))
    }
}

#[derive(Module, Debug)]
struct Level {
    blocks: Vec<Residual>,
    /// After the blocks: of stride 2 on the way down, and on a doubled image on the way up.
    resize: Option<Conv2d>,
}

#[derive(Module, Debug)]
struct UNet {
    time: [Linear; 2],
    stem: Conv2d,
    down: Vec<Level>,
    middle: [Residual; 2],
    attention: Attention,
    up: Vec<Level>,
    double: Interpolate2d,
    norm: GroupNorm,
    head: Conv2d,
}

impl UNet {
    fn new(widths: &[usize], depth: usize, dev: &Device) -> Self {
        let (base, time) = (widths[0], 4 * widths[0]);
        let (mut down, mut up, mut skips, mut from) = (Vec::new(), Vec::new(), vec![base], base);
        for (index, &to) in widths.iter().enumerate() {
            let block = |_| Residual::new(std::mem::replace(&mut from, to), to, time, dev);
            let blocks = (0..depth).map(block).collect();
            let resize = (index + 1 < widths.len()).then(|| square(to, to, 3, 2).init(dev));
            skips.extend(vec![to; depth + usize::from(resize.is_some())]);
            down.push(Level { blocks, resize });
        }
        let middle = [(); 2].map(|()| Residual::new(from, from, time, dev));
        let [qkv, out] = [3, 1].map(|parts| square(from, parts * from, 1, 1).init(dev));
        let attention = Attention { norm: group_norm(from, dev), qkv, out };
        for (index, &to) in widths.iter().enumerate().rev() {
            let block = |_| {
                let joined = std::mem::replace(&mut from, to) + skips.pop().expect("one for each");
                Residual::new(joined, to, time, dev)
            };
            let blocks = (0..=depth).map(block).collect();
            up.push(Level { blocks, resize: (index > 0).then(|| square(to, to, 3, 1).init(dev)) });
        }
        Self {
            time: [base, time].map(|inputs| LinearConfig::new(inputs, time).init(dev)),
            stem: square(3, base, 3, 1).init(dev),
            down,
            middle,
            attention,
            up,
            double: Interpolate2dConfig::new().with_scale_factor(Some([2.0; 2])).init(),
            norm: group_norm(base, dev),
            head: square(base, 3, 3, 1).init(dev),
        }
    }

    fn embed(&self, steps: Tensor<1>) -> Tensor<2> {
        let half = self.time[0].weight.dims()[0] / 2;
        let ranks = Tensor::<1, Int>::arange(0..half as i64, &steps.device()).float();
        let rates = (ranks * (-(1e4f64.ln()) / half as f64)).exp();
        let angles = steps.unsqueeze_dim::<2>(1) * rates.unsqueeze();
        let waves = Tensor::cat(vec![angles.clone().sin(), angles.cos()], 1);
        self.time[1].forward(silu(self.time[0].forward(waves)))
    }

    fn forward(&self, images: Tensor<4>, steps: Tensor<1>) -> Tensor<4> {
        let (time, mut x) = (self.embed(steps), self.stem.forward(images));
        let mut skips = vec![x.clone()];
        for level in &self.down {
            for block in &level.blocks {
                x = block.forward(x, &time);
                skips.push(x.clone());
            }
            if let Some(halve) = &level.resize {
                x = halve.forward(x);
                skips.push(x.clone());
            }
        }
        x = self.attention.forward(self.middle[0].forward(x, &time));
        x = self.middle[1].forward(x, &time);
        for level in &self.up {
            for block in &level.blocks {
                x = block
                    .forward(Tensor::cat(vec![x, skips.pop().expect("one for each")], 1), &time);
            }
            x = level.resize.iter().fold(x, |x, conv| conv.forward(self.double.forward(x)));
        }
        self.head.forward(silu(self.norm.forward(x)))
    }
}

pub fn train(size: Size) -> Box<dyn Job> {
    let widths = size.pick(&[128, 256, 256][..], &[16, 32]);
    let shape @ [batch, ..] = size.pick([128, 3, 32, 32], [2, 3, 8, 8]);
    PLAIN.on_data(
        move |dev| UNet::new(widths, size.pick(2, 1), dev),
        move |dev| {
            let (noise, steps) =
                (normal(size, shape, dev), labels(batch, size.pick(TIMES, 8), dev).float());
            let images = noise.clone().flip([0, 3]);
            move |model: &UNet| {
                let angle = steps.clone().reshape([batch, 1, 1, 1])
                    * (std::f64::consts::FRAC_PI_2 / TIMES as f64);
                let noisy = images.clone() * angle.clone().cos() + noise.clone() * angle.sin();
                MseLoss::new().forward(
                    model.forward(noisy, steps.clone()),
                    noise.clone(),
                    Reduction::Mean,
                )
            }
        },
    )
}
