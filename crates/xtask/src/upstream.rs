//! The tests that burn-nn and burn-optim ship, on the patched crates.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};

use crate::shell::{Run, command, root};
use crate::tools::Tools;

/// Added to burn-nn's root, as its tests take the default device.
const INSTALL: &str = r#"
#[cfg(test)]
#[ctor::ctor]
fn install_our_kernels() {
    if std::env::var("BURN_DEVICE").is_ok_and(|device| device != "flex") {
        let options = bf16_burn::Options::default().dtype(burn_core::tensor::FloatDType::F16);
        options.autocast(true).install(Default::default()).unwrap();
    }
}
"#;

/// A workspace of its own, as Cargo tests only members.
fn stage(folder: &Path) -> Result<()> {
    if folder.exists() {
        std::fs::remove_dir_all(folder)?;
    }
    std::fs::create_dir_all(folder)?;
    command("cp", "-Rp vendor/. Cargo.lock").arg(folder).run()?;
    let ours = std::fs::read_to_string(root().join("Cargo.toml"))?;
    let section = |from: &str, to: &str| Some(&ours[ours.find(from)?..ours.find(to)?]);
    let (patches, profile) = section("[patch.", "[workspace.lints")
        .zip(section("[profile.dev]", "[profile.release]"))
        .context("Cargo.toml has changed its sections")?;
    let members = "[workspace]\nresolver = \"3\"\nmembers = [\"burn-nn\", \"burn-optim\"]\n";
    std::fs::write(
        folder.join("Cargo.toml"),
        [members, &patches.replace("vendor/", ""), profile].concat(),
    )?;

    let append = |file: &str, text: &str| {
        let path = folder.join(file);
        std::fs::write(&path, std::fs::read_to_string(&path)? + text)
    };
    // Publishing strips this one.
    append("burn-optim/Cargo.toml", "\n[dev-dependencies.burn-nn]\npath = \"../burn-nn\"\n")?;
    let additions = format!(
        "\n[dev-dependencies]\nctor = \"0.6\"\nbf16-burn.path = {:?}\n\
         burn = {{ version = \"0.22.1\", default-features = false, features = [\"vulkan\"] }}\n",
        root().join("crates/bf16-burn")
    );
    append("burn-nn/Cargo.toml", &additions)?;
    Ok(append("burn-nn/src/lib.rs", INSTALL)?)
}

/// On Burn's CPU backend all must pass. With our kernels on lavapipe, burn-nn's must too, except
/// those that tests/upstream-differences.txt explains.
pub fn test(tools: &Tools) -> Result<()> {
    let folder = std::env::temp_dir().join("bf16-upstream-tests");
    stage(&folder)?;
    let cargo = |device: &str, arguments: &str| {
        let mut cargo = tools.cargo(&format!("test --no-fail-fast {arguments}"), None);
        cargo.current_dir(&folder).env("BURN_DEVICE", device);
        cargo.env("CARGO_TARGET_DIR", crate::outside::target());
        cargo
    };
    cargo("flex", "-p burn-nn -p burn-optim --tests").run()?;

    let output = cargo("vulkan", "-p burn-nn --lib").stderr(Stdio::inherit()).output()?;
    let printed = String::from_utf8_lossy(&output.stdout);
    println!("{printed}");
    ensure!(printed.contains("test result: "), "burn-nn's tests did not finish");
    let failed = printed.lines().filter(|line| line.ends_with("... FAILED"));
    let failed: BTreeSet<_> = failed.filter_map(|line| line.split(' ').nth(1)).collect();
    let explained = std::fs::read_to_string(root().join("tests/upstream-differences.txt"))?;
    let explained = explained.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let surprises: Vec<_> = failed.symmetric_difference(&explained.collect()).copied().collect();
    ensure!(surprises.is_empty(), "these fail unexplained, or no longer fail: {surprises:#?}");
    Ok(())
}
