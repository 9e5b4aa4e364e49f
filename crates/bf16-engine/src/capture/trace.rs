//! Lists what the device's thread does for one thread's step, while that runs as usual.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cubecl::prelude::{Client, CubeCount};
use cubecl::server::{BufferBinding, Handle};
use cubecl_environment::stream::StreamId;
use cubecl_runtime::client::Call;
use cubecl_runtime::memory_management::{ManagedMemoryHandle, ManagedMemoryId, WeakMemoryBinding};
use cubecl_runtime::supervisor::Work;
use foldhash::{HashMap, HashSet};

use super::step::{Access, Action, Step, UpdateWords};
use super::{Refusal, refusals};

pub(crate) struct Trace {
    /// Buffers from this one on were made during the step.
    first_own: ManagedMemoryId,
    pub(super) steps: Vec<Step<ManagedMemoryId>>,
    pub(super) buffers: HashMap<ManagedMemoryId, Buffer>,
    /// Those of the step's own that have not been freed.
    alive: Vec<WeakBuffer>,
    pub(super) written_by_others: HashSet<ManagedMemoryId>,
    /// The seeds of its random tensors.
    pub(super) draws: Vec<u64>,
    refusal: Option<Refusal>,
    /// What the engine has said of the next launch, and whether the next read is a guard's.
    next_update: Option<UpdateWords>,
    awaits_guard: bool,
}

type WeakBuffer = (ManagedMemoryId, WeakMemoryBinding);

pub(super) enum Buffer {
    /// It was there before the step.
    Older(BufferBinding),
    /// With a hash of its bytes.
    Uploaded(BufferBinding, u64),
    /// With the number of steps before which it had been freed. That is no earlier than its last
    /// use, and later where launches overlap.
    Own { size: u64, freed: usize },
}

/// The engine's end of a trace.
#[derive(Clone)]
pub(crate) struct Tracer {
    trace: Arc<Mutex<Trace>>,
    thread: StreamId,
    /// The call that stands for a guard.
    guard: Call,
}

impl Tracer {
    /// The device must have been given all earlier work. The buffers of `batch` count as the step's own.
    pub(crate) fn start(client: &Client, batch: &[&Handle]) -> Self {
        let mut trace = Trace {
            first_own: ManagedMemoryHandle::new().binding().id(),
            steps: Vec::new(),
            buffers: HashMap::default(),
            alive: Vec::new(),
            written_by_others: HashSet::default(),
            draws: Vec::new(),
            refusal: client.flush().err().map(|_| refusals::FAILED),
            next_update: None,
            awaits_guard: false,
        };
        batch.iter().for_each(|&handle| trace.add_own(&handle.clone().binding()));
        let tracer = Self {
            trace: Arc::new(trace.into()),
            thread: StreamId::current(),
            guard: Arc::new(|_, _, _| ()),
        };
        let watcher = tracer.clone();
        // All threads share the device's stream, but a task keeps the id of its thread's own.
        client.watch(Some(Arc::new(move |_, work| match watcher.is_of_this_thread() {
            true => watcher.locked().add(work, &watcher.guard),
            false => watcher.locked().add_foreign(work),
        })));
        tracer
    }

    pub(crate) fn is_of_this_thread(&self) -> bool {
        self.thread == StreamId::current()
    }

    pub(crate) fn note_draws(&self, draws: [u64; 2]) {
        self.locked().draws.extend(draws);
    }

    pub(crate) fn refuse(&self, refusal: Refusal) {
        self.locked().refusal.get_or_insert(refusal);
    }

    /// The call to queue before a launch of the optimizer, which has the words of `group` at `places`.
    pub(crate) fn update_note(&self, group: usize, places: &[(usize, usize)]) -> Call {
        let (tracer, update) = (self.clone(), UpdateWords { group, places: places.into() });
        Arc::new(move |_, _, _| tracer.locked().next_update = Some(update.clone()))
    }

    pub(crate) fn note_guard(&self, client: &Client, value: Handle) {
        client.call(self.guard.clone(), vec![value.binding()]);
    }

    /// The device must have done all of the step's work.
    pub(crate) fn finish<T>(self, client: &Client, read: impl FnOnce(&mut Trace) -> T) -> T {
        client.watch(None);
        read(&mut self.locked())
    }

    fn locked(&self) -> MutexGuard<'_, Trace> {
        self.trace.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Trace {
    pub(crate) fn refusal(&self) -> Option<Refusal> {
        self.refusal
    }

    fn add(&mut self, work: Work, guard: &Call) {
        let step = match work {
            Work::Read if std::mem::take(&mut self.awaits_guard) => return,
            Work::Read | Work::Sync | Work::Launch { count: CubeCount::Dynamic(_), .. } => {
                self.refusal.get_or_insert(refusals::WAITS);
                return;
            }
            Work::Write { buffer, data } => return self.add_upload(buffer, data),
            // These only choose a pool, or are notes to this trace.
            Work::Call { buffers: [], .. } => return,
            Work::Call { call, buffers } => {
                let is_guard = Arc::ptr_eq(call, guard);
                self.awaits_guard |= is_guard;
                // A library writes only its result, which is new.
                let accesses = buffers
                    .iter()
                    .map(|buffer| Access::of(buffer, self.id_of(buffer), false))
                    .collect();
                Step {
                    action: if is_guard { Action::Guard } else { Action::Call(call.clone()) },
                    accesses,
                }
            }
            Work::Launch { kernel, count: &CubeCount::Static(x, y, z), arguments } => {
                let update = self.next_update.take();
                Step::launch(kernel.clone(), [x, y, z], arguments, update, |buffer| {
                    self.id_of(buffer)
                })
            }
        };
        let (buffers, now) = (&mut self.buffers, self.steps.len());
        self.alive.retain(|(id, memory)| {
            let is_alive = memory.upgrade().is_some();
            if let (false, Some(Buffer::Own { freed, .. })) = (is_alive, buffers.get_mut(id)) {
                *freed = now;
            }
            is_alive
        });
        self.steps.push(step);
    }

    fn add_upload(&mut self, buffer: &BufferBinding, data: &[u8]) {
        let (id, mut hash) = (buffer.memory.id(), DefaultHasher::new());
        data.hash(&mut hash);
        let earlier = self.buffers.insert(id, Buffer::Uploaded(buffer.clone(), hash.finish()));
        if earlier.is_some() || id < self.first_own {
            self.refusal.get_or_insert(refusals::UPLOADS);
        }
    }

    fn add_foreign(&mut self, work: Work) {
        let buffers: Vec<_> = match work {
            Work::Launch { arguments, .. } => {
                // A tensor map may only be read, but then its buffer is an older one.
                let is_plain = |buffer: &&BufferBinding| {
                    let is_own = |resource: &_| matches!(resource, cubecl::server::KernelResource::Buffer(own) if std::ptr::eq(own, *buffer));
                    buffer.memory.id() >= self.first_own || arguments.resources.iter().any(is_own)
                };
                arguments.buffers_written(None).filter(is_plain).collect()
            }
            Work::Write { buffer, .. } => vec![buffer],
            Work::Call { buffers, .. } => {
                buffers.iter().filter(|buffer| buffer.memory.id() >= self.first_own).collect()
            }
            Work::Read | Work::Sync => return,
        };
        self.written_by_others.extend(buffers.iter().map(|buffer| buffer.memory.id()));
    }

    fn id_of(&mut self, buffer: &BufferBinding) -> ManagedMemoryId {
        let id = buffer.memory.id();
        if !self.buffers.contains_key(&id) {
            match id < self.first_own {
                true => _ = self.buffers.insert(id, Buffer::Older(buffer.clone())),
                false => self.add_own(buffer),
            }
        }
        id
    }

    fn add_own(&mut self, buffer: &BufferBinding) {
        let id = buffer.memory.id();
        self.buffers.insert(id, Buffer::Own { size: buffer.size, freed: usize::MAX });
        self.alive.push((id, buffer.memory.downgrade()));
    }
}
