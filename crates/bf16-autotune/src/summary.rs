//! The counts over many tunings, as text and as JSON.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use crate::{Outcome, Tuning};

/// Every trial of some tunings, counted.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// Trials by outcome.
    pub outcomes: BTreeMap<Outcome, usize>,
    /// Trials that did not apply, by reason.
    pub skips: BTreeMap<String, usize>,
    /// Half-precision products whose winner uses no tensor cores.
    pub without_tensor_cores: usize,
    /// Cached winners that could not run, and were tuned again.
    pub replaced_winners: usize,
    /// Cached answers that were for other kernels, and were tuned again.
    pub stale_answers: usize,
    /// Kernels and answers in the cache that failed their check, and were deleted.
    pub damaged_entries: usize,
    /// Kernels and answers that could not be written to the cache.
    pub unstored_entries: usize,
    /// The trials themselves.
    pub tunings: Vec<Tuning>,
}

impl Summary {
    /// Counts `tunings`.
    pub fn of(tunings: Vec<Tuning>) -> Self {
        let mut summary = Self::default();
        for trial in tunings.iter().flat_map(|tuning| &tuning.trials) {
            *summary.outcomes.entry(trial.outcome).or_default() += 1;
            if trial.outcome == Outcome::DoesNotApply {
                *summary.skips.entry(trial.reason.clone().unwrap_or_default()).or_default() += 1;
            }
        }
        let without_tensor_cores = tunings.iter().filter(|t| t.wastes_tensor_cores()).count();
        Self { without_tensor_cores, tunings, ..summary }
    }

    /// Trials that ended in `outcome`.
    pub fn count(&self, outcome: Outcome) -> usize {
        self.outcomes.get(&outcome).copied().unwrap_or(0)
    }

    /// Trials that ended in any failure.
    pub fn failures(&self) -> usize {
        self.outcomes.iter().filter(|(outcome, _)| outcome.is_failure()).map(|(_, n)| n).sum()
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (problems, failures) = (self.tunings.len(), self.failures());
        let cached = self.tunings.iter().filter(|tuning| tuning.cached).count();
        write!(f, "autotune: {problems} problems ({cached} from the cache), {failures} failures")?;
        for (outcome, count) in &self.outcomes {
            write!(f, "\n  {count:>6} {outcome}")?;
            for (reason, count) in self.skips.iter().filter(|_| *outcome == Outcome::DoesNotApply) {
                write!(f, "\n    {count:>6} {reason}")?;
            }
        }
        let remarks = [
            (self.without_tensor_cores, "winners use no tensor cores"),
            (self.replaced_winners, "cached winners could not run, and were replaced"),
            (self.stale_answers, "cached answers were for other kernels, and were replaced"),
            (self.damaged_entries, "entries of the cache were damaged, and were deleted"),
            (self.unstored_entries, "entries could not be written to the cache"),
        ];
        for (count, remark) in remarks.into_iter().filter(|(count, _)| *count > 0) {
            write!(f, "\n  {count:>6} {remark}")?;
        }
        for Tuning { tuner, problem, trials, .. } in &self.tunings {
            for trial in trials.iter().filter(|trial| trial.outcome.is_failure()) {
                let reason = trial.reason.as_deref().unwrap_or_default();
                write!(
                    f,
                    "\n  '{}' {} in {tuner} on {problem}: {reason}",
                    trial.candidate, trial.outcome
                )?;
            }
        }
        Ok(())
    }
}
