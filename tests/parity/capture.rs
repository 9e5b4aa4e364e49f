//! A captured closure replays as it would run, or else nothing is recorded and the report says why.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicUsize, Ordering};

use bf16_cli::gpt::LanguageModel;
use burn::backend::DispatchDevice;
use burn::module::Param;
use burn::nn::DropoutConfig;
use burn::optim::{AdamConfig, GradientsParams, ModuleOptimizer, SgdConfig};
use burn::tensor::{Graph, capture};

use crate::support::*;
use crate::training::SMALLEST;

/// `refusal` is part of the reason that nothing must be recorded, if there is one.
#[track_caller]
fn captured<T, F: FnMut() -> T>(device: &Device, refusal: Option<&str>, step: F) -> Graph<T, F> {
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

fn replay<T: Clone>(graph: &mut Graph<T, impl FnMut() -> T>) -> T {
    // SAFETY: there is one thread, and the closure's borrows keep its tensors alive.
    unsafe { graph.replay() }.clone()
}

/// A weight from 0 under a gradient of 1, after four steps at a rate of 0.001 and 1,000 at `later`.
fn descend(mut optimizer: ModuleOptimizer, later: f64) -> f64 {
    let start = Param::from_tensor(full([64], 0.0, DType::F32));
    let (model, rate) = (RefCell::new(Some(start)), Cell::new(1e-3));
    let mut graph = captured(&device().inner(), Some("steps an optimizer"), || {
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
    let log = isolated(|| {
        assert!((descend(AdamConfig::new().init(), 1e-3) + 1.004).abs() < 1e-3);
        assert!((descend(SgdConfig::new().init(), 5e-4) + 0.504).abs() < 1e-3);
        assert!(report().to_string().contains("2 captures recorded nothing: it steps an"));
    });
    assert!(log.is_none_or(|log| log.matches("capture: nothing is recorded").count() == 1));
}

#[test]
fn what_differs_between_runs_is_not_recorded() {
    isolated(|| {
        let (device, ones) = (device().inner(), full([4096], 1.0, half()));
        let dropout = DropoutConfig::new(0.5).init();
        let mut graph = captured(&device, Some("random numbers"), || dropout.forward(ones.clone()));
        assert_ne!(download(replay(&mut graph)), download(replay(&mut graph)));

        let (ones, mut calls) = (ones.clone().inner(), 0.0);
        let mut graph = captured(&device, Some("other values from the host"), || {
            calls += 1.0;
            ones.clone() * calls
        });
        assert_eq!(download(replay(&mut graph)).values[0], 5.0);

        let mut total = ones.clone().unsqueeze_dim::<2>(1);
        let mut graph = captured(&device, Some("its last run made"), || {
            // Arithmetic alone would update it in place.
            total = (total.clone() + 1.0).cumsum(1);
            total.clone()
        });
        assert_eq!([(); 2].map(|()| download(replay(&mut graph)).values[0]), [6.0, 7.0]);

        let mut graph = captured(&device, Some("reads a tensor"), || download(ones.clone().mean()));
        assert_eq!(replay(&mut graph).values, [1.0]);
        captured(&device.clone().autodiff(), Some("without_autodiff"), || ones.clone().mean());
        assert_eq!(bf16_burn::check(&device), Ok(()));
    });
}

#[test]
fn a_forward_pass_is_recorded_and_reads_each_new_input() {
    isolated(|| {
        let device = device().inner();
        let tokens = |seed| indices::<2>(&Array::integers(&[2, 16], seed, 0..256), &device);
        let (model, held) = (SMALLEST.init(&device), RefCell::new(tokens(0)));
        // A refusal must leave the stream able to record.
        captured(&device, Some("reads a tensor"), || held.borrow().to_data());
        // Without fusion, Burn's `arange` is an upload.
        let refusal = (!cfg!(feature = "fusion") && !on_cuda()).then_some("uploads data");
        let mut graph = captured(&device, refusal, || model.logits(held.borrow().clone()));
        for seed in 1..3 {
            held.borrow_mut().inplace(|old| old.slice_assign(s![.., ..], tokens(seed)));
            assert_eq!(download(replay(&mut graph)), download(model.logits(tokens(seed))));
        }
    });
}

#[test]
fn other_threads_lose_no_work_to_captures_whether_recorded_or_refused() {
    isolated(|| {
        let (plain, capturing) = (device().inner(), AtomicUsize::new(2));
        let x = upload::<2>(&normal(&[8, 8], 1, half()), half(), &plain);
        std::thread::scope(|scope| {
            // The first is always refused, and the second if its warm-up meets another's launch.
            for on in [device(), plain.clone()] {
                let (x, capturing) = (&x, &capturing);
                scope.spawn(move || {
                    let step = || burn::tensor::activation::softmax(x.clone(), 1);
                    let all = || (0..200).for_each(|_| drop(capture(&on, step)));
                    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(all));
                    capturing.fetch_sub(1, Ordering::Relaxed);
                    outcome.unwrap();
                });
            }
            // This one goes around Burn, and nests its calls as a tuner does.
            scope.spawn(|| {
                let DispatchDevice::Cube(device) = plain.as_dispatch() else { unreachable!() };
                let client = device.client();
                let round_trip = || client.read_one(client.create_from_slice(&[7; 16])).unwrap();
                while capturing.load(Ordering::Relaxed) > 0 {
                    assert_eq!(*round_trip(), [7; 16]);
                    assert_eq!(*client.exclusive(round_trip).unwrap(), [7; 16]);
                    std::thread::sleep(std::time::Duration::from_millis(3));
                }
            });
            while capturing.load(Ordering::Relaxed) > 0 {
                let mut count = Tensor::<1>::from_floats([3.0; 8], &plain);
                for _ in 0..8 {
                    count = count + 1.0;
                    plain.flush().unwrap();
                }
                assert_eq!(download(count).values, [11.0; 8]);
                std::thread::sleep(std::time::Duration::from_millis(3));
            }
        });
    });
}
