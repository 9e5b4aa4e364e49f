//! A distributional Q-network in plain Burn, which learns to walk along a noisy corridor.

use bf16_burn::{Ema, clip_global_norm};
use bf16_reference::Array;
use burn::nn::{Linear, LinearConfig};
use burn::optim::{AdamWConfig, GradientsParams};
use burn::prelude::*;
use burn::tensor::DType;
use burn::tensor::activation::{log_softmax, relu};

const CELLS: usize = 16;
const ACTIONS: usize = 2;
/// The returns that a distribution can take, evenly from 0 to 1.
const ATOMS: usize = 16;
const DISCOUNT: f64 = 0.9;
const BATCH: usize = 64;

#[derive(Module, Debug)]
pub struct QNetwork {
    layers: Vec<Linear>,
}

impl QNetwork {
    pub fn new(device: &Device) -> Self {
        let widths = [CELLS, 64, 64, ACTIONS * ATOMS];
        Self {
            layers: widths
                .windows(2)
                .map(|pair| LinearConfig::new(pair[0], pair[1]).init(device))
                .collect(),
        }
    }

    /// The log-probability of each return of each action: `[cells, ACTIONS, ATOMS]`.
    fn forward(&self, cells: &[usize]) -> Tensor<3> {
        let one_hot = Array::from_fn(&[cells.len(), CELLS], |at| f64::from(cells[at[0]] == at[1]));
        let (last, hidden) = self.layers.split_last().expect("three layers");
        let x = hidden.iter().fold(self.tensor::<2>(&one_hot), |x, layer| relu(layer.forward(x)));
        log_softmax(last.forward(x).reshape([cells.len(), ACTIONS, ATOMS]), 2)
    }

    fn tensor<const D: usize>(&self, array: &Array) -> Tensor<D> {
        Tensor::from_data(TensorData::new(array.to_f32(), array.shape.clone()), &self.devices()[0])
    }

    /// Learns from random moves, and returns the loss of each step.
    pub fn train(mut self, steps: u64) -> Vec<f32> {
        let mut optimizer = AdamWConfig::new().init();
        let mut target = Ema::new(&self, 0.9);
        let mut losses = Vec::new();
        for step in 0..steps {
            let moves = Move::batch(step);
            let next: Vec<_> = moves.iter().map(|one| one.to).collect();
            let wanted = targets(
                &moves,
                &backend_parity::download(target.averaged(&self).forward(&next)).map(f64::exp),
            );
            let predicted = self.forward(&moves.iter().map(|one| one.from).collect::<Vec<_>>());
            let loss = (predicted * self.tensor(&wanted)).cast(DType::F32).sum() / -(BATCH as f32);
            losses.push(loss.clone().into_scalar());

            let (gradients, _) =
                clip_global_norm(GradientsParams::from_grads(loss.backward(), &self), &self, 0.5);
            self = optimizer.step(2e-3, self, gradients);
            target.update(&self);
        }
        losses
    }
}

struct Move {
    from: usize,
    action: usize,
    to: usize,
}

impl Move {
    /// One move in five slips the other way. The last cell pays 1, and ends the walk.
    fn batch(step: u64) -> Vec<Self> {
        let draws = Array::integers(&[BATCH], step, 0..((CELLS - 1) * ACTIONS * 5) as i32);
        let one = |&draw: &f64| {
            let draw = draw as usize;
            let (from, action, slips) = (draw / 10, draw % 2, draw % 10 < 2);
            Self {
                from,
                action,
                to: if (action == 1) != slips { from + 1 } else { from.saturating_sub(1) },
            }
        };
        draws.values.iter().map(one).collect()
    }
}

/// For each move's action, the discounted distribution of the best action after it.
fn targets(moves: &[Move], next: &Array) -> Array {
    let mut wanted = Array::full(&next.shape, 0.0);
    for (row, one) in moves.iter().enumerate() {
        let mean = |action: usize| {
            (0..ATOMS).map(|atom| atom as f64 * next.at(&[row, action, atom])).sum::<f64>()
        };
        let best = usize::from(mean(1) > mean(0));
        for atom in 0..ATOMS {
            let place =
                if one.to == CELLS - 1 { (ATOMS - 1) as f64 } else { atom as f64 * DISCOUNT };
            for (neighbour, share) in
                [(place.floor(), 1.0 - place.fract()), (place.ceil(), place.fract())]
            {
                wanted.values[next.index(&[row, one.action, neighbour as usize])] +=
                    share * next.at(&[row, best, atom]);
            }
        }
    }
    wanted
}
