//! Cross-entropy from logits. The forward pass keeps a few numbers a row, and no probabilities.

use cubecl::prelude::*;

use crate::dtype::{narrow_one, widen_one};
use crate::elements::{Elements, elements};
use crate::error::require;
use crate::index::{Fault, FaultSlot, IndexView, Indices, indices_argument};
use crate::math::{exp, minus_infinity, nan, zeros};
use crate::ptx::await_previous_kernel;
use crate::rows::{Appetite, Extent, Layout, Normalizer, Rows, Team, rows_argument};
use crate::{Dtype, Error, Sum, View, grid};

/// The columns of the statistics, which have one row for each row of logits.
const LOSS: usize = 0;
const WEIGHT: usize = 1;
const MAX: usize = 2;
const LOG_SUM: usize = 3;
/// The weights of the smoothed target, added up: the factor of the softmax in the gradient.
const MASS: usize = 4;
const COLUMNS: usize = 5;

/// The weighted mean of `-log_softmax(logits)[target]`, over the rows that are not padding.
#[derive(Clone, Debug)]
pub struct CrossEntropy {
    /// `[rows]`.
    pub targets: IndexView,
    /// `[classes]`, of any type.
    pub weights: Option<View>,
    /// Targets that mark padding. They may lie outside the classes.
    pub padding: Vec<i64>,
    /// The share of each target that is spread over all classes.
    pub smoothing: f32,
}

/// The result of the forward pass.
#[derive(Clone, Debug)]
pub struct Loss {
    /// `[1]`.
    pub mean: View,
    /// For the backward pass.
    pub kept: LossSums,
}

/// What the backward pass needs of the forward pass.
#[derive(Clone, Debug)]
pub struct LossSums {
    /// A few f32 for each row.
    pub statistics: View,
    /// The sums of the losses and of their weights, in f32.
    pub totals: View,
}

impl LossSums {
    /// Of the statistics and the totals, for logits with `rows` rows.
    pub fn shapes(rows: usize) -> [[usize; 2]; 2] {
        [[rows, COLUMNS], [1, 2]]
    }
}

#[derive(CubeLaunch, CubeType)]
struct Targets<I: Int, W: Numeric> {
    classes: Indices<I>,
    weights: ComptimeOption<Elements<W, Const<1>>>,
    padding: Sequence<i64>,
    smoothing: f32,
    #[cube(comptime)]
    smoothed: bool,
}

#[cube]
impl<I: Int, W: Numeric> Targets<I, W> {
    fn weight(&self, class: usize) -> f32 {
        #[comptime]
        match &self.weights {
            ComptimeOption::Some(weights) => weights.read(class).extract(0usize),
            ComptimeOption::None => 1.0f32.runtime(),
        }
    }

    fn is_padding(&self, target: i64) -> bool {
        let mut found = false;
        #[unroll]
        for i in 0..self.padding.len() {
            found = found || target == self.padding[i];
        }
        found
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn row_losses<S: Numeric, I: Int, W: Numeric, N: Size>(
    logits: &Rows<S, N>,
    targets: &Targets<I, W>,
    statistics: &mut [f32],
    fault: &mut FaultSlot,
    extent: &Extent,
    #[comptime] layout: Layout,
    #[define(S, I, W)] _types: [ElemType; 3],
) {
    let share = comptime![layout.share()];
    let mut team = Team::new(extent, layout);
    let mut values = Array::<f32>::new(share);
    let mut own = Normalizer::new();
    // The weights of all classes, and the logits under those weights.
    let mut spread = zeros(2usize);
    for round in 0..team.rounds() {
        logits.read_into(&mut values, &team, round, minus_infinity());
        own.absorb(&values, share);
        if targets.smoothed {
            #[unroll]
            for i in 0..share {
                if team.has(round, i) {
                    let weight = targets.weight(team.column(round, i));
                    spread[0] += weight;
                    spread[1] = fma(weight, values[i], spread[1]);
                }
            }
        }
    }
    let row = own.of_row(&mut team);
    if targets.smoothed {
        team.sums(&mut spread, 2usize);
    }
    if !team.leads() {
        terminate!();
    }

    let (target, log_sum) = (targets.classes.get(team.row), row.sum.ln());
    let mut loss = 0.0f32;
    let mut weight = 0.0f32;
    let mut mass = 0.0f32;
    if !targets.is_padding(target) {
        if fault.admits(target, extent.width) {
            weight = targets.weight(usize::cast_from(target));
            mass = weight * (1.0f32 - targets.smoothing);
            loss = mass * (log_sum - (logits.element(&team, usize::cast_from(target)) - row.max));
            if targets.smoothed {
                let share = targets.smoothing / f32::cast_from(extent.width);
                loss += share * fma(spread[0], row.max + log_sum, -spread[1]);
                mass += share * spread[0];
            }
        } else {
            loss = nan();
            mass = nan();
        }
    }
    let first = team.row * COLUMNS;
    statistics[first + LOSS] = loss;
    statistics[first + WEIGHT] = weight;
    statistics[first + MAX] = row.max;
    statistics[first + LOG_SUM] = log_sum;
    statistics[first + MASS] = mass;
}

#[cube(launch_unchecked)]
fn mean_loss<O: Numeric>(totals: &[f32], mean: &mut [O], #[define(O)] _storage: ElemType) {
    await_previous_kernel();
    mean[0] = narrow_one::<O>(totals[LOSS] / totals[WEIGHT]);
}

/// What the forward pass kept, and the gradient of the mean.
#[derive(CubeLaunch, CubeType)]
struct Upstream<G: Numeric> {
    statistics: Box<[f32]>,
    totals: Box<[f32]>,
    gradient: Box<[G]>,
}

/// With no `logits`, they are read from `out`.
#[cube(launch_unchecked, address_type = "dynamic")]
fn logit_gradients<S: Numeric, O: Numeric, I: Int, W: Numeric, G: Numeric, N: Size>(
    logits: &ComptimeOption<Elements<S, N>>,
    out: &mut Elements<O, N>,
    targets: &Targets<I, W>,
    upstream: &Upstream<G>,
    extent: &Extent,
    #[define(S, O, I, W, G)] _types: [ElemType; 5],
) {
    await_previous_kernel();
    let width = N::value();
    let vectors = extent.width / width;
    let (row, first) = (ABSOLUTE_POS / vectors, ABSOLUTE_POS % vectors * width);
    if row >= extent.rows {
        terminate!();
    }
    #[comptime]
    let mut values = match logits {
        ComptimeOption::Some(logits) => logits.read(ABSOLUTE_POS),
        ComptimeOption::None => out.read(ABSOLUTE_POS),
    };
    let at = row * COLUMNS;
    let (largest, log_sum) = (upstream.statistics[at + MAX], upstream.statistics[at + LOG_SUM]);
    let scale = widen_one::<G>(upstream.gradient[0]) / upstream.totals[WEIGHT];
    let mass = upstream.statistics[at + MASS] * scale;
    let own = upstream.statistics[at + WEIGHT] * (1.0f32 - targets.smoothing) * scale;
    let target = targets.classes.get(row);
    let place = usize::cast_from(target) - first;
    #[unroll]
    for i in 0..width {
        let mut value =
            fma(exp(values.extract(i) - largest - log_sum), mass, select(place == i, -own, 0.0f32));
        if targets.smoothed {
            value -= targets.weight(first + i)
                * (targets.smoothing / f32::cast_from(extent.width) * scale);
        }
        values.insert(i, value);
    }
    out.write(ABSOLUTE_POS, select(targets.is_padding(target), Vector::new(0.0f32), values));
}

impl CrossEntropy {
    /// The loss of `logits`, which are `[rows, classes]`, rounded once to `dtype`.
    pub fn forward(
        &self,
        client: &Client,
        logits: &View,
        dtype: Dtype,
        fault: &Fault,
    ) -> Result<Loss, Error> {
        self.check(logits)?;
        let statistics = View::empty(client, &[logits.height(), COLUMNS], Dtype::F32);
        if logits.len() > 0 {
            let layout = Layout::new(client, &[logits], Appetite { most: 0, ..Appetite::USUAL });
            // SAFETY: a team guards its columns, and a target is an address only once admitted.
            unsafe {
                row_losses::launch_unchecked(
                    client,
                    layout.cube_count(client, logits.height()),
                    layout.cube_dim(),
                    grid::address_type([logits, &statistics]),
                    layout.vector,
                    rows_argument(logits, layout),
                    self.argument(),
                    statistics.buffer(),
                    fault.argument(),
                    Layout::extent(logits),
                    layout,
                    [logits.dtype.storage(client), self.targets.dtype, self.weight_storage(client)],
                );
            }
        }
        // Along a last dimension, which takes one pass for any usual batch.
        let totals =
            Sum::over(&[1]).launch(client, &statistics.clone().narrow(1, 0, 2).transposed())?;
        let mean = View::empty(client, &[1], dtype);
        // SAFETY: there are two totals and one mean.
        unsafe {
            let (cubes, units) = (CubeCount::new_single(), CubeDim::new_single());
            mean_loss::launch_unchecked(
                client,
                cubes,
                units,
                totals.buffer(),
                mean.buffer(),
                dtype.storage(client),
            );
        }
        Ok(Loss { mean, kept: LossSums { statistics, totals: totals.reshaped(&[1, 2]) } })
    }

    /// The gradient of `logits`, written over them if nothing else holds them. `gradient` is
    /// that of the mean.
    pub fn backward(
        &self,
        client: &Client,
        logits: View,
        kept: &LossSums,
        gradient: &View,
    ) -> Result<View, Error> {
        let dtype = logits.dtype;
        self.backward_in(client, logits, kept, gradient, dtype)
    }

    /// The same with a result of `dtype`, which only logits of that type can make room for.
    #[doc(hidden)]
    pub fn backward_in(
        &self,
        client: &Client,
        logits: View,
        kept: &LossSums,
        gradient: &View,
        dtype: Dtype,
    ) -> Result<View, Error> {
        self.check(&logits)?;
        let sizes = [(&kept.statistics, logits.height() * COLUMNS), (&kept.totals, 2)];
        require!(
            gradient.len() == 1
                && sizes.iter().all(|(view, len)| view.dtype == Dtype::F32
                    && [view.len(), view.span()] == [*len; 2]),
            "expected a gradient of one element, and what the loss of logits of shape {:?} kept",
            logits.shape()
        );
        let (out, source) = if logits.dtype == dtype && logits.is_writable() {
            (logits, None)
        } else {
            (View::empty(client, logits.shape(), dtype), Some(logits))
        };
        if out.len() == 0 {
            return Ok(out);
        }
        let views: Vec<_> = [&out].into_iter().chain(&source).collect();
        let width = grid::vector_width(client, &views, 1);
        let (cubes, units) = grid::units(client, out.len() / width);
        // SAFETY: the kernel guards its row, and only compares with the targets.
        unsafe {
            logit_gradients::launch_unchecked(
                client,
                cubes,
                units,
                grid::address_type(views.into_iter().chain([&kept.statistics])),
                width,
                source.as_ref().map(|source| elements(source, width)).into(),
                elements(&out, width),
                self.argument(),
                UpstreamLaunch::new(
                    kept.statistics.buffer(),
                    kept.totals.buffer(),
                    gradient.buffer(),
                ),
                Layout::extent(&out),
                [
                    source.as_ref().unwrap_or(&out).dtype.storage(client),
                    dtype.storage(client),
                    self.targets.dtype,
                    self.weight_storage(client),
                    gradient.dtype.storage(client),
                ],
            );
        }
        Ok(out)
    }

    fn check(&self, logits: &View) -> Result<(), Error> {
        Self::check_shapes(
            logits.shape(),
            self.targets.shape(),
            self.weights.as_ref().map(View::shape),
        )
    }

    /// Whether logits, targets and weights of these shapes belong together.
    pub fn check_shapes(
        logits: &[usize],
        targets: &[usize],
        weights: Option<&[usize]>,
    ) -> Result<(), Error> {
        require!(
            matches!(*logits, [rows, classes] if classes > 0 && targets == [rows] && weights.is_none_or(|w| w == [classes])),
            "expected logits [rows, classes], targets [rows] and weights [classes], not {logits:?}, {targets:?} and {weights:?}"
        );
        Ok(())
    }

    fn weight_storage(&self, client: &Client) -> ElemType {
        self.weights.as_ref().map_or(Dtype::F32, View::dtype).storage(client)
    }

    fn argument<I: Int, W: Numeric>(&self) -> TargetsLaunch<I, W> {
        TargetsLaunch::new(
            indices_argument(&self.targets),
            self.weights.as_ref().map(|weights| elements(weights, 1)).into(),
            self.padding.iter().copied().collect(),
            self.smoothing,
            self.smoothing != 0.0,
        )
    }
}
