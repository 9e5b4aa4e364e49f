//! The ops that can be put off, as the program wrote them: what each gives, and how it runs.

use burn::backend::ops::{ActivationOps, FloatTensorOps, ModuleOps};
use burn::backend::{Dispatch, DispatchDevice, DispatchTensor, TensorMetadata};
use burn::tensor::activation::quiet_softmax;
use burn::tensor::overrides::{from_operand, into_operand};
use burn::tensor::{DType, FloatDType, Shape, Slice};
use burn_dispatch::overrides::Deferrable;

use super::node::Value;
use crate::installed::Installed;
use crate::ops::promoted;

/// All that can be asked of a tensor without computing it.
#[derive(Clone, Debug)]
pub(super) struct Spec {
    pub(super) shape: Shape,
    pub(super) dtype: DType,
    pub(super) device: DispatchDevice,
}

/// What an op does, for the patterns that look back from their last op.
#[derive(Clone, PartialEq)]
pub(super) enum Link {
    Linear,
    Matmul,
    Add,
    Reshape,
    Slice(Vec<Slice>),
    /// A cast to f32.
    Widen,
    Scale(f64),
    LogSoftmax,
}

impl Link {
    pub(super) fn of(op: Deferrable) -> Option<Self> {
        Some(match op {
            Deferrable::Linear => Self::Linear,
            Deferrable::Matmul => Self::Matmul,
            Deferrable::Add => Self::Add,
            Deferrable::Reshape(_) => Self::Reshape,
            Deferrable::Slice(slices) => Self::Slice(slices.into()),
            Deferrable::Cast(FloatDType::F32) => Self::Widen,
            Deferrable::LogSoftmax(_) => Self::LogSoftmax,
            _ => Self::Scale(factor(op)?),
        })
    }
}

/// What `op` multiplies its operand by, if it does no more.
pub(super) fn factor(op: Deferrable) -> Option<f64> {
    let factor = match op {
        Deferrable::MulScalar(factor) => factor.elem::<f64>(),
        Deferrable::DivScalar(divisor) => divisor.elem::<f64>().recip(),
        _ => return None,
    };
    (factor as f32).is_normal().then_some(factor)
}

/// `None` for operands that do not fit, whose op then says so at its call.
pub(super) fn result(op: Deferrable, operands: &[Value]) -> Option<Spec> {
    use Deferrable::*;
    if let Bernoulli { shape, dtype, device, .. } = op {
        return Some(Spec { shape: shape.clone(), dtype, device: device.clone() });
    }
    let Spec { mut shape, mut dtype, mut device } = operands[0].spec();
    for other in operands[1..].iter().map(Value::spec) {
        (other.device.clone().inner() == device.clone().inner()).then_some(())?;
        if let DispatchDevice::Autodiff(_) = other.device {
            device = other.device.clone();
        }
        match (op, &other.shape[..]) {
            (Gather(_), _) => {
                shape = other.shape;
                continue;
            }
            // The weights, and then the bias.
            (Linear, &([width, outputs] | [width @ outputs])) => {
                let last = shape.len().checked_sub(1)?;
                (other.dtype == dtype && shape[last] == width).then_some(())?;
                shape[last] = outputs;
                continue;
            }
            _ => {}
        }
        if !other.dtype.is_bool() && other.dtype != dtype {
            let is_half = |dtype| matches!(dtype, DType::BF16 | DType::F16);
            let promotes = [dtype, other.dtype].into_iter().all(|x| is_half(x) || x == DType::F32);
            dtype = (promotes && Installed::is_mixed(&device)).then_some(DType::F32)?;
        }
        let (rank, is_product) = (shape.len(), matches!(op, Matmul));
        (other.shape.len() == rank && (rank >= 2 || !is_product)).then_some(())?;
        for dim in 0..rank - 2 * usize::from(is_product) {
            shape[dim] = match (shape[dim], other.shape[dim]) {
                (1, size) | (size, 1) => size,
                (size, same) => (size == same).then_some(size)?,
            };
        }
        if is_product {
            (shape[rank - 1] == other.shape[rank - 2]).then_some(())?;
            shape[rank - 1] = other.shape[rank - 1];
        }
    }
    dtype.is_float().then_some(())?;
    match op {
        Reshape(to) | Expand(to) => shape = to.clone(),
        Slice(slices) => slices
            .iter()
            .enumerate()
            .for_each(|(dim, slice)| shape[dim] = slice.output_size(shape[dim])),
        RepeatDim { dim, times } => shape[dim] *= times,
        SwapDims(first, second) => shape.swap(first, second),
        Permute(axes) => shape = axes.iter().map(|&dim| shape[dim]).collect::<Vec<_>>().into(),
        MaxDim(dim) | SumDim(dim) | MeanDim(dim) => shape[dim] = 1,
        Cast(to) => dtype = to.into(),
        _ => {}
    }
    Some(Spec { shape, dtype, device })
}

/// Runs an op on its operands.
pub(super) type Run = Box<dyn FnOnce(Vec<DispatchTensor>) -> DispatchTensor + Send>;

pub(super) fn run(op: Deferrable) -> Run {
    use Deferrable::*;
    fn one(op: impl FnOnce(DispatchTensor) -> DispatchTensor + Send + 'static) -> Run {
        Box::new(|mut operands| op(operands.remove(0)))
    }
    fn two(op: fn(DispatchTensor, DispatchTensor) -> DispatchTensor) -> Run {
        Box::new(move |operands| {
            let mut operands = promoted(operands);
            op(operands.remove(0), operands.remove(0))
        })
    }
    match op {
        Matmul => two(Dispatch::float_matmul),
        Linear => Box::new(|mut operands| {
            Dispatch::linear(operands.remove(0), operands.remove(0), operands.pop())
        }),
        Slice(slices) => with(slices.to_vec(), |x, slices| Dispatch::float_slice(x, &slices)),
        Gather(dim) => Box::new(move |mut operands| {
            Dispatch::float_gather(dim, operands.remove(0), operands.remove(0))
        }),
        LogSoftmax(dim) => with(dim, Dispatch::log_softmax),
        Add => two(Dispatch::float_add),
        Sub => two(Dispatch::float_sub),
        Mul => two(Dispatch::float_mul),
        Div => two(Dispatch::float_div),
        Reshape(shape) => with(shape.clone(), Dispatch::float_reshape),
        Expand(shape) => with(shape.clone(), Dispatch::float_expand),
        Permute(axes) => with(axes.to_vec(), |x, axes| Dispatch::float_permute(x, &axes)),
        RepeatDim { dim, times } => one(move |x| Dispatch::float_repeat_dim(x, dim, times)),
        SwapDims(first, second) => one(move |x| Dispatch::float_swap_dims(x, first, second)),
        Cast(dtype) => with(dtype, Dispatch::float_cast),
        AddScalar(term) => with(term, Dispatch::float_add_scalar),
        SubScalar(term) => with(term, Dispatch::float_sub_scalar),
        MulScalar(factor) => with(factor, Dispatch::float_mul_scalar),
        DivScalar(divisor) => with(divisor, Dispatch::float_div_scalar),
        PowiScalar(exponent) => with(exponent, Dispatch::float_powi_scalar),
        PowfScalar(exponent) => with(exponent, Dispatch::float_powf_scalar),
        Softmax(dim) => with(dim, Dispatch::softmax),
        QuietSoftmax(dim) => with(dim, quiet),
        MaxDim(dim) => with(dim, Dispatch::float_max_dim),
        SumDim(dim) => with(dim, Dispatch::float_sum_dim),
        MeanDim(dim) => with(dim, Dispatch::float_mean_dim),
        Detach => one(Dispatch::float_detach),
        Sqrt => one(Dispatch::float_sqrt),
        Recip => one(Dispatch::float_recip),
        Exp => one(Dispatch::float_exp),
        Tanh => one(Dispatch::float_tanh),
        MaskFill(value) => Box::new(move |mut operands| {
            Dispatch::float_mask_fill(operands.remove(0), operands.remove(0), value)
        }),
        MaskWhere => Box::new(|mut operands| {
            let mask = operands.remove(1);
            let mut floats = promoted(operands);
            Dispatch::float_mask_where(floats.remove(0), mask, floats.remove(0))
        }),
        Bernoulli { .. } => Box::new(|_| unreachable!("its meaning computes a draw")),
    }
}

fn with<T: Send + 'static>(argument: T, op: fn(DispatchTensor, T) -> DispatchTensor) -> Run {
    Box::new(move |mut operands| op(operands.remove(0), argument))
}

/// Burn composes it above `Dispatch`, at a rank that is fixed when it compiles.
fn quiet(x: DispatchTensor, dim: usize) -> DispatchTensor {
    let shape = x.shape();
    let folded = [shape[..dim].iter().product(), shape[dim], shape[dim + 1..].iter().product()];
    let weights = quiet_softmax(from_operand::<3>(reshaped(x, &folded)), 1);
    reshaped(into_operand(weights), &shape)
}

pub(super) fn reshaped(x: DispatchTensor, shape: &[usize]) -> DispatchTensor {
    if x.shape()[..] == *shape { x } else { Dispatch::float_reshape(x, shape.into()) }
}

pub(super) fn cast(x: DispatchTensor, dtype: DType) -> DispatchTensor {
    if x.dtype() == dtype { x } else { Dispatch::float_cast(x, dtype.into()) }
}

/// A product of scalars that should cancel is 1 but for their rounding to f32.
pub(super) fn is_one(factor: f64) -> bool {
    (factor - 1.0).abs() < 1e-6
}

pub(super) fn scaled(x: DispatchTensor, factor: f64) -> DispatchTensor {
    if is_one(factor) { x } else { Dispatch::float_mul_scalar(x, factor.into()) }
}
