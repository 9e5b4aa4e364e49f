use std::cell::Cell;

use backend_parity::gate::{Measurement, Time, Work, repeated, time};
use bf16_autotune::Precision;
use bf16_cli::gpt::{GptConfig, LanguageModel};
use bf16_cli::llama::LlamaConfig;
use bf16_cli::profile::Profile;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::optim::{AdamWConfig, GradientsParams};

use super::arm;
use crate::support::*;

/// A model's steps on one random batch.
struct Steps {
    check: Result<(), String>,
    time: Time,
    /// Of the layers' products alone, which is all that the ceiling needs.
    flops: f64,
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
        loss
    };

    let start = std::time::Instant::now();
    let first = step().into_scalar::<f64>();
    device.sync().unwrap();
    println!("the first step took {:.1} s", start.elapsed().as_secs_f64());
    let [time] = time(&device, [repeated(&step)]);
    let (last, chance) = (step().into_scalar::<f64>(), (vocabulary as f64).ln());
    println!("{}", Profile::of(&device, || drop(step())).unwrap());
    println!("{:?}", device.memory_pool_usage());
    let learns = (first - chance).abs() < 0.6 && last < first - 1.0;
    Steps {
        check: learns.then_some(()).ok_or(format!("the loss went from {first} to {last}")),
        time,
        flops,
    }
}

impl Steps {
    fn against(&self, name: &str, peer: &'static str, peer_ms: f64, floor: f64) -> Measurement {
        let work = Work::Flops(self.flops, Precision::Half);
        Measurement {
            name: name.into(),
            check: self.check.clone(),
            work,
            time: self.time,
            kernel: "ours".into(),
            peer,
            peer_ms,
            floor,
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
    arm(&["gpt-eager", "gpt-compile"], |gate, twin| {
        let ours = gpt2(Options::default());
        for (suite, peer) in [("gpt-eager", "PyTorch eager"), ("gpt-compile", "torch.compile")] {
            println!("{peer} peaks at {:.1} GiB", twin[suite]["peak_gib"].as_f64().unwrap());
            gate.record(ours.against(
                &format!("step_gpt2/{peer}"),
                peer,
                twin[suite]["ms"].as_f64().unwrap(),
                1.0,
            ));
        }
    });
}

#[test]
#[ignore = "a gate"]
fn step_deterministic() {
    arm(&[], |gate, _| {
        let (usual, exact) =
            (gpt2(Options::default()), gpt2(Options::default().deterministic(true)));
        gate.record(exact.against(
            "step_deterministic",
            "the default step",
            usual.time.best,
            1.0 / 1.15,
        ));
    });
}

#[test]
#[ignore = "a gate"]
fn step_llama() {
    arm(&["llama-compile"], |gate, twin| {
        let config = LlamaConfig::BILLION;
        let ours = steps(
            Options::default(),
            |device| config.init(device),
            [4, config.context, config.vocabulary, config.width],
        );
        gate.record(ours.against(
            "step_llama",
            "torch.compile",
            twin["llama-compile"]["ms"].as_f64().unwrap(),
            0.95,
        ));
    });
}
