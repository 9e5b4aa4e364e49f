use backend_parity::gate::{Measurement, Work};
use backend_parity::timing::{Time, repeated, time};
use bf16_autotune::Precision;
use bf16_reference::attention::Attention as Reference;
use bf16_reference::within_twice;
use burn::nn::DropoutConfig;
use burn::tensor::activation::softmax;
use burn::tensor::ops::AttentionModuleOptions;
use serde_json::json;

use super::{arm, joined, random};
use crate::support::*;
use crate::twin::Twin;

const SHAPES: [[usize; 4]; 2] = [[16, 12, 1024, 64], [4, 16, 4096, 128]];
const DROPOUT: f64 = 0.1;

type Spelling = fn([Tensor<4>; 3]) -> Tensor<4>;

fn by_flag([q, k, v]: [Tensor<4>; 3]) -> Tensor<4> {
    let causal = AttentionModuleOptions { is_causal: true, ..Default::default() };
    burn::tensor::module::attention(q, k, v, None, None, causal)
}

fn by_mask(inputs: [Tensor<4>; 3]) -> Tensor<4> {
    by_hand(inputs, 0.0)
}

fn by_hand([q, k, v]: [Tensor<4>; 3], dropout: f64) -> Tensor<4> {
    let [.., length, dimension] = q.dims();
    let future = Tensor::<2, Bool>::tril_mask([length; 2], 0, &q.device()).unsqueeze();
    let scores = q.matmul(k.transpose()) / (dimension as f64).sqrt();
    let weights = softmax(scores.mask_fill(future, f32::NEG_INFINITY), 3);
    DropoutConfig::new(dropout).init().forward(weights).matmul(v)
}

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

/// Attention by hand: with a causal mask against the flag, and with dropout too against cuDNN.
#[test]
#[ignore = "a gate"]
fn attention_by_hand() {
    arm(|gate| {
        let twin = Twin::start();
        let device = Options::default().strict(true).install(gpu()).unwrap().autodiff();
        for shape @ [batch, heads, length, dimension] in SHAPES {
            let problem = Problem::new(shape, &device);
            let (check, name) = (problem.check(by_mask), joined(&shape));
            let [masked, flagged] = time([&problem.side(by_mask), &problem.side(by_flag)]);
            let name_of = |case| format!("attention_by_hand/{name}/{case}");
            gate.record(problem.against(
                name_of("mask"),
                &check,
                masked,
                ("the causal flag", flagged.best, 0.95),
            ));
            // The parity tests check dropout.
            let peer = json!([
                "attention_with_dropout",
                DROPOUT,
                "cuDNN",
                batch,
                heads,
                length,
                dimension
            ]);
            let [ours, theirs] = time([&problem.side(|x| by_hand(x, DROPOUT)), &twin.side(peer)]);
            gate.record(problem.against(
                name_of("dropout"),
                &check,
                ours,
                ("cuDNN", theirs.best, 1.0),
            ));
        }
    });
}

fn suite(family: &str, options: Options, peers: &[(&'static str, f64)]) {
    arm(|gate| {
        let twin = Twin::start();
        let device = options.strict(true).install(gpu()).unwrap().autodiff();
        for shape @ [batch, heads, length, dimension] in SHAPES {
            let problem = Problem::new(shape, &device);
            let check = problem.check(by_flag);
            for &(peer, goal) in peers {
                let name = format!("{family}/{}/{peer}", joined(&shape));
                let theirs =
                    twin.side(json!(["attention_passes", peer, batch, heads, length, dimension]));
                let [ours, theirs] = time([&problem.side(by_flag), &theirs]);
                gate.record(problem.against(name, &check, ours, (peer, theirs.best, goal)));
            }
        }
    });
}

/// Causal attention, in both passes.
struct Problem {
    inputs: [Tensor<4>; 3],
    gradient: Tensor<4>,
    device: Device,
}

impl Problem {
    fn new(shape: [usize; 4], device: &Device) -> Self {
        let inputs = [(); 3].map(|()| random(shape, device).require_grad());
        Self { inputs, gradient: random(shape, device), device: device.clone() }
    }

    fn both(&self, attend: Spelling) -> burn::tensor::Gradients {
        backward_with(attend(self.inputs.clone()), self.gradient.clone())
    }

    fn side(&self, attend: Spelling) -> impl Fn() -> f64 {
        repeated(&self.device, move || self.both(attend))
    }

    /// The last queries of the last head see all its keys, and are the only ones to see the last keys.
    fn check(&self, attend: Spelling) -> Result<(), String> {
        let ([q, k, v], [batch, heads, length, _]) = (&self.inputs, self.gradient.dims());
        let tail = |tensor: &Tensor<4>, rows| {
            download(tensor.clone().slice([
                batch - 1..batch,
                heads - 1..heads,
                length - rows..length,
            ]))
        };
        let (gradients, inputs) =
            (self.both(attend), [tail(q, 200), tail(k, length), tail(v, length)]);
        let [dq, dk, dv] = [q, k, v].map(|input| input.grad(&gradients).unwrap());
        let actual = [attend(self.inputs.clone()), dq, dk, dv];
        let [expected, peer] = [None, Some(Format::Bf16)].map(|rounding| {
            let results = Reference { causal: true, rounding, ..Default::default() }
                .run(inputs.each_ref(), &tail(&self.gradient, 200));
            results.map(|result| result.narrow(2, result.shape[2] - 200, 200))
        });
        (0..4).try_for_each(|i| {
            within_twice(&tail(&actual[i], 200), &peer[i], &expected[i], Format::Bf16)
        })
    }

    fn against(
        &self,
        name: String,
        check: &Result<(), String>,
        time: Time,
        (peer, peer_ms, goal): (&'static str, f64, f64),
    ) -> Measurement {
        let [batch, heads, length, dimension] = self.gradient.dims();
        let flops = 7.0 * (batch * heads * length * length * dimension) as f64;
        let (work, kernel) =
            (Work::Flops(flops, Precision::Half), report().attention_kernels.into_keys().collect());
        Measurement { name, check: check.clone(), work, time, kernel, peer, peer_ms, goal }
    }
}
