//! Installs what the tests need, into the ignored `.tools` folder.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::shell::{Run, command, root};

const LAVAPIPE: &str = "mesa-lavapipe=26.2.3 libvulkan-loader";
const CUDA_13: &str = "nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-nvcc==13.0.88 nvidia-cuda-crt==13.0.88 \
                       nvidia-cuda-runtime==13.0.96 nvidia-cuda-cccl==13.0.*";
/// CUDA 13 dropped Volta, and this one is older than the bindings, so it lacks some of their functions.
const CUDA_12: &str = "nvidia-cuda-nvrtc-cu12==12.4.127 nvidia-cuda-nvcc-cu12==12.4.131 \
                       nvidia-cuda-runtime-cu12==12.4.127 nvidia-cuda-cccl-cu12==12.4.127.post1";
const LINTERS: &str = "ruff==0.14.0 mypy==1.18.2";

/// The folder of each tool that could be installed.
pub struct Tools {
    pub lavapipe: Option<PathBuf>,
    pub cuda: Option<PathBuf>,
    pub cuda_12: Option<PathBuf>,
}

impl Tools {
    pub fn install() -> Result<Self> {
        let no_conda = "the tests that run kernels. Install micromamba, mamba or conda";
        let no_pip = "the offline CUDA compile. Install python3 with pip";
        Ok(Self {
            lavapipe: or_skip(installed("lavapipe", LAVAPIPE, conda), no_conda)?,
            cuda: or_skip(installed("cuda-13", CUDA_13, cuda_toolkit), no_pip)?,
            cuda_12: or_skip(installed("cuda-12", CUDA_12, cuda_toolkit), no_pip)?,
        })
    }

    /// Cargo, whose tests find lavapipe and the toolkit `cuda`. The build does not see them, as
    /// a change of `CUDA_PATH` rebuilds cudarc and all of Burn.
    pub fn cargo(&self, arguments: &str, cuda: Option<&Path>) -> Command {
        let variables = self.environment(cuda).into_iter();
        let settings = variables.map(|(name, value)| format!("{name}={}", value.display()));
        let runner: serde_json::Value = ["env".into()].into_iter().chain(settings).collect();
        let mut cargo = command("cargo", "--config");
        cargo.arg(format!("target.'cfg(all())'.runner = {runner}"));
        cargo.args(arguments.split_whitespace());
        cargo
    }

    fn environment(&self, cuda: Option<&Path>) -> Vec<(&'static str, OsString)> {
        let mut variables = Vec::new();
        if let Some(lavapipe) = &self.lavapipe {
            let driver = format!("share/vulkan/icd.d/lvp_icd.{}.json", std::env::consts::ARCH);
            variables.push(("VK_DRIVER_FILES", lavapipe.join(driver).into()));
            // The tests' problems are small, so optimizing a kernel takes longer than it saves.
            variables.push(("GALLIVM_PERF", "nopt".into()));
        }
        variables.extend(cuda.map(|cuda| ("CUDA_PATH", cuda.into())));
        let ours = cuda.into_iter().chain(self.lavapipe.as_deref()).map(|tool| tool.join("lib"));
        let inherited = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let inherited = std::env::split_paths(&inherited).filter(|path| path.is_absolute());
        variables.extend(
            std::env::join_paths(ours.chain(inherited)).map(|paths| ("LD_LIBRARY_PATH", paths)),
        );
        variables
    }

    pub fn print_environment(&self) {
        for (name, value) in self.environment(self.cuda.as_deref()) {
            println!("export {name}='{}'", value.to_string_lossy().replace('\'', r"'\''"));
        }
    }
}

/// Runs the Python module `linter`, which is ruff or mypy.
pub fn linter(linter: &str) -> Result<Command> {
    let folder = installed("linters", LINTERS, |folder, packages| pip(folder, packages).run())?;
    let mut command = command(folder.join("bin").join(linter), "");
    command.env("PYTHONPATH", folder);
    Ok(command)
}

fn or_skip(tool: Result<PathBuf>, skipped: &str) -> Result<Option<PathBuf>> {
    if let Err(error) = &tool {
        if std::env::var("CI").is_ok_and(|ci| ci == "true") {
            bail!("{error:#}\nCI must not skip {skipped}.");
        }
        eprintln!("warning: {error:#}\nSKIPPED: {skipped}, and run this again.");
    }
    Ok(tool.ok())
}

/// The stamp names the packages, so a new version or an interrupted install starts afresh.
fn installed(
    name: &str,
    packages: &str,
    install: fn(&Path, &str) -> Result<()>,
) -> Result<PathBuf> {
    let folder = root().join(".tools").join(name);
    let stamp = folder.join("installed.txt");
    if !std::fs::read_to_string(&stamp).is_ok_and(|text| text == packages) {
        eprintln!("Installing {name} into .tools");
        if folder.exists() {
            std::fs::remove_dir_all(&folder)?;
        }
        install(&folder, packages).with_context(|| format!("cannot install {name}"))?;
        std::fs::write(stamp, packages)?;
    }
    Ok(folder)
}

fn conda(folder: &Path, packages: &str) -> Result<()> {
    let works = |program: &&str| command(program, "--version").output().is_ok();
    let program = ["micromamba", "mamba", "conda"].into_iter().find(works).context("no conda")?;
    let arguments =
        format!("create --yes --quiet --override-channels -c conda-forge {packages} --prefix");
    command(program, &arguments).arg(folder).text().map(drop)
}

fn pip(folder: &Path, packages: &str) -> Command {
    let options = "--quiet --disable-pip-version-check";
    let mut pip = command("python3", &format!("-m pip install {options} {packages} --target"));
    pip.arg(folder).env("PIP_ROOT_USER_ACTION", "ignore");
    pip
}

/// Merges NVIDIA's wheels into the layout of a toolkit.
fn cuda_toolkit(folder: &Path, packages: &str) -> Result<()> {
    pip(folder, packages).arg("--no-deps").run()?;
    for component in std::fs::read_dir(folder.join("nvidia"))? {
        let component = component?.path();
        if component.is_dir() {
            command("cp", "-Rlf").arg(component.join(".")).arg(folder).run()?;
        }
    }
    Ok(std::fs::remove_dir_all(folder.join("nvidia"))?)
}
