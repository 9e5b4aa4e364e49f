//! A linear layer whose weights are `base + scale * (a @ b)`, as Burn's LoRA makes them.
//!
//! It runs as `x @ base + scale * (x @ a) @ b`. That needs neither the sum in every step nor its
//! gradient, which is a product as large as the layer's own.

use burn::backend::DispatchTensor;
use burn_dispatch::overrides::Deferrable;

use super::node::Value;
use super::written::Link;
use super::{Call, Meaning};
use crate::counters::count_recognised;
use crate::ops::low_rank::adapted_linear;

/// The factors must be this many times narrower than the weights.
const THINNESS: usize = 4;

/// The parts of some weights.
#[derive(Clone)]
pub(super) struct Adapted {
    base: Value,
    factors: [Value; 2],
    scale: f64,
}

pub(super) fn follow(call: &Call) -> Option<Meaning> {
    // A sampler may have merged its weights, and must get the same bits.
    if !matches!(call.op, Deferrable::Linear) || call.installed.options.deterministic {
        return None;
    }
    let (weights, shape) = (&call.operands[1], call.operands[1].shape());
    let (Link::Add, terms) = weights.written()? else { return None };
    let split = |place: usize| {
        let (factors, scale) = low_rank(&terms[place])?;
        Some(Adapted { base: terms[1 - place].clone(), factors, scale })
    };
    let adapted = split(1).or_else(|| split(0))?;
    let (Adapted { base, factors: [a, b], .. }, rank) = (&adapted, adapted.factors[1].shape()[0]);
    let fits = base.shape() == shape
        && a.shape()[..] == [shape[0], rank]
        && b.shape()[..] == [rank, shape[1]]
        && THINNESS * rank <= shape[0].min(shape[1])
        && [base, a, b].iter().all(|part| part.dtype() == call.result.dtype);
    fits.then(|| Meaning::Adapted(Box::new(adapted)))
}

/// The two factors of `delta`, and what their product is multiplied by.
fn low_rank(delta: &Value) -> Option<([Value; 2], f64)> {
    match delta.written()? {
        (Link::Matmul, factors) => Some(([factors[0].clone(), factors[1].clone()], 1.0)),
        (Link::Scale(by), of) => low_rank(&of[0]).map(|(factors, scale)| (factors, scale * by)),
        (Link::Reshape, of) if of[0].shape() == delta.shape() => low_rank(&of[0]),
        _ => None,
    }
}

impl Adapted {
    pub(super) fn run(self, x: DispatchTensor, bias: Option<DispatchTensor>) -> DispatchTensor {
        count_recognised("lora");
        let [a, b] = self.factors.map(Value::computed);
        adapted_linear(x, [self.base.computed(), a, b], bias, self.scale)
    }
}
