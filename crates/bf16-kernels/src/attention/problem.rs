//! An attention problem, its checks, and the launches of its passes.

use cubecl::prelude::*;

use super::blueprint::Pass;
use super::launch::{Launch, Masks};
use super::{BlockMask, Dropout, Engine, Masking, ScoreMod, Sizes, TileCounter, statistics};
use crate::copy::{copy_into, fill};
use crate::error::{require, require_alike};
use crate::index::IndexView;
use crate::view::ALIGNMENT;
use crate::{Dtype, Error, Sum, View};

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
    /// What a masked score becomes: minus infinity by default. At -10,000 or below, bias included,
    /// it weighs nothing if its query sees another key.
    pub masked_score: f32,
    /// Of the inputs' type, broadcast like a mask.
    pub bias: Option<View>,
    /// Adds 1 to the softmax's denominator.
    pub quiet: bool,
    /// On the weights, after the softmax.
    pub dropout: Option<Dropout>,
    /// In place of `masks` and `bias`: their expression, and its scan under this problem's options.
    #[doc(hidden)]
    pub scanned: Option<(ScoreMod, BlockMask)>,
    /// A query whose scores are all minus infinity gives NaN, as a softmax of them does.
    #[doc(hidden)]
    pub is_nan_if_blind: bool,
    /// Whether a few queries may split their keys. Their bits then differ from those of a full pass.
    #[doc(hidden)]
    pub splits_keys: bool,
    /// It saves the launch that would clear a new one.
    #[doc(hidden)]
    pub counter: Option<TileCounter>,
}

/// The result of the forward pass.
#[derive(Clone, Debug)]
pub struct Forward {
    /// `[B, H, Lq, Dv]`, laid out as `[B, Lq, H, Dv]` so that merging the heads copies nothing.
    pub output: View,
    /// For the backward pass, in f32.
    pub statistics: View,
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
            scanned: None,
            is_nan_if_blind: false,
            splits_keys: false,
            counter: None,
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
            let masks = self.masks(client, sizes);
            let launch = Launch {
                client,
                problem: self,
                sizes,
                masks: masks.as_ref(),
                parts: None,
                operands: [q, q, k, v],
                statistics: q,
                results: &[&output],
                forward_statistics: Some(&statistics.clone().narrow(2, 0, sizes.queries)),
                of_scores: None,
                chunk: None,
            };
            if !launch.decode(engine) {
                launch.forward(engine);
            }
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
        let bias = self.bias.as_ref().filter(|_| of_bias).map(|bias| (bias.shape(), bias.dtype));
        self.backward_with_bias(client, engine, forward, gradient, into, bias)
    }

    /// The same, given the shape and the type of the bias's gradient.
    #[doc(hidden)]
    pub fn backward_with_bias(
        &self,
        client: &Client,
        engine: Engine,
        forward: &Forward,
        gradient: &View,
        into: &[View; 3],
        bias: Option<(&[usize], Dtype)>,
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
        let scores = bias.map(|_| View::empty(client, &sizes.scores(), Dtype::F32));
        // The passes skip tiles.
        scores.iter().for_each(|scores| fill(client, scores, 0.0));

        if sizes.is_empty() {
            into.iter().for_each(|target| fill(client, target, 0.0));
        } else {
            let prepared = statistics::for_backward(client, self, forward, gradient);
            let [q, k, v] = &self.inputs.each_ref().map(|input| readable(client, input, engine));
            let (gradient, masks) =
                (&readable(client, gradient, engine), self.masks(client, sizes));
            let queries = Launch {
                client,
                problem: self,
                sizes,
                masks: masks.as_ref(),
                parts: None,
                operands: [q, gradient, k, v],
                statistics: &prepared,
                results: &[&into[0]],
                forward_statistics: None,
                of_scores: scores.as_ref(),
                chunk: None,
            };
            let (operands, results) = ([k, v, q, gradient], &[&into[1], &into[2]]);
            let keys = Launch { operands, results, of_scores: None, ..queries };
            if !queries.backward_by_stored_scores(engine, &keys) {
                queries.run(engine, Pass::Queries);
                keys.keys_and_values(engine);
            }
        }
        let summed = bias.zip(scores).map(|((shape, dtype), scores)| {
            let dims: Vec<_> = (0..4).filter(|&dim| shape[dim] == 1).collect();
            Sum::over(&dims).into_dtype(dtype).launch(client, &scores)
        });
        summed.transpose()
    }

    fn masks(&self, client: &Client, sizes: Sizes) -> Option<Masks> {
        let masking = Masking::new(sizes, self.causal, self.masked_score, self.is_nan_if_blind);
        let (score_mod, blocks) = self.scanned.clone().or_else(|| {
            let score_mod = ScoreMod::of_views(client, self, &sizes.scores())?;
            let blocks = masking.scan(client, &score_mod);
            Some((score_mod, blocks))
        })?;
        Some(Masks { layout: masking.layout(&score_mod.terms), score_mod, blocks })
    }

    /// Whether a kernel's scores are scaled dot products. Bare ones save a multiplication.
    pub(super) fn scales_scores(&self) -> bool {
        self.softcap.is_some() || !(1e-6..1e6).contains(&self.scale)
    }

    /// The factor from a kernel's score to the exponent of 2 that is its weight.
    pub(super) fn rate(&self) -> f32 {
        std::f32::consts::LOG2_E * if self.scales_scores() { 1.0 } else { self.scale }
    }

    /// The factor of the weights that dropout keeps.
    pub(super) fn gain(&self) -> f32 {
        self.dropout.as_ref().map_or(1.0, Dropout::gain)
    }

    /// The output of a query that has no weights.
    pub(super) fn blind(&self) -> f32 {
        if self.is_nan_if_blind { f32::NAN } else { 0.0 }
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
    // The heads of a single query may become rows.
    let rows = if view.shape[2] > 1 { 2 } else { 1 };
    let repeats_one_row = view.shape[rows] > 1 && view.strides[rows] == 0;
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
