//! What to train, and where: the flags that `train` and `precompile` share.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, bail};
use bf16_burn::Options;
use bf16_cli::corpus::Corpus;
use bf16_cli::gpt::GptConfig;
use bf16_cli::mode::{Mode, Precision};
use burn::tensor::{Device, FloatDType};
use clap::ValueEnum;
use clap::builder::RangedU64ValueParser as Range;

use crate::device::{DeviceKind, Half};

#[derive(clap::Args, Clone)]
pub struct Job {
    /// The text to learn. Each byte is a token [default: three chapters of Alice in Wonderland]
    pub file: Option<PathBuf>,
    #[arg(long, value_enum, default_value = "tiny")]
    preset: Preset,
    #[arg(long, value_enum, default_value = "auto")]
    pub device: DeviceKind,
    /// [default: that of the checkpoint, or mixed]
    #[arg(long, value_enum)]
    mode: Option<Mode>,
    /// [default: that of the checkpoint, or bf16; in half mode, f16 where Burn refuses bf16]
    #[arg(long, value_enum)]
    dtype: Option<Half>,
    #[arg(long, default_value_t = 300, value_parser = Range::<u64>::new().range(1..))]
    pub steps: u64,
    /// Sequences in a step.
    #[arg(long, default_value_t = 16, value_parser = Range::<usize>::new().range(1..=65_536))]
    pub batch: usize,
    /// [default: 3e-3 for tiny, 3e-4 for gpt2]
    #[arg(long, value_parser = positive)]
    learning_rate: Option<f64>,
    /// Decides the weights, the batches and the sample.
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// Bytes of text to generate at the end.
    #[arg(long, default_value_t = 200)]
    pub sample: usize,
    /// The same bits for any batch size, run or tuning result.
    #[arg(long)]
    deterministic: bool,
    /// Fails instead of falling back to a stock kernel.
    #[arg(long)]
    strict: bool,
    /// The same as --mode autocast.
    #[arg(long, conflicts_with = "mode")]
    autocast: bool,
    /// Runs the large Linear layers in FP8.
    #[arg(long, conflicts_with = "deterministic")]
    fp8: bool,
    /// Takes compiled kernels from a file that `bf16 precompile` wrote.
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    /// Ends with the time of each kernel in one more step.
    #[arg(long)]
    pub profile: bool,
}

#[derive(Clone, Copy, ValueEnum)]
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

impl Job {
    /// The model, and its learning rate.
    pub fn model(&self) -> (GptConfig, f64) {
        let (config, rate) = match self.preset {
            Preset::Tiny => (GptConfig::TINY, 3e-3),
            Preset::Gpt2 => (GptConfig::GPT2_SMALL, 3e-4),
        };
        (config, self.learning_rate.unwrap_or(rate))
    }

    /// The files that the job reads.
    pub fn inputs(&self) -> impl Iterator<Item = &PathBuf> {
        self.file.iter().chain(&self.bundle)
    }

    /// What a checkpoint must agree on. The rate, the batch and the device may change on the way.
    pub fn settings(&self, corpus: &Corpus) -> BTreeMap<String, String> {
        let (text, preset) =
            (corpus.bytes(), self.preset.to_possible_value().expect("none is hidden"));
        let settings = [
            ("--preset", preset.get_name().into()),
            ("--seed", self.seed.to_string()),
            ("text", format!("{} bytes with checksum {:08x}", text.len(), crc32fast::hash(text))),
        ];
        settings.map(|(name, value)| (name.into(), value)).into()
    }

    /// The device, its precision if it runs our kernels, and both in words. What the flags leave
    /// open is as it was in the `earlier` part of the run.
    pub fn device(
        &self,
        earlier: Option<Precision>,
    ) -> Result<(Device, Option<Precision>, String)> {
        let Some(gpu) = self.device.open(self.bundle.is_none())? else {
            let flags = [
                ("mode", self.mode.is_some()),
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
        let chosen = self.mode.or(self.autocast.then_some(Mode::Autocast));
        let mode = chosen.or(earlier.map(|earlier| earlier.0)).unwrap_or(Mode::Mixed);
        let usual = match earlier.map_or(FloatDType::BF16, |earlier| earlier.1) {
            half if mode != Mode::Half || device.supports_dtype(half) => half,
            _ => FloatDType::F16,
        };
        let half = self.dtype.map_or(usual, FloatDType::from);
        let options = Options::default()
            .dtype(half)
            .deterministic(self.deterministic)
            .strict(self.strict)
            .fp8(self.fp8)
            .mixed(mode == Mode::Mixed)
            .autocast(mode == Mode::Autocast);
        let options = self.bundle.iter().fold(options, Options::bundle);
        let device = match options.install(device) {
            Err(bf16_burn::Error::UnsupportedDType(_)) => bail!(
                "Burn has no {half:?} tensors on {name}: choose another --dtype, or --mode mixed"
            ),
            device => device?,
        };
        let dtype = format!("{half:?}").to_lowercase();
        let description = match mode {
            Mode::Mixed => format!("in {dtype} on {name}, with f32 tensors"),
            Mode::Half => format!("in {dtype} on {name}"),
            Mode::Autocast => format!("under autocast to {dtype} on {name}"),
        };
        Ok((device, Some(Precision(mode, half)), description))
    }
}
