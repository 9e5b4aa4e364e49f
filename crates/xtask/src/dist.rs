//! The archive of the `bf16` program.

use std::env::consts::{ARCH, OS};
use std::path::PathBuf;

use anyhow::Result;

use crate::outside::target;
use crate::shell::{Run, command, root};

pub fn build() -> Result<PathBuf> {
    command("cargo", "build --locked --release -p bf16-cli --target-dir").arg(target()).run()?;
    let name = format!("bf16-{}-{ARCH}-{OS}", env!("CARGO_PKG_VERSION"));
    let (staging, archive) = (tempfile::tempdir()?, root().join(format!("dist/{name}.tar.gz")));
    let folder = staging.path().join(&name);
    std::fs::create_dir(&folder)?;
    std::fs::create_dir_all(root().join("dist"))?;
    command("cp", "-R README.md LICENSE-APACHE LICENSE-MIT docs")
        .arg(target().join("release/bf16"))
        .arg(folder)
        .run()?;
    command("tar", "-czf").arg(&archive).arg(name).current_dir(&staging).run()?;
    Ok(archive)
}
