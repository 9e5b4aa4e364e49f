//! What has gone wrong on a device, kept until `sync` and `check` have each reported it.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bf16_kernels::index::Fault;
use burn::backend::ExecutionError;
use cubecl::prelude::Client;

use crate::error::Error;

pub(crate) struct Faults {
    client: Client,
    pending: Mutex<Pending>,
}

#[derive(Clone, Default)]
struct Pending {
    /// The flags that kernels raise on the device, by operation.
    flags: BTreeMap<&'static str, Fault>,
    /// How many times flags have been replaced.
    version: u64,
    raised: Option<Error>,
    /// The first work that did not happen, since the last `check` and since the last `sync`.
    unchecked: Option<ExecutionError>,
    unsynced: Option<ExecutionError>,
}

impl Faults {
    pub(crate) fn new(client: Client) -> Self {
        Self { client, pending: Mutex::default() }
    }

    /// The flag that the kernels of `op` raise on a bad index.
    pub(crate) fn flag(&self, op: &'static str) -> Fault {
        let known = self.pending().flags.get(op).cloned();
        // Made outside the lock, which the device's own thread also takes.
        known.unwrap_or_else(|| {
            let fault = Fault::new(&self.client);
            self.pending().flags.entry(op).or_insert(fault).clone()
        })
    }

    /// While it stays the same, so do the flags.
    #[cfg(feature = "fusion")]
    pub(crate) fn version(&self) -> u64 {
        self.pending().version
    }

    pub(crate) fn raise(&self, error: Error) {
        self.pending().raised.get_or_insert(error);
    }

    /// The first allocation, upload or launch that has failed since the last call.
    pub(crate) fn failure_since_sync(&self) -> Option<ExecutionError> {
        self.collect_failure();
        self.pending().unsynced.take()
    }

    /// What went wrong on the device. Call it after a sync.
    pub(crate) fn read(&self) -> Vec<Error> {
        self.collect_failure();
        let Pending { flags, raised, unchecked, .. } = self.pending().clone();
        let failed = unchecked.map(|error| Error::Device(error.to_string()));
        let flagged = flags.into_iter().filter_map(|(op, fault)| match fault.read(&self.client) {
            Ok(index) => index.map(|index| Error::IndexOutOfRange { op, index }),
            Err(error) => Some(Error::Device(error.to_string())),
        });
        failed.into_iter().chain(flagged).chain(raised).collect()
    }

    /// The others stay, as another thread may have raised them since `fault` was read.
    pub(crate) fn forget(&self, fault: &Error) {
        let mut pending = self.pending();
        pending.version += 1;
        match fault {
            Error::IndexOutOfRange { op, .. } => drop(pending.flags.remove(op)),
            Error::Device(_) => {
                pending.unchecked = None;
                // It may have been the allocation of a flag that failed.
                pending.flags.clear();
            }
            _ => pending.raised = None,
        }
    }

    fn collect_failure(&self) {
        if let Some(error) = self.client.take_failure() {
            let (failure, mut pending) =
                (ExecutionError::with_context(error.to_string()), self.pending());
            pending.unchecked.get_or_insert_with(|| failure.clone());
            pending.unsynced.get_or_insert(failure);
        }
    }

    fn pending(&self) -> MutexGuard<'_, Pending> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
