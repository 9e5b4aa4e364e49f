use cubecl::prelude::*;

use super::{BETA, GAMMA, Norm, require_parameter};
use crate::error::require_alike;
use crate::expression::{Binary, Computed, ComputedRows, Expr};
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
fn norm_forward<S: Numeric, P: Numeric, O: Numeric, N: Size>(
    x: &Rows<S, N>,
    affine: &Affine<P, N>,
    y: &mut Rows<O, N>,
    statistics: &mut [f32],
    extent: &Extent,
    turns: usize,
    #[comptime] layout: Layout,
    #[define(S, P, O)] _storage: [ElemType; 3],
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

/// It computes its input, and stores that in `x` for the backward pass.
#[cube(launch_unchecked, address_type = "dynamic")]
fn norm_of_expression<P: Numeric, O: Numeric, N: Size>(
    input: &ComputedRows,
    x: &mut Rows<f32, N>,
    affine: &Affine<P, N>,
    y: &mut Rows<O, N>,
    statistics: &mut [f32],
    extent: &Extent,
    #[comptime] layout: Layout,
    #[define(P, O)] _storage: [ElemType; 2],
) {
    let mut team = Team::new(extent, layout);
    let mut values = Array::<f32>::new(comptime![layout.share()]);
    input.read_into(&mut values, &team);
    x.write(&values, &team, 0usize);
    let parameters = Staged::<P, N>::new(layout, false);
    normalize_row(&*x, &mut values, affine, &parameters, y, statistics, &mut team);
}

#[cube]
fn normalize_row<S: Numeric, P: Numeric, O: Numeric, N: Size>(
    x: &Rows<S, N>,
    values: &mut Array<f32>,
    affine: &Affine<P, N>,
    parameters: &Staged<P, N>,
    y: &mut Rows<O, N>,
    statistics: &mut [f32],
    team: &mut Team,
) {
    let layout = comptime![team.layout];
    let (share, centered) = (comptime![layout.share()], comptime![affine.centered]);
    let (count, nearby) = plane_mean(x, values, &*team, centered);

    let mut squares = 0.0f32;
    for round in 0..team.rounds() {
        x.read_again(values, &*team, round, 0.0f32);
        #[unroll]
        for vector in 0..comptime![share / layout.vector] {
            let (first, mut sum) = (comptime![vector * layout.vector], squares);
            #[unroll]
            for i in first..comptime![first + layout.vector] {
                let distance = if centered { values[i] - nearby } else { values[i] };
                sum = fma(distance, distance, sum);
            }
            // Centering spoils the zeros past the row's end. A select for each element instead of
            // each vector takes a third more registers, and a tenth more time.
            squares = if centered { select(team.has(round, first), sum, squares) } else { sum };
        }
    }
    let (mean, squares) =
        if centered { team.moments(count, nearby, squares) } else { (nearby, team.sum(squares)) };
    let scale = (squares / f32::cast_from(team.width) + affine.epsilon).inverse_sqrt();
    if team.leads() {
        statistics[team.row * 2] = mean;
        statistics[team.row * 2 + 1] = scale;
    }

    for round in 0..team.rounds() {
        x.read_again(values, &*team, round, 0.0f32);
        // These are the steps of `Norm::output`, which must give the same bits.
        #[unroll]
        for i in 0..share {
            values[i] = (if centered { values[i] - mean } else { values[i] }) * scale;
        }
        let gamma = parameters.or_read(GAMMA, &affine.gamma, &*team, round);
        #[comptime]
        match &affine.beta {
            ComptimeOption::Some(beta) => {
                let beta = parameters.or_read(BETA, beta, &*team, round);
                #[unroll]
                for i in 0..share {
                    values[i] = fma(values[i], gamma[i], beta[i]);
                }
            }
            ComptimeOption::None =>
            {
                #[unroll]
                for i in 0..share {
                    values[i] *= gamma[i];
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
        self.forward_in(client, (x, None), (gamma, beta), x.dtype)
    }

    /// The same with an output of `dtype`. If `x` is still to be `computed`, it must be row-major
    /// f32, and it is written too.
    #[doc(hidden)]
    pub fn forward_in(
        self,
        client: &Client,
        (x, computed): (&View, Option<Computed>),
        (gamma, beta): (&View, Option<&View>),
        dtype: Dtype,
    ) -> Result<[View; 2], Error> {
        require_parameter("gamma", gamma, x)?;
        beta.map_or(Ok(()), |beta| require_alike(gamma, &[("beta", beta)]))?;
        let y = View::empty(client, x.shape(), dtype);
        let statistics = View::empty(client, &Self::statistics_shape(x.shape()), Dtype::F32);
        if x.len() == 0 {
            return Ok([y, statistics]);
        }
        let views: Vec<_> = [x, &y, gamma].into_iter().chain(beta).collect();
        // Gamma and beta need registers too.
        let layout = Layout::new(client, &views, Appetite { most: 6, ..Appetite::USUAL });
        let turns = layout.turns(client, x.height(), [x, gamma]);
        let cubes = layout.cube_count(client, x.height().div_ceil(turns.unwrap_or(1)));
        let address_type = grid::address_type(views.into_iter().chain([&statistics]));
        let [input, parameter, output] = [x, gamma, &y].map(|view| view.dtype.storage(client));
        // SAFETY: a team guards its columns, and writes only to a row that exists.
        unsafe {
            match computed {
                Some(computed) if layout.absorbs() => {
                    let (rows, address_type) = computed.rows(client, layout, address_type);
                    norm_of_expression::launch_unchecked(
                        client,
                        cubes,
                        layout.cube_dim(),
                        address_type,
                        layout.vector,
                        rows,
                        rows_argument(x, layout),
                        self.affine(gamma, beta, layout, false),
                        rows_argument(&y, layout),
                        statistics.buffer(),
                        Layout::extent(x),
                        layout,
                        [parameter, output],
                    );
                }
                _ => {
                    computed.iter().for_each(|computed| computed.store(client, x));
                    norm_forward::launch_unchecked(
                        client,
                        cubes,
                        layout.cube_dim(),
                        address_type,
                        layout.vector,
                        rows_argument(x, layout),
                        self.affine(gamma, beta, layout, turns.is_some()),
                        rows_argument(&y, layout),
                        statistics.buffer(),
                        Layout::extent(x),
                        turns.unwrap_or(1),
                        layout,
                        [input, parameter, output],
                    );
                }
            }
        }
        Ok([y, statistics])
    }

    fn affine<P: Numeric, N: Size>(
        self,
        gamma: &View,
        beta: Option<&View>,
        layout: Layout,
        staged: bool,
    ) -> AffineLaunch<P, N> {
        let (gamma, beta) = (rows_argument(gamma, layout), optional_rows(beta, layout));
        AffineLaunch::new(gamma, beta, self.epsilon, self.centered, staged)
    }

    /// The output as an expression of the input, each row's statistics, and the parameters.
    #[doc(hidden)]
    pub fn output<B: Clone + PartialEq>(
        self,
        x: Expr<B>,
        [mean, scale]: &[Expr<B>; 2],
        (gamma, beta): (&Expr<B>, Option<&Expr<B>>),
    ) -> Expr<B> {
        let centered = if self.centered { x.binary(Binary::Sub, mean) } else { x };
        let normalized = centered.binary(Binary::Mul, scale);
        match beta {
            Some(beta) => normalized.multiply_add(gamma, beta),
            None => normalized.binary(Binary::Mul, gamma),
        }
    }
}
