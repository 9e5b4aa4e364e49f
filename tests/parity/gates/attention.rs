use backend_parity::gate::{Measurement, Work};
use backend_parity::timing::{repeated, time};
use bf16_autotune::Precision;
use bf16_reference::attention::Attention as Reference;
use bf16_reference::within_twice;
use burn::tensor::ops::AttentionModuleOptions;
use serde_json::json;

use super::{arm, joined, random};
use crate::support::*;
use crate::twin::Twin;

#[test]
#[ignore = "a gate"]
fn attention() {
    suite("attention", Options::default(), &[("FlashAttention-2", 1.2), ("cuDNN", 1.0)]);
}

#[test]
#[ignore = "a gate"]
fn mma_attention() {
    suite(
        "mma_attention",
        Options::default().attention_kernel("mma"),
        &[("FlashAttention-2", 0.55)],
    );
}

fn suite(family: &str, options: Options, peers: &[(&'static str, f64)]) {
    arm(|gate| {
        let twin = Twin::start();
        let device = options.strict(true).install(gpu()).unwrap().autodiff();
        for shape @ [batch, heads, length, dimension] in [[16, 12, 1024, 64], [4, 16, 4096, 128]] {
            let [q, k, v, dy] = [(); 4].map(|()| random(shape, &device).require_grad());
            let causal = AttentionModuleOptions { is_causal: true, ..Default::default() };
            let forward = || {
                burn::tensor::module::attention(q.clone(), k.clone(), v.clone(), None, None, causal)
            };
            let both = || backward_with(forward(), dy.clone());

            // The last queries of the last head see all its keys, and are the only ones to see the last keys.
            let tail = |tensor: Tensor<4>, rows| {
                download(tensor.slice([batch - 1..batch, heads - 1..heads, length - rows..length]))
            };
            let (gradients, inputs) =
                (both(), [tail(q.clone(), 200), tail(k.clone(), length), tail(v.clone(), length)]);
            let actual = [
                forward(),
                q.grad(&gradients).unwrap(),
                k.grad(&gradients).unwrap(),
                v.grad(&gradients).unwrap(),
            ];
            let [expected, peer] = [None, Some(Format::Bf16)].map(|rounding| {
                let results = Reference { causal: true, rounding, ..Default::default() }
                    .run(inputs.each_ref(), &tail(dy.clone(), 200));
                results.map(|result| result.narrow(2, result.shape[2] - 200, 200))
            });
            let check = (0..4).try_for_each(|i| {
                within_twice(&tail(actual[i].clone(), 200), &peer[i], &expected[i], Format::Bf16)
            });

            let work = Work::Flops(
                7.0 * (batch * heads * length * length * dimension) as f64,
                Precision::Half,
            );
            for &(peer, goal) in peers {
                let (name, kernel) = (
                    format!("{family}/{}/{peer}", joined(&shape)),
                    report().attention_kernels.into_keys().collect(),
                );
                let theirs =
                    twin.side(json!(["attention_passes", peer, batch, heads, length, dimension]));
                let [time, theirs] = time([&repeated(&device, both), &theirs]);
                gate.record(Measurement {
                    name,
                    check: check.clone(),
                    work,
                    time,
                    kernel,
                    peer,
                    peer_ms: theirs.best,
                    goal,
                });
            }
        }
    });
}
