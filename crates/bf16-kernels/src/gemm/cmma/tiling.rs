//! The kernel's compile-time choices, which follow from the device and the product.

use cubecl::ir::features::MmaConfig;
use cubecl::prelude::*;

use super::stage::{PADDING, vector_widths};
use crate::error::applies_if;
use crate::gemm::Gemm;
use crate::gemm::partial_sums::Footprint;
use crate::gemm::schedule::{Capacity, Tile};
use crate::gemm::tree::UNIT;
use crate::view::ALIGNMENT;
use crate::{Dtype, Error, grid};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tiling {
    pub(super) fragment: Tile,
    pub(super) plane_size: u32,
    /// Planes along M and along N.
    pub(super) planes: (u32, u32),
    /// Fragments that one plane holds along M, and along N.
    pub(super) down: u32,
    pub(super) across: u32,
    /// With two, the next step is staged while this one is multiplied.
    pub(super) stages: u32,
}

/// The largest fragment of the device's matrix units that our portable kernels can use.
pub(crate) fn fragment_size(client: &Client, dtype: Dtype) -> Option<Tile> {
    let (device, dtype) = (client.properties(), dtype.native());
    let usable = |mma: &&MmaConfig| {
        (mma.a_type, mma.b_type, mma.cd_type) == (dtype, dtype, Dtype::F32.native())
            && UNIT.is_multiple_of(mma.k)
            && (mma.m * mma.n).is_multiple_of(device.hardware.plane_size_max)
            && mma.m.max(mma.n) <= 16
    };
    let largest =
        device.features.matmul.cmma.iter().filter(usable).max_by_key(|mma| mma.m * mma.n * mma.k);
    largest.map(|mma| Tile { rows: mma.m, cols: mma.n, depth: mma.k })
}

impl Tiling {
    pub(super) fn new(client: &Client, gemm: &Gemm) -> Result<Self, Error> {
        applies_if(gemm.scales.is_none(), "no FP8 form")?;
        let hardware = &client.properties().hardware;
        let fragment = fragment_size(client, gemm.dtype())
            .ok_or(Error::DoesNotApply("no tile size for this dtype"))?;
        let tiling = |planes, (down, across), stages| Self {
            fragment,
            plane_size: hardware.plane_size_max,
            planes,
            down,
            across,
            stages,
        };
        // A plane that holds more sums loads fewer fragments for each product. A tree keeps two more
        // copies of the sums, and windows or short vectors take registers for their addresses.
        let loads_vectors = vector_widths(client, gemm).iter().all(|&width| 2 * width >= ALIGNMENT);
        let (planes, fragments) = match fragment.rows.min(fragment.cols) {
            ..16 => ((2, 2), (2, 2)),
            _ if gemm.walked_tree.is_some() => ((2, 4), (2, 2)),
            _ if gemm.unfolded.is_some() || !loads_vectors => ((2, 4), (4, 2)),
            _ => ((2, 2), (4, 4)),
        };
        let staged = tiling(planes, fragments, 2);
        let has_room = staged.shared_bytes() <= hardware.max_shared_memory_size;
        Ok(if has_room { staged } else { tiling(planes, fragments, 1) })
    }

    pub(super) fn capacity(self, client: &Client) -> Capacity {
        // A unit may use 255 of the multiprocessor's 65,536 registers.
        let resident = if self.down * self.across > 8 { (256 / self.units()).max(1) } else { 2 };
        Capacity::new(self.tile(), resident as usize * grid::processors(client))
    }

    pub(super) fn tile(self) -> Tile {
        let rows = self.planes.0 * self.down * self.fragment.rows;
        Tile { rows, cols: self.planes.1 * self.across * self.fragment.cols, depth: UNIT }
    }

    pub(super) fn units(self) -> u32 {
        self.planes.0 * self.planes.1 * self.plane_size
    }

    pub(super) fn fragment_len(self) -> u32 {
        self.fragment.rows * self.fragment.cols
    }

    /// Sums of one fragment that each unit stores.
    pub(super) fn share(self) -> u32 {
        self.fragment_len() / self.plane_size
    }

    pub(super) fn footprint(self) -> Footprint {
        let per_unit = (self.down * self.across * self.share()) as usize;
        Footprint { per_unit, units: self.units() as usize, is_shared: false }
    }

    /// For the layouts of the operands that take the most.
    fn shared_bytes(self) -> usize {
        let Tile { rows, cols, depth } = self.tile();
        (self.stages * (rows + cols) * (depth + PADDING) * 2 + self.share() * self.units() * 4)
            as usize
    }
}
