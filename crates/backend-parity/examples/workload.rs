//! Times workloads on our kernels alone, and shows where a step goes.
//!
//! `cargo run --release -p backend-parity --example workload -- llama_manual`

#[path = "../../../benches/workloads/mod.rs"]
#[expect(dead_code, unused_imports, reason = "the goals are for the gates")]
mod workloads;

use anyhow::Context;
use clap::Parser;
use workloads::Size;

#[derive(Parser)]
struct Arguments {
    /// The name of its gate, without `step_`.
    name: String,
    /// Only compares its gradients with f32, at a small size.
    #[arg(long)]
    check: bool,
    /// Keeps every tensor in bf16, as `bf16_burn::cuda` does.
    #[arg(long)]
    half: bool,
    /// Runs in deterministic mode, for this many shards at most.
    #[arg(long)]
    shards: Option<usize>,
    /// Multiplies large layers in FP8.
    #[arg(long)]
    fp8: bool,
    /// Runs it as a `CapturedStep`, if it has that form.
    #[arg(long)]
    captured: bool,
    /// How many steps to time, for a profiler of the host.
    #[arg(long)]
    steps: Option<usize>,
}

fn main() -> anyhow::Result<()> {
    env_logger::Builder::from_env(env_logger::Env::default().default_filter_or("warn")).init();
    let Arguments { name, check, half, shards, fp8, captured, steps: count } = Arguments::parse();
    let options = bf16_burn::Options::default().mixed(!half).fp8(fp8);
    let options = shards
        .into_iter()
        .fold(options, |options, shards| options.deterministic(true).max_tensor_parallel(shards));
    let (workload, device) = (workloads::named(&name), options.install(backend_parity::gpu())?);
    if check {
        println!("{name}: {:.4?}", (workload.job)(Size::Small).errors(&device));
        return Ok(());
    }
    let job = (workload.job)(Size::Full);
    let mut steps = match captured {
        true => {
            workload.captured.context("it has no captured form: leave out --captured")?.0(&device)
        }
        false => job.start(&device),
    };
    steps.count = count.unwrap_or(steps.count);
    println!("{name}: {:.3?}", steps.time(&device));
    println!("a step has {} casts", steps.casts());
    println!("{}\n{}", bf16_burn::profile(&device, steps.step)?.1, bf16_burn::report());
    Ok(())
}
