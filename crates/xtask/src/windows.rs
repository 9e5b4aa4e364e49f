//! Type-checks the library and the program for Windows, from Linux.

use std::env::{join_paths, split_paths, var_os};

use anyhow::{Context, Result};

use crate::shell::{Run, command, root};

const TARGET: &str = "x86_64-pc-windows-gnu";

pub fn check() -> Result<()> {
    command("rustup", &format!("target add {TARGET}")).run()?;
    let windres = command("which", "x86_64-w64-mingw32-windres").text();
    let windres = windres.context("install MinGW-w64's gcc, such as gcc-mingw-w64-x86-64")?;
    // The build script of CubeCL's database calls it by its bare name.
    let links = root().join("target/mingw");
    std::fs::create_dir_all(&links)?;
    command("ln", "-sf").arg(windres.trim()).arg(links.join("windres")).run()?;
    let inherited = var_os("PATH").unwrap_or_default();
    let path = join_paths([links].into_iter().chain(split_paths(&inherited)))?;
    let arguments = format!("check --locked --package bf16-cli --target {TARGET}");
    command("cargo", &arguments).env("PATH", path).run()
}
