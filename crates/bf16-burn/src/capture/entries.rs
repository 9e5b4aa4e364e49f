//! The kinds of step that a recorder has met, and which of them may follow each other.
//!
//! A replay knows the state's tensors only by their order. Two kinds of step may leave different
//! tensors in the same order, so they share a family only once a real step has shown that they do not.

use std::sync::Arc;
use std::thread::ThreadId;

use bf16_engine::{Refusal, Run};
use burn::tensor::FloatDType;

use super::journal::{Journal, OTHER_STEPS};
use super::replay::Recorded;
use super::tensors::Kind;

pub(super) const WARMING_UP: Refusal = "it is warming up";
const ONLY_ACCUMULATES: Refusal = "it accumulates gradients, and steps no optimizer. Choose the steps that do by an Option in the batch";

/// Beyond this many, the one that was used longest ago is forgotten.
const MOST_KINDS: usize = 64;

/// All that the host can tell of a step before it runs.
#[derive(PartialEq)]
pub(super) struct Key<B> {
    pub(super) batch: (B, Vec<Kind>),
    pub(super) scales: Vec<Option<f32>>,
    pub(super) scope: Option<FloatDType>,
    /// Installing again, or reporting a fault, changes what a step launches.
    pub(super) versions: [u64; 2],
    /// Burn keeps running statistics for each thread.
    pub(super) thread: ThreadId,
}

pub(super) struct Entry<B, O> {
    key: Key<B>,
    family: u64,
    pub(super) traced: Option<(Arc<Run>, Arc<Journal>)>,
    pub(super) recorded: Option<Recorded<O>>,
    /// The runs since it was last replayed, and why the latest could not be recorded.
    pub(super) misses: u64,
    pub(super) refusal: Refusal,
    /// Whether it has been replayed since it last lost a recording.
    has_paid: bool,
    /// The fewest and the most parameters that one of its runs has stepped.
    stepped: Option<[usize; 2]>,
}

impl<B, O> Entry<B, O> {
    pub(super) fn note_replay(&mut self) {
        (self.misses, self.has_paid) = (0, true);
    }

    /// A step that has been replayed before is worth tracing again at once.
    pub(super) fn drop_recording(&mut self) {
        if self.recorded.take().is_some() {
            self.refusal = WARMING_UP;
        }
        if std::mem::take(&mut self.has_paid) {
            self.misses = 0;
        }
    }
}

pub(super) struct Entries<B, O> {
    /// The latest is last.
    all: Vec<Entry<B, O>>,
    families: u64,
    /// That of the latest step, if what it has left is known.
    family: Option<u64>,
}

impl<B: PartialEq, O> Entries<B, O> {
    pub(super) fn new() -> Self {
        Self { all: Vec::new(), families: 0, family: None }
    }

    pub(super) fn bring_forward(&mut self, key: Key<B>) {
        let entry = match self.all.iter().rposition(|entry| entry.key == key) {
            Some(place) => self.all.remove(place),
            None => {
                self.families += 1;
                Entry {
                    key,
                    family: self.families,
                    traced: None,
                    recorded: None,
                    misses: 0,
                    refusal: WARMING_UP,
                    has_paid: false,
                    stepped: None,
                }
            }
        };
        self.all.drain(..(self.all.len() + 1).saturating_sub(MOST_KINDS));
        self.all.push(entry);
    }

    pub(super) fn latest(&self) -> Option<&Entry<B, O>> {
        self.all.last()
    }

    /// That of the step under way.
    pub(super) fn current(&mut self) -> &mut Entry<B, O> {
        self.all.last_mut().expect("it was brought forward")
    }

    pub(super) fn recordings(&self) -> impl Iterator<Item = &Recorded<O>> {
        self.all.iter().flat_map(|entry| &entry.recorded)
    }

    /// Whether the step under way follows one of its own family.
    pub(super) fn is_at_home(&self) -> bool {
        self.family == self.latest().map(|entry| entry.family)
    }

    /// Says that a step has run that belongs to no family.
    pub(super) fn leave(&mut self) {
        self.family = None;
    }

    /// Says that the step under way has run after one of another family. `is_alike` tells whether
    /// it found its tensors in their usual places. If not, the other may have changed any of them.
    pub(super) fn arrive(&mut self, is_alike: bool) {
        let own = self.current().family;
        let other = self.family.replace(own);
        for entry in &mut self.all {
            if is_alike && Some(entry.family) == other {
                entry.family = own;
            } else if !is_alike && entry.family == own {
                entry.drop_recording();
            }
        }
    }

    /// Says that the step under way has run at home. Without a recording, nothing is known of what
    /// it does, so it founds a family of its own.
    pub(super) fn stay(&mut self) {
        if self.current().recorded.is_none() {
            self.families += 1;
            (self.current().family, self.family) = (self.families, Some(self.families));
        }
    }

    /// No recording is replayed before one more run has been like its own.
    pub(super) fn doubt(&mut self) {
        self.all.iter_mut().for_each(Entry::drop_recording);
    }

    /// Says that the program has changed the state, and so perhaps what is trained.
    pub(super) fn forget_steps(&mut self) {
        self.all.iter_mut().for_each(|entry| entry.stepped = None);
    }

    /// Notes what the step under way has trained. It is an error if a counter on the host seems to
    /// decide that, as the counter would stand still in a replay.
    pub(super) fn note_steps(&mut self, journal: &Journal) -> Result<(), Refusal> {
        let trains =
            self.all.iter().any(|entry| entry.stepped.is_some_and(|[fewest, _]| fewest > 0));
        let (Some(count), entry) = (journal.stepped(), self.current()) else { return Ok(()) };
        let [fewest, most] = entry.stepped.get_or_insert([count; 2]);
        (*fewest, *most) = (count.min(*fewest), count.max(*most));
        if fewest != most {
            entry.recorded = None;
            return Err(OTHER_STEPS);
        }
        if count > 0 && !trains {
            // Steps that only accumulate have been refused so far.
            self.all.iter_mut().for_each(|entry| entry.misses = 0);
        }
        if journal.accumulates && count == 0 && !trains { Err(ONLY_ACCUMULATES) } else { Ok(()) }
    }
}
