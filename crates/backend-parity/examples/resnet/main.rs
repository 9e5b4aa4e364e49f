//! Fine-tunes a published ResNet-18 on a folder of images, and saves a folder that `timm` loads.

#[path = "../common/hub.rs"]
mod hub;
mod model;
mod photos;
mod tuning;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bf16_burn::Options;
use burn::prelude::*;
use clap::Parser;
use clap::builder::RangedU64ValueParser as Range;
use serde_json::{Value, json};

use self::hub::fetch;
use self::model::{ResNet, ResNetConfig, test_pattern};
use self::tuning::{Schedule, fine_tune};

const WEIGHTS: &str = "model.safetensors";
const CONFIG: &str = "config.json";
const LOGS: &str = "logs";

/// Fine-tunes a published ResNet-18 on a folder of images.
#[derive(Parser)]
struct Arguments {
    /// It holds a folder of images for each class.
    images: PathBuf,
    /// A new folder for the result.
    out: PathBuf,
    /// A name on the model hub, or a folder, in the format of timm.
    #[arg(long, default_value = "timm/resnet18.a1_in1k")]
    model: String,
    #[arg(long, default_value = "cuda", value_parser = ["cuda", "vulkan", "cpu"])]
    device: String,
    /// Of the square that each image is resized to.
    #[arg(long, default_value_t = 224, value_parser = Range::<u32>::new().range(32..=2048))]
    side: u32,
    #[command(flatten)]
    schedule: Schedule,
    /// Also writes the logits of a test pattern before and after, for tests/timm_twin.py.
    #[arg(long)]
    logits: bool,
}

fn open(kind: &str) -> Result<Device> {
    Ok(match kind {
        "cuda" => bf16_burn::mixed(0)?,
        "vulkan" => {
            let device = Device::new(cubecl::Device::vulkan(Default::default())?);
            Options::default().mixed(true).install(device)?
        }
        _ => Device::flex(),
    })
}

fn main() -> Result<()> {
    let Arguments { images, out, model: name, device, side, schedule, logits } = Arguments::parse();
    // A run that failed leaves only its logs.
    ensure!(
        out.read_dir().into_iter().flatten().flatten().all(|entry| entry.file_name() == LOGS),
        "{} is not empty: name a new folder",
        out.display()
    );
    let ((classes, photos), device) = (photos::scan(&images, side)?, open(&device)?);
    println!("The {} classes are {classes:?}.", classes.len());
    let published = std::fs::read(fetch(&name, CONFIG)?)?;
    let config = ResNetConfig::parse(&published)?;
    let model = ResNet::load(&config, &fetch(&name, WEIGHTS)?, &device.clone().autodiff())?;
    std::fs::create_dir_all(&out).with_context(|| format!("cannot make {}", out.display()))?;

    let logits_of = |model: &ResNet| {
        let values = || model.valid().logits(test_pattern(side as usize, &device)).into_data();
        logits.then(|| values().iter().collect::<Vec<f32>>())
    };
    let (before, model) = (logits_of(&model), model.with_classes(classes.len()));
    let model = fine_tune(model, photos, config.pretrained_cfg, &schedule, &out.join(LOGS))?;
    bf16_burn::check(&device)?;

    model.save(&out.join(WEIGHTS))?;
    let mut config: Value = serde_json::from_slice(&published)?;
    config["pretrained_cfg"]["num_classes"] = classes.len().into();
    (config["num_classes"], config["label_names"]) = (classes.len().into(), classes.into());
    std::fs::write(out.join(CONFIG), format!("{config:#}"))?;
    if logits {
        let json = json!({ "side": side, "before": before, "after": logits_of(&model) });
        std::fs::write(out.join("logits.json"), json.to_string())?;
    }
    println!("Saved {}.\n\n{}", out.display(), bf16_burn::report());
    Ok(())
}
