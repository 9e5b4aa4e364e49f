//! The files that `train` writes.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bf16_cli::{atomic, curve};
use clap::builder::RangedU64ValueParser as Range;

#[derive(clap::Args, Default)]
pub struct Outputs {
    /// Saves the run here, and resumes it if the file exists.
    #[arg(long, value_name = "FILE")]
    pub checkpoint: Option<PathBuf>,
    /// Steps between checkpoints. The last step and Ctrl-C also save one.
    #[arg(long, value_name = "STEPS", default_value_t = 1000, requires = "checkpoint",
          value_parser = Range::<u64>::new().range(1..))]
    checkpoint_every: u64,
    /// Writes each step's loss as a line of JSON.
    #[arg(long, value_name = "FILE")]
    metrics: Option<PathBuf>,
    /// Draws the loss curve as an SVG.
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

/// Fails, before any work is done, if one of `outputs` cannot be written or is another of the files.
pub fn prepare<'a>(
    outputs: impl IntoIterator<Item = &'a PathBuf>,
    inputs: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<()> {
    let mut taken: Vec<_> = inputs.into_iter().flat_map(|path| atomic::resolved(path)).collect();
    for path in outputs {
        atomic::prepare(path)?;
        let file = atomic::resolved(path)?;
        ensure!(
            !taken.contains(&file),
            "{} is named twice: give each use its own file",
            path.display()
        );
        taken.push(file);
    }
    Ok(())
}

impl Outputs {
    /// Nothing but a checkpoint at the end.
    pub fn saving_to(checkpoint: PathBuf) -> Self {
        Self { checkpoint: Some(checkpoint), ..Self::default() }
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.checkpoint, &self.metrics, &self.plot].into_iter().flatten()
    }

    /// Where to save after `step`, if it is time to.
    pub fn checkpoint_due(&self, step: u64, last: u64) -> Option<&Path> {
        self.checkpoint
            .as_deref()
            .filter(|_| step == last || step.is_multiple_of(self.checkpoint_every))
    }

    /// Where to save a run that the user stops. With no `--checkpoint`, it is a new file.
    pub fn checkpoint_on_interrupt(&self) -> PathBuf {
        let names = (1..).map(|number| PathBuf::from(format!("interrupted-{number}.checkpoint")));
        let mut choices =
            self.checkpoint.clone().into_iter().chain(names.filter(|name| !name.exists()));
        choices.next().expect("numbers do not run out")
    }

    /// Starts the file afresh with the `losses` of a resumed run, so that no step is in it twice.
    pub fn metrics(&self, losses: &[f32]) -> Result<Metrics> {
        let create = |path: &PathBuf| {
            let file = File::create(path).with_context(|| unwritable(path));
            file.map(|file| (path.clone(), BufWriter::new(file)))
        };
        let mut metrics =
            Metrics { file: self.metrics.as_ref().map(create).transpose()?, steps: 0 };
        metrics.append(losses, None)?;
        Ok(metrics)
    }

    pub fn draw(&self, losses: &[f32]) -> Result<()> {
        let Some(path) = &self.plot else { return Ok(()) };
        atomic::replace(path, &[curve::svg(&[("training loss", losses)])?.as_bytes()])
    }
}

pub struct Metrics {
    file: Option<(PathBuf, BufWriter<File>)>,
    steps: u64,
}

impl Metrics {
    pub fn append(&mut self, losses: &[f32], tokens_per_second: Option<f64>) -> Result<()> {
        #[derive(serde::Serialize)]
        struct Line {
            step: u64,
            loss: f32,
            tokens_per_second: Option<f64>,
        }
        let Some((path, file)) = &mut self.file else { return Ok(()) };
        let mut write = || {
            for &loss in losses {
                self.steps += 1;
                serde_json::to_writer(
                    &mut *file,
                    &Line { step: self.steps, loss, tokens_per_second },
                )?;
                writeln!(file)?;
            }
            file.flush()
        };
        write().with_context(|| unwritable(path))
    }
}

fn unwritable(path: &Path) -> String {
    format!("cannot write {} (free some space, or name another file)", path.display())
}
