//! Adds to a tally the number of indices at which an expression holds.

use cubecl::prelude::*;
use cubecl::server::Handle;

use super::Graph;
use super::affine::coalesce;
use super::source::{Source, Space, split};
use crate::gemm::{Tally, add_to_tally};
use crate::grid::{self, CUBE_UNITS};
use crate::ptx::await_previous_kernel;

/// One launch of the kernel. `root` is a bool.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Count {
    pub graph: Graph<bool>,
    pub root: u8,
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn count_holding(
    source: &Source,
    tally: &mut [Atomic<u32>],
    sizes: &Sequence<usize>,
    len: usize,
    #[comptime] root: u8,
) {
    await_previous_kernel();
    let mut count = 0u32;
    for index in range_stepped(ABSOLUTE_POS, len, CUBE_COUNT * CUBE_UNITS) {
        let mut at = Sequence::<usize>::new();
        split(index, sizes, &mut at);
        let holds = source.lanes::<u32>(&at, root);
        count += holds[0usize];
    }
    add_to_tally(tally, count);
}

impl Count {
    /// Queues the kernel. The shape must have elements.
    ///
    /// # Safety
    /// Each load must lie inside its buffer.
    pub unsafe fn launch(&self, client: &Client, buffers: &[Handle], words: &[u32], to: &Tally) {
        let (graph, shape) = (&self.graph, self.graph.shape());
        let functions: Vec<_> = graph.leaves.iter().map(|leaf| &leaf.at).collect();
        let axes = coalesce(shape, &graph.order(), &functions);
        let (space, len) = (Space::new(&axes, 0, shape, &functions), shape.iter().product());
        // Each unit adds to the tally at most once.
        let (cubes, units) = grid::units(client, usize::min(len, 1024 * grid::processors(client)));
        // SAFETY: the kernel guards its index, and the caller answers for the loads.
        unsafe {
            count_holding::launch_unchecked(
                client,
                cubes,
                units,
                space.address_type,
                space.source(client, graph, buffers, words),
                to.buffer(),
                axes[..axes.len() - 1].iter().map(|axis| axis.size).collect(),
                len,
                self.root,
            );
        }
    }
}
