//! Arithmetic, comparisons, masks, casts and constants, which only grow expressions.

use bf16_kernels::expression::{Affine, Binary, Element, Kind, Scalar, Unary};
use bf16_kernels::{Activation, Dtype};
use half::{bf16, f16};
use smallvec::SmallVec;

use super::operands::Rounding::{self, Always, IfShared};
use super::values::{Expr, Recipe, Value};
use super::{Engine, Operand, Output};

/// A scalar of the program. It takes the kind of the tensor that it meets.
#[derive(Clone, Copy, Debug)]
pub enum Number {
    Float(f64),
    Int(i64),
}

/// A function of the elements of some tensors, which broadcast to one shape of their own rank.
#[derive(Clone, Copy, Debug)]
pub enum Function {
    /// It has no operand.
    Constant(Number),
    Unary(Unary),
    Binary(Binary),
    /// A sum. In a backward pass it is of a new gradient and the earlier ones, and stays in f32.
    Accumulate,
    WithScalar(Binary, Number),
    Clamp(Number, Number),
    /// To the output's type.
    Convert,
    /// Of a tensor and a mask.
    MaskFill(Number),
    /// Of a tensor, a mask, and the values to take where the mask holds.
    MaskWhere,
    /// Of a tensor, times a second if there is one.
    Activation(Activation),
    /// Of the same and the output's gradient, with an output for each of the former.
    ActivationBackward(Activation),
}

impl Number {
    pub(super) fn scalar(self, kind: Kind) -> Scalar {
        match (self, kind) {
            (Self::Float(value), Kind::Float) => Scalar::float(value as f32),
            (Self::Float(value), _) => Scalar::int(kind, value as i64),
            (Self::Int(value), _) => Scalar::int(kind, value),
        }
    }

    /// As a tensor of `element` would hold it, so that it equals such a tensor.
    fn rounded(self, element: Element) -> Scalar {
        let value = match self {
            Self::Float(value) => value as f32,
            Self::Int(value) => value as f32,
        };
        match element {
            Element::Float(Dtype::Bf16) => Scalar::float(bf16::from_f32(value).to_f32()),
            Element::Float(Dtype::F16) => Scalar::float(f16::from_f32(value).to_f32()),
            other => self.scalar(other.kind()),
        }
    }
}

impl Engine {
    pub fn apply(&mut self, function: Function, operands: &[Operand], outputs: &[Output]) {
        self.operation(|this| {
            let values: SmallVec<[_; 3]> =
                operands.iter().map(|&operand| this.take(operand)).collect();
            let Output { id, ref shape, element } = outputs[0];
            match (function, &values[..]) {
                _ if shape.contains(&0) => {
                    outputs.iter().for_each(|output| this.name_empty(output))
                }
                (Function::Accumulate, [new, old])
                    if element.kind() == Kind::Float
                        && new.shape == old.shape
                        && this.is_in_backward() =>
                {
                    let sum = match this.add_in_kernel(new, old) {
                        true => new.clone(),
                        false => this
                            .accumulate_interleaved(old, new)
                            .unwrap_or_else(|| this.accumulate(old, new)),
                    };
                    this.values.name(id, sum);
                }
                (Function::Convert, [x]) if this.holds_as(x, element) => {
                    this.values.name(id, Value { element, ..x.clone() })
                }
                (Function::ActivationBackward(activation), values) => {
                    let gradients = this.activation_gradients(activation, values, shape);
                    this.name_all(gradients, outputs);
                }
                _ => {
                    let expr = this.expression(function, &values, shape, element);
                    this.name_all([expr], outputs);
                }
            }
        });
    }

    /// The running sums of an integer constant along `dim`, which is how Burn spells `arange`. It
    /// returns false, and does nothing, for any other operand.
    pub fn count_up(&mut self, operand: Operand, dim: usize, output: &Output) -> bool {
        let Some(step) = self.values.get(operand.id).and_then(|value| self.constant(value)) else {
            return false;
        };
        let Output { shape, element, .. } = output;
        let at = Affine::new(1, shape, (0..shape.len()).map(|other| (other == dim).into()));
        self.operation(|this| {
            this.take(operand);
            this.name_all(
                [Expr::position(shape, at, element.wide()).with(Binary::Mul, step)],
                std::slice::from_ref(output),
            );
        });
        true
    }

    /// Whether, under mixed precision, the cell of `value` serves as it is for `element`. One that
    /// has another name does not, as a captured graph may write to it through that.
    fn holds_as(&self, value: &Value, element: Element) -> bool {
        let cell = &self.values.cells[value.cell];
        let is_half = matches!(cell.element, Element::Float(dtype) if dtype != Dtype::F32);
        let is_rounded = cell.memory.is_some()
            || self.pending(value.cell).is_some()
            || self.values.is_narrow(value);
        let serves = is_half
            && is_rounded
            && cell.is_given_up()
            && [Element::F32, cell.element].contains(&element);
        self.half.is_some() && (serves || [value.element, element] == [Element::F32; 2])
    }

    /// The one scalar that a waiting value is, if it is.
    pub(super) fn constant(&self, value: &Value) -> Option<Scalar> {
        let Some(Recipe::Expr(formula)) = &self.values.cells[value.cell].recipe else {
            return None;
        };
        formula.expr.as_constant()
    }

    pub(super) fn name_empty(&mut self, output: &Output) {
        let value = self.uninitialised(&output.shape, output.element);
        self.values.name(output.id, value);
    }

    pub(super) fn name_all(&mut self, exprs: impl IntoIterator<Item = Expr>, outputs: &[Output]) {
        let mut cells = SmallVec::<[_; 2]>::new();
        for (expr, output) in exprs.into_iter().zip(outputs) {
            let value = self.deferred(expr, output.element);
            cells.push(value.cell);
            self.values.name(output.id, value);
        }
        cells.into_iter().for_each(|cell| self.bound_readers(cell));
    }

    fn expression(
        &mut self,
        function: Function,
        values: &[Value],
        shape: &[usize],
        to: Element,
    ) -> Expr {
        let from = values.first().map_or(to, |first| first.element);
        let scalar = |number: Number| number.scalar(from.kind());
        match (function, values) {
            (Function::Constant(number), []) => Expr::constant(shape, number.rounded(to)),
            (Function::Unary(function), [x]) => {
                self.one(x, unary_rounding(function)).unary(function)
            }
            (Function::Binary(function), [x, y]) => self.binary(function, [x, y], shape),
            (Function::Accumulate, [x, y]) => self.binary(Binary::Add, [x, y], shape),
            (Function::WithScalar(function, number), [x]) if function.is_comparison() => {
                match self.private_draw(x).filter(|_| function != Binary::Equal) {
                    Some(draw) => draw.with(function, scalar(number)),
                    None => self.one(x, Always).with(function, number.rounded(from)),
                }
            }
            (Function::WithScalar(function, number), [x]) => {
                self.one(x, binary_rounding(function)).with(function, scalar(number))
            }
            (Function::Clamp(least, greatest), [x]) => self
                .one(x, IfShared)
                .with(Binary::AtLeast, scalar(least))
                .with(Binary::AtMost, scalar(greatest)),
            (Function::Convert, [x]) => match (from, to) {
                (Element::Float(_), Element::F32) => self.one(x, IfShared),
                (Element::Float(_), Element::Float(_)) => {
                    self.one(x, if from == to { Always } else { IfShared }).convert(to)
                }
                (_, Element::Float(_)) => self.one(x, IfShared).convert(Element::F32),
                _ => self.one(x, IfShared).convert(to),
            },
            (Function::MaskFill(number), [x, mask]) => {
                let [x, mask] = self.read([x, mask], shape, IfShared);
                x.unless(&mask, &Expr::constant(shape, scalar(number)))
            }
            (Function::MaskWhere, [x, mask, chosen]) => {
                let [x, mask, chosen] = self.read([x, mask, chosen], shape, IfShared);
                x.unless(&mask, &chosen)
            }
            (Function::Activation(activation), [x]) => activation.of(self.one(x, IfShared), None),
            (Function::Activation(activation), [x, factor]) => {
                let [x, factor] = self.read([x, factor], shape, IfShared);
                activation.of(x, Some(&factor))
            }
            _ => panic!("{function:?} does not take {} operands", values.len()),
        }
    }

    pub(super) fn one(&mut self, value: &Value, rounding: Rounding) -> Expr {
        let [expr] = self.read([value], &value.shape, rounding);
        expr
    }

    fn binary(&mut self, function: Binary, values: [&Value; 2], shape: &[usize]) -> Expr {
        let [left, right] = values.map(|value| value.element);
        let draws =
            values.map(|value| self.private_draw(value).filter(|_| function.is_comparison()));
        let [x, y] = self.read(values, shape, binary_rounding(function));
        let [own_x, own_y] = draws.map(|draw| draw.map(|draw| draw.broadcast(shape)));
        let y = own_y.unwrap_or(y);
        let y = if left.kind() == right.kind() { y } else { y.convert(left.wide()) };
        own_x.unwrap_or(x).binary(function, &y)
    }

    fn activation_gradients(
        &mut self,
        activation: Activation,
        values: &[Value],
        shape: &[usize],
    ) -> Vec<Expr> {
        match values {
            [x, dy] => {
                let [x, dy] = self.read([x, dy], shape, IfShared);
                activation.gradients(x, None, &dy)
            }
            [x, factor, dy] => {
                let [x, factor, dy] = self.read([x, factor, dy], shape, IfShared);
                activation.gradients(x, Some(&factor), &dy)
            }
            _ => panic!("an activation has one or two operands"),
        }
    }
}

fn unary_rounding(function: Unary) -> Rounding {
    if function == Unary::IsInf { Always } else { IfShared }
}

fn binary_rounding(function: Binary) -> Rounding {
    if function.is_comparison() { Always } else { IfShared }
}
