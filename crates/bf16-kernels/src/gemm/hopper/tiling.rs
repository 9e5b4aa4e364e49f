//! The kernel's compile-time choices, and the sizes that follow from them.

use cubecl::prelude::*;

use crate::error::applies_if;
use crate::gemm::fragments::Blocks;
use crate::gemm::pace::Pace;
use crate::gemm::partial_sums::Footprint;
use crate::gemm::schedule::{Capacity, Tile};
use crate::gemm::{Gemm, Major};
use crate::ptx::wgmma::{self, Instruction, ROW_BYTES, SHARED_BYTES};
use crate::ring::RingLayout;
use crate::tensor_map::MAX_BATCH_RANK;
use crate::{Dtype, Error, grid};

/// The depth of a stage: 64 half elements are one row of the swizzle.
pub(super) const DEPTH: u32 = 64;
/// Bytes of the 16 x 64 box in which a plane stages its results.
pub(super) const BOX_BYTES: u32 = 16 * ROW_BYTES;
/// The planes of the producer's warpgroup that do not load.
pub(super) const SUMMING_PLANES: u32 = 3;
/// The first of the named barriers, one for each consumer, that say that it may multiply.
pub(super) const TURN: u32 = 1;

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

/// A large, a middle and a small tile. Two of them have a form for a tree, and two for FP8.
pub(in crate::gemm) const STAPLES: [Tiling; 3] = [TILINGS[0], TILINGS[7], TILINGS[10]];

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

    /// The chunks of eight columns that each summing plane takes, if the first `rows` rows of `gemm`
    /// have enough planes for its column sums.
    pub(in crate::gemm) fn summed_chunks(self, gemm: &Gemm, rows: usize) -> Option<u32> {
        let cubes = rows.div_ceil((self.rows * self.cluster) as usize) * self.cluster as usize;
        let chunks = (self.cols as usize / 8).div_ceil(cubes * SUMMING_PLANES as usize);
        let has_registers =
            gemm.walked_tree.is_none() && gemm.scales.is_none() && gemm.epilogue.is_none();
        let applies = has_registers && gemm.rhs.major() == Major::Mn && chunks <= 8;
        (applies && gemm.column_sums.is_some()).then(|| chunks.next_power_of_two() as u32)
    }

    pub(in crate::gemm) fn capacity(self, client: &Client, gemm: &Gemm) -> Result<Capacity, Error> {
        wgmma::applies(client)?;
        applies_if(self.cluster as usize <= crate::cluster::largest(client), "no room for a pair")?;
        gemm.unfolded.iter().try_for_each(super::im2col::applies)?;
        applies_if(gemm.batch_rank() <= MAX_BATCH_RANK, "over three batch dimensions")?;
        applies_if(
            gemm.walked_tree.is_none() || self.blocks().per_unit() <= 64,
            "the tile leaves no registers for a tree",
        )?;
        let has_room = self.consumers() == 2 && (gemm.unfolded.is_none() || self.cols < 256);
        applies_if(
            gemm.epilogue.is_none() || has_room,
            "the tile leaves no registers for an epilogue",
        )?;
        if gemm.scales.is_some() {
            let has_form = !self.turns && self.rows == 128 && [64, 256].contains(&self.cols);
            applies_if(has_form, "no FP8 form")?;
        }
        let tile = Tile { rows: self.rows * self.cluster, cols: self.cols, depth: DEPTH };
        let slots = grid::processors(client) / self.cluster as usize;
        Ok(Capacity { tile, slots, pace: self.pace() })
    }

    /// Small tiles and lone cubes read more of L2 for each product, and turns hide a tile's end.
    fn pace(self) -> Pace {
        let (shared_step, tile) = match (self.rows, self.cols, self.cluster, self.turns) {
            (128, 256, 2, _) => (633.0, 1050.0),
            (128, 256, ..) => (669.0, 830.0),
            (192, 192, 2, _) => (723.0, 1250.0),
            (192, 192, ..) => (724.0, 990.0),
            (128, 192, ..) => (490.0, 780.0),
            (128, 128, 2, true) => (319.0, 390.0),
            (128, 128, _, true) => (360.0, 250.0),
            (128, 128, ..) => (343.0, 500.0),
            (256, ..) => (426.0, 230.0),
            (192, ..) => (319.0, 280.0),
            (128, ..) => (254.0, 100.0),
            (_, 128, ..) => (254.0, 80.0),
            _ => (184.0, 0.0),
        };
        let lone_step = (0.02 * (self.rows * self.cols) as f64).max(100.0);
        Pace { lone_step, shared_step, tile }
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
    /// Whether the tree has one level more than the registers hold, which shared memory then does.
    pub(super) shares_level: bool,
    pub(super) fp8: bool,
    pub(super) out: Dtype,
    /// Whether the rows of the result are not evenly spaced, so that TMA cannot store them.
    pub(super) scatters: bool,
    pub(super) has_epilogue: bool,
    /// The chunks of the right operand's columns that each summing plane takes, or 0.
    pub(super) summed_chunks: u32,
}

impl Blueprint {
    pub(super) fn lhs_bytes(self) -> u32 {
        self.tiling.rows * ROW_BYTES
    }

    pub(super) fn stage_bytes(self) -> u32 {
        (self.tiling.rows + self.tiling.cols) * ROW_BYTES
    }

    pub(super) fn footprint(self) -> Footprint {
        let (per_unit, units) =
            (self.tiling.blocks().per_unit() as usize, 128 * self.tiling.consumers() as usize);
        Footprint { per_unit, units, is_shared: self.shares_level }
    }

    /// Whether the consumers hold more sums than the product's own.
    pub(super) fn is_crowded(self) -> bool {
        self.tree || self.fp8
    }

    /// Of each unit of the producer and of the consumers. `None` if those need no more than an equal
    /// share, as ptxas then refuses to move any.
    pub(super) fn registers(self) -> Option<[u32; 2]> {
        let sums = self.tiling.blocks().per_unit() * if self.tree { 3 } else { 1 };
        let consumers = self.tiling.consumers();
        let needs_more =
            sums * consumers >= 256 && (self.tiling.cols > 64 || (self.tree && consumers < 3));
        needs_more.then_some(match consumers {
            3 => [32, 160],
            _ if self.is_crowded() => [24, 240],
            _ => [40, 232],
        })
    }

    /// Per plane. An epilogue needs the whole tile. Otherwise one is filled while the other is
    /// stored, unless that would cost a fourth stage.
    pub(super) fn boxes(self) -> u32 {
        match self.tiling.consumers() {
            _ if self.has_epilogue => self.tiling.blocks().per_unit() / 32,
            3 => 1,
            _ => 2,
        }
    }

    /// f32 results go straight from registers to memory.
    pub(super) fn stores_boxes(self) -> bool {
        self.out != Dtype::F32
    }

    /// As many as fit.
    pub(super) fn stages(self) -> u32 {
        let level = if self.shares_level { self.footprint().level_bytes() as u32 } else { 0 };
        ((SHARED_BYTES - 1024 - self.boxes_bytes() - level) / self.stage_bytes()).min(12)
    }

    fn boxes_bytes(self) -> u32 {
        if self.stores_boxes() { 4 * self.tiling.consumers() * self.boxes() * BOX_BYTES } else { 0 }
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
            watchers: if self.summed_chunks > 0 { SUMMING_PLANES } else { 0 },
        }
    }

    pub(super) fn shared_bytes(self) -> u32 {
        self.ring().barriers + self.stages() * 16
    }
}
