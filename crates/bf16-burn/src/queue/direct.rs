//! An engine that the calling thread runs, and that keeps no tensor between two operations.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use bf16_engine::{Access, Engine, Operand};
use burn::tensor::StreamId;
use cubecl::prelude::Client;

use super::{Tensors, Work, output};
use crate::faults::Faults;
use crate::types::{Spec, from_burn, to_burn};

pub(crate) struct Queue {
    shared: Mutex<Shared>,
    released: Condvar,
    client: Client,
    device: cubecl::Device,
}

struct Shared {
    engine: Engine,
    sole_user: Option<StreamId>,
}

impl Queue {
    pub(crate) fn new(device: &cubecl::Device, engine: Engine, _: &Arc<Faults>) -> Self {
        let shared = Mutex::new(Shared { engine, sole_user: None });
        Self { shared, released: Condvar::new(), client: device.client(), device: device.clone() }
    }

    pub(crate) fn submit(
        &self,
        _: &'static str,
        inputs: Tensors,
        specs: &[Spec],
        work: impl Work,
    ) -> Tensors {
        let engine = &mut self.turn().engine;
        let last_use = |id| Operand { id, is_last: true };
        let operands: Vec<_> = (0..inputs.len() as u64).map(last_use).collect();
        let outputs: Vec<_> =
            (inputs.len() as u64..).zip(specs).map(|(id, spec)| output(id, spec)).collect();
        inputs.into_iter().zip(0..).for_each(|(input, id)| engine.import(id, from_burn(input)));
        work(engine, &operands, &outputs);
        let results: Vec<_> = outputs.iter().map(|output| last_use(output.id)).collect();
        let tensors = engine.export(&results, Access::Kernel).into_iter().zip(specs);
        tensors
            .map(|(tensor, &(_, dtype))| to_burn(tensor, dtype, &self.client, &self.device))
            .collect()
    }

    pub(crate) fn tell(&self, task: impl FnOnce(&mut Engine)) {
        self.ask(task)
    }

    pub(crate) fn ask<T>(&self, task: impl FnOnce(&mut Engine) -> T) -> T {
        task(&mut self.turn().engine)
    }

    /// While there is a `user`, other threads wait at their next operation.
    pub(crate) fn reserve(&self, user: Option<StreamId>) {
        let mut shared = self.shared.lock().unwrap_or_else(PoisonError::into_inner);
        shared.sole_user = user;
        self.client.reserve_device(user);
        self.released.notify_all();
    }

    /// A thread that waited for the device with the engine locked would stop the device's user.
    fn turn(&self) -> MutexGuard<'_, Shared> {
        let shared = self.shared.lock().unwrap_or_else(PoisonError::into_inner);
        let is_taken =
            |shared: &mut Shared| shared.sole_user.is_some_and(|user| user != StreamId::current());
        self.released.wait_while(shared, is_taken).unwrap_or_else(PoisonError::into_inner)
    }
}
