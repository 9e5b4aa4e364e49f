//! The devices that run our kernels, each with its options.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Condvar, Mutex, PoisonError, RwLock};

use bf16_autotune::gemm::Field;
use bf16_engine::Engine;
use bf16_kernels::attention;
use bf16_kernels::gemm::{KTree, Tally};
use burn::backend::DispatchDevice;
use burn::tensor::{DType, FloatDType, StreamId};
use cubecl::prelude::Client;

use crate::error::or_panic;
use crate::faults::Faults;
use crate::options::{Options, half_dtype};
use crate::queue::Queue;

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
    pub(crate) attention: attention::Engine,
    pub(crate) state: Arc<DeviceState>,
}

/// What a device keeps when it is installed again.
pub(crate) struct DeviceState {
    pub(crate) queue: Queue,
    pub(crate) tally: Tally,
    pub(crate) faults: Arc<Faults>,
    /// A device has one watcher at a time, so one capture can warm up.
    pub(crate) is_watched: AtomicBool,
    /// The thread that has the device to itself.
    sole_user: Mutex<Option<StreamId>>,
    released: Condvar,
}

impl DeviceState {
    fn new(device: &cubecl::Device, client: &Client) -> Self {
        client.pin_stream();
        let (tally, faults) = (Tally::new(client), Arc::new(Faults::new(client.clone())));
        let queue = Queue::new(device, Engine::new(client.clone(), tally.clone()), &faults);
        let (is_watched, sole_user, released) = Default::default();
        Self { queue, tally, faults, is_watched, sole_user, released }
    }

    /// Gives the device to this thread, once no other has it. The rest wait until [`Self::release`].
    pub(crate) fn reserve(&self) {
        let (own, user) = (StreamId::current(), self.sole_user.lock().expect("no holder panics"));
        let user = self.released.wait_while(user, |user| user.is_some_and(|user| user != own));
        *user.expect("no holder panics") = Some(own);
        self.queue.reserve(Some(own));
    }

    pub(crate) fn is_reserved_here(&self) -> bool {
        *self.sole_user.lock().expect("no holder panics") == Some(StreamId::current())
    }

    pub(crate) fn release(&self) {
        self.queue.reserve(None);
        *self.sole_user.lock().expect("no holder panics") = None;
        self.released.notify_one();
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
        static REGISTERING: Mutex<()> = Mutex::new(());
        let _turn = REGISTERING.lock();
        let state = match Self::on_cube(&device) {
            Some(earlier) => earlier.state.clone(),
            None => Arc::new(DeviceState::new(&device, &client)),
        };
        let is_deterministic = options.deterministic;
        state.queue.tell(move |engine| engine.set_deterministic(is_deterministic));
        let mut devices = DEVICES.write().unwrap_or_else(PoisonError::into_inner);
        devices.retain(|installed| installed.device != device);
        devices.push(Arc::new(Self { device, client, options, field, tree, attention, state }));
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
