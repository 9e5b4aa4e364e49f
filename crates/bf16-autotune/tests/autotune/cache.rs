use bf16_autotune::{Outcome, stored, summary};

use crate::planted::Planted;
use crate::process::{Machine, log_of, role};

fn winner() -> (String, bool) {
    let tuning = summary().tunings.pop().unwrap();
    (tuning.winner().unwrap().candidate.clone(), tuning.cached)
}

#[test]
fn a_cached_winner_that_cannot_launch_is_counted_and_replaced() {
    if let Some(role) = role() {
        let first = if role == "healthy" { "a=fast" } else { "a=does-not-launch" };
        Planted::new(&[first, "b=slow"], "").tune("problem");
        assert_eq!(summary().replaced_winners, usize::from(role == "broken"));
        return assert_eq!(
            winner(),
            (if role == "healthy" { "a" } else { "b" }.into(), role == "after")
        );
    }
    let machine = Machine::cold();
    let logs = ["healthy", "broken", "after"].map(|role| machine.run(role));
    assert_eq!(logs.map(|log| log.contains("cannot run; tuning again")), [false, true, false]);
}

#[test]
fn a_changed_kernel_is_tuned_again_with_a_message() {
    if let Some(role) = role() {
        let (revision, cached) = role.split_once(' ').unwrap();
        Planted::new(&["fast", "slow"], revision).tune("problem");
        return assert_eq!(winner().1.to_string(), cached);
    }
    let machine = Machine::cold();
    let logs = ["old false", "new false", "new true"].map(|role| machine.run(role));
    assert_eq!(
        logs.map(|log| log.contains("changed since its answers were cached")),
        [false, true, false]
    );
}

#[test]
fn two_processes_share_one_cache_and_a_third_reads_it() {
    match role().as_deref() {
        Some("reader") => {
            let mut tunings = stored();
            tunings.sort_by_key(|tuning| tuning.problem.clone());
            assert!(
                tunings.iter().map(|tuning| &tuning.problem).eq(["both", "left", "right"].iter()),
                "{tunings:?}"
            );
            for tuning in tunings {
                assert_eq!((&*tuning.tuner, &*tuning.device), ("planted-matmul", "card"));
                assert!(
                    tuning
                        .trials
                        .iter()
                        .map(|trial| trial.outcome)
                        .eq([Outcome::WrongResult, Outcome::Won])
                );
            }
        }
        Some(own) => {
            let planted = Planted::new(&["wrong", "fast"], "");
            [own, "both"].iter().for_each(|problem| planted.tune(problem));
        }
        None => {
            let machine = Machine::cold();
            for child in ["left", "right"].map(|role| machine.start(role)) {
                log_of(child);
            }
            machine.run("reader");
        }
    }
}

/// As the `Hash` that CubeCL derives for an enum argument does.
#[test]
fn kernels_whose_hashes_collide_have_their_own_keys_on_disk() {
    #[derive(Debug, PartialEq, Eq)]
    struct Unhashed(u32);
    impl std::hash::Hash for Unhashed {
        fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
    }
    let key = |value| cubecl_runtime::id::KernelId::new::<()>().info(Unhashed(value)).stable_hash();
    assert_eq!(key(1), key(1));
    assert_ne!(key(1), key(2));
}
