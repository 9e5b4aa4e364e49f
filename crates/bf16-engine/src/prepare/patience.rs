//! Says what a long wait is for, while it lasts.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant};

use crate::counts::LOG;

/// The first message comes after this long, and each later one after twice as long as the last.
const LONG: Duration = Duration::from_secs(5);
/// Waits with no longer a pause between them count as one.
const PAUSE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(crate) struct Patience(OnceLock<Arc<Mutex<State>>>);

struct State {
    /// What is being waited for, if anything.
    cause: Option<String>,
    /// The time spent in the earlier waits of this run of them.
    waited: Duration,
    /// When the current wait began, or the last one ended.
    changed: Instant,
    next_message: Duration,
}

/// A wait lasts as long as this does.
pub(crate) struct Wait(Arc<Mutex<State>>);

impl Patience {
    pub(crate) fn waiting_for(&self, cause: String) -> Wait {
        let shared = self.0.get_or_init(|| {
            let state = State {
                cause: None,
                waited: Duration::ZERO,
                changed: Instant::now(),
                next_message: LONG,
            };
            let shared = Arc::new(Mutex::new(state));
            let watched = Arc::downgrade(&shared);
            std::thread::spawn(move || watch(&watched));
            shared
        });
        let mut state = locked(shared);
        if state.changed.elapsed() > PAUSE {
            (state.waited, state.next_message) = (Duration::ZERO, LONG);
        }
        (state.cause, state.changed) = (Some(cause), Instant::now());
        Wait(shared.clone())
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        let mut state = locked(&self.0);
        let length = state.changed.elapsed();
        // A steady run makes many short calls, which add up to no wait.
        state.waited = if length > PAUSE / 10 { state.waited + length } else { state.waited };
        (state.cause, state.changed) = (None, Instant::now());
    }
}

fn watch(shared: &Weak<Mutex<State>>) {
    while let Some(shared) = shared.upgrade() {
        let mut state = locked(&shared);
        let waited = state.waited + state.changed.elapsed();
        if let Some(cause) = state.cause.as_ref().filter(|_| waited >= state.next_message) {
            let seconds = waited.as_secs();
            log::warn!(target: LOG, "wait: {seconds} s so far, now for {cause}. The result is cached for later runs");
            state.next_message *= 2;
        }
        drop(state);
        std::thread::sleep(LONG / 10);
    }
}

fn locked(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}
