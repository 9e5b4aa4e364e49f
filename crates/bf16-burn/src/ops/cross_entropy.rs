//! `CrossEntropyLoss` on logits, which keeps a few numbers for each row and no probabilities.

use bf16_engine::{Labels, Op, Role};
use bf16_kernels::index::Fault;
use bf16_kernels::{CrossEntropy, LossSums};
use burn::backend::{DispatchAutodiffContext, DispatchTensor, TensorMetadata};
use burn::nn::loss::CrossEntropyLoss;
use burn::tensor::overrides::{argument, operand};
use burn::tensor::{DType, Int, Tensor};
use burn_dispatch::overrides::Argument;

use super::{accept, require_one_device};
use crate::autodiff::{BackwardPass, Function, apply_in, is_tracked, raw};
use crate::counters::count_fallback;
use crate::error::or_panic;
use crate::installed::Installed;
use crate::launch::{launch, launch_many};
use crate::patterns::mean_loss;
use crate::types::{Raw, kernel_dtype, spec};

const OP: &str = "cross_entropy";
/// The target that PyTorch ignores, and that data sets made for it use for padding.
const IGNORED: i64 = -100;

/// What `loss.forward(logits, targets)` gives, but as an unrounded f32, for monitoring. It has the
/// same gradient and the same cost. A loss on probabilities, or one that falls back, is Burn's
/// rounded value, widened.
pub fn cross_entropy_f32(
    loss: &CrossEntropyLoss,
    logits: Tensor<2>,
    targets: Tensor<1, Int>,
) -> Tensor<1> {
    let call = Call {
        logits: argument(&logits),
        targets: operand(&targets),
        weights: loss.weights.as_ref().map(operand),
        pad_tokens: loss.pad_tokens.as_deref().unwrap_or_default(),
        smoothing: loss.smoothing,
    };
    match loss.logits.then(|| call.run(Some(DType::F32))).flatten() {
        Some(mean) => Tensor::from_dispatch(mean),
        None => loss.forward(logits, targets).cast(DType::F32),
    }
}

pub(crate) struct Call<'a> {
    pub(crate) logits: Argument<'a>,
    pub(crate) targets: &'a DispatchTensor,
    pub(crate) weights: Option<&'a DispatchTensor>,
    pub(crate) pad_tokens: &'a [usize],
    pub(crate) smoothing: Option<f32>,
}

impl Call<'_> {
    /// The mean loss, in `dtype` or else in the logits' type.
    pub(crate) fn run(self, dtype: Option<DType>) -> Option<DispatchTensor> {
        let logits = match self.logits {
            Argument::Ready(logits) => logits,
            Argument::Deferred(logits) => {
                let (dtype, device) =
                    (dtype.unwrap_or(logits.dtype()), logits.device().clone().inner());
                let is_alike = |x: &DispatchTensor| x.device().inner() == device;
                let can_fuse = is_alike(self.targets)
                    && self
                        .weights
                        .is_none_or(|x| is_alike(x) && x.dtype().is_float() && !is_tracked(x));
                let targets = || self.checked_targets(logits.shape());
                let fused = can_fuse.then(|| mean_loss(self.logits, targets, dtype)).flatten();
                if fused.is_some() {
                    return fused;
                }
                logits.value()
            }
        };
        let installed = accept(OP, &[logits])?;
        require_one_device(OP, &[logits, self.targets, self.weights.unwrap_or(logits)]);
        accept(OP, &[self.weights.unwrap_or(logits)])?;
        let targets = self.checked_targets(&logits.shape())?;
        if self.weights.is_some_and(is_tracked) {
            count_fallback(&installed, OP, "its class weights are trained");
            return None;
        }
        let (context, dtype) = (targets.context, dtype.unwrap_or(logits.dtype()));
        Some(apply_in(context, MeanLoss { targets, dtype }, vec![logits.clone()]))
    }

    fn checked_targets(&self, logits: &[usize]) -> Option<Targets> {
        let classes = self.weights.map(TensorMetadata::shape);
        or_panic(OP, CrossEntropy::check_shapes(logits, &self.targets.shape(), classes.as_deref()));
        self.weights.iter().try_for_each(|weights| kernel_dtype(weights.dtype()).map(drop))?;
        let padding = self.pad_tokens.iter().map(|&token| token as i64).chain([IGNORED]).collect();
        Some(Targets {
            labels: Labels { padding, smoothing: self.smoothing.unwrap_or(0.0).into() },
            weights: self.weights.cloned().map(raw),
            ..Targets::of_classes(OP, self.targets)?
        })
    }
}

/// All that a loss takes but its logits.
pub(crate) struct Targets {
    pub(super) classes: Raw,
    pub(super) weights: Option<Raw>,
    pub(super) labels: Labels,
    pub(super) fault: Fault,
    pub(super) context: DispatchAutodiffContext,
}

impl Targets {
    /// With no padding, weights or smoothing. A class out of range is a fault of `op`.
    pub(crate) fn of_classes(op: &'static str, classes: &DispatchTensor) -> Option<Self> {
        Some(Self {
            fault: Installed::on(&classes.device())?.state.faults.flag(op),
            classes: raw(classes.clone()),
            weights: None,
            labels: Labels { padding: Vec::new(), smoothing: 0.0.into() },
            context: classes.autodiff,
        })
    }

    fn named(&self) -> impl Iterator<Item = (Role, Raw)> {
        let weights = self.weights.clone().map(|weights| (Role::ClassWeights, weights));
        [(Role::Indices, self.classes.clone())].into_iter().chain(weights)
    }
}

struct MeanLoss {
    targets: Targets,
    dtype: DType,
}

impl Function for MeanLoss {
    fn forward(&self, mut inputs: Vec<Raw>, kept: &mut Vec<Raw>) -> Raw {
        let [statistics, totals] =
            LossSums::shapes(inputs[0].shape()[0]).map(|shape| (shape.into(), DType::F32));
        let dtype = kernel_dtype(self.dtype).expect("accepted");
        let op = Op::CrossEntropy {
            labels: self.targets.labels.clone(),
            dtype,
            fault: self.targets.fault.clone(),
        };
        let inputs = [(Role::Input, inputs.remove(0))].into_iter().chain(self.targets.named());
        *kept =
            launch_many(OP, op, inputs, &[statistics, totals, ([1].into(), self.dtype)]).into_vec();
        kept.pop().expect("the mean")
    }

    fn reads(&self, _: usize, _: &[bool]) -> bool {
        true
    }

    fn backward(&self, mut pass: BackwardPass) -> Vec<Option<Raw>> {
        let (logits, op) =
            (pass.inputs.take(0), Op::CrossEntropyBackward(self.targets.labels.clone()));
        let (output, roles) =
            (spec(&logits), [Role::Input, Role::Gradient, Role::Statistics, Role::Totals]);
        let inputs = roles.into_iter().zip([logits, pass.gradient].into_iter().chain(pass.kept));
        vec![Some(launch("cross_entropy_backward", op, inputs.chain(self.targets.named()), output))]
    }
}
