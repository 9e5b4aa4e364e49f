//! The callers' end of an engine that runs on fusion's thread.

use std::sync::Arc;

use bf16_engine::Engine;
use burn::tensor::StreamId;
use burn_cubecl::CubeBackend;
use burn_cubecl::fusion::FusionCubeRuntime;
use burn_fusion::client::GlobalFusionClient;
use cubecl::prelude::Client;
use smallvec::SmallVec;

use super::seam::Seam;
use super::{Tensors, Work, output};
use crate::faults::Faults;
use crate::types::{Raw, Spec};

pub(crate) struct Queue {
    fusion: GlobalFusionClient<FusionCubeRuntime>,
    client: Client,
}

impl Queue {
    pub(crate) fn new(device: &cubecl::Device, engine: Engine, faults: &Arc<Faults>) -> Self {
        let fusion = burn_fusion::get_client::<CubeBackend>(device);
        fusion.install_engine(Box::new(Seam::new(device, engine, faults.clone())));
        Self { fusion, client: device.client() }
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
            seam.run_ours(name, &inputs, &outputs, handles, work);
        });
        self.fusion.start_if_idle();
        tensors
    }

    pub(crate) fn tell(&self, task: impl FnOnce(&mut Engine) + Send + 'static) {
        self.fusion.submit_to_engine(move |seam: &mut Seam, _| seam.guarded(task));
    }

    pub(crate) fn ask<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut Engine) -> T + Send + 'static,
    ) -> T {
        self.fusion.ask_engine(move |seam: &mut Seam, _| task(&mut seam.engine))
    }

    /// While there is a `user`, other threads wait at their next operation.
    pub(crate) fn reserve(&self, user: Option<StreamId>) {
        if user.is_some() {
            self.fusion.reserve_engine(user);
            // What other threads have queued must reach the device first.
            self.ask(|_| ());
            self.client.reserve_device(user);
        } else {
            self.client.reserve_device(None);
            self.fusion.reserve_engine(None);
        }
    }
}
