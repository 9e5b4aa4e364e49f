//! Replays a recorded step on the tensors that the latest step has left.
//!
//! A replay has two parts. The first needs only the batch. The second starts at the optimizer, so
//! that the host steps its schedulers and counts only once it knows that the replay will happen.

use std::sync::Arc;

use bf16_kernels::expression::bytes_for;
use cubecl::server::{BufferBinding, Handle};
use cubecl_runtime::memory_management::ManagedMemoryId;
use rand::Rng;
use rand::rngs::SmallRng;

use super::state::State;
use super::tracing::{Run, bytes_of, plain_layout};
use super::values::{Id, Memory, Value};
use super::{Engine, Output};
use crate::capture::{Arena, Buffers, Fresh, Playback, Program, Refusal, refusals};

pub struct Recording {
    run: Arc<Run>,
    program: Arc<Program>,
    arena: Arena,
    /// For each buffer of the state, whether the step reads it.
    is_read: Vec<bool>,
    /// Where the latest step has left the state.
    buffers: Vec<ManagedMemoryId>,
    playback: Option<Playback>,
    /// Of a replay whose first part has been queued: its seeds, and the generator before and after them.
    started: Option<(Arc<[u64]>, [SmallRng; 2])>,
}

/// The tensors that the latest step has left, and what the program has done with them since.
#[derive(Clone, Default)]
pub struct Latest {
    pub state: Vec<Id>,
    /// The places of those that have gained a clone.
    pub cloned: Vec<usize>,
    /// Those of the step before that the recorded step would have kept, each with its place.
    pub former: Vec<(usize, Id)>,
    /// Whether the program answers for its buffers: it may update a tensor in place between replays,
    /// and expects an output's clones to follow the output.
    pub is_trusted: bool,
}

impl Recording {
    /// Whether the program has replaced a tensor that it reads, so that it will never replay again.
    pub fn is_spent_by(refusal: Refusal) -> bool {
        refusal == refusals::CONSTANT_GONE
    }

    /// Whether its first part can be taken back.
    pub fn can_undo(&self) -> bool {
        self.program.can_undo()
    }

    /// Whether its run shows which old tensor each new one succeeds. It does if the new one is
    /// computed from the old, or if no other could be mistaken for it.
    pub fn shows_succession(&self) -> bool {
        let is_carried = self.run.work.carries_state();
        let unknown = Vec::from_iter(
            self.run.layout.tensors.iter().filter(|tensor| !is_carried[tensor.cell.buffer]),
        );
        (0..unknown.len())
            .all(|index| !unknown[..index].iter().any(|other| other.lies_as(unknown[index])))
    }
}

impl Engine {
    /// Makes a recording of the later of two runs, if they are alike.
    pub fn record(
        &mut self,
        earlier: &Run,
        run: Arc<Run>,
        arena: Arena,
    ) -> Result<Recording, Refusal> {
        if (&earlier.layout, &earlier.lagging) != (&run.layout, &run.lagging) {
            return Err(refusals::OTHER_STATE);
        }
        let is_read = run.work.reads_state();
        let is_lagging = |buffer| {
            run.lagging.iter().any(|&place| run.layout.tensors[place].cell.buffer == buffer)
        };
        let sizes = run.layout.sizes.iter().copied().enumerate();
        let kept: Vec<_> =
            sizes.filter(|&(buffer, _)| is_read[buffer] || is_lagging(buffer)).collect();
        let program = Arc::new(Program::new(
            &self.queue.client,
            [&earlier.work, &run.work],
            &run.batch,
            &kept,
        )?);
        Ok(Recording {
            run,
            program,
            arena,
            is_read,
            buffers: Vec::new(),
            playback: None,
            started: None,
        })
    }

    /// Tells `recording` that a real step has left `state`. It lets go of buffers that the state has left.
    pub fn follow(&mut self, recording: &mut Recording, state: &[Id]) {
        let buffers = self.settle_state(state).map(|()| self.state(state).buffers);
        let buffers = buffers.iter().flatten().map(|buffer| buffer.memory.id()).collect();
        if std::mem::replace(&mut recording.buffers, buffers) != recording.buffers {
            recording.playback = None;
        }
    }

    /// Queues the first part, or does nothing. It returns the f32 that must be finite for the second to follow.
    pub fn start_replay(
        &mut self,
        recording: &mut Recording,
        latest: &Latest,
        batch: &[Id],
    ) -> Result<Option<Handle>, Refusal> {
        self.drain();
        let constants = &recording.run.constants;
        if !constants.is_subset(&self.uses_of(constants.iter().map(|own| own.buffer).collect())) {
            return Err(refusals::CONSTANT_GONE);
        }
        let buffers = self.buffers_for(recording, latest)?;
        if !recording
            .playback
            .as_ref()
            .is_some_and(|playback| playback.is_bound_to(&buffers, &recording.arena))
        {
            recording.playback = None;
            let (client, program) = (&self.queue.client, recording.program.clone());
            recording.playback = Some(Playback::new(client, program, buffers, &recording.arena)?);
        }
        let batch = self.values_of(batch)?.iter().map(|value| self.plain_buffer(value)).collect();
        self.queue.drain();
        let before = self.random.clone();
        let draws: Arc<[u64]> =
            (0..recording.program.draws).map(|_| self.random.next_u64()).collect();
        recording.started = Some((draws.clone(), [before, self.random.clone()]));
        Ok(recording
            .playback
            .as_ref()
            .and_then(|playback| playback.start(Fresh { batch, draws, ..Fresh::default() })))
    }

    /// Queues the second part. `words` are the optimizer's, for each group of parameters.
    pub fn finish_replay(
        &mut self,
        recording: &mut Recording,
        words: Vec<[u32; 12]>,
        outputs: &[Output],
    ) {
        let (draws, _) = recording.started.take().expect("a replay was started");
        let output = |&Output { id, ref shape, element }: &Output| {
            let at = plain_layout(shape, element);
            let len = at.span(shape);
            let handle = self.queue.client.empty(bytes_for(len, element));
            self.operation(|this| {
                let cell = this.values.new_cell(
                    element,
                    len,
                    Some(Memory { handle: handle.clone(), start: 0 }),
                );
                this.values.name(id, this.values.view(cell, shape, at));
            });
            handle.binding()
        };
        let fresh = Fresh {
            draws,
            words,
            outputs: outputs.iter().map(output).collect(),
            ..Fresh::default()
        };
        recording.playback.iter().for_each(|playback| playback.finish(fresh.clone()));
    }

    /// For a replay whose closure has run too: gives each of `new` the value of the tensor beside it,
    /// as that was before any did. It does nothing, and returns false, if their shapes differ.
    pub fn rename(&mut self, pairs: &[(Output, Id)]) -> bool {
        let fitting = |(new, old): &(Output, Id)| {
            self.values
                .get(*old)
                .filter(|old| (&old.shape, old.element) == (&new.shape, new.element))
                .cloned()
        };
        let Some(values) = pairs.iter().map(fitting).collect::<Option<Vec<_>>>() else {
            return false;
        };
        self.operation(|this| {
            values.iter().for_each(|value| this.values.keep(value.cell));
            pairs.iter().zip(values).for_each(|((new, _), value)| this.values.name(new.id, value));
        });
        true
    }

    /// The shape and type of `id`.
    pub fn described(&self, id: Id) -> Option<Output> {
        self.values.get(id).map(|value| Output {
            id,
            shape: value.shape.clone(),
            element: value.element,
        })
    }

    /// Takes the first part back, so that the step can run in its place.
    pub fn undo_replay(&mut self, recording: &mut Recording) {
        let (_, [before, after]) = recording.started.take().expect("a replay was started");
        // Another thread may have drawn since.
        if self.random == after {
            self.random = before;
        }
        recording.playback.iter().for_each(Playback::undo);
    }

    /// The buffers that a replay would write over, if only the step's own tensors would change.
    fn buffers_for(&mut self, recording: &Recording, latest: &Latest) -> Result<Buffers, Refusal> {
        let (layout, in_use) = (&recording.run.layout, refusals::STATE_IN_USE);
        if latest.state.len() != layout.tensors.len() {
            return Err(refusals::OTHER_STATE);
        }
        let buffer_of = |place: usize| layout.tensors[place].cell.buffer;
        if latest
            .cloned
            .iter()
            .any(|&place| !latest.is_trusted || recording.is_read[buffer_of(place)])
        {
            return Err(in_use);
        }
        let found = |(place, &id): (usize, &Id)| match self.contains(id) {
            true => Some(id),
            false => self
                .tensor_in(*recording.buffers.get(buffer_of(place)).filter(|_| latest.is_trusted)?),
        };
        let ids: Vec<_> =
            latest.state.iter().enumerate().map(found).collect::<Option<_>>().ok_or(in_use)?;
        let (places, former): (Vec<_>, Vec<_>) = latest.former.iter().copied().unzip();
        self.settle_state(&ids)?;
        self.settle_state(&former)?;
        // The replay would leave these twins stale.
        let untwinned = ids
            .iter()
            .zip(&layout.tensors)
            .filter(|(_, tensor)| tensor.twin.is_none())
            .map(|(id, _)| id);
        for value in self.values_of(&Vec::from_iter(untwinned.chain(&former).copied()))? {
            self.values.set_twin(value.cell, None);
        }
        let (State { layout: actual, buffers: state, .. }, former) =
            (self.state(&ids), self.state(&former));
        let as_before = |(&place, own): (&usize, &super::state::TensorLayout)| {
            let memory = &former.buffers[own.cell.buffer];
            let is_apart = memory.memory.id() != state[buffer_of(place)].memory.id();
            let fits = own.lies_as(&layout.tensors[place])
                && memory.size == layout.sizes[buffer_of(place)];
            is_apart.then(|| fits.then(|| (buffer_of(place), memory.clone())).ok_or(in_use))
        };
        if actual != *layout {
            return Err(in_use);
        }
        let before = places
            .iter()
            .zip(&former.layout.tensors)
            .filter_map(as_before)
            .collect::<Result<_, _>>()?;
        Ok(Buffers { state, before })
    }

    /// The bytes of `value` as [`Self::copy_plainly`] would lay them.
    fn plain_buffer(&mut self, value: &Value) -> BufferBinding {
        self.operation(|this| {
            this.values.keep(value.cell);
            let (cell, at) =
                (&this.values.cells[value.cell], plain_layout(&value.shape, value.element));
            let is_plain = |memory: &Memory| {
                (memory.start, &value.at, cell.element) == (0, &at, value.element)
                    && memory.handle.size() >= bytes_of(value)
            };
            let cell = match cell.memory.as_ref().is_some_and(is_plain) {
                true => value.cell,
                false => this.copied_as(value, at, value.element).cell,
            };
            this.memory(cell).handle.clone().binding()
        })
    }
}
