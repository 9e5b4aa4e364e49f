//! Adam, AdamW and SGD as one in-place kernel, with f32 state on weights of any type.

use cubecl::prelude::*;

use crate::dtype::{narrow, widen};
use crate::elements::{Elements, elements};
use crate::error::require;
use crate::ptx::await_previous_kernel;
use crate::random::bits;
use crate::{Dtype, Error, View, grid};

/// The arithmetic of a step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    /// Its moments are the first, the second and, with `amsgrad`, the largest second so far.
    Adam {
        /// The share of the first moment that a step keeps.
        beta_1: f32,
        /// The share of the second moment that a step keeps.
        beta_2: f32,
        /// Added to the second moment's root.
        epsilon: f32,
        /// Divides by the largest second moment so far.
        amsgrad: bool,
        /// AdamW's decoupled decay: each step takes `rate * decay` of the weight.
        decay: f32,
        /// Decays only the weights whose sign agrees with their first moment's.
        cautious: bool,
    },
    /// Its one moment is the velocity.
    Momentum {
        /// The share of the velocity that a step keeps.
        factor: f32,
        /// The share of the gradient that the velocity leaves out.
        dampening: f32,
        /// Steps along the gradient plus `factor` times the velocity.
        nesterov: bool,
    },
    /// Plain gradient descent, which has no moments.
    Descent,
}

impl Rule {
    /// How many f32 tensors it keeps for each weight.
    pub fn moments(self) -> usize {
        match self {
            Self::Adam { amsgrad, .. } => 2 + usize::from(amsgrad),
            Self::Momentum { .. } => 1,
            Self::Descent => 0,
        }
    }
}

/// A limit on the gradient, applied first.
#[derive(Clone, Debug)]
pub enum Clip {
    /// On each element's magnitude.
    Value(f32),
    /// On the norm, given with the f32 sum of the gradient's squares.
    Norm(f32, View),
}

/// One step on one tensor of weights.
#[derive(Clone, Debug)]
pub struct Step {
    /// The arithmetic.
    pub rule: Rule,
    /// The learning rate.
    pub rate: f32,
    /// Counts steps from 1.
    pub time: u64,
    /// The share of each weight that is added to its gradient.
    pub penalty: f32,
    /// The limit on the gradient, if any.
    pub clip: Option<Clip>,
}

/// What a step updates.
#[derive(Clone, Debug)]
pub struct Parameter {
    /// What the model computes with.
    pub weights: View,
    /// The same in f32. An element that no longer rounds to its weight is replaced by it. Half
    /// weights with no master are rounded stochastically.
    pub master: Option<View>,
    /// As many as [`Rule::moments`], in f32, and zero before the first step.
    pub moments: Vec<View>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Blueprint {
    /// Nesterov's momentum, or cautious decay.
    variant: bool,
    /// The significand bits and least exponent to round stochastically to.
    dither: Option<(u32, i32)>,
}

#[derive(CubeLaunch, CubeType)]
struct Scalars {
    rate: f32,
    penalty: f32,
    limit: f32,
    /// The shares of the old moment and of the gradient in the new one.
    first: (f32, f32),
    second: (f32, f32),
    /// Adam's two corrections for bias.
    corrections: (f32, f32),
    epsilon: f32,
    decay: f32,
    seed: u32,
}

#[derive(CubeLaunch, CubeType)]
struct Gradient<G: Numeric, N: Size> {
    values: Elements<G, N>,
    squares: ComptimeOption<Box<[f32]>>,
}

#[derive(CubeLaunch, CubeType)]
struct State<S: Numeric, N: Size> {
    weights: Elements<S, N>,
    /// None or one.
    master: Sequence<Elements<f32, N>>,
    moments: Sequence<Elements<f32, N>>,
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn optimizer_step<S: Numeric, G: Numeric, N: Size>(
    state: &mut State<S, N>,
    gradient: &Gradient<G, N>,
    scalars: &Scalars,
    vectors: usize,
    #[comptime] blueprint: Blueprint,
    #[define(S, G)] _storage: [ElemType; 2],
) {
    await_previous_kernel();
    if ABSOLUTE_POS >= vectors {
        terminate!();
    }
    let mut weight = state.weights.read(ABSOLUTE_POS);
    if comptime![state.master.len() > 0] {
        let master = state.master[0usize].read(ABSOLUTE_POS);
        weight = select_many(widen::<S, N>(narrow(master)).equal(&weight), master, weight);
    }
    let slope = fma(weight, Vector::new(scalars.penalty), clipped(gradient, scalars.limit));

    let moments = state.moments.len();
    if comptime![moments >= 2] {
        weight = adam(weight, slope, &mut state.moments, scalars, blueprint.variant);
    } else if comptime![moments == 1] {
        let velocity = blend(state.moments[0usize].read(ABSOLUTE_POS), slope, scalars.first);
        state.moments.index_mut(0usize).write(ABSOLUTE_POS, velocity);
        let direction = if blueprint.variant {
            fma(velocity, Vector::new(scalars.first.0), slope)
        } else {
            velocity
        };
        weight = fma(direction, Vector::new(-scalars.rate), weight);
    } else {
        weight = fma(slope, Vector::new(-scalars.rate), weight);
    }

    if comptime![state.master.len() > 0] {
        state.master.index_mut(0usize).write(ABSOLUTE_POS, weight);
    }
    if comptime![blueprint.dither.is_some()] {
        #[unroll]
        for i in 0..weight.vector_size() {
            let noise = bits(scalars.seed, (ABSOLUTE_POS * weight.vector_size() + i) as u32);
            weight.insert(
                i,
                dithered(weight.extract(i), noise, comptime![blueprint.dither.unwrap()]),
            );
        }
    }
    state.weights.write(ABSOLUTE_POS, weight);
}

#[cube]
fn clipped<G: Numeric, N: Size>(gradient: &Gradient<G, N>, limit: f32) -> Vector<f32, N> {
    let slope = gradient.values.read(ABSOLUTE_POS);
    // Comparisons, as `min` and `max` would drop a NaN.
    #[comptime]
    match &gradient.squares {
        ComptimeOption::Some(squares) => {
            let share = limit / (squares[0].sqrt() + comptime![f32::MIN_POSITIVE]);
            slope * Vector::new(select(share > 1.0f32, 1.0f32, share))
        }
        ComptimeOption::None => {
            let (high, low) = (Vector::new(limit), Vector::new(-limit));
            select_many(
                slope.greater_than(&high),
                high,
                select_many(slope.less_than(&low), low, slope),
            )
        }
    }
}

#[cube]
fn blend<N: Size>(old: Vector<f32, N>, new: Vector<f32, N>, shares: (f32, f32)) -> Vector<f32, N> {
    fma(old, Vector::new(shares.0), new * Vector::new(shares.1))
}

#[cube]
fn adam<N: Size>(
    weight: Vector<f32, N>,
    slope: Vector<f32, N>,
    moments: &mut Sequence<Elements<f32, N>>,
    scalars: &Scalars,
    #[comptime] cautious: bool,
) -> Vector<f32, N> {
    let first = blend(moments[0usize].read(ABSOLUTE_POS), slope, scalars.first);
    let mut second = blend(moments[1usize].read(ABSOLUTE_POS), slope * slope, scalars.second);
    moments.index_mut(0usize).write(ABSOLUTE_POS, first);
    moments.index_mut(1usize).write(ABSOLUTE_POS, second);
    if comptime![moments.len() == 3] {
        let largest = moments[2usize].read(ABSOLUTE_POS);
        second = select_many(largest.greater_than(&second), largest, second);
        moments.index_mut(2usize).write(ABSOLUTE_POS, second);
    }
    let zero = Vector::new(0.0f32);
    let mut decay = weight * Vector::new(scalars.decay);
    if cautious {
        let agreeing = select_many(first.greater_equal(&zero), decay, zero);
        let opposite = select_many(first.greater_equal(&zero), zero, decay);
        decay = select_many(weight.greater_equal(&zero), agreeing, opposite);
    }
    let spread =
        (second * Vector::new(scalars.corrections.1)).sqrt() + Vector::new(scalars.epsilon);
    fma(
        first * Vector::new(scalars.corrections.0) / spread + decay,
        Vector::new(-scalars.rate),
        weight,
    )
}

/// One of the two neighbours of `value` in the format, chosen so that the mean is `value`.
#[cube]
fn dithered(value: f32, noise: u32, #[comptime] format: (u32, i32)) -> f32 {
    let exponent = max((u32::reinterpret(value) >> 23) & 0xff, comptime![(format.1 + 127) as u32]);
    let ulp = f32::reinterpret((exponent - comptime![format.0]) << 23);
    let below = (value / ulp).floor();
    let rises = f32::cast_from(noise >> 8) < (value / ulp - below) * 16_777_216.0f32;
    (below + f32::cast_from(rises)) * ulp
}

impl Step {
    /// Updates `parameter` in place, after copying any of its tensors that something else holds.
    pub fn launch(
        &self,
        client: &Client,
        parameter: Parameter,
        gradient: &View,
    ) -> Result<Parameter, Error> {
        self.check(&parameter, gradient)?;
        let own = |view: View| {
            if view.is_writable() { view } else { crate::copy(client, &view, view.dtype) }
        };
        let Parameter { weights, master, moments } = parameter;
        let parameter = Parameter {
            weights: own(weights),
            master: master.map(own),
            moments: moments.into_iter().map(own).collect(),
        };
        let Parameter { weights, master, moments } = &parameter;
        if weights.len() == 0 {
            return Ok(parameter);
        }

        let views: Vec<_> = [weights, gradient].into_iter().chain(master).chain(moments).collect();
        // Four f32 are the widest access, and neighbouring units then touch neighbouring memory.
        let width = grid::row_vector_width(client, &views).min(4);
        let each = |views: &[View]| views.iter().map(|view| elements(view, width)).collect();
        let (limit, squares) = match &self.clip {
            Some(Clip::Norm(limit, squares)) => (*limit, Some(squares.buffer())),
            Some(Clip::Value(limit)) => (*limit, None),
            None => (f32::INFINITY, None),
        };
        let blueprint = Blueprint {
            variant: matches!(
                self.rule,
                Rule::Adam { cautious: true, .. } | Rule::Momentum { nesterov: true, .. }
            ),
            dither: match (weights.dtype, master) {
                // An ulp must be a normal f32, which coarsens bf16 only below 2^-119.
                (Dtype::Bf16, None) => Some((7, -119)),
                (Dtype::F16, None) => Some((10, -14)),
                _ => None,
            },
        };
        let (cubes, units) = grid::units(client, weights.len() / width);
        // SAFETY: the kernel guards its index, and all the views have one shape.
        unsafe {
            optimizer_step::launch_unchecked(
                client,
                cubes,
                units,
                grid::address_type(views),
                width,
                StateLaunch::new(elements(weights, width), each(master.as_slice()), each(moments)),
                GradientLaunch::new(elements(gradient, width), squares.into()),
                self.scalars(limit),
                weights.len() / width,
                blueprint,
                [weights.dtype.storage(client), gradient.dtype.storage(client)],
            );
        }
        Ok(parameter)
    }

    fn scalars(&self, limit: f32) -> ScalarsLaunch {
        let correction = |beta: f32| (1.0 / (1.0 - f64::from(beta).powf(self.time as f64))) as f32;
        let (first, second, corrections, epsilon, decay) = match self.rule {
            Rule::Adam { beta_1, beta_2, epsilon, decay, .. } => (
                (beta_1, 1.0 - beta_1),
                (beta_2, 1.0 - beta_2),
                (correction(beta_1), correction(beta_2)),
                epsilon,
                decay,
            ),
            // The first velocity is the gradient itself.
            Rule::Momentum { factor, dampening, .. } => (
                (factor, if self.time == 1 { 1.0 } else { 1.0 - dampening }),
                (0.0, 0.0),
                (1.0, 1.0),
                0.0,
                0.0,
            ),
            Rule::Descent => Default::default(),
        };
        ScalarsLaunch::new(
            self.rate,
            self.penalty,
            limit,
            first,
            second,
            corrections,
            epsilon,
            decay,
            self.time as u32,
        )
    }

    fn check(
        &self,
        Parameter { weights, master, moments }: &Parameter,
        gradient: &View,
    ) -> Result<(), Error> {
        require!(
            weights.shape == gradient.shape,
            "weights of shape {:?} have a gradient of shape {:?}",
            weights.shape(),
            gradient.shape()
        );
        let fits = |view: &View| view.shape == weights.shape && view.dtype == Dtype::F32;
        require!(
            moments.len() == self.rule.moments() && master.iter().chain(moments).all(fits),
            "the step needs {} moments, and they and the master must be f32 of shape {:?}",
            self.rule.moments(),
            weights.shape()
        );
        require!(
            !matches!(&self.clip, Some(Clip::Norm(_, sum)) if sum.dtype != Dtype::F32 || sum.len() != 1),
            "the sum of squares must be one f32"
        );
        require!(self.time > 0, "steps count from 1");
        Ok(())
    }
}
