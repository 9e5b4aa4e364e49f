//! `module::attention`, and the attention of Burn's transformer layers.

use bf16_engine::{Attend, Factor, Op, Role};
use bf16_kernels::Error;
use bf16_kernels::attention::Sizes;
use burn::backend::ops::attention::attention_fallback;
use burn::backend::ops::{AttentionModuleOptions, FloatTensorOps};
use burn::backend::{Cube, Dispatch, DispatchTensor, TensorMetadata};
use burn::tensor::{DType, Distribution, FloatDType};
use burn_dispatch::overrides::{OpOverrides, Stock};

use super::{accept, require_one_device, require_one_dtype};
use crate::autodiff::{BackwardPass, Function, apply, raw};
use crate::counters::count_fallback;
use crate::error::or_panic;
use crate::installed::Installed;
use crate::launch::{convert, launch_many};
use crate::precision::{Precision, with_operands_in};
use crate::types::{Raw, kernel_dtype, spec};

const OP: &str = "attention";

pub(crate) fn attention(
    inputs: [DispatchTensor; 3],
    mask: Option<DispatchTensor>,
    bias: Option<DispatchTensor>,
    options: AttentionModuleOptions,
) -> DispatchTensor {
    let masks = mask.as_ref();
    if let Some(bias) = bias.as_ref().filter(|bias| Installed::on(&bias.device()).is_some()) {
        require_one_dtype(OP, &[&inputs[0], bias]);
    }
    if let Some(call) =
        fused(inputs.each_ref(), masks.as_slice(), bias.as_ref(), Scoring::of(options))
    {
        // The engine stores no f32 form of an input that nothing else holds.
        drop((inputs, bias));
        return call.run();
    }
    let [query, key, value] = inputs;
    let dtype = query.dtype();
    let precision = Installed::on(&query.device()).and_then(|device| device.precision(dtype));
    let Some(Precision { operands, .. }) = precision else {
        return Stock.attention(query, key, value, mask, bias, options);
    };
    // Expanded above the hook, so that its products are ours; autodiff would expand it below.
    // The scores stay in f32, as they overflow f16 before they are scaled.
    let (heads, widen) = (query.shape()[1], |x| Dispatch::float_cast(x, FloatDType::F32));
    let [key, value] = [key, value].map(|x| ungrouped(widen(x), heads));
    let output = with_operands_in(operands.into(), || {
        attention_fallback::<Dispatch>(widen(query), key, value, mask, bias.map(widen), options)
    });
    Dispatch::float_cast(output, dtype.into())
}

/// Keys or values with a head for each of `heads` query heads.
fn ungrouped(tensor: DispatchTensor, heads: usize) -> DispatchTensor {
    let [batch, own, length, dimension] = tensor.shape().dims();
    if own == 1 || own >= heads {
        return tensor;
    }
    let repeated = Dispatch::float_repeat_dim(
        Dispatch::float_reshape(tensor, [batch, own, 1, length, dimension].into()),
        2,
        heads / own,
    );
    Dispatch::float_reshape(repeated, [batch, heads, length, dimension].into())
}

/// Everything about a call but its tensors.
pub(crate) struct Scoring {
    pub(crate) options: AttentionModuleOptions,
    pub(crate) masked_score: f32,
    pub(crate) quiet: bool,
    pub(crate) dropout: f64,
    /// That of the dropout, if it has been drawn already.
    pub(crate) seed: Option<Raw>,
    /// Whether a query whose scores are all minus infinity gives NaN, as their softmax does.
    pub(crate) is_nan_if_blind: bool,
}

impl Scoring {
    pub(crate) fn of(options: AttentionModuleOptions) -> Self {
        Self {
            options,
            masked_score: f32::NEG_INFINITY,
            quiet: false,
            dropout: 0.0,
            seed: None,
            is_nan_if_blind: false,
        }
    }
}

/// A call that our kernels take, with its float inputs.
pub(crate) struct Call(Attention, Vec<DispatchTensor>);

impl Call {
    pub(crate) fn run(self) -> DispatchTensor {
        apply(self.0, self.1)
    }
}

pub(crate) fn fused(
    inputs: [&DispatchTensor; 3],
    masks: &[&DispatchTensor],
    bias: Option<&DispatchTensor>,
    scoring: Scoring,
) -> Option<Call> {
    let installed = accept(OP, &inputs)?;
    require_one_device(OP, &[&inputs[..1], masks, bias.as_slice()].concat());
    assert!(scoring.options.softcap.is_none_or(|cap| cap > 0.0), "{OP}: softcap must be positive");
    let Some(precision) = installed.precision(inputs[0].dtype()) else {
        count_fallback(&installed, OP, "its operands are f32, and autocast is off");
        return None;
    };
    // In full precision it is composed of our other kernels, which is no fallback.
    if precision.operands == DType::F32 {
        return None;
    }

    let inputs = broadcast(inputs);
    let shapes: Vec<_> =
        inputs.iter().chain(masks.iter().copied()).chain(bias).map(TensorMetadata::shape).collect();
    let shapes: Vec<&[usize]> = shapes.iter().map(|shape| &shape[..]).collect();
    let sizes = match Sizes::of([shapes[0], shapes[1], shapes[2]], &shapes[3..]) {
        Err(Error::DoesNotApply(reason)) => {
            count_fallback(&installed, OP, reason);
            return None;
        }
        sizes => or_panic(OP, sizes),
    };

    // From Burn's generator, so that `device.seed` decides it.
    let draw = || {
        Cube::float_random([1].into(), Distribution::Default, &installed.device, FloatDType::F32)
    };
    let seed = scoring.seed.or_else(|| (scoring.dropout > 0.0).then(draw));
    let masks = masks.iter().map(|&mask| (Role::Mask, raw(mask.clone())));
    let function = Attention {
        attend: Attend {
            engine: installed.attention,
            scale: scoring.options.scale.map(|scale| (scale as f32).into()),
            softcap: scoring.options.softcap.map(|cap| (cap as f32).into()),
            is_causal: scoring.options.is_causal,
            masked_score: scoring.masked_score.into(),
            is_quiet: scoring.quiet,
            dropout: scoring.dropout.into(),
            is_nan_if_blind: scoring.is_nan_if_blind,
            splits_keys: !installed.options.deterministic,
            terms: None,
        },
        constants: masks.chain(seed.map(|seed| (Role::Seed, seed))).collect(),
        sizes,
        precision,
    };
    Some(Call(function, inputs.into_iter().chain(bias.cloned()).collect()))
}

/// As in a matmul, a batch of 1 serves any other; so does a single query head.
fn broadcast(inputs: [&DispatchTensor; 3]) -> [DispatchTensor; 3] {
    let largest = |dim: usize, of: &[&DispatchTensor]| {
        of.iter().map(|input| input.shape()[dim]).max().unwrap_or(1)
    };
    let (batch, key_heads) = (largest(0, &inputs), largest(1, &inputs[1..]));
    inputs.map(|input| {
        let mut shape = input.shape();
        for (dim, size) in [batch, key_heads].into_iter().enumerate() {
            if shape[dim] == 1 {
                shape[dim] = size;
            }
        }
        if shape == input.shape() {
            input.clone()
        } else {
            Dispatch::float_expand(input.clone(), shape)
        }
    })
}

struct Attention {
    attend: Attend,
    /// The masks, and the seed of the dropout.
    constants: Vec<(Role, Raw)>,
    sizes: Sizes,
    precision: Precision,
}

impl Attention {
    fn operands(&self, floats: Vec<Raw>) -> Vec<(Role, Raw)> {
        let named = [Role::Query, Role::Key, Role::Value, Role::Bias].into_iter().zip(floats);
        named.chain(self.constants.iter().cloned()).collect()
    }
}

impl Function for Attention {
    fn forward(&self, inputs: Vec<Raw>, kept: &mut Vec<Raw>) -> Raw {
        let [output, statistics] = self.sizes.forward_shapes();
        let outputs = [(output.into(), self.precision.operands), (statistics.into(), DType::F32)];
        *kept =
            launch_many(OP, Op::Attention(self.attend.clone()), self.operands(inputs), &outputs)
                .into_vec();
        convert(kept[0].clone(), self.precision.tensors)
    }

    /// No product reads the bias, so it is not rounded.
    fn operand(&self, index: usize, input: Raw) -> Raw {
        if index < 3 { self.precision.operand(input, Factor::Data) } else { input }
    }

    fn keeps_operands(&self) -> bool {
        self.precision.is_mixed
    }

    fn reads(&self, _: usize, _: &[bool]) -> bool {
        true
    }

    fn backward(&self, pass: BackwardPass) -> Vec<Option<Raw>> {
        let of_bias = pass.wanted.get(3) == Some(&true);
        let mut inputs = self.operands(pass.inputs.all());
        let outputs: Vec<_> =
            inputs[..3 + usize::from(of_bias)].iter().map(|input| spec(&input.1)).collect();
        inputs.extend([Role::Output, Role::Statistics].into_iter().zip(pass.kept));
        inputs.push((Role::Gradient, self.precision.operand(pass.gradient, Factor::Data)));
        let of_bias = outputs
            .get(3)
            .map(|(shape, dtype)| (shape[..].into(), kernel_dtype(*dtype).expect("accepted")));
        let op = Op::AttentionBackward { attend: self.attend.clone(), of_bias };
        let mut gradients = launch_many("attention_backward", op, inputs, &outputs).into_iter();
        let of_inputs =
            gradients.by_ref().take(3).map(|x| Some(convert(x, self.precision.tensors)));
        of_inputs.collect::<Vec<_>>().into_iter().chain(gradients.map(Some)).collect()
    }
}
