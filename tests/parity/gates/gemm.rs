use std::cell::Cell;

use backend_parity::gate::{Gate, Measurement, Work};
use backend_parity::timing::{ITERATIONS, Side, flushed, repeated, time};
use bf16_autotune::Precision;
use bf16_reference::gemm::matmul;
use serde_json::json;

use super::{arm, joined, random, sampled};
use crate::support::*;
use crate::twin::Twin;

const HEADLINE: [[usize; 3]; 5] =
    [[5120, 768, 2048], [5120, 2048, 8192], [4096; 3], [8192; 3], [16_384, 768, 50_304]];
const GPT_LAYERS: [[usize; 3]; 4] =
    [[16_384, 768, 768], [16_384, 768, 2304], [16_384, 768, 3072], [16_384, 3072, 768]];
/// Layers of BERT-large, ViT-B/16, Llama-2-7B, Qwen2.5-0.5B, SmolLM2-135M and Gemma-2-2B.
const OTHER_LAYERS: [[usize; 3]; 6] = [
    [12_288, 1024, 4096],
    [12_608, 768, 3072],
    [4096, 4096, 11_008],
    [8192, 896, 4864],
    [16_384, 576, 1536],
    [8192, 2304, 9216],
];

/// One of the three products of a Linear layer whose forward pass is `M x K x N`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Pass {
    Forward,
    InputGradient,
    WeightGradient,
}
const PASSES: [Pass; 3] = [Pass::Forward, Pass::InputGradient, Pass::WeightGradient];

pub(super) struct Product {
    name: String,
    pass: Pass,
    pub(super) operands: [Tensor<2>; 2],
    /// Others like them, which take turns so that none is found in L2.
    rota: Vec<[Tensor<2>; 2]>,
    turn: Cell<usize>,
    flushes: bool,
}

impl Product {
    fn wanted(
        arm: &str,
        shape @ [m, k, n]: [usize; 3],
        pass: Pass,
        device: &Device,
    ) -> Option<Self> {
        let name = format!("{arm}/{}/{}", joined(&shape), ["forward", "dx", "dw"][pass as usize]);
        Gate::wants(&name).then_some(())?;
        let operands = || match pass {
            Pass::Forward => [random([m, k], device), random([k, n], device)],
            Pass::InputGradient => [random([m, n], device), random([k, n], device).transpose()],
            Pass::WeightGradient => [random([m, k], device).transpose(), random([m, n], device)],
        };
        let bytes: usize =
            operands().iter().map(|operand| 2 * operand.shape().num_elements()).sum();
        let rota: Vec<_> =
            (0..(128usize << 20).div_ceil(bytes).min(ITERATIONS)).map(|_| operands()).collect();
        Some(Self {
            name,
            pass,
            operands: rota[0].clone(),
            rota,
            turn: Cell::new(0),
            flushes: false,
        })
    }

    pub(super) fn forward(arm: &str, shape: [usize; 3], device: &Device) -> Option<Self> {
        Self::wanted(arm, shape, Pass::Forward, device)
    }

    fn next_turn(&self) -> usize {
        self.turn.replace((self.turn.get() + 1) % self.rota.len())
    }

    pub(super) fn run(&self) -> Tensor<2> {
        let [lhs, rhs] = self.rota[self.next_turn()].clone();
        lhs.matmul(rhs)
    }

    /// The same, with a `flush` after each.
    pub(super) fn flushing(&self) -> Self {
        Self { flushes: true, ..self.cast(self.operands[0].dtype()) }
    }

    pub(super) fn cast(&self, dtype: DType) -> Self {
        let cast = |pair: &[Tensor<2>; 2]| pair.clone().map(|operand| operand.cast(dtype));
        let rota: Vec<_> = self.rota.iter().map(cast).collect();
        Self {
            name: self.name.clone(),
            operands: rota[0].clone(),
            rota,
            turn: Cell::new(0),
            ..*self
        }
    }

    /// Against f64, on 48 rows and 48 columns.
    fn check(&self, tolerance: Tolerance) -> Result<(), String> {
        let [lhs, rhs] = [0, 1].map(|dim| download(sampled(self.operands[dim].clone(), dim, 48)));
        let product = self.operands[0].clone().matmul(self.operands[1].clone());
        tolerance.check(&download(sampled(sampled(product, 0, 48), 1, 48)), &matmul(&lhs, &rhs))
    }

    /// The same product in `torch.matmul`, which takes f32 operands as the `format` says.
    pub(super) fn in_torch(&self, twin: &Twin, format: &str) -> impl Fn() -> f64 {
        let [[m, k], [_, n]] = self.operands.each_ref().map(Tensor::dims);
        let layout = ["nn", "nt", "tn"][self.pass as usize];
        twin.side(json!(["product", m, k, n, layout, format]))
    }

    pub(super) fn against(&self, peer: &'static str, theirs: Side, goal: f64) -> Measurement {
        let (device, dtype) = (self.operands[0].device(), self.operands[0].dtype());
        let before = report().gemm_kernels;
        let flops =
            2.0 * (self.operands[0].shape().num_elements() * self.operands[1].dims()[1]) as f64;
        let (precision, tolerance) = match dtype {
            // tf32 has the significand of f16.
            DType::F32 => (Precision::Tf32, Tolerance::roundings(Format::F16, 9)),
            _ => (Precision::Half, Tolerance::long_sum(format(dtype))),
        };
        let check = self.check(tolerance);
        let mut kernels = report().gemm_kernels.into_iter();
        let winner = kernels.find(|(kernel, count)| before.get(kernel) != Some(count));
        // Without the engine, fusion may drop a stock kernel if nothing reads its result.
        let [time, theirs] = match self.flushes || winner.is_none() {
            true => time([&flushed(&device, || self.run()), theirs]),
            false => time([&repeated(&device, || self.run()), theirs]),
        };
        Measurement {
            name: self.name.clone(),
            check,
            work: Work::Flops(flops, precision),
            time,
            kernel: winner.map_or_else(stock_winner, |(kernel, _)| kernel),
            peer,
            peer_ms: theirs.best,
            goal,
        }
    }
}

fn stock_winner() -> String {
    let latest = bf16_autotune::summary()
        .tunings
        .into_iter()
        .rfind(|tuning| tuning.tuner.contains("matmul"));
    format!(
        "stock {}",
        latest.as_ref().and_then(|tuning| tuning.winner()).map_or("", |winner| &winner.candidate)
    )
}

/// Products of one device against `torch.matmul`.
struct Suite<'a> {
    gate: &'a mut Gate,
    twin: Twin,
}

impl<'a> Suite<'a> {
    fn new(gate: &'a mut Gate) -> Self {
        Self { gate, twin: Twin::start() }
    }

    fn run(
        &mut self,
        name: &str,
        shapes: &[[usize; 3]],
        passes: &[Pass],
        goal: f64,
        device: &Device,
    ) {
        let cases = shapes.iter().flat_map(|&shape| passes.iter().map(move |&pass| (shape, pass)));
        for product in cases.filter_map(|(shape, pass)| Product::wanted(name, shape, pass, device))
        {
            let format = match product.operands[0].dtype() {
                DType::F32 => "tf32",
                dtype => dtype.name(),
            };
            let theirs = product.in_torch(&self.twin, format);
            self.gate.record(product.against("torch.matmul", &theirs, goal));
        }
    }
}

fn half_arm(dtype: FloatDType, name: &str) {
    arm(|gate| {
        let device = Options::default().dtype(dtype).install(gpu()).unwrap();
        Suite::new(gate).run(name, &[&HEADLINE[..], &GPT_LAYERS].concat(), &PASSES, 0.9, &device);
        gate.require_mean("the first five forward products", 0.95, |name| {
            HEADLINE.iter().any(|shape| name.ends_with(&format!("/{}/forward", joined(shape))))
        });
        gate.require_mean("the suite", 1.0, |_| true);
        let forward = |&shape| Product::forward(&format!("{name}_over_f32"), shape, &device);
        for product in HEADLINE[..2].iter().filter_map(forward) {
            let sibling = product.cast(DType::F32);
            gate.record(product.against("f32", &flushed(&device, || sibling.run()), 2.0));
        }
    });
}

#[test]
#[ignore = "a gate"]
fn gemm_bf16() {
    half_arm(FloatDType::BF16, "gemm_bf16");
}

#[test]
#[ignore = "a gate"]
fn gemm_f16() {
    half_arm(FloatDType::F16, "gemm_f16");
}

/// f32 products are stock Burn's, so they have no goal.
#[test]
#[ignore = "a gate"]
fn gemm_f32() {
    arm(|gate| Suite::new(gate).run("gemm_f32", &HEADLINE[..2], &[Pass::Forward], 0.0, &gpu()));
}

#[test]
#[ignore = "a gate, which runs only if BF16_GATE names it: stock Burn tunes for minutes"]
fn gemm_stock() {
    if std::env::var("BF16_GATE").is_ok_and(|parts| parts.contains("gemm_stock")) {
        arm(|gate| {
            let mut device = gpu();
            device.configure(FloatDType::BF16).unwrap();
            Suite::new(gate).run("gemm_stock", &HEADLINE, &[Pass::Forward], 0.0, &device);
        });
    }
}

#[test]
#[ignore = "a gate"]
fn gemm_other_models() {
    arm(|gate| {
        let device = bf16_burn::cuda(0).unwrap();
        Suite::new(gate).run("gemm_other_models", &OTHER_LAYERS, &PASSES, 0.9, &device);
        gate.require_mean("the layers", 1.0, |_| true);
    });
}

#[test]
#[ignore = "a gate"]
fn gemm_edges() {
    arm(|gate| {
        let (mut suite, device) = (Suite::new(gate), bf16_burn::cuda(0).unwrap());
        for (shape, goal) in [([16, 4096, 4096], 0.9), ([4097, 4099, 4095], 2.0)] {
            suite.run("gemm_edges", &[shape], &[Pass::Forward], goal, &device);
        }
    });
}

#[test]
#[ignore = "a gate"]
fn ktree() {
    arm(|gate| {
        let (mut suite, coarse) = (Suite::new(gate), Options::default().deterministic(true));
        for (name, options, goal) in [
            ("ktree_coarse", coarse.clone(), 0.8),
            ("ktree_narrow", coarse.narrowest_tree_leaves(), 0.25),
        ] {
            let device = options.install(gpu()).unwrap();
            suite.run(name, &HEADLINE[..4], &[Pass::Forward], goal, &device);
        }
    });
}

/// In f16, as the cards that use it have no other type on their matrix units.
#[test]
#[ignore = "a gate"]
fn mma_portable() {
    arm(|gate| {
        let device =
            Options::default().dtype(FloatDType::F16).gemm_kernel("cmma").install(gpu()).unwrap();
        Suite::new(gate).run("mma_cmma", &HEADLINE[1..4], &PASSES, 0.4, &device);
    });
}

#[test]
#[ignore = "a gate"]
fn mma() {
    arm(|gate| {
        let device = Options::default().gemm_kernel("mma").install(gpu()).unwrap();
        Suite::new(gate).run("mma", &HEADLINE[1..4], &PASSES, 0.65, &device);
    });
}
