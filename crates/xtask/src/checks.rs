//! What CI runs, and the slower rest.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::shell::{Run, command};
use crate::tools::{Tools, linter};
use crate::vendor;

pub fn lint() -> Result<()> {
    // Without `--all`, which would follow the patches into vendor/.
    let sources =
        command("git", "ls-files --cached --others --exclude-standard :!vendor").text()?;
    let with_extension = |extension| sources.lines().filter(move |path| path.ends_with(extension));
    command("rustfmt", "--check --edition 2024").args(with_extension(".rs")).run()?;
    vendor::check()?;
    if with_extension(".py").next().is_some() {
        linter("ruff")?.arg("check").args(with_extension(".py")).run()?;
        linter("ruff")?.args(["format", "--check"]).args(with_extension(".py")).run()?;
        linter("mypy")?
            .args(["--strict", "--ignore-missing-imports"])
            .args(with_extension(".py"))
            .run()?;
    }
    command("cargo", "clippy --locked --workspace --all-targets --no-deps -- -D warnings").run()
}

pub fn test(arguments: &[String]) -> Result<()> {
    let tools = Tools::install()?;
    let cargo_test = |targets: &str, cuda: Option<&Path>| {
        let mut cargo =
            command("cargo", &format!("test --locked --workspace --no-fail-fast {targets}"));
        cargo.envs(tools.environment(cuda));
        cargo
    };
    // Naming targets, not packages, keeps one feature set and so one build.
    let mut targets = String::from("--lib --bins");
    if tools.lavapipe.is_some() {
        targets += " --test kernels --test autotune --test parity --test cli";
    }
    if tools.cuda.is_some() {
        targets += " --test offline";
    }
    cargo_test(&targets, tools.cuda.as_deref()).arg("--").args(arguments).run()?;
    if arguments.is_empty() {
        cargo_test("--doc", tools.cuda.as_deref()).run()?;
        if let Some(cuda_12) = &tools.cuda_12 {
            cargo_test("--test offline -- --ignored sm_70", Some(cuda_12)).run()?;
        }
    }
    Ok(())
}

pub fn full() -> Result<()> {
    test(&[])?;
    let tools = Tools::install()?;
    ensure!(tools.lavapipe.is_some() && tools.cuda.is_some(), "the full matrix needs every tool");
    let cargo = |arguments: &str| {
        let mut cargo = command("cargo", arguments);
        cargo.envs(tools.environment(tools.cuda.as_deref()));
        cargo
    };
    cargo("test --locked --workspace --no-default-features --test parity --test cli").run()?;
    cargo("test --locked --workspace --test offline sm_90a").env("BF16_OFFLINE", "all").run()
}
