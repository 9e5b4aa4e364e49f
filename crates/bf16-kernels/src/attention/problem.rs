//! An attention problem, its checks, and the launches of its passes.

use cubecl::prelude::*;

use super::engine::{Blueprint, Engine, Job, Pass};
use super::schedule::schedule;
use super::statistics;
use crate::copy::{copy_into, fill};
use crate::error::{applies_if, require, require_alike};
use crate::index::IndexView;
use crate::view::ALIGNMENT;
use crate::{Dtype, Error, Sum, View, grid};

/// `softmax(mask(cap(scale * Q Kᵀ)) + bias) V`. A query that sees no key gives 0.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attention {
    /// Queries `[B, H, Lq, D]`, keys `[B, Hk, Lk, D]` and values `[B, Hk, Lk, Dv]`. Each key head
    /// serves `H / Hk` neighbouring query heads.
    pub inputs: [View; 3],
    /// `1 / sqrt(D)` by default.
    pub scale: f32,
    /// The last query sees every key, and each one before it a key fewer.
    pub causal: bool,
    /// Scores become `softcap * tanh(score / softcap)`.
    pub softcap: Option<f32>,
    /// Integers of one type, broadcast to `[B, H, Lq, Lk]`. Anything but 0 masks a score.
    pub masks: Vec<IndexView>,
    /// What a masked score becomes: minus infinity by default.
    pub masked_score: f32,
    /// Of the inputs' type, broadcast like a mask.
    pub bias: Option<View>,
    /// Adds 1 to the softmax's denominator.
    pub quiet: bool,
    /// On the weights, after the softmax.
    pub dropout: Option<Dropout>,
}

/// Which weights are dropped depends only on the seed and their positions.
#[derive(Clone, Debug)]
pub struct Dropout {
    /// Of dropping each.
    pub probability: f64,
    /// Its first 32 bits are the seed.
    pub seed: View,
}

/// The result of the forward pass.
#[derive(Clone, Debug)]
pub struct Forward {
    /// `[B, H, Lq, Dv]`, laid out as `[B, Lq, H, Dv]` so that merging the heads copies nothing.
    pub output: View,
    /// For the backward pass, in f32.
    pub statistics: View,
}

/// The extents of a problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    pub(super) batch: usize,
    pub(super) heads: usize,
    pub(super) key_heads: usize,
    pub(super) queries: usize,
    pub(super) keys: usize,
    dimensions: [usize; 2],
}

impl Sizes {
    /// From the shapes of the three inputs, and of any masks and bias.
    pub fn of([q, k, v]: [&[usize]; 3], per_score: &[&[usize]]) -> Result<Self, Error> {
        require!(
            [q.len(), k.len(), v.len()] == [4; 3]
                && (q[0], q[3], &k[..3]) == (k[0], k[3], &v[..3])
                && (q[1] == k[1] || (k[1] > 0 && q[1].is_multiple_of(k[1]))),
            "expected queries [B, H, Lq, D], keys [B, Hk, Lk, D] and values [B, Hk, Lk, Dv], with \
             H a multiple of Hk, not {q:?}, {k:?} and {v:?}"
        );
        let scores = [q[0], q[1], q[2], k[2]];
        for shape in per_score {
            let fits = shape.len() == 4
                && shape.iter().zip(scores).all(|(&size, all)| size == all || size == 1);
            require!(
                fits,
                "a mask or bias of shape {shape:?} does not broadcast to the scores, {scores:?}"
            );
        }
        let longest = q[2].max(k[2]);
        require!(
            longest <= 1 << 29 && q[0] * q[1] * longest.div_ceil(64) < 1 << 31,
            "lengths are limited to 2^29, and batch x heads x length to 2^37: split the batch"
        );
        applies_if(q[3].max(v[3]) <= 128, "a head dimension over 128")?;
        applies_if(q[3] > 0, "a head dimension of 0")?;
        Ok(Self {
            batch: q[0],
            heads: q[1],
            key_heads: k[1],
            queries: q[2],
            keys: k[2],
            dimensions: [q[3], v[3]],
        })
    }

    /// Of [`Forward::output`] and [`Forward::statistics`].
    pub fn forward_shapes(&self) -> [[usize; 4]; 2] {
        [
            [self.batch, self.heads, self.queries, self.dimensions[1]],
            statistics::shape(self.batch, self.heads, self.queries),
        ]
    }

    fn is_empty(&self) -> bool {
        [self.batch, self.heads, self.queries, self.keys, self.dimensions[1]].contains(&0)
    }
}

/// One pass's tensors.
pub(super) struct Launch<'a> {
    pub(super) client: &'a Client,
    pub(super) problem: &'a Attention,
    pub(super) sizes: Sizes,
    operands: [&'a View; 4],
    /// Of the forward pass, and for the backward ones. The forward pass reads neither.
    pub(super) statistics: [&'a View; 2],
    pub(super) results: &'a [&'a View],
    pub(super) extra: Option<&'a View>,
}

impl Launch<'_> {
    fn run(&self, engine: Engine, pass: Pass) {
        let depth =
            self.sizes.dimensions[0].max(self.sizes.dimensions[1]).next_multiple_of(32) as u32;
        let (rows, cols) = engine.tile(pass, depth, self.problem.is_plain());
        let blueprint = Blueprint { pass, dtype: self.operands[0].dtype, rows, cols, depth };
        engine.launch(Job {
            client: self.client,
            blueprint,
            operands: self.operands,
            source: self,
        });
    }

    pub(super) fn items(&self, blueprint: Blueprint) -> usize {
        schedule(&self.sizes, self.problem.causal, blueprint, grid::processors(self.client)).1
    }

    pub(super) fn address_type(&self) -> AddressType {
        let floats = self.operands.iter().chain(&self.statistics).chain(self.results).copied();
        match self.problem.masks.iter().all(|mask| mask.span() < 1 << 31) {
            true => grid::address_type(floats.chain(self.extra).chain(&self.problem.bias)),
            false => AddressType::U64,
        }
    }

    /// Of the floats and of the masks.
    pub(super) fn types(&self) -> [ElemType; 2] {
        let mask = self.problem.masks.first().map_or(u32::elem_type_native(), |mask| mask.dtype);
        [self.operands[0].dtype.storage(self.client), mask]
    }
}

impl Attention {
    /// With no option but the usual scale.
    pub fn new(inputs: [View; 3]) -> Self {
        Self {
            scale: inputs[0].shape.last().map_or(1.0, |&size| (size as f32).sqrt().recip()),
            inputs,
            causal: false,
            softcap: None,
            masks: Vec::new(),
            masked_score: f32::NEG_INFINITY,
            bias: None,
            quiet: false,
            dropout: None,
        }
    }

    /// How many of the inputs `engine` must copy before it can read them.
    pub fn repacks(&self, engine: Engine) -> usize {
        self.inputs.iter().filter(|input| !is_readable(input, engine)).count()
    }

    /// Queues the forward pass.
    pub fn forward(&self, client: &Client, engine: Engine) -> Result<Forward, Error> {
        let sizes = self.check(client, engine)?;
        let [shape, statistics] = sizes.forward_shapes();
        let output = heads_last(client, &shape, self.inputs[0].dtype);
        let statistics = View::empty(client, &statistics, Dtype::F32);
        if sizes.is_empty() {
            fill(client, &output, 0.0);
        } else {
            let [q, k, v] = &self.inputs.each_ref().map(|input| readable(client, input, engine));
            let unread = &View::empty(client, &[4], Dtype::F32);
            let launch = Launch {
                client,
                problem: self,
                sizes,
                operands: [q, q, k, v],
                statistics: [unread; 2],
                results: &[&output],
                extra: Some(&statistics),
            };
            launch.run(engine, Pass::Forward);
        }
        Ok(Forward { output, statistics })
    }

    /// Uninitialised tensors for the gradients of the inputs, laid out like the output. If the
    /// inputs are the columns of one projection, their gradients are those of one tensor too.
    pub fn empty_gradients(&self, client: &Client) -> [View; 3] {
        let Some(starts) = self.columns_of_one_projection() else {
            return self.inputs.each_ref().map(|x| heads_last(client, x.shape(), x.dtype));
        };
        let q = &self.inputs[0];
        let whole = View::empty(client, &[q.shape[0] * q.shape[2] * q.strides[2]], q.dtype);
        std::array::from_fn(|index| {
            let input = &self.inputs[index];
            View { handle: whole.clone().narrow(0, starts[index], 1).handle, ..input.clone() }
        })
    }

    /// The first column of each input, if they fill the rows of a dense `[B, L, columns]` in order.
    fn columns_of_one_projection(&self) -> Option<[usize; 3]> {
        let q = &self.inputs[0];
        let widths = self.inputs.each_ref().map(|x| x.shape.get(3).map_or(0, |d| x.shape[1] * d));
        let (starts, row) = ([0, widths[0], widths[0] + widths[1]], widths.iter().sum::<usize>());
        let fits = |(x, start): (&View, usize)| {
            x.rank() == 4
                && x.len() > 0
                && x.shape[3].is_multiple_of(ALIGNMENT)
                && (x.shape[0], x.shape[2]) == (q.shape[0], q.shape[2])
                && x.strides() == [q.shape[2] * row, x.shape[3], row, 1]
                && x.distance_from(q) == Some(start)
        };
        self.inputs.iter().zip(starts).all(fits).then_some(starts)
    }

    /// Writes the inputs' gradients `into`, given the output's. If `of_bias`, it returns the
    /// bias's, for which it does store an f32 for every score. Rows are written in pairs, so an odd
    /// head dimension needs a spare element after each row of `into`, which is overwritten.
    pub fn backward(
        &self,
        client: &Client,
        engine: Engine,
        forward: &Forward,
        gradient: &View,
        into: &[View; 3],
        of_bias: bool,
    ) -> Result<Option<View>, Error> {
        let sizes = self.check(client, engine)?;
        let Forward { output, statistics } = forward;
        require!(
            [output.shape(), statistics.shape()] == sizes.forward_shapes()
                && output.dtype == self.inputs[0].dtype
                && statistics.dtype == Dtype::F32
                && statistics.span() == statistics.len(),
            "the forward pass was of another problem"
        );
        require_alike(output, &[("the gradient", gradient)])?;
        for (input, target) in self.inputs.iter().zip(into) {
            require_alike(input, &[("each gradient", target)])?;
            let pitch = target.shape[3].next_multiple_of(2);
            let apart = target.dims().take(3).all(|(size, stride)| size == 1 || stride >= pitch);
            require!(
                target.len() == 0 || (target.lines_align(3, 2) && apart),
                "a gradient's rows must be whole aligned pairs"
            );
        }
        let bias = self.bias.as_ref().filter(|_| of_bias);
        let scores = bias.map(|_| {
            View::empty(client, &[sizes.batch, sizes.heads, sizes.queries, sizes.keys], Dtype::F32)
        });
        // A causal pass skips tiles.
        scores.iter().for_each(|scores| fill(client, scores, 0.0));

        if sizes.is_empty() {
            into.iter().for_each(|target| fill(client, target, 0.0));
        } else {
            let doubling = self.is_plain().then_some(std::f32::consts::LN_2 / self.scale);
            let prepared = statistics::for_backward(client, output, gradient, statistics, doubling);
            let [q, k, v] = &self.inputs.each_ref().map(|input| readable(client, input, engine));
            let gradient = &readable(client, gradient, engine);
            let queries = Launch {
                client,
                problem: self,
                sizes,
                operands: [q, gradient, k, v],
                statistics: [statistics, &prepared],
                results: &[&into[0]],
                extra: scores.as_ref(),
            };
            queries.run(engine, Pass::Queries);
            Launch {
                operands: [k, v, q, gradient],
                results: &[&into[1], &into[2]],
                extra: None,
                ..queries
            }
            .run(engine, Pass::Keys);
        }
        let summed = bias.zip(scores).map(|(bias, scores)| {
            let dims: Vec<_> = (0..4).filter(|&dim| bias.shape[dim] == 1).collect();
            Sum::over(&dims).into_dtype(bias.dtype).launch(client, &scores)
        });
        summed.transpose()
    }

    pub(super) fn is_plain(&self) -> bool {
        let adjusts = self.softcap.is_some() || !self.masks.is_empty() || self.bias.is_some();
        (1e-6..1e6).contains(&self.scale) && !adjusts && !self.quiet && self.dropout.is_none()
    }

    fn check(&self, client: &Client, engine: Engine) -> Result<Sizes, Error> {
        let dtype = self.inputs[0].dtype;
        require!(
            dtype != Dtype::F32
                && self.inputs.iter().chain(&self.bias).all(|input| input.dtype == dtype),
            "the inputs and the bias must all be bf16 or all f16"
        );
        require!(
            self.masks.iter().all(|mask| mask.dtype == self.masks[0].dtype),
            "the masks must have one type"
        );
        require!(self.softcap.is_none_or(|cap| cap > 0.0), "softcap must be positive");
        require!(
            self.dropout
                .as_ref()
                .is_none_or(|Dropout { probability, seed }| (0.0..=1.0).contains(probability)
                    && seed.span() * seed.dtype.size() >= 4),
            "dropout needs a probability from 0 to 1, and 32 bits of seed"
        );
        let per_score: Vec<_> =
            self.masks.iter().map(View::shape).chain(self.bias.iter().map(View::shape)).collect();
        let sizes = Sizes::of(self.inputs.each_ref().map(View::shape), &per_score)?;
        engine.applies(client).map(|()| sizes)
    }
}

/// `[B, H, L, D]`, laid out as `[B, L, H, D]` with whole pairs in each row.
fn heads_last(client: &Client, shape: &[usize], dtype: Dtype) -> View {
    View::empty_with_pitch(client, &[shape[0], shape[2], shape[1], shape[3]], dtype, 2)
        .swap_dims(1, 2)
}

fn is_readable(view: &View, engine: Engine) -> bool {
    let repeats_one_row = view.shape[2] > 1 && view.strides[2] == 0;
    !matches!(engine, Engine::Wgmma | Engine::Mma)
        || (view.lines_align(3, ALIGNMENT) && !repeats_one_row)
}

fn readable(client: &Client, view: &View, engine: Engine) -> View {
    if is_readable(view, engine) {
        return view.clone();
    }
    let packed = View::empty_with_pitch(client, view.shape(), view.dtype, ALIGNMENT);
    copy_into(client, view, &packed);
    packed
}
