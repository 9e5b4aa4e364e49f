//! The time of each kernel in one step.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use burn::tensor::Device;
use cubecl::config::{TypeNameFormatLevel, type_name_format};
use cubecl::logging::{LaunchObservation, LaunchObserver, ProfileDuration, TimingRequest};

/// Each kernel's launches and their total time, the costliest first.
pub struct Profile(Vec<(String, usize, Duration)>);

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

impl Profile {
    pub fn of(device: &Device, step: impl FnOnce()) -> Result<Self> {
        device.sync()?;
        let stopwatch = Arc::new(Stopwatch::default());
        let observation = LaunchObservation::new(stopwatch.clone());
        step();
        device.sync()?;
        drop(observation);

        let mut totals: HashMap<String, (usize, Duration)> = HashMap::new();
        for (kernel, time) in std::mem::take(&mut *stopwatch.0.lock().expect("no holder panics")) {
            let owner = if kernel.starts_with("bf16_kernels") { "" } else { " (stock)" };
            let total = totals
                .entry(type_name_format(kernel, TypeNameFormatLevel::Short) + owner)
                .or_default();
            total.0 += 1;
            total.1 += cubecl::future::block_on(time.resolve())
                .map_or(Duration::ZERO, |ticks| ticks.duration());
        }
        let mut rows: Vec<_> =
            totals.into_iter().map(|(kernel, (count, time))| (kernel, count, time)).collect();
        rows.sort_by_key(|row| std::cmp::Reverse(row.2));
        Ok(Self(rows))
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (launches, total): (usize, Duration) =
            (self.0.iter().map(|row| row.1).sum(), self.0.iter().map(|row| row.2).sum());
        writeln!(f, "{:<36} {:>8} {:>9} {:>6}", "kernel", "launches", "ms", "share")?;
        for (kernel, count, time) in self.0.iter().chain([&("all".into(), launches, total)]) {
            let (ms, share) = (time.as_secs_f64() * 1e3, time.div_duration_f64(total) * 100.0);
            writeln!(f, "{kernel:<36} {count:>8} {ms:>9.3} {share:>5.1}%")?;
        }
        write!(
            f,
            "Timing each launch keeps kernels from overlapping, so a step is a little faster than this."
        )
    }
}
