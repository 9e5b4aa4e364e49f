//! Keeps the cost of Burn's fusion low around our kernels.

use burn::BurnConfig;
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
