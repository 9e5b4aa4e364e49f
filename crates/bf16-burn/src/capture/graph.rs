//! Burn's `capture`, on an installed device.

use burn::backend::DispatchDevice;
use burn_dispatch::overrides::Capture;

use super::Recorder;
use crate::counters::{count_refused_capture, count_step};
use crate::installed::Installed;

/// As often as Burn calls the closure where it records nothing.
const RUNS: usize = 4;

pub(crate) struct Graph {
    device: DispatchDevice,
    /// `None` once the closure has been refused.
    recorder: Option<Recorder<(), ()>>,
}

impl Graph {
    pub(crate) fn on(device: &DispatchDevice) -> Option<Self> {
        let installed = Installed::on(device)?;
        installed.state.has_captured.store(true, std::sync::atomic::Ordering::Relaxed);
        Some(Self { device: device.clone(), recorder: Some(Recorder::new(true)) })
    }

    /// Why `run` was called, if it had to be.
    fn step(&mut self, run: &mut dyn FnMut()) -> Option<bf16_engine::Refusal> {
        let installed = Installed::on(&self.device).expect("a device stays installed");
        let recorder = self.recorder.as_mut().expect("the caller has checked");
        recorder.step(&installed, ((), Vec::new()), |_| (run(), Vec::new())).1
    }
}

impl Capture for Graph {
    fn record(&mut self, run: &mut dyn FnMut()) {
        for _ in 0..RUNS {
            self.recorder.iter_mut().for_each(Recorder::doubt);
            self.step(run);
        }
        if let Some(refusal) = self.recorder.as_ref().and_then(Recorder::refusal) {
            count_refused_capture(refusal);
            self.recorder = None;
        }
    }

    fn replay(&mut self, run: &mut dyn FnMut()) {
        if self.is_recorded() { count_step(self.step(run)) } else { run() }
    }

    fn is_recorded(&self) -> bool {
        self.recorder.is_some()
    }
}
