use bf16_kernels::index::Fault;
use bf16_kernels::{CrossEntropy, LossSums};
use burn::backend::{DispatchTensor, TensorMetadata};
use burn::nn::loss::CrossEntropyLoss;
use burn::tensor::overrides::operand;
use burn::tensor::{DType, Int, Tensor};

use super::{accept, require_one_device};
use crate::autodiff::{BackwardPass, Function, apply_in, raw, tracked};
use crate::counters::count_fallback;
use crate::error::or_panic;
use crate::launch::{Inputs, Raw, kernel_dtype, launch, launch_many, spec};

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
        if weights.and_then(tracked).is_some() {
            count_fallback(&installed, OP, "its class weights are trained");
            return None;
        }
        let function = MeanLoss {
            labels: [targets]
                .into_iter()
                .chain(weights)
                .map(|tensor| raw(tensor.clone()))
                .collect(),
            settings: Settings {
                padding: self.pad_tokens.iter().map(|&token| token as i64).collect(),
                smoothing: self.smoothing.unwrap_or(0.0),
            },
            fault: installed.fault(OP),
            dtype,
        };
        Some(apply_in(targets.autodiff, function, vec![logits.clone()]))
    }
}

#[derive(Clone)]
struct Settings {
    padding: Vec<i64>,
    smoothing: f32,
}

impl Settings {
    /// Takes the labels, which must be the last inputs.
    fn with_labels(&self, inputs: &mut Inputs) -> CrossEntropy {
        CrossEntropy {
            targets: inputs.indices(),
            weights: inputs.optional(),
            padding: self.padding.clone(),
            smoothing: self.smoothing,
        }
    }
}

struct MeanLoss {
    /// The targets, and the class weights if there are any.
    labels: Vec<Raw>,
    settings: Settings,
    fault: Fault,
    dtype: DType,
}

impl Function for MeanLoss {
    fn forward(&self, mut inputs: Vec<Raw>, kept: &mut Vec<Raw>) -> Raw {
        let [statistics, totals] =
            LossSums::shapes(inputs[0].shape()[0]).map(|shape| (shape.into(), DType::F32));
        inputs.extend(self.labels.iter().cloned());
        let (settings, fault, dtype) = (
            self.settings.clone(),
            self.fault.clone(),
            kernel_dtype(self.dtype).expect("accepted"),
        );
        *kept = launch_many(
            OP,
            inputs,
            vec![statistics, totals, ([1].into(), self.dtype)],
            move |client, inputs| {
                let logits = inputs.float();
                let loss = settings.with_labels(inputs).forward(client, &logits, dtype, &fault)?;
                Ok(vec![loss.kept.statistics, loss.kept.totals, loss.mean])
            },
        );
        kept.pop().expect("the mean")
    }

    fn reads(&self, _: usize, _: &[bool]) -> bool {
        true
    }

    fn backward(&self, mut pass: BackwardPass) -> Vec<Option<Raw>> {
        let (logits, settings) = (pass.inputs.take(0), self.settings.clone());
        let output = spec(&logits);
        let inputs =
            [logits, pass.gradient].into_iter().chain(pass.kept).chain(self.labels.iter().cloned());
        vec![Some(launch(
            "cross_entropy_backward",
            inputs.collect(),
            output,
            move |client, inputs| {
                let (logits, gradient) = (inputs.float(), inputs.float());
                let kept = LossSums { statistics: inputs.float(), totals: inputs.float() };
                settings.with_labels(inputs).backward(client, logits, &kept, &gradient)
            },
        ))]
    }
}
