//! Recognises attention, norms, losses and LoRA that are written in several ops.
//!
//! An op that may begin or continue a pattern is put off. Its tensor holds the op, its operands,
//! and what it means so far. A pattern that completes runs as one kernel on the original inputs.
//! Any other use of such a tensor runs its ops as they were written, in Burn's graph as usual. So
//! scores that nobody reads cost nothing, and those that somebody reads are right in both passes.

mod attention;
mod logits;
mod low_rank;
mod node;
mod norm;
mod source;
mod waiting;
mod written;

use std::sync::Arc;

use burn::backend::TensorMetadata;
use burn_dispatch::overrides::{Argument, Deferrable, Deferred};
use smallvec::SmallVec;

pub(crate) use self::logits::mean_loss;
use self::node::{Node, Value};
pub(crate) use self::source::unrepeated;
#[cfg(feature = "fusion")]
pub(crate) use self::waiting::compute_all;
pub(crate) use self::waiting::{before_update, compute_own};
use crate::installed::Installed;
use crate::types::kernel_dtype;

/// What a tensor that is not yet computed stands for.
#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "a tensor is large only without fusion")]
enum Meaning {
    Source(source::Source),
    Scores(attention::Scores),
    Draw(attention::Draw),
    Attention(Box<attention::Attention>),
    Moment(norm::Moment),
    Normalized(norm::Normalized),
    /// These two are found again from the ops as they were written.
    Logits,
    LogProbabilities,
    Adapted(Box<low_rank::Adapted>),
}

/// An op, and all about it that a pattern may ask.
struct Call<'a> {
    op: Deferrable<'a>,
    operands: SmallVec<[Value; 3]>,
    /// One for each operand.
    meanings: SmallVec<[Option<Meaning>; 3]>,
    result: written::Spec,
    installed: Arc<Installed>,
}

pub(crate) fn defer(op: Deferrable, arguments: &[Argument]) -> Option<Arc<dyn Deferred>> {
    let continues = arguments.iter().any(|argument| matches!(argument, Argument::Deferred(_)));
    if !(continues || may_begin(op, arguments)) || node::is_computing() {
        return None;
    }
    let operands: SmallVec<[Value; 3]> = arguments.iter().map(Value::of).collect();
    let result = written::result(op, &operands)?;
    let installed = Installed::on(&result.device)?;
    if kernel_dtype(result.dtype).is_none() || result.shape.num_elements() == 0 {
        return None;
    }
    let meanings = operands.iter().map(Value::meaning).collect();
    let call = Call { op, operands, meanings, result, installed };
    let patterns: &[fn(&Call) -> Option<Meaning>] = match op {
        Deferrable::Linear => &[low_rank::follow, logits::follow],
        Deferrable::Slice(_) | Deferrable::LogSoftmax(_) | Deferrable::Gather(_) => {
            &[logits::follow]
        }
        _ => &[attention::follow, norm::follow, source::follow, logits::follow],
    };
    let meaning = patterns.iter().find_map(|follow| follow(&call))?;
    Some(Node::deferred(call, meaning)?)
}

/// It runs for most ops of every device, so it only looks.
fn may_begin(op: Deferrable, arguments: &[Argument]) -> bool {
    use Deferrable::*;
    match (op, arguments) {
        (Mul, [Argument::Ready(x), Argument::Ready(y)]) => crate::autodiff::is_same(x, y),
        (Linear, [Argument::Ready(x), Argument::Ready(weights), ..]) => {
            logits::is_wide(&x.shape(), &weights.shape())
        }
        (Matmul | Softmax(_) | QuietSoftmax(_) | Bernoulli { .. }, _) => true,
        (Expand(_) | RepeatDim { .. } | Cast(_), _) => true,
        (PowiScalar(_) | PowfScalar(_) | MeanDim(_), _) => true,
        _ => false,
    }
}

impl Call<'_> {
    /// What it multiplies its operand by, if it does no more.
    fn factor(&self) -> Option<f64> {
        written::factor(self.op)
    }

    /// The first operand for which `pick` gives something, with that; and the other of two.
    fn either<'a, T>(
        &'a self,
        pick: impl Fn(&'a Meaning) -> Option<T>,
    ) -> Option<(usize, T, &'a Value)> {
        let picked = |index: usize| Some((index, pick(self.meanings.get(index)?.as_ref()?)?));
        let (index, found) = picked(0).or_else(|| picked(1))?;
        Some((index, found, self.operands.get(1 - index)?))
    }
}
