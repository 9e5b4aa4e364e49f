//! The cache of compiled kernels and tuning results, which any number of processes may share.
//!
//! It replaces CubeCL's database, which is damaged when one of them is killed.

mod folder;
mod private_database;
pub(crate) mod sealed;

use std::path::PathBuf;
use std::sync::{LazyLock, Once};

use cubecl::CubeKernel;
use cubecl::bytes::Bytes;
use cubecl::config::{CubeClRuntimeConfig, RuntimeConfig};
use cubecl::server::ServerUtilities;
use cubecl_environment::environment;
use cubecl_environment::persistence::{Insertion, Origin, Storage};
use cubecl_runtime::cache_provider::{CacheProvider, set_cache_provider};

pub(crate) use self::folder::{Entry, Folder, MOST_BYTES};

/// The folder of the cache. It may be deleted at any time.
pub fn cache_folder() -> PathBuf {
    // Loading the configuration selects it.
    CubeClRuntimeConfig::get();
    Folder::active().path
}

pub(crate) fn install() {
    static TOLD: Once = Once::new();
    let folder = cache_folder();
    let database = environment::root().join(environment::file_name(&environment::active()));
    if database.exists() && !folder.exists() {
        TOLD.call_once(|| {
            log::warn!(
                "autotune: the cache is now in {}, and is made again. We no longer use {}",
                folder.display(),
                database.display()
            )
        });
    }
    private_database::select();
    set_cache_provider(&Provider);
}

/// What tells this program's kernels from those of any other build. A kernel's key names its type
/// and its arguments, but not its code.
fn build() -> &'static [u8] {
    static BUILD: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let checksum = || {
            let program = std::env::current_exe().and_then(std::fs::read);
            // Failing that, this process shares kernels with no other.
            let program =
                program.unwrap_or_else(|_| format!("{:?}", std::time::SystemTime::now()).into());
            crc32fast::hash(&program).to_le_bytes().into()
        };
        buildid::build_id().map_or_else(checksum, Vec::from)
    });
    &BUILD
}

struct Provider;

impl CacheProvider for Provider {
    fn open(&self, namespace: &str) -> Box<dyn Storage> {
        // CubeCL's keys hold the linker's build id, and are the same for all programs without one.
        let is_ambiguous = namespace.starts_with("cuda") && buildid::build_id().is_none();
        let build = if is_ambiguous { format!("/{:02x?}", build()) } else { String::new() };
        Box::new(Files { namespace: format!("{namespace}{build}") })
    }

    fn rejected(&self, reason: &str) {
        crate::ledger::count_damaged_entry(reason);
    }

    fn around_launch(
        &self,
        device: &ServerUtilities,
        kernel: &dyn CubeKernel,
    ) -> Option<Box<dyn FnOnce()>> {
        (device.name != "cuda").then(|| private_database::supply(device, kernel)).flatten()
    }
}

/// One namespace of whichever environment is active.
#[derive(Debug)]
struct Files {
    namespace: String,
}

impl Storage for Files {
    fn get(&self, key: &[u8]) -> Option<Bytes> {
        Folder::active().get(&self.namespace, key).map(Bytes::from_bytes_vec)
    }

    fn insert(&self, key: &[u8], value: Bytes, origin: Origin) -> Insertion {
        self.replace(key, value, origin)
    }

    /// A failure is counted and told once, where CubeCL would warn for every entry.
    fn replace(&self, key: &[u8], value: Bytes, _: Origin) -> Insertion {
        let namespace = self.namespace.clone();
        Folder::active().keep(&Entry { namespace, key: key.into(), value: value.to_vec() });
        Insertion::Stored
    }

    fn scan(&self, visit: &mut dyn FnMut(&[u8], &[u8])) {
        let folder = Folder::active();
        folder.entries(Some(&self.namespace)).for_each(|entry| visit(&entry.key, &entry.value));
    }

    fn purge(&self) {
        self.scan(&mut |key, _| self.purge_key(key));
    }

    fn purge_key(&self, key: &[u8]) {
        Folder::active().remove(&self.namespace, key);
    }

    fn describe(&self) -> String {
        Folder::active().path.display().to_string()
    }
}
