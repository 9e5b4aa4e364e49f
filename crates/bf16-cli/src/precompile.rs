//! `bf16 precompile`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::train;

/// Enough to meet every kernel of steps that report their loss, and of steps that do not.
const STEPS: u64 = 12;

#[derive(clap::Args)]
pub struct Arguments {
    /// The bundle to write.
    #[arg(long, short, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    job: train::Arguments,
}

pub fn run(Arguments { out, mut job }: Arguments) -> Result<()> {
    let folder = std::path::absolute(&out)?.parent().map(PathBuf::from).unwrap_or_default();
    ensure!(
        folder.is_dir() && !out.is_dir(),
        "cannot write {}: name a file in a folder that exists",
        out.display()
    );
    // A cache of its own, so that the bundle holds this job and nothing else.
    let cache = tempfile::tempdir()?;
    bf16_autotune::install();
    cubecl_environment::environment::set_root(cache.path());
    ensure!(
        job.device.open(true)?.is_some(),
        "the CPU has no kernels to compile: use a CUDA card, or --device vulkan"
    );
    job.steps = STEPS;
    bf16_burn::save_bundle(&train::run(job)?, &out)?;
    Ok(writeln!(std::io::stdout(), "Wrote {}. Pass it to `bf16 train --bundle`.", out.display())?)
}
