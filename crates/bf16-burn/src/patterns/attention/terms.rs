//! The masks and biases of hand-written scores, in any order, as the kernel's masks and one bias.

use burn::backend::ops::{BoolTensorOps, FloatTensorOps};
use burn::backend::{Dispatch, DispatchDevice, DispatchTensor, TensorMetadata};
use burn::tensor::{DType, Shape, bf16, f16};
use burn_dispatch::overrides::Deferrable;

use super::fused::Frame;
use crate::patterns::Call;
use crate::patterns::node::Value;
use crate::patterns::written::{cast, scaled};

/// From this masked score down, the kernels take a key as hidden.
const HIDDEN: f64 = -1e4;
/// The kernel's one expression holds them all.
const MOST_MASKS: usize = 6;

/// Each with the shape that the scores had when it met them.
#[derive(Clone, Default)]
pub(super) struct Terms(Vec<(Term, Shape)>);

#[derive(Clone)]
struct Term {
    /// Where the term replaces the score. Without a mask it is added.
    mask: Option<Value>,
    /// Without one the term is `factor` itself.
    tensor: Option<Value>,
    factor: f64,
}

/// A masked score becomes `masked_score`, and then every score gets its bias.
pub(super) struct Masks {
    pub(super) masks: Vec<DispatchTensor>,
    pub(super) masked_score: f32,
    pub(super) bias: Option<DispatchTensor>,
}

impl Terms {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn scale(&mut self, factor: f64) {
        self.0.iter_mut().for_each(|(term, _)| term.factor *= factor);
    }

    /// Takes in `call`, of which the scores are operand `place`, if it masks them or adds to them.
    pub(super) fn add(&mut self, call: &Call, place: usize) -> Option<()> {
        use Deferrable::*;
        let input = |index: usize| Some(Value::Ready(call.operands[index].clone().computed()));
        let (mask, tensor, factor) = match (call.op, place) {
            (Add, _) => (None, input(1 - place), 1.0),
            (Sub, 0) => (None, input(1), -1.0),
            (AddScalar(term), _) => (None, None, term.elem()),
            (SubScalar(term), _) => (None, None, -term.elem::<f64>()),
            (MaskFill(value), _) => (input(1), None, held_as(value.elem(), call.result.dtype)),
            (MaskWhere, 0) => (input(1), input(2), 1.0),
            (MaskWhere, _) => {
                (Some(Value::Ready(Dispatch::bool_not(input(1)?.computed()))), input(0), 1.0)
            }
            _ => return None,
        };
        self.0.push((Term { mask, tensor, factor }, call.result.shape.clone()));
        (self.0.iter().filter(|(term, _)| term.mask.is_some()).count() <= MOST_MASKS).then_some(())
    }

    /// Whether all that they do is to hide the scores where `mask` holds, at this `shape`.
    pub(super) fn hide_only(&self, mask: &Value, shape: &Shape) -> bool {
        let [(Term { mask: Some(own), tensor: None, factor }, at)] = &self.0[..] else {
            return false;
        };
        own.is(mask) && at == shape && *factor <= HIDDEN
    }

    pub(super) fn into_masks(self, frame: &Frame, device: &DispatchDevice) -> Masks {
        let masked_score = self.0.first().map_or(f64::NEG_INFINITY, |(term, _)| term.factor);
        let is_plain = |Term { mask, tensor, factor }: &Term| {
            mask.is_some() && tensor.is_none() && *factor == masked_score
        };
        let has_bias = !self.0.iter().all(|(term, _)| is_plain(term));
        let (mut masks, mut bias) = (Vec::new(), None::<DispatchTensor>);
        // The bias is what the written ops would make of a score of 0.
        for (Term { mask, tensor, factor }, shape) in self.0 {
            let mask = mask.map(|mask| frame.of_mask(mask.computed(), &shape));
            masks.extend(mask.clone());
            if !has_bias {
                continue;
            }
            let constant = |value: f64| {
                Dispatch::float_full([1; 4].into(), value.into(), device, DType::F32.into())
            };
            let term = match tensor {
                Some(x) => scaled(cast(frame.of_bias(x.computed(), &shape), DType::F32), factor),
                None => constant(factor),
            };
            bias = Some(match (mask, bias) {
                (None, None) => term,
                (None, Some(bias)) => Dispatch::float_add(bias, term),
                (Some(mask), bias) => replaced(bias.unwrap_or_else(|| constant(0.0)), mask, term),
            });
        }
        Masks { masks, masked_score: if has_bias { 0.0 } else { masked_score as f32 }, bias }
    }
}

/// `bias`, with `term` where `mask` holds. Burn's op does not broadcast its first operand.
fn replaced(bias: DispatchTensor, mask: DispatchTensor, term: DispatchTensor) -> DispatchTensor {
    let shapes = [&bias, &mask, &term].map(TensorMetadata::shape);
    let size = |dim: usize| shapes.iter().map(|shape| shape[dim]).max().expect("three sizes");
    let shape = Shape::from([0, 1, 2, 3].map(size));
    let [bias, term] = [bias, term].map(|x| Dispatch::float_expand(x, shape.clone()));
    Dispatch::float_mask_where(bias, Dispatch::bool_expand(mask, shape), term)
}

/// In f16 a masked score of -1e9 is minus infinity.
fn held_as(value: f64, dtype: DType) -> f64 {
    match dtype {
        DType::F16 => f16::from_f64(value).into(),
        // The usual -1e4 would be -9,984, which the kernels do not take as hidden.
        DType::BF16 if bf16::from_f64(value).is_infinite() => bf16::from_f64(value).into(),
        _ => (value as f32).into(),
    }
}
