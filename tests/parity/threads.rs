//! Threads that share a device, and its tensors.

use std::sync::mpsc;
use std::thread::scope;

use burn::nn::{Linear, LinearConfig};
use burn::optim::{AdamConfig, GradientsParams};

use crate::support::*;

fn here<T>(work: impl FnOnce() -> T) -> T {
    work()
}

fn elsewhere<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    scope(|scope| scope.spawn(work).join().unwrap())
}

fn layer(device: &Device) -> Linear {
    device.seed(1);
    let layer = LinearConfig::new(32, 32).init(device);
    // Parameters are drawn at their first use.
    per_parameter(&layer, None);
    layer
}

fn output(layer: &Linear) -> Tensor<2> {
    let x = upload(&normal(&[8, 32], 1, half()), half(), &layer.weight.val().device());
    layer.forward(layer.forward(x).tanh())
}

#[test]
fn each_part_of_a_step_may_run_on_a_new_thread() {
    isolated(|| {
        let weights = [false, true].map(|moves| {
            let (mut model, mut optimizer) = (layer(&device()), AdamConfig::new().init());
            for _ in 0..10 {
                let forward = || output(&model).square().mean();
                let loss = if moves { elsewhere(forward) } else { forward() };
                let backward = || GradientsParams::from_grads(loss.backward(), &model);
                let gradients = if moves { elsewhere(backward) } else { backward() };
                let step = || optimizer.step(1e-2, model, gradients);
                model = if moves { elsewhere(step) } else { here(step) };
            }
            flattened(&model, None).values
        });
        assert_eq!(weights[0], weights[1]);
    });
}

#[test]
fn an_actor_sees_its_snapshot_while_the_learner_steps() {
    isolated(|| {
        let device = install(Options::default().deterministic(true));
        let (mut model, mut optimizer) = (layer(&device), AdamConfig::new().init());
        let (snapshots, received) = mpsc::sync_channel::<(Linear, Array)>(2);
        scope(|scope| {
            scope.spawn(move || {
                for (snapshot, expected) in received {
                    (0..5).for_each(|_| {
                        assert_eq!(download(output(&snapshot)).values, expected.values)
                    });
                }
            });
            for _ in 0..30 {
                let y = output(&model);
                snapshots.send((model.valid(), download(y.clone()))).unwrap();
                let gradients = GradientsParams::from_grads(y.square().mean().backward(), &model);
                model = optimizer.step(1e-2, model, gradients);
            }
            drop(snapshots);
        });
    });
}

#[test]
fn overlapping_slices_have_the_same_bits_on_independent_threads() {
    isolated(|| {
        let device = install(Options::default().deterministic(true));
        let gradient = || {
            let x = upload::<2>(&normal(&[24, 16], 1, half()), half(), &device).require_grad();
            let whole = x.clone() * 1.5;
            let parts = (0..8).map(|start| whole.clone().narrow(0, start, 16).sin().sum());
            gradient_of(&x, &parts.reduce(Tensor::add).unwrap().backward()).values
        };
        let alone = gradient();
        scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..50).for_each(|_| assert_eq!(gradient(), alone)));
            }
        });
    });
}
