//! Logits that only a loss reads: a wide product, through any reshapes, slices of rows, casts and
//! temperatures. Their layer and the loss then run as one op.

use burn::backend::ops::{FloatTensorOps, IntTensorOps};
use burn::backend::{Dispatch, DispatchTensor, TensorMetadata};
use burn::tensor::{DType, Shape, Slice};
use burn_dispatch::overrides::{Argument, Deferrable};

use super::node::Value;
use super::written::{Link, Spec, reshaped, scaled};
use super::{Call, Meaning};
use crate::counters::{count_near_miss, count_recognised};
use crate::installed::Installed;
use crate::ops::cross_entropy::Targets;
use crate::ops::linear_loss::{self, Reduction};
use crate::ops::matmul::Multiply;

const NAME: &str = "linear_cross_entropy";
const HELD: &str = "the program still holds its logits, so they are computed whole";
const SHARPENED: &str = "its logits are scaled up, which in f16 could overflow the layer's input";
/// With fewer logits, there is no memory to save.
const FEWEST: usize = 1 << 20;

/// Whether a product of `x` and `weights` looks like a vocabulary's. An MLP is seldom as wide.
pub(super) fn is_wide(x: &[usize], weights: &[usize]) -> bool {
    let [batch @ .., width, classes] = weights else { return false };
    let rows = x.iter().product::<usize>() / width.max(&1);
    batch.iter().all(|&size| size == 1)
        && (*classes >= 16_384 || (*classes >= 1024 && *classes > 6 * width))
        && rows * classes >= FEWEST
}

pub(super) fn follow(call: &Call) -> Option<Meaning> {
    use Deferrable::*;
    // Its sums would not have the bits of a sampler's, or of a sharded layer's.
    if call.installed.options.deterministic || !cfg!(feature = "fusion") {
        return None;
    }
    let (first, to) = (call.operands.first()?, &call.result.shape);
    let (from, last) = (first.shape(), to.len().checked_sub(1)?);
    let continues = match call.op {
        Linear | Matmul => {
            return is_wide(&from, &call.operands[1].shape()).then_some(Meaning::Logits);
        }
        Gather(dim) => {
            let is_of_rows = dim == last && to[last] == 1 && from[..last] == to[..last];
            let is_taken = is_of_rows && matches!(first.link(), Some(Link::LogSoftmax));
            return is_taken.then_some(Meaning::LogProbabilities);
        }
        Reshape(_) => from.last() == to.last(),
        Slice(slices) => {
            slices.get(last).is_none_or(|slice| slice.step == 1 && from[last] == to[last])
        }
        LogSoftmax(dim) => dim == last,
        Cast(_) => call.result.dtype == DType::F32,
        _ => call.factor().is_some(),
    };
    (continues && Head::of(first).is_some()).then_some(Meaning::Logits)
}

/// A wide product, and the ops from there to some logits.
struct Head {
    is_linear: bool,
    /// The input, the weights and any bias.
    operands: Vec<Value>,
    /// The first op first, each with the shape of its result.
    steps: Vec<(Link, Shape)>,
    /// Whether anything but the next op holds the product or one of those results.
    is_held: bool,
}

impl Head {
    /// The caller says whether `logits` themselves are held.
    fn of(logits: &Value) -> Option<Self> {
        let (link, operands) = logits.written()?;
        let first = &operands[0];
        let keeps_classes = first.shape().last() == logits.shape().last();
        match link {
            Link::Linear | Link::Matmul => {
                is_wide(&first.shape(), &operands[1].shape()).then(|| Self {
                    is_linear: link == Link::Linear,
                    operands: operands.to_vec(),
                    steps: Vec::new(),
                    is_held: false,
                })
            }
            Link::Reshape | Link::Slice(_) | Link::Widen | Link::Scale(_) if keeps_classes => {
                let mut head = Self::of(first)?;
                // The op holds it, and so does this list of operands.
                head.is_held |= first.holders() > 2;
                head.steps.push((link, logits.shape()));
                Some(head)
            }
            _ => None,
        }
    }

    /// The loss of `targets`, if our kernels can take this product.
    fn run(
        self,
        targets: impl FnOnce() -> Option<Targets>,
        result: (Reduction, DType),
    ) -> Option<DispatchTensor> {
        let Spec { dtype, device, .. } = self.operands[0].spec();
        let installed = Installed::on(&device)?;
        let results = installed.precision(dtype)?.results;
        let is_half = results != DType::F32;
        let is_alike = self.operands.iter().all(|operand| operand.dtype() == dtype);
        if !is_half || !is_alike || installed.options.deterministic || !cfg!(feature = "fusion") {
            return None;
        }
        let scales =
            self.steps.iter().map(|step| if let Link::Scale(by) = step.0 { by } else { 1.0 });
        let factor: f64 = scales.product();
        if self.is_held || (results == DType::F16 && factor.abs() > 1.0) {
            count_near_miss(NAME, if self.is_held { HELD } else { SHARPENED });
            return None;
        }
        let targets = targets()?;
        let mut inputs: Vec<_> = self.operands.into_iter().map(Value::computed).collect();
        let (mut x, weights) = (inputs.remove(0), inputs.remove(0));
        let [width, classes] = [2, 1].map(|back| weights.shape()[weights.rank() - back]);
        for (link, mut shape) in self.steps {
            let last = shape.len() - 1;
            shape[last] = width;
            match link {
                Link::Reshape => x = reshaped(x, &shape),
                Link::Slice(mut slices) => {
                    slices.truncate(last);
                    slices.resize(last + 1, Slice::full());
                    x = Dispatch::float_slice(x, &slices);
                }
                _ => {}
            }
        }
        let rows = x.shape().num_elements() / width;
        let matrices =
            [scaled(reshaped(x, &[rows, width]), factor), reshaped(weights, &[width, classes])];
        let inputs: Vec<_> =
            matrices.into_iter().chain(inputs.pop().map(|bias| scaled(bias, factor))).collect();
        let multiply = Multiply::of_layer(self.is_linear, &Vec::from_iter(&inputs))
            .expect("it has a precision");
        count_recognised(NAME);
        Some(linear_loss::call(multiply, inputs, targets, result))
    }
}

/// The mean loss in `dtype`, if `logits` are those of a layer that has not run.
pub(crate) fn mean_loss(
    logits: Argument,
    targets: impl FnOnce() -> Option<Targets>,
    dtype: DType,
) -> Option<DispatchTensor> {
    let logits = Value::of(&logits);
    let mut head = Head::of(&logits)?;
    head.is_held |= logits.holders() > 2;
    head.run(targets, (Reduction::Mean, dtype))
}

/// `operands` are a log-softmax and the classes to take of it.
pub(super) fn log_probabilities(operands: &[Value], result: &Spec) -> Option<DispatchTensor> {
    let (_, logits) = operands[0].written()?;
    let mut head = Head::of(&logits[0])?;
    head.is_held |= operands[0].holders() > 1 || logits[0].holders() > 2;
    let rows = result.shape.num_elements();
    let classes = Dispatch::int_reshape(operands[1].clone().computed(), [rows].into());
    let targets = || Targets::of_classes("gather", &classes);
    let taken = head.run(targets, (Reduction::LogProbabilities, result.dtype))?;
    Some(reshaped(taken, &result.shape))
}
