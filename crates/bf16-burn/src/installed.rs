//! The devices that run our kernels, each with its options.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use bf16_autotune::gemm::Field;
use bf16_engine::Engine;
use bf16_kernels::attention;
use bf16_kernels::gemm::{KTree, Tally};
use burn::backend::DispatchDevice;
use burn::tensor::DType;
use cubecl::prelude::Client;

use crate::faults::Faults;
use crate::options::{Options, half_dtype};
use crate::precision::Precision;
use crate::queue::Queue;

static DEVICES: RwLock<Vec<Arc<Installed>>> = RwLock::new(Vec::new());

/// A backward pass keeps the one that its forward pass saw, whatever is installed meanwhile.
pub(crate) struct Installed {
    /// How many installations there were before it.
    #[cfg_attr(not(feature = "fusion"), allow(dead_code, reason = "nothing is recorded"))]
    pub(crate) serial: u64,
    pub(crate) device: cubecl::Device,
    pub(crate) client: Client,
    pub(crate) options: Options,
    pub(crate) field: Field,
    pub(crate) tree: KTree,
    pub(crate) attention: attention::Engine,
    pub(crate) state: Arc<DeviceState>,
}

/// What a device keeps when it is installed again.
pub(crate) struct DeviceState {
    pub(crate) queue: Queue,
    pub(crate) tally: Tally,
    pub(crate) faults: Arc<Faults>,
    /// Whether a graph may exist.
    pub(crate) has_captured: AtomicBool,
}

impl DeviceState {
    fn new(device: &cubecl::Device, client: &Client) -> Self {
        client.pin_stream();
        let (tally, faults) = (Tally::new(client), Arc::new(Faults::new(client.clone())));
        let queue = Queue::new(device, Engine::new(client.clone(), tally.clone()), &faults);
        Self { queue, tally, faults, has_captured: AtomicBool::new(false) }
    }
}

impl Installed {
    pub(crate) fn register(
        device: cubecl::Device,
        client: Client,
        options: Options,
        field: Field,
        tree: KTree,
        attention: attention::Engine,
    ) {
        // A device gets one engine. The list is not locked meanwhile, as the device's threads read it.
        static REGISTERED: Mutex<u64> = Mutex::new(0);
        let mut count = REGISTERED.lock().unwrap_or_else(PoisonError::into_inner);
        let serial = *count;
        *count += 1;
        let state = match Self::on_cube(&device) {
            Some(earlier) => earlier.state.clone(),
            None => Arc::new(DeviceState::new(&device, &client)),
        };
        let is_deterministic = options.deterministic;
        let half = half_dtype(options.dtype).ok().filter(|_| options.mixed);
        state.queue.tell(move |engine| {
            engine.set_deterministic(is_deterministic);
            engine.set_mixed(half);
        });
        let mut devices = DEVICES.write().unwrap_or_else(PoisonError::into_inner);
        devices.retain(|installed| installed.device != device);
        devices.push(Arc::new(Self {
            serial,
            device,
            client,
            options,
            field,
            tree,
            attention,
            state,
        }));
        bf16_autotune::set_strict(devices.iter().any(|installed| installed.options.strict));
    }

    pub(crate) fn all() -> Vec<Arc<Self>> {
        DEVICES.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) fn on(device: &DispatchDevice) -> Option<Arc<Self>> {
        let DispatchDevice::Cube(device) = device.clone().inner() else { return None };
        Self::on_cube(&device)
    }

    pub(crate) fn on_cube(device: &cubecl::Device) -> Option<Arc<Self>> {
        let devices = DEVICES.read().unwrap_or_else(PoisonError::into_inner);
        devices.iter().find(|installed| installed.device == *device).cloned()
    }

    /// The types in which a product on tensors of `dtype` runs, if our kernels take it.
    pub(crate) fn precision(&self, dtype: DType) -> Option<Precision> {
        Precision::of(&self.options, dtype)
    }

    pub(crate) fn is_mixed(device: &DispatchDevice) -> bool {
        Self::on(device).is_some_and(|installed| installed.options.mixed)
    }
}
