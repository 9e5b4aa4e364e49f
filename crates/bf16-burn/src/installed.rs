//! The devices that run our kernels, each with its options.

use std::cell::Cell;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use bf16_autotune::gemm::Field;
use bf16_kernels::attention::Engine;
use bf16_kernels::gemm::{KTree, Tally};
use burn::backend::DispatchDevice;
use burn::tensor::{DType, FloatDType};
use cubecl::prelude::Client;

use crate::Options;
use crate::error::or_panic;
use crate::faults::Faults;
use crate::options::half_dtype;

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
    pub(crate) faults: Arc<Mutex<Faults>>,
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
