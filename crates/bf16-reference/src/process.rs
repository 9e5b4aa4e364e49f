//! Runs a test again in processes of its own, for state that a process has only one of.

use std::path::Path;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

const ROLE: &str = "BF16_TEST_ROLE";

/// In a child process, the part that it is to play.
pub fn role() -> Option<String> {
    std::env::var(ROLE).ok()
}

/// Whether `BF16_VULKAN` asks the tests to pass over CUDA. Hiding the card instead can crash
/// NVIDIA's Vulkan driver.
pub fn wants_vulkan() -> bool {
    std::env::var_os("BF16_VULKAN").is_some()
}

/// The calling test, to be run in `role`.
pub fn again(role: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let test = std::thread::current().name().expect("a test's thread").to_owned();
    command.args([&test, "--exact", "--include-ignored", "--nocapture"]).env(ROLE, role);
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// A folder whose processes share a cache, and no other does.
pub struct Machine(TempDir);

impl Machine {
    pub fn cold() -> Self {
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
        again(role).current_dir(self.folder()).spawn().unwrap()
    }

    /// Runs the calling test again, in `role`, and returns its log.
    #[track_caller]
    pub fn run(&self, role: &str) -> String {
        log_of(self.start(role))
    }
}

/// What `child` wrote to its standard error. Its test must pass.
#[track_caller]
pub fn log_of(child: Child) -> String {
    let output = child.wait_with_output().unwrap();
    let [printed, log] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}\n{log}");
    log
}

/// The message of the panic that `call` must end in.
pub fn panic_of<T>(call: impl FnOnce() -> T) -> String {
    let panic =
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(call)).err().expect("a panic");
    panic
        .downcast::<String>()
        .map_or_else(|other| other.downcast_ref::<&str>().unwrap().to_string(), |text| *text)
}
