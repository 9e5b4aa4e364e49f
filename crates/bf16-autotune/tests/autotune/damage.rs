//! Whatever happens to the cache or to a bundle, it costs time and never an answer.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bf16_autotune::{bundle, stored, summary};
use cubecl::prelude::*;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::planted::Planted;
use crate::process::{Machine, client, log_of, role};

/// A kernel that comes from the cache is not defined.
static DEFINED: AtomicUsize = AtomicUsize::new(0);

fn defining(factor: u32) -> u32 {
    DEFINED.fetch_add(1, Ordering::Relaxed);
    factor
}

#[cube(launch_unchecked)]
fn multiples(out: &mut [u32], #[comptime] factor: u32) {
    out[UNIT_POS as usize] = UNIT_POS * comptime![defining(factor)];
}

/// Runs a kernel of its own for each of `factors`, and checks its result.
fn compute(factors: impl IntoIterator<Item = u32>) {
    let client = client();
    for factor in factors {
        let out = client.empty(32);
        // SAFETY: there is an element for each unit.
        unsafe {
            let buffer = BufferArg::from_raw_parts(out.clone(), 8);
            multiples::launch_unchecked(
                &client,
                CubeCount::new_single(),
                CubeDim::new_1d(8),
                buffer,
                factor,
            );
        }
        let expected: Vec<_> = (0..8).map(|unit| unit * factor).collect();
        assert_eq!(u32::from_bytes(&client.read_one(out).unwrap()), expected);
    }
}

/// Three kernels and one tuning, which must all come from the cache if it is `warm`, or else none.
fn job(warm: bool) {
    compute(1..4);
    Planted::new(&["fast", "slow"], "").tune("problem");
    let cached = (DEFINED.load(Ordering::Relaxed) == 0, summary().tunings[0].cached);
    assert_eq!(cached, (warm, warm));
    assert_eq!(summary().tunings[0].winner().unwrap().candidate, "fast");
}

/// All that the machine's processes have written.
fn files(machine: &Machine) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = walkdir::WalkDir::new(machine.folder()).into_iter().map(|e| e.unwrap().into_path());
    let written = paths.filter(|path| path.is_file() && !path.ends_with("cubecl.toml"));
    written.map(|path| (path.clone(), std::fs::read(path).unwrap())).collect()
}

#[test]
fn damage_inside_every_file_is_counted_and_mended() {
    if let Some(role) = role() {
        job(role == "warm");
        let (damaged, text) = (summary().damaged_entries, summary().to_string());
        assert!(if role == "damaged" { damaged >= 4 } else { damaged == 0 }, "{text}");
        return assert_eq!(text.contains("were damaged"), damaged > 0);
    }
    let damages: [fn(&mut Vec<u8>); 3] = [
        |bytes| *bytes.iter_mut().nth_back(9).unwrap() ^= 4,
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes.fill(0),
    ];
    let machine = Machine::cold();
    machine.run("cold");
    for damage in damages {
        for (path, mut bytes) in files(&machine) {
            assert!(path.starts_with(machine.folder().join("default.cache")), "{path:?} is shared");
            damage(&mut bytes);
            std::fs::write(path, bytes).unwrap();
        }
        let log = machine.run("damaged");
        assert_eq!(log.matches("autotune: the cache is damaged").count(), 1, "{log}");
        assert!(!machine.run("warm").contains("[WARN"));
    }
}

#[test]
fn processes_that_share_the_cache_may_be_killed_at_any_moment() {
    let (processes, kernels, pace) = match role() {
        Some(role) => {
            let (first, count) = role.split_once('+').unwrap();
            let [first, count] = [first, count].map(|number| number.parse::<u32>().unwrap());
            let planted = Planted::new(&["fast", "declines"], "");
            for factor in first..first + count {
                compute([factor]);
                planted.tune(&factor.to_string());
            }
            // A file appears whole or not at all.
            return assert_eq!((summary().damaged_entries, stored().is_empty()), (0, false));
        }
        None if crate::process::has_cuda() => (16, 12, Duration::from_millis(600)),
        None => (4, 30, Duration::from_millis(400)),
    };
    let (machine, mut random) = (Machine::cold(), Xoshiro256PlusPlus::seed_from_u64(1));
    let mut killed_midway = 0;
    for round in 0..4 {
        // Each overlaps its neighbours, so that they write the same entries at once.
        let first = |process| (round * processes + process) * kernels / 2;
        let start = |process| machine.start(&format!("{}+{kernels}", first(process)));
        let before = files_in_flux(&machine);
        let mut children: Vec<_> = (0..processes).map(start).collect();
        while files_in_flux(&machine) == before && children[0].try_wait().unwrap().is_none() {
            std::thread::sleep(pace / 20);
        }
        let survivor = children.pop().unwrap();
        for mut child in children {
            std::thread::sleep(pace.mul_f64(random.random::<f64>() * 2.0 / f64::from(processes)));
            let signal = if random.random() { "TERM" } else { "KILL" };
            Command::new("sh")
                .args(["-c", &format!("kill -{signal} {}", child.id())])
                .output()
                .unwrap();
            match child.wait().unwrap().code() {
                None => killed_midway += 1,
                Some(_) => drop(log_of(child)),
            }
        }
        log_of(survivor);
    }
    assert!(killed_midway >= processes, "only {killed_midway} were still running");
    machine.run(&format!("0+{}", (4 * processes + 1) * kernels / 2));
}

fn files_in_flux(machine: &Machine) -> usize {
    walkdir::WalkDir::new(machine.folder()).into_iter().count()
}

#[test]
fn a_bundle_with_a_flipped_bit_is_refused_and_changes_nothing() {
    let path = |name: &str| PathBuf::from(name);
    match role().as_deref().and_then(|role| role.split_once(' ')) {
        Some(("make", file)) => {
            job(false);
            std::fs::write("notes", "not a bundle").unwrap();
            assert!(
                bundle::save(&client(), "notes".as_ref()).unwrap_err().contains("another file")
            );
            (0..2).for_each(|_| bundle::save(&client(), &path(file)).unwrap());
        }
        Some(("spoil", file)) => {
            let good = std::fs::read(path(file)).unwrap();
            for at in (0..good.len()).step_by(good.len() / 50).chain([good.len() - 1]) {
                let mut bytes = good.clone();
                bytes[at] ^= 1 << (at % 8);
                let bad = path(file).with_extension("bad");
                std::fs::write(&bad, bytes).unwrap();
                let refusal = bundle::load(&client(), &bad).unwrap_err();
                assert!(refusal.contains("Make it again"), "{refusal}");
            }
        }
        Some((_, file)) => {
            bundle::load(&client(), &path(file)).unwrap();
            job(true);
        }
        None => {
            let (maker, user) = (Machine::cold(), Machine::cold());
            let file = maker.folder().join("job.bundle").display().to_string();
            maker.run(&format!("make {file}"));
            user.run(&format!("spoil {file}"));
            assert!(files(&user).is_empty());
            user.run(&format!("use {file}"));
        }
    }
}

#[test]
fn a_cache_that_cannot_be_written_is_counted_and_told_once() {
    if role().is_some() {
        job(false);
        assert!(summary().unstored_entries >= 4 && summary().damaged_entries == 0);
        return assert!(bundle::save(&client(), "job".as_ref()).unwrap_err().contains("writable"));
    }
    let machine = Machine::cold();
    std::fs::write(machine.folder().join("default.cache"), "in the way").unwrap();
    let log = machine.run("child");
    assert!(log.matches("[WARN").count() == 1 && log.contains("cannot write the cache"), "{log}");
}

#[test]
fn a_process_leaves_nothing_in_the_temporary_folder() {
    if let Some(role) = role() {
        cubecl::future::block_on(client().sync()).unwrap();
        return compute(1..role.parse().unwrap());
    }
    let (machine, temporary) = (Machine::cold(), tempfile::tempdir().unwrap());
    for role in ["1", "3"] {
        let mut command = bf16_reference::process::again(role);
        log_of(
            command.current_dir(machine.folder()).env("TMPDIR", temporary.path()).spawn().unwrap(),
        );
        assert_eq!(std::fs::read_dir(&temporary).unwrap().count(), 0);
    }
}

#[test]
fn the_database_of_an_earlier_release_is_left_alone_with_a_message() {
    if let Some(role) = role() {
        return job(role == "warm");
    }
    let machine = Machine::cold();
    let database = machine.folder().join("default.db");
    std::fs::write(&database, "SQLite format 3, damaged").unwrap();
    let told = ["cold", "warm"].map(|role| machine.run(role).contains("is made again"));
    assert_eq!(told, [true, false]);
    assert_eq!(std::fs::read(database).unwrap(), b"SQLite format 3, damaged");
}
