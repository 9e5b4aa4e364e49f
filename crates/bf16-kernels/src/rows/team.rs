//! The units that work on one row, and their reduction.

use cubecl::prelude::*;
use cubecl_cpp::cuda::ptx::generic_to_shared;

use super::layout::{CHUNK, Layout};
use crate::ptx::await_previous_kernel;
use crate::ptx::barrier::Barrier;
use crate::ptx::cluster::{announce_to_cluster, await_cluster, send_to};

/// Values that one reduction can carry.
const MOST_VALUES: usize = 2;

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
fn combine(a: f32, b: f32, #[comptime] operation: Operation) -> f32 {
    if comptime![operation == Operation::Sum] { a + b } else { max(a, b) }
}

#[cube]
impl Team {
    /// Call first thing in the kernel.
    pub(crate) fn new(extent: &Extent, #[comptime] layout: Layout) -> Team {
        let mut arrivals = 0u32;
        if comptime![layout.cubes > 1] {
            arrivals = generic_to_shared::<u64>(Shared::<[u64]>::new_slice(2usize).as_ptr());
            if UNIT_POS < 2 {
                Barrier { address: arrivals + UNIT_POS * 8 }.init(1u32);
            }
            announce_to_cluster();
        }
        await_previous_kernel();
        let planes = comptime![layout.units * layout.cubes / layout.lanes];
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
        self.reduce_one(value, Operation::Sum)
    }

    /// Up to two sums for the price of one barrier.
    pub(crate) fn sums(&mut self, values: &mut Array<f32>, #[comptime] count: usize) {
        self.reduce(values, count, Operation::Sum);
    }

    pub(crate) fn max(&mut self, value: f32) -> f32 {
        self.reduce_one(value, Operation::Max)
    }

    fn reduce_one(&mut self, value: f32, #[comptime] operation: Operation) -> f32 {
        let mut values = Array::<f32>::new(1usize);
        values[0] = value;
        self.reduce(&mut values, 1usize, operation);
        values[0]
    }

    fn reduce(
        &mut self,
        values: &mut Array<f32>,
        #[comptime] count: usize,
        #[comptime] operation: Operation,
    ) {
        let layout = comptime![self.layout];
        let planes = comptime![layout.units * layout.cubes / layout.lanes];
        across_lanes(values, count, layout.lanes, operation);
        if comptime![planes > 1] {
            let half = self.reductions % 2 * layout.teams + UNIT_POS_Y as usize;
            let first = half * comptime![MOST_VALUES * planes];
            self.publish(&*values, count, first + self.unit / layout.lanes, planes);
            // Each group of lanes adds up all the planes' values.
            let group = comptime![planes.next_power_of_two().min(layout.lanes)];
            let lane = self.unit % group;
            let neutral = comptime![if operation == Operation::Sum { 0.0 } else { f32::MIN }];
            #[unroll]
            for i in 0..count {
                let mut value = neutral.runtime();
                #[unroll]
                for step in 0..comptime![planes.div_ceil(group)] {
                    let plane = lane + step * group;
                    if plane < planes {
                        value =
                            combine(value, self.partials[first + i * planes + plane], operation);
                    }
                }
                values[i] = value;
            }
            across_lanes(values, count, group, operation);
        }
    }

    /// Hands this plane's values to every cube of the team, and waits for the other planes'.
    fn publish(
        &mut self,
        values: &Array<f32>,
        #[comptime] count: usize,
        slot: usize,
        #[comptime] planes: usize,
    ) {
        let layout = comptime![self.layout];
        let lane = self.unit % layout.lanes;
        if comptime![layout.cubes > 1] {
            if self.reductions == 0 {
                await_cluster();
            }
            let arrival = Barrier { address: self.arrivals + self.reductions as u32 % 2 * 8 };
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
            arrival.wait(self.reductions as u32 / 2 % 2);
        } else {
            if lane == 0 {
                #[unroll]
                for i in 0..count {
                    self.partials[slot + i * planes] = values[i];
                }
            }
            sync_cube();
        }
        self.reductions += 1;
    }
}

#[cube]
fn across_lanes(
    values: &mut Array<f32>,
    #[comptime] count: usize,
    #[comptime] lanes: usize,
    #[comptime] operation: Operation,
) {
    #[unroll]
    for step in 0..comptime![lanes.ilog2()] {
        #[unroll]
        for i in 0..count {
            let other = plane_shuffle_xor(values[i], comptime![1u32 << step].runtime());
            values[i] = combine(values[i], other, operation);
        }
    }
}
