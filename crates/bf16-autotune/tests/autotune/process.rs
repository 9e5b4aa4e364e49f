pub use bf16_reference::process::{Machine, log_of, panic_of};
use cubecl::Device;
use cubecl::prelude::Client;

/// In a child process, sets the log up and returns the part that it is to play.
pub fn role() -> Option<String> {
    let role = bf16_reference::process::role()?;
    env_logger::Builder::new().parse_filters("warn,bf16=info").format_timestamp(None).init();
    bf16_autotune::install();
    Some(role)
}

pub fn client() -> Client {
    let device = Device::cuda(0).or_else(|_| Device::vulkan(Default::default()));
    device.expect("no CUDA or Vulkan device: run `cargo xtask test`, which sets one up").client()
}
