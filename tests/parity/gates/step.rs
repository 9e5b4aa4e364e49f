use std::cell::Cell;

use backend_parity::gate::{Measurement, Standing, Work};
use backend_parity::timing::{Time, repeated, time};
use bf16_autotune::Precision;
use bf16_cli::gpt::{GptConfig, LanguageModel};
use bf16_cli::llama::LlamaConfig;
use bf16_cli::profile::Profile;
use bf16_reference::process::{Machine, role};
use burn::nn::loss::CrossEntropyLossConfig;
use burn::optim::{AdamWConfig, GradientsParams};
use serde_json::json;

use super::arm;
use crate::support::*;
use crate::twin::Twin;

/// A model's step in PyTorch, in milliseconds. It runs before ours, so that the two need not fit
/// the card together.
#[derive(Debug, serde::Deserialize)]
struct TorchSteps {
    eager: f64,
    compiled: f64,
    graphed: f64,
    eager_peak_gib: f64,
}

impl TorchSteps {
    fn of(model: &str) -> Self {
        let steps = Twin::start().ask(&json!(["train", model]));
        println!("{steps:.2?}");
        steps
    }

    fn fastest(&self) -> (&'static str, f64) {
        let ways = [
            ("PyTorch eager", self.eager),
            ("torch.compile", self.compiled),
            ("torch.compile in a CUDA graph", self.graphed),
        ];
        ways.into_iter().min_by(|a, b| a.1.total_cmp(&b.1)).unwrap()
    }
}

/// A model's steps on one random batch.
struct Steps {
    check: Result<(), String>,
    time: Time,
    first_seconds: f64,
    /// Of the layers' products alone, which is all that the ceiling needs.
    flops: f64,
    /// The pool's size, which is no less than the most that was in use.
    reserved_gib: f64,
}

fn steps<M: LanguageModel>(
    options: Options,
    build: impl Fn(&Device) -> M,
    [batch, length, vocabulary, width]: [usize; 4],
) -> Steps {
    let device = options.strict(true).install(gpu()).unwrap().autodiff();
    let (model, function) = (build(&device), CrossEntropyLossConfig::new().init(&device));
    let flops =
        6.0 * ((model.num_params() - (vocabulary + length) * width) * batch * length) as f64;
    let tokens =
        indices::<2>(&Array::integers(&[batch, length + 1], 1, 0..vocabulary as i32), &device);
    let state = Cell::new(Some((model, AdamWConfig::new().init())));
    let step = || {
        let (model, mut optimizer) = state.take().unwrap();
        let loss = function.forward(
            model.logits(tokens.clone().narrow(1, 0, length)),
            tokens.clone().narrow(1, 1, length).reshape([batch * length]),
        );
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        state.set(Some((optimizer.step(3e-4, model, gradients), optimizer)));
        loss.into_scalar::<f64>()
    };

    let start = std::time::Instant::now();
    let first = step();
    device.sync().unwrap();
    let first_seconds = start.elapsed().as_secs_f64();
    let [time] = time([&repeated(&device, step)]);
    let (last, chance) = (step(), (vocabulary as f64).ln());
    println!("{}", Profile::of(&device, || _ = step()).unwrap());
    let learns = (first - chance).abs() < 0.6 && last < first - 1.0;
    Steps {
        check: learns.then_some(()).ok_or(format!("the loss went from {first} to {last}")),
        time,
        first_seconds,
        flops,
        reserved_gib: device.memory_pool_usage().unwrap().bytes_reserved as f64 / 2f64.powi(30),
    }
}

impl Steps {
    fn against(&self, name: &str, (peer, peer_ms): (&'static str, f64), goal: f64) -> Measurement {
        let work = Work::Flops(self.flops, Precision::Half);
        Measurement {
            name: name.into(),
            check: self.check.clone(),
            work,
            time: self.time,
            kernel: "ours".into(),
            peer,
            peer_ms,
            goal,
        }
    }
}

fn gpt2(options: Options) -> Steps {
    let config = GptConfig::GPT2_SMALL;
    steps(
        options,
        |device| config.init(device),
        [16, config.context, config.vocabulary, config.width],
    )
}

#[test]
#[ignore = "a gate"]
fn step_gpt2() {
    arm(|gate| {
        let (torch, ours) = (TorchSteps::of("gpt"), gpt2(Options::default()));
        gate.record(ours.against("step_gpt2", torch.fastest(), 1.25));
        let (reserved, floor, goal) = (ours.reserved_gib, 10.5, torch.eager_peak_gib);
        gate.require(
            Standing { holds_floor: reserved <= floor, meets_goal: reserved < goal },
            format!("we reserve {reserved:.1} GiB, floor {floor}, goal PyTorch eager's peak of {goal:.1}"),
        );
    });
}

#[test]
#[ignore = "a gate"]
fn step_deterministic() {
    arm(|gate| {
        let (usual, exact) =
            (gpt2(Options::default()), gpt2(Options::default().deterministic(true)));
        gate.record(exact.against(
            "step_deterministic",
            ("the default step", usual.time.best),
            0.87,
        ));
    });
}

fn llama(options: Options) -> Steps {
    let config = LlamaConfig::BILLION;
    steps(
        options,
        |device| config.init(device),
        [4, config.context, config.vocabulary, config.width],
    )
}

#[test]
#[ignore = "a gate"]
fn step_llama() {
    arm(|gate| {
        let peer = TorchSteps::of("llama").fastest();
        gate.record(llama(Options::default()).against("step_llama", peer, 1.0));
    });
}

#[test]
#[ignore = "a gate"]
fn fp8_step_llama() {
    arm(|gate| {
        let (half, fp8) = (llama(Options::default()), llama(Options::default().fp8(true)));
        let work = Work::Flops(fp8.flops, Precision::Fp8);
        gate.record(Measurement {
            work,
            ..fp8.against("fp8_step_llama", ("our bf16", half.time.best), 1.0)
        });
    });
}

/// From the first tensor to the end of the first GPT-2 step, in a process of its own.
#[test]
#[ignore = "a gate"]
fn step_start() {
    if role().is_some_and(|role| role != "arm") {
        return eprintln!("{}", gpt2(Options::default()).first_seconds);
    }
    arm(|gate| {
        let machine = Machine::cold();
        // Compiling is all on the host, and hosts differ by two times.
        for (cache, floor, goal) in [("cold", 45.0, 10.0), ("warm", 3.0, 3.0)] {
            let seconds: f64 = machine.run(cache).lines().last().unwrap().parse().unwrap();
            gate.require(
                Standing { holds_floor: seconds <= floor, meets_goal: seconds <= goal },
                format!("{cache}, the first step takes {seconds:.1} s, floor {floor}, goal {goal}"),
            );
        }
    });
}
