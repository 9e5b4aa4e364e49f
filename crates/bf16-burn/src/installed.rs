//! The devices that run our kernels, each with its options and its fault flags.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use bf16_autotune::gemm::Field;
use bf16_kernels::attention::Engine;
use bf16_kernels::gemm::{KTree, Tally};
use bf16_kernels::index::Fault;
use burn::backend::{Backend, Cube, DispatchDevice};
use burn::tensor::{DType, Device, FloatDType};
use cubecl::prelude::Client;

use crate::error::or_panic;
use crate::options::half_dtype;
use crate::{Error, Options};

static DEVICES: RwLock<Vec<Arc<Installed>>> = RwLock::new(Vec::new());

thread_local! {
    static SCOPED_AUTOCAST: Cell<Option<FloatDType>> = const { Cell::new(None) };
}

/// A backward pass keeps the one that its forward pass saw, whatever is installed meanwhile.
pub(crate) struct Installed {
    pub(crate) device: cubecl::Device,
    pub(crate) client: Client,
    pub(crate) options: Options,
    pub(crate) field: Field,
    pub(crate) tree: KTree,
    pub(crate) attention: Engine,
    pub(crate) tally: Tally,
    faults: Arc<Mutex<Faults>>,
}

/// What may have gone wrong since the last [`check`].
#[derive(Clone, Default)]
struct Faults {
    /// On the device, by operation.
    flags: BTreeMap<&'static str, Fault>,
    raised: Option<Error>,
}

impl Faults {
    /// The others stay, as another thread may have raised them since `fault` was read.
    fn forget(&mut self, fault: &Error) {
        match fault {
            Error::IndexOutOfRange { op, .. } => drop(self.flags.remove(op)),
            // A flag that a failed launch held cannot be read again.
            Error::Device(_) => self.flags.clear(),
            _ => self.raised = None,
        }
    }
}

impl Installed {
    pub(crate) fn register(
        device: cubecl::Device,
        client: Client,
        options: Options,
        field: Field,
        tree: KTree,
        attention: Engine,
    ) {
        let fresh = (Tally::new(&client), Arc::default());
        let mut devices = DEVICES.write().unwrap_or_else(PoisonError::into_inner);
        let earlier = devices.iter().position(|installed| installed.device == device);
        let earlier = earlier.map(|index| devices.remove(index));
        let (tally, faults) = earlier.map_or(fresh, |old| (old.tally.clone(), old.faults.clone()));
        devices.push(Arc::new(Self {
            device,
            client,
            options,
            field,
            tree,
            attention,
            tally,
            faults,
        }));
        bf16_autotune::set_strict(devices.iter().any(|installed| installed.options.strict));
    }

    pub(crate) fn all() -> Vec<Arc<Self>> {
        DEVICES.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) fn on(device: &DispatchDevice) -> Option<Arc<Self>> {
        let DispatchDevice::Cube(device) = device.clone().inner() else { return None };
        let devices = DEVICES.read().unwrap_or_else(PoisonError::into_inner);
        devices.iter().find(|installed| installed.device == device).cloned()
    }

    /// The type in which a product takes operands of `dtype`, if it takes them.
    pub(crate) fn operand_dtype(&self, dtype: DType) -> Option<DType> {
        match dtype {
            DType::BF16 | DType::F16 => Some(dtype),
            DType::F32 => SCOPED_AUTOCAST
                .get()
                .or(self.options.autocast.then_some(self.options.dtype))
                .map(DType::from),
            _ => None,
        }
    }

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

    /// Waits for the device, and returns what went wrong on it.
    pub(crate) fn faults(&self) -> Vec<Error> {
        if let Err(error) = Cube::sync(&self.device) {
            return vec![Error::Device(error.to_string())];
        }
        let Faults { flags, raised } = self.pending().clone();
        let flagged = flags.into_iter().filter_map(|(op, fault)| match fault.read(&self.client) {
            Ok(index) => index.map(|index| Error::IndexOutOfRange { op, index }),
            Err(error) => Some(Error::Device(error.to_string())),
        });
        flagged.chain(raised).collect()
    }

    fn pending(&self) -> std::sync::MutexGuard<'_, Faults> {
        self.faults.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Waits for `device`, and returns a fault that its kernels have met since the last call, such as
/// a token id out of range. [`report`](crate::report) keeps showing it.
pub fn check(device: &Device) -> Result<(), Error> {
    let Some(installed) = Installed::on(device.as_dispatch()) else { return Ok(()) };
    let faults = installed.faults();
    let Some(first) = faults.first().cloned() else { return Ok(()) };
    faults.iter().for_each(|fault| installed.pending().forget(fault));
    crate::counters::keep_faults(faults);
    Err(first)
}

/// Runs `scope` with the f32 operands of matmul, linear and attention rounded to `dtype`, on this
/// thread and on any installed device. Their backward passes do the same, wherever they run.
///
/// # Panics
/// If `dtype` is not `BF16` or `F16`.
pub fn autocast<T>(dtype: FloatDType, scope: impl FnOnce() -> T) -> T {
    struct Restore(Option<FloatDType>);
    impl Drop for Restore {
        fn drop(&mut self) {
            SCOPED_AUTOCAST.set(self.0);
        }
    }
    or_panic("autocast", half_dtype(dtype));
    let _outer = Restore(SCOPED_AUTOCAST.replace(Some(dtype)));
    scope()
}
