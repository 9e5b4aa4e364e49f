//! Lets Burn's `capture` record a closure only if the recording would replay as the closure runs.
//!
//! A recording repeats the same launches, with the same numbers, on the same buffers. So the work of
//! the last two warm-up runs is compared, and must be alike. When it is not, nothing is recorded,
//! and each replay calls the closure.

use std::cell::Cell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use burn::backend::{Backend, Dispatch, DispatchDevice, ExecutionError};
use burn::tensor::StreamId;
use burn_dispatch::overrides::CaptureReview;
use cubecl::prelude::{CubeCount, KernelId};
use cubecl::server::BufferBinding;
use cubecl_runtime::memory_management::{ManagedMemoryHandle, ManagedMemoryId};
use cubecl_runtime::supervisor::Work;

use crate::counters::count_refused_capture;
use crate::installed::Installed;

const AUTODIFF: &str = "its device has autodiff. Pass device.without_autodiff()";
const BUSY: &str = "another capture is warming up";
const OPTIMIZER: &str = "it steps an optimizer, whose count and rate a replay would repeat";
const WAITS: &str = "it reads a tensor or waits for the device";
const UPLOADS: &str = "it uploads data, which only CUDA can record";
const OTHER_THREAD: &str = "another thread launches kernels on its device meanwhile";
const OTHER_BACKWARD: &str = "it runs a backward pass, and another thread is in one";
const OTHER_WORK: &str = "it launches other kernels in each run";
const RANDOM: &str = "it draws random numbers, which a replay would repeat";
const OTHER_VALUES: &str = "it takes other values from the host in each run";
const MOVING_STATE: &str = "it reads a tensor that its last run made. Update such state in place";
const FAILED: &str = "the device could not record it";

thread_local! {
    static STEPPED_OPTIMIZER: Cell<bool> = const { Cell::new(false) };
    static RAN_BACKWARD: Cell<bool> = const { Cell::new(false) };
    static CAPTURING: Cell<bool> = const { Cell::new(false) };
}

/// No comparison of runs can show that the rate will change later.
pub(crate) fn note_optimizer_step() {
    STEPPED_OPTIMIZER.set(true);
}

pub(crate) fn note_backward_pass() {
    RAN_BACKWARD.set(true);
}

/// Whether this thread is inside `capture`, which ignores what its syncs return.
pub(crate) fn is_capturing() -> bool {
    CAPTURING.get()
}

/// A launch or an upload, as a recording would keep it.
struct Step {
    /// `None` for an upload.
    kernel: Option<KernelId>,
    /// A hash of the scalars, the shapes and the grid, or of the data.
    values: u64,
    /// Those that were there before the run, each with its offset.
    older_buffers: Vec<(ManagedMemoryId, Option<u64>)>,
}

/// The work of one call of the closure, and of the `sync` that follows it.
struct Run {
    first_own_buffer: ManagedMemoryId,
    steps: Vec<Step>,
    waits: usize,
    /// Such a launch may have computed a value of this run, which would then escape the comparison.
    has_foreign_launch: bool,
}

impl Run {
    fn starting_now() -> Self {
        let first_own_buffer = ManagedMemoryHandle::new().binding().id();
        Self { first_own_buffer, steps: Vec::new(), waits: 0, has_foreign_launch: false }
    }

    fn add(&mut self, work: Work) {
        let mut values = DefaultHasher::new();
        let (kernel, buffers): (_, Vec<&BufferBinding>) = match work {
            Work::Read | Work::Sync => return self.waits += 1,
            Work::Write { buffer, data } => {
                data[..].hash(&mut values);
                (None, vec![buffer])
            }
            Work::Launch { kernel, count, arguments } => {
                arguments.info.data.hash(&mut values);
                if let CubeCount::Static(x, y, z) = count {
                    [x, y, z].hash(&mut values);
                }
                (Some(kernel.id()), arguments.buffers().collect())
            }
        };
        let places = buffers.into_iter().map(|buffer| (buffer.memory.id(), buffer.offset_start));
        let older_buffers = places.filter(|&(id, _)| id < self.first_own_buffer).collect();
        self.steps.push(Step { kernel, values: values.finish(), older_buffers });
    }

    /// Why a recording of this run would not do for the runs after it, given the one before.
    fn objection(&self, earlier: &Self, records_uploads: bool) -> Option<&'static str> {
        let pairs = || self.steps.iter().zip(&earlier.steps);
        let changed = || pairs().filter(|(a, b)| a.values != b.values).map(|(step, _)| step);
        let is_random = |step: &Step| {
            step.kernel
                .as_ref()
                .is_some_and(|kernel| format!("{kernel:?}").to_lowercase().contains("random"))
        };
        let objections = [
            (self.waits > 1, WAITS),
            (self.has_foreign_launch || earlier.has_foreign_launch, OTHER_THREAD),
            (self.steps.len() != earlier.steps.len(), OTHER_WORK),
            (pairs().any(|(a, b)| a.kernel != b.kernel), OTHER_WORK),
            (changed().any(is_random), RANDOM),
            (changed().next().is_some(), OTHER_VALUES),
            (pairs().any(|(a, b)| a.older_buffers != b.older_buffers), MOVING_STATE),
            (!records_uploads && self.steps.iter().any(|step| step.kernel.is_none()), UPLOADS),
        ];
        objections.into_iter().find_map(|(holds, objection)| holds.then_some(objection))
    }
}

pub(crate) struct Review {
    device: DispatchDevice,
    installed: Arc<Installed>,
    runs: Arc<Mutex<Vec<Run>>>,
    is_watching: bool,
    has_device: bool,
    objection: Option<&'static str>,
}

impl Review {
    pub(crate) fn start(device: &DispatchDevice) -> Option<Self> {
        let (installed, runs) = (Installed::on(device)?, Arc::<Mutex<Vec<Run>>>::default());
        installed.state.has_captured.store(true, Ordering::Relaxed);
        crate::patterns::compute_all(device);
        let objection = match device {
            DispatchDevice::Autodiff(_) => Some(AUTODIFF),
            _ => installed.state.is_watched.swap(true, Ordering::Acquire).then_some(BUSY),
        };
        if objection.is_none() {
            let (own_stream, runs) = (StreamId::current(), runs.clone());
            // All threads share the device's stream, but a task keeps the id of its thread's own.
            installed.client.watch(Some(Arc::new(move |_, work| match locked(&runs).last_mut() {
                Some(run) if StreamId::current() == own_stream => run.add(work),
                Some(run) => run.has_foreign_launch |= matches!(work, Work::Launch { .. }),
                None => {}
            })));
        }
        STEPPED_OPTIMIZER.set(false);
        RAN_BACKWARD.set(false);
        CAPTURING.set(true);
        Some(Self {
            device: device.clone(),
            installed,
            runs,
            is_watching: objection.is_none(),
            has_device: false,
            objection,
        })
    }

    /// Ends a capture whose closure has panicked, and runs what it had recorded, as a plain call would have.
    fn abandon(&self) {
        if let Ok(graph) = Dispatch::graph_stop_capture(&self.device) {
            // SAFETY: the device is still reserved, so no buffer of the recording has been reused.
            unsafe { Dispatch::graph_replay(&self.device, &graph) }.ok();
        }
    }

    fn release_device(&mut self) {
        if std::mem::take(&mut self.has_device) {
            self.installed.state.release();
        }
    }

    fn stop_watching(&mut self) {
        if std::mem::take(&mut self.is_watching) {
            self.installed.client.watch(None);
            self.installed.state.is_watched.store(false, Ordering::Release);
        }
    }
}

impl CaptureReview for Review {
    fn next_run(&mut self) {
        // Each run rounds its own operands, as the recording must.
        self.installed.state.queue.ask(|engine| engine.prepare_for_capture());
        locked(&self.runs).push(Run::starting_now());
    }

    fn allows_recording(&mut self) -> bool {
        self.stop_watching();
        let runs = locked(&self.runs);
        let [.., earlier, last] = &runs[..] else { unreachable!("Burn warms up three times") };
        self.objection = self
            .objection
            .or(STEPPED_OPTIMIZER.get().then_some(OPTIMIZER))
            .or_else(|| last.objection(earlier, self.installed.client.name() == "cuda"));
        // Burn opens and closes a recording even after a refusal. Other threads' work in between
        // would go into it, and never run.
        self.installed.state.reserve();
        self.has_device = true;
        let queue = &self.installed.state.queue;
        queue.tell(|engine| engine.prepare_for_capture());
        // That thread now waits for the device, and holds autodiff's locks.
        if RAN_BACKWARD.get() && queue.ask(|engine| engine.has_backward_pass()) {
            self.objection.get_or_insert(OTHER_BACKWARD);
        }
        self.objection.is_none()
    }

    fn not_recorded(&mut self, error: Option<ExecutionError>) {
        self.release_device();
        if let (Some(error), None) = (error, self.objection) {
            log::warn!("capture: {error}");
        }
        count_refused_capture(self.objection.unwrap_or(FAILED));
    }
}

impl Drop for Review {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.abandon();
        }
        CAPTURING.set(false);
        self.installed.state.queue.tell(|engine| engine.forget_twins());
        self.release_device();
        self.stop_watching();
    }
}

fn locked(runs: &Mutex<Vec<Run>>) -> MutexGuard<'_, Vec<Run>> {
    runs.lock().unwrap_or_else(PoisonError::into_inner)
}
