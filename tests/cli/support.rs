use std::process::{Child, Command};

use tempfile::TempDir;

/// A folder to run in, with a cache of its own.
pub fn folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("cubecl.toml"), "[environment]\npath = \"local\"\n").unwrap();
    folder
}

/// With no CUDA card in sight, so that it does the same on every machine.
pub fn bf16(folder: &TempDir, arguments: &str) -> Command {
    let mut command = bf16_with_cards(folder, arguments);
    command.env("CUDA_VISIBLE_DEVICES", "");
    command
}

pub fn bf16_with_cards(folder: &TempDir, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_bf16"));
    command.args(arguments.split(' ')).current_dir(folder).env("RUST_BACKTRACE", "1");
    command
}

#[track_caller]
pub fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn losses(printed: &str) -> Vec<f64> {
    let steps =
        printed.lines().filter(|line| line.starts_with("step ") && line.ends_with("tokens/s"));
    steps.map(|line| line.split_whitespace().nth(3).unwrap().parse().unwrap()).collect()
}

/// The message of a command that must fail, in good order.
#[track_caller]
pub fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2)), "{command:?}: {message}");
    assert_eq!(message.matches("error: ").count(), 1, "{command:?}: {message}");
    assert!(!message.contains("panicked") && !message.contains("backtrace"), "{message}");
    message
}

pub const ON_THE_CPU: &str = "train --batch 1 --sample 0";

pub fn read(folder: &TempDir, name: &str) -> Vec<u8> {
    std::fs::read(folder.path().join(name)).unwrap()
}

/// Each step's number and the text of its loss, which tells any two f32 apart.
pub fn metrics(folder: &TempDir, name: &str) -> Vec<(u64, String)> {
    let lines = String::from_utf8(read(folder, name)).unwrap();
    let lines = lines.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    lines.map(|line| (line["step"].as_u64().unwrap(), line["loss"].to_string())).collect()
}

pub fn signal(child: &Child, name: &str) {
    let kill = format!("kill -{name} {}", child.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

/// Runs the program after the shell command `set_up`.
pub fn in_shell(folder: &TempDir, set_up: &str, arguments: &str) -> Command {
    let (mut shell, script) = (Command::new("sh"), format!("{set_up}; exec \"$0\" {arguments}"));
    shell.args(["-c", &script, env!("CARGO_BIN_EXE_bf16")]).current_dir(folder);
    shell
}
