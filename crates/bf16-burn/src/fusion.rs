//! What we ask of Burn's fusion: a low cost around our kernels, and word of its failures.

use burn::BurnConfig;
use burn::backend::ExecutionError;
use burn_cubecl::CubeBackend;
use cubecl::config::RuntimeConfig;

/// It changes nothing once fusion has started.
pub(crate) fn configure() {
    keep_plans_short();
    // That fuser serves softmax and the norms, which we replace, and costs every op microseconds.
    burn_cubecl::fusion::remove("ReduceBroadcasted").ok();
}

/// With several blocks, fusion's plans span our operations, seldom recur, and each new one costs
/// milliseconds. A `burn.toml` that sets another number, and a configuration in use, both stand.
fn keep_plans_short() {
    let blocks = |config: &BurnConfig| config.fusion().beam_search.max_blocks;
    let config = BurnConfig::from_current_dir().override_from_env();
    if blocks(&config) == blocks(&BurnConfig::default()) {
        // Its fields are private.
        let mut fields = serde_json::to_value(config).expect("a configuration is plain data");
        fields["fusion"]["beam_search"]["max_blocks"] = 1.into();
        BurnConfig::try_set(serde_json::from_value(fields).expect("only a number changed"));
    }
}

/// The first operation that has failed on fusion's thread for `device` since the last call.
pub(crate) fn take_failure(device: &cubecl::Device) -> Option<ExecutionError> {
    burn_fusion::stream::ever_failed().then_some(())?;
    burn_fusion::get_client::<CubeBackend>(device).sync(burn_fusion::stream::take_failure)
}
