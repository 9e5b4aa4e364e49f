//! CubeCL's cache on disk: what earlier runs decided.

use cubecl::config::{CubeClRuntimeConfig, RuntimeConfig};
use cubecl::tune::PersistentCacheValue;
use cubecl_environment::environment::{namespaces, path};
use cubecl_environment::persistence::{
    Access, CacheOption, Database, Namespace, Store, StoreOptions,
};
use serde::{Deserialize, Serialize};

use crate::Tuning;

/// Stands for a stored key of any tuner, whose fields it ignores.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct AnyKey {}

/// Every answer in CubeCL's autotune cache.
pub fn stored() -> Vec<Tuning> {
    // Loading the configuration selects the cache.
    CubeClRuntimeConfig::get();
    let mut tunings = Vec::new();
    for namespace in namespaces().into_iter().map(|summary| summary.namespace) {
        let parts: Vec<_> = namespace.split('/').collect();
        let ["autotune", _version, device @ .., tuner] = &parts[..] else { continue };
        let options = StoreOptions::new()
            .storage(Namespace::from(namespace.clone()))
            .cache(CacheOption::Lazy);
        Store::<AnyKey, PersistentCacheValue>::new(options).scan(|_, answer| {
            tunings.push(Tuning {
                tuner: tuner.to_string(),
                device: device.join("/"),
                trials: Tuning::trials_of(&answer.results, Some(answer.fastest_index)),
                problem: answer.problem,
                cached: true,
            });
        });
    }
    tunings
}

/// CubeCL never repairs a damaged cache, so every later process would tune and compile again.
pub(crate) fn set_aside_if_damaged() {
    CubeClRuntimeConfig::get();
    let path = path();
    if !path.exists() {
        return;
    }
    let open = || Database::open_at(&path, Access::ReadWrite).map(drop);
    let Err(error) = std::panic::catch_unwind(open).unwrap_or_else(|_| Err("a panic".into()))
    else {
        return;
    };
    // A cache that another process holds, or that we may not write, is not damaged.
    if ["busy", "lock", "permission", "read-only"]
        .iter()
        .any(|word| error.to_lowercase().contains(word))
    {
        return;
    }
    let aside = path.with_extension("damaged");
    if std::fs::rename(&path, &aside).is_ok() {
        log::warn!(
            "autotune: the cache is damaged ({error}); moved it to {}, and tuning again",
            aside.display()
        );
        for suffix in ["-wal", "-shm", "-tshm"] {
            // Most of these logs do not exist.
            std::fs::remove_file(format!("{}{suffix}", path.display())).ok();
        }
    }
}
