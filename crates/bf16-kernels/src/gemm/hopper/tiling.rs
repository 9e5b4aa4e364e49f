//! The kernel's compile-time choices, and the sizes that follow from them.

use cubecl::prelude::*;

use crate::error::applies_if;
use crate::gemm::Gemm;
use crate::gemm::fragments::Blocks;
use crate::gemm::partial_sums::Footprint;
use crate::gemm::schedule::{Capacity, Tile};
use crate::ptx::wgmma::{self, Instruction, ROW_BYTES, SHARED_BYTES};
use crate::ring::RingLayout;
use crate::tensor_map::MAX_BATCH_RANK;
use crate::{Dtype, Error, grid};

/// The depth of a stage: 64 half elements are one row of the swizzle.
pub(super) const DEPTH: u32 = 64;
/// Bytes of the 16 x 64 box in which a plane stages its results.
pub(super) const BOX_BYTES: u32 = 16 * ROW_BYTES;
/// The multiply-adds of 17 µs, in which the host queues two launches.
const TWO_LAUNCHES: f64 = 6.5e9;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::gemm) struct Tiling {
    pub(super) rows: u32,
    pub(super) cols: u32,
    /// Cubes along M that share their right operand by multicast.
    pub(super) cluster: u32,
    /// The consumers take turns on whole tiles, so that one's epilogue hides behind the other's
    /// product. Otherwise each takes some rows of every tile.
    pub(super) turns: bool,
}

pub(in crate::gemm) const TILINGS: [Tiling; 13] = [
    Tiling { rows: 128, cols: 256, cluster: 2, turns: false },
    Tiling { rows: 128, cols: 256, cluster: 1, turns: false },
    Tiling { rows: 192, cols: 192, cluster: 2, turns: false },
    Tiling { rows: 192, cols: 192, cluster: 1, turns: false },
    Tiling { rows: 128, cols: 192, cluster: 2, turns: false },
    Tiling { rows: 128, cols: 128, cluster: 2, turns: true },
    Tiling { rows: 128, cols: 128, cluster: 1, turns: true },
    Tiling { rows: 128, cols: 128, cluster: 2, turns: false },
    Tiling { rows: 256, cols: 64, cluster: 1, turns: true },
    Tiling { rows: 192, cols: 64, cluster: 1, turns: false },
    Tiling { rows: 128, cols: 64, cluster: 1, turns: false },
    Tiling { rows: 64, cols: 128, cluster: 1, turns: true },
    Tiling { rows: 64, cols: 64, cluster: 1, turns: true },
];

impl Tiling {
    /// Warpgroups that multiply. One more loads.
    pub(super) fn consumers(self) -> u32 {
        if self.turns { 2 } else { self.rows / 64 }
    }

    /// Rows of the tile that one consumer owns.
    pub(super) fn consumer_rows(self) -> u32 {
        if self.turns { self.rows } else { self.rows / self.consumers() }
    }

    pub(super) fn blocks(self) -> Blocks {
        Blocks { count: self.consumer_rows() / 64, spacing: 64, cols: self.cols }
    }

    /// Per plane: one is filled while the other is stored, unless that would cost a fourth stage.
    pub(super) fn boxes(self) -> u32 {
        if self.consumers() == 3 { 1 } else { 2 }
    }

    pub(super) fn footprint(self) -> Footprint {
        let units = 128 * self.consumers() as usize;
        Footprint { per_unit: self.blocks().per_unit() as usize, units }
    }

    pub(in crate::gemm) fn capacity(self, client: &Client, gemm: &Gemm) -> Result<Capacity, Error> {
        wgmma::applies(client)?;
        applies_if(self.cluster as usize <= crate::cluster::largest(client), "no room for a pair")?;
        gemm.unfolded.iter().try_for_each(super::im2col::applies)?;
        applies_if(gemm.batch_rank() <= MAX_BATCH_RANK, "over three batch dimensions")?;
        applies_if(
            gemm.tree.is_none() || self.blocks().per_unit() <= 64,
            "the tile leaves no registers for a tree",
        )?;
        if gemm.scales.is_some() {
            let has_form = !self.turns && self.rows == 128 && [64, 256].contains(&self.cols);
            applies_if(has_form, "no FP8 form")?;
        }
        let tile = Tile { rows: self.rows * self.cluster, cols: self.cols, depth: DEPTH };
        let slots = grid::processors(client) / self.cluster as usize;
        // The estimate leaves out what a tree costs.
        let host_bound =
            if gemm.tree.is_some() { 0.0 } else { TWO_LAUNCHES * self.efficiency(gemm) };
        Ok(Capacity { tile, slots, host_bound: host_bound as usize })
    }

    /// Small tiles read more shared memory per product, and lone cubes more of L2.
    pub(in crate::gemm) fn efficiency(self, gemm: &Gemm) -> f64 {
        let by_size = match self.rows * self.cols {
            // Each instruction of a narrow tile reads as much of the left operand as of the right.
            12288.. if self.cols == 64 => 0.66,
            // 192 x 192 has one box for each plane, so its epilogue waits for each store.
            36864.. => 0.97,
            32768.. => 1.0,
            24576.. => 0.96,
            16384.. => 0.88,
            8192.. => 0.6,
            _ => 0.4,
        };
        let hidden_epilogue = if self.turns { 1.0 + 128.0 / gemm.k().max(128) as f64 } else { 1.0 };
        by_size * hidden_epilogue * if self.cluster > 1 { 1.0 } else { 0.94 }
    }
}

impl std::fmt::Display for Tiling {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let turns = if self.turns { "-turns" } else { "" };
        let paired = if self.cluster > 1 { "-paired" } else { "" };
        write!(f, "{}x{}{turns}{paired}", self.rows, self.cols)
    }
}

/// A tiling, with what the problem adds to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Blueprint {
    pub(super) tiling: Tiling,
    pub(super) instruction: Instruction,
    pub(super) batched: bool,
    pub(super) tree: bool,
    pub(super) fp8: bool,
    pub(super) out: Dtype,
    /// Whether the rows of the result are not evenly spaced, so that TMA cannot store them.
    pub(super) scatters: bool,
}

impl Blueprint {
    pub(super) fn lhs_bytes(self) -> u32 {
        self.tiling.rows * ROW_BYTES
    }

    pub(super) fn stage_bytes(self) -> u32 {
        (self.tiling.rows + self.tiling.cols) * ROW_BYTES
    }

    /// Whether the consumers need more than an equal share of the registers. If they do not,
    /// ptxas refuses to move any.
    pub(super) fn moves_registers(self) -> bool {
        let sums = self.tiling.blocks().per_unit() * if self.tree { 3 } else { 1 };
        let consumers = self.tiling.consumers();
        sums * consumers >= 256 && (self.tiling.cols > 64 || (self.tree && consumers < 3))
    }

    /// Of each unit of the producer and of the consumers.
    pub(super) fn registers(self) -> (u32, u32) {
        match self.tiling.consumers() {
            3 => (32, 160),
            _ if self.tree || self.fp8 => (24, 240),
            _ => (40, 232),
        }
    }

    /// f32 results go straight from registers to memory.
    pub(super) fn stores_boxes(self) -> bool {
        self.out != Dtype::F32
    }

    /// As many as fit.
    pub(super) fn stages(self) -> u32 {
        ((SHARED_BYTES - 1024 - self.boxes_bytes()) / self.stage_bytes()).min(12)
    }

    fn boxes_bytes(self) -> u32 {
        if self.stores_boxes() {
            4 * self.tiling.consumers() * self.tiling.boxes() * BOX_BYTES
        } else {
            0
        }
    }

    pub(super) fn boxes_offset(self) -> u32 {
        self.stages() * self.stage_bytes()
    }

    pub(super) fn ring(self) -> RingLayout {
        RingLayout {
            start: 0,
            stages: self.stages(),
            stage_bytes: self.stage_bytes(),
            barriers: self.boxes_offset() + self.boxes_bytes(),
            readers: if self.tiling.turns { 4 } else { 4 * self.tiling.consumers() },
            cluster: self.tiling.cluster,
            is_read_by_units: false,
        }
    }

    pub(super) fn shared_bytes(self) -> u32 {
        self.ring().barriers + self.stages() * 16
    }
}
