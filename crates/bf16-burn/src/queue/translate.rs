//! Reads Burn's description of an operation. What has no translation runs on stock Burn.

use std::fmt::{self, Debug, Write};

use arrayvec::ArrayString;
use bf16_engine::{
    Binary, Distribution, Fold, Function, Number, Padding, Reduce, Slice, Slices, Terms, Unary,
    ViewOp,
};
use bf16_kernels::expression::Sizes;
use bf16_kernels::index::Lookup;
use burn::tensor::{DType, IndexingUpdateOp};
use burn_ir::{
    BaseOperationIr as Base, BoolOperationIr as Bool, FloatOperationIr as Float,
    IntOperationIr as Int, NumericOperationIr as Numeric, OperationIr, PadModeIr, RandomOpIr,
    ScalarIr, ScalarOpIr, TensorIr,
};

use super::task::{Check, Results, Task};
use crate::types::element;

/// Burn's name for an operation, or the one that an extension gave it.
pub(super) fn name(repr: &OperationIr) -> ArrayString<64> {
    /// Keeps the first word that it is given, which for an enum is the variant.
    struct FirstWord(ArrayString<64>);
    impl Write for FirstWord {
        fn write_str(&mut self, word: &str) -> fmt::Result {
            self.0.push_str(&word[..word.floor_char_boundary(self.0.capacity())]);
            Err(fmt::Error)
        }
    }
    let variant: &dyn Debug = match repr {
        OperationIr::BaseFloat(op) | OperationIr::BaseInt(op) | OperationIr::BaseBool(op) => op,
        OperationIr::NumericFloat(_, op) | OperationIr::NumericInt(_, op) => op,
        OperationIr::Bool(op) => op,
        OperationIr::Int(op) => op,
        OperationIr::Float(_, op) => op,
        OperationIr::Module(op) => op,
        OperationIr::Distributed(op) => op,
        OperationIr::Activation(op) => op,
        OperationIr::Custom(op) => &format_args!("{}", op.id),
        OperationIr::Init(_) | OperationIr::Drop(_) => repr,
    };
    let mut name = FirstWord(ArrayString::new());
    write!(name, "{variant:?}").ok();
    name.0
}

pub(super) fn translate<'a>(
    repr: &'a OperationIr,
    inputs: &[&TensorIr],
    outputs: &[&TensorIr],
) -> Option<Task<'a>> {
    let task = match repr {
        OperationIr::BaseFloat(op) | OperationIr::BaseInt(op) | OperationIr::BaseBool(op) => {
            base(op)?
        }
        OperationIr::NumericFloat(_, op) | OperationIr::NumericInt(_, op) => numeric(op)?,
        OperationIr::Float(_, op) => float(op)?,
        OperationIr::Int(op) => Task::Apply(int(op)?),
        OperationIr::Bool(op) => Task::Apply(boolean(op)),
        _ => return None,
    };
    // The engine computes u64 as i64, which only an index can afford.
    let is_lookup = matches!(task, Task::Gather(..) | Task::ScatterAdd(..));
    let is_ours = |tensor: &&TensorIr| {
        element(tensor.dtype).is_some() && (is_lookup || tensor.dtype != DType::U64)
    };
    let shape = &outputs[0].shape;
    let broadcasts = |input: &&TensorIr| {
        input.shape.len() == shape.len()
            && input.shape.iter().zip(shape.iter()).all(|(&own, &size)| own == size || own == 1)
    };
    let fits = !matches!(task, Task::Apply(_)) || inputs.iter().all(broadcasts);
    (fits && inputs.iter().chain(outputs).all(is_ours)).then_some(task)
}

/// What a lookup's indices, which are its second operand, must be checked against.
pub(super) fn check(repr: &OperationIr) -> Option<Check> {
    let (OperationIr::BaseFloat(op) | OperationIr::BaseInt(op) | OperationIr::BaseBool(op)) = repr
    else {
        return None;
    };
    let Indexing { names: [_, op], lookup, table, indices, .. } = indexing(op)?;
    let sizes = match lookup {
        Lookup::Slices(dim) | Lookup::Elements(dim) => table.shape.get(dim..=dim)?,
        Lookup::Coordinates => table.shape.get(..*indices.shape.last()?)?,
    };
    (indices.shape.num_elements() > 0).then(|| Check { op, sizes: sizes.into() })
}

struct Indexing<'a> {
    /// For our kernel, and for stock Burn's.
    names: [&'static str; 2],
    lookup: Lookup,
    table: &'a TensorIr,
    indices: &'a TensorIr,
    /// What is taken, or what is put.
    values: &'a TensorIr,
    update: Option<IndexingUpdateOp>,
}

fn indexing(op: &Base) -> Option<Indexing<'_>> {
    use Lookup::{Coordinates, Elements, Slices};
    let (names, lookup, [table, indices, values], update) = match op {
        Base::Select(op) => {
            (["select", "stock select"], Slices(op.dim), [&op.tensor, &op.indices, &op.out], None)
        }
        Base::Gather(op) => {
            (["gather", "stock gather"], Elements(op.dim), [&op.tensor, &op.indices, &op.out], None)
        }
        Base::GatherNd(op) => {
            (["gather_nd", "stock gather_nd"], Coordinates, [&op.data, &op.indices, &op.out], None)
        }
        Base::SelectAssign(op) => (
            ["select_assign", "stock select_assign"],
            Slices(op.dim),
            [&op.tensor, &op.indices, &op.value],
            Some(op.update),
        ),
        Base::Scatter(op) => (
            ["scatter", "stock scatter"],
            Elements(op.dim),
            [&op.tensor, &op.indices, &op.value],
            Some(op.update),
        ),
        Base::ScatterNd(op) => (
            ["scatter_nd", "stock scatter_nd"],
            Coordinates,
            [&op.data, &op.indices, &op.values],
            Some(op.reduction),
        ),
        _ => return None,
    };
    Some(Indexing { names, lookup, table, indices, values, update })
}

fn base(op: &Base) -> Option<Task<'_>> {
    let truth = |name, fold, input, axis: Option<&[usize]>| {
        reduce(name, fold, Terms::Truth, input, axis, Results::Values)
    };
    Some(match op {
        Base::Reshape(_) => Task::View(ViewOp::Reshape),
        Base::Expand(_) => Task::View(ViewOp::Expand),
        Base::Permute(op) => Task::View(ViewOp::Permute(op.axes[..].into())),
        Base::SwapDims(op) => {
            let mut axes: Sizes = (0..op.out.shape.len()).collect();
            axes.swap(op.dim1, op.dim2);
            Task::View(ViewOp::Permute(axes))
        }
        Base::Flip(op) => {
            let step = |dim| if op.axes.contains(&dim) { -1 } else { 1 };
            let ranges: Vec<_> = (0..op.out.shape.len())
                .map(|dim| burn::tensor::Slice::new(0, None, step(dim)))
                .collect();
            Task::View(ViewOp::Slice(slices(&ranges, &op.input)))
        }
        Base::Slice(op) => Task::View(ViewOp::Slice(slices(&op.ranges, &op.tensor))),
        Base::Unfold(op) => Task::View(ViewOp::Unfold { dim: op.dim, step: op.step }),
        Base::RepeatDim(op) => Task::View(ViewOp::Repeat { dim: op.dim }),
        Base::SliceAssign(op) => Task::Assign(slices(&op.ranges, &op.tensor)),
        Base::Cat(op) => Task::Cat(op.dim),
        Base::Empty(_) => Task::Allocate,
        Base::Zeros(_) => Task::Apply(Function::Constant(Number::Int(0))),
        Base::Ones(_) => Task::Apply(Function::Constant(Number::Int(1))),
        Base::Cast(_) => Task::Apply(Function::Convert),
        Base::MaskWhere(_) => Task::Apply(Function::MaskWhere),
        Base::MaskFill(op) => Task::Apply(Function::MaskFill(number(op.value))),
        Base::Equal(_) => Task::Apply(Function::Binary(Binary::Equal)),
        Base::EqualElem(op) => Task::Apply(with_scalar(Binary::Equal, op)),
        Base::All(op) => truth("all", Fold::Min, &op.input, None)?,
        Base::Any(op) => truth("any", Fold::Max, &op.input, None)?,
        Base::AllDim(op) => truth("all", Fold::Min, &op.input, Some(&[op.axis]))?,
        Base::AnyDim(op) => truth("any", Fold::Max, &op.input, Some(&[op.axis]))?,
        _ => {
            let Indexing { names: [name, _], lookup, table, indices, values, update } =
                indexing(op)?;
            let shape = lookup.shape(&table.shape, &indices.shape).ok()?;
            match update {
                _ if !table.dtype.is_float()
                    || values.dtype != table.dtype
                    || shape[..] != values.shape[..] =>
                {
                    return None;
                }
                None => Task::Gather(name, lookup),
                Some(IndexingUpdateOp::Add) => Task::ScatterAdd(name, lookup),
                Some(_) => return None,
            }
        }
    })
}

fn numeric(op: &Numeric) -> Option<Task<'_>> {
    use Binary::*;
    Some(Task::Apply(match op {
        Numeric::Add(_) => Function::Accumulate,
        Numeric::Sub(_) => Function::Binary(Sub),
        Numeric::Mul(_) => Function::Binary(Mul),
        Numeric::Div(_) => Function::Binary(Div),
        Numeric::Rem(_) => Function::Binary(Rem),
        Numeric::Powi(_) => Function::Binary(Pow),
        Numeric::Greater(_) => Function::Binary(Greater),
        Numeric::GreaterEqual(_) => Function::Binary(GreaterEqual),
        Numeric::Lower(_) => Function::Binary(Less),
        Numeric::LowerEqual(_) => Function::Binary(LessEqual),
        Numeric::AddScalar(op) => with_scalar(Add, op),
        Numeric::SubScalar(op) => with_scalar(Sub, op),
        Numeric::MulScalar(op) => with_scalar(Mul, op),
        Numeric::DivScalar(op) => with_scalar(Div, op),
        Numeric::RemScalar(op) => with_scalar(Rem, op),
        Numeric::PowiScalar(op) => with_scalar(Pow, op),
        Numeric::GreaterElem(op) => with_scalar(Greater, op),
        Numeric::GreaterEqualElem(op) => with_scalar(GreaterEqual, op),
        Numeric::LowerElem(op) => with_scalar(Less, op),
        Numeric::LowerEqualElem(op) => with_scalar(LessEqual, op),
        Numeric::Abs(_) => Function::Unary(Unary::Abs),
        Numeric::Clamp(op) => Function::Clamp(number(op.min), number(op.max)),
        Numeric::Full(op) => Function::Constant(number(op.value)),
        Numeric::IntRandom(op) => return Some(random(op, 255.0)),
        Numeric::CumSum(op) if op.out.dtype.is_float() => return Some(Task::RunningSum(op.axis)),
        Numeric::CumSum(op) => return Some(Task::CountUp(op.axis)),
        Numeric::Pad(op) => {
            let mode = match op.mode {
                PadModeIr::Constant(value) => Padding::Constant(number(value)),
                PadModeIr::Reflect => Padding::Reflect,
                PadModeIr::Edge => Padding::Edge,
            };
            let has_enough = |(&(before, after), &size): (&(usize, usize), &usize)| match mode {
                Padding::Constant(_) => true,
                Padding::Reflect => before.max(after) < size,
                Padding::Edge => size > 0,
            };
            let fits = op.padding.len() == op.input.shape.len()
                && op.padding.iter().zip(op.input.shape.iter()).all(has_enough);
            return fits.then_some(Task::Pad(&op.padding, mode));
        }
        _ => return reduction(op),
    }))
}

fn reduction(op: &Numeric) -> Option<Task<'static>> {
    use Fold::{Max, Min, Product, Sum};
    use Results::{Both, Indices, Values};
    let plain = |name, fold, input, axes: Option<&[usize]>, results| {
        reduce(name, fold, Terms::Plain, input, axes, results)
    };
    let top_k = |input: &TensorIr, dim: usize, results| {
        (input.shape[dim] < 1 << 31).then_some(Task::TopK(dim, results))
    };
    match op {
        Numeric::Sum(op) => plain("sum", Sum, &op.input, None, Values),
        Numeric::SumDim(op) => plain("sum", Sum, &op.input, Some(&[op.axis]), Values),
        Numeric::SumDims(op) => plain("sum", Sum, &op.input, Some(&op.axes), Values),
        Numeric::Mean(op) => plain(MEAN, Sum, &op.input, None, Values),
        Numeric::MeanDim(op) => plain(MEAN, Sum, &op.input, Some(&[op.axis]), Values),
        Numeric::Prod(op) => plain("prod", Product, &op.input, None, Values),
        Numeric::ProdDim(op) => plain("prod", Product, &op.input, Some(&[op.axis]), Values),
        Numeric::Max(op) => plain("max", Max, &op.input, None, Values),
        Numeric::Min(op) => plain("min", Min, &op.input, None, Values),
        Numeric::MaxDim(op) => plain("max", Max, &op.input, Some(&[op.axis]), Values),
        Numeric::MinDim(op) => plain("min", Min, &op.input, Some(&[op.axis]), Values),
        Numeric::ArgMax(op) => plain("argmax", Max, &op.input, Some(&[op.axis]), Indices),
        Numeric::ArgMin(op) => plain("argmin", Min, &op.input, Some(&[op.axis]), Indices),
        Numeric::MaxDimWithIndices(op) => plain("max", Max, &op.tensor, Some(&[op.dim]), Both),
        Numeric::MinDimWithIndices(op) => plain("min", Min, &op.tensor, Some(&[op.dim]), Both),
        Numeric::MaxAbs(op) => reduce("max", Max, Terms::Magnitude, &op.input, None, Values),
        Numeric::MaxAbsDim(op) => {
            reduce("max", Max, Terms::Magnitude, &op.input, Some(&[op.axis]), Values)
        }
        Numeric::TopK(op) => top_k(&op.input, op.axis, Values),
        Numeric::ArgTopK(op) => top_k(&op.input, op.axis, Indices),
        Numeric::TopKWithIndices(op) => top_k(&op.tensor, op.dim, Both),
        _ => None,
    }
}

const MEAN: &str = "mean";

/// Over `axes`, or over everything.
fn reduce(
    name: &'static str,
    fold: Fold,
    terms: Terms,
    input: &TensorIr,
    axes: Option<&[usize]>,
    results: Results,
) -> Option<Task<'static>> {
    let reduced =
        || (0..input.shape.len()).filter(|dim| axes.is_none_or(|axes| axes.contains(dim)));
    let count: usize = reduced().map(|dim| input.shape[dim]).product();
    let is_extremum = matches!(fold, Fold::Max | Fold::Min) && terms != Terms::Truth;
    let divisor = if name == MEAN { count as f64 } else { 1.0 };
    let reduce = Reduce::over(reduced(), fold, terms, divisor);
    (!is_extremum || (1..1 << 31).contains(&count)).then_some(Task::Reduce(name, reduce, results))
}

fn float(op: &Float) -> Option<Task<'static>> {
    use Unary::*;
    Some(Task::Apply(Function::Unary(match op {
        Float::Exp(_) => Exp,
        Float::Log(_) => Log,
        Float::Log1p(_) => Log1p,
        Float::Erf(_) => Erf,
        Float::Sqrt(_) => Sqrt,
        Float::Recip(_) => Recip,
        Float::Cos(_) => Cos,
        Float::Cosh(_) => Cosh,
        Float::Sin(_) => Sin,
        Float::Sinh(_) => Sinh,
        Float::Tan(_) => Tan,
        Float::Tanh(_) => Tanh,
        Float::ArcCos(_) => ArcCos,
        Float::ArcCosh(_) => ArcCosh,
        Float::ArcSin(_) => ArcSin,
        Float::ArcSinh(_) => ArcSinh,
        Float::ArcTan(_) => ArcTan,
        Float::ArcTanh(_) => ArcTanh,
        Float::Round(_) => Round,
        Float::Floor(_) => Floor,
        Float::Ceil(_) => Ceil,
        Float::Trunc(_) => Trunc,
        Float::IsNan(_) => IsNan,
        Float::IsInf(_) => IsInf,
        Float::Powf(_) => return Some(Task::Apply(Function::Binary(Binary::Pow))),
        Float::ArcTan2(_) => return Some(Task::Apply(Function::Binary(Binary::ArcTan2))),
        Float::Hypot(_) => return Some(Task::Apply(Function::Binary(Binary::Hypot))),
        Float::PowfScalar(op) => return Some(Task::Apply(with_scalar(Binary::Pow, op))),
        Float::IntoInt(_) => return Some(Task::Apply(Function::Convert)),
        Float::Random(op) => return Some(random(op, 1.0)),
        _ => return None,
    })))
}

fn int(op: &Int) -> Option<Function> {
    Some(match op {
        Int::IntoFloat(_) => Function::Convert,
        Int::BitwiseNot(_) => Function::Unary(Unary::Not),
        Int::BitwiseAnd(_) => Function::Binary(Binary::And),
        Int::BitwiseOr(_) => Function::Binary(Binary::Or),
        Int::BitwiseXor(_) => Function::Binary(Binary::Xor),
        Int::BitwiseLeftShift(_) => Function::Binary(Binary::ShiftLeft),
        Int::BitwiseRightShift(_) => Function::Binary(Binary::ShiftRight),
        Int::BitwiseAndScalar(op) => with_scalar(Binary::And, op),
        Int::BitwiseOrScalar(op) => with_scalar(Binary::Or, op),
        Int::BitwiseXorScalar(op) => with_scalar(Binary::Xor, op),
        Int::BitwiseLeftShiftScalar(op) => with_scalar(Binary::ShiftLeft, op),
        Int::BitwiseRightShiftScalar(op) => with_scalar(Binary::ShiftRight, op),
        Int::Matmul(_) => return None,
    })
}

fn boolean(op: &Bool) -> Function {
    match op {
        Bool::IntoFloat(_) | Bool::IntoInt(_) => Function::Convert,
        Bool::Not(_) => Function::Unary(Unary::Not),
        Bool::And(_) => Function::Binary(Binary::And),
        Bool::Or(_) => Function::Binary(Binary::Or),
        Bool::Xor(_) => Function::Binary(Binary::Xor),
    }
}

/// Burn's default distribution is uniform from 0 up to `end`.
fn random(op: &RandomOpIr, end: f64) -> Task<'static> {
    use burn::tensor::Distribution as Burn;
    Task::Random(match op.distribution {
        Burn::Default => Distribution::Uniform(0.0, end),
        Burn::Uniform(low, high) => Distribution::Uniform(low, high),
        Burn::Bernoulli(probability) => Distribution::Bernoulli(probability),
        Burn::Normal(mean, deviation) => Distribution::Normal(mean, deviation),
    })
}

fn with_scalar(function: Binary, op: &ScalarOpIr) -> Function {
    Function::WithScalar(function, number(op.rhs))
}

fn number(scalar: ScalarIr) -> Number {
    match scalar {
        ScalarIr::Float(value) => Number::Float(value),
        ScalarIr::Int(value) => Number::Int(value),
        ScalarIr::UInt(value) => Number::Int(value as i64),
        ScalarIr::Bool(value) => Number::Int(value.into()),
    }
}

/// One for each dimension of `tensor`. A negative step starts at its range's end.
fn slices(ranges: &[burn::tensor::Slice], tensor: &TensorIr) -> Slices {
    let slice = |(dim, &size): (usize, &usize)| {
        let slice = ranges.get(dim).copied().unwrap_or(burn::tensor::Slice::full());
        let (range, step) = slice.to_range_and_step(size);
        let first = if step < 0 { range.end.saturating_sub(1) } else { range.start };
        Slice { first, len: slice.output_size(size), step }
    };
    tensor.shape.iter().enumerate().map(slice).collect()
}
