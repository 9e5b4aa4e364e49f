//! When an op that was put off must run, though nothing has asked for its result.
//!
//! It holds its operands meanwhile. That must neither pile up memory, nor keep a tensor from being
//! written in place. Each thread has its own list, so what is fused does not depend on timing.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, Weak};

use burn::backend::DispatchDevice;
use burn_dispatch::overrides::Deferred;

use super::node::{Node, locked};
use crate::capture::is_capturing;
use crate::installed::Installed;

/// A node is computed once this many have followed it. No pattern has as many.
const LONGEST_WAIT: usize = 64;
/// The most nodes that wait for an op to take them up. Attention needs four.
const MOST_OPEN: usize = 6;

#[derive(Default)]
struct List {
    /// Oldest first, among some that are gone or computed.
    recent: VecDeque<Weak<Node>>,
    /// Older scores and weights that a later op took up, and that the program still holds.
    dormant: Vec<Weak<Node>>,
}

static LISTS: Mutex<Vec<Arc<Mutex<List>>>> = Mutex::new(Vec::new());

thread_local! {
    static OWN: Arc<Mutex<List>> = {
        let (own, mut all) = (Arc::<Mutex<List>>::default(), locked(&LISTS));
        all.retain(|list| Arc::strong_count(list) > 1 || !alive(list).is_empty());
        all.push(own.clone());
        own
    };
}

fn alive(list: &Mutex<List>) -> Vec<Weak<Node>> {
    let List { recent, dormant } = &*locked(list);
    dormant.iter().chain(recent).filter(|node| node.strong_count() > 0).cloned().collect()
}

pub(super) fn add(node: &Arc<Node>) {
    // Another thread may want the list while it computes one of these nodes.
    let due = OWN.with(|own| {
        let List { recent, dormant } = &mut *locked(own);
        recent.push_back(Arc::downgrade(node));
        let oldest = (recent.len() > LONGEST_WAIT).then(|| recent.pop_front()).flatten();
        let mut oldest = oldest.and_then(|node| node.upgrade()).filter(|node| node.waits());
        if let Some(scores) = oldest.take_if(|node| node.is_absorbed() && node.is_of_scores()) {
            if dormant.len() == dormant.capacity() {
                dormant.retain(|node| node.strong_count() > 0);
            }
            dormant.push(Arc::downgrade(&scores));
        }
        let all = recent.iter().rev().filter_map(Weak::upgrade);
        [oldest, all.filter(|node| node.waits() && !node.is_absorbed()).nth(MOST_OPEN)]
    });
    for node in due.into_iter().flatten() {
        node.value();
    }
}

/// Computes what this thread has put off on `device`, so that timings and errors stay honest. In a
/// capture that includes what later ops have taken up, as a replay must write it anew.
pub(crate) fn compute_own(device: &DispatchDevice) {
    compute(OWN.with(|own| alive(own)), device, |node| is_capturing() || !node.is_absorbed());
}

/// Computes all that any thread has put off on `device`, as a replay may write over its operands.
/// It spares what other threads train on, or their patterns would break at random.
pub(crate) fn compute_all(device: &DispatchDevice) {
    compute(OWN.with(|own| alive(own)), device, |_| true);
    let all = locked(&LISTS).iter().flat_map(|list| alive(list)).collect();
    compute(all, device, |node| !node.is_trained);
}

/// Lets go of a tensor of `shape` that is about to be updated. If that is a graph's input, a copy
/// would leave the graph with the old elements. Otherwise it would only cost time, and so scores
/// go on waiting while a mask is built for them.
pub(crate) fn before_update(device: &DispatchDevice, shape: &[usize]) {
    let Some(installed) = Installed::on(device) else { return };
    if installed.state.has_captured.load(Ordering::Relaxed) && !is_capturing() {
        return compute_all(device);
    }
    let recent = OWN.with(|own| {
        locked(own).recent.iter().filter(|node| node.strong_count() > 0).cloned().collect()
    });
    let is_their_mask = |node: &Node| {
        node.is_of_scores() && node.spec.shape.iter().rev().take(2).eq(shape.iter().rev().take(2))
    };
    compute(recent, device, |node| !node.is_absorbed() && !is_their_mask(node));
}

fn compute(nodes: Vec<Weak<Node>>, device: &DispatchDevice, is_due: impl Fn(&Node) -> bool) {
    // The last op of a pattern comes first, and lets go of the others.
    for node in nodes.iter().rev().filter_map(Weak::upgrade) {
        if is_due(&node) && node.spec.device.clone().inner() == device.clone().inner() {
            node.value();
        }
    }
}
