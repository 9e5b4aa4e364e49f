//! ResNet-18, with the parameter names and the config of `timm`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::{BatchNorm, BatchNormConfig, Linear, LinearConfig, PaddingConfig2d};
use burn::prelude::*;
use burn::store::{
    BurnToPyTorchAdapter, FloatCastAdapter, ModuleAdapter, ModuleSnapshot, PyTorchToBurnAdapter,
    SafetensorsStore,
};
use burn::tensor::DType;
use burn::tensor::activation::relu;
use burn::tensor::module::{adaptive_avg_pool2d, max_pool2d};
use burn::tensor::ops::MaxPoolOptions;

const STEM: usize = 64;

#[derive(serde::Deserialize)]
pub struct ResNetConfig {
    architecture: String,
    num_classes: usize,
    #[serde(default)]
    model_args: Widths,
    pub pretrained_cfg: Normalization,
}

#[derive(serde::Deserialize)]
#[serde(default)]
struct Widths {
    channels: [usize; 4],
}

impl Default for Widths {
    fn default() -> Self {
        Self { channels: [64, 128, 256, 512] }
    }
}

/// Of each colour, on a scale from 0 to 1.
#[derive(Clone, Copy, serde::Deserialize)]
pub struct Normalization {
    pub mean: [f32; 3],
    pub std: [f32; 3],
}

impl ResNetConfig {
    pub fn parse(json: &[u8]) -> Result<Self> {
        const ADVICE: &str = "try timm/resnet18.a1_in1k";
        let config: Self = serde_json::from_slice(json)
            .with_context(|| format!("the config is not one that timm wrote: {ADVICE}"))?;
        ensure!(
            config.architecture == "resnet18",
            "{} is no ResNet-18: {ADVICE}",
            config.architecture
        );
        Ok(config)
    }
}

#[derive(Module, Debug)]
pub struct ResNet {
    conv1: Conv2d,
    bn1: BatchNorm,
    layer1: Vec<Block>,
    layer2: Vec<Block>,
    layer3: Vec<Block>,
    layer4: Vec<Block>,
    fc: Linear,
}

#[derive(Module, Debug)]
struct Block {
    conv1: Conv2d,
    bn1: BatchNorm,
    conv2: Conv2d,
    bn2: BatchNorm,
    downsample: Option<(Conv2d, BatchNorm)>,
}

fn conv_norm(
    channels: [usize; 2],
    kernel: usize,
    stride: usize,
    device: &Device,
) -> (Conv2d, BatchNorm) {
    let side = kernel / 2;
    let conv = Conv2dConfig::new(channels, [kernel; 2])
        .with_stride([stride; 2])
        .with_padding(PaddingConfig2d::Explicit(side, side, side, side))
        .with_bias(false);
    (conv.init(device), BatchNormConfig::new(channels[1]).init(device))
}

impl Block {
    fn new(from: usize, to: usize, stride: usize, device: &Device) -> Self {
        let ((conv1, bn1), (conv2, bn2)) =
            (conv_norm([from, to], 3, stride, device), conv_norm([to, to], 3, 1, device));
        let downsample =
            (from != to || stride > 1).then(|| conv_norm([from, to], 1, stride, device));
        Self { conv1, bn1, conv2, bn2, downsample }
    }

    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        let y = relu(self.bn1.forward(self.conv1.forward(x.clone())));
        let y = self.bn2.forward(self.conv2.forward(y));
        relu(y + self.downsample.iter().fold(x, |x, (conv, norm)| norm.forward(conv.forward(x))))
    }
}

impl ResNet {
    pub fn load(config: &ResNetConfig, weights: &Path, device: &Device) -> Result<Self> {
        let (widths, (conv1, bn1)) =
            (config.model_args.channels, conv_norm([3, STEM], 7, 2, device));
        let [layer1, layer2, layer3, layer4] = std::array::from_fn(|stage| {
            let (from, stride) = if stage == 0 { (STEM, 1) } else { (widths[stage - 1], 2) };
            let to = widths[stage];
            vec![Block::new(from, to, stride, device), Block::new(to, to, 1, device)]
        });
        let fc = LinearConfig::new(widths[3], config.num_classes).init(device);
        let mut model = Self { conv1, bn1, layer1, layer2, layer3, layer4, fc };
        let adapter = PyTorchToBurnAdapter.chain(FloatCastAdapter::to(DType::F32));
        model
            .load_from(&mut SafetensorsStore::from_file(weights).with_from_adapter(adapter))
            .with_context(|| format!("cannot load {}", weights.display()))?;
        Ok(model)
    }

    /// The same features under a new, untrained classifier.
    pub fn with_classes(self, classes: usize) -> Self {
        let weight = self.fc.weight.val();
        Self { fc: LinearConfig::new(weight.dims()[0], classes).init(&weight.device()), ..self }
    }

    pub fn save(&self, weights: &Path) -> Result<()> {
        let mut store = SafetensorsStore::from_file(weights)
            .with_to_adapter(BurnToPyTorchAdapter)
            .metadata("format", "pt");
        self.save_into(&mut store).with_context(|| format!("cannot write {}", weights.display()))
    }

    pub fn logits(&self, images: Tensor<4>) -> Tensor<2> {
        let x = relu(self.bn1.forward(self.conv1.forward(images)));
        let pool =
            MaxPoolOptions { stride: [2; 2], padding: [(1, 1); 2], ..MaxPoolOptions::new([3, 3]) };
        let stages = [&self.layer1, &self.layer2, &self.layer3, &self.layer4];
        let x = stages.into_iter().flatten().fold(max_pool2d(x, pool), |x, block| block.forward(x));
        self.fc.forward(adaptive_avg_pool2d(x, [1, 1]).flatten(1, 3))
    }
}

/// Two normalized images that tests/timm_twin.py makes too.
pub fn test_pattern(side: usize, device: &Device) -> Tensor<4> {
    let ramp =
        (0..6 * side * side).map(|index| (index % 251 * (index % 13 + 1) % 64) as f32 / 16.0 - 2.0);
    Tensor::from_data(TensorData::new(ramp.collect(), [2, 3, side, side]), device)
}
