//! What one hidden unit computes in one time step, and the gradients of that.

use cubecl::prelude::*;

use crate::Activation;
use crate::activation::activate;
use crate::math::{logistic, zeros};

/// A recurrent cell. Its numbers are the bits of f32, as they are part of a kernel's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cell {
    pub kind: CellKind,
    /// Of the gates, and of an LSTM's candidate.
    pub gate: Nonlinearity,
    pub candidate: Nonlinearity,
    /// Of an LSTM's cell state, a GRU's candidate, or a plain cell's sum.
    pub hidden: Nonlinearity,
    /// The limit on an LSTM's cell state, or on another's hidden state.
    pub clip: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CellKind {
    Plain,
    /// Its gates are the update gate, the reset gate and the candidate. The reset gate multiplies
    /// the candidate's product with the hidden state.
    Gru,
    /// Its gates are the input gate, the candidate, the output gate and the forget gate.
    Lstm,
    /// It forgets what its input gate lets in, and so has only the first three.
    CoupledLstm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Nonlinearity {
    Identity,
    Relu,
    /// With its slope below 0.
    LeakyRelu(u32),
    Sigmoid,
    /// With its slope, and its value at 0.
    HardSigmoid(u32, u32),
    Tanh,
    Softsign,
}

/// The place of a GRU's candidate among its gates, and of that one's hidden part among its sums.
pub const GRU_CANDIDATE: usize = 2;
pub(super) const GRU_HIDDEN_PART: usize = 3;

impl Cell {
    pub fn gates(self) -> usize {
        match self.kind {
            CellKind::Plain => 1,
            CellKind::Gru | CellKind::CoupledLstm => 3,
            CellKind::Lstm => 4,
        }
    }

    /// The sums from which a time step follows: one for each gate, and two for a GRU's candidate.
    pub fn sums(self) -> usize {
        self.gates() + usize::from(self.is_gru())
    }

    /// The sum to which `gate` adds its product with the hidden state.
    pub(super) fn sum_of_hidden(self, gate: usize) -> usize {
        if self.is_gru() && gate == GRU_CANDIDATE { GRU_HIDDEN_PART } else { gate }
    }

    pub fn is_gru(self) -> bool {
        self.kind == CellKind::Gru
    }

    /// Whether a time step reads the carry: an LSTM's cell state, or a GRU's unrounded hidden state.
    pub fn has_carry(self) -> bool {
        self.kind != CellKind::Plain
    }
}

impl Nonlinearity {
    fn numbers(self) -> (f32, f32) {
        match self {
            Self::LeakyRelu(slope) => (f32::from_bits(slope), 0.0),
            Self::HardSigmoid(slope, middle) => (f32::from_bits(slope), f32::from_bits(middle)),
            _ => (1.0, 0.0),
        }
    }
}

/// The value and the slope.
#[cube]
fn apply(x: f32, #[comptime] function: Nonlinearity) -> (f32, f32) {
    let (slope, middle) = comptime![function.numbers()];
    if comptime![function == Nonlinearity::Identity] {
        (x, 1.0f32.runtime())
    } else if comptime![function == Nonlinearity::Relu] {
        activate(x, Activation::Relu)
    } else if comptime![matches!(function, Nonlinearity::LeakyRelu(_))] {
        (select(x < 0.0f32, x * slope, x), select(x < 0.0f32, slope, 1.0f32))
    } else if comptime![function == Nonlinearity::Sigmoid] {
        activate(x, Activation::Sigmoid)
    } else if comptime![function == Nonlinearity::Tanh] {
        // A shader's tanh may overflow. The slope does not cancel where the value saturates.
        let (above, below) = logistic(2.0f32 * x);
        (clamped(x, -20.0f32, 20.0f32).0.tanh(), 4.0f32 * above * below)
    } else if comptime![function == Nonlinearity::Softsign] {
        let inverse = 1.0f32 / (1.0f32 + x.abs());
        (x * inverse, inverse * inverse)
    } else {
        let (value, passes) = clamped(x * slope + middle, 0.0f32, 1.0f32);
        (value, passes * slope)
    }
}

/// The value and the slope. It compares, as `min` and `max` would drop a NaN.
#[cube]
fn clamped(x: f32, low: f32, high: f32) -> (f32, f32) {
    (select(x < low, low, select(x > high, high, x)), select(x < low || x > high, 0.0f32, 1.0f32))
}

#[cube]
fn clipped(x: f32, #[comptime] cell: Cell) -> (f32, f32) {
    let limit = comptime![cell.clip.map_or(f32::INFINITY, f32::from_bits)];
    if comptime![limit.is_finite()] {
        clamped(x, comptime![-limit], limit)
    } else {
        (x, 1.0f32.runtime())
    }
}

/// A time step's results, and the gradients that follow from those of its results.
#[derive(CubeType)]
pub(super) struct Outcome {
    pub(super) hidden: f32,
    pub(super) carry: f32,
    pub(super) of_sums: Array<f32>,
    /// Of the carry before the step.
    pub(super) of_carry: f32,
}

/// `gradients` are those of the new hidden state and carry. The compiler drops what a pass leaves unused.
#[cube]
pub(super) fn time_step(
    sums: &Array<f32>,
    carry: f32,
    gradients: (f32, f32),
    #[comptime] cell: Cell,
) -> Outcome {
    if comptime![cell.kind == CellKind::Plain] {
        plain_step(sums, gradients.0, cell)
    } else if comptime![cell.is_gru()] {
        gru_step(sums, carry, gradients.0 + gradients.1, cell)
    } else {
        lstm_step(sums, carry, gradients, cell)
    }
}

#[cube]
fn plain_step(sums: &Array<f32>, of_hidden: f32, #[comptime] cell: Cell) -> Outcome {
    let (value, slope) = apply(sums[0], cell.hidden);
    let (hidden, passes) = clipped(value, cell);
    let mut of_sums = zeros(1usize);
    of_sums[0] = of_hidden * passes * slope;
    Outcome { hidden, carry: hidden, of_sums, of_carry: 0.0f32 }
}

#[cube]
fn gru_step(sums: &Array<f32>, before: f32, of_hidden: f32, #[comptime] cell: Cell) -> Outcome {
    let (update, update_slope) = apply(sums[0], cell.gate);
    let (reset, reset_slope) = apply(sums[1], cell.gate);
    let (candidate, slope) =
        apply(fma(reset, sums[GRU_HIDDEN_PART], sums[GRU_CANDIDATE]), cell.hidden);
    let (hidden, passes) = clipped(fma(update, before, candidate * (1.0f32 - update)), cell);

    let (mut of_sums, of_blend) = (zeros(4usize), of_hidden * passes);
    let of_candidate = of_blend * (1.0f32 - update) * slope;
    of_sums[0] = of_blend * (before - candidate) * update_slope;
    of_sums[1] = of_candidate * sums[GRU_HIDDEN_PART] * reset_slope;
    of_sums[GRU_CANDIDATE] = of_candidate;
    of_sums[GRU_HIDDEN_PART] = of_candidate * reset;
    Outcome { hidden, carry: hidden, of_sums, of_carry: of_blend * update }
}

#[cube]
fn lstm_step(
    sums: &Array<f32>,
    before: f32,
    gradients: (f32, f32),
    #[comptime] cell: Cell,
) -> Outcome {
    let is_coupled = comptime![cell.kind == CellKind::CoupledLstm];
    let (input, input_slope) = apply(sums[0], cell.gate);
    let (candidate, candidate_slope) = apply(sums[1], cell.candidate);
    let (output, output_slope) = apply(sums[2], cell.gate);
    let (forget, forget_slope) =
        if is_coupled { (1.0f32 - input, -input_slope) } else { apply(sums[3], cell.gate) };
    let (carry, passes) = clipped(fma(forget, before, input * candidate), cell);
    let (squashed, squashed_slope) = apply(carry, cell.hidden);

    let mut of_sums = zeros(comptime![cell.sums()]);
    let of_state = fma(gradients.0 * output, squashed_slope, gradients.1) * passes;
    of_sums[0] = of_state * candidate * input_slope;
    of_sums[1] = of_state * input * candidate_slope;
    of_sums[2] = gradients.0 * squashed * output_slope;
    of_sums[comptime![if is_coupled { 0usize } else { 3usize }]] +=
        of_state * before * forget_slope;
    Outcome { hidden: output * squashed, carry, of_sums, of_carry: of_state * forget }
}
