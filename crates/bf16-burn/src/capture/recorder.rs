//! Replays a step if it can. Otherwise it runs the closure, and records once two runs are alike.

use std::sync::{Arc, Mutex};

use bf16_engine::{Arena, Recording, Refusal, Run};
use burn::backend::{DispatchTensor, TensorMetadata};
use burn::tensor::FloatDType;
use smallvec::smallvec;

use super::journal::{self, Journal, is_capturing};
use super::left::{Left, Watch};
use super::replay::{Recorded, locked};
use super::tensors::Kind;
use crate::autodiff::{is_tracked, raw};
use crate::installed::Installed;
use crate::launch::submit;
use crate::precision::current_scope;
use crate::types::{element, spec};

const WARMING_UP: Refusal = "it is warming up";
const NESTED: Refusal = "one captured step runs inside another";
const OTHER_DEVICE: Refusal =
    "a tensor of its batch or output is on another device, quantized or f64";
const BATCH_GRADIENT: Refusal = "its batch requires a gradient";
const KEEPS_BATCH: Refusal = "it keeps a tensor of its batch";
const IN_USE: Refusal = "a tensor that it updates was cloned or replaced";
const NO_UNDO: Refusal = "its rate is a plain number, and it updates other tensors in place. Take the rate from a ModuleLrScheduler";

/// Beyond this many, the one that was used longest ago is forgotten.
const MOST_KINDS: usize = 64;
/// A step that has not been replayed in this many runs is traced only three times in every [`RETRY`].
const PATIENCE: u64 = 8;
const RETRY: u64 = 256;

/// Some tensors, and how a value is made from them.
pub(super) type Parts<Form> = (Form, Vec<DispatchTensor>);

/// `B` and `O` are the forms of the batch and of the output.
pub(super) struct Recorder<B, O> {
    /// Whether it serves Burn's `capture`, whose caller answers for the buffers.
    is_trusted: bool,
    arena: Arena,
    left: Option<Left>,
    /// The latest is last.
    entries: Vec<Entry<B, O>>,
}

/// All that the host can tell of a step before it runs.
#[derive(PartialEq)]
struct Key<B> {
    batch: (B, Vec<Kind>),
    scales: Vec<Option<f32>>,
    scope: Option<FloatDType>,
    /// Installing again, or reporting a fault, changes what a step launches.
    versions: [u64; 2],
}

struct Entry<B, O> {
    key: Key<B>,
    traced: Option<(Arc<Run>, Arc<Journal>)>,
    recorded: Option<Recorded<O>>,
    /// The runs since it was last replayed, and why the latest could not be recorded.
    misses: u64,
    refusal: Refusal,
}

impl<B: PartialEq, O: Clone> Recorder<B, O> {
    pub(super) fn new(is_trusted: bool) -> Self {
        Self { is_trusted, arena: Arena::default(), left: None, entries: Vec::new() }
    }

    /// No recording is replayed before one more run has been like its own.
    pub(super) fn doubt(&mut self) {
        for entry in &mut self.entries {
            entry.recorded = None;
            entry.refusal = WARMING_UP;
        }
    }

    /// Why the latest step has no recording.
    pub(super) fn refusal(&self) -> Option<Refusal> {
        self.entries
            .last()
            .map_or(Some(NESTED), |entry| entry.recorded.is_none().then_some(entry.refusal))
    }

    /// The step's output, and why `run` was called for it, if it was.
    pub(super) fn step(
        &mut self,
        installed: &Arc<Installed>,
        (form, batch): Parts<B>,
        mut run: impl FnMut(Vec<DispatchTensor>) -> Parts<O>,
    ) -> (Parts<O>, Option<Refusal>) {
        let unfit = match () {
            _ if is_capturing() => Some(NESTED),
            _ if !batch.iter().all(|tensor| fits(installed, tensor)) => Some(OTHER_DEVICE),
            _ => batch.iter().any(is_tracked).then_some(BATCH_GRADIENT),
        };
        if let Some(refusal) = unfit {
            journal::refuse(refusal);
            self.left = None;
            return (run(batch), unfit);
        }
        crate::patterns::compute_all(&burn::backend::DispatchDevice::Cube(
            installed.device.clone(),
        ));
        self.bring_forward(installed, (form, batch.iter().map(Kind::of).collect()));
        let entry = self.entries.last_mut().expect("it was brought forward");
        let mut refusal = entry.refusal;
        if let (Some(recorded), Some(left)) = (&entry.recorded, &mut self.left) {
            let replayed = match self.is_trusted && recorded.journal.has_plain_rate() {
                true => recorded.replay_beside(installed, left, || run(Vec::new())),
                false => recorded
                    .replay(installed, left, self.is_trusted, &batch)
                    .map(|output| (output, None)),
            };
            match replayed {
                Ok(outcome) => {
                    entry.misses = 0;
                    return outcome;
                }
                Err(why) if Recording::is_spent_by(why) => {
                    (entry.recorded, entry.traced, refusal) = (None, None, why)
                }
                Err(why) => refusal = why,
            }
        }
        (self.run(installed, batch, run), Some(refusal))
    }

    fn bring_forward(&mut self, installed: &Installed, batch: (B, Vec<Kind>)) {
        let key = Key {
            batch,
            scales: self.left.as_ref().map_or(Vec::new(), |left| left.journal.scales()),
            scope: current_scope(),
            versions: [installed.serial, installed.state.faults.version()],
        };
        let entry = match self.entries.iter().rposition(|entry| entry.key == key) {
            Some(place) => self.entries.remove(place),
            None => Entry { key, traced: None, recorded: None, misses: 0, refusal: WARMING_UP },
        };
        self.entries.drain(..(self.entries.len() + 1).saturating_sub(MOST_KINDS));
        self.entries.push(entry);
    }

    /// A real step, which is traced if that may lead to a recording.
    fn run(
        &mut self,
        installed: &Arc<Installed>,
        batch: Vec<DispatchTensor>,
        run: impl FnOnce(Vec<DispatchTensor>) -> Parts<O>,
    ) -> Parts<O> {
        let (queue, mut before) = (&installed.state.queue, self.left.take());
        let entry = self.entries.last_mut().expect("it was brought forward");
        entry.misses += 1;
        before.iter_mut().for_each(Left::forget_cloned);
        let is_due = entry.misses <= PATIENCE || entry.misses % RETRY < 3;
        let traced_from = before.as_ref().filter(|_| is_due).map(|before| {
            (self.is_trusted || before.is_undisturbed()).then(|| before.state()).ok_or(IN_USE)
        });
        let batch = match traced_from {
            Some(Ok(_)) => batch.into_iter().map(plain_copy).collect(),
            _ => batch,
        };
        let ids = |tensors: &[DispatchTensor]| {
            Vec::from_iter(tensors.iter().map(|tensor| raw(tensor.clone()).id.value()))
        };
        let of_batch = ids(&batch);
        let trace = traced_from.map(|state| {
            let (state, batch) = (state?, of_batch.clone());
            queue.ask(move |engine| engine.start_trace(&state, &batch)).map(|()| Trace(installed))
        });

        let watch = Watch::start(Journal::default());
        let (form, outputs) = run(batch);
        let are_ours = outputs.iter().all(|tensor| fits(installed, tensor));
        let outputs = if are_ours {
            Watch::unlisted(|| outputs.into_iter().map(plain_copy).collect())
        } else {
            outputs
        };
        let left = watch.finish(installed, before.as_ref());

        let outcome = trace.map(|trace| {
            let _trace = trace?;
            left.refusal.or((!are_ours).then_some(OTHER_DEVICE)).map_or(Ok(()), Err)?;
            let (state, lagging, outputs) = (left.state(), left.lagging(), ids(&outputs));
            queue.ask(move |engine| match of_batch.iter().any(|&id| engine.contains(id)) {
                true => Err(KEEPS_BATCH),
                false => engine.finish_trace(&state, lagging, &outputs),
            })
        });
        let kinds = (form.clone(), outputs.iter().map(Kind::of).collect());
        if let Some(Err(refusal)) = outcome.map(|run| self.compare(installed, run?, &left, kinds)) {
            log::debug!(target: "bf16_burn::counters", "capture: a run is not recorded: {refusal}");
            self.entries.last_mut().expect("it was brought forward").refusal = refusal;
        }
        let state = left.state();
        queue.tell(move |engine| engine.end_step(&state));
        for recorded in self.entries.iter().flat_map(|entry| &entry.recorded) {
            let (recording, state) = (recorded.recording.clone(), left.state());
            queue.tell(move |engine| engine.follow(&mut locked(&recording), &state));
        }
        self.left = Some(left);
        (form, outputs)
    }

    /// Records `run` if it is like the one that was traced before it.
    fn compare(
        &mut self,
        installed: &Installed,
        run: Run,
        left: &Left,
        output: (O, Vec<Kind>),
    ) -> Result<(), Refusal> {
        let (entry, arena) =
            (self.entries.last_mut().expect("it was brought forward"), self.arena.clone());
        let (run, journal) = (Arc::new(run), left.journal.clone());
        let (earlier, its_journal) =
            entry.traced.replace((run.clone(), journal.clone())).ok_or(WARMING_UP)?;
        journal.objection(&its_journal).map_or(Ok(()), Err)?;
        let recording =
            installed.state.queue.ask(move |engine| engine.record(&earlier, run, arena))?;
        if self.is_trusted && journal.has_plain_rate() && !recording.can_undo() {
            return Err(NO_UNDO);
        }
        let (recording, outline) = (Arc::new(Mutex::new(recording)), left.outline.clone());
        let holders = left.holders_of_lagging();
        entry.recorded = Some(Recorded { recording, journal, outline, holders, output });
        Ok(())
    }
}

/// Ends the engine's trace however the step ends.
struct Trace<'a>(&'a Installed);

impl Drop for Trace<'_> {
    fn drop(&mut self) {
        self.0.state.queue.ask(|engine| engine.cancel_trace());
    }
}

fn fits(installed: &Installed, tensor: &DispatchTensor) -> bool {
    element(tensor.dtype()).is_some()
        && Installed::on(&tensor.device()).is_some_and(|own| own.device == installed.device)
}

/// It has no gradient, and shares nothing with `tensor`.
fn plain_copy(tensor: DispatchTensor) -> DispatchTensor {
    let (kind, tensor) = (Kind::of(&tensor), raw(tensor));
    let output = spec(&tensor);
    let mut copy =
        submit("captured_step", smallvec![tensor], &[output], |engine, operands, outputs| {
            engine.copy_plainly(operands[0], &outputs[0]);
        });
    kind.holding(copy.remove(0))
}
