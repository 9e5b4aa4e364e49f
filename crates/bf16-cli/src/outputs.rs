//! The files that `train` writes.

use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bf16_cli::atomic::{self, Claim};
use bf16_cli::curve;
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

/// A kind of file that is written afresh, and so must not be some other file of the user's.
#[derive(Clone, Copy)]
pub struct Kind {
    pub flag: &'static str,
    /// How such a file may start.
    pub starts: &'static [&'static str],
}

const METRICS: Kind = Kind { flag: "--metrics", starts: &["{\"step\":"] };
const PLOT: Kind = Kind { flag: "--plot", starts: &["<svg"] };
/// Formats that a viewer would expect from the file's name.
const OTHER_PICTURES: [&str; 11] =
    ["bmp", "eps", "gif", "jpeg", "jpg", "pdf", "png", "svgz", "tif", "tiff", "webp"];

/// Claims `outputs`. It fails, before any work is done, if one cannot be written, is another of the
/// files, or holds something else than its kind.
pub fn claim<'a>(
    outputs: impl IntoIterator<Item = (&'a PathBuf, Option<Kind>)>,
    inputs: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<Vec<Claim>> {
    let mut taken: Vec<_> = inputs.into_iter().flat_map(|path| atomic::resolved(path)).collect();
    let claim = |(path, kind): (&PathBuf, Option<Kind>)| {
        let name = path.display();
        if let Ok(file) = atomic::resolved(path) {
            ensure!(!taken.contains(&file), "{name} is named twice: give each use its own file");
            taken.push(file);
        }
        let claim = Claim::new(path)?;
        if let (Some(Kind { flag, starts }), Ok(file)) = (kind, File::open(path)) {
            let mut start = Vec::new();
            file.take(16).read_to_end(&mut start)?;
            ensure!(
                start.is_empty() || starts.iter().any(|own| start.starts_with(own.as_bytes())),
                "{flag} would overwrite {name}, which it did not write: name another file, or delete that one"
            );
        }
        Ok(claim)
    };
    outputs.into_iter().map(claim).collect()
}

impl Outputs {
    /// Nothing but a checkpoint at the end.
    pub fn saving_to(checkpoint: PathBuf) -> Self {
        Self { checkpoint: Some(checkpoint), ..Self::default() }
    }

    pub fn claim<'a>(&'a self, inputs: impl Iterator<Item = &'a PathBuf>) -> Result<Vec<Claim>> {
        if let Some(path) = &self.plot {
            let extension = path.extension().unwrap_or_default();
            ensure!(
                !OTHER_PICTURES.iter().any(|other| extension.eq_ignore_ascii_case(other)),
                "--plot draws only SVG: name it {}",
                path.with_extension("svg").display()
            );
        }
        let all =
            [(&self.checkpoint, None), (&self.metrics, Some(METRICS)), (&self.plot, Some(PLOT))];
        claim(all.into_iter().filter_map(|(path, kind)| Some((path.as_ref()?, kind))), inputs)
    }

    /// Whether the run is to be saved after `step`, which is not its last.
    pub fn checkpoint_is_due(&self, step: u64) -> bool {
        self.checkpoint.is_some() && step.is_multiple_of(self.checkpoint_every)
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
        write().with_context(|| unwritable(path))?;
        // Writing to a deleted file succeeds.
        ensure!(path.exists(), "{} is gone, and the next run writes it again", path.display());
        Ok(())
    }
}

fn unwritable(path: &Path) -> String {
    format!("cannot write {} (free some space, or name another file)", path.display())
}
