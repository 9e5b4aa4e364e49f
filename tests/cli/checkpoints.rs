//! Whatever stops a run, nothing that was saved is lost.

use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};

use bf16_cli::checkpoint::{self, Run};
use bf16_cli::corpus::Corpus;
use bf16_cli::gpt::GptConfig;
use bf16_cli::trainer::Trainer;
use bf16_reference::process::{again, log_of, role};
use burn::tensor::{Device, FloatDType};
use tempfile::TempDir;

use crate::support::*;

fn is_saving(folder: &TempDir) -> bool {
    let mut entries = std::fs::read_dir(folder).unwrap();
    entries.any(|entry| entry.unwrap().file_name().to_string_lossy().contains("partial"))
}

/// Kills `child` once it has one checkpoint, and is in the middle of writing another.
fn kill_during_a_save(folder: &TempDir, mut child: Child) {
    loop {
        assert!(child.try_wait().unwrap().is_none(), "no save was caught");
        if folder.path().join("run").exists() && is_saving(folder) {
            child.kill().unwrap();
            child.wait().unwrap();
            return;
        }
    }
}

fn continues_bit_for_bit_after_kill_9(program: fn(&TempDir, &str) -> Command, flags: &str) {
    let folder = folder();
    let job = format!("train {flags} --deterministic --sample 0 --steps 12");
    printed(&mut program(&folder, &format!("{job} --metrics unbroken")));
    let broken = format!("{job} --checkpoint run --checkpoint-every 1 --metrics resumed");
    kill_during_a_save(&folder, program(&folder, &broken).stdout(Stdio::null()).spawn().unwrap());

    let resumed = printed(&mut program(&folder, &broken));
    assert!(resumed.contains("Resuming after step") && losses(&resumed).len() > 1, "{resumed}");
    assert_eq!(metrics(&folder, "resumed"), metrics(&folder, "unbroken"));
    assert!(metrics(&folder, "resumed").into_iter().map(|(step, _)| step).eq(1..=12));
    assert!(!is_saving(&folder));
}

#[test]
fn after_kill_9_during_a_save_a_run_continues_bit_for_bit() {
    continues_bit_for_bit_after_kill_9(bf16, "--device vulkan --dtype f16 --batch 1");
}

#[test]
#[ignore = "needs a CUDA card"]
fn on_cuda_too_a_killed_run_continues_bit_for_bit() {
    for dtype in ["bf16", "f16"] {
        let flags = format!("--device cuda --dtype {dtype} --strict");
        continues_bit_for_bit_after_kill_9(bf16_with_cards, &flags);
    }
}

/// Leaves the checkpoint as the first release wrote it, which did not name its precision.
fn remove_precision(folder: &TempDir, precision: &str) {
    let (mut bytes, setting) = (read(folder, "run"), format!(r#","precision":"{precision}""#));
    let start = memchr::memmem::find(&bytes, setting.as_bytes()).expect("the setting");
    bytes[start..][..setting.len()].fill(b' ');
    let (body, checksum) = bytes.split_last_chunk_mut().unwrap();
    *checksum = crc32fast::hash(body).to_le_bytes();
    std::fs::write(folder.path().join("run"), bytes).unwrap();
}

#[test]
fn a_new_run_is_mixed_and_a_resumed_one_keeps_its_mode_unless_told() {
    let folder = folder();
    let job = "train --device vulkan --batch 1 --sample 0 --checkpoint run";
    let first_line = |flags: &str| {
        let printed = printed(&mut bf16(&folder, &format!("{job} {flags}")));
        assert_eq!(losses(&printed).len(), 1, "{printed}");
        printed.lines().find(|line| line.starts_with("Training")).unwrap().to_owned()
    };
    let new = first_line("--steps 1");
    assert!(new.contains("in bf16 on ") && new.ends_with("with f32 tensors"), "{new}");
    assert_eq!(first_line("--steps 2"), new);

    for (flag, precision) in [("--mode half", "half f16"), ("--autocast", "autocast bf16")] {
        std::fs::remove_file(folder.path().join("run")).unwrap();
        let old = first_line(&format!("--steps 1 {flag}"));
        remove_precision(&folder, precision);
        assert!(old != new && first_line("--steps 2") == old, "{old}");
    }
    assert_eq!(first_line("--steps 3 --mode mixed"), new);
}

#[test]
fn a_checkpoint_outlives_every_mistake_that_names_it() {
    let folder = folder();
    let job = format!("{ON_THE_CPU} --checkpoint run");
    printed(&mut bf16(&folder, &format!("{job} --steps 6")));
    let good = read(&folder, "run");
    for (arguments, why) in [
        (format!("{ON_THE_CPU} --metrics run"), "--metrics would overwrite run"),
        (format!("{ON_THE_CPU} --plot run"), "--plot would overwrite run"),
        ("precompile --out run".into(), "--out would overwrite run"),
        // The first of these never sees a bad loss: its only step's comes before the update.
        (format!("{job} --steps 7 --learning-rate 3e4"), "lower --learning-rate"),
        (
            format!("{job} --steps 9 --learning-rate 3e4 --checkpoint-every 1"),
            "lower --learning-rate",
        ),
    ] {
        let message = refusal(&mut bf16(&folder, &arguments));
        assert!(message.contains(why) && read(&folder, "run") == good, "{arguments}: {message}");
    }
    let past = printed(&mut bf16(&folder, &format!("{job} --steps 3")));
    assert!(past.contains("Nothing to train: the run is at step 6, past --steps 3"), "{past}");
    assert_eq!(read(&folder, "run"), good);
}

#[test]
fn a_checkpoint_keeps_its_permissions() {
    let folder = folder();
    let (job, path) = (format!("{ON_THE_CPU} --checkpoint run"), folder.path().join("run"));
    printed(&mut bf16(&folder, &format!("{job} --steps 1")));
    let first = read(&folder, "run");
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o400)).unwrap();
    printed(&mut bf16(&folder, &format!("{job} --steps 2")));
    assert!(read(&folder, "run") != first);
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o400);
}

#[test]
fn a_run_is_saved_with_no_reader_left_and_through_a_link_to_a_new_file() {
    let folder = folder();
    std::os::unix::fs::symlink("elsewhere", folder.path().join("run")).unwrap();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let job = format!("{ON_THE_CPU} --steps 2 --checkpoint run");
    assert!(bf16(&folder, &job).stdout(writer).status().unwrap().success());
    assert!(folder.path().join("run").is_symlink());
    assert!(read(&folder, "elsewhere").starts_with(b"bf16ckpt"));
}

#[test]
fn a_failed_save_or_load_leaves_the_file_as_it_was() {
    let folder = folder();
    let job = format!("{ON_THE_CPU} --checkpoint run");
    printed(&mut bf16(&folder, &format!("{job} --steps 1")));
    let good = read(&folder, "run");

    // A limit on the size of files fails the write as a full disk does.
    let limited = format!("{job} --steps 2 --device cpu");
    let mut limited = in_shell(&folder, "trap '' XFSZ; ulimit -f 999", &limited);
    let message = refusal(limited.env("HOME", folder.path()).env("TMPDIR", folder.path()));
    assert!(message.contains("cannot write run (it is as it was: free some space"), "{message}");
    for (flags, why) in [
        ("--seed 1", "its --seed is 0, and this run's is 1"),
        ("--steps 2 --learning-rate 1e300", "lower --learning-rate"),
    ] {
        assert!(refusal(&mut bf16(&folder, &format!("{job} {flags}"))).contains(why), "{why}");
    }
    assert!(read(&folder, "run") == good && !is_saving(&folder));

    let changed = |at: usize| [&good[..at], &[good[at] ^ 2], &good[at + 1..]].concat();
    for (bytes, why) in [
        (changed(good.len() / 2), "it is damaged: restore a copy"),
        (good[..good.len() / 2].into(), "it is damaged"),
        (good[..10].into(), "it is damaged"),
        (changed(8), "it has format 3, and this bf16 reads up to 1: update bf16"),
    ] {
        std::fs::write(folder.path().join("run"), &bytes).unwrap();
        assert!(refusal(&mut bf16(&folder, &job)).contains(why), "{why}");
        assert_eq!(read(&folder, "run"), bytes);
    }
}

/// The sample was saved after steps 1 to 3, and `NEXT` holds what steps 4 to 6 then gave.
#[test]
fn the_stored_sample_of_format_1_opens_whole() {
    const NEXT: [f32; 3] = [4.43794, 3.95839, 3.43773];
    if role().is_none() {
        return drop(log_of(again("as the program").env("BURN_DEVICE", "flex").spawn().unwrap()));
    }
    let config = GptConfig { vocabulary: 256, context: 4, width: 4, heads: 1, layers: 1 };
    let (device, corpus) = (Device::flex().autodiff(), Corpus::open(None, 4).unwrap());
    let path =
        concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/records/train-format-1.checkpoint");
    let settings = [("--seed".into(), "0".into())].into();
    let fresh = Trainer::new(config, Some(FloatDType::F16), &device);
    let (Run { losses, .. }, mut trainer) =
        checkpoint::resume(path.as_ref(), &settings, fresh).unwrap();
    assert_eq!(losses.len(), 3);
    for (step, expected) in (4..).zip(NEXT) {
        let loss;
        (trainer, loss) = trainer.step(0.1, corpus.batch(8, 0, step, &device));
        assert!((loss.into_scalar::<f32>() - expected).abs() < 1e-4, "step {step}");
    }
}
