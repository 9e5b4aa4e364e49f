//! A captured closure replays as it would run, or else nothing is recorded and the report says why.

mod kinds;
mod runner;
mod steps;
mod threads;

use std::cell::{Cell, RefCell};

use bf16_cli::gpt::LanguageModel;
use burn::module::Param;
use burn::nn::DropoutConfig;
use burn::optim::{AdamConfig, GradientsParams, ModuleOptimizer, SgdConfig};
use burn::tensor::{Graph, activation::softmax, capture};

use crate::support::*;
use crate::training::SMALLEST;

/// Burn calls a closure three times to warm up.
pub const RECORDED_CALL: usize = 4;

/// `refusal` is part of the reason that nothing must be recorded, if there is one.
#[track_caller]
pub fn captured<T, F: FnMut() -> T>(
    device: &Device,
    refusal: Option<&str>,
    step: F,
) -> Graph<T, F> {
    let (before, graph) = (report().refused_captures, capture(device, step));
    let mut after = report().refused_captures.into_iter();
    let reason = after.find(|(reason, count)| before.get(reason) != Some(count));
    match (reason, refusal) {
        (Some((reason, _)), Some(part)) => assert!(reason.contains(part), "{reason}"),
        (reason, _) => assert_eq!(reason.map(|(reason, _)| reason), refusal),
    }
    assert_eq!(graph.is_hardware(), refusal.is_none());
    graph
}

pub fn replay<T: Clone>(graph: &mut Graph<T, impl FnMut() -> T>) -> T {
    // SAFETY: no other thread writes its tensors, and the closure's borrows keep its tensors alive.
    unsafe { graph.replay() }.clone()
}

/// A weight from 0 under a gradient of 1, after four steps at a rate of 0.001 and 1,000 at `later`.
fn descend(mut optimizer: ModuleOptimizer, later: f64) -> f64 {
    let start = Param::from_tensor(full([64], 0.0, DType::F32));
    let (model, rate) = (RefCell::new(Some(start)), Cell::new(1e-3));
    let mut graph = captured(&device().inner(), None, || {
        let weights = model.take().unwrap();
        let gradients = GradientsParams::from_grads(weights.val().sum().backward(), &weights);
        model.replace(Some(optimizer.step(rate.get(), weights, gradients)));
    });
    rate.set(later);
    (0..1000).for_each(|_| replay(&mut graph));
    download(model.take().unwrap().val()).values[0]
}

#[test]
fn an_optimizer_advances_its_count_and_takes_a_new_rate() {
    isolated(|| {
        assert!((descend(AdamConfig::new().init(), 1e-3) + 1.004).abs() < 1e-3);
        assert!((descend(SgdConfig::new().init(), 5e-4) + 0.504).abs() < 1e-3);
        assert_eq!(report().replayed_steps, 2000, "{}", report());
    });
}

#[test]
fn random_numbers_and_state_advance() {
    isolated(|| {
        let (device, ones) = (device(), full([4096], 1.0, half()).set_require_grad(false));
        let dropout = DropoutConfig::new(0.5).init();
        let mut graph = captured(&device, None, || dropout.forward(ones.clone()));
        device.seed(3);
        let masks = [(); 3].map(|()| download(replay(&mut graph)));
        device.seed(3);
        assert_eq!(masks, [(); 3].map(|()| download(dropout.forward(ones.clone()))));
        assert_ne!(masks[0], masks[1]);

        let mut total = ones.clone().inner().unsqueeze_dim::<2>(1);
        let mut graph = captured(&device, None, || {
            // Arithmetic alone would update it in place.
            total = (total.clone() + 1.0).cumsum(1);
            total.clone()
        });
        assert_eq!([(); 3].map(|()| download(replay(&mut graph)).values[0]), [6.0, 7.0, 8.0]);
        assert_eq!(report().replayed_steps, 6, "{}", report());
    });
}

#[test]
fn what_differs_between_runs_is_not_recorded() {
    let log = isolated(|| {
        let (device, ones, mut calls) = (device().inner(), full([4096], 1.0, half()).inner(), 0.0);
        let mut graph = captured(&device, Some("other values from the host"), || {
            calls += 1.0;
            ones.clone() * calls
        });
        assert_eq!(download(replay(&mut graph)).values[0], 5.0);

        let (others, mut turn) = ([2.0, 3.0].map(|value| ones.clone() * value), 0);
        let mut graph = captured(&device, Some("other tensors"), || {
            turn += 1;
            others[turn % 2].clone().mean()
        });
        assert_eq!([(); 2].map(|()| download(replay(&mut graph)).values[0]), [3.0, 2.0]);

        let mut history = Vec::new();
        captured(&device, Some("keeps more tensors"), || history.push(ones.clone().mean()));
        captured(&device, Some("seeds the device"), || device.seed(1));

        let mut graph = captured(&device, Some("reads a tensor"), || download(ones.clone().mean()));
        assert_eq!(replay(&mut graph).values, [1.0]);
        captured(&device, Some("reads a tensor"), || device.sync().unwrap());
        assert!(report().to_string().contains("2 captures recorded nothing: it reads a"));
        assert_eq!(bf16_burn::check(&device), Ok(()));
    });
    assert!(log.is_none_or(|log| log.matches("closure: it reads a tensor").count() == 1));
}

#[test]
fn a_forward_pass_is_recorded_and_reads_each_new_input() {
    isolated(|| {
        let device = device().inner();
        let tokens = |seed| indices::<2>(&Array::integers(&[2, 16], seed, 0..256), &device);
        let (model, held) = (SMALLEST.init(&device), RefCell::new(tokens(0)));
        // A refusal must leave the stream able to record.
        captured(&device, Some("reads a tensor"), || held.borrow().to_data());
        let mut graph = captured(&device, None, || model.logits(held.borrow().clone()));
        for seed in 1..3 {
            held.borrow_mut().inplace(|old| old.slice_assign(s![.., ..], tokens(seed)));
            assert_eq!(download(replay(&mut graph)), download(model.logits(tokens(seed))));
        }
        assert_eq!(report().replayed_steps, 2, "{}", report());
        // A new tensor is no update in place, so the closure must run.
        for seed in 3..8 {
            held.replace(tokens(seed));
            assert_eq!(download(replay(&mut graph)), download(model.logits(tokens(seed))));
        }
    });
}

#[test]
fn the_next_slice_of_a_data_set_is_a_new_input() {
    isolated(|| {
        let all = Tensor::<1, Int>::arange(0..12, &device().inner()).float().cumsum(0);
        let input = RefCell::new(all.clone().narrow(0, 0, 2));
        let mut graph = captured(&device(), None, || input.borrow().clone().sum());
        let sums = [2, 4, 6].map(|start| {
            input.replace(all.clone().narrow(0, start, 2));
            download(replay(&mut graph)).values[0]
        });
        assert_eq!(sums, [9.0, 25.0, 49.0]);
    });
}

#[test]
fn a_closure_that_panics_keeps_its_work_and_leaves_the_device_usable() {
    isolated(|| {
        let (device, ones) = (device().inner(), full([8], 1.0, half()).inner());
        for fatal_call in [2, RECORDED_CALL] {
            let (mut calls, mut kept) = (0, None);
            let step = || {
                calls += 1;
                kept = Some(softmax(ones.clone(), 0));
                assert!(calls != fatal_call, "the user's bug");
            };
            assert!(panic_of(|| drop(capture(&device, step))).contains("the user's bug"));
            assert_eq!(download(kept.unwrap()).values, [0.125; 8]);
            assert_eq!(download(ones.clone() + 2.0).values, [3.0; 8]);
            captured(&device, None, || softmax(ones.clone(), 0));
        }
    });
}

#[test]
fn an_upload_that_never_changes_is_recorded_and_one_that_does_is_not() {
    isolated(|| {
        let (device, mut value) = (device().inner(), 0.0);
        let mut graph =
            captured(&device, None, || Tensor::<1>::from_floats([1.0, 2.0], &device) * 2.0);
        assert_eq!([(); 3].map(|()| download(replay(&mut graph)).values), [[2.0, 4.0]; 3]);
        captured(&device, Some("other values"), || {
            value += 1.0;
            Tensor::<1>::from_floats([value, 2.0], &device) * 2.0
        });
    });
}

#[test]
fn a_closure_that_runs_beside_its_replay_may_stray() {
    isolated(|| {
        let (model, is_doubled) =
            (RefCell::new(Some(Param::from_tensor(full([8], 0.0, DType::F32)))), Cell::new(false));
        let mut optimizer = SgdConfig::new().init();
        let mut graph = captured(&device(), None, || {
            let weights = model.take().unwrap();
            let loss =
                if is_doubled.get() { (weights.val() * 2.0).sum() } else { weights.val().sum() };
            let gradients = GradientsParams::from_grads(loss.backward(), &weights);
            model.replace(Some(optimizer.step(1.0, weights, gradients)));
            loss
        });
        let losses = [false, false, true, false, false].map(|doubles| {
            is_doubled.set(doubles);
            download(replay(&mut graph)).values[0]
        });
        assert_eq!(losses, [-32.0, -40.0, -96.0, -64.0, -72.0]);
        assert!(
            report()
                .to_string()
                .contains("1 captured steps called their closure: its closure did other")
        );
        assert_eq!(report().replayed_steps, 4, "{}", report());
    });
}
