//! Observes every tuner in the process: counts, logs, and under `strict` refuses.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use cubecl::config::{CubeClRuntimeConfig, RuntimeConfig};
use cubecl::tune::{AutotuneObserver, TuneEvent, TuneSource, set_autotune_observer};

use crate::{Outcome, Summary, Trial, Tuning};

static STRICT: AtomicBool = AtomicBool::new(false);
static LEDGER: Mutex<Ledger> = Mutex::new(Ledger {
    tunings: Vec::new(),
    replaced_winners: 0,
    stale_answers: 0,
    damaged_entries: 0,
    unstored_entries: 0,
    warned: BTreeSet::new(),
});

struct Ledger {
    tunings: Vec<Tuning>,
    replaced_winners: usize,
    stale_answers: usize,
    damaged_entries: usize,
    unstored_entries: usize,
    /// The tuner and subject of each warning given.
    warned: BTreeSet<(String, String)>,
}

/// Starts counting, and gives our cache to the devices and tuners that are not open yet.
pub fn install() {
    let mut config = CubeClRuntimeConfig::from_current_dir().override_from_env();
    config.compilation.cache |= !config.autotune.disable_cache;
    CubeClRuntimeConfig::try_set(config);
    crate::cache::install();
    set_autotune_observer(&Observer);
}

/// Makes any candidate's failure, in any tuner of the process, panic in the tuned call.
pub fn set_strict(strict: bool) {
    STRICT.store(strict, Ordering::Relaxed);
}

/// What the tuners have decided since [`install`], from fresh trials or from the cache.
pub fn summary() -> Summary {
    let ledger = ledger();
    let mut summary = Summary::of(ledger.tunings.clone());
    summary.replaced_winners = ledger.replaced_winners;
    summary.stale_answers = ledger.stale_answers;
    summary.damaged_entries = ledger.damaged_entries;
    summary.unstored_entries = ledger.unstored_entries;
    summary
}

pub(crate) fn count_damaged_entry(why: &str) {
    let mut ledger = ledger();
    ledger.damaged_entries += 1;
    if ledger.damaged_entries == 1 {
        log::warn!("autotune: the cache is damaged ({why}); each such entry is made again");
    }
}

pub(crate) fn count_unstored_entry(folder: &Path, error: &std::io::Error) {
    let mut ledger = ledger();
    ledger.unstored_entries += 1;
    if ledger.unstored_entries == 1 {
        log::warn!(
            "autotune: cannot write the cache in {} ({error}), so the next run compiles again. Make it writable, or set environment.path in cubecl.toml",
            folder.display()
        );
    }
}

fn ledger() -> MutexGuard<'static, Ledger> {
    LEDGER.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Observer;

impl AutotuneObserver for Observer {
    fn observe(&self, event: TuneEvent<'_>) -> Result<(), String> {
        let tuning = Tuning {
            tuner: event.tuner.into(),
            device: event.device.into(),
            problem: event.problem.into(),
            cached: event.source == TuneSource::Cached,
            trials: Tuning::trials_of(event.results, event.winner),
        };
        let failure = tuning.trials.iter().find(|trial| trial.outcome.is_failure());
        let refusal = failure.filter(|_| STRICT.load(Ordering::Relaxed)).map(|trial| {
            format!(
                "autotune: candidate '{}' failed: {}. Turn strict mode off to skip it",
                trial.candidate,
                explain(trial, &tuning)
            )
        });
        ledger().record(tuning, event.source);
        refusal.map_or(Ok(()), Err)
    }
}

impl Ledger {
    fn record(&mut self, tuning: Tuning, source: TuneSource) {
        let Tuning { tuner, problem, .. } = &tuning;
        if source == TuneSource::Stale {
            self.stale_answers += 1;
            if self.is_new(tuner, "the cache") {
                log::warn!(
                    "autotune: the kernels of {tuner} changed since its answers were cached; tuning again"
                );
            }
            return;
        }
        for trial in &tuning.trials {
            let name = &trial.candidate;
            if trial.outcome == Outcome::DoesNotApply {
                log::info!("autotune: candidate '{name}' {}", explain(trial, &tuning));
            } else if trial.outcome.is_failure() && self.is_new(tuner, name) {
                log::warn!(
                    "autotune: candidate '{name}' failed and was skipped: {}",
                    explain(trial, &tuning)
                );
            }
        }
        if source == TuneSource::BrokenWinner {
            self.replaced_winners += 1;
            log::warn!(
                "autotune: the cached winner of {tuner} for {problem} cannot run; tuning again"
            );
        }
        if let Some(Trial { candidate, .. }) = tuning.winner()
            && tuning.wastes_tensor_cores()
            && self.is_new(tuner, &format!("{candidate} as the winner"))
        {
            log::warn!(
                "autotune: winner '{candidate}' uses no tensor cores (tuner {tuner}, problem {problem})"
            );
        }
        self.tunings.push(tuning);
    }

    fn is_new(&mut self, tuner: &str, subject: &str) -> bool {
        self.warned.insert((tuner.into(), subject.into()))
    }
}

fn explain(trial: &Trial, Tuning { tuner, problem, .. }: &Tuning) -> String {
    let reason = trial.reason.as_deref().unwrap_or_default();
    format!("{}: {reason} (tuner {tuner}, problem {problem})", trial.outcome)
}
