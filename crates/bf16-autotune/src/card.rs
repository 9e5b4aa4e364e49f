//! The rates that an NVIDIA card physically cannot exceed.

use std::sync::LazyLock;
use std::time::Duration;

use cubecl::prelude::Client;
use cudarc::driver::result::{device, init};
use cudarc::driver::sys::{CUdevice, CUdevice_attribute as Attribute};
use nvml_wrapper::Nvml;
use nvml_wrapper::enum_wrappers::device::Clock;

/// The operands' format, which decides the rate of the matrix units.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// f32 tensors, which tensor cores multiply as tf32.
    Tf32,
    /// f16 or bf16.
    Half,
    /// E4M3 or E5M2.
    Fp8,
}

/// What the driver says of a card.
#[derive(Clone, Debug, PartialEq)]
pub struct Card {
    /// Such as `NVIDIA H200`.
    pub name: String,
    /// The compute capability, such as 90.
    pub capability: u32,
    /// Streaming multiprocessors.
    pub processors: u32,
    /// Their highest clock, in Hz.
    pub clock: f64,
    /// The peak of the memory bus, in bytes a second.
    pub bandwidth: f64,
}

impl Card {
    /// The card behind `client`, if it is a CUDA one.
    pub fn of(client: &Client) -> Option<Self> {
        if client.name() != "cuda" {
            return None;
        }
        init().ok()?;
        let card = device::get(client.service_id().device.index_id.into()).ok()?;
        let get = |which| attribute(card, which);
        let memory_clock = f64::from(get(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?) * 1e3;
        let bus_bytes = f64::from(get(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)? / 8);
        let typical_clock = f64::from(get(Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?) * 1e3;
        Some(Self {
            name: client.properties().identity.name.clone(),
            capability: capability(card)?,
            processors: get(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            clock: highest_clock(typical_clock, top_clock(card)),
            // The bus moves data on both edges of its clock.
            bandwidth: 2.0 * memory_clock * bus_bytes,
        })
    }

    /// Dense FLOP/s with every matrix unit busy at the highest clock, if the generation is known.
    pub fn ceiling(&self, precision: Precision) -> Option<f64> {
        // Per multiprocessor and clock, of the generation's fastest model.
        let half = match self.capability {
            70 | 72 | 75 | 86 | 89 | 120 | 121 => 1024.0,
            80 | 87 => 2048.0,
            90 => 4096.0,
            100 | 103 => 8192.0,
            _ => return None,
        };
        let per_clock = match precision {
            Precision::Tf32 => half / 2.0,
            Precision::Half => half,
            Precision::Fp8 => half * 2.0,
        };
        Some(per_clock * f64::from(self.processors) * self.clock)
    }

    /// The least time that `flops` can take; zero on an unknown generation.
    pub fn least_time(&self, flops: f64, precision: Precision) -> Duration {
        Duration::from_secs_f64(self.ceiling(precision).map_or(0.0, |ceiling| flops / ceiling))
    }
}

fn attribute(card: CUdevice, which: Attribute) -> Option<u32> {
    // SAFETY: `card` came from the driver.
    unsafe { device::get_attribute(card, which) }.ok().map(|value| value as u32)
}

pub(crate) fn capability(card: CUdevice) -> Option<u32> {
    let major = attribute(card, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    Some(major * 10 + attribute(card, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?)
}

/// The fastest that the multiprocessors may be clocked, in Hz. Only NVML knows it.
fn top_clock(card: CUdevice) -> Option<f64> {
    static NVML: LazyLock<Option<Nvml>> = LazyLock::new(|| Nvml::init().ok());
    let [domain, bus, slot] = [
        Attribute::CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID,
        Attribute::CU_DEVICE_ATTRIBUTE_PCI_BUS_ID,
        Attribute::CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID,
    ]
    .map(|which| attribute(card, which));
    let address = format!("{:08x}:{:02x}:{:02x}.0", domain?, bus?, slot?);
    let megahertz = NVML.as_ref()?.device_by_pci_bus_id(address).ok()?.max_clock_info(Clock::SM);
    Some(f64::from(megahertz.ok()?) * 1e6)
}

/// CUDA reports a `typical` clock, which desktop and laptop cards exceed. A ceiling that is too low
/// would throw out the best kernel, so an unknown `top` is taken to be far above it.
fn highest_clock(typical: f64, top: Option<f64>) -> f64 {
    top.map_or(2.0 * typical, |top| top.max(typical))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_on_a_card_that_boosts_past_its_typical_clock_is_not_impossible() {
        let (typical, boosted, flops) = (2.0e9, 2.36e9, 1e12);
        let time = Duration::from_secs_f64(flops / (1024.0 * 100.0 * boosted));
        for top in [Some(3.1e9), None] {
            let (name, clock) = (String::new(), highest_clock(typical, top));
            let card = Card { name, capability: 89, processors: 100, clock, bandwidth: 0.0 };
            assert!(card.least_time(flops, Precision::Half) < time);
        }
    }

    #[test]
    fn the_ceilings_are_those_of_the_data_sheets() {
        let card = |capability, processors, mhz: f64| Card {
            name: String::new(),
            capability,
            processors,
            clock: mhz * 1e6,
            bandwidth: 0.0,
        };
        let tflops = |card: Card, precision| (card.ceiling(precision).unwrap() / 1e12).round();
        assert_eq!(tflops(card(70, 80, 1530.0), Precision::Half), 125.0);
        assert_eq!(tflops(card(80, 108, 1410.0), Precision::Half), 312.0);
        assert_eq!(tflops(card(80, 108, 1410.0), Precision::Tf32), 156.0);
        assert_eq!(tflops(card(90, 132, 1830.0), Precision::Half), 989.0);
        assert_eq!(tflops(card(90, 132, 1830.0), Precision::Fp8), 1979.0);
        assert_eq!(card(61, 28, 1500.0).ceiling(Precision::Half), None);
    }
}
