//! Replacing a file, so that a crash or a full disk leaves the old one whole.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// Writes `parts` beside `path`, and renames the result over it.
pub fn replace(path: &Path, parts: &[&[u8]]) -> Result<()> {
    let write = || {
        let (target, folder, prefix) = place(path)?;
        // Not tempfile's own way, which would hide the file from the user's group.
        let mut partial = tempfile::Builder::new()
            .prefix(&prefix)
            .make_in(&folder, |path| File::create_new(path))?;
        parts.iter().try_for_each(|part| partial.as_file_mut().write_all(part))?;
        partial.as_file().sync_all()?;
        partial.persist(target).map_err(|error| error.error)?;
        File::open(folder)?.sync_all()
    };
    write().with_context(|| {
        format!(
            "cannot write {} (it is as it was: free some space, or name another file)",
            path.display()
        )
    })
}

/// Fails now if [`replace`] has no folder to write in, and clears what a killed process left there.
pub fn prepare(path: &Path) -> Result<()> {
    let way_out =
        || format!("cannot write {} (name a file in a folder that exists)", path.display());
    let (target, folder, prefix) = place(path).with_context(way_out)?;
    ensure!(target.is_file() || !target.exists(), way_out());
    tempfile::tempfile_in(&folder).with_context(way_out)?;
    for entry in std::fs::read_dir(folder)?.flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(prefix.as_encoded_bytes()) {
            std::fs::remove_file(entry.path())?;
        }
    }
    Ok(())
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

/// The file, its folder, and how the names of its unfinished versions start.
fn place(path: &Path) -> std::io::Result<(PathBuf, PathBuf, OsString)> {
    let target = resolved(path)?;
    let mut prefix = OsString::from(".");
    prefix.extend([target.file_name().unwrap_or_default(), ".bf16-partial-".as_ref()]);
    let folder = target.parent().unwrap_or(&target).to_owned();
    Ok((target, folder, prefix))
}
