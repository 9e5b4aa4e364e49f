//! A tensor that only repeats or widens another, through any views. A kernel reads that other one.

use burn::backend::DispatchTensor;
use burn::tensor::DType;
use burn_dispatch::overrides::{Argument, Deferrable};

use super::node::Value;
use super::{Call, Meaning};

#[derive(Clone)]
pub(super) struct Source {
    /// The same without its repeats, and perhaps in a half type.
    pub(super) tensor: Value,
    /// A dimension, and how many neighbours along it are equal.
    pub(super) repeats: Option<(usize, usize)>,
}

impl Source {
    /// That of any value. Once a value is computed it is its own source, so a pattern whose shapes
    /// depend on the answer must keep it.
    pub(super) fn of(value: &Value) -> Self {
        match value.meaning() {
            Some(Meaning::Source(source)) => source,
            _ => Self { tensor: value.clone(), repeats: None },
        }
    }
}

pub(super) fn follow(call: &Call) -> Option<Meaning> {
    use Deferrable::*;
    let [operand] = &call.operands[..] else { return None };
    let is_source = matches!(call.meanings[0], Some(Meaning::Source(_)));
    let (from, to) = (operand.shape(), &call.result.shape);
    let input = || Source::of(&operand.as_input());
    let source = match call.op {
        // Keys and values of grouped heads get a dimension of their own for their repeats.
        Expand(_) | RepeatDim { .. } if from.len() == to.len() && to.len() >= 4 => {
            let mut grown = (0..to.len()).filter(|&dim| from[dim] != to[dim]);
            let dim = grown.next().filter(|&dim| from[dim] == 1 && dim + 1 < to.len())?;
            let source = grown.next().is_none().then(input).filter(|x| x.repeats.is_none())?;
            Source { repeats: Some((dim, to[dim])), ..source }
        }
        Cast(_) if call.result.dtype == DType::F32 && to.len() >= 2 => {
            matches!(operand.dtype(), DType::BF16 | DType::F16).then(input)?
        }
        _ if !is_source => return None,
        Reshape(_) => input().reshaped(&from, to)?,
        SwapDims(first, second) => input().moved(call.op, |dim| match dim {
            _ if dim == first => second,
            _ if dim == second => first,
            _ => dim,
        }),
        Permute(axes) => {
            input().moved(call.op, |dim| axes.iter().position(|&own| own == dim).expect("an axis"))
        }
        // In the half type the product would be rounded once more.
        MulScalar(_) | DivScalar(_) => {
            Some(input()).filter(|x| x.tensor.dtype() == operand.dtype())?.moved(call.op, |dim| dim)
        }
        _ => return None,
    };
    Some(Meaning::Source(source))
}

impl Source {
    /// After `op`, which takes each dimension to its `place`.
    fn moved(self, op: Deferrable, place: impl Fn(usize) -> usize) -> Self {
        let repeats = self.repeats.map(|(dim, times)| (place(dim), times));
        Self { tensor: self.tensor.then(op), repeats }
    }

    /// The repeats must stay the innermost part of some dimension.
    fn reshaped(self, from: &[usize], to: &[usize]) -> Option<Self> {
        let (mut shape, mut repeats) = (burn::tensor::Shape::from(to), None);
        if let Some((dim, times)) = self.repeats {
            let through = |shape: &[usize], dim: usize| shape[..=dim].iter().product::<usize>();
            let place = (0..to.len()).find(|&place| through(to, place) == through(from, dim))?;
            shape[place] = to[place].is_multiple_of(times).then_some(to[place] / times)?;
            repeats = Some((place, times));
        }
        Some(Self { tensor: self.tensor.then(Deferrable::Reshape(&shape)), repeats })
    }
}

/// The keys and values of `module::attention`, if both repeat each head alike.
pub(crate) fn unrepeated(arguments: [Argument; 2]) -> Option<[DispatchTensor; 2]> {
    arguments.iter().all(|argument| matches!(argument, Argument::Deferred(_))).then_some(())?;
    let values = arguments.each_ref().map(Value::of);
    let sources @ [keys, other] = &values.each_ref().map(Source::of);
    let keeps_types = sources.iter().zip(&values).all(|(x, own)| x.tensor.dtype() == own.dtype());
    let applies =
        keeps_types && matches!(keys.repeats, Some((1, _))) && keys.repeats == other.repeats;
    applies.then(|| sources.each_ref().map(|source| source.tensor.clone().computed()))
}
