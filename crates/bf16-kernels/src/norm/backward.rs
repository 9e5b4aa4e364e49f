//! Each team walks many rows, and keeps its sums for gamma and beta in registers.

use cubecl::prelude::*;

use super::{GAMMA, Norm, require_parameter};
use crate::error::{require, require_alike, require_shape};
use crate::expression::{ComputedRows, RowInput};
use crate::math::zeros;
use crate::ptx::transfer::{commit_copies, wait_for_copies};
use crate::rows::{
    Appetite, CHUNK, Extent, Layout, Rows, STAGES, Staged, Team, optional_rows, rows_argument,
};
use crate::{Dtype, Error, Sum, View, grid};

#[derive(CubeLaunch, CubeType)]
struct Inputs<S: Numeric, G: Numeric, P: Numeric, N: Size> {
    x: Rows<S, N>,
    /// The output's gradient is one of these two.
    dy: ComptimeOption<Rows<G, N>>,
    computed: ComptimeOption<ComputedRows>,
    gamma: Rows<P, N>,
    /// For the forward pass's output, if that is stored again.
    beta: ComptimeOption<Rows<P, N>>,
    /// The gradient that reaches `x` by other paths.
    addend: ComptimeOption<Rows<S, N>>,
    statistics: Box<[f32]>,
    #[cube(comptime)]
    staged: bool,
    #[cube(comptime)]
    centered: bool,
}

/// Where the rows of the inputs wait in shared memory.
#[derive(CubeType)]
struct Stages<S: Numeric, G: Numeric, N: Size> {
    x: Staged<S, N>,
    dy: Staged<G, N>,
    addend: Staged<S, N>,
}

#[cube]
impl<S: Numeric, G: Numeric, P: Numeric, N: Size> Inputs<S, G, P, N> {
    /// The normalized input, and a stored gradient. Past the end of the row, the gradient is 0.
    fn read(
        &self,
        x: &mut Array<f32>,
        dy: &mut Array<f32>,
        team: &Team,
        round: usize,
        statistics: (f32, f32),
    ) {
        self.x.read_into(x, team, round, 0.0f32);
        #[comptime]
        if let ComptimeOption::Some(stored) = &self.dy {
            stored.read_into(dy, team, round, 0.0f32);
        }
        self.normalize(x, team, statistics);
    }

    fn normalize(&self, x: &mut Array<f32>, team: &Team, statistics: (f32, f32)) {
        #[unroll]
        for i in 0..comptime![team.layout.share()] {
            x[i] =
                (if comptime![self.centered] { x[i] - statistics.0 } else { x[i] }) * statistics.1;
        }
    }

    fn times_gamma(
        &self,
        dy: &mut Array<f32>,
        parameters: &Staged<P, N>,
        team: &Team,
        round: usize,
    ) {
        let gamma = parameters.or_read(GAMMA, &self.gamma, team, round);
        #[unroll]
        for i in 0..comptime![team.layout.share()] {
            dy[i] *= gamma[i];
        }
    }

    /// Stores the forward pass's output, from the normalized input. Under a branch, the parameters
    /// take registers for one vector at a time.
    fn repeat<H: Numeric>(&self, y: &mut Rows<H, N>, x: &Array<f32>, team: &Team, round: usize) {
        let width = comptime![team.layout.vector];
        #[unroll]
        for index in 0..comptime![team.layout.share() / width] {
            let first = comptime![index * width];
            if team.has(round, first) {
                let (column, mut vector) = (team.column(round, first), Vector::<f32, N>::empty());
                #[unroll]
                for i in 0..width {
                    vector.insert(i, x[first + i]);
                }
                vector *= self.gamma.vector(team, column);
                #[comptime]
                if let ComptimeOption::Some(beta) = &self.beta {
                    vector += beta.vector(team, column);
                }
                y.set_vector(team, column, vector);
            }
        }
    }

    /// Starts to copy the row of `turn`, as one group.
    fn fetch(&self, stages: &Stages<S, G, N>, turn: usize, team: &Team, extent: &Extent) {
        let row = row_of(turn, comptime![team.layout]);
        let (row, width) =
            (min(row, extent.rows - 1), select(row < extent.rows, extent.width, 0usize));
        stages.x.fetch(&self.x, row, width, turn, team);
        #[comptime]
        if let ComptimeOption::Some(dy) = &self.dy {
            stages.dy.fetch(dy, row, width, turn, team);
        }
        #[comptime]
        if let ComptimeOption::Some(addend) = &self.addend {
            stages.addend.fetch(addend, row, width, turn, team);
        }
        commit_copies();
    }

    fn statistics(&self, turn: usize, extent: &Extent, #[comptime] layout: Layout) -> (f32, f32) {
        let row = min(row_of(turn, layout), extent.rows - 1);
        (self.statistics[row * 2], self.statistics[row * 2 + 1])
    }
}

#[cube]
fn row_of(turn: usize, #[comptime] layout: Layout) -> usize {
    turn * (CUBE_COUNT / layout.cubes * layout.teams) + Team::index(layout)
}

/// One unit's sums over rows, for gamma and for beta.
#[derive(CubeType)]
struct ColumnSums {
    gamma: Array<f32>,
    beta: Array<f32>,
}

#[cube]
impl ColumnSums {
    /// Each cluster has two rows of `partials`.
    fn store<N: Size>(&self, partials: &mut Rows<f32, N>, team: &Team, round: usize) {
        let cluster = CUBE_POS / comptime![team.layout.cubes];
        partials.write_to(cluster * 2, &self.gamma, team, round);
        partials.write_to(cluster * 2 + 1, &self.beta, team, round);
    }

    fn load<N: Size>(&mut self, partials: &Rows<f32, N>, team: &Team, round: usize) {
        let gamma = partials.read_from(CUBE_POS * 2, team, round);
        let beta = partials.read_from(CUBE_POS * 2 + 1, team, round);
        #[unroll]
        for i in 0..comptime![team.layout.share()] {
            self.gamma[i] = gamma[i];
            self.beta[i] = beta[i];
        }
    }

    fn add(&mut self, x: &Array<f32>, dy: &Array<f32>, #[comptime] share: usize) {
        #[unroll]
        for i in 0..share {
            self.gamma[i] = fma(dy[i], x[i], self.gamma[i]);
            self.beta[i] += dy[i];
        }
    }
}

/// A row whose sums are on their way through a cluster.
#[derive(CubeType)]
struct Lagging {
    x: Array<f32>,
    dy: Array<f32>,
    scale: Array<f32>,
}

#[cube]
impl Lagging {
    /// Takes this row, and leaves the one before. It returns that one's scale.
    fn swap(
        &mut self,
        x: &mut Array<f32>,
        dy: &mut Array<f32>,
        scale: f32,
        #[comptime] share: usize,
    ) -> f32 {
        #[unroll]
        for i in 0..share {
            let earlier_x = self.x[i];
            let earlier_dy = self.dy[i];
            self.x[i] = x[i];
            self.dy[i] = dy[i];
            x[i] = earlier_x;
            dy[i] = earlier_dy;
        }
        let earlier = self.scale[0];
        self.scale[0] = scale;
        earlier
    }
}

/// Gives the cube's first team the total of all its teams.
#[cube]
fn gather_teams(sums: &mut Array<f32>, exchange: &mut Shared<[f32]>, #[comptime] layout: Layout) {
    let units = comptime![layout.units * layout.teams];
    #[unroll]
    for chunk in 0..layout.chunks {
        sync_cube();
        #[unroll]
        for i in 0..CHUNK {
            exchange[i * units + UNIT_POS as usize] = sums[chunk * CHUNK + i];
        }
        sync_cube();
        if UNIT_POS_Y == 0 {
            for other in 1..layout.teams {
                #[unroll]
                for i in 0..CHUNK {
                    sums[chunk * CHUNK + i] +=
                        exchange[i * units + other * layout.units + UNIT_POS_X as usize];
                }
            }
        }
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn norm_backward<S: Numeric, G: Numeric, P: Numeric, O: Numeric, H: Numeric, N: Size>(
    inputs: &Inputs<S, G, P, N>,
    dx: &mut Rows<O, N>,
    copies: &mut Sequence<Rows<H, N>>,
    outputs: &mut Sequence<Rows<H, N>>,
    partials: &mut Rows<f32, N>,
    extent: &Extent,
    #[comptime] layout: Layout,
    #[define(S, G, P, O, H)] _storage: [ElemType; 5],
) {
    let (share, centered) = (comptime![layout.share()], comptime![inputs.centered]);
    let mut team = Team::new(extent, layout);
    let mut sums = ColumnSums { gamma: zeros(share), beta: zeros(share) };
    let mut x = Array::<f32>::new(share);
    let mut dy = Array::<f32>::new(share);
    let teams = CUBE_COUNT / layout.cubes * layout.teams;
    let per_column = 1.0f32 / f32::cast_from(extent.width);

    let (adds, loads) = (inputs.addend.is_some(), inputs.dy.is_some());
    let stages = Stages::<S, G, N> {
        x: Staged::<S, N>::new(layout, inputs.staged),
        dy: Staged::<G, N>::new(layout, comptime![inputs.staged && loads]),
        addend: Staged::<S, N>::new(layout, comptime![inputs.staged && adds]),
    };
    // A cluster's gamma is too wide to stay in L1.
    let keeps_gamma = comptime![inputs.staged && layout.cubes > 1];
    let parameters = Staged::<P, N>::new(layout, keeps_gamma);
    if keeps_gamma {
        parameters.fetch(&inputs.gamma, 0usize, extent.width, GAMMA, &team);
    }
    if inputs.staged {
        for turn in 0..STAGES {
            inputs.fetch(&stages, turn, &team, extent);
        }
    }
    let first = inputs.statistics(0usize, extent, layout);
    let mut mean = first.0;
    let mut scale = first.1;

    // A cluster has a multiprocessor to itself, so it finishes each row while the next one's sums travel.
    // An RMS norm has only one sum to wait for, and is faster without.
    let lags = comptime![inputs.staged && layout.cubes > 1 && !adds && centered];
    let mut lagging = Lagging { x: zeros(share), dy: zeros(share), scale: zeros(1usize) };
    let (turns, count) = (extent.rows.div_ceil(teams), comptime![1 + centered as usize]);

    for turn in 0..turns + comptime![lags as usize] {
        team.move_to(row_of(turn, layout), extent);
        let next = inputs.statistics(turn + 1, extent, layout);
        #[comptime]
        if let ComptimeOption::Some(computed) = &inputs.computed {
            computed.read_into(&mut dy, &team);
        }
        if inputs.staged {
            wait_for_copies(comptime![STAGES as u32 - 1]);
            stages.x.read(&mut x, turn);
            if loads {
                stages.dy.read(&mut dy, turn);
            }
            inputs.normalize(&mut x, &team, (mean, scale));
        } else if layout.holds {
            inputs.read(&mut x, &mut dy, &team, 0usize, (mean, scale));
        }

        let mut moments = zeros(2usize);
        for round in 0..team.rounds() {
            if comptime![!layout.holds] {
                inputs.read(&mut x, &mut dy, &team, round, (mean, scale));
            }
            if layout.holds {
                sums.add(&x, &dy, share);
            }
            inputs.times_gamma(&mut dy, &parameters, &team, round);
            #[unroll]
            for i in 0..share {
                moments[0] = fma(x[i], dy[i], moments[0]);
                moments[1] += dy[i];
            }
        }
        if comptime![inputs.staged && !adds] {
            inputs.fetch(&stages, turn + STAGES, &team, extent);
        }
        if lags {
            let mut own = zeros(2usize);
            own[0] = moments[0];
            own[1] = moments[1];
            if turn > 0 {
                team.finish_sums(&mut moments, count);
            }
            if turn < turns {
                team.start_sums(&mut own, count);
            }
            scale = lagging.swap(&mut x, &mut dy, scale, share);
            team.move_to(select(turn > 0, row_of(turn - 1, layout), extent.rows), extent);
        } else {
            team.sums(&mut moments, count);
        }
        let slope = -moments[0] * per_column * scale;
        let shift = if centered { -moments[1] * per_column * scale } else { 0.0f32.runtime() };

        for round in 0..team.rounds() {
            // A row too wide for registers has its sums in memory.
            if comptime![!layout.holds] {
                inputs.read(&mut x, &mut dy, &team, round, (mean, scale));
                let mut stored = ColumnSums { gamma: zeros(share), beta: zeros(share) };
                if turn > 0 {
                    stored.load(&*partials, &team, round);
                }
                stored.add(&x, &dy, share);
                stored.store(partials, &team, round);
                inputs.times_gamma(&mut dy, &parameters, &team, round);
            }
            #[unroll]
            for index in 0..outputs.len() {
                inputs.repeat::<H>(outputs.index_mut(index), &x, &team, round);
            }
            #[unroll]
            for i in 0..share {
                x[i] = fma(x[i], slope, fma(dy[i], scale, shift));
            }
            #[comptime]
            if let ComptimeOption::Some(addend) = &inputs.addend {
                let addend = stages.addend.or_read(turn, addend, &team, round);
                #[unroll]
                for i in 0..share {
                    x[i] += addend[i];
                }
            }
            dx.write(&x, &team, round);
            #[unroll]
            for index in 0..copies.len() {
                copies.index_mut(index).write(&x, &team, round);
            }
        }
        // Only now has the addend left its stage.
        if comptime![inputs.staged && adds] {
            inputs.fetch(&stages, turn + STAGES, &team, extent);
        }
        mean = next.0;
        scale = next.1;
    }

    if inputs.staged {
        wait_for_copies(0u32);
    }
    if layout.holds {
        if comptime![layout.teams > 1] {
            let mut exchange =
                Shared::<[f32]>::new_slice(comptime![CHUNK * layout.units * layout.teams]);
            gather_teams(&mut sums.gamma, &mut exchange, layout);
            gather_teams(&mut sums.beta, &mut exchange, layout);
        }
        team.width = select(UNIT_POS_Y == 0, extent.width, 0usize);
        sums.store(partials, &team, 0usize);
    }
}

/// What a norm's backward pass returns, in this order.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct NormGradients<'a> {
    /// So many of the gradients of `x`, gamma and beta.
    pub count: usize,
    /// Of the first.
    pub dtype: Dtype,
    /// The forward pass's output in this type, with that pass's beta.
    pub output: Option<(Dtype, Option<&'a View>)>,
    /// The first gradient again, in the same type as the output if there are both.
    pub copy: Option<Dtype>,
}

impl Norm {
    /// The gradients of `x`, gamma and beta, given the output's gradient `dy`. An `addend` is added
    /// to the first.
    pub fn backward(
        self,
        client: &Client,
        [x, gamma, statistics]: [&View; 3],
        dy: &View,
        addend: Option<&View>,
    ) -> Result<[View; 3], Error> {
        require_alike(x, &[("the gradient", dy)])?;
        let wanted = NormGradients { count: 3, dtype: x.dtype, output: None, copy: None };
        let all =
            self.backward_in(client, [x, gamma, statistics], RowInput::Stored(dy), addend, wanted)?;
        Ok([0, 1, 2].map(|index| all[index].clone()))
    }

    /// The same for a `dy` of any type.
    #[doc(hidden)]
    pub fn backward_in(
        self,
        client: &Client,
        [x, gamma, statistics]: [&View; 3],
        dy: RowInput,
        addend: Option<&View>,
        NormGradients { count, dtype, output, copy }: NormGradients,
    ) -> Result<Vec<View>, Error> {
        let (output, beta) = output.map_or((None, None), |(dtype, beta)| (Some(dtype), beta));
        require!(output.zip(copy).is_none_or(|(a, b)| a == b), "two half types at once");
        require_alike(gamma, &[("beta", beta.unwrap_or(gamma))])?;
        require_parameter("gamma", gamma, x)?;
        require_shape(x, "the gradient", dy.shape())?;
        require_alike(x, &[("the addend", addend.unwrap_or(x))])?;
        require!(
            statistics.shape() == Self::statistics_shape(x.shape())
                && statistics.dtype == Dtype::F32
                && statistics.span() == statistics.len(),
            "the statistics are not those of an input of shape {:?}",
            x.shape()
        );
        let dx = View::empty(client, x.shape(), dtype);
        let [output, copy] = [output, copy].map(|half| Some(View::empty(client, x.shape(), half?)));
        let halves = || output.iter().chain(&copy);
        let mut views: Vec<_> = [x, &dx, gamma]
            .into_iter()
            .chain(dy.stored())
            .chain(addend)
            .chain(beta)
            .chain(halves())
            .collect();
        let layout_for = |usual| {
            Layout::new(client, &views, Appetite { usual, most: 2, cube: 256, ..Appetite::USUAL })
        };
        // A third chunk of halves is worth its registers where it saves the row's barriers.
        let layout = Some(layout_for(3))
            .filter(|layout| layout.planes() == 1 && x.dtype != Dtype::F32)
            .unwrap_or_else(|| layout_for(2));

        // About as many as the device holds at once: each one more costs two rows of partials.
        let resident = (512 / (layout.units * layout.teams)).max(1) * grid::processors(client);
        // More where rows are plenty, in case the device holds fewer and the last wait their turn.
        let (groups, resident) =
            (x.height().div_ceil(layout.teams), (resident / layout.cubes).max(1));
        let clusters = groups.min(resident * (groups / resident / 64).clamp(1, 8));
        // Padded so that beta's gradient starts where a buffer can be bound.
        let pitch = x.width().next_multiple_of(client.properties().memory.alignment as usize / 2);
        let padded = View::empty(client, &[clusters, 2, pitch], Dtype::F32);
        let partials = padded.clone().narrow(2, 0, x.width());
        views.extend([&partials, statistics]);
        if x.len() > 0 {
            let kept = (layout.cubes > 1).then_some(gamma);
            let (dy, computed, address_type) =
                dy.for_kernel(client, layout, grid::address_type(views));
            let inputs = InputsLaunch::new(
                rows_argument(x, layout),
                optional_rows(dy.as_ref(), layout),
                computed.into(),
                rows_argument(gamma, layout),
                optional_rows(beta, layout),
                optional_rows(addend, layout),
                statistics.buffer(),
                layout.can_stage(client, [x].into_iter().chain(&dy).chain(addend).chain(kept)),
                self.centered,
            );
            // SAFETY: a team guards its columns, and each cluster has its two rows of partials.
            unsafe {
                norm_backward::launch_unchecked(
                    client,
                    layout.cube_count(client, clusters * layout.teams),
                    layout.cube_dim(),
                    address_type,
                    layout.vector,
                    inputs,
                    rows_argument(&dx, layout),
                    copy.iter().map(|copy| rows_argument(copy, layout)).collect(),
                    output.iter().map(|output| rows_argument(output, layout)).collect(),
                    rows_argument(&partials, layout),
                    Layout::extent(x),
                    layout,
                    [x, dy.as_ref().unwrap_or(x), gamma, &dx, halves().next().unwrap_or(&dx)]
                        .map(|view| view.dtype.storage(client)),
                );
            }
        }
        let mut all = vec![dx];
        if count > 1 {
            // One launch adds up both. The padding is summed too, and never read.
            let both = Sum::over(&[0]).into_dtype(gamma.dtype).launch(client, &padded)?;
            let of = |index| both.clone().narrow(1, index, 1).narrow(2, 0, x.width()).with_rank(1);
            all.extend((0..count - 1).map(of));
        }
        Ok(all.into_iter().chain(output).chain(copy).collect())
    }
}
