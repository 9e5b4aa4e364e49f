//! Other threads go on while a closure is recorded or replayed, and neither side loses work.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Barrier, mpsc};
use std::thread::{scope, sleep};
use std::time::Duration;

use burn::nn::BatchNormConfig;
use burn::tensor::{activation::softmax, capture};
use cubecl::future::block_on;

use super::{RECORDED_CALL, captured, replay};
use crate::support::*;

/// Long enough for another thread to reach the device.
const A_WHILE: Duration = Duration::from_millis(300);

fn threes(device: &Device) -> Tensor<2> {
    upload(&Array::full(&[2, 4], 3.0), half(), device)
}

fn gradient_of_square(x: &Tensor<2>) -> Tensor<2> {
    let leaf = Tensor::<2>::from_inner(x.clone()).require_grad();
    leaf.grad(&(leaf.clone() * leaf.clone()).sum().backward()).unwrap()
}

#[test]
fn other_threads_lose_no_work_to_captures_whether_recorded_or_refused() {
    isolated(|| {
        let (plain, capturing) = (device().inner(), AtomicUsize::new(2));
        let x = upload::<2>(&normal(&[8, 8], 1, half()), half(), &plain);
        scope(|scope| {
            for on in [device(), plain.clone()] {
                let (x, capturing) = (&x, &capturing);
                scope.spawn(move || {
                    let (step, expected) =
                        (|| softmax(x.clone(), 1), download(softmax(x.clone(), 1)));
                    let once = |_| {
                        let mut graph = capture(&on, step);
                        (0..3).for_each(|_| assert_eq!(download(replay(&mut graph)), expected));
                    };
                    let all = || (0..60).for_each(once);
                    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(all));
                    capturing.fetch_sub(1, Ordering::Relaxed);
                    outcome.unwrap();
                });
            }
            // This one goes around Burn, and nests its calls as a tuner does.
            scope.spawn(|| {
                let client = client(&plain);
                let round_trip = || client.read_one(client.create_from_slice(&[7; 16])).unwrap();
                while capturing.load(Ordering::Relaxed) > 0 {
                    assert_eq!(*round_trip(), [7; 16]);
                    assert_eq!(*client.exclusive(round_trip).unwrap(), [7; 16]);
                    sleep(Duration::from_millis(3));
                }
            });
            while capturing.load(Ordering::Relaxed) > 0 {
                let mut count = Tensor::<1>::from_floats([3.0; 8], &plain);
                for _ in 0..8 {
                    count = count + 1.0;
                    plain.flush().unwrap();
                }
                assert_eq!(download(count).values, [11.0; 8]);
                sleep(Duration::from_millis(3));
            }
        });
    });
}

#[test]
fn a_read_that_began_before_a_recording_may_end_during_it() {
    isolated(|| {
        let plain = device().inner();
        let (client, x, mut calls) = (client(&plain), threes(&plain), 0);
        let mut read = Some(client.read_async(vec![client.create_from_slice(&[7; 16])]));
        let mut graph = captured(&plain, None, || {
            calls += 1;
            if let Some(read) = read.take_if(|_| calls == RECORDED_CALL) {
                let bytes = scope(|scope| scope.spawn(|| block_on(read)).join().unwrap());
                assert_eq!(*bytes.unwrap()[0], [7; 16]);
            }
            softmax(x.clone(), 1)
        });
        assert_eq!(download(replay(&mut graph)).values, [0.25; 8]);
    });
}

#[test]
fn another_thread_may_read_the_statistics_of_a_model_that_is_recorded() {
    isolated(|| {
        let plain = device().inner();
        let (model, x) = (&BatchNormConfig::new(4).init(&plain), threes(&plain));
        let (expected, (start, started)) = (download(model.forward(x.clone())), mpsc::channel());
        scope(|scope| {
            scope.spawn(move || {
                started.recv().unwrap();
                assert_eq!(flattened(&model.running_mean, None).values, [0.0; 4]);
            });
            let mut calls = 0;
            let mut graph = captured(&plain, None, move || {
                calls += 1;
                if calls == RECORDED_CALL {
                    start.send(()).unwrap();
                    sleep(A_WHILE);
                }
                model.forward(x.clone())
            });
            assert_eq!(download(replay(&mut graph)), expected);
        });
    });
}

#[test]
fn two_devices_each_record_a_backward_pass_at_once() {
    if on_cuda() {
        return;
    }
    isolated(|| {
        // Under a second name, lavapipe is a second device.
        let second = cubecl::Device::vulkan(cubecl::device::WgpuDeviceKind::Cpu).unwrap();
        let second = Options::default().dtype(half().into()).install(Device::new(second)).unwrap();
        let meet = &Barrier::new(2);
        scope(|scope| {
            for on in [device().inner(), second] {
                scope.spawn(move || {
                    let (x, mut calls) = (threes(&on), 0);
                    let mut graph = capture(&on, || {
                        calls += 1;
                        if calls == RECORDED_CALL {
                            sleep(A_WHILE);
                        }
                        let gradient = gradient_of_square(&x);
                        if calls + 1 == RECORDED_CALL {
                            meet.wait();
                        }
                        gradient
                    });
                    assert!(graph.is_hardware(), "{}", report());
                    assert_eq!(download(replay(&mut graph)).values, [6.0; 8]);
                });
            }
        });
    });
}
