//! Asks the installed devices what has run on them, and what went wrong.

use burn::backend::{Backend, Cube, DispatchDevice};
use burn::tensor::Device;

use crate::counters::{add_engine_counts, counters};
use crate::error::Error;
use crate::installed::Installed;
use crate::integers;
use crate::report::Report;

/// Waits for the installed devices, and returns what has run in this process.
pub fn report() -> Report {
    let devices = Installed::all();
    let pending: Vec<_> = devices.iter().flat_map(|installed| faults(installed)).collect();
    for installed in &devices {
        // On the engine's turn, so that a report on another thread cannot miss them.
        installed.state.queue.ask(|engine| add_engine_counts(std::mem::take(engine.counts())));
    }
    let mut report = counters().clone();
    report.faults.extend(pending.iter().map(ToString::to_string));
    // A device that cannot be read is among the faults.
    report.rounded_to_f16 =
        devices.iter().flat_map(|device| device.state.tally.read(&device.client)).sum();
    report.rounded_integers +=
        devices.iter().map(|device| integers::rounded_on(device)).sum::<u64>();
    report.autotune = bf16_autotune::summary();
    report
}

/// Waits for `device`, and returns a fault that it has met since the last call, such as a launch
/// that failed or a token id out of range. [`report`] keeps showing it.
pub fn check(device: &Device) -> Result<(), Error> {
    let Some(installed) = Installed::on(device.as_dispatch()) else { return Ok(()) };
    let faults = faults(&installed);
    faults.iter().for_each(|fault| installed.state.faults.forget(fault));
    counters().faults.extend(faults.iter().map(Error::to_string));
    faults.into_iter().next().map_or(Ok(()), Err)
}

fn faults(installed: &Installed) -> Vec<Error> {
    crate::patterns::compute_own(&DispatchDevice::Cube(installed.device.clone()));
    match Cube::sync(&installed.device) {
        Ok(()) => installed.state.faults.read(),
        Err(error) => vec![Error::Device(error.to_string())],
    }
}
