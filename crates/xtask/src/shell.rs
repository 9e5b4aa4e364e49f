//! Running other programs.

use std::ffi::OsStr;
use std::io::Seek;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("crates/xtask is in the root")
}

/// `program` with the whitespace-separated `arguments`, in the workspace's root.
pub fn command(program: impl AsRef<OsStr>, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.args(arguments.split_whitespace()).current_dir(root());
    // `cargo run` sets these for this crate, and build scripts that watch them would run again.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}

pub trait Run {
    /// Fails unless the program succeeds.
    fn run(&mut self) -> Result<()>;
    /// The same, and returns what it printed.
    fn text(&mut self) -> Result<String>;
    /// Runs the program during `work`, and shows what it printed after. Fails if either does.
    fn run_beside(&mut self, work: impl FnOnce() -> Result<()>) -> Result<()>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| cannot_start(self))?;
        ensure!(status.success(), "`{}` failed", describe(self));
        Ok(())
    }

    fn text(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output().with_context(|| cannot_start(self))?;
        ensure!(output.status.success(), "`{}` failed", describe(self));
        Ok(String::from_utf8(output.stdout)?)
    }

    fn run_beside(&mut self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut log = tempfile::tempfile()?;
        self.stdout(log.try_clone()?).stderr(log.try_clone()?);
        let (ran, worked) = std::thread::scope(|scope| {
            let program = scope.spawn(|| self.run());
            let worked = work();
            if !program.is_finished() {
                eprintln!("Waiting for the tests that run in the background");
            }
            (program.join().expect("running a program does not panic"), worked)
        });
        log.rewind()?;
        std::io::copy(&mut log, &mut std::io::stdout())?;
        worked.and(ran)
    }
}

fn cannot_start(command: &Command) -> String {
    format!("cannot start {}: is it installed?", command.get_program().display())
}

fn describe(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_on_either_side_fails_the_pair() {
        let pair = |beside, work| command(beside, "").run_beside(|| command(work, "").run());
        assert!(pair("true", "true").is_ok());
        assert_eq!(pair("false", "true").unwrap_err().to_string(), "`false` failed");
        assert_eq!(pair("true", "false").unwrap_err().to_string(), "`false` failed");
    }
}
