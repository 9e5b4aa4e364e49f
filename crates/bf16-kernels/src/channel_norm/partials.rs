//! The first pass of a channel norm's sums: two numbers for each segment of each channel.
//!
//! Moments are taken about a value that is known to be near the mean, so that a large mean cancels
//! nothing. A unit uses its first term, and each join uses the mean of its first part.

use cubecl::prelude::*;

use super::{ChannelNorm, Over, new_table};
use crate::View;
use crate::expression::{Computed, Source, Space, coalesce, split};
use crate::grid::{self, CUBE_UNITS};
use crate::math::zeros;
use crate::ptx::await_previous_kernel;

/// Units that share a segment.
const THREADS: usize = 32;
/// Segments of one cube.
const TEAMS: usize = CUBE_UNITS / THREADS;
/// Evaluations whose loads are in flight together.
const IN_FLIGHT: usize = 4;

/// What is summed, by the nodes of the expression.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Terms {
    /// A partial is the mean of the node, and the sum of its squared deviations.
    Moments(u8),
    /// A partial is the sum of each node.
    Pair(u8, u8),
}

impl Terms {
    fn roots(self) -> (u8, u8) {
        match self {
            Self::Moments(root) => (root, root),
            Self::Pair(first, second) => (first, second),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Schedule {
    terms: Terms,
    /// Of one evaluation: its terms of one channel, and its channels. One of the two is 1.
    width: usize,
    count: usize,
    /// Whether neighbouring units take neighbouring terms, or neighbouring channels.
    along_terms: bool,
}

#[derive(CubeLaunch, CubeType)]
struct Extent {
    kept: Sequence<usize>,
    reduced: Sequence<usize>,
    /// Vectors of channels, over all the images that are kept apart.
    results: usize,
    /// Vectors of terms: in all, and in a segment.
    terms: usize,
    length: usize,
    segments: usize,
}

#[cube]
impl Extent {
    /// The result and the segment of a team of this cube. Those past the last have no terms.
    fn task(&self, team: usize) -> (usize, usize) {
        let task = CUBE_POS * TEAMS + team;
        (task % self.results, task / self.results)
    }

    fn evaluate(&self, source: &Source, at: (usize, usize), #[comptime] root: u8) -> Sequence<f32> {
        let mut coordinates = Sequence::<usize>::new();
        split(at.0, &self.kept, &mut coordinates);
        split(min(at.1, self.terms - 1), &self.reduced, &mut coordinates);
        source.lanes::<f32>(&coordinates, root)
    }
}

/// Sums of `count` deviations from `pivot` and of their squares, as a mean and the squares about it.
#[cube]
pub(super) fn centered(pivot: f32, sums: (f32, f32), count: f32) -> (f32, f32) {
    let shift = sums.0 / max(count, 1.0f32);
    let squares = fma(-shift, sums.0, sums.1);
    // A NaN must stay one.
    (pivot + shift, select(squares < 0.0f32, 0.0f32, squares))
}

/// The opposite: what `count` terms with these `moments` add to such sums.
#[cube]
pub(super) fn about(pivot: f32, moments: (f32, f32), count: f32) -> (f32, f32) {
    let shift = select(count > 0.0f32, moments.0 - pivot, 0.0f32);
    (count * shift, fma(count * shift, shift, moments.1))
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn sum_segments(source: &Source, out: &mut [f32], extent: &Extent, #[comptime] schedule: Schedule) {
    await_previous_kernel();
    let (count, roots) = (comptime![schedule.count], comptime![schedule.terms.roots()]);
    let is_moments = comptime![matches!(schedule.terms, Terms::Moments(_))];
    let unit = UNIT_POS as usize;
    let thread = if schedule.along_terms { unit % THREADS } else { unit / TEAMS };
    let team = if schedule.along_terms { unit / THREADS } else { unit % TEAMS };
    let (result, segment) = extent.task(team);
    let first = segment * extent.length + thread;
    let end = min((segment + 1) * extent.length, extent.terms);

    let (mut pivots, mut firsts, mut seconds) = (zeros(count), zeros(count), zeros(count));
    if is_moments {
        let values = extent.evaluate(source, (result, first), comptime![roots.0]);
        #[unroll]
        for slot in 0..count {
            pivots[slot] = values[slot];
        }
    }
    for start in range_stepped(first, end, THREADS * IN_FLIGHT) {
        #[unroll]
        for step in 0..IN_FLIGHT {
            let term = start + step * THREADS;
            let values = extent.evaluate(source, (result, term), comptime![roots.0]);
            let others = extent.evaluate(source, (result, term), comptime![roots.1]);
            #[unroll]
            for lane in 0..values.len() {
                let slot = comptime![lane % count];
                if is_moments {
                    let deviation = select(term < end, values[lane] - pivots[slot], 0.0f32);
                    firsts[slot] += deviation;
                    seconds[slot] = fma(deviation, deviation, seconds[slot]);
                } else {
                    firsts[slot] += select(term < end, values[lane], 0.0f32);
                    seconds[slot] += select(term < end, others[lane], 0.0f32);
                }
            }
        }
    }

    // Each thread has a row, in which a team's columns are its counts, and then each slot's pair.
    let pitch = comptime![(2 * count + 1) * TEAMS + 1];
    let mut posted = Shared::<[f32]>::new_slice(comptime![THREADS * pitch]);
    let own = f32::cast_from((end - min(first, end)).div_ceil(THREADS) * comptime![schedule.width]);
    posted[thread * pitch + team] = own;
    #[unroll]
    for slot in 0..count {
        let mut pair = (firsts[slot], seconds[slot]);
        if is_moments {
            pair = centered(pivots[slot], pair, own);
        }
        posted[thread * pitch + (1 + slot) * TEAMS + team] = pair.0;
        posted[thread * pitch + (1 + count + slot) * TEAMS + team] = pair.1;
    }
    sync_cube();

    let (result, segment) = extent.task(unit % TEAMS);
    if unit < count * TEAMS && segment < extent.segments {
        let pivot = posted[TEAMS + unit];
        let mut terms = 0.0f32;
        let mut sums = zeros(2usize);
        for row in 0..THREADS {
            let (start, column) = (row * pitch, TEAMS + unit);
            let mut pair = (posted[start + column], posted[start + count * TEAMS + column]);
            if is_moments {
                pair = about(pivot, pair, posted[start + unit % TEAMS]);
                terms += posted[start + unit % TEAMS];
            }
            sums[0usize] += pair.0;
            sums[1usize] += pair.1;
        }
        let mut pair = (sums[0usize], sums[1usize]);
        if is_moments {
            pair = centered(pivot, pair, terms);
        }
        let place = ((result * count + unit / TEAMS) * extent.segments + segment) * 2;
        out[place] = pair.0;
        out[place + 1] = pair.1;
    }
}

pub(super) struct Partials {
    /// `[images that are kept apart, channels, segments, 2]`.
    pub(super) pairs: View,
    /// Of one channel: all of them, and those of each segment but the last.
    pub(super) terms: usize,
    pub(super) length: usize,
    pub(super) channels_per_group: usize,
}

impl Partials {
    pub(super) fn of(client: &Client, norm: ChannelNorm, input: &Computed, terms: Terms) -> Self {
        let (graph, shape) = (input.graph, input.graph.shape());
        let is_kept = |dim: &usize| *dim == 1 || (*dim == 0 && norm.over != Over::Batch);
        let (kept, reduced): (Vec<_>, Vec<_>) = (0..shape.len()).partition(is_kept);
        let functions = graph.functions();
        let mut axes = coalesce(shape, &kept, &functions);
        let first_reduced = axes.len();
        axes.extend(coalesce(shape, &reduced, &functions));

        let along_terms = !norm.is_channels_last;
        let along = if along_terms { first_reduced } else { 0 };
        let mut space = Space::new(&axes, along, shape, &functions);
        space.walked = first_reduced..axes.len();
        // The lanes set the order of the terms, which must not depend on what was fused.
        let innermost = if along_terms { shape[2..].iter().product() } else { shape[1] };
        let widest = crate::view::ALIGNMENT.min(client.properties().hardware.max_vector_size);
        let divides = |n: usize| n.is_multiple_of(widest);
        let is_whole = divides(innermost) && divides(axes[along].size);
        space.lanes = if is_whole { widest } else { 1 };
        let (width, count) = if along_terms { (space.lanes, 1) } else { (1, space.lanes) };

        let size = |axis: usize| axes[axis].size / if axis == along { space.lanes } else { 1 };
        let [results, vectors]: [usize; 2] =
            [0..first_reduced, first_reduced..axes.len()].map(|axes| axes.map(size).product());
        let length = segment_length(norm.over, shape[1].div_ceil(count), vectors);
        let segments = vectors.div_ceil(length);
        let pairs = new_table(client, &[norm.over.table_shape(1, shape)[1], shape[1], segments, 2]);
        if grid::address_type([&pairs]) == AddressType::U64 {
            space.address_type = AddressType::U64;
        }
        let sizes = |axes: std::ops::Range<usize>| (axes.start..axes.end - 1).map(size).collect();
        let (kept, reduced) = (sizes(0..first_reduced), sizes(first_reduced..axes.len()));
        // SAFETY: the kernel clamps its result and its terms, and guards its stores.
        unsafe {
            sum_segments::launch_unchecked(
                client,
                grid::cubes(client, (results * segments).div_ceil(TEAMS)),
                CubeDim::new_1d(CUBE_UNITS as u32),
                space.address_type,
                space.source(client, graph, input.buffers, input.words),
                pairs.buffer(),
                ExtentLaunch::new(kept, reduced, results, vectors, length, segments),
                Schedule { terms, width, count, along_terms },
            );
        }
        let channels_per_group = norm.over.channels_per_group(shape[1]);
        Self { pairs, terms: vectors * width, length: length * width, channels_per_group }
    }
}

/// Short enough to fill a large card, and long enough to make up for a cube's join. It depends on
/// neither the card nor, where images are kept apart, the batch.
fn segment_length(over: Over, channel_vectors: usize, terms: usize) -> usize {
    const CUBES: usize = 512;
    const USUAL_BATCH: usize = 16;
    const LONGEST: usize = 64 * THREADS;

    let results = channel_vectors * if over == Over::Batch { 1 } else { USUAL_BATCH };
    let length = (terms * results).div_ceil(CUBES * TEAMS).min(LONGEST);
    terms.div_ceil(terms.div_ceil(length)).next_multiple_of(THREADS * IN_FLIGHT)
}
