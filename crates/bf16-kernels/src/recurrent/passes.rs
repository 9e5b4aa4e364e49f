//! What a hidden unit reads and writes in each pass, on either side of the product with the weights.
//!
//! A pass over T time steps takes T + 1 turns. Each turn but the last leaves the operand of the next
//! one's product.

use cubecl::prelude::*;

use super::cell::{Cell, GRU_HIDDEN_PART, time_step};
use crate::View;
use crate::expression::{Buffer, BufferArgument, Element};
use crate::math::zeros;
use crate::read_only::ReadOnly;

/// A hidden unit of one sequence, in one turn.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub(super) struct Place {
    pub(super) row: usize,
    pub(super) unit: usize,
    pub(super) turn: usize,
}

#[derive(CubeLaunch, CubeType)]
pub(super) struct Extent {
    pub(super) rows: usize,
    pub(super) steps: usize,
    pub(super) units: usize,
    is_reversed: u32,
}

#[cube]
impl Extent {
    /// The time step that is computed `nth`.
    fn time(&self, nth: usize) -> usize {
        select(self.is_reversed != 0, self.steps - 1 - nth, nth)
    }
}

/// `[batch, time or part, columns]` of any float type.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Strided {
    pub(super) buffer: Buffer,
    strides: (usize, usize, usize),
}

#[cube]
impl Strided {
    pub(super) fn read(&self, row: usize, time: usize, col: usize) -> f32 {
        self.buffer.get(row * self.strides.0 + time * self.strides.1 + col * self.strides.2)
    }

    pub(super) fn write(&mut self, row: usize, time: usize, col: usize, value: f32) {
        let place = row * self.strides.0 + time * self.strides.1 + col * self.strides.2;
        self.buffer.set::<f32>(place, value);
    }
}

/// A view that lacks the time or the batch is the same throughout.
pub(super) fn strided(client: &Client, view: &View) -> StridedLaunch {
    let strides = match *view.strides() {
        [col] => (0, 0, col),
        [row, col] => (row, 0, col),
        [row, time, col] => (row, time, col),
        _ => unreachable!("a recurrent layer has no tensor of this rank"),
    };
    let buffer = BufferArgument::new(client, &view.handle, Element::Float(view.dtype), 1);
    StridedLaunch::new(buffer, strides)
}

/// A unit's part of the next operand, and what it keeps for its next turn.
#[derive(CubeType)]
pub(super) struct Turn {
    pub(super) operand: Array<f32>,
    pub(super) carry: f32,
}

#[cube]
pub(super) trait Pass: CubeType + LaunchArg + Send + Sync {
    /// What the turn reads from memory, which need not wait for the product.
    fn fetch(&self, at: Place, extent: &Extent) -> Array<f32>;

    /// In the first turn, `products` and `carry` mean nothing.
    fn turn(
        &mut self,
        at: Place,
        fetched: &Array<f32>,
        products: &Array<f32>,
        carry: f32,
        extent: &Extent,
    ) -> Turn;
}

/// Turn 0 takes the initial state, and turn `n` computes the `n`-th time step.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Forward {
    projected: ReadOnly<Strided>,
    /// Of the hidden part of a GRU's candidate, if it has one.
    bias: ReadOnly<Sequence<Strided>>,
    first_hidden: ReadOnly<Strided>,
    first_carry: ReadOnly<Strided>,
    hiddens: Strided,
    last_carry: Strided,
    /// Each time step's rounded hidden state before it, its sums, and any carry before it. It is
    /// empty if there will be no backward pass.
    kept: Sequence<Strided>,
    /// A buffer of the type that sums are rounded to.
    weights: ReadOnly<Buffer>,
    #[cube(comptime)]
    cell: Cell,
}

const KEPT_HIDDENS: usize = 0;
const KEPT_SUMS: usize = 1;
const KEPT_CARRIES: usize = 2;

#[cube]
impl Pass for Forward {
    fn fetch(&self, at: Place, extent: &Extent) -> Array<f32> {
        let mut sums = zeros(comptime![self.cell.sums()]);
        let time = extent.time(max(at.turn, 1usize) - 1);
        #[unroll]
        for gate in 0..comptime![self.cell.gates()] {
            sums[gate] = self.projected.read(at.row, time, gate * extent.units + at.unit);
        }
        #[unroll]
        for index in 0..self.bias.len() {
            sums[GRU_HIDDEN_PART] = self.bias[index].read(0usize, 0usize, at.unit);
        }
        sums
    }

    fn turn(
        &mut self,
        at: Place,
        fetched: &Array<f32>,
        products: &Array<f32>,
        carry: f32,
        extent: &Extent,
    ) -> Turn {
        let (cell, kept) = (comptime![self.cell], self.kept.len());
        let mut state = zeros(2usize);
        if at.turn == 0 {
            state[0] = self.first_hidden.read(at.row, 0usize, at.unit);
            state[1] = self.first_carry.read(at.row, 0usize, at.unit);
        } else {
            let (time, mut sums) = (extent.time(at.turn - 1), zeros(comptime![cell.sums()]));
            #[unroll]
            for gate in 0..comptime![cell.gates()] {
                sums[comptime![cell.sum_of_hidden(gate)]] = products[gate];
            }
            // Rounded, they are all that the backward pass needs to find the same gates.
            #[unroll]
            for sum in 0..comptime![cell.sums()] {
                sums[sum] = self.weights.rounded(sums[sum] + fetched[sum]);
                if comptime![kept > KEPT_SUMS] {
                    let col = sum * extent.units + at.unit;
                    self.kept.index_mut(KEPT_SUMS).write(at.row, time, col, sums[sum]);
                }
            }
            if comptime![kept > KEPT_CARRIES] {
                self.kept.index_mut(KEPT_CARRIES).write(at.row, time, at.unit, carry);
            }
            let outcome = time_step(&sums, carry, (0.0f32.runtime(), 0.0f32.runtime()), cell);
            self.hiddens.write(at.row, time, at.unit, outcome.hidden);
            state[0] = outcome.hidden;
            state[1] = outcome.carry;
        }
        if at.turn == extent.steps {
            self.last_carry.write(at.row, 0usize, at.unit, state[1]);
        } else if comptime![kept > KEPT_HIDDENS] {
            self.kept.index_mut(KEPT_HIDDENS).write(
                at.row,
                extent.time(at.turn),
                at.unit,
                state[0],
            );
        }
        let carry = state[1];
        Turn { operand: state, carry }
    }
}

/// Turn `n` goes back over the `n`-th time step from the end, and the last gives the initial state's gradients.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Backward {
    sums: ReadOnly<Strided>,
    /// It is empty for a cell with no carry.
    carries: ReadOnly<Sequence<Strided>>,
    of_hiddens: ReadOnly<Strided>,
    of_last_carry: ReadOnly<Strided>,
    of_first_hidden: Strided,
    of_first_carry: Strided,
    /// Of the input's products, and for a GRU of the hidden state's, which differ.
    of_products: Sequence<Strided>,
    #[cube(comptime)]
    cell: Cell,
}

#[cube]
impl Pass for Backward {
    /// The sums, the carry and the output's gradient.
    fn fetch(&self, at: Place, extent: &Extent) -> Array<f32> {
        let count = comptime![self.cell.sums()];
        let mut fetched = zeros(comptime![count + 2]);
        let time = extent.time(extent.steps - min(at.turn + 1, extent.steps));
        #[unroll]
        for sum in 0..count {
            fetched[sum] = self.sums.read(at.row, time, sum * extent.units + at.unit);
        }
        #[unroll]
        for index in 0..self.carries.len() {
            fetched[count] = self.carries[index].read(at.row, time, at.unit);
        }
        fetched[comptime![count + 1]] = self.of_hiddens.read(at.row, time, at.unit);
        fetched
    }

    fn turn(
        &mut self,
        at: Place,
        fetched: &Array<f32>,
        products: &Array<f32>,
        carry: f32,
        extent: &Extent,
    ) -> Turn {
        let (cell, count) = (comptime![self.cell], comptime![self.cell.sums()]);
        let mut of_hidden = products[0];
        let mut of_carry = carry;
        if at.turn == 0 {
            of_hidden = 0.0f32;
            of_carry = self.of_last_carry.read(at.row, 0usize, at.unit);
        }
        let gradients = (of_hidden + fetched[comptime![count + 1]], of_carry);
        let outcome = time_step(fetched, fetched[count], gradients, cell);
        let mut operand = zeros(comptime![cell.gates()]);
        if at.turn == extent.steps {
            self.of_first_hidden.write(at.row, 0usize, at.unit, of_hidden);
            self.of_first_carry.write(at.row, 0usize, at.unit, of_carry);
        } else {
            let time = extent.time(extent.steps - 1 - at.turn);
            #[unroll]
            for gate in 0..comptime![cell.gates()] {
                let col = gate * extent.units + at.unit;
                operand[gate] = outcome.of_sums[comptime![cell.sum_of_hidden(gate)]];
                self.of_products.index_mut(0usize).write(at.row, time, col, outcome.of_sums[gate]);
                if comptime![cell.is_gru()] {
                    self.of_products.index_mut(1usize).write(at.row, time, col, operand[gate]);
                }
            }
        }
        Turn { operand, carry: outcome.of_carry }
    }
}
