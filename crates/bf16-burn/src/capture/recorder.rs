//! Replays a step if it can. Otherwise it runs the closure, and records once two runs are alike.

use std::sync::{Arc, Mutex};

use bf16_engine::{Arena, Recording, Refusal, Run};
use burn::backend::{DispatchTensor, TensorMetadata};
use smallvec::smallvec;

use super::entries::{Entries, Key, WARMING_UP};
use super::journal::{self, Journal, is_capturing};
use super::left::{Left, Watch};
use super::replay::{Recorded, locked};
use super::tensors::Kind;
use crate::autodiff::{is_tracked, raw};
use crate::installed::Installed;
use crate::launch::submit;
use crate::precision::current_scope;
use crate::types::{element, spec};

const OTHER_KIND: Refusal = "it follows a kind of step that may leave other tensors";
const NESTED: Refusal = "one captured step runs inside another. Capture only the outer one";
const OTHER_DEVICE: Refusal =
    "a tensor of its batch or output is on another device, quantized or f64";
const BATCH_GRADIENT: Refusal = "its batch requires a gradient. Call require_grad inside the step";
const KEEPS_BATCH: Refusal = "it keeps a tensor of its batch";
const IN_USE: Refusal = "a tensor that it updates was cloned or replaced";
const NO_UNDO: Refusal = "its rate is a plain number, and it updates other tensors in place. Take the rate from a ModuleLrScheduler";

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
    entries: Entries<B, O>,
}

impl<B: PartialEq, O: Clone> Recorder<B, O> {
    pub(super) fn new(is_trusted: bool) -> Self {
        Self { is_trusted, arena: Arena::default(), left: None, entries: Entries::new() }
    }

    /// No recording is replayed before one more run has been like its own.
    pub(super) fn doubt(&mut self) {
        self.entries.doubt();
        // Under Burn's `capture` this only makes the closure run, and nothing has changed.
        if !self.is_trusted {
            self.entries.forget_steps();
        }
    }

    /// Why the latest step has no recording.
    pub(super) fn refusal(&self) -> Option<Refusal> {
        self.entries
            .latest()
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
            self.entries.leave();
            return (run(batch), unfit);
        }
        crate::patterns::compute_all(&burn::backend::DispatchDevice::Cube(
            installed.device.clone(),
        ));
        self.entries.bring_forward(Key {
            batch: (form, batch.iter().map(Kind::of).collect()),
            scales: self.left.as_ref().map_or(Vec::new(), |left| left.journal.scales()),
            scope: current_scope(),
            versions: [installed.serial, installed.state.faults.version()],
            thread: std::thread::current().id(),
        });
        let (is_at_home, entry) = (self.entries.is_at_home(), self.entries.current());
        let mut refusal = entry.recorded.as_ref().map_or(entry.refusal, |_| OTHER_KIND);
        if let (Some(recorded), Some(left), true) = (&entry.recorded, &mut self.left, is_at_home) {
            let replayed = match self.is_trusted && recorded.journal.has_plain_rate() {
                true => recorded.replay_beside(installed, left, || run(Vec::new())),
                false => recorded
                    .replay(installed, left, self.is_trusted, &batch)
                    .map(|output| (output, None)),
            };
            match replayed {
                Ok(outcome) => {
                    entry.note_replay();
                    return outcome;
                }
                Err(why) if Recording::is_spent_by(why) => {
                    entry.drop_recording();
                    (entry.traced, refusal) = (None, why);
                }
                Err(why) => refusal = why,
            }
        }
        (self.run(installed, batch, run), Some(refusal))
    }

    /// A real step, which is traced if that may lead to a recording.
    fn run(
        &mut self,
        installed: &Arc<Installed>,
        batch: Vec<DispatchTensor>,
        run: impl FnOnce(Vec<DispatchTensor>) -> Parts<O>,
    ) -> Parts<O> {
        let (queue, mut before) = (&installed.state.queue, self.left.take());
        let entry = self.entries.current();
        entry.misses += 1;
        before.iter_mut().for_each(Left::note_clones);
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
        let mut left = watch.finish(installed, before.as_ref());
        let steps = self.entries.note_steps(&left.journal);

        let outcome = trace.map(|trace| {
            let _trace = trace?;
            steps?;
            left.refusal.or((!are_ours).then_some(OTHER_DEVICE)).map_or(Ok(()), Err)?;
            let (state, lagging, outputs) = (left.state(), left.lagging(), ids(&outputs));
            queue.ask(move |engine| match of_batch.iter().any(|&id| engine.contains(id)) {
                true => Err(KEEPS_BATCH),
                false => engine.finish_trace(&state, lagging, &outputs),
            })
        });
        let kinds = (form.clone(), outputs.iter().map(Kind::of).collect());
        let outcome = outcome.map(|run| self.compare(installed, run?, &left, kinds));
        if self.entries.is_at_home() {
            self.entries.stay();
        } else {
            let is_alike = outcome == Some(Ok(()));
            self.entries.arrive(is_alike);
            if !is_alike {
                left.doubt_former();
            }
        }
        if let Some(Err(refusal)) = outcome {
            log::debug!(target: "bf16_burn::counters", "capture: a run is not recorded: {refusal}");
            self.entries.current().refusal = refusal;
        }
        let state = left.state();
        queue.tell(move |engine| engine.end_step(&state));
        for recorded in self.entries.recordings() {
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
        let (is_at_home, arena) = (self.entries.is_at_home(), self.arena.clone());
        let entry = self.entries.current();
        let (run, journal) = (Arc::new(run), left.journal.clone());
        let (earlier, its_journal) =
            entry.traced.replace((run.clone(), journal.clone())).ok_or(WARMING_UP)?;
        journal.objection(&its_journal).map_or(Ok(()), Err)?;
        let recording =
            installed.state.queue.ask(move |engine| engine.record(&earlier, run, arena))?;
        if self.is_trusted && journal.has_plain_rate() && !recording.can_undo() {
            return Err(NO_UNDO);
        }
        // A tensor that another kind of step has left, and this one keeps, may be that one's own.
        let lagging = left.lagging();
        if !(is_at_home || recording.shows_succession() && lagging.len() <= journal.averages) {
            return Err(OTHER_KIND);
        }
        let (recording, outline) = (Arc::new(Mutex::new(recording)), left.outline.clone());
        entry.recorded = Some(Recorded { recording, journal, outline, lagging, output });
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
