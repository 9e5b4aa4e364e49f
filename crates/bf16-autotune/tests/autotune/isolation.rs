//! A candidate that fails costs only itself.

use std::sync::Arc;

use bf16_autotune::{Outcome, summary};
use cubecl::prelude::*;
use cubecl::server::Handle;
use cubecl::tune::{LocalTuner, Tunable, TunableSet};

use crate::process::{Machine, client, role};

/// To CubeCL it may write its input, as may any kernel that takes a tensor map.
#[cube(launch_unchecked)]
fn double(input: &mut [u32], out: &mut [u32]) {
    out[0] = 2 * input[0];
    if out[0] == 1 {
        input[0] = 0;
    }
}

/// Too many `units` make the launch fail.
fn launch(input: Handle, units: u32) -> Result<Handle, String> {
    let (client, out) = (client(), client().empty(4));
    // SAFETY: both hold one element.
    unsafe {
        let [input, out] = [input, out.clone()].map(|handle| BufferArg::from_raw_parts(handle, 1));
        double::launch_unchecked(
            &client,
            CubeCount::new_single(),
            CubeDim::new_1d(units),
            input,
            out,
        );
    }
    Ok(out)
}

struct Doubled(Handle);

impl cubecl::tune::AutotuneOutput for Doubled {}

type Candidate = (&'static str, fn(Handle) -> Result<Handle, String>);

const BROKEN: Candidate = ("broken", |input| launch(input, 1 << 20));
const SOUND: Candidate = ("sound", |input| launch(input, 1));

/// The candidates share the caller's own input, as those of Burn's tuners do.
fn tuned(tuner: &LocalTuner<String, String>, candidates: [Candidate; 2], input: Handle) -> Handle {
    let set =
        TunableSet::<_, Handle, Doubled>::new_cloning_inputs(|_: &Handle| String::from("problem"));
    let set = candidates.into_iter().fold(set, |set, (name, run)| {
        set.with(Tunable::new(name, move |input: Handle| run(input).map(Doubled)))
    });
    tuner.execute(&"card".into(), &client(), Arc::new(set), input).0
}

fn inner(input: Handle) -> Result<Handle, String> {
    static TUNER: LocalTuner<String, String> = LocalTuner::new("inner");
    Ok(tuned(&TUNER, [BROKEN, SOUND], input))
}

#[test]
fn neither_later_candidates_nor_an_outer_tuner_nor_the_input_are_lost() {
    if role().is_none() {
        return drop(Machine::cold().run("child"));
    }
    let (client, input) = (client(), client().create_from_slice(u32::as_bytes(&[21])));
    let out = tuned(&LocalTuner::new("outer"), [BROKEN, ("nested", inner)], input.clone());
    let values = [out, input].map(|handle| u32::from_bytes(&client.read_one(handle).unwrap())[0]);
    assert_eq!(values, [42, 21]);
    assert!(client.take_failure().is_none());
    assert_eq!(summary().tunings.len(), 2);
    for tuning in summary().tunings {
        let outcomes = tuning.trials.iter().map(|trial| trial.outcome);
        assert!(outcomes.eq([Outcome::FailedToLaunch, Outcome::Won]), "{tuning:#?}");
    }
}
