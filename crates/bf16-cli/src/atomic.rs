//! Replacing a file, so that a crash, a full disk or a second run leaves the old one whole.

use std::ffi::OsString;
use std::fs::{File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use same_file::Handle;

const PARTIAL: &str = ".bf16-partial-";

/// Writes `parts` beside `path`, and renames the result over it. The file keeps its permissions.
pub fn replace(path: &Path, parts: &[&[u8]]) -> Result<()> {
    let write = || {
        let target = resolved(path)?;
        let mut partial = partial_beside(&target)?;
        if let Ok(old) = target.metadata() {
            // Some file systems have no permissions to set.
            partial.as_file().set_permissions(old.permissions()).ok();
        }
        parts.iter().try_for_each(|part| partial.as_file_mut().write_all(part))?;
        partial.as_file().sync_all()?;
        partial.persist(&target).map_err(|error| error.error)?;
        // It hastens the rename to the disk. Windows, and some mounts, cannot sync a folder.
        File::open(folder_of(&target)).and_then(|folder| folder.sync_all()).ok();
        Ok(())
    };
    write().map_err(|error: std::io::Error| {
        let way_out = match error.kind() {
            ErrorKind::NotFound => "its folder is gone: make it again",
            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
                "it is as it was: make its folder writable"
            }
            _ => "it is as it was: free some space",
        };
        let message = format!("cannot write {} ({way_out}, or name another file)", path.display());
        anyhow::Error::new(error).context(message)
    })
}

fn partial_beside(target: &Path) -> std::io::Result<tempfile::NamedTempFile> {
    // Not tempfile's own way, which would hide the file from the user's group.
    tempfile::Builder::new()
        .prefix(&hidden_name(target, PARTIAL))
        .make_in(folder_of(target), |path| File::create_new(path))
}

/// While it lives, no other `bf16` writes the file. The lock is on a hidden file beside it, as the
/// file itself is replaced.
pub struct Claim {
    path: PathBuf,
    _lock: Handle,
}

impl Claim {
    /// Fails now if `path` cannot be written, and clears what a killed process left beside it.
    pub fn new(path: &Path) -> Result<Self> {
        let name = path.display();
        let ends_as_a_folder = path.to_string_lossy().ends_with(std::path::is_separator);
        ensure!(!path.is_dir() && !ends_as_a_folder, "{name} is a folder: name a file in it");
        ensure!(path.is_file() || !path.exists(), "{name} is not a regular file: name one that is");
        let way_out = |error: std::io::Error| {
            let folder = match error.kind() {
                ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => "that you may write",
                _ => "that exists",
            };
            let message = format!("cannot write {name} (name a file in a folder {folder})");
            anyhow::Error::new(error).context(message)
        };
        let target = resolved(path).map_err(way_out)?;
        let lock_path = target.with_file_name(hidden_name(&target, ".bf16-lock"));
        let claim = loop {
            let file = File::options().create(true).append(true).read(true).open(&lock_path);
            let file = file.map_err(way_out)?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => {
                    bail!("another bf16 is writing {name}: wait for it, or name another file")
                }
                Err(error) => log::warn!("cannot lock {name} ({error}): let no other run write it"),
                Ok(()) => {}
            }
            // The last holder may have deleted the lock since it was opened.
            let lock = Handle::from_file(file)?;
            if Handle::from_path(&lock_path).is_ok_and(|named| named == lock) {
                break Self { path: lock_path, _lock: lock };
            }
        };
        partial_beside(&target)
            .with_context(|| format!("cannot write {name} (try a shorter name)"))?;
        let unfinished = hidden_name(&target, PARTIAL);
        for entry in std::fs::read_dir(folder_of(&target))?.flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(unfinished.as_encoded_bytes()) {
                let path = entry.path();
                std::fs::remove_file(&path).with_context(|| format!("cannot delete {path:?}"))?;
            }
        }
        Ok(claim)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // Its folder may be gone.
        std::fs::remove_file(&self.path).ok();
    }
}

/// The file that `path` leads to, whether or not it exists yet.
pub fn resolved(path: &Path) -> std::io::Result<PathBuf> {
    path.canonicalize().or_else(|error| {
        let is_absent = error.kind() == std::io::ErrorKind::NotFound;
        let absolute = std::path::absolute(path)?;
        let (folder, name) = absolute.parent().zip(absolute.file_name()).ok_or(error)?;
        let folder = folder.canonicalize()?;
        // A link to a file that is yet to be written. A loop of links is another error.
        match std::fs::read_link(&absolute) {
            Ok(target) if is_absent => resolved(&folder.join(target)),
            _ => Ok(folder.join(name)),
        }
    })
}

fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}

fn hidden_name(file: &Path, ending: &str) -> OsString {
    [".".as_ref(), file.file_name().unwrap_or_default(), ending.as_ref()].into_iter().collect()
}
