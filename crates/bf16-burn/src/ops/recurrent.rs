//! One direction of `Lstm`, `Gru` or `Rnn`: one product for all the inputs, and then the time steps.
//!
//! The gates' weights are joined with ordinary ops, so autodiff parts their gradients again.

use std::sync::Arc;

use bf16_engine::{Factor, Op, Order, Product, Role};
use bf16_kernels::recurrent::{Cell, CellKind, GRU_CANDIDATE, Nonlinearity, Recurrence};
use burn::backend::ops::FloatTensorOps;
use burn::backend::{Cube, DispatchTensor, TensorMetadata};
use burn::tensor::{DType, Slice, Tensor};
use burn_dispatch::overrides::{CellActivation, Recurrent, RecurrentCell};

use super::{accept, matmul, promoted};
use crate::autodiff::{BackwardPass, Extras, Function, apply};
use crate::counters::count_fallback;
use crate::installed::Installed;
use crate::launch::{convert, launch_many, zeros};
use crate::precision::Precision;
use crate::types::{Raw, Spec, kernel_dtype, spec};

/// The hidden states of all time steps, and the last state.
pub(crate) fn call(layer: Recurrent) -> Option<Vec<DispatchTensor>> {
    let names = match layer.cell {
        RecurrentCell::Rnn { .. } => ["rnn", "rnn_backward"],
        RecurrentCell::Gru { .. } => ["gru", "gru_backward"],
        RecurrentCell::Lstm { .. } => ["lstm", "lstm_backward"],
    };
    let installed = accept(names[0], &[&layer.input])?;
    let cell = cell_of(&layer).inspect_err(|why| count_fallback(&installed, names[0], why)).ok()?;
    let (is_reversed, is_repeatable) = (layer.is_reversed, installed.options.deterministic);
    let Joined { input, layers: [of_input, of_hidden], state } = Joined::new(names[0], layer, cell);
    let ([rows, steps, _], units) = (input.shape().dims(), of_hidden.0.shape()[0]);

    let dtype = input.dtype();
    let projected = matmul::linear(input, of_input.0, of_input.1);
    let [last_carry, of_last_carry] = [(); 2].map(|()| Extras::default());
    let function = TimeSteps {
        names,
        recurrence: Recurrence { cell, is_reversed, is_repeatable },
        precision: installed.precision(dtype).unwrap_or(Precision::unrounded(dtype)),
        installed: installed.clone(),
        sizes: [rows, steps, units],
        last_carry: last_carry.clone(),
        of_last_carry: of_last_carry.clone(),
    };
    let inputs = [projected, of_hidden.0].into_iter().chain(state).chain(of_hidden.1);
    let hiddens = apply(function, inputs.collect());
    let last = if is_reversed { 0 } else { steps - 1 };
    let last = Tensor::<3>::from_dispatch(hiddens.clone()).narrow(1, last, 1).squeeze_dim::<2>(1);
    let carry = matches!(cell.kind, CellKind::Lstm | CellKind::CoupledLstm).then(|| {
        let hiddens_spec = (hiddens.shape(), dtype);
        let function = LastCarry { installed, hiddens: hiddens_spec, last_carry, of_last_carry };
        apply(function, vec![hiddens.clone()])
    });
    Some([hiddens, last.into_dispatch()].into_iter().chain(carry).collect())
}

/// The kernels' cell, or why they have none for `layer`.
fn cell_of(layer: &Recurrent) -> Result<Cell, &'static str> {
    let bits = |value: f64| (value as f32).to_bits();
    let function = |activation| {
        Ok(match activation {
            CellActivation::Identity => Nonlinearity::Identity,
            CellActivation::Relu => Nonlinearity::Relu,
            CellActivation::LeakyRelu { slope } => Nonlinearity::LeakyRelu(bits(slope)),
            CellActivation::Sigmoid => Nonlinearity::Sigmoid,
            CellActivation::HardSigmoid { alpha, beta } => {
                Nonlinearity::HardSigmoid(bits(alpha), bits(beta))
            }
            CellActivation::Tanh => Nonlinearity::Tanh,
            CellActivation::Softsign => Nonlinearity::Softsign,
            CellActivation::Other => {
                return Err(
                    "an activation is none of tanh, sigmoid, hard sigmoid, softsign, ReLU, \
                            leaky ReLU and identity",
                );
            }
        })
    };
    let weights = || layer.gates.iter().flatten().map(|(weight, _)| weight);
    if weights().any(|weight| kernel_dtype(weight.dtype()).is_none()) {
        return Err("its weights are not bf16, f16 or f32");
    }
    if weights().chain([&layer.input]).any(|tensor| tensor.shape().contains(&0)) {
        return Err("an empty dimension");
    }
    let unused = CellActivation::Identity;
    let (kind, [gate, candidate, hidden]) = match layer.cell {
        RecurrentCell::Rnn { hidden } => (CellKind::Plain, [unused, unused, hidden]),
        RecurrentCell::Gru { reset_after: false, .. } => return Err("reset_after is off"),
        RecurrentCell::Gru { gate, hidden, .. } => (CellKind::Gru, [gate, unused, hidden]),
        RecurrentCell::Lstm { gate, candidate, hidden } => {
            let kind = if layer.gates.len() == 4 { CellKind::Lstm } else { CellKind::CoupledLstm };
            (kind, [gate, candidate, hidden])
        }
    };
    Ok(Cell {
        kind,
        gate: function(gate)?,
        candidate: function(candidate)?,
        hidden: function(hidden)?,
        clip: layer.clip.map(bits),
    })
}

/// A layer's tensors in one type, with its gates side by side.
struct Joined {
    input: DispatchTensor,
    /// The weights and the bias on the input, and on the hidden state. Only a GRU's candidate keeps
    /// its second bias apart.
    layers: [(DispatchTensor, Option<DispatchTensor>); 2],
    /// The hidden state and the carry.
    state: [DispatchTensor; 2],
}

impl Joined {
    fn new(op: &'static str, layer: Recurrent, cell: Cell) -> Self {
        let Recurrent { input, gates, state, .. } = layer;
        let ([rows, _, features], units) = (input.shape().dims(), gates[0][1].0.shape()[0]);
        for (weight, depth) in
            gates.iter().flat_map(|gate| [(&gate[0].0, features), (&gate[1].0, units)])
        {
            assert!(
                weight.shape()[..] == [depth, units],
                "{op}: weights of shape {:?} do not fit {features} input features and {units} hidden units",
                weight.shape()
            );
        }
        for shape in state.iter().map(TensorMetadata::shape) {
            assert!(
                shape[1] == units && [1, rows].contains(&shape[0]),
                "{op}: the state must have shape [{rows}, {units}], not {shape:?}"
            );
        }
        let weights = |side: usize| {
            let each = gates.iter().map(|gate| Tensor::<2>::from_dispatch(gate[side].0.clone()));
            Tensor::cat(each.collect(), 1).into_dispatch()
        };
        let bias = |gate: usize, side: usize| gates[gate][side].1.clone();
        let apart = cell.is_gru().then(|| bias(GRU_CANDIDATE, 1)).flatten();
        let sums: Vec<_> = (0..gates.len())
            .map(|gate| {
                let sides = if cell.is_gru() && gate == GRU_CANDIDATE { 0..1 } else { 0..2 };
                sides
                    .filter_map(|side| bias(gate, side))
                    .map(Tensor::<1>::from_dispatch)
                    .reduce(Tensor::add)
            })
            .collect();
        let joined = sums.iter().flatten().next().map(|some| {
            let each = sums.iter().map(|sum| sum.clone().unwrap_or_else(|| some.zeros_like()));
            Tensor::cat(each.collect(), 0).into_dispatch()
        });

        let (has_biases, states) = ([joined.is_some(), apart.is_some()], state.len());
        let all =
            [input, weights(0), weights(1)].into_iter().chain(joined).chain(apart).chain(state);
        let all = promoted(all.collect());
        accept(op, &Vec::from_iter(&all));
        let mut all = all.into_iter();
        let [input, of_input, of_hidden] = [(); 3].map(|()| all.next().expect("it went in"));
        let [joined, apart] = has_biases.map(|has| has.then(|| all.next()).flatten());
        let device = Tensor::<3>::from_dispatch(input.clone()).device();
        let given: Vec<_> =
            all.map(|state| Tensor::<2>::from_dispatch(state).expand([rows, units])).collect();
        let state = [0, states.saturating_sub(1)].map(|index| {
            let zeros = || Tensor::<1>::zeros([1], (&device, input.dtype())).expand([rows, units]);
            given.get(index).cloned().unwrap_or_else(zeros).into_dispatch()
        });
        Self { input, layers: [(of_input, joined), (of_hidden, apart)], state }
    }
}

/// Takes the projected inputs, the weights on the hidden state, both states and any bias.
struct TimeSteps {
    /// Of the forward and the backward pass.
    names: [&'static str; 2],
    recurrence: Recurrence,
    precision: Precision,
    installed: Arc<Installed>,
    /// The batch, the time steps and the hidden units.
    sizes: [usize; 3],
    last_carry: Extras,
    of_last_carry: Extras,
}

const WEIGHTS: usize = 1;
const BIAS: usize = 4;

impl TimeSteps {
    /// Of a tensor with `per_unit` columns for each hidden unit.
    fn sequences(&self, per_unit: usize, dtype: DType) -> Spec {
        let [rows, steps, units] = self.sizes;
        ([rows, steps, per_unit * units].into(), dtype)
    }

    fn state(&self) -> Spec {
        ([self.sizes[0], self.sizes[2]].into(), DType::F32)
    }

    fn run(&self, inputs: Vec<Raw>, kept: Option<&mut Vec<Raw>>) -> Raw {
        let (Precision { tensors, operands, .. }, cell) = (self.precision, self.recurrence.cell);
        let mut specs = vec![self.sequences(1, tensors), self.state()];
        if kept.is_some() {
            specs.extend([self.sequences(1, operands), self.sequences(cell.sums(), operands)]);
            specs.extend(cell.has_carry().then(|| self.sequences(1, DType::F32)));
        }
        let (recurrence, field) = (self.recurrence, self.installed.field);
        let op = Op::Recurrent { recurrence, field, keeps: kept.is_some() };
        let roles = [Role::Input, Role::Weights, Role::State, Role::State, Role::Bias];
        let mut outputs = launch_many(self.names[0], op, roles.into_iter().zip(inputs), &specs);
        kept.into_iter().for_each(|kept| kept.extend(outputs.drain(2..)));
        self.last_carry.put(vec![outputs.remove(1)]);
        outputs.remove(0)
    }

    /// Those of the weights and, if it is wanted, of the bias: each is one sum over all time steps.
    fn parameters_gradients(&self, hiddens: Raw, of_products: Raw, of_bias: bool) -> Vec<Raw> {
        let (Precision { tensors, results, .. }, units) = (self.precision, self.sizes[2]);
        let width = self.recurrence.cell.gates() * units;
        let product = Product {
            field: self.installed.field,
            in_fp8: false,
            order: if self.recurrence.is_repeatable { Order::Fixed } else { Order::Tuned },
            transposed: [true, false],
            shape: [units, width][..].into(),
            dtype: kernel_dtype(results).expect("accepted"),
            column_sums: kernel_dtype(tensors).filter(|_| of_bias),
        };
        let specs = [([units, width].into(), tensors), ([width].into(), tensors)];
        let operands =
            [(Role::Lhs, hiddens), (Role::Rhs, self.precision.operand(of_products, Factor::Data))];
        let count = 1 + usize::from(of_bias);
        let mut outputs =
            launch_many(self.names[1], Op::Product(product), operands, &specs[..count]).into_vec();
        let candidate = Slice::from(GRU_CANDIDATE * units..(GRU_CANDIDATE + 1) * units);
        let sums = outputs.drain(1..).next().map(|sums| Cube::float_slice(sums, &[candidate]));
        outputs.into_iter().chain(sums).collect()
    }
}

impl Function for TimeSteps {
    fn forward(&self, inputs: Vec<Raw>, kept: &mut Vec<Raw>) -> Raw {
        self.run(inputs, Some(kept))
    }

    fn forward_only(&self, inputs: Vec<Raw>) -> Raw {
        self.run(
            inputs.into_iter().enumerate().map(|(index, x)| self.operand(index, x)).collect(),
            None,
        )
    }

    fn operand(&self, index: usize, input: Raw) -> Raw {
        if index == WEIGHTS { self.precision.operand(input, Factor::Weights) } else { input }
    }

    fn keeps_operands(&self) -> bool {
        true
    }

    fn reads(&self, index: usize, _: &[bool]) -> bool {
        index == WEIGHTS
    }

    fn backward(&self, pass: BackwardPass) -> Vec<Option<Raw>> {
        let BackwardPass { gradient, mut kept, wanted, mut inputs } = pass;
        let (cell, dtype, hiddens) = (self.recurrence.cell, self.precision.tensors, kept.remove(0));
        let of_carry =
            self.of_last_carry.take().pop().unwrap_or_else(|| zeros(self.state(), &self.installed));
        let operands = [
            (Role::Weights, inputs.take(WEIGHTS)),
            (Role::Gradient, gradient),
            (Role::Gradient, of_carry),
        ];
        let operands = operands.into_iter().chain(kept.into_iter().map(|kept| (Role::State, kept)));
        let mut specs = vec![self.state(), self.state(), self.sequences(cell.gates(), dtype)];
        specs.extend(cell.is_gru().then(|| specs[2].clone()));
        let op = Op::RecurrentBackward { recurrence: self.recurrence, field: self.installed.field };
        let mut outputs = launch_many(self.names[1], op, operands, &specs).into_iter();

        let [of_hidden, of_carry, of_projected] =
            [(); 3].map(|()| outputs.next().expect("an output"));
        let of_bias = wanted.get(BIAS) == Some(&true);
        let of_parameters = (wanted[WEIGHTS] || of_bias).then(|| {
            let of_products = outputs.next().unwrap_or_else(|| of_projected.clone());
            self.parameters_gradients(hiddens, of_products, of_bias)
        });
        let mut of_parameters = of_parameters.into_iter().flatten();
        let [of_hidden, of_carry] =
            [of_hidden, of_carry].map(|gradient| Some(convert(gradient, dtype)));
        vec![Some(of_projected), of_parameters.next(), of_hidden, of_carry, of_parameters.next()]
    }
}

/// An LSTM's last cell state. A node has one output, so this one follows the hidden states' node,
/// and hands its gradient back before that runs.
struct LastCarry {
    installed: Arc<Installed>,
    hiddens: Spec,
    last_carry: Extras,
    of_last_carry: Extras,
}

impl Function for LastCarry {
    fn forward(&self, inputs: Vec<Raw>, _: &mut Vec<Raw>) -> Raw {
        convert(self.last_carry.take().remove(0), spec(&inputs[0]).1)
    }

    fn reads(&self, _: usize, _: &[bool]) -> bool {
        false
    }

    fn backward(&self, pass: BackwardPass) -> Vec<Option<Raw>> {
        self.of_last_carry.put(vec![pass.gradient]);
        vec![Some(zeros(self.hiddens.clone(), &self.installed))]
    }
}
