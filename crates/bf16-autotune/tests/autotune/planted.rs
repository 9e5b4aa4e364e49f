//! Candidates that each end in one known way.

use std::time::Duration;

use cubecl::prelude::*;
use cubecl::tune::{LocalTuner, Tunable, TunableSet, TuneGroup};

use crate::process::client;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Flaw {
    None,
    DoesNotCompile,
    Faults,
}

#[cube(launch_unchecked)]
fn spin(out: &mut [u32], rounds: u32, #[comptime] flaw: Flaw) {
    if comptime![flaw == Flaw::DoesNotCompile] {
        push_validation_error("planted error".to_string());
    }
    let mut value = UNIT_POS;
    for round in 0..rounds {
        value = value * 31 + (round ^ (value >> 3));
    }
    let step = comptime![if flaw == Flaw::Faults { 1usize << 26 } else { 0 }];
    out[UNIT_POS as usize * step] = value;
}

fn launch(rounds: u32, units: u32, flaw: Flaw) -> Result<(), String> {
    let client = client();
    // SAFETY: only the planted fault writes past the first element, and the card stops it.
    unsafe {
        let out = BufferArg::from_raw_parts(client.empty(4), 1);
        spin::launch_unchecked(
            &client,
            CubeCount::Static(64, 1, 1),
            CubeDim::new_1d(units),
            out,
            rounds,
            flaw,
        );
    }
    Ok(())
}

fn candidate(name: &str, behaviour: &str) -> Tunable<String, String, ()> {
    let run: fn() -> Result<(), String> = match behaviour {
        "slow" => || launch(60_000, 32, Flaw::None),
        "declines" => || Err("no tile size".into()),
        "does-not-compile" => || launch(1, 32, Flaw::DoesNotCompile),
        "does-not-launch" => || launch(1, 1 << 20, Flaw::None),
        "panics" => || panic!("planted panic"),
        "faults" => || launch(1, 32, Flaw::Faults),
        _ => || launch(1, 32, Flaw::None),
    };
    let tunable = Tunable::new(name, move |_: String| run());
    match behaviour {
        "wrong" => tunable.checked(|_| Err("planted miss".into())),
        "impossible" => tunable.no_faster_than(|_| Duration::from_secs(60)),
        "barred" => tunable.group(&TuneGroup::new("barred", |_| 1), |_| -1),
        _ => tunable.checked(|_| Ok(())).no_faster_than(|_| Duration::ZERO),
    }
}

/// A tuner of planted candidates.
pub struct Planted {
    tuner: LocalTuner<String, String>,
    set: std::sync::Arc<TunableSet<String, String, ()>>,
}

impl Planted {
    /// Each of `candidates` is a behaviour, or `name=behaviour`.
    pub fn new(candidates: &[&str], revision: &str) -> Self {
        let mut set = TunableSet::new_cloning_inputs(String::clone).with_revision(revision);
        for entry in candidates {
            let (name, behaviour) = entry.split_once('=').unwrap_or((entry, entry));
            set = set.with(candidate(name, behaviour));
        }
        Self { tuner: LocalTuner::new("planted-matmul"), set: set.into() }
    }

    pub fn tune(&self, problem: &str) {
        self.tuner.execute(&"card".into(), &client(), self.set.clone(), problem.to_string());
    }
}
