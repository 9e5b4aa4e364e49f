//! What the tuners of earlier runs decided.

use cubecl::config::{CubeClRuntimeConfig, RuntimeConfig};
use cubecl::tune::PersistentCacheValue;

use crate::Tuning;
use crate::cache::{Entry, Folder};

/// Every tuner's answers in the cache.
pub fn stored() -> Vec<Tuning> {
    // Loading the configuration selects the cache.
    CubeClRuntimeConfig::get();
    let mut tunings: Vec<_> = Folder::active().entries(None).filter_map(tuning_in).collect();
    tunings
        .sort_by(|a, b| (&a.tuner, &a.device, &a.problem).cmp(&(&b.tuner, &b.device, &b.problem)));
    tunings
}

fn tuning_in(entry: Entry) -> Option<Tuning> {
    let parts: Vec<_> = entry.namespace.split('/').collect();
    let ["autotune", _version, device @ .., tuner] = &parts[..] else { return None };
    let answer: PersistentCacheValue = ciborium::from_reader(&entry.value[..]).ok()?;
    Some(Tuning {
        tuner: tuner.to_string(),
        device: device.join("/"),
        trials: Tuning::trials_of(&answer.results, Some(answer.fastest_index)),
        problem: answer.problem,
        cached: true,
    })
}
