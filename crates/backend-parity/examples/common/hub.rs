//! A model's files, from a folder or from the hub.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hf_hub::Cache;
use hf_hub::api::sync::{ApiBuilder, ApiError};

pub fn fetch(model: &str, file: &str) -> Result<PathBuf> {
    if Path::new(model).is_dir() {
        let path = Path::new(model).join(file);
        ensure!(
            path.is_file(),
            "{model} has no {file}: name a folder that holds the model's files, as the hub does"
        );
        return Ok(path);
    }
    download(model, file).with_context(|| {
        format!("cannot fetch {file} of {model} (check the name, or give a folder)")
    })
}

fn download(model: &str, file: &str) -> Result<PathBuf> {
    let repository = ApiBuilder::from_env().build()?.model(model.into());
    match repository.get(file) {
        // A mirror may leave out the headers by which hf-hub files its cache.
        Err(ApiError::MissingHeader(_)) => {
            let folder = Cache::from_env().path().with_file_name("mirrored");
            keep(&repository.url(file), &folder.join(model.replace('/', "--")), file)
        }
        path => Ok(path?),
    }
}

/// Downloads `url` as `file` in `folder`, unless it is there.
pub fn keep(url: &str, folder: &Path, file: &str) -> Result<PathBuf> {
    let path = folder.join(file);
    if !path.exists() {
        eprintln!("The hub gives no version for {file}. Keeping it in {}", folder.display());
        std::fs::create_dir_all(folder)?;
        let mut partial = tempfile::NamedTempFile::new_in(folder)?;
        std::io::copy(&mut ureq::get(url).call()?.into_reader(), &mut partial)?;
        partial.persist(&path)?;
    }
    Ok(path)
}
