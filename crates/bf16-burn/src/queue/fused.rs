//! The callers' end of an engine that runs on fusion's thread.

use std::sync::Arc;

use bf16_engine::{Engine, Id};
use burn::backend::DeviceId;
use burn_cubecl::CubeBackend;
use burn_cubecl::fusion::FusionCubeRuntime;
use burn_fusion::client::GlobalFusionClient;
use smallvec::SmallVec;

use super::seam::{Seam, given_up};
use super::{Tensors, Work, output};
use crate::faults::Faults;
use crate::types::{Raw, Spec};

pub(crate) struct Queue {
    fusion: GlobalFusionClient<FusionCubeRuntime>,
}

impl Queue {
    pub(crate) fn new(device: &cubecl::Device, engine: Engine, faults: &Arc<Faults>) -> Self {
        let fusion = burn_fusion::get_client::<CubeBackend>(device);
        fusion.install_engine(Box::new(Seam::new(device, engine, faults.clone())));
        Self { fusion }
    }

    /// Queues `work`, in order with Burn's operations. If it panics, reading an output fails.
    pub(crate) fn submit(
        &self,
        name: &'static str,
        inputs: Tensors,
        specs: &[Spec],
        work: impl Work,
    ) -> Tensors {
        let declare = |(shape, dtype): &Spec| self.fusion.declare(shape.clone(), *dtype);
        let tensors: Tensors = specs.iter().map(declare).collect();
        let outputs: SmallVec<[_; 2]> = tensors
            .iter()
            .zip(specs)
            .map(|(tensor, spec)| output(tensor.id.value(), spec))
            .collect();
        // They are inline, as memory that another thread frees makes both wait for a lock.
        let inputs: SmallVec<[_; 6]> = inputs.into_iter().map(Raw::into_ir).collect();
        self.fusion.submit_to_engine(move |seam: &mut Seam, handles| {
            let Some(held) = seam.holding(handles) else {
                return seam.run_ours(name, &inputs, &outputs, handles, work);
            };
            held.push(outputs.clone(), given_up(inputs.iter()), move |seam, handles| {
                seam.run_ours(name, &inputs, &outputs, handles, work);
            });
        });
        self.fusion.start_if_idle();
        tensors
    }

    pub(crate) fn tell(&self, task: impl FnOnce(&mut Engine) + Send + 'static) {
        self.fusion.submit_to_engine(move |seam: &mut Seam, handles| match seam.holding(handles) {
            Some(held) => held.push([], [], |seam, _| seam.guarded(task)),
            None => seam.guarded(task),
        });
    }

    pub(crate) fn ask<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut Engine) -> T + Send + 'static,
    ) -> T {
        self.fusion.ask_engine(move |seam: &mut Seam, handles| {
            seam.release(handles);
            task(&mut seam.engine)
        })
    }

    pub(crate) fn device_id(&self) -> DeviceId {
        self.fusion.device().to_id()
    }

    /// Keeps this thread's operations from running, while the result lives. If they run after all,
    /// `undo` runs first.
    pub(crate) fn hold(&self, undo: impl FnOnce(&mut Engine) + Send + 'static) -> Holding<'_> {
        self.fusion.submit_to_engine(move |seam: &mut Seam, handles| seam.hold(undo, handles));
        Holding(self)
    }

    /// Runs any operations that are held.
    pub(crate) fn release(&self) {
        self.fusion.submit_to_engine(|seam: &mut Seam, handles| seam.release(handles));
    }
}

pub(crate) struct Holding<'a>(&'a Queue);

impl Holding<'_> {
    /// Runs `task` in place of the held operations, and gives the first of each pair of `heirs` the
    /// elements of the second. It returns false if the operations had to run.
    pub(crate) fn replace_with(
        self,
        heirs: Vec<(Id, Id)>,
        task: impl FnOnce(&mut Engine) + Send + 'static,
    ) -> bool {
        self.0.fusion.ask_engine(move |seam: &mut Seam, handles| {
            seam.discard(&heirs, handles).then(|| seam.guarded(task)).is_some()
        })
    }
}

impl Drop for Holding<'_> {
    fn drop(&mut self) {
        self.0.release();
    }
}
