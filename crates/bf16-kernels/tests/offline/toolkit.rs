//! NVRTC and ptxas, from the toolkit that `CUDA_PATH` names.

use std::path::{Path, PathBuf};
use std::process::Command;

use cudarc::nvrtc::{CompileError, CompileOptions, compile_ptx_with_opts, sys};

fn root() -> PathBuf {
    std::env::var_os("CUDA_PATH").expect("CUDA_PATH is not set: run `cargo xtask test`").into()
}

pub fn major_version() -> i32 {
    let (mut major, mut minor) = (0, 0);
    // SAFETY: both pointers are to live integers.
    unsafe { sys::nvrtcVersion(&mut major, &mut minor) }.result().unwrap();
    major
}

/// Compiles `source` and leaves it, its PTX and its cubin at `stem`. Returns the number of
/// registers, or what is wrong with the kernel.
pub fn compile(source: &str, arch: u32, instruction: &str, stem: &Path) -> Result<u32, String> {
    std::fs::write(stem.with_extension("cu"), source).unwrap();
    let target = format!("{arch}{}", if arch >= 90 { "a" } else { "" });
    let options = CompileOptions {
        include_paths: ["include", "include/cccl"]
            .map(|path| root().join(path).display().to_string())
            .into(),
        options: vec![format!("--gpu-architecture=compute_{target}")],
        ..Default::default()
    };
    let ptx = compile_ptx_with_opts(source, options).map_err(|error| match error {
        CompileError::CompileError { log, .. } => log.to_string_lossy().into_owned(),
        error => error.to_string(),
    })?;
    let ptx = ptx.to_src();
    std::fs::write(stem.with_extension("ptx"), &ptx).unwrap();

    let mut ptxas = Command::new(root().join("bin/ptxas"));
    ptxas.args(["-v", &format!("-arch=sm_{target}")]).arg(stem.with_extension("ptx"));
    let output = ptxas.arg("-o").arg(stem.with_extension("cubin")).output().expect("ptxas");
    let log = String::from_utf8_lossy(&output.stderr);
    // ptxas exits with 0 after a C75xx note, which says that it serialised wgmma.
    let clean = log.contains(" 0 bytes stack frame, 0 bytes spill stores")
        && !["C75", "Performance Loss", "warning"].iter().any(|note| log.contains(note));
    if !output.status.success() || !clean {
        return Err(log.into_owned());
    }
    if !ptx.contains(instruction) {
        return Err(format!("the PTX has no {instruction}"));
    }
    // The compiler may move a load from memory that it thinks nothing writes.
    if ptx.split_once("griddepcontrol.wait").is_some_and(|(before, _)| before.contains("ld.global"))
    {
        return Err("the PTX reads memory before it has waited for the previous kernel".into());
    }
    let registers = log.split("Used ").nth(1).and_then(|rest| rest.split(' ').next()?.parse().ok());
    registers.ok_or_else(|| log.into_owned())
}
