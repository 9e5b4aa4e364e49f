//! `bf16 precompile`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};

use crate::interrupt::Interrupted;
use crate::job::Job;
use crate::outputs::{self, Kind, Outputs};
use crate::train;

/// Enough to meet every kernel of steps that report their loss, and of steps that do not.
const STEPS: u64 = 12;

/// Earlier releases wrote a database.
const BUNDLE: Kind = Kind { flag: "--out", starts: &["bf16bnd", "SQLite format 3"] };

#[derive(clap::Args)]
pub struct Arguments {
    /// The bundle to write.
    #[arg(long, short, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    job: Job,
}

pub fn run(Arguments { out, job }: Arguments) -> Result<()> {
    let _claim = outputs::claim([(&out, Some(BUNDLE))], job.inputs())?;
    // A cache of its own, so that the bundle holds this job and nothing else.
    let cache = tempfile::tempdir()?;
    bf16_autotune::install();
    cubecl_environment::environment::set_root(cache.path());
    ensure!(
        job.device.open(true)?.is_some(),
        "the CPU has no kernels to compile: use a CUDA card, or --device vulkan"
    );
    let train_until = |steps| {
        let (mut job, outputs) = (job.clone(), Outputs::saving_to(cache.path().join("run")));
        job.steps = steps;
        train::run(train::Arguments { job, outputs }).map_err(|error| {
            match error.is::<Interrupted>() {
                true => anyhow!("interrupted, so no bundle was written: run it again"),
                false => error,
            }
        })
    };
    // Saving and resuming launch kernels of their own.
    train_until(STEPS)?;
    let device = train_until(2 * STEPS)?;
    bf16_burn::save_bundle(&device, &out)?;
    Ok(writeln!(std::io::stdout(), "Wrote {}. Pass it to `bf16 train --bundle`.", out.display())?)
}
