//! What CI runs, and the slower rest.

use std::path::Path;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::shell::{Run, command};
use crate::tools::{Tools, linter};
use crate::{outside, upstream, vendor, windows};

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
    // Unlike `cargo clippy`, this shares its build of the dependencies with the tests.
    command("cargo", "build --locked --workspace --all-targets --keep-going")
        .env("RUSTC_WORKSPACE_WRAPPER", "clippy-driver")
        .env("CLIPPY_ARGS", "-Dwarnings")
        .run()
}

pub fn test(arguments: &[String]) -> Result<()> {
    let tools = Tools::install()?;
    // Naming targets, not packages, keeps one feature set and so one build.
    let cargo_test = |targets: &str, cuda: Option<&Path>| {
        tools.cargo(&format!("test --locked --workspace --no-fail-fast {targets}"), cuda)
    };
    let cuda = tools.cuda.as_deref();
    let has_card = command("nvidia-smi", "--list-gpus").text().is_ok();
    let mut targets = String::from("--lib --bins --test engine");
    if has_card {
        targets += " --test kernels";
    }
    if tools.lavapipe.is_some() || has_card {
        targets += " --test autotune --test parity";
    }
    if tools.lavapipe.is_some() {
        targets += " --test cli";
    }
    if cuda.is_some() {
        targets += " --test offline";
    }
    let suites = || {
        let skipped = cuda.is_none().then_some("--skip=other_cards::");
        cargo_test(&targets, cuda).arg("--").args(skipped).args(arguments).run()?;
        if arguments.is_empty() {
            outside::resolve_downstream()?;
            cargo_test("--doc", cuda).run()?;
            if let Some(cuda_12) = &tools.cuda_12 {
                cargo_test("--test offline -- --ignored sm_70", Some(cuda_12)).run()?;
                cargo_test("--test parity other_cards::", Some(cuda_12)).run()?;
            }
        }
        Ok(())
    };
    if tools.lavapipe.is_some() && !has_card {
        // One thread compiles all of the kernel suite's shaders, which would leave other cores idle.
        cargo_test("--test kernels --no-run", cuda).run()?;
        cargo_test("--test kernels --", cuda).args(arguments).run_beside(suites)?;
    } else {
        suites()?;
    }
    if tools.lavapipe.is_none() || cuda.is_none() || tools.cuda_12.is_none() {
        eprintln!("SKIPPED: some tests, for want of a tool. The first lines above say which.");
    }
    Ok(())
}

/// A check that is too slow for CI. Most need a build of their own.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum SlowCheck {
    /// Compiles every combination of the GEMM's options for Hopper.
    Variants,
    /// Runs the parity tests with fusion off.
    NoFusion,
    /// Runs the tests that burn-nn and burn-optim ship.
    Upstream,
    /// Packages bf16-kernels.
    Package,
    /// Builds and runs tests/downstream from git.
    Downstream,
    /// Installs the program from git, and trains.
    Install,
    /// Unpacks the archive, and trains.
    Dist,
    /// Type-checks the library and the program for Windows. Needs MinGW-w64's gcc.
    Windows,
}

pub fn full(checks: &[SlowCheck]) -> Result<()> {
    let tools = Tools::install()?;
    ensure!(tools.lavapipe.is_some() && tools.cuda.is_some(), "the full matrix needs every tool");
    let cargo_test = |arguments: &str| {
        tools.cargo(&format!("test --locked --workspace {arguments}"), tools.cuda.as_deref())
    };
    if checks.is_empty() {
        test(&[])?;
    }
    let checks = if checks.is_empty() { SlowCheck::value_variants() } else { checks };
    checks.iter().try_for_each(|check| match check {
        SlowCheck::Variants => cargo_test("--test offline sm_90a").env("BF16_OFFLINE", "all").run(),
        // Alone, so that no test takes another's launches for its own.
        SlowCheck::NoFusion => {
            cargo_test("--no-default-features --test parity -- --test-threads=1").run()
        }
        SlowCheck::Upstream => upstream::test(&tools),
        SlowCheck::Package => outside::package(),
        SlowCheck::Downstream => {
            outside::resolve_downstream().and_then(|()| outside::run_downstream())
        }
        SlowCheck::Install => outside::install(),
        SlowCheck::Dist => outside::unpack_dist(),
        SlowCheck::Windows => windows::check(),
    })
}
