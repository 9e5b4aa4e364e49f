//! The first `k` of an expression in order, along one dimension.
//!
//! For a few of the largest, each round finds the best term that comes after the last round's, so
//! the cost is `k` passes. Anything else is sorted.

use cubecl::prelude::*;
use cubecl::server::Handle;

use super::affine::coalesce;
use super::reduce::{NO_INDEX, Outputs, beats, join_threads, outputs};
use super::source::{Source, Space, split};
use super::{Affine, Element, Fold, Graph, Kind, Sizes};
use crate::grid::{self, CUBE_UNITS};
use crate::ptx::await_previous_kernel;

/// A NaN counts as the largest, and of equals the first comes first.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TopK {
    pub graph: Graph<bool>,
    pub root: u8,
    pub kind: Kind,
    pub dim: usize,
    pub k: usize,
    pub is_descending: bool,
    /// The type of the values, if they are wanted.
    pub values: Option<Element>,
    /// The type of their indices, likewise.
    pub indices: Option<Element>,
}

#[derive(CubeLaunch, CubeType)]
struct Extent {
    kept: Sequence<usize>,
    rows: usize,
    terms: usize,
    k: usize,
    /// On one row: a power of two.
    threads: usize,
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn top_k<A: Numeric>(
    source: &Source,
    outputs: &mut Outputs,
    extent: &Extent,
    least: InputScalar,
    #[comptime] root: u8,
    #[define(A)] _accumulator: ElemType,
) {
    await_previous_kernel();
    let (thread, team) = (UNIT_POS as usize % extent.threads, UNIT_POS as usize / extent.threads);
    let row = CUBE_POS * (CUBE_UNITS / extent.threads) + team;
    let terms = select(row < extent.rows, extent.terms, 0usize);
    let mut winners = Shared::<[A]>::new_slice(CUBE_UNITS);
    let mut winning_indices = Shared::<[u32]>::new_slice(CUBE_UNITS);
    let mut best = Array::<A>::new(1usize);
    let mut index = Array::<u32>::new(1usize);
    for round in 0..extent.k {
        let previous = (winners[team], winning_indices[team]);
        best[0] = least.get::<A>();
        index[0] = NO_INDEX;
        for term in range_stepped(thread, terms, extent.threads) {
            let mut at = Sequence::<usize>::new();
            split(row, &extent.kept, &mut at);
            at.push(term);
            let lanes = source.lanes::<A>(&at, root);
            let candidate = (lanes[0usize], term as u32);
            let is_left = round == 0 || beats::<A>(previous, candidate, comptime![Fold::Max]);
            if is_left && beats::<A>(candidate, (best[0], index[0]), comptime![Fold::Max]) {
                best[0] = candidate.0;
                index[0] = candidate.1;
            }
        }
        join_threads::<A>(
            &mut best,
            &mut index,
            thread,
            extent.threads,
            1usize,
            1usize,
            comptime![Fold::Max],
        );
        if thread == 0 && row < extent.rows {
            winners[team] = best[0];
            winning_indices[team] = index[0];
            outputs.set::<A>(row * extent.k + round, best[0], index[0]);
        }
        sync_cube();
    }
}

impl TopK {
    fn kept(&self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.graph.shape.len()).filter(|&dim| dim != self.dim)
    }

    /// A sort costs about ten passes, but unlike a round it spreads one row over the card.
    fn takes_rounds(&self, rows: usize) -> bool {
        let work = self.graph.shape[self.dim] * self.k;
        self.is_descending && self.k <= 8 && (work <= 1 << 14 || rows >= 128)
    }

    /// The shape and the layout of the results.
    pub fn result(&self) -> (Sizes, Affine) {
        let mut shape = self.graph.shape.clone();
        shape[self.dim] = self.k;
        let at = Affine::for_tensor(&shape, self.kept().chain([self.dim]), Element::F32);
        (shape, at)
    }

    /// Queues the kernel, and returns the buffers of the values and indices that are wanted. There
    /// must be results, and from `k` up to 2^31 terms.
    ///
    /// # Safety
    /// Each load must lie inside its buffer.
    pub unsafe fn launch(&self, client: &Client, buffers: &[Handle], words: &[u32]) -> Vec<Handle> {
        let (graph, shape) = (&self.graph, self.graph.shape());
        let functions: Vec<_> = graph.leaves.iter().map(|leaf| &leaf.at).collect();
        let mut axes = coalesce(shape, &Vec::from_iter(self.kept()), &functions);
        let (kept, rows): (Vec<_>, _) = (
            axes[..axes.len() - 1].iter().map(|axis| axis.size).collect(),
            axes.iter().map(|axis| axis.size).product::<usize>(),
        );
        axes.extend(coalesce(shape, &[self.dim], &functions));
        let space = Space::new(&axes, 0, shape, &functions);
        let threads = shape[self.dim].div_ceil(8).next_power_of_two().min(CUBE_UNITS);
        let (handles, outputs) = outputs(client, [self.values, self.indices], rows * self.k, None);
        if !self.takes_rounds(rows) {
            let source = || space.source(client, graph, buffers, words);
            // SAFETY: the caller answers for the loads.
            unsafe {
                self.launch_sort(client, (source, space.address_type), (&kept, rows), outputs)
            };
            return handles;
        }
        let accumulator = self.kind.accumulator();
        let storage = accumulator.storage(client);
        // SAFETY: the kernel guards its row and its terms, and the caller answers for the loads.
        unsafe {
            top_k::launch_unchecked(
                client,
                grid::cubes(client, rows.div_ceil(CUBE_UNITS / threads)),
                CubeDim::new_1d(CUBE_UNITS as u32),
                space.address_type,
                space.source(client, graph, buffers, words),
                outputs,
                ExtentLaunch::new(
                    kept.into_iter().collect(),
                    rows,
                    shape[self.dim],
                    self.k,
                    threads,
                ),
                Fold::Max.identity(accumulator, storage),
                self.root,
                storage,
            );
        }
        handles
    }
}
