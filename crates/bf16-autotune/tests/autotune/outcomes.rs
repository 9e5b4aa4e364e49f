use bf16_autotune::{Outcome, set_strict, summary};

use crate::planted::Planted;
use crate::process::{Machine, client, panic_of, role};

const PLANTED: [(&str, Outcome); 9] = [
    ("panics", Outcome::Panicked),
    ("does-not-compile", Outcome::FailedToCompile),
    ("does-not-launch", Outcome::FailedToLaunch),
    ("wrong", Outcome::WrongResult),
    ("impossible", Outcome::ImpossibleTime),
    ("declines", Outcome::DoesNotApply),
    ("barred", Outcome::NotTried),
    ("slow", Outcome::Slower),
    ("fast", Outcome::Won),
];

#[test]
fn each_outcome_is_named_and_counted_and_each_failure_warns_once() {
    if let Some(role) = role() {
        let planted = Planted::new(&PLANTED.map(|(name, _)| name), "");
        ["first", "second", "first"].iter().for_each(|problem| planted.tune(problem));
        let summary = summary();
        for tuning in &summary.tunings {
            let ends: Vec<_> =
                tuning.trials.iter().map(|trial| (&*trial.candidate, trial.outcome)).collect();
            assert_eq!(ends, PLANTED, "{tuning:#?}");
            assert_eq!(tuning.cached, role == "warm");
        }
        assert!(PLANTED.iter().all(|&(_, outcome)| summary.count(outcome) == 2));
        assert_eq!(summary.failures(), 10);
        assert!(
            summary.to_string().contains("2 does not apply\n         2 no tile size"),
            "{summary}"
        );
        let json = serde_json::to_value(&summary).unwrap();
        assert_eq!(
            (&json["outcomes"]["wrong_result"], &json["skips"]["no tile size"]),
            (&2.into(), &2.into())
        );
        return;
    }
    let machine = Machine::cold();
    for log in [machine.run("cold"), machine.run("warm")] {
        for (name, outcome) in PLANTED {
            let warning =
                format!("autotune: candidate '{name}' failed and was skipped: {outcome}: ");
            let lines: Vec<_> = log.lines().filter(|line| line.contains(&warning)).collect();
            assert_eq!(lines.len(), usize::from(outcome.is_failure()), "{name} in {log}");
            assert!(lines.iter().all(|line| line.starts_with("[WARN")
                && line.ends_with("(tuner planted-matmul, problem first)")));
        }
        for reason in ["planted panic", "planted error", "planted miss"] {
            assert!(
                log.lines().any(|line| line.starts_with("[WARN") && line.contains(reason)),
                "{log}"
            );
        }
        let skips =
            log.lines().filter(|line| line.contains("'declines' does not apply: no tile size"));
        assert!(skips.map(|line| &line[..5]).eq(["[INFO"; 2]), "{log}");
    }
}

#[test]
fn a_half_precision_winner_without_tensor_cores_warns() {
    if role().is_some() {
        Planted::new(&["unit=fast", "cmma=declines"], "").tune("f32");
        Planted::new(&["unit=declines", "cmma=fast"], "1").tune("f16");
        assert_eq!(summary().without_tensor_cores, 0);
        Planted::new(&["unit=fast", "cmma=declines"], "").tune("bf16");
        return assert_eq!(summary().without_tensor_cores, 1);
    }
    let log = Machine::cold().run("child");
    assert_eq!(log.matches("uses no tensor cores").count(), 1, "{log}");
    assert!(
        log.contains("winner 'unit' uses no tensor cores (tuner planted-matmul, problem bf16)")
    );
}

#[test]
fn strict_mode_refuses_a_failure_but_not_a_skip() {
    if role().is_none() {
        return drop(Machine::cold().run("child"));
    }
    set_strict(true);
    Planted::new(&["declines", "fast"], "").tune("skip");
    let message = panic_of(|| Planted::new(&["wrong", "fast"], "").tune("failure"));
    assert!(message.contains("candidate 'wrong' failed: wrong result: planted miss"), "{message}");
}

#[test]
fn no_candidate_runs_when_all_have_failed() {
    if role().is_none() {
        return drop(Machine::cold().run("child"));
    }
    let planted = Planted::new(&["wrong", "declines"], "");
    for _ in 0..2 {
        assert!(panic_of(|| planted.tune("hopeless")).contains("planted miss"));
    }
    assert_eq!(summary().count(Outcome::Won), 0);
}

#[test]
#[ignore = "needs a CUDA card, as Vulkan forgives the fault"]
fn a_poisoned_device_stops_tuning_and_names_the_candidate() {
    if role().is_none() {
        return drop(Machine::cold().run("child"));
    }
    assert_eq!(client().name(), "cuda");
    let message = panic_of(|| Planted::new(&["fast", "faults", "slow"], "").tune("poison"));
    assert!(
        message.contains("the device is poisoned") && message.contains("faults: "),
        "{message}"
    );
    assert_eq!((summary().failures(), summary().count(Outcome::Won)), (1, 0));
}
