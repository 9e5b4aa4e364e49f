//! Adds a tree's leaves a pair at a time as they arrive, like a binary counter.

use cubecl::prelude::*;

use super::Nodes;
use super::launch::Job;
use super::tree::Span;
use crate::dtype::round_to_bf16;
use crate::math::{minus_zero, zeros};
use crate::{Dtype, View};

/// The levels nearest the leaves change most often, and stay in registers. The others are in
/// scratch memory.
pub(super) const REGISTER_LEVELS: u32 = 2;

pub(super) type Quad = Vector<f32, Const<4>>;

/// A unit's share of a tile of sums.
#[cube]
pub(super) trait Sums: CubeType {
    fn get(&self, #[comptime] index: usize) -> f32;
}

#[derive(CubeType)]
pub(super) struct InRegisters {
    pub(super) values: Array<f32>,
}

#[cube]
impl InRegisters {
    pub(super) fn zeroed(#[comptime] len: usize) -> InRegisters {
        InRegisters { values: zeros(len) }
    }

    /// Takes the sums of `leaf`. An empty one is -0, which changes no bit of a sum.
    pub(super) fn set(&mut self, sums: &InRegisters, leaf: Span, #[comptime] len: usize) {
        #[unroll]
        for i in 0..len {
            self.values[i] = select(leaf.start == leaf.end, minus_zero(), sums.values[i]);
        }
    }
}

#[cube]
impl Sums for InRegisters {
    fn get(&self, #[comptime] index: usize) -> f32 {
        self.values[index]
    }
}

/// The sizes of a kernel's partial sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Footprint {
    /// Sums that each unit holds: a multiple of 4.
    pub(super) per_unit: usize,
    /// Units of a cube that hold sums.
    pub(super) units: usize,
    /// Whether the scratch memory is the cube's own, and has one level.
    pub(super) is_shared: bool,
}

impl Footprint {
    pub(super) fn level_bytes(self) -> usize {
        self.per_unit * self.units * 4
    }

    pub(super) fn scratch(self, job: &Job, cubes: usize) -> BufferArg {
        let levels = job.plan.leaf_levels(job.gemm).saturating_sub(REGISTER_LEVELS) as usize;
        // An allocation costs the host microseconds, and CUDA lets an unused buffer be any other.
        if (levels == 0 || self.is_shared) && job.client.name() == "cuda" {
            return job.out.view.buffer();
        }
        View::empty(job.client, &[levels, cubes, self.units, self.per_unit], Dtype::F32).buffer()
    }
}

#[derive(CubeType)]
pub(super) struct PartialSums {
    /// The latest subtree, and after the last leaf the root.
    pub(super) latest: InRegisters,
    unit: usize,
    #[cube(comptime)]
    footprint: Footprint,
    #[cube(comptime)]
    nodes: Nodes,
}

#[cube]
impl PartialSums {
    /// `unit` counts the units of this cube that hold sums.
    pub(super) fn new(
        unit: u32,
        #[comptime] footprint: Footprint,
        #[comptime] nodes: Nodes,
    ) -> PartialSums {
        PartialSums {
            latest: InRegisters::zeroed(footprint.per_unit),
            unit: (unit % comptime![footprint.units as u32]) as usize,
            footprint,
            nodes,
        }
    }

    /// Takes in leaf `turn` of the schedule, and keeps a left one in `left` for its sibling.
    pub(super) fn absorb_leaf(
        &mut self,
        left: &mut InRegisters,
        sums: &InRegisters,
        leaf: Span,
        turn: u32,
        levels: u32,
        scratch: &mut [Quad],
    ) {
        if turn & 1 == 0 {
            left.set(sums, leaf, comptime![self.footprint.per_unit]);
        } else {
            self.absorb::<InRegisters>(&*left, sums, turn >> 1, levels, scratch);
        }
    }

    /// Takes in pair `index` of the leaves of a tree `levels` deep.
    pub(super) fn absorb<L: Sums>(
        &mut self,
        left: &L,
        right: &L,
        index: u32,
        levels: u32,
        scratch: &mut [Quad],
    ) {
        let len = comptime![self.footprint.per_unit];
        let nodes = comptime![self.nodes];
        if index & 1 == 0 {
            #[unroll]
            for i in 0..len {
                self.latest.values[i] =
                    node(node(left.get(i), nodes) + node(right.get(i), nodes), nodes);
            }
        } else {
            #[unroll]
            for i in 0..len {
                let pair = node(node(left.get(i), nodes) + node(right.get(i), nodes), nodes);
                self.latest.values[i] = node(self.latest.get(i) + pair, nodes);
            }
            self.carry(index >> 1, levels - REGISTER_LEVELS, scratch);
        }
    }

    /// Adds the subtrees in memory that wait for the latest, then stores it unless it is the root.
    fn carry(&mut self, path: u32, levels: u32, scratch: &mut [Quad]) {
        let quads = comptime![self.footprint.per_unit / 4];
        let units = comptime![self.footprint.units];
        let mut level = 0u32;
        while (path >> level) & 1 == 1 {
            let start = self.scratch_start(level);
            #[unroll]
            for i in 0..quads {
                self.add_left(scratch[start + i * units], i);
            }
            level += 1;
        }
        if level < levels {
            let start = self.scratch_start(level);
            #[unroll]
            for i in 0..quads {
                scratch[start + i * units] = self.quad(i);
            }
        }
    }

    fn scratch_start(&self, level: u32) -> usize {
        let start =
            (level as usize * CUBE_COUNT + CUBE_POS) * comptime![self.footprint.level_bytes() / 16];
        // Shown that it cannot wrap, the compiler folds each quad's offset into its instruction.
        // Otherwise it keeps them all in registers.
        if comptime![self.footprint.is_shared] {
            self.unit
        } else {
            (start + self.unit) & 0x3fff_ffff
        }
    }

    fn add_left(&mut self, left: Quad, #[comptime] quad: usize) {
        #[unroll]
        for j in 0..4usize {
            let i = comptime![quad * 4 + j];
            self.latest.values[i] =
                node(left.extract(j) + self.latest.get(i), comptime![self.nodes]);
        }
    }

    fn quad(&self, #[comptime] quad: usize) -> Quad {
        let mut values = Quad::empty();
        #[unroll]
        for j in 0..4usize {
            values.insert(j, self.latest.get(comptime![quad * 4 + j]));
        }
        values
    }
}

/// A sum as the tree keeps it.
#[cube]
pub(super) fn node(sum: f32, #[comptime] nodes: Nodes) -> f32 {
    if comptime![nodes == Nodes::Bf16] { round_to_bf16(sum) } else { sum }
}
