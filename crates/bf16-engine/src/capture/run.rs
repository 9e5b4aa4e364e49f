//! A traced step, in which each buffer is named by its part, so that it holds for any buffers.

use cubecl::server::BufferBinding;
use cubecl_runtime::memory_management::ManagedMemoryId;
use foldhash::HashMap;

use super::step::Step;
use super::trace::{Buffer, Trace};
use super::{Refusal, refusals};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Place {
    /// A buffer that the step makes and frees.
    Scratch(usize),
    /// A buffer of the state that the step leaves.
    State(usize),
    /// What that held before the step, unless it is updated in place.
    Before(usize),
    /// A buffer that is the same in every step.
    Constant(usize),
    /// The caller's tensor, which is copied to the scratch buffer of the same number.
    Batch(usize),
    Output(usize),
}

/// The buffers that cross a step's start and its end.
pub(crate) struct Ends {
    pub(crate) batch: Vec<ManagedMemoryId>,
    /// Of the state, before the step and after it.
    pub(crate) state: Vec<[ManagedMemoryId; 2]>,
    pub(crate) outputs: Vec<ManagedMemoryId>,
}

/// The bytes of a scratch buffer, and the steps from its first use until it was freed.
pub(super) struct Scratch {
    pub(super) size: u64,
    pub(super) life: std::ops::Range<usize>,
}

#[derive(Clone)]
pub(super) struct Constant {
    pub(super) memory: BufferBinding,
    /// An upload is made again in each step, and known by its bytes.
    hash: Option<u64>,
}

impl PartialEq for Constant {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash
            && (self.hash.is_some() || self.memory.memory.id() == other.memory.memory.id())
    }
}

pub(crate) struct Work {
    pub(super) steps: Vec<Step<Place>>,
    pub(super) scratch: Vec<Scratch>,
    pub(super) constants: Vec<Constant>,
    /// For each buffer of the state.
    pub(super) is_in_place: Vec<bool>,
    pub(super) draws: Vec<u64>,
}

impl Work {
    pub(crate) fn of(trace: &mut Trace, ends: &Ends) -> Result<Self, Refusal> {
        trace.refusal().map_or(Ok(()), Err)?;
        let mut work = Self {
            steps: Vec::new(),
            scratch: Vec::new(),
            constants: Vec::new(),
            is_in_place: ends.state.iter().map(|[before, after]| before == after).collect(),
            draws: std::mem::take(&mut trace.draws),
        };
        let mut places = named_ends(trace, ends)?;
        for &id in &ends.batch {
            places.insert(id, work.add(&trace.buffers[&id], 0));
        }
        for (index, step) in std::mem::take(&mut trace.steps).into_iter().enumerate() {
            let is_upload = |id| matches!(trace.buffers[id], Buffer::Uploaded(..));
            if step.accesses.iter().any(|access| access.is_written && is_upload(&access.place)) {
                return Err(refusals::UPLOADS);
            }
            let step = step.with_places(|id| {
                *places.entry(id).or_insert_with(|| work.add(&trace.buffers[&id], index))
            });
            work.steps.push(step);
        }
        // All threads share the flags, which are older and stay where they are.
        let is_shared = |id, place: &Place| {
            matches!((place, trace.buffers.get(id)), (Place::Constant(_), Some(Buffer::Older(_))))
        };
        match places
            .iter()
            .any(|(id, place)| trace.written_by_others.contains(id) && !is_shared(id, place))
        {
            true => Err(refusals::OTHER_THREAD),
            false => Ok(work),
        }
    }

    fn add(&mut self, buffer: &Buffer, first_use: usize) -> Place {
        let (memory, hash) = match *buffer {
            Buffer::Own { size, freed } => {
                self.scratch.push(Scratch { size, life: first_use..freed });
                return Place::Scratch(self.scratch.len() - 1);
            }
            Buffer::Older(ref memory) => (memory.clone(), None),
            Buffer::Uploaded(ref memory, hash) => (memory.clone(), Some(hash)),
        };
        self.constants.push(Constant { memory, hash });
        Place::Constant(self.constants.len() - 1)
    }

    /// The older buffers that it reads, other than its state.
    pub(crate) fn constants(&self) -> impl Iterator<Item = ManagedMemoryId> {
        self.constants
            .iter()
            .filter(|constant| constant.hash.is_none())
            .map(|constant| constant.memory.memory.id())
    }

    /// Whether the step reads what buffer `index` of its state held, or might.
    pub(crate) fn reads_state(&self) -> Vec<bool> {
        let mut is_read = self.is_in_place.clone();
        for access in self.steps.iter().flat_map(|step| &step.accesses) {
            if let Place::Before(index) = access.place {
                is_read[index] = true;
            }
        }
        is_read
    }

    /// For each buffer of the state, whether the launch that writes it reads what it held.
    pub(crate) fn carries_state(&self) -> Vec<bool> {
        let mut is_carried = self.is_in_place.clone();
        for step in &self.steps {
            for access in step.accesses.iter().filter(|access| access.is_written) {
                if let Place::State(index) = access.place {
                    is_carried[index] |=
                        step.accesses.iter().any(|own| own.place == Place::Before(index));
                }
            }
        }
        is_carried
    }
}

fn named_ends(trace: &Trace, ends: &Ends) -> Result<HashMap<ManagedMemoryId, Place>, Refusal> {
    let mut places = HashMap::default();
    for (index, &[before, after]) in ends.state.iter().enumerate() {
        match trace.buffers.get(&after) {
            _ if before == after => {}
            _ if trace.written_by_others.contains(&after) => return Err(refusals::OTHER_THREAD),
            Some(Buffer::Own { .. }) if !ends.batch.contains(&after) => {
                _ = places.insert(before, Place::Before(index))
            }
            Some(Buffer::Uploaded(..)) => return Err(refusals::UPLOADS),
            _ => return Err(refusals::OTHER_STATE),
        }
        places.insert(after, Place::State(index));
    }
    places.extend(ends.outputs.iter().enumerate().map(|(index, &id)| (id, Place::Output(index))));
    Ok(places)
}
