//! The tests that burn-nn and burn-optim ship, on the patched crates.

use std::path::Path;

use anyhow::{Context, Result};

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

#[test]
fn our_kernels_run_unless_the_device_is_the_cpu() {
    let device = Default::default();
    let x = burn_core::tensor::Tensor::<2>::ones([2, 2], &device);
    LinearConfig::new(2, 2).init(&device).forward(x).into_data();
    let on_the_cpu = std::env::var("BURN_DEVICE").unwrap() == "flex";
    assert_eq!(bf16_burn::report().ran("linear") == 0, on_the_cpu);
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
    // Burn takes another name, as the tests already call burn-core `burn`.
    let additions = format!(
        "\n[dev-dependencies]\nctor = \"0.6\"\nbf16-burn.path = {:?}\n\
         with-vulkan = {{ package = \"burn\", version = \"0.22.1\", default-features = false, \
         features = [\"vulkan\"] }}\n",
        root().join("crates/bf16-burn")
    );
    append("burn-nn/Cargo.toml", &additions)?;
    Ok(append("burn-nn/src/lib.rs", INSTALL)?)
}

/// Both crates' on Burn's CPU backend, then burn-nn's with our kernels on lavapipe.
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
    cargo("vulkan", "-p burn-nn --lib").run()
}
