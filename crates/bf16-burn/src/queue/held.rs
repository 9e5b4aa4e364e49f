//! Operations that wait to hear whether a replay has done their work.

use bf16_engine::{Engine, Id, Output};
use burn::tensor::StreamId;

use super::seam::{Handles, Seam};

type Task = Box<dyn FnOnce(&mut Seam, &mut Handles) + Send>;

/// One thread's operations since it asked for them to be held.
pub(super) struct Held {
    thread: StreamId,
    /// It runs before them, if they do.
    undo: Box<dyn FnOnce(&mut Engine) + Send>,
    tasks: Vec<Task>,
    made: Vec<Output>,
    freed: Vec<Id>,
}

impl Held {
    pub(super) fn push(
        &mut self,
        made: impl IntoIterator<Item = Output>,
        freed: impl IntoIterator<Item = Id>,
        task: impl FnOnce(&mut Seam, &mut Handles) + Send + 'static,
    ) {
        self.made.extend(made);
        self.freed.extend(freed);
        self.tasks.push(Box::new(task));
    }
}

impl Seam {
    pub(super) fn hold(
        &mut self,
        undo: impl FnOnce(&mut Engine) + Send + 'static,
        handles: &mut Handles,
    ) {
        self.release(handles);
        let (tasks, made, freed) = Default::default();
        self.held =
            Some(Held { thread: StreamId::current(), undo: Box::new(undo), tasks, made, freed });
    }

    /// Where the calling thread's work must wait. Another thread's may depend on it, and so ends the wait.
    pub(super) fn holding(&mut self, handles: &mut Handles) -> Option<&mut Held> {
        if self.held.as_ref()?.thread != StreamId::current() {
            self.release(handles);
        }
        self.held.as_mut()
    }

    /// Runs what is held.
    pub(super) fn release(&mut self, handles: &mut Handles) {
        let Some(Held { thread, undo, tasks, .. }) = self.held.take() else { return };
        self.guarded(undo);
        thread.executes(|| tasks.into_iter().for_each(|task| task(self, handles)));
    }

    /// Drops what the calling thread has held, and gives the first of each pair the elements of the
    /// second. It returns false, having done nothing, if it cannot.
    pub(super) fn discard(&mut self, heirs: &[(Id, Id)], handles: &mut Handles) -> bool {
        let Some(held) = self.held.as_ref().filter(|held| held.thread == StreamId::current())
        else {
            return false;
        };
        let described = |&(heir, old): &(Id, Id)| {
            let made = held.made.binary_search_by_key(&heir, |output| output.id).ok();
            Some((
                made.map(|place| held.made[place].clone())
                    .or_else(|| self.engine.described(heir))?,
                old,
            ))
        };
        let pairs: Option<Vec<_>> = heirs.iter().map(described).collect();
        let is_renamed = pairs.is_some_and(|pairs| self.engine.rename(&pairs));
        for id in self.held.take_if(|_| is_renamed).into_iter().flat_map(|held| held.freed) {
            self.free_now(id, handles);
        }
        is_renamed
    }
}
