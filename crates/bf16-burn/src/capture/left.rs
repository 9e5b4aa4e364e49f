//! What a real step leaves: the tensors that it made and that still exist, and its journal.

use std::sync::Arc;

use bf16_engine::{Id, Latest, Refusal};
use burn::backend::DispatchDevice;
use burn_fusion::engine::{Listed, replace_list};

use super::journal::Journal;
use crate::installed::Installed;

const OTHER_DEVICE: Refusal = "it uses another device too";
const KEEPS_MORE: Refusal = "it keeps more tensors with each run";
const LAG_ENDED: Refusal = "its running statistics were read or updated between steps";

#[derive(Clone)]
struct Held {
    tensor: Listed,
    /// How many the step left.
    clones: usize,
    /// Whether its holders may not be those that a run of like steps would have left.
    is_doubted: bool,
}

impl Held {
    fn counted(tensor: &Listed, is_doubted: bool) -> Self {
        Self { tensor: tensor.clone(), clones: tensor.clones(), is_doubted }
    }

    fn id(&self) -> Id {
        self.tensor.id.value()
    }

    fn exists(&self) -> bool {
        self.tensor.clones() > 0
    }

    fn is_undisturbed(&self) -> bool {
        self.tensor.clones() == self.clones
    }
}

pub(super) struct Left {
    state: Vec<Held>,
    /// Those that the step before left and this one has kept, each with its place in the state.
    former: Vec<(usize, Held)>,
    /// How many tensors it made, and which of them are the state.
    pub(super) outline: (usize, Vec<usize>),
    pub(super) journal: Arc<Journal>,
    pub(super) refusal: Option<Refusal>,
}

/// Notes what this thread does, while it lives.
pub(super) struct Watch;

impl Watch {
    pub(super) fn start(journal: Journal) -> Self {
        Journal::replace(Some(journal));
        replace_list(Some(Vec::new()));
        Self
    }

    /// Runs `work`, whose tensors are no part of the state.
    pub(super) fn unlisted<T>(work: impl FnOnce() -> T) -> T {
        let (list, result) = (replace_list(None), work());
        replace_list(list);
        result
    }

    /// `before` is what the step before left.
    pub(super) fn finish(self, installed: &Installed, before: Option<&Left>) -> Left {
        crate::patterns::compute_own(&DispatchDevice::Cube(installed.device.clone()));
        let (made, journal) =
            (replace_list(None).unwrap_or_default(), Journal::replace(None).unwrap_or_default());
        let survivors = Vec::from_iter((0..made.len()).filter(|&index| made[index].clones() > 0));
        let kept = before
            .iter()
            .flat_map(|before| before.state.iter().enumerate())
            .filter(|(_, held)| held.exists());
        let former: Vec<_> = kept
            .map(|(place, held)| (place, Held::counted(&held.tensor, held.is_doubted)))
            .collect();
        // What only an earlier run made, as a parameter is made at its first use, may stay.
        let keeps_more = |before: &Left| {
            let dropped = before.former.iter().filter(|(_, held)| !held.exists()).count();
            dropped < before.former.len().min(former.len())
        };
        let refusals = [
            journal.refusal(),
            made.iter()
                .any(|tensor| tensor.device != installed.state.queue.device_id())
                .then_some(OTHER_DEVICE),
            before.is_some_and(keeps_more).then_some(KEEPS_MORE),
        ];
        Left {
            state: survivors.iter().map(|&index| Held::counted(&made[index], false)).collect(),
            former,
            outline: (made.len(), survivors),
            journal: Arc::new(journal),
            refusal: refusals.into_iter().flatten().next(),
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        Journal::replace(None);
        replace_list(None);
    }
}

impl Left {
    pub(super) fn state(&self) -> Vec<Id> {
        self.state.iter().map(Held::id).collect()
    }

    /// The places of the tensors that the step before left, and this one has kept.
    pub(super) fn lagging(&self) -> Vec<usize> {
        self.former.iter().map(|(place, _)| *place).collect()
    }

    /// Whether the program has neither cloned nor dropped any of the state since.
    pub(super) fn is_undisturbed(&self) -> bool {
        self.state.iter().all(Held::is_undisturbed)
    }

    /// Notes what the program has cloned, as a real step starts. Former tensors that it has are no
    /// longer the step's to drop.
    pub(super) fn note_clones(&mut self) {
        self.former.retain(|(_, held)| held.is_undisturbed());
        self.state.iter_mut().for_each(|held| held.is_doubted = !held.is_undisturbed());
    }

    /// Says that the step before was of another kind, so what it left may be anything.
    pub(super) fn doubt_former(&mut self) {
        self.former.iter_mut().for_each(|(_, held)| held.is_doubted = true);
    }

    /// `lagging` are those of the recorded step. A running average that has been read has given up
    /// its former value, and only a real step gives it a new one.
    pub(super) fn latest(&self, is_trusted: bool, lagging: &[usize]) -> Result<Latest, Refusal> {
        let is_due = |(place, held): &&(usize, Held)| {
            lagging.contains(place) && held.is_undisturbed() && !held.is_doubted
        };
        let former = Vec::from_iter(
            self.former.iter().filter(is_due).map(|(place, held)| (*place, held.id())),
        );
        if former.len() < lagging.len() {
            return Err(LAG_ENDED);
        }
        let is_cloned =
            |&place: &usize| self.state[place].tensor.clones() > self.state[place].clones;
        let cloned = (0..self.state.len()).filter(is_cloned).collect();
        Ok(Latest { state: self.state(), cloned, former, is_trusted })
    }
}
