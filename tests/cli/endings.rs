//! A run that is stopped from outside is saved, and says where.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::support::*;

/// Returns once the run has taken a step.
fn running(command: &mut Command) -> Child {
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    lines.find(|line| line.as_ref().unwrap().starts_with("step")).unwrap().unwrap();
    child
}

/// The checkpoint that an interrupted run names.
fn saved_by(child: Child) -> String {
    let output = child.wait_with_output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(130), "{message}");
    message.rsplit_once("--checkpoint ").expect(&message).1.trim().into()
}

fn resumes(folder: &TempDir, checkpoint: &str) -> bool {
    let job = format!("{ON_THE_CPU} --steps 1 --checkpoint {checkpoint}");
    let printed = printed(&mut bf16(folder, &job));
    printed.contains("Resuming after step 1") || printed.contains("the run is at step")
}

#[test]
fn ctrl_c_saves_the_run_even_with_no_checkpoint_named() {
    let folder = folder();
    std::fs::write(folder.path().join("interrupted-1.checkpoint"), "earlier").unwrap();
    let job = format!("{ON_THE_CPU} --steps 99999 --metrics before --plot svg");
    let child = running(&mut bf16(&folder, &job));
    // As `timeout` does, to the process and then to its group.
    signal(&child, "INT");
    signal(&child, "INT");
    assert_eq!(saved_by(child), "interrupted-2.checkpoint");
    assert_eq!(read(&folder, "interrupted-1.checkpoint"), b"earlier");
    assert!(String::from_utf8(read(&folder, "svg")).unwrap().contains("training loss"));

    let job = format!("{ON_THE_CPU} --steps {}", metrics(&folder, "before").len() + 3);
    printed(&mut bf16(&folder, &format!("{job} --metrics unbroken")));
    let resumed = format!("{job} --metrics after --checkpoint interrupted-2.checkpoint");
    assert!(printed(&mut bf16(&folder, &resumed)).contains("Resuming"));
    assert_eq!(metrics(&folder, "after"), metrics(&folder, "unbroken"));
}

#[test]
fn a_terminal_that_closes_saves_the_run_unless_it_is_under_nohup() {
    let folder = folder();
    let job = |flags| format!("{ON_THE_CPU} --device cpu {flags}");
    // The tests themselves may be under nohup.
    let mut command = Command::new("env");
    command.args(["--default-signal=HUP", env!("CARGO_BIN_EXE_bf16")]).current_dir(&folder);
    let child = running(command.args(job("--steps 99999 --checkpoint run").split(' ')));
    signal(&child, "HUP");
    assert!(saved_by(child) == "run" && resumes(&folder, "run"));

    let mut child =
        running(&mut in_shell(&folder, "trap '' HUP", &job("--steps 20 --metrics all")));
    signal(&child, "HUP");
    assert!(child.wait().unwrap().success());
    assert_eq!(metrics(&folder, "all").len(), 20);
}

#[test]
fn a_run_whose_folder_is_gone_is_saved_in_the_home_folder() {
    let (gone, home) = (folder(), folder());
    let job = format!("{ON_THE_CPU} --steps 99999 --checkpoint run");
    let child = running(bf16(&gone, &job).env("HOME", home.path()));
    gone.close().unwrap();
    signal(&child, "INT");
    let saved = saved_by(child);
    assert_eq!(saved, home.path().join("interrupted-1.checkpoint").to_str().unwrap());
    assert!(resumes(&home, &saved));
}

#[test]
fn a_run_whose_metrics_are_gone_stops_and_is_saved() {
    let folder = folder();
    let job = format!("{ON_THE_CPU} --steps 99999 --checkpoint run --checkpoint-every 1");
    let child = running(&mut bf16(&folder, &format!("{job} --metrics log")));
    std::fs::remove_file(folder.path().join("log")).unwrap();
    let message = String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap();
    assert!(message.contains("log is gone") && message.contains("--checkpoint run"), "{message}");
    assert!(resumes(&folder, "run"));
}

#[test]
fn a_run_that_is_interrupted_says_that_it_has_diverged() {
    let folder = folder();
    let job = format!("{ON_THE_CPU} --checkpoint run");
    printed(&mut bf16(&folder, &format!("{job} --steps 2")));
    let good = read(&folder, "run");
    let child = running(&mut bf16(&folder, &format!("{job} --steps 99999 --learning-rate 1")));
    signal(&child, "INT");
    let message = String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap();
    assert!(message.contains("lower --learning-rate"), "{message}");
    assert!(message.contains("interrupted-1.checkpoint") && read(&folder, "run") == good);
}

#[test]
fn a_second_run_on_one_checkpoint_is_the_one_refused() {
    let folder = folder();
    let job = format!("{ON_THE_CPU} --steps 99999 --checkpoint-every 1 --checkpoint");
    let first = running(&mut bf16(&folder, &format!("{job} run")));
    std::os::unix::fs::symlink("run", folder.path().join("link")).unwrap();
    let messages = [&format!("{job} run"), &format!("{job} link"), "train --metrics run"]
        .map(|second| bf16(&folder, second).output().unwrap().stderr);
    signal(&first, "INT");
    assert!(saved_by(first) == "run" && resumes(&folder, "run"));
    for message in messages.map(|message| String::from_utf8(message).unwrap()) {
        assert!(message.contains("another bf16 is writing"), "{message}");
    }
}

#[test]
fn too_little_memory_is_an_error_with_the_way_out() {
    let folder = folder();
    let job = "train --device cpu --preset gpt2 --steps 1 --sample 0 --batch";
    let foreseen = refusal(&mut bf16(&folder, &format!("{job} 65536")));
    assert!(foreseen.contains("GiB of memory") && foreseen.contains("lower --batch"), "{foreseen}");
    // Each thread's heap takes address space, so their number is fixed.
    let mut limited = in_shell(&folder, "ulimit -v 1500000", &format!("{job} 1"));
    let met = refusal(limited.env("RAYON_NUM_THREADS", "1"));
    assert!(met.contains("out of memory") && met.contains("lower --batch"), "{met}");
}
