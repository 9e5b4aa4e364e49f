//! Saving a run without replacing a good checkpoint by a ruined one, and without losing the run when
//! its file cannot be written.

use std::path::{Path, PathBuf};

use anyhow::{Error, Result, anyhow, ensure};
use bf16_cli::atomic::Claim;
use bf16_cli::checkpoint::{self, Run};
use bf16_cli::trainer::Trainer;
use burn::prelude::*;

/// An error if the weights are not finite. Otherwise, the complaint if they predict `batch` far worse
/// than guessing would. A step's own loss cannot tell, as it comes before the step's update.
pub fn divergence(
    trainer: &Trainer,
    batch: (Tensor<2, Int>, Tensor<1, Int>),
    vocabulary: usize,
    step: u64,
) -> Result<Option<Error>> {
    let (loss, guessing) = (trainer.loss(batch), (vocabulary as f32).ln());
    ensure!(
        trainer.is_finite(),
        "the weights are not finite after step {step}: lower --learning-rate"
    );
    let complaint = || {
        anyhow!(
            "the run has diverged: after step {step} its loss is {loss:.3e}, where guessing gives \
             {guessing:.1}. No checkpoint was replaced: lower --learning-rate"
        )
    };
    Ok((loss.is_nan() || loss > 1.5 * guessing).then(complaint))
}

/// Saves to a new file in the first folder that takes it, and returns the file.
pub fn save_elsewhere(run: &Run, trainer: &Trainer) -> Result<PathBuf> {
    let save_in = |folder: &Path| {
        let names = (1..).map(|number| folder.join(format!("interrupted-{number}.checkpoint")));
        // Other runs of a sweep may be taking the same names.
        let unused = names.filter(|name| !name.exists()).take(1000);
        let mut claimed = unused.filter_map(|name| Some((Claim::new(&name).ok()?, name)));
        let (_claim, path) = claimed.find(|(_, name)| !name.exists())?;
        checkpoint::save(&path, run, trainer).ok().map(|()| path)
    };
    let folders = [Some(PathBuf::new()), std::env::home_dir(), Some(std::env::temp_dir())];
    folders.iter().flatten().find_map(|folder| save_in(folder)).ok_or_else(|| {
        anyhow!("the run could not be saved here, in your home folder or in the temporary one")
    })
}
