//! The mid-split K-tree, which fixes the order of a product's sum.

use cubecl::prelude::*;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::error::require;

/// The narrowest leaf. Every node starts at a multiple of it.
pub(super) const UNIT: u32 = 32;

/// The precision of a tree's leaves and nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Nodes {
    /// Only the final result is rounded.
    #[default]
    F32,
    /// Every leaf and node is rounded to bf16.
    Bf16,
}

/// An order of summation over K that does not depend on M, N, the kernel's tiles or the sharding.
///
/// K is cut into units of 32, of which only the last may be short. A node over units `lo..hi`
/// adds its children, split at `lo + (hi - lo) / 2`. A leaf is one unit, or a node at the tree's
/// depth limit, and is summed in order in f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct KTree {
    depth_limit: Option<u32>,
    pub(super) nodes: Nodes,
}

impl KTree {
    /// Leaves 32 wide, which serve any number of shards.
    pub fn fine() -> Self {
        Self { depth_limit: None, nodes: Nodes::F32 }
    }

    /// The coarsest leaves that serve up to `max_shards` shards, a power of two.
    pub fn coarse(max_shards: usize) -> Result<Self, Error> {
        require!(
            max_shards.is_power_of_two(),
            "the tree halves K, so the most shards must be a power of two, not {max_shards}"
        );
        Ok(Self { depth_limit: Some(max_shards.ilog2()), nodes: Nodes::F32 })
    }

    /// The same tree with `nodes` as the precision of its leaves and nodes.
    pub fn with_nodes(self, nodes: Nodes) -> Self {
        Self { nodes, ..self }
    }

    /// The precision of its leaves and nodes.
    pub fn nodes(self) -> Nodes {
        self.nodes
    }

    /// The tree that each of `shards` equal slices of `k` must use, so that [`sum_tree`] over
    /// their f32 results has the bits of this tree over the whole.
    ///
    /// [`sum_tree`]: super::sum_tree
    pub fn shard(self, k: usize, shards: usize) -> Result<Self, Error> {
        require!(
            shards.is_power_of_two(),
            "{shards} shards are not subtrees of a tree that halves K: use 1, 2, 4, 8, ..."
        );
        let most = self.depth_limit.map_or(usize::MAX, |depth| 1 << depth);
        require!(
            shards <= most,
            "this tree's leaves serve at most {most} shards, not {shards}: raise its maximum"
        );
        let multiple = shards * UNIT as usize;
        require!(
            shards == 1 || (k > 0 && k.is_multiple_of(multiple)),
            "{shards} shards of K = {k} are not subtrees: K must be a multiple of {multiple}, \
             such as {}",
            k.max(1).next_multiple_of(multiple)
        );
        Ok(Self { depth_limit: self.depth_limit.map(|depth| depth - shards.ilog2()), ..self })
    }

    /// Kernels walk the tree as a perfect one of this depth. Only left leaves can then be empty.
    pub(super) fn levels(self, k: usize) -> u32 {
        let full = k.div_ceil(UNIT as usize).next_power_of_two().ilog2();
        self.depth_limit.map_or(full, |limit| limit.min(full))
    }
}

impl std::fmt::Display for KTree {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let nodes = if self.nodes == Nodes::F32 { "f32" } else { "bf16" };
        match self.depth_limit {
            Some(depth) => write!(f, "{nodes} tree of {} leaves", 1u64 << depth),
            None => write!(f, "{nodes} tree of 32-wide leaves"),
        }
    }
}

/// A range of K, in a kernel's steps or the tree's units.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub(super) struct Span {
    pub(super) start: u32,
    pub(super) end: u32,
}

#[cube]
impl Span {
    /// Node `index` of those that lie `levels` below this one.
    pub(super) fn descendant(&self, levels: u32, index: u32) -> Span {
        let mut start = self.start;
        let mut end = self.end;
        for level in 0..levels {
            let middle = start + (end - start) / 2;
            let right = (index >> (levels - 1 - level)) & 1 == 1;
            start = select(right, middle, start);
            end = select(right, end, middle);
        }
        Span { start, end }
    }
}
