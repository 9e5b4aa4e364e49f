//! In deterministic mode, notices stock kernels whose order of summation a tuner chooses.

use std::sync::{Arc, Once};

use cubecl::config::{TypeNameFormatLevel, type_name_format};
use cubecl::logging::{LaunchObservation, LaunchObserver};

use crate::counters::counters;
use crate::error::Error;
use crate::installed::Installed;

/// Parts of their names. A launch does not say whether a reduction adds or only compares.
const FAMILIES: [&str; 4] = ["reduce", "matmul", "conv", "attention"];

/// Only their launches show which kernels a stock operation runs.
pub(crate) fn watch() {
    static WATCHING: Once = Once::new();
    WATCHING.call_once(|| std::mem::forget(LaunchObservation::new(Arc::new(Watcher))));
}

struct Watcher;

impl LaunchObserver for Watcher {
    fn launched(&self, kernel: &'static str) {
        let is_stock = kernel.starts_with("cubek") || kernel.starts_with("burn");
        if !is_stock || !FAMILIES.iter().any(|family| kernel.contains(family)) {
            return;
        }
        let name = type_name_format(kernel, TypeNameFormatLevel::Short);
        let deterministic: Vec<_> = Installed::all()
            .into_iter()
            .filter(|installed| installed.options.deterministic)
            .collect();
        for installed in deterministic.iter().filter(|installed| installed.options.strict) {
            installed.state.faults.raise(Error::Unrepeatable(name.clone()));
        }
        if !deterministic.is_empty() {
            let mut counters = counters();
            let count = counters.unrepeatable_kernels.entry(name.clone()).or_default();
            *count += 1;
            if *count == 1 {
                log::warn!("deterministic: stock kernel {name} may not repeat its bits");
            }
        }
    }
}
