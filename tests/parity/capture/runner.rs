//! Runs a program's steps with a capture and without.

use bf16_burn::{CapturedStep, StepTensors};

use crate::support::*;

pub enum Runner<'a, S, B: StepTensors, O: StepTensors> {
    Plain(Option<S>, &'a (dyn Fn(S, B) -> (S, O) + Sync)),
    Captured(Box<CapturedStep<'a, S, B, O>>),
}

impl<S, B: StepTensors, O: StepTensors> Runner<'_, S, B, O> {
    pub fn run(&mut self, batch: B) -> O {
        match self {
            Self::Captured(step) => step.run(batch),
            Self::Plain(state, step) => {
                let (new, output) = step(state.take().unwrap(), batch);
                *state = Some(new);
                output
            }
        }
    }

    pub fn state(&self) -> &S {
        match self {
            Self::Captured(step) => step.state(),
            Self::Plain(state, _) => state.as_ref().unwrap(),
        }
    }

    pub fn state_mut(&mut self) -> &mut S {
        match self {
            Self::Captured(step) => step.state_mut(),
            Self::Plain(state, _) => state.as_mut().unwrap(),
        }
    }

    pub fn into_state(self) -> S {
        match self {
            Self::Captured(step) => step.into_state(),
            Self::Plain(state, _) => state.unwrap(),
        }
    }
}

pub fn deterministic(test: impl FnOnce()) {
    isolated(|| {
        install_mixed(Options::default().deterministic(true));
        test();
    });
}

/// Asserts that `program` sees the same in both ways, and returns how many of its steps were replayed.
#[track_caller]
pub fn replays<S, B: StepTensors, O: StepTensors>(
    start: impl Fn() -> S,
    step: impl Fn(S, B) -> (S, O) + Sync,
    program: impl Fn(Runner<S, B, O>) -> Vec<String>,
) -> u64 {
    let before = report().replayed_steps;
    let expected = program(Runner::Plain(Some(start()), &step));
    let actual = program(Runner::Captured(CapturedStep::new(&device(), start(), &step).into()));
    let first = expected.iter().zip(&actual).position(|(a, b)| a != b);
    assert!(first.is_none(), "result {first:?} of {} differs\n{}", expected.len(), report());
    println!("{:?}", report().uncaptured_steps);
    report().replayed_steps - before
}
