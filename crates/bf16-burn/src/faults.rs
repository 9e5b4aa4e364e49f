//! What has gone wrong on a device, kept until `sync` and [`check`] have each reported it.

use std::collections::BTreeMap;
use std::sync::{MutexGuard, PoisonError};

use bf16_kernels::index::Fault;
use burn::backend::{Backend, Cube, ExecutionError};
use burn::tensor::Device;

use crate::Error;
use crate::installed::Installed;

#[derive(Clone, Default)]
pub(crate) struct Faults {
    /// The flags that kernels raise on the device, by operation.
    flags: BTreeMap<&'static str, Fault>,
    raised: Option<Error>,
    /// The first work that did not happen, since the last [`check`] and since the last `sync`.
    unchecked: Option<ExecutionError>,
    unsynced: Option<ExecutionError>,
}

impl Faults {
    /// The others stay, as another thread may have raised them since `fault` was read.
    fn forget(&mut self, fault: &Error) {
        match fault {
            Error::IndexOutOfRange { op, .. } => drop(self.flags.remove(op)),
            Error::Device(_) => {
                self.unchecked = None;
                // It may have been the allocation of a flag that failed.
                self.flags.clear();
            }
            _ => self.raised = None,
        }
    }
}

impl Installed {
    /// The flag that the kernels of `op` raise on a bad index.
    pub(crate) fn fault(&self, op: &'static str) -> Fault {
        let known = self.pending().flags.get(op).cloned();
        // Made outside the lock, which the device's own thread also takes.
        known.unwrap_or_else(|| {
            let fault = Fault::new(&self.client);
            self.pending().flags.entry(op).or_insert(fault).clone()
        })
    }

    pub(crate) fn raise(&self, error: Error) {
        self.pending().raised.get_or_insert(error);
    }

    /// The first allocation, upload or launch that has failed since the last call.
    pub(crate) fn failure_since_sync(&self) -> Option<ExecutionError> {
        self.collect_failure();
        self.pending().unsynced.take()
    }

    /// Waits for the device, and returns what went wrong on it.
    pub(crate) fn faults(&self) -> Vec<Error> {
        if let Err(error) = Cube::sync(&self.device) {
            return vec![Error::Device(error.to_string())];
        }
        self.collect_failure();
        let Faults { flags, raised, unchecked, .. } = self.pending().clone();
        let failed = unchecked.map(|error| Error::Device(error.to_string()));
        let flagged = flags.into_iter().filter_map(|(op, fault)| match fault.read(&self.client) {
            Ok(index) => index.map(|index| Error::IndexOutOfRange { op, index }),
            Err(error) => Some(Error::Device(error.to_string())),
        });
        failed.into_iter().chain(flagged).chain(raised).collect()
    }

    /// Call it after a sync. A failure on the device's thread comes first, as it can cause one on fusion's.
    fn collect_failure(&self) {
        let on_device = self.client.take_failure();
        let failure = on_device.map(|error| ExecutionError::with_context(error.to_string()));
        #[cfg(feature = "fusion")]
        let failure = failure.or(crate::fusion::take_failure(&self.device));
        if let Some(failure) = failure {
            let mut pending = self.pending();
            pending.unchecked.get_or_insert_with(|| failure.clone());
            pending.unsynced.get_or_insert(failure);
        }
    }

    fn pending(&self) -> MutexGuard<'_, Faults> {
        self.faults.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Waits for `device`, and returns a fault that it has met since the last call, such as a launch
/// that failed or a token id out of range. [`report`](crate::report) keeps showing it.
pub fn check(device: &Device) -> Result<(), Error> {
    let Some(installed) = Installed::on(device.as_dispatch()) else { return Ok(()) };
    let faults = installed.faults();
    let Some(first) = faults.first().cloned() else { return Ok(()) };
    faults.iter().for_each(|fault| installed.pending().forget(fault));
    crate::counters::keep_faults(faults);
    Err(first)
}
