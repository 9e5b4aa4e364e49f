//! `bf16 train`.

use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use bf16_burn::{LossScaler, Options, cross_entropy_f32};
use bf16_cli::corpus::Corpus;
use bf16_cli::gpt::{Gpt, GptConfig, LanguageModel};
use bf16_cli::profile::Profile;
use burn::nn::loss::{CrossEntropyLoss, CrossEntropyLossConfig};
use burn::optim::{AdamWConfig, GradientsParams, ModuleOptimizer};
use burn::prelude::*;
use burn::tensor::FloatDType;
use clap::builder::RangedU64ValueParser as Range;
use indicatif::{ProgressBar, ProgressStyle};

use crate::device::{DeviceKind, Half};
use crate::sample::sample;

#[derive(clap::Args)]
pub struct Arguments {
    /// The text to learn. Each byte is a token [default: three chapters of Alice in Wonderland]
    file: Option<PathBuf>,
    #[arg(long, value_enum, default_value = "tiny")]
    preset: Preset,
    #[arg(long, value_enum, default_value = "auto")]
    pub device: DeviceKind,
    /// [default: bf16, or f16 where Burn refuses it]
    #[arg(long, value_enum)]
    dtype: Option<Half>,
    #[arg(long, default_value_t = 300, value_parser = Range::<u64>::new().range(1..))]
    pub steps: u64,
    /// Sequences in a step.
    #[arg(long, default_value_t = 16, value_parser = Range::<usize>::new().range(1..=65_536))]
    batch: usize,
    /// [default: 3e-3 for tiny, 3e-4 for gpt2]
    #[arg(long, value_parser = positive)]
    learning_rate: Option<f64>,
    /// Decides the weights, the batches and the sample.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Bytes of text to generate at the end.
    #[arg(long, default_value_t = 200)]
    sample: usize,
    /// The same bits for any batch size, run or tuning result.
    #[arg(long)]
    deterministic: bool,
    /// Fails instead of falling back to a stock kernel.
    #[arg(long)]
    strict: bool,
    /// Keeps the model in f32, and rounds only the operands of its products.
    #[arg(long)]
    autocast: bool,
    /// Runs the large Linear layers in FP8.
    #[arg(long, conflicts_with = "deterministic")]
    fp8: bool,
    /// Takes compiled kernels from a file that `bf16 precompile` wrote.
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    /// Ends with the time of each kernel in one more step.
    #[arg(long)]
    profile: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Preset {
    /// 2 layers of width 64.
    Tiny,
    /// GPT-2 small: 12 layers of width 768, and 1,024 tokens of context.
    Gpt2,
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|&rate: &f64| rate > 0.0 && rate.is_finite())
        .ok_or("expected a positive number, such as 3e-4")
}

struct Trainer {
    model: Gpt,
    optimizer: ModuleOptimizer,
    loss: CrossEntropyLoss,
    /// Only f16 needs one.
    scaler: Option<LossScaler>,
    rate: f64,
}

impl Trainer {
    /// Queues a step, and returns its loss.
    fn step(mut self, (tokens, targets): (Tensor<2, Int>, Tensor<1, Int>)) -> (Self, Tensor<1>) {
        let loss = cross_entropy_f32(&self.loss, self.model.logits(tokens), targets);
        let scaled = self.scaler.as_ref().map_or(loss.clone(), |scaler| scaler.scale(loss.clone()));
        let gradients = GradientsParams::from_grads(scaled.backward(), &self.model);
        let gradients = match &mut self.scaler {
            Some(scaler) => scaler.unscale(gradients, &self.model),
            None => Some(gradients),
        };
        if let Some(gradients) = gradients {
            self.model = self.optimizer.step(self.rate, self.model, gradients);
        }
        (self, loss.without_autodiff())
    }
}

/// Returns the device that it ran on.
pub fn run(arguments: Arguments) -> Result<Device> {
    let (config, rate) = match arguments.preset {
        Preset::Tiny => (GptConfig::TINY, 3e-3),
        Preset::Gpt2 => (GptConfig::GPT2_SMALL, 3e-4),
    };
    let corpus = Corpus::open(arguments.file.as_deref(), config.context)?;
    let (device, half, description) = arguments.device()?;
    let (device, mut out) = (device.autodiff(), std::io::stdout());
    device.seed(arguments.seed);
    let mut trainer = Trainer {
        model: config.init(&device),
        optimizer: AdamWConfig::new().init(),
        loss: CrossEntropyLossConfig::new().init(&device),
        scaler: (half == Some(FloatDType::F16)).then(LossScaler::dynamic),
        rate: arguments.learning_rate.unwrap_or(rate),
    };
    writeln!(
        out,
        "Training {} parameters on {} bytes, {description}",
        trainer.model.num_params(),
        corpus.bytes().len()
    )?;

    let Arguments { steps, batch, seed, .. } = arguments;
    let progress = ProgressBar::new(steps)
        .with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}")?);
    let (mut since, mut reported) = (Instant::now(), 0);
    for step in 1..=steps {
        let loss;
        (trainer, loss) = trainer.step(corpus.batch(batch, seed, step, &device));
        progress.inc(1);
        // Reading the loss waits for the device, so most steps leave it.
        if step == 1 || step == steps || step.is_multiple_of(steps.div_ceil(10)) {
            let loss = loss.into_scalar::<f32>();
            let speed = ((step - reported) as usize * batch * config.context) as f64
                / since.elapsed().as_secs_f64();
            (since, reported) = (Instant::now(), step);
            progress.set_message(format!("loss {loss:.4}"));
            progress.suspend(|| {
                writeln!(out, "step {step:>5}  loss {loss:.4}  {speed:>9.0} tokens/s")
            })?;
            bf16_burn::check(&device)?;
            ensure!(loss.is_finite(), "the loss is {loss} at step {step}: lower --learning-rate");
        }
    }
    progress.finish_and_clear();

    if arguments.sample > 0 {
        writeln!(
            out,
            "\nSample:\n{}",
            sample(&trainer.model.valid(), config.context, corpus.bytes(), arguments.sample, seed)
        )?;
    }
    if arguments.profile {
        let batch = corpus.batch(batch, seed, steps + 1, &device);
        writeln!(out, "\n{}", Profile::of(&device, || drop(trainer.step(batch)))?)?;
    }
    match half {
        Some(_) => writeln!(out, "\n{}", bf16_burn::report())?,
        None => writeln!(
            out,
            "\nThe kernels were not used: this ran on Burn's CPU backend. They need a CUDA card, or --device vulkan."
        )?,
    }
    Ok(device)
}

impl Arguments {
    /// The device, its half type if it runs our kernels, and both in words.
    fn device(&self) -> Result<(Device, Option<FloatDType>, String)> {
        let Some(gpu) = self.device.open(self.bundle.is_none())? else {
            let flags = [
                ("dtype", self.dtype.is_some()),
                ("deterministic", self.deterministic),
                ("strict", self.strict),
                ("autocast", self.autocast),
                ("fp8", self.fp8),
                ("bundle", self.bundle.is_some()),
                ("profile", self.profile),
            ];
            if let Some((flag, _)) = flags.into_iter().find(|&(_, given)| given) {
                bail!(
                    "--{flag} is about our kernels, which the CPU does not run: drop it, or choose --device cuda or vulkan"
                );
            }
            return Ok((Device::flex(), None, "in f32 on the CPU".into()));
        };
        let (name, device) = (gpu.client().properties().identity.name.clone(), Device::new(gpu));
        let usual = if self.autocast || device.supports_dtype(FloatDType::BF16) {
            FloatDType::BF16
        } else {
            FloatDType::F16
        };
        let half = self.dtype.map_or(usual, FloatDType::from);
        let options = Options::default()
            .dtype(half)
            .deterministic(self.deterministic)
            .strict(self.strict)
            .fp8(self.fp8)
            .autocast(self.autocast);
        let options = self.bundle.iter().fold(options, Options::bundle);
        let device = match options.install(device) {
            Err(bf16_burn::Error::UnsupportedDType(_)) => bail!(
                "Burn has no {half:?} tensors on {name}: choose another --dtype, or add --autocast"
            ),
            device => device?,
        };
        let mode = if self.autocast { "under autocast to" } else { "in" };
        Ok((device, Some(half), format!("{mode} {} on {name}", format!("{half:?}").to_lowercase())))
    }
}
