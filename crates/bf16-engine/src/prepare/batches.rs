//! Lets the engine run ahead of the device's thread.
//!
//! That thread's channel holds 64 tasks. With a task for each launch, the engine would wait
//! wherever launches are dense, and the device wherever they are sparse. So a launch joins the last
//! task, if that has not ended and nothing has been queued behind it.

use std::sync::{Arc, Mutex, MutexGuard, Weak};

use cubecl::prelude::Client;
use cubecl_runtime::client::{Batch, Tail};

use super::recording::Replay;

/// The channel hands tasks over 32 at a time. No more launches than that may wait for a later one.
const MOST_HELD_BACK: usize = 32;
/// Bounds the memory of an engine that outpaces its device.
const MOST_WAITING: usize = 512;

#[derive(Default)]
pub(super) struct Batches {
    last: Option<(Tail, Weak<Mutex<Followers>>)>,
    /// The launches that the device's thread may not have been handed.
    held_back: usize,
}

/// The launches that have joined a task.
#[derive(Default)]
struct Followers {
    waiting: Vec<Replay>,
    has_started: bool,
    has_ended: bool,
}

impl Batches {
    pub(super) fn push(&mut self, client: &Client, launch: Replay) {
        if let Some(first) = self.join_last(client, launch) {
            let followers = Arc::default();
            let joinable = Arc::downgrade(&followers);
            self.last = Some((client.batch(move |batch| run(batch, first, &followers)), joinable));
        }
        self.held_back += 1;
        if self.held_back == MOST_HELD_BACK {
            self.held_back = 0;
            client.hand_over();
        }
        bf16_autotune::start_if_idle(client);
    }

    /// Gives `launch` back if it needs a task of its own.
    fn join_last(&mut self, client: &Client, launch: Replay) -> Option<Replay> {
        let Some((tail, followers)) =
            self.last.as_ref().and_then(|(tail, task)| Some((*tail, task.upgrade()?)))
        else {
            self.held_back = 0;
            return Some(launch);
        };
        let mut followers = locked(&followers);
        if followers.has_started {
            self.held_back = 0;
        }
        if followers.has_ended || tail != client.tail() || followers.waiting.len() == MOST_WAITING {
            return Some(launch);
        }
        followers.waiting.push(launch);
        None
    }
}

/// Runs on the device's thread, until it has caught up with the engine.
fn run(batch: &mut Batch<'_>, first: Replay, followers: &Mutex<Followers>) {
    first.run(batch);
    let mut taken = Vec::new();
    loop {
        let mut followers = locked(followers);
        std::mem::swap(&mut taken, &mut followers.waiting);
        (followers.has_started, followers.has_ended) = (true, taken.is_empty());
        drop(followers);
        if taken.is_empty() {
            return;
        }
        taken.drain(..).for_each(|launch| launch.run(batch));
    }
}

fn locked(followers: &Mutex<Followers>) -> MutexGuard<'_, Followers> {
    followers.lock().expect("no holder panics")
}
