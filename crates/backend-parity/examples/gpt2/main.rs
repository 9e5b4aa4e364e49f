//! Fine-tunes a published GPT-2 on a text file, and saves a folder that `transformers` loads.

#[path = "../common/hub.rs"]
mod hub;
mod model;
mod text;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bf16_burn::{LossScaler, Options, cross_entropy_f32};
use burn::nn::loss::CrossEntropyLossConfig;
use burn::optim::{AdamWConfig, GradientsParams};
use burn::prelude::*;
use burn::tensor::FloatDType;
use clap::Parser;
use clap::builder::RangedU64ValueParser as Range;

use self::hub::fetch;
use self::model::{Gpt2, Gpt2Config};

const WEIGHTS: &str = "model.safetensors";
const CONFIG: &str = "config.json";
const TOKENIZER: &str = "tokenizer.json";

/// Fine-tunes a published GPT-2 on a text file.
#[derive(Parser)]
struct Arguments {
    /// In UTF-8, or in UTF-16 with a byte-order mark.
    text: PathBuf,
    /// A new folder for the result.
    out: PathBuf,
    /// A name on the model hub, or a folder.
    #[arg(long, default_value = "openai-community/gpt2")]
    model: String,
    #[arg(long, default_value = "cuda", value_parser = ["cuda", "vulkan", "cpu"])]
    device: String,
    #[arg(long, default_value_t = 100)]
    steps: usize,
    #[arg(long, default_value_t = 8, value_parser = Range::<usize>::new().range(1..=4096))]
    batch: usize,
    /// Tokens in a sequence.
    #[arg(long, default_value_t = 256, value_parser = Range::<usize>::new().range(1..))]
    length: usize,
    #[arg(long, default_value_t = 3e-5)]
    learning_rate: f64,
    /// Also writes the logits of the text's first tokens, for tests/transformers_twin.py.
    #[arg(long)]
    logits: bool,
}

/// The device, and the loss scaler that suits its type.
fn open(kind: &str) -> Result<(Device, LossScaler)> {
    Ok(match kind {
        "cuda" => (bf16_burn::mixed(0)?, LossScaler::guard()),
        "vulkan" => {
            let device = Device::new(cubecl::Device::vulkan(Default::default())?);
            let options = Options::default().mixed(true).dtype(FloatDType::F16);
            (options.install(device)?, LossScaler::dynamic())
        }
        _ => (Device::flex(), LossScaler::guard()),
    })
}

fn main() -> Result<()> {
    let Arguments { text, out, model: name, device, steps, batch, length, learning_rate, logits } =
        Arguments::parse();
    ensure!(
        out.read_dir().map_or(true, |mut entries| entries.next().is_none()),
        "{} is not empty: name a new folder",
        out.display()
    );
    let (text, (device, mut scaler)) = (text::read(&text)?, open(&device)?);
    std::fs::create_dir_all(&out).with_context(|| format!("cannot make {}", out.display()))?;

    let config = Gpt2Config::parse(&std::fs::read(fetch(&name, CONFIG)?)?)?;
    ensure!(length <= config.n_positions, "--length is limited to {}", config.n_positions);
    let tokens = text::tokenize(&text, &fetch(&name, TOKENIZER)?)?;
    ensure!(tokens.len() > length, "the text has {} tokens: lower --length", tokens.len());

    let device = device.autodiff();
    let mut model = Gpt2::load(&config, &fetch(&name, WEIGHTS)?, &device)?;
    let (mut optimizer, function) =
        (AdamWConfig::new().init(), CrossEntropyLossConfig::new().init(&device));
    let mut windows = tokens.windows(length + 1).step_by(length).cycle();
    for step in 1..=steps {
        let rows = windows.by_ref().take(batch).flatten().copied().collect();
        let rows = Tensor::<2, Int>::from_data(TensorData::new(rows, [batch, length + 1]), &device);
        let (inputs, targets) = (rows.clone().narrow(1, 0, length), rows.narrow(1, 1, length));
        let loss = cross_entropy_f32(&function, model.logits(inputs), targets.flatten(0, 1));
        let gradients = GradientsParams::from_grads(scaler.scale(loss.clone()).backward(), &model);
        if let Some(gradients) = scaler.unscale(gradients, &model) {
            model = optimizer.step(learning_rate, model, gradients);
        }
        println!("step {step:>5}  loss {:.4}", loss.into_scalar::<f32>());
    }
    bf16_burn::check(&device)?;

    for file in [CONFIG, TOKENIZER] {
        std::fs::write(out.join(file), std::fs::read(fetch(&name, file)?)?)?;
    }
    model.save(&out.join(WEIGHTS))?;
    if logits {
        let prompt = &tokens[..length.min(16)];
        let logits = model.logits(Tensor::<1, Int>::from_data(prompt, &device).unsqueeze());
        let logits: Vec<f32> = logits.into_data().iter().collect();
        let json = serde_json::json!({ "tokens": prompt, "logits": logits });
        std::fs::write(out.join("logits.json"), json.to_string())?;
    }
    println!("Saved {}.\n\n{}", out.display(), bf16_burn::report());
    Ok(())
}
