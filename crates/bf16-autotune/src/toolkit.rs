//! Finds the CUDA driver and toolkit before CubeCL, which panics when one is missing.

use std::path::PathBuf;

use cubecl_cuda::nvrtc::Nvrtc;
use cudarc::driver::{result as driver, sys};

/// The version of our bindings, as the driver counts.
const BINDINGS: Version = Version(12, 8);

/// A CUDA version: major, then minor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub i32, pub i32);

impl std::fmt::Display for Version {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// What a machine lacks, with the way out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Missing {
    /// No driver library.
    #[error(
        "no NVIDIA driver: libcuda.so is not on the library path. Install the driver, or choose another device"
    )]
    Driver,
    /// A driver that does not start.
    #[error(
        "the NVIDIA driver does not start ({0}). Check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or choose another device"
    )]
    WorkingDriver(String),
    /// A driver older than the bindings can serve.
    #[error(
        "the NVIDIA driver serves CUDA {0}, but the bindings are for CUDA {BINDINGS}. Update the driver to one for CUDA 12 or later"
    )]
    NewerDriver(Version),
    /// No card of that index.
    #[error(
        "there is no CUDA device {index}: the driver sees {count}, numbered from 0. Check CUDA_VISIBLE_DEVICES, or choose another device"
    )]
    Card {
        /// The one asked for.
        index: usize,
        /// Those present.
        count: usize,
    },
    /// No NVRTC library.
    #[error(
        "no NVRTC: libnvrtc.so is not on the library path. Install the CUDA toolkit and add its lib64 to LD_LIBRARY_PATH, or on Windows the folder of nvrtc64_*.dll to PATH"
    )]
    Nvrtc,
    /// An NVRTC whose output the driver cannot load.
    #[error("NVRTC {nvrtc} makes code that a driver for CUDA {driver} cannot load. Update the driver, or install a CUDA {} toolkit", driver.0)]
    MatchingNvrtc {
        /// NVRTC's version.
        nvrtc: Version,
        /// The driver's.
        driver: Version,
    },
    /// An NVRTC that is too old for the card, or too new.
    #[error("NVRTC {nvrtc} cannot compile for this card, an sm_{capability}. {}", toolkit_for(*capability))]
    NvrtcForCard {
        /// NVRTC's version.
        nvrtc: Version,
        /// The card's compute capability, such as 90.
        capability: u32,
    },
    /// No headers for NVRTC to include.
    #[error("no CUDA headers: {} is missing. Install the CUDA toolkit, and set CUDA_PATH to its folder", .0.display())]
    Headers(PathBuf),
}

fn toolkit_for(capability: u32) -> &'static str {
    match capability {
        ..75 => "Install a CUDA 12 toolkit, as CUDA 13 dropped it",
        _ => "Install a newer CUDA toolkit",
    }
}

/// The newest CUDA that the driver serves, if it has a card `index`.
pub fn driver(index: usize) -> Result<Version, Missing> {
    // SAFETY: it only loads NVIDIA's library.
    if !unsafe { sys::is_culib_present() } {
        return Err(Missing::Driver);
    }
    let broken = |error: driver::DriverError| Missing::WorkingDriver(format!("{:?}", error.0));
    let mut number = 0;
    // SAFETY: the pointer is to a live integer.
    unsafe { sys::cuDriverGetVersion(&mut number) }.result().map_err(broken)?;
    let version = Version(number / 1000, number % 1000 / 10);
    // Symbols load on first use, and those we use are all in CUDA 12.0.
    if version.0 < BINDINGS.0 {
        return Err(Missing::NewerDriver(version));
    }
    if let Err(error) = driver::init() {
        let no_card = error.0 == sys::CUresult::CUDA_ERROR_NO_DEVICE;
        return Err(if no_card { Missing::Card { index, count: 0 } } else { broken(error) });
    }
    let count = driver::device::get_count().map_err(broken)? as usize;
    if index < count { Ok(version) } else { Err(Missing::Card { index, count }) }
}

/// NVRTC's version, if a driver of version `driver` can load its code.
pub fn nvrtc(driver: Option<Version>) -> Result<Version, Missing> {
    let version = Nvrtc::get().and_then(|nvrtc| nvrtc.version().ok());
    let nvrtc = version.map(|(major, minor)| Version(major, minor)).ok_or(Missing::Nvrtc)?;
    match driver {
        Some(driver) if driver.0 < nvrtc.0 => Err(Missing::MatchingNvrtc { nvrtc, driver }),
        _ => Ok(nvrtc),
    }
}

/// NVRTC's version, if it makes code that card `index` can run.
pub fn nvrtc_for_card(index: usize) -> Result<Version, Missing> {
    let version = nvrtc(Some(driver(index)?))?;
    let capability = driver::device::get(index as i32).ok().and_then(crate::card::capability);
    capability.map_or(Ok(version), nvrtc_for_target)
}

/// NVRTC's version, if it compiles for a compute `capability`, such as 90.
pub fn nvrtc_for_target(capability: u32) -> Result<Version, Missing> {
    let version = nvrtc(None)?;
    let targets = Nvrtc::get().and_then(|nvrtc| nvrtc.targets().ok()).ok_or(Missing::Nvrtc)?;
    let refusal = Missing::NvrtcForCard { nvrtc: version, capability };
    targets.contains(&capability).then_some(version).ok_or(refusal)
}

/// The folder of the headers that kernels include.
pub fn headers() -> Result<PathBuf, Missing> {
    let root = cubecl_cuda::install::cuda_path().unwrap_or_else(|| "/usr/local/cuda".into());
    let folder = root.join("include");
    let needed =
        ["cuda_runtime.h", "cuda_bf16.h", "mma.h", "crt/mma.h"].map(|name| folder.join(name));
    needed
        .into_iter()
        .find(|header| !header.exists())
        .map_or(Ok(folder), |header| Err(Missing::Headers(header)))
}
