//! The project's chores. Run `cargo xtask --help`.

mod chart;
mod checks;
mod dist;
mod floors;
mod outside;
mod shell;
mod tools;
mod upstream;
mod vendor;
mod windows;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Installs the test tools into .tools, then runs the tests.
    Test {
        /// Passed to the test binaries, such as a name to filter by.
        #[arg(last = true)]
        arguments: Vec<String>,
    },
    /// Runs rustfmt, clippy, ruff and mypy, and checks vendor/.
    Lint,
    /// Runs the tests, then the checks that are too slow for CI; or only those named.
    Full { checks: Vec<checks::SlowCheck> },
    /// Packs the `bf16` program and the manual into dist/.
    Dist,
    /// Draws docs/chart.svg from the gates' lines in docs/gates.jsonl.
    Chart,
    /// Raises the gates' floors to what the lines in docs/gates.jsonl support.
    Floors,
    /// Rebuilds vendor/ from the published crates and patches/.
    Vendor {
        /// Only fail if vendor/ differs.
        #[arg(long)]
        check: bool,
        /// First rewrite this patch file so that it includes the edits made in vendor/.
        #[arg(long, value_name = "PATCH", conflicts_with = "check")]
        save: Option<std::path::PathBuf>,
    },
    /// Prints shell commands that point at the test tools, installing them first.
    Env,
}

fn main() -> std::process::ExitCode {
    let done = match Task::parse() {
        Task::Test { arguments } => checks::test(&arguments),
        Task::Lint => checks::lint(),
        Task::Full { checks } => checks::full(&checks),
        Task::Dist => dist::build().map(|archive| println!("{}", archive.display())),
        Task::Chart => chart::draw(),
        Task::Floors => floors::raise(),
        Task::Vendor { save: Some(patch), .. } => vendor::save(&patch),
        Task::Vendor { check: true, .. } => vendor::check(),
        Task::Vendor { .. } => vendor::rebuild(),
        Task::Env => tools::Tools::install().map(|tools| tools.print_environment()),
    };
    if let Err(error) = &done {
        eprintln!("error: {error:#}");
    }
    u8::from(done.is_err()).into()
}
