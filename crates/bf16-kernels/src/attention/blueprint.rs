//! The compile-time choices of an attention kernel.
//!
//! A pass has two sides. Side 0 holds the queries and the keys, and side 1 the values and the
//! output's gradient. The scores of a side are its resident tile times its streamed tile,
//! transposed. The result of a side is a sum over steps of weights times its streamed tile.

use crate::Dtype;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Pass {
    /// Keeps Q; K and V stream past.
    Forward,
    /// Keeps Q and dO; K and V stream past. Its result is dQ.
    Queries,
    /// Keeps nothing; K and the stored gradients of the scores stream past. Its result is dQ.
    StoredQueries,
    /// Keeps K and V; Q and dO stream past. Its results are dK and dV.
    KeysAndValues,
    /// The same for dK alone, where the registers cannot hold both.
    Keys,
    /// Keeps K; Q and dO stream past. Its result is dV.
    Values,
}

impl Pass {
    /// Whether the rows of its scores are keys.
    pub(super) fn is_transposed(self) -> bool {
        matches!(self, Self::KeysAndValues | Self::Keys | Self::Values)
    }

    /// Tensors that stay in the cube, and so sides that have scores.
    pub(super) fn residents(self) -> usize {
        match self {
            Self::StoredQueries => 0,
            Self::Forward | Self::Values => 1,
            _ => 2,
        }
    }

    pub(super) fn has_result(self, side: usize) -> bool {
        match self {
            Self::Forward | Self::Values => side == 1,
            Self::Queries | Self::StoredQueries | Self::Keys => side == 0,
            Self::KeysAndValues => true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Blueprint {
    pub(super) pass: Pass,
    pub(super) dtype: Dtype,
    /// Of the resident tile. A cube has two units for each.
    pub(super) rows: u32,
    /// Rows of a streamed tile, which are the columns of the scores.
    pub(super) cols: u32,
    /// Each side's head dimension, rounded up to 32.
    pub(super) depths: [u32; 2],
    /// The same as it lies in shared memory and in the sums.
    pub(super) widths: [u32; 2],
    /// Whether several cubes share the streamed tiles of one resident tile.
    pub(super) is_split: bool,
}

impl Blueprint {
    /// Scores of one step that each unit holds.
    pub(super) fn scores(self) -> usize {
        self.cols as usize / 2
    }

    /// From the first of a unit's two rows of sums to the second. Stored scores are shuffled.
    pub(super) fn row_spacing(self) -> u32 {
        if self.pass == Pass::StoredQueries { 2 } else { 8 }
    }

    /// Sums of a side's result that each unit holds.
    pub(super) fn sums(self, side: usize) -> usize {
        if self.pass.has_result(side) { self.widths[side] as usize / 2 } else { 0 }
    }

    /// Where a side's sums start among those of both. Side 2 is their end.
    pub(super) fn first_sum(self, side: usize) -> usize {
        (0..side).map(|earlier| self.sums(earlier)).sum()
    }

    /// The bytes of the resident tiles before that of `side`.
    pub(super) fn resident_start(self, side: usize) -> u32 {
        self.widths[..side].iter().sum::<u32>() * self.rows * 2
    }

    pub(super) fn resident_bytes(self) -> u32 {
        self.resident_start(self.pass.residents())
    }

    pub(super) fn streamed_bytes(self, side: usize) -> u32 {
        self.widths[side] * self.cols * 2
    }
}
