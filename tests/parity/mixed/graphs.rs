//! A captured graph reads and writes its buffers unseen, so nothing may share or move them.

use std::cell::RefCell;

use burn::nn::LinearConfig;
use burn::optim::{GradientsParams, SgdConfig};
use burn::tensor::s;

use super::contract::{times_one, wide};
use crate::capture::{captured, replay};
use crate::support::*;

#[test]
fn a_replay_and_the_products_around_it_see_each_others_writes() {
    under_mixed(|device| {
        let device = &device.clone().inner();
        let ones = || upload::<2>(&Array::full(&[8, 8], 1.0), DType::F32, device);
        let (input, weight) = (RefCell::new(Some(times_one(ones()))), RefCell::new(Some(ones())));
        let get = |cell: &RefCell<Option<Tensor<2>>>| cell.borrow().clone().unwrap();
        drop(get(&input).matmul(get(&weight)));
        let mut graph = captured(device, None, || get(&input).matmul(get(&weight)) + 0.5);
        for step in [1.0, 2.0, 3.0] {
            for cell in [&input, &weight] {
                cell.replace(Some(cell.take().unwrap().slice_assign(s![.., ..], ones() * step)));
            }
            let expected = Array::full(&[8, 8], 8.0 * step * step + 0.5);
            assert_eq!(download(times_one(replay(&mut graph))), expected);
        }
    });
}

#[test]
fn a_cast_is_a_copy_that_a_replay_leaves_alone() {
    under_mixed(|device| {
        let device = &device.clone().inner();
        let filled = |value, dtype| upload::<2>(&Array::full(&[8, 8], value), dtype, device);
        let input = RefCell::new(Some(filled(0.0, DType::BF16)));
        let get = || input.borrow().clone().unwrap();
        let (mut graph, mut copies) = (captured(device, None, || times_one(get())), Vec::new());
        for step in [1.0, 2.0, 3.0] {
            copies.push((get().cast(DType::F32), step - 1.0));
            let new = input.take().unwrap().slice_assign(s![.., ..], filled(step, DType::BF16));
            input.replace(Some(new));
            copies.push((replay(&mut graph).cast(DType::BF16), step));
        }
        for (copy, value) in copies {
            assert_eq!(download(copy), Array::full(&[8, 8], value));
        }
    });
}

#[test]
fn an_actor_sees_the_steps_of_its_learner() {
    under_mixed(|device| {
        // Only the half type pads rows of 13.
        let layer = RefCell::new(Some(LinearConfig::new(8, 13).with_bias(false).init(device)));
        let x = upload::<2>(&wide(&[4, 8], 1), DType::F32, device);
        let act = || layer.borrow().as_ref().unwrap().valid().forward(x.clone().inner());
        let (mut graph, mut optimizer) =
            (captured(&device.clone().inner(), None, act), SgdConfig::new().init());
        for step in 0..4 {
            let loss = layer.borrow().as_ref().unwrap().forward(x.clone()).sum();
            let before = download(if step % 2 == 0 { act() } else { replay(&mut graph) });
            let old = layer.take().unwrap();
            let gradients = GradientsParams::from_grads(loss.backward(), &old);
            layer.replace(Some(optimizer.step(0.1, old, gradients)));
            let after = download(replay(&mut graph));
            assert!(after == download(act()) && after != before, "step {step}");
        }
    });
}
