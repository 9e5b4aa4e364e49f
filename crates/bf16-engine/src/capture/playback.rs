//! Issues a program on the device's thread.
//!
//! Launches that are the same in every replay go as one of CubeCL's graphs. Those between them take
//! new seeds, rates or buffers, and are launched one by one.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cubecl::prelude::Client;
use cubecl::server::{BufferBinding, Handle, Server, ServerError};
use cubecl_environment::stream::StreamId;
use cubecl_runtime::client::{Batch, Call};
use cubecl_runtime::id::GraphId;
use foldhash::HashMap;

use super::program::{Program, Segment};
use super::run::Place;
use super::step::{Access, Step};
use super::{Arena, Refusal};
use crate::counts::LOG;

/// The state's memory.
pub(crate) struct Buffers {
    pub(crate) state: Vec<BufferBinding>,
    /// Of tensors that must go on holding what some of those held one step earlier.
    pub(crate) before: Vec<(usize, BufferBinding)>,
}

/// What differs from one replay to the next.
#[derive(Clone, Default)]
pub(crate) struct Fresh {
    pub(crate) batch: Vec<BufferBinding>,
    pub(crate) draws: Arc<[u64]>,
    /// The optimizer's, for each group of parameters.
    pub(crate) words: Vec<[u32; 12]>,
    pub(crate) outputs: Vec<BufferBinding>,
}

/// A program with its buffers. Drop it on any thread but the device's.
pub(crate) struct Playback {
    client: Client,
    bound: Arc<Bound>,
}

struct Bound {
    program: Arc<Program>,
    buffers: Buffers,
    arena: Handle,
    graphs: Mutex<Graphs>,
}

#[derive(Default)]
struct Graphs {
    /// By a segment's first step. `None` if the device could not record it.
    made: HashMap<usize, Option<GraphId>>,
    /// Whether the replay under way may use graphs, and whether the next one may. A graph does not
    /// see that a buffer has failed, and is not worth making for one use.
    are_allowed: [bool; 2],
}

impl Buffers {
    fn all(&self) -> impl Iterator<Item = &BufferBinding> {
        self.state.iter().chain(self.before.iter().map(|(_, memory)| memory))
    }
}

impl Playback {
    pub(crate) fn new(
        client: &Client,
        program: Arc<Program>,
        buffers: Buffers,
        arena: &Arena,
    ) -> Result<Self, Refusal> {
        let arena = arena.with_room_for(client, program.bytes)?;
        Ok(Self {
            client: client.clone(),
            bound: Arc::new(Bound { program, buffers, arena, graphs: Mutex::default() }),
        })
    }

    /// Whether it has `buffers`, and the memory that `arena` has now.
    pub(crate) fn is_bound_to(&self, buffers: &Buffers, arena: &Arena) -> bool {
        let id = |buffer: &BufferBinding| buffer.memory.id();
        let own = &self.bound;
        own.buffers.all().map(id).eq(buffers.all().map(id))
            && arena
                .with_room_for(&self.client, 0)
                .is_ok_and(|memory| memory.size() == own.arena.size())
    }

    /// Queues the first part. It returns the f32 that decides whether the second follows, if one does.
    pub(crate) fn start(&self, fresh: Fresh) -> Option<Handle> {
        self.queue(move |bound, batch| {
            let constants = bound.program.constants.iter().map(|constant| &constant.memory);
            let inputs: Vec<_> =
                bound.buffers.all().chain(constants).chain(&fresh.batch).cloned().collect();
            let are_sound = on_server(batch, move |server, stream| server.check(inputs, stream))
                .is_some_and(|checked| checked.is_ok());
            let mut graphs = bound.graphs();
            graphs.are_allowed = [are_sound && graphs.are_allowed[1], are_sound];
            drop(graphs);
            bound.issue_part(0, batch, &fresh);
        });
        let guard = self.bound.bind(
            &self.bound.program.steps[self.bound.program.guard?].accesses[0],
            &Fresh::default(),
        );
        let mut value = self.bound.arena.clone();
        (value.offset_start, value.offset_end) = (guard.offset_start, guard.offset_end);
        Some(value)
    }

    pub(crate) fn finish(&self, fresh: Fresh) {
        self.queue(move |bound, batch| bound.issue_part(1, batch, &fresh));
    }

    /// Puts the state back as it was before the first part.
    pub(crate) fn undo(&self) {
        self.queue(|bound, batch| {
            for step in bound.program.undo.as_ref().expect("the caller has asked") {
                step.issue(
                    batch,
                    |access| bound.bind(access, &Fresh::default()),
                    std::iter::empty(),
                );
            }
        });
    }

    fn queue(&self, task: impl FnOnce(&Bound, &mut Batch<'_>) + Send + 'static) {
        let bound = self.bound.clone();
        self.client.batch(move |batch| task(&bound, batch));
        bf16_autotune::start_if_idle(&self.client);
    }
}

impl Drop for Playback {
    fn drop(&mut self) {
        let bound = self.bound.clone();
        let destroy: Call = Arc::new(move |server, stream, _| {
            bound
                .graphs()
                .made
                .drain()
                .flat_map(|(_, graph)| graph)
                .for_each(|graph| server.graph_destroy(graph, stream));
        });
        self.client.call(destroy, Vec::new());
    }
}

impl Bound {
    fn graphs(&self) -> MutexGuard<'_, Graphs> {
        self.graphs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn bind(&self, access: &Access<Place>, fresh: &Fresh) -> BufferBinding {
        let whole =
            |memory: &BufferBinding| access.within(memory, memory.offset_start.unwrap_or(0));
        let in_arena = |start| access.within(&self.arena.clone().binding(), start);
        match access.place {
            Place::Scratch(index) => in_arena(self.program.starts[index]),
            Place::State(index) => access.again(&self.buffers.state[index]),
            Place::Before(index) => match self.buffers.before.iter().find(|own| own.0 == index) {
                Some((_, memory)) => access.again(memory),
                None => in_arena(self.program.before[&index]),
            },
            Place::Constant(index) => access.again(&self.program.constants[index].memory),
            Place::Batch(index) => whole(&fresh.batch[index]),
            Place::Output(index) => whole(&fresh.outputs[index]),
        }
    }

    fn issue_part(&self, part: usize, batch: &mut Batch<'_>, fresh: &Fresh) {
        let uses_graphs = self.graphs().are_allowed[0] && !batch.is_observed();
        for segment in &self.program.parts[part] {
            let (first, is_graph) = (segment.steps.start, uses_graphs && segment.is_graph);
            let made = self.graphs().made.get(&first).copied();
            match made.filter(|_| is_graph) {
                Some(Some(graph))
                    if succeeds(batch, move |server, stream| server.replay(graph, stream))
                        .is_some() => {}
                None if is_graph => {
                    let graph = self.issue_and_record(segment, batch, fresh);
                    self.graphs().made.insert(first, graph);
                }
                _ => segment.steps.clone().for_each(|index| self.issue(index, batch, fresh)),
            }
        }
    }

    fn issue(&self, index: usize, batch: &mut Batch<'_>, fresh: &Fresh) {
        let (step, halves) =
            (&self.program.steps[index], bytemuck::cast_slice::<_, u32>(&fresh.draws));
        let seeds = self.program.seeds[index].iter().map(|&(place, half)| (place, halves[half]));
        let update = step.as_launch().and_then(|launch| launch.update.as_ref());
        let words = update.into_iter().flat_map(|update| {
            update.places.iter().map(|&(place, word)| (place, fresh.words[update.group][word]))
        });
        step.issue(batch, |access| self.bind(access, fresh), seeds.chain(words));
    }

    /// The real launches are also the warm-up that CubeCL wants before a recording.
    fn issue_and_record(
        &self,
        segment: &Segment,
        batch: &mut Batch<'_>,
        fresh: &Fresh,
    ) -> Option<GraphId> {
        let is_prepared = succeeds(batch, |server, stream| server.graph_prepare(stream));
        segment.steps.clone().for_each(|index| self.issue(index, batch, fresh));
        is_prepared?;
        succeeds(batch, |server, stream| server.begin_capture(stream))?;
        // A recording that fails marks all that it would have written, which here are the weights.
        // CubeCL cannot mark an empty range.
        let unmarkable = |access: &Access<Place>| {
            let buffer = self.bind(access, fresh);
            BufferBinding { size: buffer.size - buffer.size_in_used(), ..buffer }
        };
        let issue = |step: &Step<Place>| step.issue(batch, unmarkable, std::iter::empty());
        self.program.steps[segment.steps.clone()].iter().for_each(issue);
        succeeds(batch, |server, stream| server.end_capture(stream))
    }
}

/// The result of `task`, unless it panics or must wait behind a profiler's queue.
fn on_server<T: Send + 'static>(
    batch: &mut Batch<'_>,
    task: impl FnOnce(&mut dyn Server, StreamId) -> T + Send + 'static,
) -> Option<T> {
    let (sender, receiver) = std::sync::mpsc::channel();
    let task = Mutex::new(Some(task));
    let call: Call = Arc::new(move |server, stream, _| {
        let task = task.lock().ok().and_then(|mut task| task.take());
        task.map(|task| sender.send(task(server, stream)));
    });
    batch.call(&call, Vec::new());
    receiver.try_recv().ok()
}

fn succeeds<T: Send + 'static>(
    batch: &mut Batch<'_>,
    task: impl FnOnce(&mut dyn Server, StreamId) -> Result<T, ServerError> + Send + 'static,
) -> Option<T> {
    let warn = |error: &ServerError| log::warn!(target: LOG, "capture: some kernels are replayed one by one, as their graph has failed: {error}");
    on_server(batch, task)?.inspect_err(warn).ok()
}
