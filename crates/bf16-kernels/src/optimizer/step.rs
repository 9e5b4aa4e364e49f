//! The kernel of Adam, AdamW and SGD, which updates many parameters in place.

use cubecl::prelude::*;

use super::Parameter;
use super::batch::{
    BLOCK_ELEMENTS, Batch, FIRST_BLOCK, FIRST_PARTIAL, Four, Gradients, PARTIALS, ROUNDS, SPAN,
    WIDTH, Walked, distance, layout, rows,
};
use super::squares::{block_sum, partial_sums};
use crate::dtype::{narrow, narrow_one, widen};
use crate::grid::{self, CUBE_UNITS};
use crate::ptx::await_previous_kernel;
use crate::random::bits;
use crate::{Dtype, View};

/// What the kernel of a step depends on. Its numbers come as [`Step::words`](super::Step::words).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Form {
    pub(super) moments: usize,
    /// Nesterov's momentum, or cautious decay.
    pub(super) variant: bool,
    /// Whether the limit is on each gradient's norm, or on its elements.
    pub clips_norm: bool,
    pub(super) twin: Option<Twin>,
}

/// The layout of half weights that are only a rounded copy of their master, and are never read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Twin {
    AsMaster,
    /// Their rows are padded, and the master's are not.
    Padded,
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

type Floats = Box<[Vector<f32, Four>]>;

/// Each list has a buffer for each slot.
#[derive(CubeLaunch, CubeType)]
struct State<S: Numeric> {
    weights: Sequence<Box<[Vector<S, Four>]>>,
    /// The moments, and then the master weights if there are any.
    floats: Sequence<Sequence<Floats>>,
    /// In place of `weights`, for padded twins; and the length and pitch of their rows.
    padded: Sequence<Box<[S]>>,
    rows: Sequence<(usize, usize)>,
}

#[cube]
impl<S: Numeric> State<S> {
    fn rows_of(&self, index: u32) -> (usize, usize) {
        let mut columns = 1usize;
        let mut pitch = 1usize;
        #[unroll]
        for slot in 0..self.rows.len() {
            if index == comptime![slot as u32] {
                columns = self.rows[slot].0;
                pitch = self.rows[slot].1;
            }
        }
        (columns, pitch)
    }
}

/// `dither` is the significand bits and the least exponent to round stochastically to.
#[cube(launch_unchecked, address_type = "dynamic")]
fn optimizer_step<S: Numeric, G: Numeric>(
    state: &mut State<S>,
    gradients: &Gradients<G>,
    squares: &ComptimeOption<Box<[f32]>>,
    scalars: &Scalars,
    #[comptime] form: Form,
    #[comptime] dither: Option<(u32, i32)>,
    #[define(S, G)] _storage: [ElemType; 2],
) {
    await_previous_kernel();
    let slot = gradients.slot();
    let mut share = 1.0f32;
    #[comptime]
    if let ComptimeOption::Some(squares) = squares {
        let mut own = 0.0f32;
        for i in range_stepped(UNIT_POS as usize, slot.numbers[PARTIALS], CUBE_UNITS) {
            own += squares[slot.numbers[FIRST_PARTIAL] + i];
        }
        share = scalars.limit / (block_sum(own).sqrt() + comptime![f32::MIN_POSITIVE]);
    }
    let to_weights = distance::<Vector<S, Four>>(&state.weights, slot.index, true);
    let to_padded = distance::<S>(&state.padded, slot.index, true);
    let (columns, pitch) = state.rows_of(slot.index);
    let mut to_floats = Sequence::<usize>::new();
    #[unroll]
    for i in 0..state.floats.len() {
        to_floats.push(distance::<Vector<f32, Four>>(&state.floats[i], slot.index, true));
    }

    let (count, moments) = (state.floats.len(), comptime![form.moments]);
    let start = (CUBE_POS - slot.numbers[FIRST_BLOCK]) * BLOCK_ELEMENTS;
    let end = min(start + BLOCK_ELEMENTS, slot.numbers[SPAN]);
    let first = start + UNIT_POS as usize * WIDTH;
    for position in range_stepped(first, end, comptime![BLOCK_ELEMENTS / ROUNDS]) {
        let mut floats = Array::<Vector<f32, Four>>::new(comptime![count.max(1)]);
        #[unroll]
        for i in 0..count {
            floats[i] = state.floats[i][0usize][to_floats[i] + position / WIDTH];
        }
        let mut weight = if comptime![form.twin.is_some()] {
            floats[moments]
        } else {
            widen(state.weights[0usize][to_weights + position / WIDTH])
        };
        let (gradient, index) = gradients.read(&slot, position);
        if comptime![count > moments && form.twin.is_none()] {
            let master = floats[moments];
            weight = select_many(widen::<S, Four>(narrow(master)).equal(&weight), master, weight);
        }
        let gradient = clipped(gradient, scalars.limit, share, comptime![form.clips_norm]);
        let slope = fma(weight, Vector::new(scalars.penalty), gradient);
        weight = stepped(weight, slope, &mut floats, scalars, form);
        if comptime![count > moments] {
            floats[moments] = weight;
        }
        if comptime![dither.is_some()] {
            #[unroll]
            for i in 0..WIDTH {
                let noise = bits(scalars.seed, (index + i) as u32);
                weight.insert(i, dithered(weight.extract(i), noise, comptime![dither.unwrap()]));
            }
        }
        #[unroll]
        for i in 0..count {
            state.floats.index_mut(i).index_mut(0usize)[to_floats[i] + position / WIDTH] =
                floats[i];
        }
        if comptime![form.twin == Some(Twin::Padded)] {
            // A padded row is no shorter than a vector, so a vector lies in at most two.
            let (row, column) = (position / columns, position % columns);
            #[unroll]
            for i in 0..WIDTH {
                let skipped = select(column + i < columns, 0usize, pitch - columns);
                if position + i < end {
                    state.padded.index_mut(0usize)
                        [to_padded + row * pitch + column + i + skipped] =
                        narrow_one::<S>(weight.extract(i));
                }
            }
        } else {
            state.weights.index_mut(0usize)[to_weights + position / WIDTH] = narrow(weight);
        }
    }
}

/// By comparisons, as `min` and `max` would drop a NaN.
#[cube]
fn clipped(
    slope: Vector<f32, Four>,
    limit: f32,
    share: f32,
    #[comptime] clips_norm: bool,
) -> Vector<f32, Four> {
    if clips_norm {
        slope * Vector::new(select(share > 1.0f32, 1.0f32, share))
    } else {
        let (high, low) = (Vector::new(limit), Vector::new(-limit));
        select_many(slope.greater_than(&high), high, select_many(slope.less_than(&low), low, slope))
    }
}

/// The new weights. It updates `moments`.
#[cube]
fn stepped(
    weight: Vector<f32, Four>,
    slope: Vector<f32, Four>,
    moments: &mut Array<Vector<f32, Four>>,
    scalars: &Scalars,
    #[comptime] form: Form,
) -> Vector<f32, Four> {
    let mut direction = slope;
    if comptime![form.moments >= 1] {
        moments[0] = blend(moments[0], slope, scalars.first);
        direction = moments[0];
    }
    if comptime![form.moments == 1 && form.variant] {
        direction = fma(direction, Vector::new(scalars.first.0), slope);
    }
    if comptime![form.moments >= 2] {
        let mut second = blend(moments[1], slope * slope, scalars.second);
        moments[1] = second;
        if comptime![form.moments == 3] {
            second = select_many(moments[2].greater_than(&second), moments[2], second);
            moments[2] = second;
        }
        let zero = Vector::new(0.0f32);
        let mut decay = weight * Vector::new(scalars.decay);
        if comptime![form.variant] {
            let agreeing = select_many(direction.greater_equal(&zero), decay, zero);
            let opposite = select_many(direction.greater_equal(&zero), zero, decay);
            decay = select_many(weight.greater_equal(&zero), agreeing, opposite);
        }
        let spread =
            (second * Vector::new(scalars.corrections.1)).sqrt() + Vector::new(scalars.epsilon);
        direction = direction * Vector::new(scalars.corrections.0) / spread + decay;
    }
    fma(direction, Vector::new(-scalars.rate), weight)
}

#[cube]
fn blend(old: Vector<f32, Four>, new: Vector<f32, Four>, shares: (f32, f32)) -> Vector<f32, Four> {
    fma(old, Vector::new(shares.0), new * Vector::new(shares.1))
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

impl Form {
    /// The same for f32 weights of `shape` that are given as the master of their twin in `half`.
    /// They keep the layout of f32, so that they do not move when a twin comes or goes.
    #[doc(hidden)]
    pub fn with_twin(self, shape: &[usize], half: Dtype) -> Self {
        let is_padded = layout(shape, half) != layout(shape, Dtype::F32);
        Self { twin: Some(if is_padded { Twin::Padded } else { Twin::AsMaster }), ..self }
    }

    /// Updates each parameter by its gradient. Their tensors must be checked, and alike in their
    /// types. One is first copied unless it is writable, lies as [`layout`] says, and has room for
    /// a whole last vector.
    ///
    /// `scale` multiplies every gradient. `squares` is given only for a single one.
    pub fn launch(
        self,
        client: &Client,
        words: &[u32],
        parameters: Vec<(Parameter, View)>,
        (scale, squares): (Option<&View>, Option<&View>),
    ) -> Vec<Parameter> {
        let (mut updated, mut walked, mut tensors) = (Vec::new(), Vec::new(), Vec::new());
        let gradient_dtype = parameters[0].1.dtype;
        for (Parameter { weights, master, moments }, gradient) in parameters {
            let of_weights = layout(weights.shape(), weights.dtype);
            let at = self.twin.map_or(of_weights.clone(), |_| layout(weights.shape(), Dtype::F32));
            let own = |view: View, at| match view.is_writable() && view.fills_vectors_of(at, WIDTH)
            {
                true => view,
                false => view.relaid(client, at),
            };
            let moments = moments.into_iter().map(|moment| own(moment, &at)).collect();
            let (weights, master) = (own(weights, &of_weights), master.map(|view| own(view, &at)));
            let parameter = Parameter { weights, master, moments };
            if gradient.len() > 0 {
                walked.push(Walked::new(client, &gradient, &at));
                tensors.push(updated.len());
            }
            updated.push(parameter);
        }
        let partials = match squares {
            Some(squares) => {
                walked.iter_mut().for_each(|gradient| gradient.with_partials(0, 1));
                Some(squares.clone())
            }
            None => self.clips_norm.then(|| partial_sums(client, &mut walked, scale)),
        };

        let Parameter { weights, master, moments } = &updated[0];
        let dither = match (weights.dtype, master) {
            // An ulp must be a normal f32, which coarsens bf16 only below 2^-119.
            (Dtype::Bf16, None) => Some((7, -119)),
            (Dtype::F16, None) => Some((10, -14)),
            _ => None,
        };
        let floats = moments.len() + usize::from(master.is_some());
        let is_padded = self.twin == Some(Twin::Padded);
        // The numbers of a padded twin's rows take as much room as a buffer.
        for batch in Batch::cut(client, &walked, floats + 2 + usize::from(is_padded)) {
            let slots = || batch.parameters().map(|index| &updated[tensors[index]]);
            let float = |index: usize| {
                let view =
                    |of: &Parameter| of.moments.get(index).or(of.master.as_ref()).map(View::buffer);
                slots().filter_map(view).collect()
            };
            let (padded, dense): (Vec<_>, Vec<_>) =
                slots().map(|parameter| &parameter.weights).partition(|_| is_padded);
            let state = StateLaunch::new(
                dense.into_iter().map(View::buffer).collect(),
                (0..floats).map(float).collect(),
                padded.iter().map(|twin| twin.buffer()).collect(),
                padded.iter().map(|twin| rows(twin.shape(), &twin.affine())).collect(),
            );
            let (gradients, blocks) = batch.gradients(scale, Walked::blocks);
            let word = |index: usize| f32::from_bits(words[index]);
            let pair = |index: usize| (word(index), word(index + 1));
            // SAFETY: a slot guards its positions, and its tensors have room for the last vector.
            unsafe {
                optimizer_step::launch_unchecked(
                    client,
                    grid::cubes(client, blocks),
                    CubeDim::new_1d(CUBE_UNITS as u32),
                    batch.address_type(),
                    state,
                    gradients,
                    partials.as_ref().map(View::buffer).into(),
                    ScalarsLaunch::new(
                        word(0),
                        word(1),
                        word(2),
                        pair(3),
                        pair(5),
                        pair(7),
                        word(9),
                        word(10),
                        words[11],
                    ),
                    self,
                    dither,
                    [weights.dtype.storage(client), gradient_dtype.storage(client)],
                );
            }
        }
        updated
    }
}
