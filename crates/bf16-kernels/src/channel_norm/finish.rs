//! The second pass of a channel norm's sums: a team of units joins the partials of one group.

use cubecl::prelude::*;

use super::partials::{Partials, about, centered};
use super::{ChannelNorm, Running, new_table};
use crate::dtype::{narrow_one, widen_one};
use crate::expression::{Fold, join_threads};
use crate::grid::{self, CUBE_UNITS};
use crate::math::zeros;
use crate::ptx::await_previous_kernel;
use crate::read_only::ReadOnly;
use crate::{Dtype, View};

/// A vector with an element for each channel.
#[derive(CubeLaunch, CubeType)]
struct PerChannel<P: Numeric> {
    values: ComptimeOption<Box<[P]>>,
    stride: usize,
}

#[cube]
impl<P: Numeric> PerChannel<P> {
    fn get(&self, channel: usize, #[comptime] absent: u32) -> f32 {
        #[comptime]
        match &self.values {
            ComptimeOption::Some(values) => widen_one::<P>(values[channel * self.stride]),
            ComptimeOption::None => f32::cast_from(absent),
        }
    }
}

fn per_channel<P: Numeric>(view: Option<&View>) -> PerChannelLaunch<P> {
    PerChannelLaunch::new(view.map(View::buffer).into(), view.map_or(0, |view| view.strides[0]))
}

/// The partials, and the teams that join them. A place is a channel of one image that is kept apart.
#[derive(CubeLaunch, CubeType)]
struct Teams {
    pairs: Box<[f32]>,
    channels: usize,
    places: usize,
    segments: usize,
    channels_per_group: usize,
    /// Of one team: a power of two.
    threads: usize,
    /// The terms of a group.
    count: f32,
}

#[cube]
impl Teams {
    fn index(&self) -> usize {
        ABSOLUTE_POS / self.threads
    }

    fn thread(&self) -> usize {
        UNIT_POS as usize % self.threads
    }

    fn pair(&self, index: usize) -> (f32, f32) {
        (self.pairs[2 * index], self.pairs[2 * index + 1])
    }

    /// The sums over the team, which each of its units gets. All the cube's units must call it.
    fn total(&self, sums: &mut Array<f32>) -> (f32, f32) {
        let mut indices = Array::<u32>::new(2usize);
        join_threads::<f32>(sums, &mut indices, self.thread(), self.threads, 1, 2usize, Fold::Sum);
        let mut totals = Shared::<[f32]>::new_slice(comptime![2 * CUBE_UNITS]);
        let first = UNIT_POS as usize - self.thread();
        if self.thread() == 0 {
            totals[2 * first] = sums[0usize];
            totals[2 * first + 1] = sums[1usize];
        }
        sync_cube();
        (totals[2 * first], totals[2 * first + 1])
    }
}

impl Partials {
    /// The argument for teams that each join up to `most` partials, and a grid of `teams` of them.
    fn teams(
        &self,
        client: &Client,
        most: usize,
        teams: usize,
    ) -> (TeamsLaunch, CubeCount, CubeDim) {
        let [images, channels, segments, _] = self.pairs.shape[..] else { unreachable!() };
        let threads = most.div_ceil(2).next_power_of_two().min(CUBE_UNITS);
        let (cubes, units) = grid::units(client, teams * threads);
        let (group, places) = (self.channels_per_group, images * channels);
        let count = (self.terms * group) as f32;
        let pairs = self.pairs.buffer();
        (TeamsLaunch::new(pairs, channels, places, segments, group, threads, count), cubes, units)
    }

    fn groups(&self) -> usize {
        self.pairs.shape[0] * self.pairs.shape[1] / self.channels_per_group
    }

    fn per_group(&self) -> usize {
        self.channels_per_group * self.pairs.shape[2]
    }

    fn address_type(&self) -> AddressType {
        // The grid has up to a cube for each place.
        let is_small = self.pairs.len() < (1 << 31) / CUBE_UNITS;
        if is_small { AddressType::U32 } else { AddressType::U64 }
    }
}

#[derive(CubeLaunch, CubeType)]
struct Averages {
    old_means: ReadOnly<PerChannel<f32>>,
    old_variances: ReadOnly<PerChannel<f32>>,
    momentum: f32,
    means: Box<[f32]>,
    variances: Box<[f32]>,
}

#[cube]
impl Averages {
    fn update(&mut self, channel: usize, mean: f32, variance: f32) {
        let kept = 1.0f32 - self.momentum;
        self.means[channel] = fma(self.old_means.get(channel, 0u32), kept, mean * self.momentum);
        self.variances[channel] =
            fma(self.old_variances.get(channel, 0u32), kept, variance * self.momentum);
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn join_moments<P: Numeric>(
    teams: &Teams,
    gamma: &PerChannel<P>,
    table: &mut [f32],
    averages: &mut ComptimeOption<Averages>,
    terms: usize,
    length: usize,
    epsilon: f32,
    #[define(P)] _storage: ElemType,
) {
    await_previous_kernel();
    let exists = teams.index() * teams.channels_per_group < teams.places;
    let first = select(exists, teams.index() * teams.channels_per_group, 0usize);
    let (start, pivot) = (first * teams.segments, teams.pair(first * teams.segments).0);
    let mut sums = zeros(2usize);
    for index in
        range_stepped(teams.thread(), teams.channels_per_group * teams.segments, teams.threads)
    {
        let count = min(length, terms - index % teams.segments * length);
        let pair = about(pivot, teams.pair(start + index), f32::cast_from(count));
        sums[0usize] += pair.0;
        sums[1usize] += pair.1;
    }
    let (mean, squares) = centered(pivot, teams.total(&mut sums), teams.count);
    let variance = squares / teams.count;
    let reciprocal = 1.0f32 / (variance + epsilon).sqrt();
    let end = select(exists, first + teams.channels_per_group, 0usize);
    for place in range_stepped(first + teams.thread(), end, teams.threads) {
        table[place] = mean;
        table[teams.places + place] = gamma.get(place % teams.channels, 1u32) * reciprocal;
        table[2 * teams.places + place] = reciprocal;
        #[comptime]
        if let ComptimeOption::Some(averages) = averages {
            averages.update(place, mean, variance);
        }
    }
}

pub(super) fn statistics(
    client: &Client,
    partials: &Partials,
    gamma: Option<&View>,
    epsilon: f32,
    running: Option<Running>,
) -> Vec<View> {
    let [images, channels] = [0, 1].map(|dim| partials.pairs.shape[dim]);
    let mut outputs = vec![new_table(client, &[ChannelNorm::STATISTICS, images, channels])];
    let averages = running.map(|Running { averages, momentum }| {
        let [means, variances] =
            [0, 1].map(|index| per_channel(averages.as_ref().map(|old| &old[index])));
        outputs.extend([(); 2].map(|()| new_table(client, &[channels])));
        AveragesLaunch::new(means, variances, momentum, outputs[1].buffer(), outputs[2].buffer())
    });
    let (teams, cubes, units) = partials.teams(client, partials.per_group(), partials.groups());
    // SAFETY: a team past the last reads the first group, and stores nothing.
    unsafe {
        join_moments::launch_unchecked(
            client,
            cubes,
            units,
            partials.address_type(),
            teams,
            per_channel(gamma),
            outputs[0].buffer(),
            averages.into(),
            partials.terms,
            partials.length,
            epsilon,
            gamma.map_or(Dtype::F32, View::dtype).storage(client),
        );
    }
    outputs
}

#[derive(CubeLaunch, CubeType)]
struct ParameterGradients<P: Numeric> {
    gamma: Box<[P]>,
    beta: Box<[P]>,
}

/// The first teams each correct a group. Any others each sum the parameters' gradients of a channel.
#[cube(launch_unchecked, address_type = "dynamic")]
fn join_gradients<P: Numeric>(
    teams: &Teams,
    gamma: &PerChannel<P>,
    reciprocals: &[f32],
    skipped: usize,
    table: &mut [f32],
    gradients: &mut ComptimeOption<ParameterGradients<P>>,
    #[define(P)] _storage: ElemType,
) {
    await_previous_kernel();
    let groups = teams.places / teams.channels_per_group;
    let is_group = teams.index() < groups;
    let first = select(is_group, teams.index() * teams.channels_per_group, teams.index() - groups);
    let images = select(first < teams.channels, teams.places / teams.channels, 0usize);
    let (places, step) = (
        select(is_group, teams.channels_per_group, images),
        select(is_group, 1usize, teams.channels),
    );
    let mut sums = zeros(2usize);
    for index in range_stepped(teams.thread(), places * teams.segments, teams.threads) {
        let place = first + index / teams.segments * step;
        let pair = teams.pair(place * teams.segments + index % teams.segments);
        let weight = select(is_group, gamma.get(place % teams.channels, 1u32), 1.0f32);
        sums[0usize] = fma(pair.0, weight, sums[0usize]);
        sums[1usize] = fma(pair.1 * reciprocals[skipped + place], weight, sums[1usize]);
    }
    let (sum, product) = teams.total(&mut sums);
    if is_group {
        let reciprocal = reciprocals[skipped + first];
        for place in range_stepped(first + teams.thread(), first + places, teams.threads) {
            table[place] = -product / teams.count * reciprocal * reciprocal;
            table[teams.places + place] = -sum / teams.count * reciprocal;
        }
    } else if images > 0 && teams.thread() == 0 {
        #[comptime]
        if let ComptimeOption::Some(gradients) = gradients {
            gradients.gamma[first] = narrow_one::<P>(product);
            gradients.beta[first] = narrow_one::<P>(sum);
        }
    }
}

/// `statistics` must be row-major.
pub(super) fn corrections(
    client: &Client,
    partials: &Partials,
    statistics: &View,
    gamma: Option<&View>,
) -> Vec<View> {
    let [images, channels] = [0, 1].map(|dim| partials.pairs.shape[dim]);
    let mut outputs = vec![new_table(client, &[ChannelNorm::CORRECTIONS, images, channels])];
    let gradients = gamma.map(|gamma| {
        outputs.extend([(); 2].map(|()| gamma.empty_like(client)));
        ParameterGradientsLaunch::new(outputs[1].buffer(), outputs[2].buffer())
    });
    // A channel has partials in every image, but the order of a group's sum must not depend on them.
    let most = partials.per_group().max(64);
    let teams = partials.groups() + gamma.map_or(0, |_| channels);
    let (teams, cubes, units) = partials.teams(client, most, teams);
    // SAFETY: a team past the last has no places.
    unsafe {
        join_gradients::launch_unchecked(
            client,
            cubes,
            units,
            partials.address_type(),
            teams,
            per_channel(gamma),
            statistics.buffer(),
            2 * statistics.strides[0],
            outputs[0].buffer(),
            gradients.into(),
            gamma.map_or(Dtype::F32, View::dtype).storage(client),
        );
    }
    outputs
}
