//! One replay: the engine's two parts, and between them what the host must do.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bf16_engine::{Id, Recording, Refusal};
use burn::backend::DispatchTensor;

use super::journal::Journal;
use super::left::{Left, Watch};
use super::recorder::Parts;
use super::tensors::Kind;
use crate::autodiff::raw;
use crate::installed::Installed;
use crate::queue::Tensors;

const HOST_CHANGED: Refusal =
    "its optimizer, scheduler or loss scaler was cloned, replaced or stepped elsewhere";
const SKIPPED: Refusal = "its loss scaler skips it";
const STRAYED: Refusal = "its closure did other work than it had, or another thread came between";

pub(super) struct Recorded<O> {
    pub(super) recording: Arc<Mutex<Recording>>,
    pub(super) journal: Arc<Journal>,
    /// These two are as [`Left`] had them.
    pub(super) outline: (usize, Vec<usize>),
    pub(super) lagging: Vec<usize>,
    pub(super) output: (O, Vec<Kind>),
}

pub(super) fn locked(recording: &Mutex<Recording>) -> MutexGuard<'_, Recording> {
    recording.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<O: Clone> Recorded<O> {
    /// After an error nothing has changed.
    pub(super) fn replay(
        &self,
        installed: &Installed,
        left: &Left,
        is_trusted: bool,
        batch: &[DispatchTensor],
    ) -> Result<Parts<O>, Refusal> {
        self.start(
            installed,
            left,
            is_trusted,
            batch.iter().map(|tensor| raw(tensor.clone()).id.value()).collect(),
        )?;
        let (recording, words, (form, kinds)) =
            (self.recording.clone(), self.journal.repeat(), &self.output);
        let specs: Vec<_> = kinds.iter().map(Kind::spec).collect();
        let outputs = installed.state.queue.submit(
            "captured_step",
            Tensors::new(),
            &specs,
            move |engine, _, outputs| {
                engine.finish_replay(&mut locked(&recording), words, outputs);
            },
        );
        Ok((
            form.clone(),
            kinds.iter().zip(outputs).map(|(kind, tensor)| kind.holding(tensor)).collect(),
        ))
    }

    /// Under Burn's `capture` a rate that is a plain number may come from anywhere, so only the
    /// closure can tell it. That runs beside the first part, and its operations are held back. If
    /// they are the usual ones, they are dropped, and otherwise they run in place of the replay.
    pub(super) fn replay_beside(
        &self,
        installed: &Installed,
        left: &mut Left,
        run: impl FnOnce() -> Parts<O>,
    ) -> Result<(Parts<O>, Option<Refusal>), Refusal> {
        let latest = left.latest(true, &self.lagging)?;
        self.start(installed, left, true, Vec::new())?;
        left.note_clones();
        let recording = self.recording.clone();
        let held =
            installed.state.queue.hold(move |engine| engine.undo_replay(&mut locked(&recording)));
        let watch = Watch::start(Journal::dry());
        let output = run();
        *left = watch.finish(installed, Some(left));

        let is_usual = left.refusal.is_none()
            && (&left.outline, &left.lagging()) == (&self.outline, &self.lagging)
            && left.journal.has_the_steps_of(&self.journal);
        let lags = latest.former.iter().map(|&(place, former)| (latest.state[place], former));
        let heirs: Vec<_> =
            left.state().into_iter().zip(latest.state.iter().copied()).chain(lags).collect();
        let (recording, words) = (self.recording.clone(), left.journal.words());
        let is_replayed = is_usual
            && held.replace_with(heirs, move |engine| {
                engine.finish_replay(&mut locked(&recording), words, &[])
            });
        Ok((output, (!is_replayed).then_some(STRAYED)))
    }

    fn start(
        &self,
        installed: &Installed,
        left: &Left,
        is_trusted: bool,
        batch: Vec<Id>,
    ) -> Result<(), Refusal> {
        if !self.journal.still_holds(&left.journal) {
            return Err(HOST_CHANGED);
        }
        let (queue, recording, latest) = (
            &installed.state.queue,
            self.recording.clone(),
            left.latest(is_trusted, &self.lagging)?,
        );
        let guard = queue
            .ask(move |engine| engine.start_replay(&mut locked(&recording), &latest, &batch))?;
        let is_finite = |bytes: &[u8]| bytemuck::pod_read_unaligned::<f32>(&bytes[..4]).is_finite();
        if guard
            .is_none_or(|norm| installed.client.read_one(norm).is_ok_and(|bytes| is_finite(&bytes)))
        {
            return Ok(());
        }
        let recording = self.recording.clone();
        queue.tell(move |engine| engine.undo_replay(&mut locked(&recording)));
        Err(SKIPPED)
    }
}
