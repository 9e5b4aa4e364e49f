//! The units that work on one row, and their reduction.

use cubecl::prelude::*;
use cubecl_cpp::cuda::ptx::generic_to_shared;

use super::layout::{CHUNK, Layout};
use crate::math::exp;
use crate::ptx::await_previous_kernel;
use crate::ptx::barrier::Barrier;
use crate::ptx::cluster::{announce_to_cluster, await_cluster, launch_in_clusters, send_to};

/// Values that one reduction can carry.
const MOST_VALUES: usize = 3;

#[derive(CubeLaunch, CubeType)]
pub(crate) struct Extent {
    pub(crate) rows: usize,
    pub(crate) width: usize,
}

/// Every unit of a cube must take part in every reduction. A team past the last row does so too,
/// with a width of 0.
#[derive(CubeType)]
pub(crate) struct Team {
    pub(crate) row: usize,
    pub(crate) width: usize,
    /// This unit's place in the team.
    pub(crate) unit: usize,
    /// Two halves that take turns, so that a reduction needs only one barrier.
    partials: Shared<[f32]>,
    /// In a cluster, the address of a barrier for each half.
    arrivals: u32,
    reductions: usize,
    #[cube(comptime)]
    pub(crate) layout: Layout,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Operation {
    Sum,
    Max,
}

#[cube]
impl Team {
    /// Call first thing in the kernel.
    pub(crate) fn new(extent: &Extent, #[comptime] layout: Layout) -> Team {
        let mut arrivals = 0u32;
        if comptime![layout.cubes > 1] {
            launch_in_clusters(comptime![layout.cubes as u32]);
            arrivals = generic_to_shared::<u64>(Shared::<[u64]>::new_slice(2usize).as_ptr());
            if UNIT_POS < 2 {
                Barrier { address: arrivals + UNIT_POS * 8 }.init(1u32);
            }
            announce_to_cluster();
        }
        await_previous_kernel();
        let planes = comptime![layout.planes()];
        let slots = comptime![if planes > 1 { 2 * MOST_VALUES * layout.teams * planes } else { 1 }];
        let row = Team::index(layout);
        Team {
            row: min(row, extent.rows - 1),
            width: select(row < extent.rows, extent.width, 0usize),
            unit: CUBE_POS % layout.cubes * layout.units + UNIT_POS_X as usize,
            partials: Shared::<[f32]>::new_slice(slots),
            arrivals,
            reductions: 0usize,
            layout,
        }
    }

    /// This team's place in the grid, which is its first row.
    pub(crate) fn index(#[comptime] layout: Layout) -> usize {
        CUBE_POS / layout.cubes * layout.teams + UNIT_POS_Y as usize
    }

    pub(crate) fn move_to(&mut self, row: usize, extent: &Extent) {
        self.row = min(row, extent.rows - 1);
        self.width = select(row < extent.rows, extent.width, 0usize);
    }

    /// Whether this unit speaks for a row that exists.
    pub(crate) fn leads(&self) -> bool {
        self.unit == 0 && self.width > 0
    }

    /// Whether `column` of a row that exists is in this unit's share.
    pub(crate) fn holds_column(&self, column: usize) -> bool {
        column % comptime![self.layout.stride()] / CHUNK == self.unit && self.width > 0
    }

    pub(crate) fn rounds(&self) -> usize {
        if comptime![self.layout.holds] {
            1usize.runtime()
        } else {
            self.width.div_ceil(comptime![self.layout.stride() * self.layout.chunks])
        }
    }

    /// The column of element `index` of this unit's share in `round`.
    pub(crate) fn column(&self, round: usize, #[comptime] index: usize) -> usize {
        let stride = comptime![self.layout.stride()];
        let first = round * comptime![stride * self.layout.chunks] + self.unit * CHUNK;
        first + comptime![index / CHUNK * stride + index % CHUNK]
    }

    /// Whether that element lies inside the row.
    pub(crate) fn has(&self, round: usize, #[comptime] index: usize) -> bool {
        // The same test for a whole vector, which the compiler then makes once.
        self.column(round, comptime![index - index % self.layout.vector]) < self.width
    }

    pub(crate) fn sum(&mut self, value: f32) -> f32 {
        let mut values = Array::<f32>::new(1usize);
        values[0] = value;
        self.sums(&mut values, 1usize);
        values[0]
    }

    /// Several sums for the price of one barrier.
    pub(crate) fn sums(&mut self, values: &mut Array<f32>, #[comptime] count: usize) {
        self.start_sums(values, count);
        self.finish_sums(values, count);
    }

    /// The first half of [`Self::sums`]. In a cluster it does not wait.
    pub(crate) fn start_sums(&mut self, values: &mut Array<f32>, #[comptime] count: usize) {
        #[unroll]
        for i in 0..count {
            values[i] = self.plane_sum(values[i]);
        }
        if comptime![self.layout.planes() > 1] {
            self.send(&*values, count);
        }
    }

    /// It must come before the next reduction starts.
    pub(crate) fn finish_sums(&mut self, values: &mut Array<f32>, #[comptime] count: usize) {
        if comptime![self.layout.planes() > 1] {
            let first = self.receive();
            #[unroll]
            for i in 0..count {
                let mut sum = 0.0f32;
                #[unroll]
                for step in 0..comptime![self.layout.planes_per_lane()] {
                    sum += self.posted(first, i, step, 0.0f32);
                }
                values[i] = self.across_planes(sum, Operation::Sum);
            }
        }
    }

    /// Over the team's units in this plane.
    pub(crate) fn plane_sum(&self, value: f32) -> f32 {
        across_lanes(value, comptime![self.layout.lanes], Operation::Sum)
    }

    /// The row's maximum and its sum of `exp(x - maximum)`, from each unit's own.
    pub(crate) fn normalizer(&mut self, own_max: f32, own_sum: f32) -> (f32, f32) {
        let mut values = Array::<f32>::new(2usize);
        values[0] = across_lanes(own_max, comptime![self.layout.lanes], Operation::Max);
        values[1] = self.plane_sum(own_sum * exp(own_max - values[0]));
        if comptime![self.layout.planes() > 1] {
            let (first, lowest) = (self.post(&values, 2usize), comptime![f32::MIN].runtime());
            let steps = comptime![self.layout.planes_per_lane()];
            let mut largest = lowest;
            #[unroll]
            for step in 0..steps {
                largest = max(largest, self.posted(first, 0usize, step, lowest));
            }
            values[0] = self.across_planes(largest, Operation::Max);
            let mut sum = 0.0f32;
            #[unroll]
            for step in 0..steps {
                let decay = exp(self.posted(first, 0usize, step, lowest) - values[0]);
                sum = fma(self.posted(first, 1usize, step, 0.0f32), decay, sum);
            }
            values[1] = self.across_planes(sum, Operation::Sum);
        }
        (values[0], values[1])
    }

    /// The row's mean and the sum of the squares about it. Each plane gives its count and its mean,
    /// and each unit its squares about that mean, so nothing cancels.
    pub(crate) fn moments(&mut self, count: f32, mean: f32, squares: f32) -> (f32, f32) {
        let mut values = Array::<f32>::new(3usize);
        values[0] = count;
        values[1] = mean;
        values[2] = self.plane_sum(squares);
        if comptime![self.layout.planes() > 1] {
            let (first, steps) =
                (self.post(&values, 3usize), comptime![self.layout.planes_per_lane()]);
            let mut sum = 0.0f32;
            #[unroll]
            for step in 0..steps {
                let count = self.posted(first, 0usize, step, 0.0f32);
                sum = fma(count, self.posted(first, 1usize, step, 0.0f32), sum);
            }
            values[1] =
                self.across_planes(sum, Operation::Sum) / f32::cast_from(max(self.width, 1usize));
            let mut spread = 0.0f32;
            #[unroll]
            for step in 0..steps {
                let offset = self.posted(first, 1usize, step, 0.0f32) - values[1];
                let weighted = self.posted(first, 0usize, step, 0.0f32) * offset;
                spread += fma(weighted, offset, self.posted(first, 2usize, step, 0.0f32));
            }
            values[2] = self.across_planes(spread, Operation::Sum);
        }
        (values[1], values[2])
    }

    /// Exchanges the planes' `values`, and returns where they lie.
    fn post(&mut self, values: &Array<f32>, #[comptime] count: usize) -> usize {
        self.send(values, count);
        self.receive()
    }

    /// Where the values of the reduction under way lie.
    fn first_slot(&self) -> usize {
        let half = self.reductions % 2 * comptime![self.layout.teams] + UNIT_POS_Y as usize;
        half * comptime![MOST_VALUES * self.layout.planes()]
    }

    fn arrival(&self) -> Barrier {
        Barrier { address: self.arrivals + self.reductions as u32 % 2 * 8 }
    }

    /// Value `index` of the plane that this lane takes in `step`, or `neutral` if there is none.
    fn posted(
        &self,
        first: usize,
        #[comptime] index: usize,
        #[comptime] step: usize,
        neutral: f32,
    ) -> f32 {
        let (group, planes) = (comptime![self.layout.group()], comptime![self.layout.planes()]);
        let plane = self.unit % group + step * group;
        select(
            plane < planes,
            self.partials[first + index * planes + min(plane, planes - 1)],
            neutral,
        )
    }

    fn across_planes(&self, value: f32, #[comptime] operation: Operation) -> f32 {
        across_lanes(value, comptime![self.layout.group()], operation)
    }

    /// Hands this plane's values to every cube of the team.
    fn send(&mut self, values: &Array<f32>, #[comptime] count: usize) {
        let (layout, planes) = (comptime![self.layout], comptime![self.layout.planes()]);
        let (lane, slot) = (self.unit % layout.lanes, self.first_slot() + self.unit / layout.lanes);
        if comptime![layout.cubes > 1] {
            if self.reductions == 0 {
                await_cluster();
            }
            let arrival = self.arrival();
            if UNIT_POS == 0 {
                arrival.expect(comptime![(count * planes * 4) as u32]);
            }
            if lane < layout.cubes {
                let address = generic_to_shared::<f32>(self.partials.as_ptr()) + slot as u32 * 4;
                #[unroll]
                for i in 0..count {
                    send_to(
                        lane as u32,
                        address + comptime![(i * planes * 4) as u32],
                        values[i],
                        arrival,
                    );
                }
            }
        } else if lane == 0 {
            #[unroll]
            for i in 0..count {
                self.partials[slot + i * planes] = values[i];
            }
        }
    }

    /// Waits for the other planes' values, and returns where they lie.
    fn receive(&mut self) -> usize {
        if comptime![self.layout.cubes > 1] {
            self.arrival().wait(self.reductions as u32 / 2 % 2);
        } else {
            sync_cube();
        }
        let first = self.first_slot();
        self.reductions += 1;
        first
    }
}

#[cube]
fn across_lanes(value: f32, #[comptime] lanes: usize, #[comptime] operation: Operation) -> f32 {
    let mut value = value;
    #[unroll]
    for step in 0..comptime![lanes.ilog2()] {
        let other = plane_shuffle_xor(value, comptime![1u32 << step].runtime());
        value =
            if comptime![operation == Operation::Sum] { value + other } else { max(value, other) };
    }
    value
}
