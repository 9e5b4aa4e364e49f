//! Compiled kernels and tuning results in one file, for a machine that has only the driver.

use std::path::Path;

use cubecl::prelude::Client;
use cubecl_environment::bundle::{EnvironmentInfo, ExportOptions, SqliteBundle, export, import};

use crate::toolkit::{self, Version};

const NAME: &str = "bf16-burn";

/// What a bundle must have been made with.
fn kernels() -> String {
    format!("{NAME} {} with kernels {}", env!("CARGO_PKG_VERSION"), bf16_kernels::REVISION)
}

fn card(client: &Client) -> String {
    let identity = &client.properties().identity;
    format!("{} ({})", identity.name, identity.fingerprint)
}

/// Writes everything in CubeCL's cache to `path`, as a bundle for the card of `client`.
pub fn save(client: &Client, path: &Path) -> Result<(), String> {
    let nvrtc = toolkit::nvrtc(None).ok().filter(|_| client.name() == "cuda");
    let compiler = nvrtc.map(|Version(major, _)| major.to_string());
    let environment = EnvironmentInfo {
        label: kernels(),
        devices: [card(client)].into_iter().chain(compiler).collect(),
        ..Default::default()
    };
    let options =
        ExportOptions { name: NAME.into(), environments: vec![environment], ..Default::default() };
    export(&[cubecl_environment::environment::path()], path, &options).map(drop).map_err(|error| {
        format!("cannot write the bundle {}: {error}. Choose another path", path.display())
    })
}

/// Adds the bundle at `path` to CubeCL's cache, if it was made for this card and these kernels.
pub fn load(client: &Client, path: &Path) -> Result<(), String> {
    let refused = |why: String| {
        format!(
            "cannot use the bundle {}: {why}. Make it again with `bf16 precompile` or `save_bundle`",
            path.display()
        )
    };
    std::fs::File::open(path).map_err(|error| refused(error.to_string()))?;
    let bundle = SqliteBundle::open(path).map_err(|error| refused(error.to_string()))?;
    let driver = toolkit::driver(client.service_id().device.index_id.into()).ok();
    let made_for = bundle.manifest().environments.first().cloned().unwrap_or_default();
    check(&made_for, &card(client), driver).map_err(refused)?;
    match import(&bundle).failed {
        0 => Ok(()),
        failed => Err(format!(
            "cannot store {failed} entries of {} in {}: make that folder writable",
            path.display(),
            cubecl_environment::environment::root().display()
        )),
    }
}

fn check(made_for: &EnvironmentInfo, card: &str, driver: Option<Version>) -> Result<(), String> {
    let EnvironmentInfo { label, devices, .. } = made_for;
    let compiler = devices.get(1).and_then(|major| major.parse::<i32>().ok());
    match (devices.first(), compiler.zip(driver)) {
        _ if *label != kernels() => Err(format!("it is for {label:?}, and this is {}", kernels())),
        (made_on, _) if made_on.is_none_or(|made_on| made_on != card) => {
            Err(format!("it is for {:?}, and this card is {card}", made_on.map_or("", |name| name)))
        }
        (_, Some((major, driver))) if driver.0 < major => {
            Err(format!("it needs a driver for CUDA {major}, and this one serves {driver}"))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_version_card_or_an_older_driver_is_refused() {
        let refusal = |label: &str, card, driver| {
            let devices = vec!["H100".into(), "13".into()];
            let made_for = EnvironmentInfo { label: label.into(), devices, ..Default::default() };
            check(&made_for, card, Some(Version(driver, 8))).err().unwrap_or_default()
        };
        assert_eq!(refusal(&kernels(), "H100", 13), "");
        assert!(
            refusal("bf16-burn 0.0.1", "H100", 13).starts_with(r#"it is for "bf16-burn 0.0.1""#)
        );
        assert!(refusal(&kernels(), "A100", 13).ends_with("this card is A100"));
        assert!(refusal(&kernels(), "H100", 12).ends_with("CUDA 13, and this one serves 12.8"));
    }
}
