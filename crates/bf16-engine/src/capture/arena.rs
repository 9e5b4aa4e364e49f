//! One allocation for all the buffers that a replay makes and frees.

use std::sync::{Arc, Mutex, PoisonError};

use cubecl::prelude::Client;
use cubecl::server::Handle;

use super::run::Scratch;
use super::{Refusal, refusals};

/// Programs that never run at once can share one. It grows to what the largest needs.
#[derive(Clone, Default)]
pub struct Arena(Arc<Mutex<Option<Handle>>>);

impl Arena {
    pub(super) fn with_room_for(&self, client: &Client, bytes: u64) -> Result<Handle, Refusal> {
        let mut held = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(memory) = held.as_ref().filter(|memory| memory.size() >= bytes) {
            return Ok(memory.clone());
        }
        if bytes > client.properties().memory.max_page_size {
            return Err(refusals::TOO_LARGE);
        }
        // A graph keeps every page that it touches from all other use, so this has its own.
        let memory = client.memory_dedicated_allocation((), |()| client.empty(bytes as usize));
        client.check([&memory]).map_err(|_| refusals::TOO_LARGE)?;
        Ok(held.insert(memory).clone())
    }
}

/// Where each buffer starts, and the bytes that all take. The largest are placed first, each in the
/// lowest gap among those that live when it does.
pub(super) fn lay_out(buffers: &[Scratch], alignment: u64) -> (Vec<u64>, u64) {
    let mut order = Vec::from_iter(0..buffers.len());
    order.sort_by_key(|&index| std::cmp::Reverse(buffers[index].size));
    let (mut starts, mut total) = (vec![0; buffers.len()], alignment);
    // Their starts, ends and numbers, lowest first.
    let mut placed = Vec::<(u64, u64, usize)>::new();
    for index in order {
        let Scratch { size, ref life } = buffers[index];
        let (size, mut start) = (size.next_multiple_of(alignment), 0);
        let meets = |other: usize| {
            buffers[other].life.start < life.end && life.start < buffers[other].life.end
        };
        for &(first, end, _) in placed.iter().filter(|other| meets(other.2)) {
            if first >= start + size {
                break;
            }
            start = start.max(end);
        }
        placed
            .insert(placed.partition_point(|other| other.0 < start), (start, start + size, index));
        (starts[index], total) = (start, total.max(start + size));
    }
    (starts, total)
}

#[cfg(test)]
mod tests {
    use super::{Scratch, lay_out};

    #[test]
    fn buffers_share_memory_only_if_they_never_live_together() {
        let buffers = [(100, 0..2), (30, 1..4), (64, 2..3), (20, 2..5), (128, 5..usize::MAX)];
        let buffers = buffers.map(|(size, life)| Scratch { size, life });
        assert_eq!(lay_out(&buffers, 32), (vec![0, 128, 0, 64, 0], 160));
    }
}
