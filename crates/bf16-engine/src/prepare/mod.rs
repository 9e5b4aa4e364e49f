//! From an operation and its operands' layouts to launches on the device.
//!
//! The first time, the operation's launcher runs on stand-ins, and what it does is recorded. After
//! that a launch costs a lookup, its allocations and the driver's call. A launch whose kernels are
//! not yet compiled or tuned waits in a backlog, with all that follow it, so that the kernels of a
//! whole step compile side by side.

mod batches;
mod compile;
mod launchers;
mod layout;
mod patience;
mod recording;

use std::collections::VecDeque;
use std::sync::Arc;

use bf16_kernels::attention::TileCounter;
use bf16_kernels::gemm::Tally;
use cubecl::MemoryAllocationMode;
use cubecl::prelude::Client;
use cubecl::server::Handle;
use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use self::batches::Batches;
use self::compile::Compiler;
use self::launchers::Launcher;
pub(crate) use self::launchers::bare;
use self::layout::Key;
use self::patience::Patience;
use self::recording::{Prepared, Replay, Slots, Words};
use crate::capture::Tracer;
use crate::counts::{Counts, LOG, Notes};
use crate::op::{Op, Role, Stores, Tensor};

/// Bounds the memory of a run whose sizes keep changing.
const MOST_PREPARED: usize = 1 << 14;
/// Bounds the memory of a run that outpaces the compiler.
const LONGEST_BACKLOG: usize = 1 << 14;

pub(crate) type Operands = SmallVec<[(Role, Tensor); 4]>;
pub(crate) type Outputs = SmallVec<[Tensor; 2]>;

/// What kernels count on the device.
pub(crate) struct Tallies {
    /// The elements that a product rounded to fit f16 matrix units.
    pub(crate) on_f16: Tally,
    /// The integers that a half type could not hold.
    pub(crate) integers: Tally,
    pub(crate) tiles: TileCounter,
}

/// The one way from an engine to its device.
pub(crate) struct Queue {
    pub(crate) client: Client,
    pub(crate) counts: Counts,
    pub(crate) patience: Patience,
    /// Whether launches allocate for a long life. Unlike a mode, it leaves other threads' uploads be.
    pub(crate) is_persistent: bool,
    /// The trace that must hear where launches have their words, and the group that those are of.
    pub(crate) traced_update: Option<(Tracer, usize)>,
    pub(crate) tallies: Tallies,
    prepared: HashMap<Key, Arc<Prepared>>,
    compiler: Compiler,
    backlog: VecDeque<Work>,
    batches: Batches,
    /// The warnings that have been logged.
    told: HashSet<&'static str>,
}

#[allow(clippy::large_enum_variant, reason = "nearly all work is a launch")]
enum Work {
    Launch(Launch),
    Allocate(MemoryAllocationMode),
}

struct Launch {
    prepared: Arc<Prepared>,
    /// The operands' buffers and then the new outputs'. They do not count as owners.
    slots: Slots,
    words: Words,
    is_persistent: bool,
    traced_update: Option<Box<(Tracer, usize)>>,
    /// Of a product that must be tuned first.
    untuned: Option<Box<Key>>,
}

impl Queue {
    pub(crate) fn new(client: Client, tally: Tally) -> Self {
        Self {
            compiler: Compiler::new(&client),
            tallies: Tallies {
                on_f16: tally,
                integers: Tally::new(&client),
                tiles: TileCounter::new(&client),
            },
            client,
            counts: Counts::default(),
            patience: Patience::default(),
            is_persistent: false,
            traced_update: None,
            prepared: HashMap::default(),
            backlog: VecDeque::new(),
            batches: Batches::default(),
            told: HashSet::default(),
        }
    }

    /// Queues `op`, and returns its outputs. `words` are its scalars, which no key holds.
    pub(crate) fn launch(
        &mut self,
        op: Op,
        stores: Stores,
        operands: Operands,
        words: &[u32],
    ) -> Result<Outputs, String> {
        let (key, mut owners) = Key::of(op, stores, operands, words.len());
        let prepared = match self.prepared.get(&key) {
            Some(prepared) => prepared.clone(),
            None => self.prepare(&key)?,
        };
        owners.extend(prepared.new_outputs(&self.client));
        let outputs = prepared.outputs(&owners);
        let slots = owners.into_iter().map(|owner| owner.borrowed()).collect();
        let untuned = (!prepared.is_tuned).then(|| Box::new(key));
        let (words, is_persistent) = (words.into(), self.is_persistent);
        let traced_update = self.traced_update.clone().map(Box::new);
        self.push(Work::Launch(Launch {
            prepared,
            slots,
            words,
            is_persistent,
            traced_update,
            untuned,
        }));
        Ok(outputs)
    }

    /// Starts to compile what `op` would launch. If it cannot run, its launch will say so.
    pub(crate) fn compile(&mut self, op: Op, operands: Operands, words: usize) {
        self.prepare(&Key::of(op, Stores::F32, operands, words).0).ok();
    }

    /// Sets how the launches that follow allocate.
    pub(crate) fn allocate_in(&mut self, mode: MemoryAllocationMode) {
        self.push(Work::Allocate(mode));
    }

    /// Submits the whole backlog. Call it before anything else may touch a launch's buffers.
    pub(crate) fn drain(&mut self) {
        while let Some(work) = self.backlog.pop_front() {
            self.submit(work);
        }
    }

    fn push(&mut self, work: Work) {
        let is_ready = |work: &Work| match work {
            Work::Launch(launch) => launch.prepared.is_compiled(),
            Work::Allocate(_) => true,
        };
        if self.backlog.is_empty() && is_ready(&work) {
            return self.submit(work);
        }
        self.backlog.push_back(work);
        while self.backlog.len() > LONGEST_BACKLOG || self.backlog.front().is_some_and(is_ready) {
            let work = self.backlog.pop_front().expect("it is not empty");
            self.submit(work);
        }
    }

    fn submit(&mut self, work: Work) {
        let mut launch = match work {
            Work::Launch(launch) => launch,
            // SAFETY: it only chooses the pool of later allocations.
            Work::Allocate(mode) => return unsafe { self.client.allocation_mode(mode) },
        };
        self.compiler.wait_for(&launch.prepared, &self.patience);
        if let Some(key) = launch.untuned.take() {
            match self.tune(&key, &launch.slots, &launch.words) {
                Ok(tuned) => launch.prepared = tuned,
                Err(cause) => return self.fail("a product", &launch.slots[key.len()..], cause),
            }
        }
        self.count(&launch.prepared.notes);
        let Launch { prepared, slots, words, is_persistent, traced_update, .. } = launch;
        self.batches
            .push(&self.client, Replay::new(prepared, slots, words, is_persistent, traced_update));
    }

    /// Gives memory to `outputs`, which have none, and marks them so that reading them fails.
    pub(crate) fn fail(&self, name: &'static str, outputs: &[Handle], cause: String) {
        outputs.iter().for_each(|output| self.client.allocate(output));
        self.client.fail(name, outputs.iter().cloned().map(Handle::binding).collect(), cause);
    }

    fn prepare(&mut self, key: &Key) -> Result<Arc<Prepared>, String> {
        let prepared =
            tried(|| Prepared::record(&self.client, &self.tallies, key, &mut self.compiler))?;
        if self.prepared.len() == MOST_PREPARED {
            self.prepared.clear();
        }
        let prepared = Arc::new(prepared);
        self.prepared.insert(key.clone(), prepared.clone());
        Ok(prepared)
    }

    /// Tunes a product on its real operands, whose launches have all been submitted.
    fn tune(
        &mut self,
        key: &Key,
        slots: &[Handle],
        words: &[u32],
    ) -> Result<Arc<Prepared>, String> {
        // Another device's engine may find meanwhile that the product's size varies.
        loop {
            if let Some(tuned) = self.prepared.get(key).filter(|prepared| prepared.is_tuned) {
                return Ok(tuned.clone());
            }
            let wait = self
                .patience
                .waiting_for("the tuner, which times kernels for a new product".into());
            tried(|| {
                Launcher::new(&self.client, &self.tallies, key.operands(slots)).tune(&key.op, words)
            })?;
            drop(wait);
            let prepared = self.prepare(key)?;
            self.compiler.wait_for(&prepared, &self.patience);
        }
    }

    fn count(&mut self, notes: &Notes) {
        self.counts.add_notes(notes);
        if notes.repacks > 0 && self.told.insert("repack") {
            log::warn!(
                target: LOG,
                "repack: an operand is copied, as its rows are not contiguous and aligned to 16 bytes"
            );
        }
    }
}

/// The result of `work`, or the message of its panic.
pub fn caught<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        text.or(panic.downcast_ref::<&str>().copied())
            .unwrap_or("a panic with no message")
            .to_owned()
    })
}

/// The same, with the message of its error too.
fn tried<T>(work: impl FnOnce() -> Result<T, bf16_kernels::Error>) -> Result<T, String> {
    caught(work)?.map_err(|error| error.to_string())
}
