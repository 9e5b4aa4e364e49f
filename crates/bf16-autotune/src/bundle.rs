//! Compiled kernels and tuning results in one file, for a machine that has only the driver.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use cubecl::prelude::Client;
use serde::{Deserialize, Serialize};

use crate::cache::sealed::{self, Magic};
use crate::cache::{Entry, Folder, MOST_BYTES};
use crate::toolkit::{self, Version};

const MAGIC: &Magic = b"bf16bnd1";

#[derive(Serialize, Deserialize)]
struct Bundle {
    kernels: String,
    card: String,
    /// The major version of the NVRTC that compiled it.
    cuda: Option<i32>,
    entries: Vec<Entry>,
}

/// What a bundle must have been made with.
fn kernels() -> String {
    format!("bf16-burn {} with kernels {}", env!("CARGO_PKG_VERSION"), bf16_kernels::REVISION)
}

fn card(client: &Client) -> String {
    let identity = &client.properties().identity;
    format!("{} ({})", identity.name, identity.fingerprint)
}

/// Writes everything in the cache to `path`, as a bundle for the card of `client`.
pub fn save(client: &Client, path: &Path) -> Result<(), String> {
    let (folder, name) = (Folder::active(), path.display());
    if crate::summary().unstored_entries > 0 {
        let cache = folder.path.display();
        return Err(format!(
            "cannot write the bundle {name}: the cache lacks some of this job. Make {cache} writable"
        ));
    }
    if !may_be_replaced(path) {
        return Err(format!(
            "cannot write the bundle {name}: it is another file. Choose another path"
        ));
    }
    let nvrtc = toolkit::nvrtc(None).ok().filter(|_| client.name() == "cuda");
    let bundle = Bundle {
        kernels: kernels(),
        card: card(client),
        cuda: nvrtc.map(|Version(major, _)| major),
        entries: folder.entries(None).collect(),
    };
    let written = path.parent().map_or(Ok(()), std::fs::create_dir_all);
    let written = written.and_then(|()| sealed::write(path, MAGIC, &bundle)).map(drop);
    written.map_err(|error| format!("cannot write the bundle {name}: {error}. Choose another path"))
}

/// Whether nothing would be lost: the file is absent, empty, or a bundle of any release.
fn may_be_replaced(path: &Path) -> bool {
    let read = |most| {
        let mut bytes = Vec::new();
        File::open(path).and_then(|file| file.take(most).read_to_end(&mut bytes)).ok();
        bytes
    };
    // Bundles were once databases, which name their maker.
    let is_ours = || read(MOST_BYTES).windows(9).any(|word| word == b"bf16-burn");
    let start = read(7);
    start.is_empty() || MAGIC.starts_with(&start) || (start == b"SQLite " && is_ours())
}

/// Adds the bundle at `path` to the cache, if it is whole and was made for this card and these
/// kernels. One that is refused changes nothing.
pub fn load(client: &Client, path: &Path) -> Result<(), String> {
    let refused = |why: String| {
        format!(
            "cannot use the bundle {}: {why}. Make it again with `bf16 precompile` or `save_bundle`",
            path.display()
        )
    };
    let bundle: Bundle =
        sealed::read(path, MAGIC, 2 * MOST_BYTES).map_err(|why| refused(why.to_string()))?;
    let driver = toolkit::driver(client.service_id().device.index_id.into()).ok();
    bundle.check(&card(client), driver).map_err(refused)?;
    let folder = Folder::active();
    bundle.entries.iter().try_for_each(|entry| folder.put(entry)).map_err(|error| {
        format!(
            "cannot store the entries of {} in {} ({error}): make that folder writable",
            path.display(),
            folder.path.display()
        )
    })
}

impl Bundle {
    fn check(&self, card: &str, driver: Option<Version>) -> Result<(), String> {
        if self.kernels != kernels() {
            return Err(format!("it is for {:?}, and this is {}", self.kernels, kernels()));
        }
        if self.card != card {
            return Err(format!("it is for {:?}, and this card is {card}", self.card));
        }
        match self.cuda.zip(driver) {
            Some((major, driver)) if driver.0 < major => {
                Err(format!("it needs a driver for CUDA {major}, and this one serves {driver}"))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_version_card_or_an_older_driver_is_refused() {
        let refusal = |kernels: &str, card, driver| {
            let (kernels, entries) = (kernels.into(), Vec::new());
            let bundle = Bundle { kernels, card: "H100".into(), cuda: Some(13), entries };
            bundle.check(card, Some(Version(driver, 8))).err().unwrap_or_default()
        };
        assert_eq!(refusal(&kernels(), "H100", 13), "");
        assert!(
            refusal("bf16-burn 0.0.1", "H100", 13).starts_with(r#"it is for "bf16-burn 0.0.1""#)
        );
        assert!(refusal(&kernels(), "A100", 13).ends_with("this card is A100"));
        assert!(refusal(&kernels(), "H100", 12).ends_with("CUDA 13, and this one serves 12.8"));
    }
}
