use bf16_reference::process::wants_vulkan;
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

pub fn has_cuda() -> bool {
    !wants_vulkan() && bf16_autotune::toolkit::driver(0).is_ok()
}

pub fn client() -> Client {
    let cuda = has_cuda().then(|| Device::cuda(0).unwrap());
    let device = cuda.map_or_else(|| Device::vulkan(Default::default()), Ok);
    device.expect("no CUDA or Vulkan device: run `cargo xtask test`, which sets one up").client()
}
