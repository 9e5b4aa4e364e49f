//! Cross-entropy from logits. The forward pass keeps a few numbers a row, and no probabilities.

use cubecl::prelude::*;

use crate::copy::copy_into;
use crate::dtype::{narrow_one, widen_one};
use crate::elements::{Elements, elements};
use crate::error::require;
use crate::index::{Fault, FaultSlot, IndexView, Indices, indices_argument};
use crate::math::{exp, minus_infinity, nan, zeros};
use crate::ptx::await_previous_kernel;
use crate::rows::{Appetite, Extent, Layout, Normalizer, Rows, Team, aliased_rows, rows_argument};
use crate::view::ALIGNMENT;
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
    /// The rows that a kernel reads may have padding after this many columns.
    count: usize,
    #[cube(comptime)]
    smoothed: bool,
    #[cube(comptime)]
    is_ragged: bool,
}

#[cube]
impl<I: Int, W: Numeric> Targets<I, W> {
    fn weight(&self, class: usize) -> f32 {
        #[comptime]
        match &self.weights {
            ComptimeOption::Some(weights) => {
                weights.read(min(class, self.count - 1)).extract(0usize)
            }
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

    /// Gives the columns of the padding no probability.
    fn mask(&self, values: &mut Array<f32>, team: &Team, round: usize) {
        #[unroll]
        for i in 0..comptime![if self.is_ragged { team.layout.share() } else { 0 }] {
            values[i] = select(team.column(round, i) < self.count, values[i], minus_infinity());
        }
    }

    /// The share of a target of weight 1 that goes to each class.
    fn spread_share(&self) -> f32 {
        self.smoothing / f32::cast_from(self.count)
    }

    /// The gradient of a row's loss in `column`, which has `probability`. `own` is the weight of the
    /// row's target, and `mass` that of all its classes.
    fn slope(&self, probability: f32, column: usize, target: i64, own: f32, mass: f32) -> f32 {
        let is_target = usize::cast_from(target) == column;
        let mut slope = fma(probability, mass, select(is_target, -own, 0.0f32));
        if self.smoothed {
            slope -= self.weight(column) * self.spread_share();
        }
        slope
    }
}

/// With `factors`, it stores each row's gradient times its factor. `gradients` then aliases the logits.
#[cube(launch_unchecked, address_type = "dynamic")]
fn row_losses<S: Numeric, I: Int, W: Numeric, N: Size>(
    logits: &Rows<S, N>,
    gradients: &mut Sequence<Rows<S, N>>,
    targets: &Targets<I, W>,
    factors: &ComptimeOption<Elements<f32, Const<1>>>,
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
    let target = targets.classes.get(team.row);
    let counts =
        target >= 0 && target < i64::cast_from(targets.count) && !targets.is_padding(target);
    let class = select(counts, usize::cast_from(target), 0usize);
    // The weights of all classes, and the logits under those weights.
    let mut spread = zeros(2usize);
    for round in 0..team.rounds() {
        logits.read_into(&mut values, &team, round, minus_infinity());
        targets.mask(&mut values, &team, round);
        if targets.smoothed {
            #[unroll]
            for i in 0..share {
                if team.column(round, i) < targets.count {
                    let weight = targets.weight(team.column(round, i));
                    spread[0] += weight;
                    spread[1] = fma(weight, values[i], spread[1]);
                }
            }
        }
        let terms = own.absorb(&values, share);
        #[unroll]
        for i in 0..comptime![if layout.holds { share } else { 0 }] {
            values[i] = terms[i];
        }
    }
    let row = own.of_row(&mut team);
    if targets.smoothed {
        team.sums(&mut spread, 2usize);
    }

    let (log_sum, is_padding) = (row.sum.ln(), targets.is_padding(target));
    let weight = select(counts, targets.weight(class), 0.0f32);
    let own_weight = weight * (1.0f32 - targets.smoothing);
    let mut mass = own_weight;
    if targets.smoothed {
        mass += targets.spread_share() * spread[0];
    }
    let otherwise = select(is_padding, 0.0f32, nan());
    mass = select(counts, mass, otherwise);
    // The unit that will write over the target's logit speaks for the row, so nothing races with it.
    if team.holds_column(class) {
        let mut loss = own_weight * (log_sum - (logits.element(&team, class) - row.max));
        if targets.smoothed {
            loss += targets.spread_share() * fma(spread[0], row.max + log_sum, -spread[1]);
        }
        if !is_padding {
            fault.admits(target, targets.count);
        }
        let first = team.row * COLUMNS;
        statistics[first + LOSS] = select(counts, loss, otherwise);
        statistics[first + WEIGHT] = weight;
        statistics[first + MAX] = row.max;
        statistics[first + LOG_SUM] = log_sum;
        statistics[first + MASS] = mass;
    }

    #[comptime]
    if let ComptimeOption::Some(factors) = factors {
        let factor = factors.read(team.row).extract(0usize);
        let of_terms = if comptime![layout.holds] {
            exp(own.max - row.max) / row.sum
        } else {
            1.0f32.runtime()
        };
        for round in 0..team.rounds() {
            logits.read_again(&mut values, &team, round, minus_infinity());
            #[unroll]
            for i in 0..comptime![if layout.holds { 0 } else { share }] {
                values[i] = exp(values[i] - row.max - log_sum);
            }
            // Most planes have no target, and need one multiplication for each column.
            if targets.smoothed || is_padding || team.holds_column(class) {
                #[unroll]
                for i in 0..share {
                    let (probability, column) = (values[i] * of_terms, team.column(round, i));
                    let slope = targets.slope(probability, column, target, own_weight, mass);
                    values[i] = select(is_padding, 0.0f32, slope * factor);
                }
            } else {
                let scale = of_terms * mass * factor;
                #[unroll]
                for i in 0..share {
                    values[i] *= scale;
                }
            }
            let rows = &mut gradients[0usize];
            rows.write(&values, &team, round);
        }
    }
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
    let mass = upstream.statistics[at + MASS];
    let own = upstream.statistics[at + WEIGHT] * (1.0f32 - targets.smoothing);
    let target = targets.classes.get(row);
    #[unroll]
    for i in 0..width {
        let probability = exp(values.extract(i) - largest - log_sum);
        values.insert(i, targets.slope(probability, first + i, target, own, mass) * scale);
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
        let statistics = self.of_rows(client, logits, None, fault)?;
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

    /// The statistics of each row, whose first two columns are its loss and its weight, and the
    /// gradient of that loss times the row's f32 element of `factors`. That takes the place of
    /// `logits` if nothing else holds them, so they are read and written only once.
    #[doc(hidden)]
    pub fn with_gradients(
        &self,
        client: &Client,
        logits: View,
        factors: &View,
        fault: &Fault,
    ) -> Result<[View; 2], Error> {
        require!(
            factors.shape() == self.targets.shape() && factors.dtype == Dtype::F32,
            "expected an f32 factor for each row"
        );
        let logits = if logits.is_writable() {
            logits
        } else {
            let copy = View::empty_with_pitch(client, logits.shape(), logits.dtype, ALIGNMENT);
            copy_into(client, &logits, &copy);
            copy
        };
        Ok([self.of_rows(client, &logits, Some(factors), fault)?, logits])
    }

    /// The statistics. With `factors`, it writes over `logits`.
    #[doc(hidden)]
    pub fn of_rows(
        &self,
        client: &Client,
        logits: &View,
        factors: Option<&View>,
        fault: &Fault,
    ) -> Result<View, Error> {
        self.check(logits)?;
        let statistics = View::empty(client, &[logits.height(), COLUMNS], Dtype::F32);
        if logits.len() == 0 {
            return Ok(statistics);
        }
        let rows = with_padding(logits);
        let appetite = match factors {
            Some(_) => Appetite::for_softmax(client, rows.width()),
            None => Appetite { most: 0, ..Appetite::USUAL },
        };
        let layout = Layout::new(client, &[&rows], appetite);
        // SAFETY: a team guards its columns, and a target is an address only if it is a class.
        unsafe {
            row_losses::launch_unchecked(
                client,
                layout.cube_count(client, rows.height()),
                layout.cube_dim(),
                grid::address_type([&rows, &statistics]),
                layout.vector,
                rows_argument(&rows, layout),
                factors.iter().map(|_| aliased_rows(0, &rows, layout)).collect(),
                self.argument(logits.width(), rows.width()),
                factors.map(|factors| elements(factors, 1)).into(),
                statistics.buffer(),
                fault.argument(),
                Layout::extent(&rows),
                layout,
                [logits.dtype.storage(client), self.targets.dtype, self.weight_storage(client)],
            );
        }
        Ok(statistics)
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
            let is_padded = dtype != Dtype::F32 && with_padding(&logits).width() > logits.width();
            let pitch = if is_padded { ALIGNMENT } else { 1 };
            (View::empty_with_pitch(client, logits.shape(), dtype, pitch), Some(logits))
        };
        if out.len() == 0 {
            return Ok(out);
        }
        let (result, padded) = (out, |view: &View| with_padding(view).width() > view.width());
        let (out, source) = match padded(&result) && source.iter().all(padded) {
            true => (with_padding(&result), source.as_ref().map(with_padding)),
            false => (result.clone(), source),
        };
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
                self.argument(result.width(), out.width()),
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
        Ok(result)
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

    /// For `classes` in rows of `width` columns.
    fn argument<I: Int, W: Numeric>(&self, classes: usize, width: usize) -> TargetsLaunch<I, W> {
        TargetsLaunch::new(
            indices_argument(&self.targets),
            self.weights.as_ref().map(|weights| elements(weights, 1)).into(),
            self.padding.iter().copied().collect(),
            self.smoothing,
            classes,
            self.smoothing != 0.0,
            classes < width,
        )
    }
}

/// `logits` with the padding of their rows, if that makes whole vectors of them. So a vocabulary of
/// 50,257 is read as fast as a round one.
fn with_padding(logits: &View) -> View {
    let mut padded = logits.clone();
    padded.shape[1] = logits.width().next_multiple_of(ALIGNMENT);
    let has_room =
        logits.height() > 1 && logits.strides[0] >= padded.width() && logits.dtype != Dtype::F32;
    if has_room && logits.lines_align(1, ALIGNMENT) { padded } else { logits.clone() }
}
