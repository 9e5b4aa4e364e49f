use bf16_engine::{Labels, Op, Role};
use bf16_kernels::index::Fault;
use bf16_kernels::{CrossEntropy, LossSums};
use burn::backend::{DispatchTensor, TensorMetadata};
use burn::nn::loss::CrossEntropyLoss;
use burn::tensor::overrides::operand;
use burn::tensor::{DType, Int, Tensor};

use super::{accept, require_one_device};
use crate::autodiff::{BackwardPass, Function, apply_in, is_tracked, raw};
use crate::counters::count_fallback;
use crate::error::or_panic;
use crate::launch::{launch, launch_many};
use crate::types::{Raw, kernel_dtype, spec};

const OP: &str = "cross_entropy";

/// What `loss.forward(logits, targets)` gives, but as an unrounded f32, for monitoring. It has the
/// same gradient and the same cost. A loss on probabilities, or one that falls back, is Burn's
/// rounded value, widened.
pub fn cross_entropy_f32(
    loss: &CrossEntropyLoss,
    logits: Tensor<2>,
    targets: Tensor<1, Int>,
) -> Tensor<1> {
    let call = Call {
        logits: operand(&logits),
        targets: operand(&targets),
        weights: loss.weights.as_ref().map(operand),
        pad_tokens: loss.pad_tokens.as_deref().unwrap_or_default(),
        smoothing: loss.smoothing,
    };
    match loss.logits.then(|| call.run(DType::F32)).flatten() {
        Some(mean) => Tensor::from_dispatch(mean),
        None => loss.forward(logits, targets).cast(DType::F32),
    }
}

pub(crate) struct Call<'a> {
    pub(crate) logits: &'a DispatchTensor,
    pub(crate) targets: &'a DispatchTensor,
    pub(crate) weights: Option<&'a DispatchTensor>,
    pub(crate) pad_tokens: &'a [usize],
    pub(crate) smoothing: Option<f32>,
}

impl Call<'_> {
    /// The mean loss, in `dtype`.
    pub(crate) fn run(self, dtype: DType) -> Option<DispatchTensor> {
        let Self { logits, targets, weights, .. } = self;
        let installed = accept(OP, &[logits])?;
        require_one_device(OP, &[logits, targets, weights.unwrap_or(logits)]);
        accept(OP, &[weights.unwrap_or(logits)])?;
        let classes = weights.map(TensorMetadata::shape);
        or_panic(
            OP,
            CrossEntropy::check_shapes(&logits.shape(), &targets.shape(), classes.as_deref()),
        );
        if weights.is_some_and(is_tracked) {
            count_fallback(&installed, OP, "its class weights are trained");
            return None;
        }
        let tensors = [targets].into_iter().chain(weights).map(|tensor| raw(tensor.clone()));
        let function = MeanLoss {
            constants: [Role::Indices, Role::ClassWeights].into_iter().zip(tensors).collect(),
            labels: Labels {
                padding: self.pad_tokens.iter().map(|&token| token as i64).collect(),
                smoothing: self.smoothing.unwrap_or(0.0).into(),
            },
            fault: installed.state.faults.flag(OP),
            dtype,
        };
        Some(apply_in(targets.autodiff, function, vec![logits.clone()]))
    }
}

struct MeanLoss {
    /// The targets, and the class weights if there are any.
    constants: Vec<(Role, Raw)>,
    labels: Labels,
    fault: Fault,
    dtype: DType,
}

impl Function for MeanLoss {
    fn forward(&self, mut inputs: Vec<Raw>, kept: &mut Vec<Raw>) -> Raw {
        let [statistics, totals] =
            LossSums::shapes(inputs[0].shape()[0]).map(|shape| (shape.into(), DType::F32));
        let dtype = kernel_dtype(self.dtype).expect("accepted");
        let op = Op::CrossEntropy { labels: self.labels.clone(), dtype, fault: self.fault.clone() };
        let inputs =
            [(Role::Input, inputs.remove(0))].into_iter().chain(self.constants.iter().cloned());
        *kept =
            launch_many(OP, op, inputs, &[statistics, totals, ([1].into(), self.dtype)]).into_vec();
        kept.pop().expect("the mean")
    }

    fn reads(&self, _: usize, _: &[bool]) -> bool {
        true
    }

    fn backward(&self, mut pass: BackwardPass) -> Vec<Option<Raw>> {
        let (logits, op) = (pass.inputs.take(0), Op::CrossEntropyBackward(self.labels.clone()));
        let (output, roles) =
            (spec(&logits), [Role::Input, Role::Gradient, Role::Statistics, Role::Totals]);
        let inputs = roles.into_iter().zip([logits, pass.gradient].into_iter().chain(pass.kept));
        vec![Some(launch(
            "cross_entropy_backward",
            op,
            inputs.chain(self.constants.iter().cloned()),
            output,
        ))]
    }
}
