//! RMS and layer norms that are written as means, squares and roots.

use burn::backend::ops::FloatTensorOps;
use burn::backend::{Dispatch, DispatchTensor, TensorMetadata};
use burn::tensor::DType;
use burn_dispatch::overrides::Deferrable;

use super::node::Value;
use super::source::Source;
use super::written::{Spec, cast, is_one, reshaped, scaled};
use super::{Call, Meaning};
use crate::counters::{count_near_miss, count_recognised};
use crate::ops::norm::{layer_norm, rms_norm};

/// A step from a tensor towards its standard deviation.
#[derive(Clone)]
pub(super) struct Moment {
    input: Value,
    stage: Stage,
    /// Whether the mean has been taken off.
    is_centered: bool,
    /// It is settled by the first mean or sum.
    dim: Option<usize>,
    /// From `Stage::Variance` on, the value is made of `factor` times the mean square, plus `epsilon`.
    factor: f64,
    epsilon: f64,
    /// Of `Stage::Weighted`.
    gamma: Option<Value>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Mean,
    Centered,
    /// Textbooks multiply by the gain before they divide.
    Weighted,
    Squares,
    Variance,
    Root,
    InverseRoot,
}

/// A norm, which later ops may still give its parameters.
#[derive(Clone)]
pub(super) struct Normalized {
    input: Value,
    is_centered: bool,
    dim: usize,
    epsilon: f64,
    gain: f64,
    gamma: Option<Value>,
    beta: Option<Value>,
}

pub(super) fn follow(call: &Call) -> Option<Meaning> {
    let normalized = extended(call).or_else(|| normalized(call)).map(Meaning::Normalized);
    normalized.or_else(|| moment(call).map(Meaning::Moment))
}

fn name(is_centered: bool) -> &'static str {
    if is_centered { "layer_norm" } else { "rms_norm" }
}

/// Whether both are one tensor, though either may be widened.
fn is_same_input(x: &Value, y: &Value) -> bool {
    let narrow = |value: &Value| Some(Source::of(value)).filter(|x| x.repeats.is_none());
    x.is(y) || narrow(x).zip(narrow(y)).is_some_and(|(x, y)| x.tensor.is(&y.tensor))
}

fn as_moment(meaning: &Meaning) -> Option<&Moment> {
    let Meaning::Moment(moment) = meaning else { return None };
    Some(moment)
}

fn moment(call: &Call) -> Option<Moment> {
    use Deferrable::*;
    let (operand, rank) = (call.operands.first()?, call.result.shape.len());
    let own = call.meanings[0].as_ref().and_then(as_moment);
    let begin = |stage, dim| {
        let input = operand.as_input();
        Moment { input, stage, is_centered: false, dim, factor: 1.0, epsilon: 0.0, gamma: None }
    };
    // An image's channels lie last in memory.
    let is_row = |dim| rank >= 2 && (dim == rank - 1 || (rank, dim) == (4, 1));
    let exponent = match call.op {
        PowiScalar(exponent) | PowfScalar(exponent) => exponent.elem::<f64>(),
        Mul if operand.is(&call.operands[1]) || is_centered_alike(call) => 2.0,
        Sqrt => 0.5,
        Recip => -1.0,
        _ => 1.0,
    };
    let at = |stage| own.filter(|own| own.stage == stage).cloned();
    Some(match call.op {
        _ if exponent == 2.0 && rank >= 2 => match at(Stage::Centered) {
            Some(centered) => Moment { stage: Stage::Squares, ..centered },
            None => begin(Stage::Squares, None),
        },
        _ if exponent == 0.5 => Moment { stage: Stage::Root, ..at(Stage::Variance)? },
        _ if exponent == -0.5 => Moment { stage: Stage::InverseRoot, ..at(Stage::Variance)? },
        _ if exponent == -1.0 => Moment { stage: Stage::InverseRoot, ..at(Stage::Root)? },
        MeanDim(dim) | SumDim(dim) if is_row(dim) => match (at(Stage::Squares), call.op) {
            (Some(squares), _) if squares.dim.is_none_or(|own| own == dim) => {
                let factor =
                    if let SumDim(_) = call.op { operand.shape()[dim] as f64 } else { 1.0 };
                Moment { stage: Stage::Variance, dim: Some(dim), factor, ..squares }
            }
            (None, MeanDim(_)) => begin(Stage::Mean, Some(dim)),
            _ => return None,
        },
        Mul => {
            let (_, centered, other) =
                call.either(|x| as_moment(x).filter(|x| x.stage == Stage::Centered))?;
            let gamma = parameter(other, &centered.input, centered.dim?)?;
            Moment { stage: Stage::Weighted, gamma: Some(gamma), ..centered.clone() }
        }
        Sub => {
            let mean = call.meanings[1].as_ref().and_then(as_moment)?;
            (mean.stage == Stage::Mean && is_same_input(operand, &mean.input)).then_some(())?;
            Moment { stage: Stage::Centered, is_centered: true, ..mean.clone() }
        }
        AddScalar(_) if own?.stage == Stage::Root => {
            count_near_miss(name(own?.is_centered), "its epsilon is added outside the root");
            return None;
        }
        AddScalar(term) if term.elem::<f64>() >= 0.0 => {
            let variance = at(Stage::Variance)?;
            Moment { epsilon: variance.epsilon + term.elem::<f64>(), ..variance }
        }
        Cast(_) => own?.clone(),
        _ => match (call.factor()?, at(Stage::Variance)) {
            (by, Some(variance)) if by > 0.0 => {
                Moment { factor: variance.factor * by, epsilon: variance.epsilon * by, ..variance }
            }
            // That is how Burn spells `1.0 / root`.
            (1.0, _) => own?.clone(),
            _ => return None,
        },
    })
}

/// Whether its two operands are one tensor less its mean, which was worked out twice.
fn is_centered_alike(call: &Call) -> bool {
    let centered = |index: usize| {
        call.meanings[index].as_ref().and_then(as_moment).filter(|x| x.stage == Stage::Centered)
    };
    let both = centered(0).zip(centered(1));
    both.is_some_and(|(x, y)| x.dim == y.dim && is_same_input(&x.input, &y.input))
}

/// A tensor over its standard deviation.
fn normalized(call: &Call) -> Option<Normalized> {
    let stage = match call.op {
        Deferrable::Div => Stage::Root,
        Deferrable::Mul => Stage::InverseRoot,
        _ => return None,
    };
    let (place, root, numerator) = call.either(|x| as_moment(x).filter(|x| x.stage == stage))?;
    (place == 1 || stage == Stage::InverseRoot).then_some(())?;
    let centered = call.meanings[1 - place].as_ref().and_then(as_moment);
    let centered = centered
        .filter(|x| matches!(x.stage, Stage::Centered | Stage::Weighted) && x.dim == root.dim);
    let input = match centered {
        Some(centered) => root.is_centered.then_some(&centered.input),
        None => (!root.is_centered).then_some(numerator),
    };
    let Some(input) = input.filter(|input| is_same_input(input, &root.input)) else {
        count_near_miss(name(root.is_centered), "its root divides another tensor than it measures");
        return None;
    };
    Some(Normalized {
        input: input.as_input(),
        is_centered: root.is_centered,
        dim: root.dim?,
        epsilon: root.epsilon / root.factor,
        gain: root.factor.sqrt().recip(),
        gamma: centered.and_then(|centered| centered.gamma.clone()),
        beta: None,
    })
}

/// `other`, if it has one element for each of a row of `input`.
fn parameter(other: &Value, input: &Value, dim: usize) -> Option<Value> {
    let (shape, width) = (other.shape(), input.shape()[dim]);
    (shape[dim] == width && shape.num_elements() == width).then(|| other.as_input())
}

/// A norm with one more of its parameters, or in another type.
fn extended(call: &Call) -> Option<Normalized> {
    fn as_normalized(meaning: &Meaning) -> Option<&Normalized> {
        let Meaning::Normalized(normalized) = meaning else { return None };
        Some(normalized)
    }
    if let [Some(only)] = &call.meanings[..] {
        let own = as_normalized(only)?;
        return match call.op {
            Deferrable::Cast(_) => Some(own.clone()),
            _ if own.beta.is_some() => None,
            _ => Some(Normalized { gain: own.gain * call.factor()?, ..own.clone() }),
        };
    }
    let (_, own, other) = call.either(as_normalized)?;
    let parameter = || own.beta.is_none().then(|| parameter(other, &own.input, own.dim))?;
    match call.op {
        Deferrable::Mul if own.gamma.is_none() => {
            Some(Normalized { gamma: Some(parameter()?), ..own.clone() })
        }
        Deferrable::Add if own.is_centered => {
            Some(Normalized { beta: Some(parameter()?), ..own.clone() })
        }
        _ => None,
    }
}

impl Normalized {
    pub(super) fn run(self, result: &Spec) -> DispatchTensor {
        let Self { input, is_centered, dim, epsilon, gain, gamma, beta } = self;
        // A half tensor that is widened only for its norm is read as it is.
        let Source { tensor: narrow, repeats } = Source::of(&input);
        let x = if repeats.is_none() && narrow.dtype() == result.dtype { narrow } else { input };
        let x = x.computed();
        let x = if x.dtype().size() < result.dtype.size() { cast(x, result.dtype) } else { x };

        let (width, last) = (x.shape()[dim], x.rank() - 1);
        let [gamma, beta] = [gamma, beta].map(|x| Some(reshaped(x?.computed(), &[width])));
        let ones = || Dispatch::float_ones([width].into(), &x.device(), DType::F32.into());
        let gamma = gamma.unwrap_or_else(ones);
        let is_alike = is_one(gain) && beta.iter().all(|beta| beta.dtype() == gamma.dtype());
        let dtype = if is_alike { gamma.dtype() } else { DType::F32 };
        let (gamma, beta) = (scaled(cast(gamma, dtype), gain), beta.map(|beta| cast(beta, dtype)));

        let x = if dim == last { x } else { Dispatch::float_permute(x, &[0, 2, 3, 1]) };
        let y = match is_centered {
            true => layer_norm(&x, &gamma, beta.as_ref(), epsilon),
            false => rms_norm(&x, &gamma, epsilon),
        };
        count_recognised(name(is_centered));
        let y = cast(y.expect("its types are ours"), result.dtype);
        if dim == last { y } else { Dispatch::float_permute(y, &[0, 3, 1, 2]) }
    }
}
