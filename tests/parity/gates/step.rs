//! Whole steps of the models in `benches/workloads`, against their twins.

use backend_parity::gate::{Gate, Measurement, Standing, Work};
use bf16_reference::process::{Machine, again, log_of, role};
use serde_json::json;

use super::arm;
use crate::support::*;
use crate::twin::Twin;
use crate::whole_models::check_gradients;
use crate::workloads::{Size, Steps, Timing, Workload, named};

/// One of PyTorch's ways to run a workload.
#[derive(Debug, serde::Deserialize)]
struct TorchSteps {
    best: f64,
    peak_gib: f64,
}

/// Eager comes first. They run before ours, so that the two sides need not fit the card together.
fn in_torch(workload: &Workload) -> Vec<(&'static str, TorchSteps)> {
    let twin = Twin::start();
    let way = |mode: String| {
        let steps: TorchSteps = twin.ask(&json!(["workload", workload.name, mode]));
        println!("{mode}: {steps:.3?}");
        let names = [
            ("eager", "PyTorch eager"),
            ("compile", "torch.compile"),
            ("graph", "PyTorch in a CUDA graph"),
        ];
        (names.into_iter().find(|name| name.0 == mode).unwrap().1, steps)
    };
    twin.ask::<Vec<String>>(&json!(["modes", workload.name])).into_iter().map(way).collect()
}

/// A workload's steps on our kernels.
struct Ours {
    timing: Timing,
    casts: u64,
    check: Result<(), String>,
}

impl Ours {
    fn of(workload: &Workload, options: Options) -> Self {
        let device = options.install(gpu()).unwrap();
        Self::of_steps(workload, (workload.job)(Size::Full).start(&device), &device)
    }

    fn of_steps(workload: &Workload, mut steps: Steps, device: &Device) -> Self {
        let timing = steps.time(device);
        let casts = steps.casts();
        println!("{timing:.3?}\n{}", bf16_burn::profile(device, &mut steps.step).unwrap().1);
        drop(steps);
        let [first, last] = timing.losses;
        let learns = workload.gain.map_or(last.is_finite(), |gain| last < first - gain);
        let check = learns.then_some(()).ok_or(format!("the loss went from {first} to {last}"));
        Self { timing, casts, check: check.and_then(|()| check_gradients(workload, device)) }
    }

    fn against(&self, name: &str, (peer, peer_ms): (&'static str, f64), goal: f64) -> Measurement {
        Measurement {
            name: name.into(),
            check: self.check.clone(),
            // Any step reads each of its weights.
            work: Work::Bytes(2.0 * self.timing.parameters as f64),
            time: self.timing.time,
            kernel: "ours".into(),
            peer,
            peer_ms,
            goal,
        }
    }
}

fn step(gate: &mut Gate, name: &str) {
    let workload = named(&name["step_".len()..]);
    let (ways, ours) = (in_torch(workload), Ours::of(workload, Options::default().mixed(true)));
    let times = || ways.iter().map(|(peer, steps)| (*peer, steps.best));
    let best = times().min_by(|a, b| a.1.total_cmp(&b.1)).unwrap();
    match workload.captured.zip(times().next()) {
        Some(((captured, goal), eager)) => {
            let steps = Ours::of_steps(workload, captured(&gpu()), &gpu());
            gate.record(Measurement {
                kernel: "ours, captured".into(),
                ..steps.against(name, best, workload.goal)
            });
            gate.record(ours.against(&format!("{name}/eager"), eager, goal));
        }
        None => gate.record(ours.against(name, best, workload.goal)),
    }
    let (reserved, floor, goal) = (ours.timing.reserved_gib, workload.most_gib, ways[0].1.peak_gib);
    gate.require(
        Standing { holds_floor: reserved <= floor, meets_goal: reserved < goal },
        format!(
            "we reserve {reserved:.2} GiB, floor {floor}, goal PyTorch eager's peak of {goal:.2}"
        ),
    );
    let (casts, most) = (ours.casts, workload.most_casts);
    gate.require(
        Standing { holds_floor: casts <= most, meets_goal: casts <= most },
        format!("a step has {casts} casts, and may have {most}"),
    );
}

/// A workload under `mixed`, against itself with every tensor in bf16, which needs a process of its
/// own. Its memory is held against `torch.compile`'s peak.
fn against_half(name: &str) {
    let workload = named(&name["step_mixed_".len()..]);
    if role().is_some_and(|role| role == "half") {
        return eprintln!("{}", Ours::of(workload, Options::default()).timing.time.best);
    }
    arm(|gate| {
        let compiled: TorchSteps =
            Twin::start().ask(&json!(["workload", workload.name, "compile"]));
        let half = log_of(again("half").spawn().unwrap()).lines().last().unwrap().parse().unwrap();
        let ours = Ours::of(workload, Options::default().mixed(true));
        gate.record(ours.against(name, ("every tensor in bf16", half), 1.0 / 1.06));
        let (reserved, goal) = (ours.timing.reserved_gib, 1.1 * compiled.peak_gib);
        gate.require(
            Standing { holds_floor: reserved <= workload.most_gib, meets_goal: reserved <= goal },
            format!(
                "we reserve {reserved:.2} GiB, goal {goal:.2}: a tenth over torch.compile's peak"
            ),
        );
    });
}

macro_rules! gates {
    ($run:expr; $($name:ident)*) => {$(
        #[test]
        #[ignore = "a gate"]
        fn $name() {
            $run(stringify!($name));
        }
    )*};
}

gates! {
    |name| arm(|gate| step(gate, name));
    step_gpt2 step_gpt2_batch1 step_llama step_llama_fused step_llama_scores step_llama_manual
    step_textgen step_bert step_long step_window step_head256 step_decode_1 step_decode_16_fused
    step_lora step_lora_checkpoint step_lora_recompute step_moe step_moe_sorted step_moe_grouped step_resnet18 step_resnet50
    step_mobilenet step_unet step_vit step_lstm step_gru step_dqn step_mnist_cnn
}

gates! { against_half; step_mixed_gpt2 step_mixed_llama_fused step_mixed_bert step_mixed_vit }

/// A workload under `options`, against itself under the default ones.
fn variant(name: &str, workload: &str, options: Options, peer: &'static str, goal: f64) {
    arm(|gate| {
        let [usual, ours] = [Options::default(), options]
            .map(|options| Ours::of(named(workload), options.mixed(true).strict(true)));
        gate.record(ours.against(name, (peer, usual.timing.time.best), goal));
    });
}

#[test]
#[ignore = "a gate"]
fn step_deterministic() {
    variant(
        "step_deterministic",
        "gpt2",
        Options::default().deterministic(true),
        "the default step",
        0.87,
    );
}

#[test]
#[ignore = "a gate"]
fn step_unsharded() {
    let options = Options::default().deterministic(true).max_tensor_parallel(1);
    variant("step_deterministic_unsharded", "gpt2", options, "the default step", 0.97);
}

#[test]
#[ignore = "a gate"]
fn fp8_step_llama() {
    variant("fp8_step_llama", "llama", Options::default().fp8(true), "our bf16", 1.25);
}

/// From the first tensor to the end of a workload's first step, in a process of its own. Each of
/// `bounds` is a floor and a goal, in seconds: with an empty cache, and with a full one.
fn start(workload: &str, bounds: [[f64; 2]; 2]) {
    if role().is_some_and(|role| role != "arm") {
        let (device, job) = (
            Options::default().mixed(true).install(gpu()).unwrap(),
            (named(workload).job)(Size::Full),
        );
        return eprintln!("{}", job.start(&device).time(&device).first_seconds);
    }
    arm(|gate| {
        let machine = Machine::cold();
        for (cache, [floor, goal]) in ["cold", "warm"].into_iter().zip(bounds) {
            let seconds: f64 = machine.run(cache).lines().last().unwrap().parse().unwrap();
            gate.require(
                Standing { holds_floor: seconds <= floor, meets_goal: seconds <= goal },
                format!("{cache}, the first step takes {seconds:.1} s, floor {floor}, goal {goal}"),
            );
        }
    });
}

// Compiling is all on the host, and hosts differ by two times.
gates! { |_| start("gpt2", [[24.0, 5.0], [3.0, 3.0]]); step_start }
gates! { |_| start("mnist_cnn", [[16.0, 8.0], [3.0, 3.0]]); step_start_mnist_cnn }
gates! { |_| start("resnet50", [[50.0, 25.0], [5.0, 3.0]]); step_start_resnet50 }
