//! What became of each candidate.

use cubecl::tune::{AutotuneError, AutotuneResult, FailureKind};
use serde::Serialize;

/// The one way in which a candidate's trial ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// It was the fastest.
    Won,
    /// It was timed, and lost.
    Slower,
    /// The rules did not shortlist it, or tuning ended first.
    NotTried,
    /// It declined this device or problem.
    DoesNotApply,
    /// Its kernel did not compile.
    FailedToCompile,
    /// Its kernel did not launch, or left the device unusable.
    FailedToLaunch,
    /// It panicked on the host.
    Panicked,
    /// Its result missed the reference.
    WrongResult,
    /// It beat the card's physical ceiling, or gave no usable time.
    ImpossibleTime,
}

impl Outcome {
    /// Whether a candidate that should have run did not run properly.
    pub fn is_failure(self) -> bool {
        self > Self::DoesNotApply
    }
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Won => "won",
            Self::Slower => "slower",
            Self::NotTried => "not tried",
            Self::DoesNotApply => "does not apply",
            Self::FailedToCompile => "failed to compile",
            Self::FailedToLaunch => "failed to launch",
            Self::Panicked => "panicked",
            Self::WrongResult => "wrong result",
            Self::ImpossibleTime => "impossible time",
        })
    }
}

/// One candidate on one problem.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Trial {
    /// The candidate's name.
    pub candidate: String,
    /// How it ended.
    pub outcome: Outcome,
    /// The median time, if it was timed.
    pub ms: Option<f64>,
    /// Why it declined or failed, on one line.
    pub reason: Option<String>,
}

impl Trial {
    pub(crate) fn new(result: &AutotuneResult, won: bool) -> Self {
        use AutotuneError as E;

        let error = match &result.outcome {
            Err(error) => error,
            Ok(timed) => {
                let outcome = if won { Outcome::Won } else { Outcome::Slower };
                let ms = Some(timed.computation.median.as_secs_f64() * 1e3);
                return Self { candidate: timed.name.clone(), outcome, ms, reason: None };
            }
        };
        let unnamed = String::from("unnamed");
        let (name, outcome, reason) = match error {
            // A tuner that can time nothing takes a candidate that ran.
            E::Skip { name } | E::NotMeasured { name } if won => (name, Outcome::Won, None),
            E::Skip { name } => (name, Outcome::NotTried, None),
            E::Declined { name, reason } => (name, Outcome::DoesNotApply, Some(reason.clone())),
            E::Failed { name, kind, reason } => (name, outcome_of(*kind), Some(reason.clone())),
            E::InvalidSamples { name } | E::NotMeasured { name } => {
                (name, Outcome::ImpossibleTime, Some("no sample had a usable time".into()))
            }
            E::Unknown { name, err } => (name, Outcome::FailedToLaunch, Some(err.clone())),
            E::Launch(error) => (&unnamed, Outcome::FailedToLaunch, Some(error.to_string())),
            E::NoValidKernelFound { context } => {
                (&unnamed, Outcome::DoesNotApply, Some(context.clone()))
            }
        };
        Self { candidate: name.clone(), outcome, ms: None, reason: reason.as_deref().map(one_line) }
    }
}

fn outcome_of(kind: FailureKind) -> Outcome {
    match kind {
        FailureKind::Compile => Outcome::FailedToCompile,
        FailureKind::Launch | FailureKind::Poisoned => Outcome::FailedToLaunch,
        FailureKind::Panic => Outcome::Panicked,
        FailureKind::WrongResult => Outcome::WrongResult,
        FailureKind::ImpossibleTime => Outcome::ImpossibleTime,
    }
}

/// A compiler's error quotes the whole source, and others end in a backtrace.
fn one_line(reason: &str) -> String {
    const LONGEST: usize = 300;
    let head = ["[Source]", "Backtrace:"]
        .iter()
        .fold(reason, |text, marker| text.split(marker).next().unwrap_or(text));
    head.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(LONGEST).collect()
}

/// Every candidate of one tuner on one class of problem.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Tuning {
    /// The tuner's name.
    pub tuner: String,
    /// The device, as the tuner names it.
    pub device: String,
    /// The class of problem.
    pub problem: String,
    /// Whether an earlier process ran the trials.
    pub cached: bool,
    /// In the tuner's order.
    pub trials: Vec<Trial>,
}

impl Tuning {
    pub(crate) fn trials_of(results: &[AutotuneResult], winner: Option<usize>) -> Vec<Trial> {
        let trials = results.iter().enumerate();
        trials.map(|(index, result)| Trial::new(result, winner == Some(index))).collect()
    }

    /// The winner, unless no candidate could run.
    pub fn winner(&self) -> Option<&Trial> {
        self.trials.iter().find(|trial| trial.outcome == Outcome::Won)
    }

    /// Whether a half-precision product runs without tensor cores. Tuners share no description of
    /// their candidates, so this goes by names: every tensor-core kernel's holds `mma`.
    pub fn wastes_tensor_cores(&self) -> bool {
        let holds = |text: &str, words: &[&str]| {
            words.iter().any(|word| text.to_lowercase().contains(word))
        };
        // A fused matmul's fallback hands over to another tuner, which reports for itself.
        let exempt = ["mma", "cublas", "on-f16", "fallback"];
        holds(&self.tuner, &["gemm", "matmul"])
            && holds(&self.problem, &["f16"])
            && self.winner().is_some_and(|winner| !holds(&winner.candidate, &exempt))
    }
}
