//! A distributional Q-network that learns to walk along a noisy corridor. Its step is captured.

use bf16_burn::{CapturedStep, Ema, clip_global_norm};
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
    fn forward(&self, cells: Tensor<2>) -> Tensor<3> {
        let (last, hidden) = self.layers.split_last().expect("three layers");
        let x = hidden.iter().fold(cells, |x, layer| relu(layer.forward(x)));
        log_softmax(last.forward(x).reshape([BATCH, ACTIONS, ATOMS]), 2)
    }

    fn one_hot(&self, moves: &[Move], cell: fn(&Move) -> usize) -> Tensor<2> {
        self.tensor(&Array::from_fn(&[BATCH, CELLS], |at| f64::from(cell(&moves[at[0]]) == at[1])))
    }

    fn tensor<const D: usize>(&self, array: &Array) -> Tensor<D> {
        Tensor::from_data(TensorData::new(array.to_f32(), array.shape.clone()), &self.devices()[0])
    }

    /// Learns from random moves, and returns the loss of each step.
    pub fn train(self, steps: u64) -> Vec<f32> {
        let (device, target) = (self.devices().remove(0), Ema::new(&self, 0.9));
        let state = (self, AdamWConfig::new().init(), target);
        let mut learn =
            CapturedStep::new(&device, state, |(net, mut optimizer, mut target), batch| {
                let (cells, wanted): (Tensor<2>, Tensor<3>) = batch;
                let loss = (net.forward(cells) * wanted).cast(DType::F32).sum() / -(BATCH as f32);
                let (gradients, _) =
                    clip_global_norm(GradientsParams::from_grads(loss.backward(), &net), &net, 0.5);
                let net = optimizer.step(2e-3, net, gradients);
                target.update(&net);
                ((net, optimizer, target), loss)
            });
        let step = |step| {
            // The host makes the targets, so that part stays outside the captured step.
            let ((net, _, target), moves) = (learn.state(), Move::batch(step));
            let next = target.averaged(net).forward(net.one_hot(&moves, |one| one.to).inner());
            let wanted = targets(&moves, &backend_parity::download(next).map(f64::exp));
            let batch = (net.one_hot(&moves, |one| one.from), net.tensor(&wanted));
            learn.run(batch).into_scalar::<f32>()
        };
        (0..steps).map(step).collect()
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
