//! NVRTC and ptxas, from the toolkit that `CUDA_PATH` names.

use std::path::{Path, PathBuf};
use std::process::Command;

use cubecl::cuda::nvrtc::{Nvrtc, Output};

/// Bytes of each unit, which is a few values that wait outside the inner loop.
const SMALL_SPILL: u32 = 48;

/// What a kernel must have.
#[derive(Clone, Copy)]
pub struct Demands<'a> {
    pub instruction: &'a str,
    /// A small spill even when it has every register.
    pub may_spill: bool,
}

fn root() -> PathBuf {
    std::env::var_os("CUDA_PATH").expect("CUDA_PATH is not set: run `cargo xtask test`").into()
}

pub fn nvrtc() -> &'static Nvrtc {
    Nvrtc::get().expect("no NVRTC: run `cargo xtask test`")
}

/// Compiles `source` and leaves it, its PTX and its cubin at `stem`. Returns the number of
/// registers, or what is wrong with the kernel.
pub fn compile(source: &str, arch: u32, demands: Demands, stem: &Path) -> Result<u32, String> {
    let Demands { instruction, may_spill } = demands;
    std::fs::write(stem.with_extension("cu"), source).unwrap();
    let target = format!("{arch}{}", if arch >= 90 { "a" } else { "" });
    let ptx = nvrtc().compile(source, &format!("compute_{target}"), Output::Ptx);
    let ptx = ptx.map_err(|log| log.split("[Source]").next().unwrap().to_owned())?;
    let ptx = String::from_utf8_lossy(bytemuck::cast_slice(&ptx)).trim_end_matches('\0').to_owned();
    std::fs::write(stem.with_extension("ptx"), &ptx).unwrap();

    let log = assemble(stem, &target, &[])?;
    // CUDA's cosine has a local array for huge angles, which may be in the frame.
    let has_cosine = ptx.contains("__cudart_i2opi");
    let spill = |log: &str| bytes_of(if has_cosine { "spill stores" } else { "stack frame" }, log);
    // ptxas may trade a few words for one more resident cube. Told not to, it must spill nothing.
    let fits = match spill(&log) {
        0 => true,
        1..=SMALL_SPILL => {
            may_spill || spill(&assemble(stem, &target, &["--minnctapersm=1"])?) == 0
        }
        _ => false,
    };
    if !fits {
        return Err(log);
    }
    // ptxas can hide one behind a chain of selects.
    if ptx.contains("__local_depot") && !has_cosine {
        return Err("the PTX indexes a local array".into());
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
    registers.ok_or(log)
}

/// Returns the log of ptxas.
fn assemble(stem: &Path, target: &str, options: &[&str]) -> Result<String, String> {
    let mut ptxas = Command::new(root().join("bin/ptxas"));
    ptxas.args(["-v", &format!("-arch=sm_{target}")]).args(options).arg(stem.with_extension("ptx"));
    let output = ptxas.arg("-o").arg(stem.with_extension("cubin")).output().expect("ptxas");
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    // ptxas exits with 0 after a C75xx note, which says that it serialised wgmma.
    let has_note = ["C75", "Performance Loss", "warning"].iter().any(|note| log.contains(note));
    if output.status.success() && !has_note { Ok(log) } else { Err(log) }
}

fn bytes_of(what: &str, log: &str) -> u32 {
    let (before, _) = log.split_once(&format!(" bytes {what}")).expect("ptxas reports it");
    before.split_whitespace().next_back().unwrap().parse().unwrap()
}
