//! What a step does on the host that a replay must do too: it steps schedulers, counts the
//! optimizer's steps and those of a loss scaler.

#![cfg_attr(not(feature = "fusion"), allow(dead_code, reason = "nothing is recorded"))]

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use bf16_engine::Refusal;
use bf16_kernels::optimizer::{Rule, Step};
use burn::optim::lr_scheduler::module_lr_scheduler::ModuleLrScheduler;
use burn_optim::overrides::{RateObserver, RemoteScheduler};

use crate::optim::RemoteScaler;

const READS_RATE: Refusal =
    "it takes a scheduler's rate as a number. Pass it only to the optimizer";
const UNUSED_RATE: Refusal = "it steps a scheduler whose rate no optimizer takes in that step";
const OTHER_RATE: Refusal =
    "its rate changes, and is a plain number. Take it from a ModuleLrScheduler, inside the step";
pub(super) const OTHER_STEPS: Refusal = "it steps other parameters, schedulers or loss scalers in some runs. Choose them by an Option in the batch";

thread_local! {
    static OPEN: RefCell<Option<Journal>> = const { RefCell::new(None) };
}

#[derive(Default)]
pub(super) struct Journal {
    /// In the order of their steps, each of which has a ticket.
    schedulers: Vec<RemoteScheduler>,
    tickets: Vec<u64>,
    /// Each step of a parameter: its count, and its group.
    updates: Vec<(Weak<AtomicU64>, usize)>,
    groups: Vec<Group>,
    /// Each with the scale that the step has used.
    scalers: Vec<(RemoteScaler, f32)>,
    /// The scaler that decides whether the step goes on.
    guard: Option<RemoteScaler>,
    pub(super) accumulates: bool,
    /// How many running averages its batch norms have updated.
    pub(super) averages: usize,
    refusal: Option<Refusal>,
    /// Where the next parameter's rate comes from.
    next_rate: Option<(usize, usize)>,
    /// Whether a replay is doing the step's work, and has found its gradients finite.
    is_dry: bool,
}

/// Parameters whose steps take the same numbers.
#[derive(Clone, Copy, PartialEq)]
struct Group {
    rule: Rule,
    penalty: f32,
    limit: f32,
    /// Which step of a scheduler gives the rate, and for which of its groups.
    scheduled: Option<(usize, usize)>,
    /// As they were in this step.
    rate: f32,
    time: u64,
}

impl Group {
    fn words(&self) -> [u32; 12] {
        let Self { rule, rate, time, penalty, limit, .. } = *self;
        Step { rule, rate, time, penalty, clip: None }.words(limit)
    }
}

/// Whether this thread is in the closure of a captured step.
pub(crate) fn is_capturing() -> bool {
    OPEN.with_borrow(Option::is_some)
}

fn note<T>(write: impl FnOnce(&mut Journal) -> T) -> Option<T> {
    OPEN.with_borrow_mut(|journal| journal.as_mut().map(write))
}

/// Says that the step does something that no replay can.
pub(crate) fn refuse(refusal: Refusal) {
    note(|journal| *journal.refusal.get_or_insert(refusal));
}

/// Returns the group of the parameter whose `count` has just reached that of `step`.
pub(crate) fn note_update(step: &Step, limit: f32, count: &Arc<AtomicU64>) -> usize {
    let Step { rule, rate, time, penalty, .. } = *step;
    let group = note(|journal| {
        let own = Group { rule, penalty, limit, scheduled: journal.next_rate.take(), rate, time };
        let group = journal.groups.iter().position(|group| *group == own).unwrap_or_else(|| {
            journal.groups.push(own);
            journal.groups.len() - 1
        });
        journal.updates.push((Arc::downgrade(count), group));
        group
    });
    group.unwrap_or(0)
}

/// Says that a batch norm has updated its mean and its variance.
pub(crate) fn note_statistics() {
    note(|journal| journal.averages += 2);
}

pub(crate) fn note_scale(scaler: impl FnOnce() -> RemoteScaler, scale: f32) {
    note(|journal| journal.scalers.push((scaler(), scale)));
}

/// Says that `scaler` is about to decide. In a captured step it returns whether a replay already
/// has, in favour.
pub(crate) fn note_guard(scaler: impl FnOnce() -> RemoteScaler) -> Option<bool> {
    note(|journal| {
        journal.guard = Some(scaler());
        journal.is_dry
    })
}

pub(crate) struct Rates;

impl RateObserver for Rates {
    fn stepped(&self, scheduler: &ModuleLrScheduler) -> Option<u64> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        note(|journal| {
            let ticket = NEXT.fetch_add(1, Ordering::Relaxed);
            journal.schedulers.push(scheduler.remote());
            journal.tickets.push(ticket);
            ticket
        })
    }

    fn read(&self, _: u64) {
        refuse(READS_RATE);
    }

    fn applied(&self, source: Option<(u64, usize)>) {
        note(|journal| {
            let own = |(ticket, group)| Some((journal.tickets.binary_search(&ticket).ok()?, group));
            journal.next_rate = source.and_then(own);
        });
    }

    fn accumulated(&self) {
        note(|journal| journal.accumulates = true);
    }
}

impl Journal {
    pub(super) fn dry() -> Self {
        Self { is_dry: true, ..Self::default() }
    }

    /// Makes `journal` this thread's, and returns the one that it had.
    pub(super) fn replace(journal: Option<Self>) -> Option<Self> {
        OPEN.replace(journal)
    }

    pub(super) fn refusal(&self) -> Option<Refusal> {
        let is_used = |step| {
            self.groups.iter().any(|group| group.scheduled.is_some_and(|(own, _)| own == step))
        };
        self.refusal.or((!(0..self.schedulers.len()).all(is_used)).then_some(UNUSED_RATE))
    }

    /// Whether `other` steps the same things in the same way, at whatever rates.
    pub(super) fn has_the_steps_of(&self, other: &Self) -> bool {
        let timeless = |group: &Group| Group { rate: 0.0, time: 0, ..*group };
        let is_same =
            |(a, b): (&(Weak<_>, usize), &(Weak<_>, usize))| a.0.ptr_eq(&b.0) && a.1 == b.1;
        (&self.schedulers, &self.scalers, &self.guard)
            == (&other.schedulers, &other.scalers, &other.guard)
            && self.groups.iter().map(timeless).eq(other.groups.iter().map(timeless))
            && self.updates.len() == other.updates.len()
            && self.updates.iter().zip(&other.updates).all(is_same)
    }

    /// Why this step could not stand for the next ones, given the one before.
    pub(super) fn objection(&self, earlier: &Self) -> Option<Refusal> {
        let changes = |(a, b): (&Group, &Group)| a.scheduled.is_none() && a.rate != b.rate;
        match self.has_the_steps_of(earlier) {
            true => self.groups.iter().zip(&earlier.groups).any(changes).then_some(OTHER_RATE),
            false => Some(OTHER_STEPS),
        }
    }

    /// How many parameters it has stepped, unless it has stopped early or in a way that no replay can.
    pub(super) fn stepped(&self) -> Option<usize> {
        self.refusal.is_none().then_some(self.updates.len())
    }

    pub(super) fn has_plain_rate(&self) -> bool {
        self.groups.iter().any(|group| group.scheduled.is_none())
    }

    /// The scale that each of its scalers has now.
    pub(super) fn scales(&self) -> Vec<Option<f32>> {
        self.scalers.iter().map(|(scaler, _)| scaler.scale()).collect()
    }

    /// Whether all that it steps is as a replay needs it. `latest` is the journal of the latest real step.
    pub(super) fn still_holds(&self, latest: &Self) -> bool {
        // A count that has a second holder is also that of the optimizer's clone.
        let is_own = |(a, b): (&(Weak<AtomicU64>, usize), &(Weak<_>, usize))| {
            a.0.ptr_eq(&b.0) && a.0.strong_count() == 1
        };
        // Other steps may have advanced some of a group, whose launch takes one count.
        let mut times = vec![None; self.groups.len()];
        let keeps_time = |(count, group): &(Weak<AtomicU64>, usize)| {
            let time = count.upgrade().map(|count| count.load(Ordering::Relaxed));
            *times[*group].get_or_insert(time) == time
        };
        self.schedulers.iter().all(RemoteScheduler::is_alive)
            && self.scalers.iter().all(|(scaler, scale)| scaler.scale() == Some(*scale))
            && self.updates.len() == latest.updates.len()
            && self.updates.iter().zip(&latest.updates).all(is_own)
            && self.updates.iter().all(keeps_time)
    }

    /// The optimizer's words for each group, as this step had them.
    pub(super) fn words(&self) -> Vec<[u32; 12]> {
        self.groups.iter().map(Group::words).collect()
    }

    /// Does on the host what the step did, and returns the optimizer's new words.
    pub(super) fn repeat(&self) -> Vec<[u32; 12]> {
        const HOLDS: &str = "the caller has checked that it lives";
        self.guard.iter().for_each(RemoteScaler::count_good_step);
        let rates: Vec<_> =
            self.schedulers.iter().map(|scheduler| scheduler.step().expect(HOLDS)).collect();
        let mut groups = self.groups.clone();
        for (count, group) in &self.updates {
            groups[*group].time = count.upgrade().expect(HOLDS).fetch_add(1, Ordering::Relaxed) + 1;
        }
        let words = |group: &Group| {
            let rate = group.scheduled.map_or(group.rate, |(step, own)| rates[step][own] as f32);
            Group { rate, ..*group }.words()
        };
        groups.iter().map(words).collect()
    }
}
