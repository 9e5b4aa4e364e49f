//! An engine that the calling thread runs, and that keeps no tensor between two operations.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bf16_engine::{Access, Engine, Operand};
use cubecl::prelude::Client;

use super::{Tensors, Work, output};
use crate::faults::Faults;
use crate::types::{Spec, from_burn, to_burn};

pub(crate) struct Queue {
    engine: Mutex<Engine>,
    client: Client,
    device: cubecl::Device,
}

impl Queue {
    pub(crate) fn new(device: &cubecl::Device, engine: Engine, _: &Arc<Faults>) -> Self {
        Self { engine: Mutex::new(engine), client: device.client(), device: device.clone() }
    }

    pub(crate) fn submit(
        &self,
        _: &'static str,
        inputs: Tensors,
        specs: &[Spec],
        work: impl Work,
    ) -> Tensors {
        let engine = &mut *self.turn();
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
        task(&mut self.turn())
    }

    fn turn(&self) -> MutexGuard<'_, Engine> {
        self.engine.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
