//! The `bf16` program.

mod device;
mod doctor;
mod interrupt;
mod job;
mod keep;
mod memory;
mod outputs;
mod precompile;
mod sample;
mod train;
mod tune;

use std::io::Write;
use std::process::ExitCode;
use std::sync::Mutex;

use anyhow::anyhow;
use clap::Parser;

#[global_allocator]
static ALLOCATOR: memory::Allocator = memory::Allocator;

/// Half-precision training in Burn, on tensor-core kernels.
#[derive(Parser)]
#[command(name = "bf16", version)]
enum Command {
    /// Trains a small GPT on a text file.
    Train(train::Arguments),
    /// Tunes matrix products, and shows what became of each candidate.
    Tune(tune::Arguments),
    /// Compiles and tunes a `train` job, for a machine that has only the driver.
    Precompile(precompile::Arguments),
    /// Checks this machine, and gives the remedy for each problem.
    Doctor(doctor::Arguments),
}

fn main() -> ExitCode {
    // Stock Burn loads an optimizer onto its default device, which is CUDA even without a card.
    // SAFETY: there is no other thread yet.
    unsafe { std::env::set_var("BURN_DEVICE", "flex") };
    env_logger::Builder::from_env(
        env_logger::Env::default().default_filter_or("warn,wgpu_hal=error"),
    )
    .format_timestamp(None)
    .init();
    let command = Command::parse();
    let outcome = without_panics(|| match command {
        Command::Train(arguments) => train::run(arguments).map(drop),
        Command::Precompile(arguments) => precompile::run(arguments),
        Command::Tune(arguments) => tune::run(arguments),
        Command::Doctor(arguments) => doctor::run(arguments),
    });
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if error.is::<interrupt::Interrupted>() {
        writeln!(std::io::stderr(), "{error}").ok();
        return interrupt::EXIT_CODE.into();
    }
    // Whoever closed the pipe has read all that they wanted.
    if error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    writeln!(std::io::stderr(), "error: {}", explained(&format!("{error:#}"))).ok();
    ExitCode::FAILURE
}

/// CubeCL repeats a failure's cause for each tensor or candidate that it spoiled.
fn explained(message: &str) -> String {
    const SMALLER: &str = ": lower --batch, or choose a smaller job";
    /// Words of a cause, and the way out where its line has none.
    const CAUSES: [(&str, &str); 3] = [
        ("out of device memory", SMALLER),
        ("can't allocate", SMALLER),
        ("in no cache or bundle", ""),
    ];
    let explain = |line: &str| {
        let (_, way_out) = CAUSES.iter().find(|(words, _)| line.contains(words))?;
        Some(format!("{}{way_out}", line.trim()))
    };
    message.lines().find_map(explain).unwrap_or_else(|| message.into())
}

/// Burn's operations report errors by panicking. `RUST_BACKTRACE=full` lets them.
fn without_panics(
    run: impl FnOnce() -> anyhow::Result<()> + std::panic::UnwindSafe,
) -> anyhow::Result<()> {
    static LATEST: Mutex<String> = Mutex::new(String::new());
    if std::env::var("RUST_BACKTRACE").is_ok_and(|value| value == "full") {
        return run();
    }
    std::panic::set_hook(Box::new(|panic| {
        log::debug!("{panic}");
        if let Ok(mut latest) = LATEST.lock() {
            *latest = panic.payload_as_str().unwrap_or("an internal error").into();
        }
    }));
    std::panic::catch_unwind(run).unwrap_or_else(|_| {
        Err(anyhow!("{}", LATEST.lock().map_or(String::new(), |latest| latest.clone())))
    })
}

#[cfg(test)]
mod tests {
    use super::explained;

    #[test]
    fn a_repeated_cause_is_told_once_and_another_error_is_kept_whole() {
        let lacking = "the kernel is in no cache or bundle, and compiling it needs NVRTC";
        let repeated = |cause| format!("tuning failed\nCaused by:\n  {cause}\n").repeat(3);
        assert_eq!(explained(&repeated(lacking)), lacking);
        assert_eq!(
            explained(&repeated("can't allocate 9 bytes")),
            "can't allocate 9 bytes: lower --batch, or choose a smaller job"
        );
        assert_eq!(explained(&repeated("no such file")), repeated("no such file"));
    }
}
