//! The project as a user meets it: from a git URL, in an empty folder.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::shell::{Run, command, root};

/// Stands for the repository's address in the README.
const PLACEHOLDER: &str = "https://example.com/bf16-burn.git";
const MARKER: &str = "patched-for-bf16-burn";

/// Commits the working tree to a repository of its own, as Cargo cannot fetch from a shallow clone.
/// The same files give the same commit, which Cargo need not build again.
fn publish() -> Result<String> {
    let origin = target().join("origin.git");
    command("git", "init --quiet --bare").arg(&origin).run()?;
    let git = |arguments: &str| {
        let mut git = command("git", &format!("--work-tree=. {arguments}"));
        for role in ["AUTHOR", "COMMITTER"] {
            let identity = [("NAME", "xtask"), ("EMAIL", "xtask"), ("DATE", "@1000000000 +0000")];
            git.envs(identity.map(|(key, value)| (format!("GIT_{role}_{key}"), value)));
        }
        git.env("GIT_DIR", &origin).text()
    };
    git("add --all")?;
    let commit = git(&format!("commit-tree -m snapshot {}", git("write-tree")?))?;
    git(&format!("update-ref HEAD {commit}"))?;
    Ok(format!("file://{}", origin.display()))
}

fn read(path: &str) -> Result<String> {
    std::fs::read_to_string(root().join(path)).with_context(|| format!("cannot read {path}"))
}

/// A copy of tests/downstream with `manifest`, and a cargo command in it.
fn project(manifest: &str, arguments: &str) -> Result<(TempDir, Command)> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("Cargo.toml"), manifest.replace(PLACEHOLDER, &publish()?))?;
    command("cp", "-R tests/downstream/src").arg(folder.path()).run()?;
    let mut cargo = command("cargo", arguments);
    cargo.current_dir(&folder).env("CARGO_TARGET_DIR", target());
    Ok((folder, cargo))
}

/// Other features than the workspace's are built here.
pub fn target() -> PathBuf {
    root().join("target/outside")
}

/// The README's block resolves to our crates, and without any one patch line it stops at once.
pub fn resolve_downstream() -> Result<()> {
    let (manifest, readme) = (read("tests/downstream/Cargo.toml")?, read("README.md")?);
    let block = &manifest[manifest.find("[dependencies]").context("no dependencies")?..];
    ensure!(
        readme.contains(block),
        "the README's Cargo.toml block is not that of tests/downstream"
    );
    ensure!(readme.contains(MARKER), "the README does not explain the message that names {MARKER}");

    let (folder, mut cargo) = project(&manifest, "generate-lockfile --quiet")?;
    cargo.run()?;
    let lock = std::fs::read_to_string(folder.path().join("Cargo.lock"))?;
    for name in crate::vendor::crate_names()? {
        let heading = format!("\nname = \"{name}\"\n");
        let copies: Vec<_> = lock.split("\n\n").filter(|entry| entry.contains(&heading)).collect();
        ensure!(matches!(copies[..], [copy] if copy.contains("git+file")), "{name}: {copies:?}");

        let others = manifest.lines().filter(|line| !line.starts_with(&format!("{name} =")));
        let (_folder, mut cargo) = project(&others.collect::<Vec<_>>().join("\n"), "build")?;
        let message = String::from_utf8(cargo.output()?.stderr)?;
        let is_explained = message.contains(MARKER) && message.contains(&format!("`{name}`"));
        ensure!(is_explained && !message.contains("Compiling"), "without {name}: {message}");
    }
    Ok(())
}

/// With a card it must train. Without one it must say so.
pub fn run_downstream() -> Result<()> {
    let (_folder, mut cargo) = project(&read("tests/downstream/Cargo.toml")?, "run")?;
    let output = cargo.output()?;
    let said = String::from_utf8([output.stdout, output.stderr].concat())?;
    ensure!(said.contains(" 0 fallbacks") || said.contains("choose another device"), "{said}");
    Ok(())
}

pub fn install() -> Result<()> {
    let folder = tempfile::tempdir()?;
    command("cargo", "install --locked bf16-cli --git")
        .arg(publish()?)
        .arg("--root")
        .arg(folder.path())
        .current_dir(&folder)
        .env("CARGO_TARGET_DIR", target())
        .run()?;
    runs_the_main_job(&folder.path().join("bin/bf16"))
}

pub fn unpack_dist() -> Result<()> {
    let folder = tempfile::tempdir()?;
    command("tar", "--strip-components=1 -xf")
        .arg(crate::dist::build()?)
        .current_dir(&folder)
        .run()?;
    runs_the_main_job(&folder.path().join("bf16"))
}

/// Cargo builds the package alone, against the published CubeCL.
pub fn package() -> Result<()> {
    command("cargo", "package -p bf16-kernels --allow-dirty")
        .env("CARGO_TARGET_DIR", target())
        .run()
}

fn runs_the_main_job(program: &Path) -> Result<()> {
    let empty = tempfile::tempdir()?;
    let printed = command(program, "train").current_dir(&empty).text()?;
    ensure!(printed.contains("step   300") && printed.contains("Sample:"), "{printed}");
    Ok(())
}
