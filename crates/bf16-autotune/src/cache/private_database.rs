//! Caches the kernels of Vulkan, and of any other runtime that opens CubeCL's database itself.
//!
//! Each process gets a temporary database of its own. Before a kernel's first launch we put there
//! what our files hold for it. Afterwards we take out what the runtime has stored.

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::LazyLock;

use cubecl::CubeKernel;
use cubecl::prelude::KernelId;
use cubecl::server::ServerUtilities;
use cubecl_environment::environment;
use cubecl_environment::persistence::{Database, Origin};
use cubecl_environment::records::{self, RecordLevel, RecordsConfig};

use super::{Entry, Folder};
use crate::ledger::count_unstored_entry;

/// How the namespaces of those runtimes' kernels start.
const RUNTIMES: [&str; 3] = ["vulkan", "metal", "hip"];

/// A name that no other process has. It has no folder of its own, as each connection to the database
/// needs its folder to exist.
static PATH: LazyLock<PathBuf> = LazyLock::new(|| {
    let unique = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ());
    std::env::temp_dir().join(format!("bf16-burn-{unique:016x}.db"))
});

/// Makes it CubeCL's database. CubeCL's records would be lost with it, so they are turned off.
pub(super) fn select() {
    if environment::path() != *PATH {
        records::configure(RecordsConfig { level: RecordLevel::Off, ..Default::default() });
        environment::load(&*PATH);
        open();
    }
}

/// Open files outlive their names, so even a process that is killed leaves nothing behind.
fn open() -> Option<Database> {
    let database = Database::open_active();
    for extension in ["db", "db-wal", "db-tshm"] {
        std::fs::remove_file(PATH.with_extension(extension)).ok();
    }
    database
}

/// At the first launch of `kernel`, supplies it from our files, and returns what to do after.
pub(super) fn supply(
    device: &ServerUtilities,
    kernel: &dyn CubeKernel,
) -> Option<Box<dyn FnOnce()>> {
    // Each device has a thread of its own, and forgets its kernels with the environment.
    thread_local!(static SEEN: RefCell<HashSet<(u32, KernelId)>> = RefCell::default());

    let id = kernel.id();
    if SEEN.with_borrow(|seen| seen.contains(&(environment::generation(), id.clone()))) {
        return None;
    }
    // The program may have chosen another environment since.
    select();
    SEEN.with_borrow_mut(|seen| seen.insert((environment::generation(), id.clone())));

    let Some(database) = open() else {
        let error = std::io::Error::other("its temporary database does not open: check TMPDIR");
        count_unstored_entry(&Folder::active().path, &error);
        return None;
    };
    let namespace = format!("kernels/{}/{:016x}", device.name, device.properties_hash);
    let key = [super::build(), &id.stable_hash().to_le_bytes()].concat();
    let supplied = Folder::active().get(&namespace, &key);
    let supplied: Vec<Entry> =
        supplied.and_then(|rows| ciborium::from_reader(&rows[..]).ok()).unwrap_or_default();
    for row in &supplied {
        database.replace(&row.namespace, &row.key, &row.value, Origin::Imported);
    }

    Some(Box::new(move || {
        let (rows, mut value) = (take_kernels(&database), Vec::new());
        let is_new = !rows.is_empty() && rows != supplied;
        if is_new && ciborium::into_writer(&rows, &mut value).is_ok() {
            Folder::active().keep(&Entry { namespace, key, value });
        }
    }))
}

/// Another device's rows may be among them. Each has its own key, so that costs only time.
fn take_kernels(database: &Database) -> Vec<Entry> {
    let mut rows = Vec::new();
    for namespace in database.summary().into_iter().map(|summary| summary.namespace) {
        if RUNTIMES.iter().any(|runtime| namespace.starts_with(runtime)) {
            database.scan(&namespace, &mut |key, value| {
                let namespace = namespace.clone();
                rows.push(Entry { namespace, key: key.into(), value: value.into() });
            });
            database.purge(&namespace);
        }
    }
    rows
}
