//! What a replay launches: the later of two steps that were alike, with the copies around it.

use std::ops::Range;

use bf16_kernels::copy_buffers;
use cubecl::prelude::{Client, CubeCount};
use cubecl_runtime::client::Recorded;
use foldhash::HashMap;

use super::arena::lay_out;
use super::run::{Constant, Place, Scratch, Work};
use super::step::{Action, Launch, Step};
use super::{Refusal, refusals};

/// Fewer launches than this are issued faster one by one.
const SHORTEST_GRAPH: usize = 3;

pub(crate) struct Program {
    pub(super) steps: Vec<Step<Place>>,
    /// For each step, the places of its seeds' halves, and which of all the halves each is.
    pub(super) seeds: Vec<Vec<(usize, usize)>>,
    pub(crate) draws: usize,
    /// The steps that need nothing from the host but the batch, and the rest.
    pub(super) parts: [Vec<Segment>; 2],
    /// What puts the state back after the first part, unless that updates some in place.
    pub(super) undo: Option<Vec<Step<Place>>>,
    /// The step at which the host decides whether the second part runs.
    pub(super) guard: Option<usize>,
    pub(super) constants: Vec<Constant>,
    /// In the arena: where each scratch buffer starts, where the state's copies do, and its size.
    pub(super) starts: Vec<u64>,
    pub(super) before: HashMap<usize, u64>,
    pub(super) bytes: u64,
}

pub(super) struct Segment {
    pub(super) steps: Range<usize>,
    /// Whether its launches are the same in every replay.
    pub(super) is_graph: bool,
}

impl Program {
    /// `batch` has the bytes of each tensor of the batch. `kept` has those of each buffer of the
    /// state whose old elements are wanted while the step writes the new ones.
    pub(crate) fn new(
        client: &Client,
        [earlier, work]: [&Work; 2],
        batch: &[u64],
        kept: &[(usize, u64)],
    ) -> Result<Self, Refusal> {
        let seeds = seeds(earlier, work)?;
        let kept: Vec<_> = kept.iter().filter(|&&(index, _)| !work.is_in_place[index]).collect();
        if kept.iter().any(|(_, bytes)| !bytes.is_multiple_of(4)) {
            return Err(refusals::OTHER_STATE);
        }
        let of_batch = batch
            .iter()
            .enumerate()
            .map(|(index, &bytes)| ([Place::Batch(index), Place::Scratch(index)], bytes));
        let of_state = |places: [fn(usize) -> Place; 2]| {
            copies(
                client,
                kept.iter().map(|&&(index, bytes)| (places.map(|place| place(index)), bytes)),
            )
        };
        let mut steps =
            [copies(client, of_batch), of_state([Place::State, Place::Before])].concat();
        let seeds = [vec![Vec::new(); steps.len()], seeds].concat();
        steps.extend(work.steps.iter().cloned());

        let mut guards =
            (0..steps.len()).filter(|&index| matches!(steps[index].action, Action::Guard));
        let (guard, None) = (guards.next(), guards.next()) else { return Err(refusals::WAITS) };
        let waits_for_host = |step: &Step<Place>| {
            step.as_launch().is_some_and(|launch| launch.update.is_some())
                || step.accesses.iter().any(|access| matches!(access.place, Place::Output(_)))
        };
        let first_late = steps.iter().position(waits_for_host).unwrap_or(steps.len());
        let split = guard.map_or(first_late, |guard| guard.min(first_late));
        let mut early = steps[..split].iter().flat_map(|step| &step.accesses);
        let updates = early.any(|access| {
            access.is_written
                && matches!(access.place, Place::State(index) if work.is_in_place[index])
        });
        let is_scratch = |guard: usize| matches!(steps[guard].accesses[0].place, Place::Scratch(_));
        if guard.is_some_and(|guard| updates || guard > split || !is_scratch(guard)) {
            return Err(refusals::LATE_GUARD);
        }

        let is_fixed = |index: usize| {
            let (step, is_given) =
                (&steps[index], |place| matches!(place, Place::Batch(_) | Place::Output(_)));
            step.as_launch().is_some_and(|launch| launch.update.is_none())
                && seeds[index].is_empty()
                && !step.accesses.iter().any(|access| is_given(access.place))
        };
        let parts = [0..split, split..steps.len()].map(|part| segments(part, is_fixed));
        // The batch is copied before the first step, even if the step never reads it.
        let scratch = work
            .scratch
            .iter()
            .map(|own| Scratch { size: own.size, life: own.life.start..own.life.end.max(1) });
        let lasting = kept.iter().map(|&&(_, size)| Scratch { size, life: 0..usize::MAX });
        let alignment = client.properties().memory.alignment.max(256);
        let (mut starts, bytes) = lay_out(&Vec::from_iter(scratch.chain(lasting)), alignment);
        let before =
            kept.iter().map(|kept| kept.0).zip(starts.split_off(work.scratch.len())).collect();
        let undo = (!updates).then(|| of_state([Place::Before, Place::State]));
        let (draws, constants) = (work.draws.len(), work.constants.clone());
        Ok(Self { steps, seeds, draws, parts, undo, guard, constants, starts, before, bytes })
    }

    pub(crate) fn can_undo(&self) -> bool {
        self.undo.is_some()
    }
}

/// The places of the seeds in each step. Any other difference between the two runs is a refusal.
fn seeds(earlier: &Work, later: &Work) -> Result<Vec<Vec<(usize, usize)>>, Refusal> {
    let pairs = || earlier.steps.iter().zip(&later.steps);
    let is_alike = |(a, b): (&Step<Place>, &Step<Place>)| match (&a.action, &b.action) {
        (Action::Launch(a), Action::Launch(b)) => {
            (a.kernel.id(), a.count, &a.update) == (b.kernel.id(), b.count, &b.update)
        }
        (a, b) => std::mem::discriminant(a) == std::mem::discriminant(b),
    };
    let lens = |work: &Work| (work.steps.len(), work.draws.len());
    if lens(earlier) != lens(later) || !pairs().all(is_alike) {
        return Err(refusals::OTHER_WORK);
    }
    if earlier.is_in_place != later.is_in_place || pairs().any(|(a, b)| a.accesses != b.accesses) {
        return Err(refusals::OTHER_TENSORS);
    }
    if !earlier.constants().eq(later.constants()) {
        return Err(refusals::OTHER_TENSORS);
    }
    if earlier.constants != later.constants {
        return Err(refusals::OTHER_VALUES);
    }
    let halves = [earlier, later].map(|work| bytemuck::cast_slice::<_, u32>(&work.draws));
    let known: HashMap<_, _> =
        halves[0].iter().zip(halves[1]).enumerate().map(|(index, pair)| (pair, index)).collect();
    let of_launches = |(a, b): (&Launch, &Launch)| {
        let is_update = |place: usize| {
            b.update.iter().flat_map(|update| &update.places).any(|own| own.0 == place)
        };
        let changed = a
            .words()
            .iter()
            .zip(b.words())
            .enumerate()
            .filter(|&(place, (a, b))| a != b && !is_update(place));
        let seeds = changed.map(|(place, pair)| Some((place, *known.get(&pair)?)));
        seeds
            .collect::<Option<_>>()
            .filter(|_| a.words().len() == b.words().len())
            .ok_or(refusals::OTHER_VALUES)
    };
    pairs()
        .map(|(a, b)| a.as_launch().zip(b.as_launch()).map_or(Ok(Vec::new()), of_launches))
        .collect()
}

/// The launches that copy so many bytes from the first place of each pair to the second.
fn copies(client: &Client, pairs: impl Iterator<Item = ([Place; 2], u64)>) -> Vec<Step<Place>> {
    let mut places = HashMap::default();
    let mut stand_in = |place, bytes| {
        let handle = client.unallocated(bytes);
        places.insert(handle.memory.descriptor().id, place);
        handle
    };
    let pairs = pairs.filter(|&(_, bytes)| bytes > 0);
    let pairs: Vec<_> =
        pairs.map(|(pair, bytes)| (pair.map(|place| stand_in(place, bytes)), bytes)).collect();
    // SAFETY: every place has the bytes that it is given with.
    let ((), recorded) = client.record(|client| unsafe { copy_buffers(client, &pairs) });
    let step = |recorded| {
        let Recorded::Launch(kernel, CubeCount::Static(x, y, z), arguments) = recorded else {
            unreachable!("a copy only launches")
        };
        Step::launch(kernel.into(), [x, y, z], &arguments, None, |buffer| {
            places[&buffer.memory.id()]
        })
    };
    recorded.into_iter().map(step).collect()
}

fn segments(steps: Range<usize>, is_fixed: impl Fn(usize) -> bool) -> Vec<Segment> {
    let all = Vec::from_iter(steps);
    let segment = |run: &[usize]| Segment {
        steps: run[0]..run[0] + run.len(),
        is_graph: is_fixed(run[0]) && run.len() >= SHORTEST_GRAPH,
    };
    all.chunk_by(|&a, &b| is_fixed(a) == is_fixed(b)).map(segment).collect()
}
