//! Files that prove that they are whole: a magic word, CBOR, and a CRC-32 of both.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Names the kind of file and the version of its format.
pub(crate) type Magic = [u8; 8];

/// Why a file could not be opened.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Broken {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error("it is not in this release's format")]
    Foreign,
    #[error("it is over {0} MiB")]
    TooLarge(u64),
    #[error("its checksum is wrong")]
    Damaged,
}

/// Writes beside `path` and renames, so that no reader sees a part. Returns the file's size.
pub(crate) fn write(path: &Path, magic: &Magic, value: &impl Serialize) -> io::Result<u64> {
    let mut bytes = magic.to_vec();
    ciborium::into_writer(value, &mut bytes).map_err(io::Error::other)?;
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    // Not tempfile's own way, which would hide the file from the user's group.
    let folder = path.parent().unwrap_or(path);
    let mut partial = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    partial.as_file_mut().write_all(&bytes)?;
    partial.persist(path)?;
    Ok(bytes.len() as u64)
}

/// Reads no more than the start of a file that has another `magic`, or over `most_bytes`.
pub(crate) fn read<T: DeserializeOwned>(
    path: &Path,
    magic: &Magic,
    most_bytes: u64,
) -> Result<T, Broken> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    Read::by_ref(&mut file).take(magic.len() as u64).read_to_end(&mut bytes)?;
    if bytes != magic {
        return Err(Broken::Foreign);
    }
    if file.metadata()?.len() > most_bytes {
        return Err(Broken::TooLarge(most_bytes >> 20));
    }
    file.take(most_bytes).read_to_end(&mut bytes)?;
    let (body, checksum) = bytes.split_last_chunk().ok_or(Broken::Damaged)?;
    let whole =
        body.get(magic.len()..).filter(|_| crc32fast::hash(body).to_le_bytes() == *checksum);
    ciborium::from_reader(whole.ok_or(Broken::Damaged)?).map_err(|_| Broken::Foreign)
}
