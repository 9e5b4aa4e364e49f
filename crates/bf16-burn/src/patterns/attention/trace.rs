//! Tells the report what kept attention from being recognised.
//!
//! Scores that are computed as written lose their meaning. So each thread remembers the size of its
//! last, and sees whether a softmax and a product of that size follow. Only the report depends on it.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use burn_dispatch::overrides::Deferrable;

use super::{NAME, Product, Scores, Stage};
use crate::counters::count_near_miss;
use crate::patterns::Call;

const READ_TOO: &str = "its scores or weights are read too, so they are computed beside the kernel";
const OTHER_USE: &str =
    "another op reads or changes its scores or weights before the second product";

#[derive(Clone, Copy)]
struct Last {
    elements: usize,
    is_weights: bool,
    reason: Option<&'static str>,
}

thread_local! {
    static LAST: Cell<Option<Last>> = const { Cell::new(None) };
    /// Why the op that is about to compute some scores could not take them up.
    static REASON: Cell<Option<&'static str>> = const { Cell::new(None) };
}

/// What some scores leave behind once they are computed.
pub(in crate::patterns) struct Trace(Last, Option<Arc<Product>>);

impl Trace {
    pub(super) fn new(shape: &[usize], is_weights: bool, reason: Option<&'static str>) -> Self {
        Self(Last { elements: shape.iter().product(), is_weights, reason }, None)
    }

    pub(super) fn after_fusion(self, product: Arc<Product>) -> Self {
        Self(self.0, Some(product))
    }

    pub(in crate::patterns) fn leave(self) {
        match self.1 {
            Some(product) if product.is_read_too.swap(true, Ordering::Relaxed) => {}
            Some(_) => count_near_miss(NAME, READ_TOO),
            None => LAST.set(Some(Last { reason: self.0.reason.or(REASON.get()), ..self.0 })),
        }
    }
}

/// Follows a `call` that is not put off. `scores` are among its operands, and still wait.
pub(super) fn note(call: &Call, scores: Option<&Scores>) {
    use Deferrable::*;
    let has = |elements| call.operands.iter().any(|x| x.shape().num_elements() == elements);
    match (call.op, scores.map(|scores| &scores.stage), LAST.get()) {
        (Softmax(dim) | QuietSoftmax(dim), Some(_), _) => {
            // It computes the scores at once, and they must be known as weights after that.
            drop(call.operands[0].as_input());
            let is_across = dim + 1 < call.result.shape.len();
            let reason = is_across.then_some("its softmax is not over the keys");
            Trace::new(&call.result.shape, true, reason).leave();
        }
        (Softmax(_) | QuietSoftmax(_), None, Some(last)) if has(last.elements) => {
            LAST.set(Some(Last { is_weights: true, ..last }))
        }
        (Matmul, _, last) => {
            if let Some(last) = last.filter(|last| last.is_weights && has(last.elements)) {
                count_near_miss(NAME, last.reason.unwrap_or(OTHER_USE));
            }
            LAST.set(None);
            REASON.set(None);
        }
        (Mul | Div, Some(Stage::Scores), _) => REASON.set(Some(
            "its scores are scaled by a tensor after a mask, or by one that varies by key",
        )),
        (Mul | MaskFill(_) | MaskWhere, Some(Stage::Weights), _) => {
            REASON.set(Some("its weights are masked or scaled by a tensor other than a dropout's"))
        }
        (Reshape(_) | SwapDims(..) | Permute(_), Some(_), _) => REASON
            .set(Some("a view of its scores or weights moves their keys or reorders their rows")),
        _ => {}
    }
}
