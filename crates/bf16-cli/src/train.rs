//! `bf16 train`.

use std::io::Write;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, anyhow, bail};
use bf16_cli::checkpoint::{self, Run};
use bf16_cli::corpus::Corpus;
use bf16_cli::mode::Precision;
use bf16_cli::trainer::Trainer;
use burn::prelude::*;
use indicatif::{ProgressBar, ProgressStyle};

use crate::interrupt::{Interrupt, Interrupted};
use crate::job::Job;
use crate::keep::{divergence, save_elsewhere};
use crate::memory;
use crate::outputs::Outputs;
use crate::sample::sample;

/// Reading a loss waits for the device, so this many may be left there.
const MOST_UNREAD: usize = 100;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub job: Job,
    #[command(flatten)]
    pub outputs: Outputs,
}

/// Returns the device that it ran on.
pub fn run(arguments: Arguments) -> Result<Device> {
    let Arguments { job, outputs } = &arguments;
    let (config, rate) = job.model();
    let corpus = Corpus::open(job.file.as_deref(), config.context)?;
    let _claims = outputs.claim(job.inputs())?;
    let earlier = outputs.checkpoint.as_deref().filter(|path| path.exists());
    let (device, precision, description) =
        job.device(earlier.map_or(Ok(None), checkpoint::precision)?)?;
    let (device, half) = (device.autodiff(), precision.map(|Precision(_, half)| half));
    device.seed(job.seed);

    let mut trainer = Trainer::new(config, half, &device);
    let mut run = Run { settings: job.settings(&corpus), losses: Vec::new() };
    let (parameters, bytes) = (trainer.model.num_params(), corpus.bytes().len());
    if half.is_none() {
        memory::require_room(config, parameters, job.batch)?;
    }
    say(&format!("Training {parameters} parameters on {bytes} bytes, {description}"))?;
    if let Some(path) = earlier {
        (run, trainer) = checkpoint::resume(path, &run.settings, trainer)?;
        let (done, steps) = (run.losses.len() as u64, job.steps);
        say(&match done > steps {
            true => format!("Nothing to train: the run is at step {done}, past --steps {steps}"),
            false => format!("Resuming after step {done} of {steps}"),
        })?;
    }
    run.settings.extend(precision.map(|now| (Precision::SETTING.into(), now.to_string())));
    let trained = take_steps(&arguments, &corpus, &device, &mut run, trainer);
    let drawn = outputs.draw(&run.losses);
    let (trainer, ()) = (trained?, drawn?);

    if job.sample > 0 {
        let model = trainer.model.valid();
        let text = sample(&model, config.context, corpus.bytes(), job.sample, job.seed);
        say(&format!("\nSample:\n{text}"))?;
    }
    if job.profile {
        let batch = corpus.batch(job.batch, job.seed, job.steps + 1, &device);
        let (_, profile) = bf16_burn::profile(&device, || trainer.step(rate, batch))?;
        say(&format!("\n{profile}"))?;
    }
    match half {
        Some(_) => say(&format!("\n{}", bf16_burn::report()))?,
        None => say(
            "\nThe kernels were not used: this ran on Burn's CPU backend. They need a CUDA card, or --device vulkan.",
        )?,
    }
    Ok(device)
}

/// A reader that has left, as `head` does, must not cost the files that the run is to write.
fn say(line: &str) -> std::io::Result<()> {
    match writeln!(std::io::stdout(), "{line}") {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

fn take_steps(
    Arguments { job, outputs }: &Arguments,
    corpus: &Corpus,
    device: &Device,
    run: &mut Run,
    mut trainer: Trainer,
) -> Result<Trainer> {
    let (&Job { steps, batch, seed, .. }, (config, rate)) = (job, job.model());
    let first = run.losses.len() as u64 + 1;
    let progress = ProgressBar::new(steps)
        .with_position(first - 1)
        .with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}")?);
    let (interrupt, mut metrics) = (Interrupt::watch()?, outputs.metrics(&run.losses)?);
    let (mut since, mut unread) = (Instant::now(), Vec::new());
    for step in first..=steps {
        let loss;
        (trainer, loss) = trainer.step(rate, corpus.batch(batch, seed, step, device));
        unread.push(loss);
        progress.inc(1);

        let (interrupted, saves) = (interrupt.is_set(), outputs.checkpoint_is_due(step));
        let prints = step == first || step == steps || step.is_multiple_of(steps.div_ceil(10));
        if !prints && !saves && !interrupted && unread.len() < MOST_UNREAD {
            continue;
        }
        let losses = unread.drain(..).map(Tensor::try_into_scalar).collect::<Result<Vec<f32>, _>>();
        bf16_burn::check(device)?;
        let losses = losses?;
        let speed = (losses.len() * batch * config.context) as f64 / since.elapsed().as_secs_f64();
        let loss = losses[losses.len() - 1];
        progress.set_message(format!("loss {loss:.4}"));
        if prints {
            let line = format!("step {step:>5}  loss {loss:.4}  {speed:>9.0} tokens/s");
            // A line that cannot be shown must not cost the save below.
            progress.suspend(|| say(&line)).ok();
        }
        // Before the save, which would replace a good checkpoint with a ruined one.
        if let Some((step, loss)) =
            (run.losses.len() + 1..).zip(&losses).find(|(_, x)| !x.is_finite())
        {
            bail!("the loss is {loss} at step {step}: lower --learning-rate");
        }
        run.losses.extend(&losses);
        let stop = match metrics.append(&losses, Some(speed)) {
            Err(error) => Some(Stop::Unwritable(error)),
            Ok(()) => interrupted.then_some(Stop::Signal),
        };
        if saves || stop.is_some() || step == steps {
            let next = corpus.batch(batch, seed, step + 1, device);
            let diverged = divergence(&trainer, next, config.vocabulary, step)?;
            let path = outputs.checkpoint.as_deref().filter(|_| diverged.is_none());
            match diverged {
                Some(error) if step == steps && stop.is_none() => return Err(error),
                // A spike may pass, and a run that stops must say what it saves.
                Some(error) => progress.suspend(|| log::warn!("{error}")),
                None => {}
            }
            save(path, run, &trainer, stop).inspect_err(|_| progress.finish_and_clear())?;
        }
        since = Instant::now();
    }
    progress.finish_and_clear();
    Ok(trainer)
}

/// Why a run ends before its last step.
enum Stop {
    Signal,
    Unwritable(anyhow::Error),
}

/// Saves to `path`, if there is one. A run that must `stop`, or that cannot be saved there, is saved
/// wherever it can be, and the error says where.
fn save(path: Option<&Path>, run: &Run, trainer: &Trainer, stop: Option<Stop>) -> Result<()> {
    let saved = path.map(|path| checkpoint::save(path, run, trainer).map(|()| path.to_owned()));
    let (saved, stop) = match (saved.transpose(), stop) {
        (Ok(_), None) => return Ok(()),
        (Ok(saved), Some(stop)) => (saved, stop),
        (Err(error), None) => (None, Stop::Unwritable(error)),
        (Err(error), Some(stop)) => {
            log::warn!("{error:#}");
            (None, stop)
        }
    };
    Err(match (stop, saved.map_or_else(|| save_elsewhere(run, trainer), Ok)) {
        (Stop::Signal, saved) => Interrupted(saved?).into(),
        (Stop::Unwritable(error), Ok(path)) => {
            anyhow!("{error:#}. The run is saved: go on with --checkpoint {}", path.display())
        }
        (Stop::Unwritable(error), Err(also)) => anyhow!("{error:#}, and {also}"),
    })
}
