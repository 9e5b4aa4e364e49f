//! A dueling C51 Q-network with a target network, clipping and Adam. Each batch comes from the host.

use bf16_burn::CapturedStep;
use burn::grad_clipping::GradientClippingConfig;
use burn::nn::{Linear, LinearConfig};
use burn::optim::{AdamConfig, GradientsParams};
use burn::prelude::*;
use burn::tensor::IndexingUpdateOp;
use burn::tensor::activation::{log_softmax, relu};

use super::data::noise;
use super::job::{Job, PLAIN, Size, Steps, Training};

const SENSES: usize = 128;
const ACTIONS: usize = 6;
pub const ATOMS: usize = 51;
const BATCH: usize = 256;
/// The atoms run from -LIMIT to LIMIT, GAP apart.
const LIMIT: f32 = 10.;
const GAP: f32 = 2. * LIMIT / (ATOMS - 1) as f32;

#[derive(Module, Debug)]
struct QNet {
    first: Linear,
    second: Linear,
    value: Linear,
    advantage: Linear,
}

impl QNet {
    /// Log-probabilities, as [batch, action, atom].
    fn forward(&self, state: Tensor<2>) -> Tensor<3> {
        let x = relu(self.second.forward(relu(self.first.forward(state))));
        let advantage = self.advantage.forward(x.clone()).reshape([BATCH, ACTIONS, ATOMS]);
        log_softmax(
            self.value.forward(x).reshape([BATCH, 1, ATOMS]) + advantage.clone()
                - advantage.mean_dim(1),
            2,
        )
    }
}

struct Batch {
    state: Tensor<2>,
    next: Tensor<2>,
    reward: Tensor<2>,
    discount: Tensor<2>,
    action: Tensor<2, Int>,
}

/// Batch `step` of a replay buffer of 16.
fn sample(buffer: &[f32], step: usize, dev: &Device) -> Batch {
    let rows = &buffer[step % 16 * BATCH * SENSES..];
    let matrix = |at: usize| {
        Tensor::from_data(
            TensorData::new(rows[at..][..BATCH * SENSES].to_vec(), [BATCH, SENSES]),
            dev,
        )
    };
    let column = |i: usize, f: fn(f32) -> f32| {
        TensorData::new((0..BATCH).map(|row| f(rows[row * SENSES + i])).collect(), [BATCH, 1])
    };
    Batch {
        state: matrix(0),
        next: matrix(SENSES),
        reward: Tensor::from_data(column(0, |u| 2. * u - 1.), dev),
        discount: Tensor::from_data(column(1, |u| if u < 0.3 { 0. } else { 0.99 }), dev),
        action: Tensor::from_data(column(2, |u| (u * ACTIONS as f32).floor()), dev),
    }
}

pub fn atoms(dev: &Device) -> Tensor<2> {
    Tensor::from_data(
        TensorData::new((0..ATOMS).map(|i| i as f32 * GAP - LIMIT).collect(), [1, ATOMS]),
        dev,
    )
}

/// Moves each atom's mass to the two atoms around `reward + discount * atom`.
pub fn project(
    mass: Tensor<2>,
    reward: Tensor<2>,
    discount: Tensor<2>,
    atoms: Tensor<2>,
) -> Tensor<2> {
    let place = ((reward + discount * atoms).clamp(-LIMIT, LIMIT) + LIMIT) / GAP;
    let below = place.clone().floor().clamp_max((ATOMS - 2) as f32);
    let (upper, below) = (mass.clone() * (place - below.clone()), below.int());
    let wanted =
        mass.zeros_like().scatter(1, below.clone(), mass - upper.clone(), IndexingUpdateOp::Add);
    wanted.scatter(1, below + 1, upper, IndexingUpdateOp::Add)
}

fn of_action(all: Tensor<3>, action: Tensor<2, Int>) -> Tensor<2> {
    all.gather(1, action.reshape([BATCH, 1, 1]).expand([BATCH, 1, ATOMS])).reshape([BATCH, ATOMS])
}

fn loss(net: &QNet, target: &QNet, atoms: &Tensor<2>, batch: &Batch) -> Tensor<1> {
    let next = target.forward(batch.next.clone()).exp();
    let best = (next.clone() * atoms.clone().reshape([1, 1, ATOMS]))
        .sum_dim(2)
        .argmax(1)
        .reshape([BATCH, 1]);
    let wanted =
        project(of_action(next, best), batch.reward.clone(), batch.discount.clone(), atoms.clone());
    let taken =
        of_action(net.forward(batch.state.clone().autodiff()), batch.action.clone().autodiff());
    -(taken * wanted.autodiff()).sum_dim(1).mean()
}

fn build(dev: &Device) -> QNet {
    let linear = |from, to| LinearConfig::new(from, to).init(dev);
    QNet {
        first: linear(SENSES, 256),
        second: linear(256, 256),
        value: linear(256, ATOMS),
        advantage: linear(256, ACTIONS * ATOMS),
    }
}

const TRAINING: Training = Training {
    steps: 500,
    optimizer: || {
        AdamConfig::new().with_grad_clipping(Some(GradientClippingConfig::Norm(10.))).init()
    },
    rate: 1e-3,
    ..PLAIN
};
/// The steps after which the target network takes the weights again.
const TARGET_LIFE: usize = 200;

/// It has only one size.
pub fn train(_: Size) -> Box<dyn Job> {
    TRAINING.on_data(build, |dev| {
        let (dev, buffer) = (dev.clone().without_autodiff(), noise(17 * BATCH * SENSES, 1));
        let (atoms, mut target, mut step) = (atoms(&dev), None, 0);
        move |net: &QNet| {
            step += 1;
            if step % TARGET_LIFE == 0 {
                target = None;
            }
            loss(
                net,
                target.get_or_insert_with(|| net.valid()),
                &atoms,
                &sample(&buffer, step, &dev),
            )
        }
    })
}

pub fn captured(dev: &Device) -> Steps<'static> {
    let (dev, buffer, net) =
        (dev.clone(), noise(17 * BATCH * SENSES, 1), build(&dev.clone().autodiff()));
    let (parameters, atoms, state) =
        (net.num_params(), atoms(&dev), (net.valid(), net, (TRAINING.optimizer)()));
    let mut captured =
        CapturedStep::new(&dev, state, move |(target, net, mut optimizer), batch| {
            let (state, next, reward, discount, action) = batch;
            let loss =
                loss(&net, &target, &atoms, &Batch { state, next, reward, discount, action });
            let gradients = GradientsParams::from_grads(loss.backward(), &net);
            ((target, optimizer.step(TRAINING.rate, net, gradients), optimizer), loss)
        });
    let mut count = 0;
    let step = move || {
        count += 1;
        if count % TARGET_LIFE == 0 {
            let (target, net, _) = captured.state_mut();
            *target = net.valid();
        }
        let Batch { state, next, reward, discount, action } = sample(&buffer, count, &dev);
        captured.run((state, next, reward, discount, action)).into_scalar()
    };
    Steps { step: Box::new(step), count: TRAINING.steps, parameters }
}
