//! What a real step leaves: the tensors that it made and that still exist, and its journal.

use std::sync::Arc;

use bf16_engine::{Id, Latest, Refusal};
use burn::backend::DispatchDevice;
use burn_fusion::engine::{Listed, replace_list};

use super::journal::Journal;
use crate::installed::Installed;

const OTHER_DEVICE: Refusal = "it uses another device too";
const KEEPS_MORE: Refusal = "it keeps more tensors with each run";

/// A tensor, and how many clones of it the step left.
#[derive(Clone)]
struct Held(Listed, usize);

impl Held {
    fn id(&self) -> Id {
        self.0.id.value()
    }

    fn exists(&self) -> bool {
        self.0.clones() > 0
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
        let counted = |tensor: &Listed| Held(tensor.clone(), tensor.clones());
        let kept = before
            .iter()
            .flat_map(|before| before.state.iter().enumerate())
            .filter(|(_, held)| held.exists());
        let former: Vec<_> = kept.map(|(place, held)| (place, counted(&held.0))).collect();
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
            state: survivors.iter().map(|&index| counted(&made[index])).collect(),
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

    /// The same, each with the clones that the step has left of it.
    pub(super) fn holders_of_lagging(&self) -> Vec<(usize, usize)> {
        self.former.iter().map(|(place, Held(_, clones))| (*place, *clones)).collect()
    }

    /// Whether the program has neither cloned nor dropped any of the state since.
    pub(super) fn is_undisturbed(&self) -> bool {
        self.state.iter().all(|Held(tensor, clones)| tensor.clones() == *clones)
    }

    /// Leaves the former tensors that the program has cloned to it. They are no longer the step's to drop.
    pub(super) fn forget_cloned(&mut self) {
        self.former.retain(|(_, Held(tensor, clones))| tensor.clones() == *clones);
    }

    /// `usual` are the holders of the lagging tensors after a recorded step. This one may have
    /// counted a clone of the program's among them.
    pub(super) fn latest(&self, is_trusted: bool, usual: &[(usize, usize)]) -> Latest {
        let former = self.former.iter().filter(|(_, held)| held.exists());
        let of_state = self.state.iter().enumerate().filter(|(_, held)| held.0.clones() > held.1);
        let of_former = former.clone().filter(|(place, held)| {
            usual.iter().any(|&(own, clones)| own == *place && held.0.clones() > clones)
        });
        Latest {
            state: self.state(),
            cloned: of_state.map(|own| own.0).chain(of_former.map(|own| own.0)).collect(),
            former: former.map(|(place, held)| (*place, held.id())).collect(),
            is_trusted,
        }
    }
}
