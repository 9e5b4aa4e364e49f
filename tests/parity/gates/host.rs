//! Work whose time is the host's: short launches, and uploads.

use std::cell::RefCell;

use backend_parity::gate::{Gate, Measurement, Work};
use backend_parity::timing::{ITERATIONS, drained, repeated, time};
use bf16_reference::gemm::matmul;
use bf16_reference::rows;
use burn::tensor::activation::softmax;
use serde_json::json;

use super::gemm::Product;
use super::{arm, joined, random, sampled};
use crate::support::*;
use crate::twin::Twin;

const SIZE: usize = 64;
const LENGTH: usize = 200;

#[test]
#[ignore = "a gate"]
fn host_chain() {
    arm(|gate| {
        let (twin, device) =
            (Twin::start(), Options::default().strict(true).install(gpu()).unwrap());
        let (x, w) =
            (random([SIZE; 2], &device), random([SIZE; 2], &device) / (SIZE as f64).sqrt());
        let [input, weight] = [&x, &w].map(|tensor| download(tensor.clone()));
        let mut chain =
            |name: &str, link: &dyn Fn(Tensor<2>) -> Tensor<2>, exact: Array, peer, goal| {
                let check =
                    Tolerance::long_sum(Format::Bf16).check(&download(link(x.clone())), &exact);
                let ours = repeated(&device, || (0..LENGTH).fold(x.clone(), |x, _| link(x)));
                let [time, theirs] = time([&ours, &twin.side(peer)]);
                gate.record(Measurement {
                    name: format!("host_chain/{name}"),
                    check,
                    work: Work::Bytes((4 * SIZE * SIZE * LENGTH) as f64),
                    time,
                    kernel: name.into(),
                    peer: "PyTorch eager",
                    peer_ms: theirs.best,
                    goal,
                });
            };
        chain(
            "matmul",
            &|x| x.matmul(w.clone()),
            matmul(&input, &weight),
            json!(["matmul_chain", SIZE, LENGTH]),
            1.5,
        );
        chain(
            "softmax",
            &|x| softmax(x, 1),
            rows::softmax(&input),
            json!(["softmax_chain", SIZE, SIZE, LENGTH]),
            1.0,
        );
    });
}

#[test]
#[ignore = "a gate"]
fn host_flush() {
    arm(|gate| {
        let (twin, device) =
            (Twin::start(), Options::default().strict(true).install(gpu()).unwrap());
        for shape in [[5120, 768, 2048], [12_288, 576, 1536], [16, 4096, 4096]] {
            if let Some(product) = Product::forward("host_flush", shape, &device) {
                gate.record(product.flushing().against(
                    "torch.matmul",
                    &product.in_torch(&twin, "bf16"),
                    0.9,
                ));
            }
        }
    });
}

#[test]
#[ignore = "a gate"]
fn host_upload() {
    const SHAPE: [usize; 4] = [128, 3, 224, 224];
    arm(|gate: &mut Gate| {
        let (twin, device) =
            (Twin::start(), Options::default().strict(true).install(gpu()).unwrap());
        let values = Array::normal(&SHAPE, 1, Format::F32).to_f32();
        let batch = || TensorData::new(values.clone(), SHAPE);
        let [actual, expected] = [&device, &Device::flex()]
            .map(|device| download(sampled(Tensor::<4>::from_data(batch(), device), 0, 9)));
        // `from_data` takes its batch, so ours is freed too. PyTorch uses one again and again.
        let ours = || {
            let batches = RefCell::new([(); ITERATIONS].map(|()| batch()).into_iter());
            drained(&device, || {
                batches
                    .borrow_mut()
                    .by_ref()
                    .for_each(|batch| drop(Tensor::<4>::from_data(batch, &device)))
            })
        };
        let [time, theirs] =
            time([&ours, &twin.side(json!(["upload", SHAPE[0], SHAPE[1], SHAPE[2], SHAPE[3]]))]);
        gate.record(Measurement {
            name: format!("host_upload/{}", joined(&SHAPE)),
            check: Tolerance::one_rounding(Format::Bf16).check(&actual, &expected),
            work: Work::Bytes(2.0 * values.len() as f64),
            time,
            kernel: "pinned".into(),
            peer: "PyTorch",
            peer_ms: theirs.best,
            goal: 0.9,
        });
    });
}
