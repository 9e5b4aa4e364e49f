//! Brings recognised attention to the kernel's four dimensions, and runs it.

use std::sync::atomic::Ordering;

use bf16_kernels::attention::{Sizes, WIDEST_HEAD};
use burn::backend::ops::{AttentionModuleOptions, BoolTensorOps, FloatTensorOps};
use burn::backend::{Dispatch, DispatchTensor, TensorMetadata};
use burn::tensor::{DType, Shape};

use super::terms::Masks;
use super::{NAME, Scores, TOO_WIDE};
use crate::autodiff::raw;
use crate::counters::{count_near_miss, count_recognised};
use crate::ops::attention::{Scoring, fused};
use crate::patterns::Call;
use crate::patterns::node::Value;
use crate::patterns::source::Source;
use crate::patterns::written::{Spec, cast, reshaped, scaled};
use crate::precision::with_operands_in;

/// The right operand of a product: transposed keys, or values.
#[derive(Clone)]
pub(super) struct Operand {
    value: Value,
    source: Source,
    /// The shape of that product.
    product: Shape,
}

impl Operand {
    pub(super) fn new(value: Value, product: &Shape) -> Self {
        Self { source: Source::of(&value), value, product: product.clone() }
    }

    /// Its distinct matrices, and how many neighbours of the product's each serves. `None` if they
    /// are broadcast in any other way.
    fn shared(&self) -> Option<(Value, usize)> {
        let (own, batch) = (self.value.shape(), self.product.len() - 2);
        let end = own[..batch].iter().rposition(|&size| size > 1).map_or(0, |last| last + 1);
        (own[..end] == self.product[..end]).then_some(())?;
        let broadcast: usize = self.product[end..batch].iter().product();
        Some(match self.source.clone() {
            Source { tensor, repeats: Some((dim, times)) } if dim + 1 == end => {
                (tensor, broadcast * times)
            }
            Source { tensor, repeats: None } => (tensor, broadcast),
            _ => (self.value.clone(), broadcast),
        })
    }

    fn matrix_rows(&self) -> usize {
        self.product[self.product.len() - 2]
    }

    /// The rows of the product that each distinct matrix serves.
    pub(super) fn rows(&self) -> usize {
        self.shared().map_or(1, |(_, matrices)| matrices) * self.matrix_rows()
    }

    /// Its matrices, each of which serves `rows` rows: either [`Self::rows`] or one matrix's.
    fn into_tensor(self, rows: usize) -> DispatchTensor {
        match self.shared().filter(|_| self.rows() == rows) {
            Some((shared, _)) => {
                drop(self);
                shared.computed()
            }
            None => {
                drop(self.source);
                expanded(self.value.computed(), &self.product)
            }
        }
    }
}

/// `matrices`, with the batch dimensions of `product`.
fn expanded(matrices: DispatchTensor, product: &[usize]) -> DispatchTensor {
    let (mut shape, batch) = (matrices.shape(), product.len() - 2);
    shape[..batch].copy_from_slice(&product[..batch]);
    if shape == matrices.shape() { matrices } else { Dispatch::float_expand(matrices, shape) }
}

/// The scores as `[batch, heads, queries, keys]`.
#[derive(Clone, Copy)]
pub(super) struct Frame([usize; 4]);

impl Frame {
    /// Each key head is to serve `group` neighbouring heads of one batch.
    fn new(shape: &[usize], group: usize) -> Self {
        let [ref matrices @ .., queries, keys] = *shape else {
            unreachable!("scores are matrices")
        };
        let all: usize = matrices.iter().product();
        let splits = matrices.len() >= 2 && (all / matrices[0]).is_multiple_of(group);
        let batch = if splits { matrices[0] } else { 1 };
        Self([batch, all / batch, queries, keys])
    }

    /// For a tensor of shape `own` that is broadcast to `scores`: what to expand it to, and then
    /// reshape it to. Each of the frame's dimensions is expanded only if the tensor changes along it.
    fn route(&self, own: &[usize], scores: &[usize]) -> [Shape; 2] {
        let through = |shape: &[usize], end: usize| shape[..end].iter().product::<usize>();
        let (mut wide, mut framed, mut starts) = (Shape::from(own), Shape::from([1; 4]), (0, 0));
        for end in 1..=4 {
            let meets = |&dim: &usize| through(scores, dim) == through(&self.0, end);
            let Some(dim) = (starts.0..=scores.len()).find(meets) else { continue };
            if own[starts.0..dim].iter().any(|&size| size > 1) {
                wide[starts.0..dim].copy_from_slice(&scores[starts.0..dim]);
                framed[starts.1..end].copy_from_slice(&self.0[starts.1..end]);
            }
            starts = (dim, end);
        }
        [wide, framed]
    }

    pub(super) fn of_mask(&self, mask: DispatchTensor, scores: &[usize]) -> DispatchTensor {
        let [wide, framed] = self.route(&mask.shape(), scores);
        let mask = if wide == mask.shape() { mask } else { Dispatch::bool_expand(mask, wide) };
        if framed == mask.shape() { mask } else { Dispatch::bool_reshape(mask, framed) }
    }

    pub(super) fn of_bias(&self, bias: DispatchTensor, scores: &[usize]) -> DispatchTensor {
        let [wide, framed] = self.route(&bias.shape(), scores);
        reshaped(
            if wide == bias.shape() { bias } else { Dispatch::float_expand(bias, wide) },
            &framed,
        )
    }
}

/// Weights times values.
#[derive(Clone)]
pub(in crate::patterns) struct Attention {
    weights: Scores,
    values: Operand,
    /// The rows of the scores that each key head serves.
    rows: usize,
    frame: Frame,
}

impl Attention {
    pub(super) fn of(weights: &Scores, call: &Call) -> Option<Self> {
        Self::checked(weights, call).inspect_err(|reason| count_near_miss(NAME, reason)).ok()
    }

    fn checked(weights: &Scores, call: &Call) -> Result<Self, &'static str> {
        let require = |holds: bool, reason| holds.then_some(()).ok_or(reason);
        let (product, output) = (&weights.product, &call.result.shape);
        let values = Operand::new(call.operands[1].as_input(), output);
        let (depth, width) =
            (product.queries.shape()[product.shape.len() - 1], output[output.len() - 1]);
        require(width <= WIDEST_HEAD, TOO_WIDE)?;
        let own = call.operands[0].shape();
        let is_broadcast = own[..own.len() - 1] != output[..output.len() - 1];
        require(!is_broadcast, "its weights are broadcast over the values")?;
        let narrow = values.source.tensor.dtype();
        let rounded = [narrow, call.result.dtype].map(|dtype| call.installed.precision(dtype));
        let is_alike = rounded.iter().flatten().any(|own| own.operands == product.rounded);
        require(is_alike, "its two products differ in precision")?;

        let shape = weights.frame.as_ref().expect("the softmax settles it");
        let (queries, keys) = (shape[shape.len() - 2], shape[shape.len() - 1]);
        let both = [&product.keys, &values];
        let is_shared = |rows: &usize| {
            rows.is_multiple_of(queries)
                && both.iter().all(|x| [x.rows(), x.matrix_rows()].contains(rows))
        };
        let rows = [values.rows(), values.matrix_rows()].into_iter().find(is_shared);
        let rows = rows.ok_or("its keys and its values serve different queries")?;
        let frame @ Frame([batch, heads, ..]) = Frame::new(shape, rows / queries);
        let key_heads = heads * queries / rows;
        // One cube finds the gradient of a tile of keys. Deterministic bits may not depend on sizes.
        let is_serial = batch * key_heads * keys <= 1024 && rows > 4096.max(32 * keys);
        require(
            !is_serial || call.installed.options.deterministic,
            "it has too few keys for so many queries",
        )?;
        let shapes = [
            [batch, heads, queries, depth],
            [batch, key_heads, keys, depth],
            [batch, key_heads, keys, width],
        ];
        let sizes = Sizes::of(shapes.each_ref().map(|shape| &shape[..]), &[]);
        require(sizes.is_ok(), "it is too large for the kernel")?;
        let scales = [weights.scale, weights.scale * weights.inner_scale.unwrap_or(1.0)];
        require(scales.iter().all(|&x| (x as f32).is_normal()), "its scale is out of range")?;
        Ok(Self { weights: weights.clone(), values, rows, frame })
    }

    pub(in crate::patterns) fn run(self, result: &Spec) -> DispatchTensor {
        let Self { weights, values, rows, frame } = self;
        let Scores { product, scale, inner_scale, terms, weighting, .. } = weights;
        let ([batch, heads, queries, keys], rounded) = (frame.0, product.rounded);
        product.is_fused.store(true, Ordering::Relaxed);

        let query = match Source::of(&product.queries) {
            Source { tensor, repeats: None } => tensor,
            _ => product.queries.clone(),
        };
        let (key, last) = (product.keys.clone(), product.shape.len() - 1);
        let inputs = [
            (expanded(query.computed(), &product.shape), [heads, queries]),
            (
                Dispatch::float_swap_dims(key.into_tensor(rows), last - 1, last),
                [heads * queries / rows, keys],
            ),
            (values.into_tensor(rows), [heads * queries / rows, keys]),
        ];
        drop(product);
        let is_alike = inputs.iter().all(|(x, _)| x.dtype() == inputs[0].0.dtype());
        let inputs = inputs.map(|(x, [heads, length])| {
            let shape = [batch, heads, length, x.shape()[x.rank() - 1]];
            reshaped(if is_alike { x } else { cast(x, DType::F32) }, &shape)
        });

        let Masks { masks, masked_score, bias } = terms.into_masks(&frame, &result.device);
        let keeps = weighting.draw.as_ref().map_or(1.0, |draw| draw.keeps);
        let scoring = Scoring {
            options: AttentionModuleOptions {
                scale: Some(scale * inner_scale.unwrap_or(1.0)),
                softcap: inner_scale.map(|_| scale.abs()),
                is_causal: false,
            },
            masked_score: if weighting.zeroes_masked { f32::NEG_INFINITY } else { masked_score },
            quiet: weighting.is_quiet,
            dropout: 1.0 - keeps,
            seed: weighting.draw.map(|draw| raw(draw.seed)),
            is_nan_if_blind: !weighting.zeroes_masked,
        };
        let masks = Vec::from_iter(&masks);
        let find = || fused(inputs.each_ref(), &masks, bias.as_ref(), scoring);
        // The ops may have been written in a scope, or before the device was installed again.
        let installed = crate::installed::Installed::on(&result.device);
        let precision = installed.and_then(|installed| installed.precision(inputs[0].dtype()));
        let is_usual = precision.is_some_and(|precision| precision.operands == rounded);
        let call = if is_usual { find() } else { with_operands_in(rounded.into(), find) };
        drop((inputs, bias));
        count_recognised(NAME);
        let output = call.expect("its sizes and types were checked").run();
        // The kernel makes up for the weights that it drops.
        reshaped(scaled(cast(output, result.dtype), weighting.gain * keeps), &result.shape)
    }
}
