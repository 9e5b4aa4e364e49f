//! `vendor/` is the published crates with `patches/` applied, and nothing else.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell::{Run, command, root};

/// Cargo adds these when it packages a crate; no build reads them.
const PACKAGING_FILES: [&str; 3] = [".cargo_vcs_info.json", "Cargo.lock", "Cargo.toml.orig"];

pub fn rebuild() -> Result<()> {
    let staging = tempfile::tempdir_in(root())?;
    for name in crate_names()? {
        assemble(&name, None, staging.path())?;
    }
    let vendor = root().join("vendor");
    if vendor.exists() {
        std::fs::remove_dir_all(&vendor)?;
    }
    Ok(std::fs::rename(staging.keep(), vendor)?)
}

pub fn check() -> Result<()> {
    let staging = tempfile::tempdir()?;
    for name in crate_names()? {
        assemble(&name, None, staging.path())?;
    }
    git(staging.path(), "--no-pager diff --no-index .").arg(root().join("vendor")).run().context(
        "vendor/ differs from the published crates plus patches/: run `cargo xtask vendor` to \
         discard the difference, or `cargo xtask vendor --save PATCH` to keep it",
    )
}

/// Makes `patch` the difference between vendor/ and the crate's other patches. Its header stays.
pub fn save(patch: &Path) -> Result<()> {
    let patch = patch.canonicalize().context("create the patch file first, with its header")?;
    let name = patch.parent().and_then(Path::file_name).context("not under patches/")?;
    let name = name.to_string_lossy();
    let staging = tempfile::tempdir()?;
    let base = assemble(&name, Some(&patch), staging.path())?;
    git(&base, "init --quiet").run()?;
    git(&base, "add --all --force").run()?;
    let edited = |arguments| {
        let mut git = git(&root().join("vendor").join(&*name), arguments);
        git.env("GIT_DIR", base.join(".git")).env("GIT_WORK_TREE", ".").text()
    };
    edited("add --all --force --intent-to-add")?;
    let text = std::fs::read_to_string(&patch)?;
    let header = text.split("diff --git").next().unwrap_or_default().trim_end();
    std::fs::write(&patch, format!("{header}\n\n{}", edited("diff")?))?;
    check()
}

pub fn crate_names() -> Result<Vec<String>> {
    let names = sorted_entries(&root().join("patches"))?.into_iter().filter(|path| path.is_dir());
    Ok(names.filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect())
}

/// Unpacks crate `name` under `parent`, and applies its patches other than `except`.
fn assemble(name: &str, except: Option<&Path>, parent: &Path) -> Result<PathBuf> {
    let folder = parent.join(name);
    std::fs::create_dir(&folder)?;
    command("tar", "--strip-components=1 -xzf").arg(archive(name)?).current_dir(&folder).run()?;
    for file in PACKAGING_FILES {
        std::fs::remove_file(folder.join(file))?;
    }
    let mut patches = sorted_entries(&root().join("patches").join(name))?;
    patches.sort_by_key(|patch| number_of(patch));
    for patch in patches {
        let text = std::fs::read_to_string(&patch)?;
        ensure!(
            text.contains("\nWhy: ") && text.contains("\nDrop when: "),
            "{} must open with `Why:` and `Drop when:` lines",
            patch.display()
        );
        if Some(patch.canonicalize()?.as_path()) != except {
            git(&folder, "apply --whitespace=nowarn").arg(&patch).run()?;
        }
    }
    Ok(folder)
}

/// Patches apply in the order of these numbers, which past 9 is not that of their names.
fn number_of(patch: &Path) -> Option<u32> {
    patch.file_name()?.to_str()?.split('-').next()?.parse().ok()
}

/// The published archive of the version that the workspace pins, from Cargo's cache.
fn archive(name: &str) -> Result<PathBuf> {
    let manifest = std::fs::read_to_string(root().join("Cargo.toml"))?;
    let pin = format!("{name} = {{ version = \"=");
    let version = manifest.lines().find_map(|line| line.strip_prefix(&pin)?.split('"').next());
    let version = version.with_context(|| format!("Cargo.toml must pin {name} with `=`"))?;

    let home = std::env::var_os("CARGO_HOME").context("run this through `cargo xtask`")?;
    let cached = || {
        let registries = sorted_entries(&Path::new(&home).join("registry/cache")).ok()?;
        let mut archives =
            registries.iter().map(|path| path.join(format!("{name}-{version}.crate")));
        archives.find(|archive| archive.exists())
    };
    if cached().is_none() {
        // Outside the workspace, where the patch does not hide the published crate.
        let mut info = command("cargo", &format!("info --quiet {name}@{version}"));
        info.current_dir(std::env::temp_dir()).text()?;
    }
    cached().with_context(|| format!("Cargo did not download {name} {version}"))
}

/// Git, blind to any repository above `folder`.
fn git(folder: &Path, arguments: &str) -> Command {
    let mut git = command("git", arguments);
    git.current_dir(folder).env("GIT_CEILING_DIRECTORIES", folder.parent().unwrap_or(folder));
    git
}

fn sorted_entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut entries =
        std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    entries.sort();
    Ok(entries)
}
