//! Trains a 784-4096-4096-4096-10 MLP in bf16 on f16 matrix units, in each mode.
//!
//! `mlp [FOLDER]` reads MNIST's files from the folder. With none, it makes its own data.

mod digits;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use bf16_burn::Options;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::{Linear, LinearConfig};
use burn::optim::{AdamWConfig, GradientsParams};
use burn::prelude::*;
use burn::tensor::activation::relu;

use self::digits::{Digits, PIXELS};

const BATCH: usize = 2048;
const STEPS: usize = 150;
/// These compile and tune, and are left out of the time.
const FIRST_STEPS: usize = 5;

#[derive(Module, Debug)]
struct Mlp {
    hidden: Vec<Linear>,
    output: Linear,
}

impl Mlp {
    fn new(device: &Device) -> Self {
        let hidden =
            [PIXELS, 4096, 4096].map(|inputs| LinearConfig::new(inputs, 4096).init(device));
        Self { hidden: hidden.into(), output: LinearConfig::new(4096, 10).init(device) }
    }

    fn logits(&self, images: Tensor<2>) -> Tensor<2> {
        self.output.forward(self.hidden.iter().fold(images, |x, layer| relu(layer.forward(x))))
    }
}

fn tensors(digits: &Digits, device: &Device) -> (Tensor<2>, Tensor<1, Int>) {
    let images = TensorData::new(digits.pixels.clone(), [digits.labels.len(), PIXELS]);
    (Tensor::from_data(images, device), Tensor::from_data(&digits.labels[..], device))
}

/// The milliseconds of a step, and the share of `test` that the model then gets right.
fn train(train: &Digits, test: &Digits, device: &Device) -> Result<(f64, f64)> {
    device.seed(0);
    let (mut model, mut optimizer) = (Mlp::new(device), AdamWConfig::new().init());
    let ((images, labels), loss) =
        (tensors(train, device), CrossEntropyLossConfig::new().init(device));
    let (batch, mut start) = (BATCH.min(train.labels.len()), Instant::now());
    for step in 0..STEPS {
        if step == FIRST_STEPS {
            device.sync()?;
            start = Instant::now();
        }
        let first = step % (train.labels.len() / batch) * batch;
        let logits = model.logits(images.clone().narrow(0, first, batch));
        let gradients = loss.forward(logits, labels.clone().narrow(0, first, batch)).backward();
        let gradients = GradientsParams::from_grads(gradients, &model);
        model = optimizer.step(3e-4, model, gradients);
    }
    device.sync()?;
    let ms = start.elapsed().as_secs_f64() * 1e3 / (STEPS - FIRST_STEPS) as f64;

    let logits = model.valid().logits(tensors(test, &device.clone().inner()).0);
    let logits: Vec<f32> = logits.into_data().iter().collect();
    let is_right =
        |&(row, &label): &(&[f32], &i32)| row.iter().all(|&other| other <= row[label as usize]);
    let right = logits.chunks(10).zip(&test.labels).filter(is_right).count();
    Ok((ms, right as f64 / test.labels.len() as f64))
}

fn main() -> Result<()> {
    let (training, test) = match std::env::args_os().nth(1).map(PathBuf::from) {
        Some(folder) => (Digits::read(&folder, "train")?, Digits::read(&folder, "t10k")?),
        None => (Digits::made_up(60_000, 1), Digits::made_up(10_000, 2)),
    };
    let (gpu, mut rounded) = (backend_parity::gpu(), 0);
    let options = Options::default().mixed(true);
    println!("{:<16} {:>9} {:>9} {:>17}", "kernel", "ms a step", "accuracy", "elements rounded");
    for kernel in [None, Some("on-f16-scaled"), Some("on-f16-exact"), Some("on-f16-rounded")] {
        let options = kernel.into_iter().fold(options.clone(), Options::gemm_kernel);
        let (ms, accuracy) = train(&training, &test, &options.install(gpu.clone())?.autodiff())?;
        let before = std::mem::replace(&mut rounded, bf16_burn::report().rounded_to_f16);
        let (kernel, percent) = (kernel.unwrap_or("the default"), accuracy * 100.0);
        println!("{kernel:<16} {ms:>9.2} {percent:>8.2}% {:>17}", rounded - before);
    }
    Ok(())
}
