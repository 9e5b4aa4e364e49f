//! How units share a row.

use cubecl::prelude::*;

use super::team::ExtentLaunch;
use crate::{View, cluster, grid};

/// Neighbouring columns that go to one unit: 16 bytes of half elements.
pub(crate) const CHUNK: usize = 8;
const MOST_UNITS: usize = 512;

/// How many chunks of a row a kernel's unit can hold.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Appetite {
    /// Enough loads in flight to keep the memory busy.
    pub(crate) usual: usize,
    /// Without spilling; `usual` if that is more. At 0, a row is never spread over a cluster.
    pub(crate) most: usize,
    /// Units of a cube, where rows are narrow enough to share one.
    pub(crate) cube: usize,
    /// Units of a cube, past which a row is spread over a cluster.
    pub(crate) part: usize,
}

impl Appetite {
    pub(crate) const USUAL: Self = Self { usual: 4, most: 8, cube: 128, part: MOST_UNITS };

    /// Of a kernel that holds a row of `width` in f32 from its read to its write. Several small cubes
    /// on a multiprocessor fill each other's waits for their clusters.
    pub(crate) fn for_softmax(client: &Client, width: usize) -> Self {
        match client.properties().features.cube_cluster && width > 16_384 {
            true => Self { usual: 7, part: 256, ..Self::USUAL },
            false => Self::USUAL,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Layout {
    /// A team's units in one cube: a power of two, or whole planes.
    pub(crate) units: usize,
    /// Teams in a cube.
    pub(crate) teams: usize,
    /// Cubes of the cluster that a team spans.
    pub(crate) cubes: usize,
    /// Chunks that a unit takes in one round.
    pub(crate) chunks: usize,
    /// Whether one round covers the row, so that it is read only once.
    pub(crate) holds: bool,
    /// Units that can shuffle with each other.
    pub(super) lanes: usize,
    /// Elements in one memory access.
    pub(crate) vector: usize,
}

impl Layout {
    /// For the rows of `views`, which lie along their last dimension and have the first's width.
    pub(crate) fn new(client: &Client, views: &[&View], appetite: Appetite) -> Self {
        let device = client.properties();
        let plane = device.hardware.plane_size_min as usize;
        let most_units = MOST_UNITS.min(device.hardware.max_units_per_cube as usize);
        let total = views[0].width().div_ceil(CHUNK).max(1);
        let wanted = total.div_ceil(appetite.usual);

        let largest = if appetite.most > 0 { cluster::largest(client) } else { 1 };
        let spread = wanted.div_ceil(appetite.part).next_power_of_two().min(largest);
        let units = match wanted.div_ceil(spread) {
            few if few <= plane => few.next_power_of_two(),
            many => many.next_multiple_of(plane).min(most_units),
        };
        let share = total.div_ceil(units * spread);
        let holds = share <= appetite.most.max(appetite.usual);
        let fits = |&width: &usize| {
            width <= device.hardware.max_vector_size
                && views.iter().all(|view| view.fits_vectors(view.rank() - 1, width))
        };
        Self {
            units,
            teams: if spread > 1 { 1 } else { (appetite.cube.min(most_units) / units).max(1) },
            cubes: if holds { spread } else { 1 },
            chunks: if holds { share } else { appetite.usual },
            holds,
            lanes: units.min(plane),
            vector: [CHUNK, 4, 2].into_iter().find(fits).unwrap_or(1),
        }
    }

    /// Elements that a unit takes in one round.
    pub(crate) fn share(self) -> usize {
        self.chunks * CHUNK
    }

    /// Groups of lanes in a team.
    pub(crate) fn planes(self) -> usize {
        self.units * self.cubes / self.lanes
    }

    /// Lanes that between them read what every plane has posted.
    pub(super) fn group(self) -> usize {
        self.planes().next_power_of_two().min(self.lanes)
    }

    pub(super) fn planes_per_lane(self) -> usize {
        self.planes().div_ceil(self.group())
    }

    /// Columns from one of a unit's chunks to its next.
    pub(super) fn stride(self) -> usize {
        self.units * self.cubes * CHUNK
    }

    pub(crate) fn cube_dim(self) -> CubeDim {
        CubeDim::new_2d(self.units as u32, self.teams as u32)
    }

    /// Cubes enough for a team on each of `rows` rows.
    pub(crate) fn cube_count(self, client: &Client, rows: usize) -> CubeCount {
        grid::cubes(client, rows.div_ceil(self.teams) * self.cubes)
    }

    pub(crate) fn extent(view: &View) -> ExtentLaunch {
        ExtentLaunch::new(view.height(), view.width())
    }
}
