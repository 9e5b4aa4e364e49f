use std::path::Path;
use std::process::{Child, Command, Stdio};

use cubecl::Device;
use cubecl::prelude::Client;
use tempfile::TempDir;

const ROLE: &str = "AUTOTUNE_TEST_ROLE";

/// In a child process, the part that it is to play.
pub fn role() -> Option<String> {
    let role = std::env::var(ROLE).ok()?;
    env_logger::Builder::new().parse_filters("warn,bf16=info").format_timestamp(None).init();
    bf16_autotune::install();
    Some(role)
}

pub fn client() -> Client {
    let device = Device::cuda(0).or_else(|_| Device::vulkan(Default::default()));
    device.expect("no CUDA or Vulkan device: run `cargo xtask test`, which sets one up").client()
}

/// A folder whose processes share a cache, and no other does.
pub struct Machine(TempDir);

impl Machine {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("cubecl.toml"), "[environment]\npath = \"local\"\n")
            .unwrap();
        Self(folder)
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    /// Starts the calling test again, in `role`.
    pub fn start(&self, role: &str) -> Child {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([
            std::thread::current().name().unwrap(),
            "--exact",
            "--include-ignored",
            "--nocapture",
        ]);
        command.env(ROLE, role).current_dir(self.folder());
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    /// Runs the calling test again, in `role`, and returns its log.
    #[track_caller]
    pub fn run(&self, role: &str) -> String {
        log_of(self.start(role))
    }
}

#[track_caller]
pub fn log_of(child: Child) -> String {
    let output = child.wait_with_output().unwrap();
    let [printed, log] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}\n{log}");
    log
}

/// The message of the panic that `call` must end in.
pub fn panic_of(call: impl FnOnce()) -> String {
    let panic = std::panic::catch_unwind(std::panic::AssertUnwindSafe(call)).unwrap_err();
    *panic.downcast::<String>().unwrap()
}
