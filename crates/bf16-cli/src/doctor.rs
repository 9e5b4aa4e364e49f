//! `bf16 doctor`.

use std::fmt::Display;
use std::io::Write;
use std::panic::AssertUnwindSafe;

use anyhow::{Result, ensure};
use bf16_autotune::{Card, Precision, toolkit};
use bf16_burn::Options;
use bf16_cli::corpus::Corpus;
use bf16_cli::gpt::GptConfig;
use bf16_cli::trainer::Trainer;
use burn::prelude::*;
use burn::tensor::FloatDType;

use crate::device::DeviceKind;

/// Only the patched copies have the marker feature that we build with, so all of these are active.
const PATCHED: &str = "burn-core, burn-dispatch, burn-fusion, burn-nn, burn-optim, burn-tensor, \
     cubecl-cuda, cubecl-runtime";

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, default_value = "cuda", value_parser = ["cuda", "vulkan"])]
    device: String,
}

#[derive(Default)]
struct Findings {
    problems: usize,
}

impl Findings {
    fn show(&self, topic: &str, text: impl Display) -> Result<()> {
        Ok(writeln!(std::io::stdout(), "{topic:<10} {text}")?)
    }

    fn check(&mut self, topic: &str, found: Result<impl Display, impl Display>) -> Result<bool> {
        self.problems += usize::from(found.is_err());
        match found {
            Ok(text) => self.show(topic, text).map(|()| true),
            Err(problem) => self.show(topic, format!("PROBLEM: {problem:#}")).map(|()| false),
        }
    }
}

pub fn run(arguments: Arguments) -> Result<()> {
    bf16_autotune::install();
    let mut findings = Findings::default();
    let version = env!("CARGO_PKG_VERSION");
    findings.show("bf16", format!("{version}, with kernels {}", bf16_kernels::REVISION))?;
    findings.show("patches", PATCHED)?;
    findings.check("cache", cache())?;
    let (kind, has_card, can_compile) = if arguments.device == "cuda" {
        let driver = toolkit::driver(0);
        let has_card =
            findings.check("driver", driver.as_ref().map(|cuda| format!("CUDA {cuda}")))?;
        let nvrtc = if has_card { toolkit::nvrtc_for_card(0) } else { toolkit::nvrtc(None) };
        let has_nvrtc = findings.check("NVRTC", nvrtc)?;
        let headers = toolkit::headers().map(|folder| folder.display().to_string());
        (DeviceKind::Cuda, has_card, findings.check("headers", headers)? && has_nvrtc)
    } else {
        (DeviceKind::Vulkan, true, true)
    };
    if has_card {
        match kind.open(false) {
            Ok(gpu) => examine(&mut findings, gpu.expect("not the CPU"), can_compile)?,
            Err(error) => drop(findings.check("card", Err::<&str, _>(error))?),
        }
    }
    ensure!(
        findings.problems == 0,
        "problems found: {}. Each has its remedy above",
        findings.problems
    );
    Ok(())
}

fn cache() -> Result<String, String> {
    let (folder, tunings) = (bf16_autotune::cache_folder(), bf16_autotune::stored().len());
    let probe = std::fs::create_dir_all(&folder).and_then(|()| tempfile::tempfile_in(&folder));
    match probe {
        Ok(_) => Ok(format!("{}, with {tunings} tuned problems", folder.display())),
        Err(error) => Err(format!(
            "cannot write in {} ({error}), so each run compiles again. Make it writable, or set environment.path in cubecl.toml",
            folder.display()
        )),
    }
}

fn examine(findings: &mut Findings, gpu: cubecl::Device, can_compile: bool) -> Result<()> {
    let (client, device) = (gpu.client(), Device::new(gpu));
    let card = Card::of(&client);
    let details = card.as_ref().map_or(String::new(), |Card { capability, processors, .. }| {
        format!(", sm_{capability}, {processors} multiprocessors")
    });
    findings.show("card", format!("{}{details}", client.properties().identity.name))?;

    let has_bf16 = device.supports_dtype(FloatDType::BF16);
    let has_fp8 = bf16_kernels::gemm::Fp8::applies(&client).is_ok();
    let dtypes = [
        if has_bf16 { "bf16" } else { "bf16 only under autocast" },
        if device.supports_dtype(FloatDType::F16) { "f16" } else { "no f16" },
        if has_fp8 { "FP8" } else { "no FP8" },
    ];
    findings.show("dtypes", dtypes.join(", "))?;
    findings.show(
        "ceilings",
        card.and_then(ceilings).as_deref().unwrap_or("not known for this card"),
    )?;

    if can_compile {
        let half = if has_bf16 { FloatDType::BF16 } else { FloatDType::F16 };
        let mut passed = String::new();
        let outcome = crate::without_panics(AssertUnwindSafe(|| {
            passed = self_test(device, half)?;
            Ok(())
        }));
        let remedy = "RUST_LOG=debug shows more; report it with the lines above";
        findings.check(
            "self-test",
            outcome.map(|()| passed).map_err(|why| format!("{why:#}. {remedy}")),
        )?;
    }
    Ok(())
}

fn ceilings(card: Card) -> Option<String> {
    let (tflops, gigabytes) = (card.ceiling(Precision::Half)? / 1e12, card.bandwidth / 1e9);
    Some(format!("{tflops:.0} TFLOP/s in half precision, {gigabytes:.0} GB/s"))
}

/// Three steps of a small GPT, against the same in f32 on the CPU.
fn self_test(device: Device, half: FloatDType) -> Result<String> {
    let config = GptConfig { context: 16, layers: 1, ..GptConfig::TINY };
    let gpu = Options::default().mixed(true).dtype(half).strict(true).install(device)?;
    let (weights, corpus) = (config.init(&Device::flex()).into_record(), Corpus::open(None, 16)?);
    let [expected, actual] = [Device::flex(), gpu].map(|device| {
        let device = device.autodiff();
        let mut trainer = Trainer::new(config, None, &device);
        trainer.model = trainer.model.load_record(weights.clone());
        let mut loss = f32::NAN;
        for _ in 0..3 {
            let (next, unread) = trainer.step(3e-3, corpus.batch(2, 0, 0, &device));
            (trainer, loss) = (next, unread.into_scalar());
        }
        loss
    });
    ensure!(
        (actual / expected - 1.0).abs() < 0.01,
        "a loss of {actual}, where the CPU has {expected}"
    );
    let kernels: Vec<_> = bf16_burn::report().gemm_kernels.into_keys().collect();
    Ok(format!("passed: three steps of a GPT match the CPU's, on {}", kernels.join(", ")))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_list_of_patched_crates_is_whole() {
        let folders = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../patches"));
        let mut names: Vec<_> = folders
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        assert_eq!(names.join(", "), super::PATCHED);
    }
}
