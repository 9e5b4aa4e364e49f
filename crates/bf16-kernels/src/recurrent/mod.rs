//! Recurrent layers: all time steps of one direction, after the inputs' products with their weights.
//!
//! `passes` says what each hidden unit does. Two drivers do the products between the time steps:
//! `resident` in one launch where the weights fit on the chip, and otherwise `stepped`.

mod cell;
mod passes;
mod resident;
mod stepped;

use cubecl::prelude::*;

pub use self::cell::{Cell, CellKind, GRU_CANDIDATE, Nonlinearity};
use self::passes::{Backward, BackwardLaunch, ExtentLaunch, Forward, ForwardLaunch, Pass, strided};
use crate::convolution::Chooser;
use crate::expression::{BufferArgument, Element};
use crate::gemm::output;
use crate::{Dtype, Error, View, grid};

/// One direction of a layer. Its tensors are `[batch, time, columns]`, its states `[batch, units]`,
/// and its weights `[units, gates * units]`. No dimension is empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Recurrence {
    pub cell: Cell,
    pub is_reversed: bool,
    /// Whether a sequence's bits must not depend on the batch.
    pub is_repeatable: bool,
}

/// What the forward pass reads.
pub struct Inputs {
    /// The inputs' products with every gate's weights, with the biases.
    pub projected: View,
    /// Their type is that of the products' operands.
    pub weights: View,
    /// Of the hidden part of a GRU's candidate.
    pub bias: Option<View>,
    /// The hidden state and the carry.
    pub state: [View; 2],
}

/// A pass, as its drivers see it.
struct Job<'a> {
    client: &'a Client,
    recurrence: Recurrence,
    rows: usize,
    steps: usize,
    /// `[gates, depth, units]`. In each turn, every matrix multiplies a part of the operand.
    weights: View,
    /// Whether each gate has its own part, and the products are added. Otherwise they share one.
    is_backward: bool,
    address_type: AddressType,
}

impl Job<'_> {
    fn units(&self) -> usize {
        self.weights.width()
    }

    /// How many values a unit gives to the operand, and how many products it takes.
    fn parts(&self) -> (usize, usize) {
        let gates = self.recurrence.cell.gates();
        if self.is_backward { (gates, 1) } else { (1, gates) }
    }

    fn extent(&self) -> ExtentLaunch {
        ExtentLaunch::new(self.rows, self.steps, self.units(), self.recurrence.is_reversed.into())
    }

    fn run<P: Pass>(&self, pass: impl Fn() -> P::RuntimeArg, choose: Chooser) -> Result<(), Error> {
        match resident::Plan::new(self) {
            Some(plan) => plan.launch::<P>(self, pass()),
            None => stepped::launch::<P>(self, pass, choose)?,
        }
        Ok(())
    }
}

impl Recurrence {
    /// The hidden states in `dtype`, and the last carry in f32. If it `keeps` them, there follow the
    /// hidden state before each time step, the sums, and the carries of a cell that has any.
    pub fn forward(
        self,
        client: &Client,
        Inputs { projected, weights, bias, state }: &Inputs,
        (dtype, keeps): (Dtype, bool),
        choose: Chooser,
    ) -> Result<Vec<View>, Error> {
        let (rows, steps, units) = (projected.shape[0], projected.shape[1], weights.shape[0]);
        let mut outputs = vec![
            View::empty(client, &[rows, steps, units], dtype),
            View::empty(client, &[rows, units], Dtype::F32),
        ];
        if keeps {
            outputs.push(output(client, &[rows, steps, units], weights.dtype));
            outputs.push(View::empty(
                client,
                &[rows, steps, self.cell.sums() * units],
                weights.dtype,
            ));
            let carries = || View::empty(client, &[rows, steps, units], Dtype::F32);
            outputs.extend(self.cell.has_carry().then(carries));
        }
        let of = |view| strided(client, view);
        let pass = || {
            ForwardLaunch::new(
                of(projected),
                bias.iter().map(of).collect(),
                of(&state[0]),
                of(&state[1]),
                of(&outputs[0]),
                of(&outputs[1]),
                outputs[2..].iter().map(of).collect(),
                BufferArgument::new(client, &weights.handle, Element::Float(weights.dtype), 1),
                self.cell,
            )
        };
        let tensors = outputs.iter().chain(state).chain([projected]);
        self.job(client, weights, false, projected, tensors).run::<Forward>(pass, choose)?;
        Ok(outputs)
    }

    /// From the sums and any carries that were `kept`, and the gradients of the hidden states and of
    /// the last carry: those of the first hidden state and carry in f32, and of the projected inputs.
    /// For a GRU there follows that of the hidden states' products.
    pub fn backward(
        self,
        client: &Client,
        (weights, kept): (&View, &[View]),
        [of_hiddens, of_last_carry]: &[View; 2],
        choose: Chooser,
    ) -> Result<Vec<View>, Error> {
        let (rows, steps, units) = (of_hiddens.shape[0], of_hiddens.shape[1], weights.shape[0]);
        let of_state = (0..2).map(|_| View::empty(client, &[rows, units], Dtype::F32));
        let of_products = (0..=usize::from(self.cell.is_gru()))
            .map(|_| output(client, &[rows, steps, weights.width()], weights.dtype));
        let (outputs, of) =
            (Vec::from_iter(of_state.chain(of_products)), |view| strided(client, view));
        let pass = || {
            BackwardLaunch::new(
                of(&kept[0]),
                kept[1..].iter().map(of).collect(),
                of(of_hiddens),
                of(of_last_carry),
                of(&outputs[0]),
                of(&outputs[1]),
                outputs[2..].iter().map(of).collect(),
                self.cell,
            )
        };
        let tensors = outputs.iter().chain(kept).chain([of_hiddens, of_last_carry]);
        self.job(client, weights, true, of_hiddens, tensors).run::<Backward>(pass, choose)?;
        Ok(outputs)
    }

    fn job<'a, 'b>(
        self,
        client: &'a Client,
        weights: &'b View,
        is_backward: bool,
        sequences: &View,
        tensors: impl Iterator<Item = &'b View>,
    ) -> Job<'a> {
        let by_gate = weights.clone().split_dim(1, self.cell.gates()).move_dim(1, 0);
        Job {
            client,
            recurrence: self,
            rows: sequences.shape[0],
            steps: sequences.shape[1],
            weights: if is_backward { by_gate.transposed() } else { by_gate },
            is_backward,
            address_type: grid::address_type(tensors.chain([weights])),
        }
    }
}
