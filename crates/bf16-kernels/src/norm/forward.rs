use cubecl::prelude::*;

use super::{BETA, GAMMA, Norm, require_parameter};
use crate::error::require_alike;
use crate::math::minus_zero;
use crate::rows::{Appetite, Extent, Layout, Rows, Staged, Team, optional_rows, rows_argument};
use crate::{Dtype, Error, View, grid};

#[derive(CubeLaunch, CubeType)]
struct Affine<P: Numeric, N: Size> {
    gamma: Rows<P, N>,
    beta: ComptimeOption<Rows<P, N>>,
    epsilon: f32,
    #[cube(comptime)]
    centered: bool,
    /// Whether the rows, and gamma and beta, pass through shared memory.
    #[cube(comptime)]
    staged: bool,
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn norm_forward<S: Numeric, P: Numeric, N: Size>(
    x: &Rows<S, N>,
    affine: &Affine<P, N>,
    y: &mut Rows<S, N>,
    statistics: &mut [f32],
    extent: &Extent,
    turns: usize,
    #[comptime] layout: Layout,
    #[define(S, P)] _storage: [ElemType; 2],
) {
    let mut team = Team::new(extent, layout);
    let mut values = Array::<f32>::new(comptime![layout.share()]);
    let parameters = Staged::<P, N>::new(layout, affine.staged);
    if affine.staged {
        let stages = Staged::<S, N>::new(layout, true);
        // They arrive with the first row.
        parameters.fetch(&affine.gamma, 0usize, extent.width, GAMMA, &team);
        #[comptime]
        if let ComptimeOption::Some(beta) = &affine.beta {
            parameters.fetch(beta, 0usize, extent.width, BETA, &team);
        }
        for turn in 0..turns {
            stages.take(x, &mut values, (turn, turns), &mut team, extent);
            normalize_row(x, &mut values, affine, &parameters, y, statistics, &mut team);
        }
    } else {
        if layout.holds {
            x.read_into(&mut values, &team, 0usize, 0.0f32);
        }
        normalize_row(x, &mut values, affine, &parameters, y, statistics, &mut team);
    }
}

#[cube]
fn normalize_row<S: Numeric, P: Numeric, N: Size>(
    x: &Rows<S, N>,
    values: &mut Array<f32>,
    affine: &Affine<P, N>,
    parameters: &Staged<P, N>,
    y: &mut Rows<S, N>,
    statistics: &mut [f32],
    team: &mut Team,
) {
    let layout = comptime![team.layout];
    let (share, centered) = (comptime![layout.share()], comptime![affine.centered]);
    let (count, nearby) = plane_mean(x, values, &*team, centered);

    let mut squares = 0.0f32;
    for round in 0..team.rounds() {
        x.read_again(values, &*team, round, 0.0f32);
        center(values, nearby, &*team, round, centered);
        #[unroll]
        for i in 0..share {
            squares = fma(values[i], values[i], squares);
        }
    }
    let (mean, squares) =
        if centered { team.moments(count, nearby, squares) } else { (nearby, team.sum(squares)) };
    let scale = (squares / f32::cast_from(team.width) + affine.epsilon).inverse_sqrt();
    let shift = if centered { (nearby - mean) * scale } else { minus_zero() };
    if team.leads() {
        statistics[team.row * 2] = mean;
        statistics[team.row * 2 + 1] = scale;
    }

    for round in 0..team.rounds() {
        x.read_again(values, &*team, round, 0.0f32);
        center(values, nearby, &*team, round, comptime![centered && !layout.holds]);
        let gamma = parameters.or_read(GAMMA, &affine.gamma, &*team, round);
        #[comptime]
        match &affine.beta {
            ComptimeOption::Some(beta) => {
                let beta = parameters.or_read(BETA, beta, &*team, round);
                #[unroll]
                for i in 0..share {
                    values[i] = fma(fma(values[i], scale, shift), gamma[i], beta[i]);
                }
            }
            ComptimeOption::None =>
            {
                #[unroll]
                for i in 0..share {
                    values[i] = fma(values[i], scale, shift) * gamma[i];
                }
            }
        }
        y.write(&*values, &*team, round);
    }
}

/// How many elements of the row this plane has, and their mean; or zeros, if it is not `centered`.
#[cube]
fn plane_mean<S: Numeric, N: Size>(
    x: &Rows<S, N>,
    values: &mut Array<f32>,
    team: &Team,
    #[comptime] centered: bool,
) -> (f32, f32) {
    let mut count = 0.0f32;
    let mut mean = 0.0f32;
    if centered {
        let width = comptime![team.layout.vector];
        for round in 0..team.rounds() {
            x.read_again(values, team, round, 0.0f32);
            #[unroll]
            for i in 0..comptime![team.layout.share()] {
                mean += values[i];
                if comptime![i % width == 0] {
                    count += select(team.has(round, i), comptime![width as f32].runtime(), 0.0f32);
                }
            }
        }
        count = team.plane_sum(count);
        mean = team.plane_sum(mean) / max(count, 1.0f32);
    }
    (count, mean)
}

/// Subtracts `mean`, and leaves 0 past the end of the row.
#[cube]
fn center(
    values: &mut Array<f32>,
    mean: f32,
    team: &Team,
    round: usize,
    #[comptime] centered: bool,
) {
    if centered {
        #[unroll]
        for i in 0..comptime![team.layout.share()] {
            values[i] = select(team.has(round, i), values[i] - mean, 0.0f32);
        }
    }
}

impl Norm {
    /// `gamma` and `beta` have the width of `x`, and one type, which may differ from its. Returns
    /// the output, and the f32 statistics for the backward pass.
    pub fn forward(
        self,
        client: &Client,
        x: &View,
        gamma: &View,
        beta: Option<&View>,
    ) -> Result<[View; 2], Error> {
        require_parameter("gamma", gamma, x)?;
        beta.map_or(Ok(()), |beta| require_alike(gamma, &[("beta", beta)]))?;
        let y = x.empty_like(client);
        let statistics = View::empty(client, &Self::statistics_shape(x.shape()), Dtype::F32);
        if x.len() == 0 {
            return Ok([y, statistics]);
        }
        let views: Vec<_> = [x, &y, gamma].into_iter().chain(beta).collect();
        let layout = Layout::new(client, &views, Appetite::USUAL);
        let turns = layout.turns(client, x.height());
        // SAFETY: a team guards its columns, and writes only to a row that exists.
        unsafe {
            norm_forward::launch_unchecked(
                client,
                layout.cube_count(client, x.height().div_ceil(turns.unwrap_or(1))),
                layout.cube_dim(),
                grid::address_type(views.into_iter().chain([&statistics])),
                layout.vector,
                rows_argument(x, layout),
                AffineLaunch::new(
                    rows_argument(gamma, layout),
                    optional_rows(beta, layout),
                    self.epsilon,
                    self.centered,
                    turns.is_some(),
                ),
                rows_argument(&y, layout),
                statistics.buffer(),
                Layout::extent(x),
                turns.unwrap_or(1),
                layout,
                [x.dtype.storage(client), gamma.dtype.storage(client)],
            );
        }
        Ok([y, statistics])
    }
}
