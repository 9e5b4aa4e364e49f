//! Traces a real step, so that it can be compared with another and recorded.

use bf16_kernels::expression::{Affine, Element};
use cubecl::server::Handle;
use cubecl_runtime::memory_management::ManagedMemoryId;
use foldhash::HashSet;

use super::state::{BufferUse, Layout, State};
use super::values::{Id, Value};
use super::{Engine, Operand, Output};
use crate::capture::{Ends, Refusal, Tracer, Work, refusals};

/// A step that is being traced.
pub(super) struct Tracing {
    tracer: Tracer,
    layout: Layout,
    state: Vec<ManagedMemoryId>,
    batch: Vec<(ManagedMemoryId, u64)>,
    /// With a second owner, an upload is not written over, and so serves every replay.
    uploads: Vec<Handle>,
}

impl Tracing {
    pub(super) fn keep(&mut self, upload: &Handle) {
        self.uploads.push(upload.clone());
    }
}

/// What a traced step launched, and how its tensors lay.
pub struct Run {
    pub(super) work: Work,
    pub(super) layout: Layout,
    /// The tensors of the state whose values from one step earlier are still held, as those of a
    /// running average are.
    pub(super) lagging: Vec<usize>,
    /// The bytes of each tensor of the batch.
    pub(super) batch: Vec<u64>,
    /// What the program had in the other buffers that it reads. None of that may have been replaced.
    pub(super) constants: HashSet<BufferUse>,
}

/// How the tensors that enter and leave a captured step lie.
pub(super) fn plain_layout(shape: &[usize], element: Element) -> Affine {
    Affine::for_tensor(shape, 0..shape.len(), element)
}

/// In whole words.
pub(super) fn bytes_of(value: &Value) -> u64 {
    (value.at.span(&value.shape) * value.element.size()).next_multiple_of(4) as u64
}

impl Engine {
    /// Gives `output` a stored copy of `operand`, in a buffer of its own.
    pub fn copy_plainly(&mut self, operand: Operand, output: &Output) {
        self.operation(|this| {
            let value = this.take(operand);
            let copy =
                this.copied_as(&value, plain_layout(&value.shape, value.element), value.element);
            this.values.name(output.id, copy);
        });
    }

    /// Traces the calling thread's step, which starts from `state`. The tensors of `batch` come from
    /// [`Self::copy_plainly`].
    pub fn start_trace(&mut self, state: &[Id], batch: &[Id]) -> Result<(), Refusal> {
        if self.tracing.is_some() {
            return Err(refusals::BUSY);
        }
        self.drain();
        self.forget_later_twins(state);
        self.settle_state(state)?;
        self.store_all_in_their_types(state);
        let State { layout, buffers, cells } = self.state(state);
        self.forget_twins(&cells);
        self.queue.drain();
        let values = self.values_of(batch)?;
        let handles: Vec<_> = values.iter().map(|value| &self.memory(value.cell).handle).collect();
        let batch = handles
            .iter()
            .zip(&values)
            .map(|(handle, value)| (handle.memory.descriptor().id, bytes_of(value)))
            .collect();
        let tracer = Tracer::start(&self.queue.client, &handles);
        let state = buffers.iter().map(|buffer| buffer.memory.id()).collect();
        self.tracing = Some(Tracing { tracer, layout, state, batch, uploads: Vec::new() });
        Ok(())
    }

    /// The step has left `state`, and `outputs` from [`Self::copy_plainly`].
    pub fn finish_trace(
        &mut self,
        state: &[Id],
        lagging: Vec<usize>,
        outputs: &[Id],
    ) -> Result<Run, Refusal> {
        let settled = self.settle_state(state).and_then(|()| self.values_of(outputs));
        self.queue.drain();
        let (tracing, client) =
            (self.tracing.take().expect("a trace was started"), self.queue.client.clone());
        let ends = settled.map(|outputs| {
            (self.state(state), outputs.iter().map(|value| value.cell).collect::<Vec<_>>())
        });
        let cells = ends.iter().flat_map(|(state, outputs)| state.cells.iter().chain(outputs));
        // This also waits until the device's thread has seen every launch.
        let checked = client.check(cells.map(|&cell| &self.memory(cell).handle));
        tracing.tracer.finish(&client, |trace| {
            let (State { layout, buffers, .. }, outputs) = ends?;
            checked.map_err(|_| refusals::FAILED)?;
            if layout != tracing.layout {
                return Err(trace.refusal().unwrap_or(refusals::OTHER_STATE));
            }
            let (batch, bytes) = tracing.batch.into_iter().unzip();
            let state = tracing
                .state
                .iter()
                .zip(&buffers)
                .map(|(&before, after)| [before, after.memory.id()])
                .collect();
            let outputs = outputs
                .iter()
                .map(|&cell| self.memory(cell).handle.memory.descriptor().id)
                .collect();
            let work = Work::of(trace, &Ends { batch, state, outputs })?;
            let constants = self.uses_of(work.constants().collect());
            Ok(Run { work, layout, lagging, batch: bytes, constants })
        })
    }

    /// Ends the calling thread's trace, if it has one.
    pub fn cancel_trace(&mut self) {
        let own = self.tracing.take_if(|tracing| tracing.tracer.is_of_this_thread());
        own.into_iter().for_each(|tracing| tracing.tracer.finish(&self.queue.client, |_| ()));
    }

    /// Says that the host is about to read the one f32 of `operand`, and will skip the rest of the
    /// step unless that is finite. `output` is what it must read.
    pub fn guard(&mut self, operand: Operand, output: &Output) {
        self.copy_plainly(operand, output);
        self.queue.drain();
        if let Some(tracer) = self.tracer() {
            let cell = self.values.get(output.id).expect("it was just made").cell;
            tracer.note_guard(&self.queue.client, self.memory(cell).handle.clone());
        }
    }

    /// That of the calling thread's step.
    pub(super) fn tracer(&self) -> Option<&Tracer> {
        self.tracing
            .as_ref()
            .map(|tracing| &tracing.tracer)
            .filter(|tracer| tracer.is_of_this_thread())
    }

    pub(super) fn values_of(&self, ids: &[Id]) -> Result<Vec<Value>, Refusal> {
        ids.iter().map(|&id| self.values.get(id).cloned().ok_or(refusals::UNKNOWN_TYPE)).collect()
    }

    /// Gives every tensor but those of `state` memory of its own type, so that a step's inputs can be
    /// updated in place.
    fn store_all_in_their_types(&mut self, state: &[Id]) {
        self.replay_all();
        self.operation(|this| this.compute_implicit());
        let is_due =
            |(id, value): &(Id, &Value)| self.values.is_narrow(value) && !state.contains(id);
        let mut ids: Vec<_> = self.values.named().filter(is_due).map(|(id, _)| id).collect();
        ids.sort_unstable();
        for id in ids {
            self.operation(|this| {
                let mut value = this.values.take(id, false);
                this.widen(&mut value);
                this.values.name(id, value);
            });
        }
    }
}
