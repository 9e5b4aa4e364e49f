//! The rates that an NVIDIA card physically cannot exceed.

use std::time::Duration;

use cubecl::prelude::Client;
use cudarc::driver::result::{device, init};
use cudarc::driver::sys::CUdevice_attribute as Attribute;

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
        let get = |attribute| {
            // SAFETY: `card` came from the driver.
            unsafe { device::get_attribute(card, attribute) }.ok().map(|value| value as u32)
        };
        let memory_clock = f64::from(get(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?) * 1e3;
        let bus_bytes = f64::from(get(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)? / 8);
        Some(Self {
            name: client.properties().identity.name.clone(),
            capability: get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? * 10
                + get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            processors: get(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            clock: f64::from(get(Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?) * 1e3,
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

#[cfg(test)]
mod tests {
    use super::*;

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
