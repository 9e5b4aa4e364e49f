//! The device that a command runs on.

use anyhow::{Result, anyhow};
use bf16_autotune::toolkit::{self, Missing};
use burn::tensor::FloatDType;
use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum DeviceKind {
    /// CUDA if there is a card, and otherwise the CPU.
    Auto,
    /// The first NVIDIA card.
    Cuda,
    /// The portable kernels, on any Vulkan device.
    Vulkan,
    /// Burn's CPU backend, in f32 and without our kernels.
    Cpu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Half {
    Bf16,
    F16,
}

impl From<Half> for FloatDType {
    fn from(half: Half) -> Self {
        if half == Half::Bf16 { Self::BF16 } else { Self::F16 }
    }
}

impl DeviceKind {
    /// The GPU, or `None` for the CPU. CUDA's toolkit must be there if it `compiles`.
    pub fn open(self, compiles: bool) -> Result<Option<cubecl::Device>> {
        bf16_autotune::install();
        match (self, self.driver()) {
            (Self::Cpu, _) | (Self::Auto, Some(Err(Missing::Driver | Missing::Card { .. }))) => Ok(None),
            (_, Some(driver)) => {
                driver?;
                if compiles {
                    toolkit::nvrtc_for_card(0)?;
                    toolkit::headers()?;
                }
                Ok(Some(cubecl::Device::cuda(0)?))
            }
            (_, None) => cubecl::Device::vulkan(Default::default())
                .map(Some)
                .map_err(|_| anyhow!("no Vulkan device: install a Vulkan driver and its loader, or choose another --device")),
        }
    }

    fn driver(self) -> Option<Result<toolkit::Version, Missing>> {
        matches!(self, Self::Auto | Self::Cuda).then(|| toolkit::driver(0))
    }
}
