//! Where the device's time goes, kernel by kernel.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use burn::tensor::Device;
use cubecl::config::{TypeNameFormatLevel, type_name_format};
use cubecl::logging::{LaunchObservation, LaunchObserver, ProfileDuration, TimingRequest};

use crate::error::Error;

/// What [`profile`] measured. Print it for a table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Profile {
    /// The costliest first.
    pub kernels: Vec<KernelTime>,
}

/// The launches of one kernel, in all its specialisations.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelTime {
    /// It may change in any release.
    pub name: String,
    /// Whether it is Burn's or an extension's, and not ours.
    pub is_stock: bool,
    /// How many there were.
    pub launches: usize,
    /// Their total on the device.
    pub time: Duration,
}

#[derive(Default)]
struct Stopwatch(Mutex<Vec<(&'static str, ProfileDuration)>>);

impl LaunchObserver for Stopwatch {
    fn launched(&self, _: &'static str) {}

    fn timing(&self) -> TimingRequest {
        TimingRequest::Deferred
    }

    fn profiled(&self, kernel: &'static str, time: ProfileDuration) {
        self.0.lock().expect("no holder panics").push((kernel, time));
    }
}

/// Runs `work`, and times each kernel that it launches. Run the same work once before, so that
/// nothing is tuned meanwhile. Other threads' kernels are counted too.
///
/// A value that is dropped unread is never computed, so `work` should return its results.
/// `RUST_LOG=bf16_burn::profile=debug` lists the launches in order.
///
/// ```no_run
/// # use burn::prelude::*;
/// # fn show(model: nn::Linear, x: Tensor<2>, device: Device) -> Result<(), bf16_burn::Error> {
/// let (output, profile) = bf16_burn::profile(&device, || model.forward(x))?;
/// println!("{profile}");
/// # Ok(())
/// # }
/// ```
pub fn profile<T>(device: &Device, work: impl FnOnce() -> T) -> Result<(T, Profile), Error> {
    let sync = || device.sync().map_err(|error| Error::Device(error.to_string()));
    sync()?;
    let stopwatch = Arc::new(Stopwatch::default());
    let observation = LaunchObservation::new(stopwatch.clone());
    let result = work();
    sync()?;
    drop(observation);

    let mut totals: HashMap<(String, bool), (usize, Duration)> = HashMap::new();
    for (kernel, time) in std::mem::take(&mut *stopwatch.0.lock().expect("no holder panics")) {
        let name = type_name_format(kernel, TypeNameFormatLevel::Short);
        let time = cubecl::future::block_on(time.resolve())
            .map_or(Duration::ZERO, |ticks| ticks.duration());
        log::debug!("{name} took {time:.1?}");
        let total = totals.entry((name, !kernel.starts_with("bf16_kernels"))).or_default();
        *total = (total.0 + 1, total.1 + time);
    }
    let row = |((name, is_stock), (launches, time))| KernelTime { name, is_stock, launches, time };
    let mut kernels: Vec<_> = totals.into_iter().map(row).collect();
    kernels.sort_by_key(|kernel| std::cmp::Reverse(kernel.time));
    Ok((result, Profile { kernels }))
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = KernelTime {
            name: "all".into(),
            is_stock: false,
            launches: self.kernels.iter().map(|kernel| kernel.launches).sum(),
            time: self.kernels.iter().map(|kernel| kernel.time).sum(),
        };
        writeln!(f, "{:<36} {:>8} {:>9} {:>6}", "kernel", "launches", "ms", "share")?;
        for KernelTime { name, is_stock, launches, time } in self.kernels.iter().chain([&all]) {
            let name = format!("{name}{}", if *is_stock { " (stock)" } else { "" });
            let (ms, share) = (time.as_secs_f64() * 1e3, time.div_duration_f64(all.time) * 100.0);
            writeln!(f, "{name:<36} {launches:>8} {ms:>9.3} {share:>5.1}%")?;
        }
        write!(
            f,
            "Timing each launch keeps kernels from overlapping, so a step is a little faster than this."
        )
    }
}
