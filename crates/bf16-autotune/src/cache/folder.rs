//! The cache's files: one for each entry, in a subfolder for each namespace.
//!
//! Processes share them with no lock. A file appears whole or not at all, and the last writer wins,
//! as any two values for one key are equally good. Nothing is synced: the checksum catches what a
//! power cut leaves.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use cubecl_common::hash::StableHasher;
use cubecl_environment::environment;
use serde::{Deserialize, Serialize};
use walkdir::{DirEntry, WalkDir};

use super::sealed::{self, Broken, Magic};
use crate::ledger::{count_damaged_entry, count_unstored_entry};

const MAGIC: &Magic = b"bf16ent1";

/// The size past which the entries that were used longest ago are deleted.
pub(crate) const MOST_BYTES: u64 = 1 << 30;

/// A compiled kernel, or a tuner's answer. CubeCL encodes the key and the value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) namespace: String,
    #[serde(with = "serde_bytes")]
    pub(crate) key: Vec<u8>,
    #[serde(with = "serde_bytes")]
    pub(crate) value: Vec<u8>,
}

pub(crate) struct Folder {
    pub(crate) path: PathBuf,
    most_bytes: u64,
}

impl Folder {
    /// That of CubeCL's active environment.
    pub(crate) fn active() -> Self {
        let path = environment::root().join(format!("{}.cache", environment::active()));
        Self { path, most_bytes: MOST_BYTES }
    }

    /// `None` if there is no such entry, or if it was damaged.
    pub(crate) fn get(&self, namespace: &str, key: &[u8]) -> Option<Vec<u8>> {
        let path = self.file(namespace, key);
        let entry = self.checked(&path)?;
        // In a cache that is only readable, nothing is evicted either.
        let file = File::options().write(true).open(path);
        file.and_then(|file| file.set_modified(SystemTime::now())).ok();
        Some(entry.value)
    }

    /// Stores `entry`, or counts that it could not.
    pub(crate) fn keep(&self, entry: &Entry) {
        if let Err(error) = self.put(entry) {
            count_unstored_entry(&self.path, &error);
        }
    }

    pub(crate) fn put(&self, entry: &Entry) -> io::Result<()> {
        /// What this process may write before it measures the folder again.
        static ALLOWANCE: AtomicU64 = AtomicU64::new(0);

        let subfolder = self.subfolder(&entry.namespace);
        if subfolder.is_file() {
            fs::remove_file(&subfolder)?;
        }
        fs::create_dir_all(subfolder)?;
        let size = sealed::write(&self.file(&entry.namespace, &entry.key), MAGIC, entry)?;
        let spend = |left: u64| left.checked_sub(size);
        if ALLOWANCE.fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend).is_err() {
            ALLOWANCE.store(self.most_bytes / 128, Ordering::Relaxed);
            self.trim();
        }
        Ok(())
    }

    pub(crate) fn remove(&self, namespace: &str, key: &[u8]) {
        // Another process may have been first.
        fs::remove_file(self.file(namespace, key)).ok();
    }

    /// The sound entries of `namespace`, or of all namespaces.
    pub(crate) fn entries(&self, namespace: Option<&str>) -> impl Iterator<Item = Entry> {
        let root = namespace.map_or_else(|| self.path.clone(), |name| self.subfolder(name));
        // The name of a file that is still being written starts with a dot.
        let finished =
            files(&root).filter(|file| !file.file_name().as_encoded_bytes().starts_with(b"."));
        finished.filter_map(|file| self.checked(file.path()))
    }

    /// Deletes a damaged file, so that it is made again.
    fn checked(&self, path: &Path) -> Option<Entry> {
        let why = match sealed::read::<Entry>(path, MAGIC, self.most_bytes) {
            Ok(entry) if self.file(&entry.namespace, &entry.key) == path => return Some(entry),
            Ok(_) => "it holds another entry".into(),
            Err(Broken::Unreadable(error))
                if [ErrorKind::NotFound, ErrorKind::NotADirectory].contains(&error.kind()) =>
            {
                return None;
            }
            Err(broken) => broken.to_string(),
        };
        count_damaged_entry(&format!("{}: {why}", path.display()));
        fs::remove_file(path).or_else(|_| fs::remove_dir_all(path)).ok();
        None
    }

    /// Leaves room for what a few processes write before they look again. What a killed process
    /// left unfinished ages out like any other file.
    fn trim(&self) {
        let described = files(&self.path).filter_map(|file| {
            let metadata = file.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), file.into_path()))
        });
        let mut newest_last: Vec<_> = described.collect();
        newest_last.sort();
        let mut total = 0;
        for (_, size, path) in newest_last.into_iter().rev() {
            total += size;
            if total > self.most_bytes / 8 * 7 {
                fs::remove_file(path).ok();
            }
        }
    }

    fn subfolder(&self, namespace: &str) -> PathBuf {
        self.path.join(name_for(namespace.as_bytes()))
    }

    fn file(&self, namespace: &str, key: &[u8]) -> PathBuf {
        self.subfolder(namespace).join(name_for(key))
    }
}

fn name_for(bytes: &[u8]) -> String {
    format!("{:032x}", StableHasher::hash_one(&bytes))
}

fn files(root: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    WalkDir::new(root).into_iter().flatten().filter(|entry| entry.file_type().is_file())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn entry(key: u8) -> Entry {
        Entry { namespace: "kernels".into(), key: vec![key], value: vec![key; 1000] }
    }

    #[test]
    fn no_flipped_bit_cut_or_swap_is_taken_for_an_entry() {
        let root = tempfile::tempdir().unwrap();
        let folder = Folder { path: root.path().into(), most_bytes: 20_000 };
        let [good, other] = [1, 2].map(|key| {
            folder.put(&entry(key)).unwrap();
            fs::read(folder.file("kernels", &[key])).unwrap()
        });
        assert_eq!(folder.get("kernels", &[1]), Some(entry(1).value));
        let flips = (0..good.len()).map(|at| {
            let mut bytes = good.clone();
            bytes[at] ^= 1 << (at % 8);
            bytes
        });
        let cuts = (0..good.len()).map(|len| good[..len].to_vec());
        let path = folder.file("kernels", &[1]);
        for bytes in flips.chain(cuts).chain([other]) {
            fs::write(&path, bytes).unwrap();
            assert!(folder.get("kernels", &[1]).is_none() && !path.exists());
        }
        assert_eq!(folder.entries(None).collect::<Vec<_>>(), [entry(2)]);
    }

    #[test]
    fn the_size_is_bounded_and_an_entry_in_use_stays() {
        let root = tempfile::tempdir().unwrap();
        let folder = Folder { path: root.path().into(), most_bytes: 20_000 };
        for key in 0..60 {
            folder.put(&entry(key)).unwrap();
            // File times are coarser than the clock.
            std::thread::sleep(Duration::from_millis(5));
            assert!(folder.get("kernels", &[0]).is_some(), "after {key}");
            let size: u64 = files(root.path()).map(|file| file.metadata().unwrap().len()).sum();
            assert!(size <= 20_000, "{size} after {key}");
        }
        assert!(folder.get("kernels", &[1]).is_none() && folder.get("kernels", &[59]).is_some());
    }
}
