//! A training run in one file.
//!
//! After [`MAGIC`] come the format's version as a u32, three sections that each start with their
//! length as a u64, and a CRC-32 of all that. Numbers are little-endian. The sections are the
//! [`Header`] as JSON, then Burn's records of the model and of the optimizer.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bf16_burn::LossScaler;
use burn::module::Module;
use burn::store::ModuleRecord;
use burn::tensor::{Bytes, FloatDType};
use serde::{Deserialize, Serialize};

use crate::mode::{Mode, Precision};
use crate::trainer::Trainer;

const MAGIC: &[u8; 8] = b"bf16ckpt";
const VERSION: u32 = 1;

/// All of a run but its tensors.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// What a resumed run must share with this one, by name, and the [`Precision`] that it keeps
    /// unless it is told otherwise.
    pub settings: BTreeMap<String, String>,
    /// One for each step so far.
    pub losses: Vec<f32>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    run: Run,
    scaler: Option<LossScaler>,
}

pub fn save(path: &Path, run: &Run, trainer: &Trainer) -> Result<()> {
    let header = serde_json::to_vec(&Header { run: run.clone(), scaler: trainer.scaler.clone() })?;
    let model = trainer.model.clone().into_record().into_bytes()?;
    let optimizer = trainer.optimizer.into_bytes()?;

    let sections: [&[u8]; 3] = [&header, &model, &optimizer];
    let lengths = sections.map(|section| (section.len() as u64).to_le_bytes());
    let version = VERSION.to_le_bytes();
    let mut parts: Vec<&[u8]> = vec![MAGIC, &version];
    parts.extend(lengths.iter().zip(sections).flat_map(|(length, section)| [length, section]));
    let mut checksum = crc32fast::Hasher::new();
    parts.iter().for_each(|part| checksum.update(part));
    let checksum = checksum.finalize().to_le_bytes();
    parts.push(&checksum);
    crate::atomic::replace(path, &parts)
}

/// Puts the state at `path` into `trainer`, if it was saved with the same `settings`.
pub fn resume(
    path: &Path,
    settings: &BTreeMap<String, String>,
    trainer: Trainer,
) -> Result<(Run, Trainer)> {
    let load = || {
        let body = verified_body(path)?;
        let [header, model, optimizer] = sections(&body)?;
        let Header { run, scaler } = serde_json::from_slice(header)?;
        for (name, saved) in &run.settings {
            if let Some(now) = settings.get(name).filter(|now| *now != saved) {
                bail!(
                    "its {name} is {saved}, and this run's is {now}: match it, or name another --checkpoint"
                );
            }
        }
        let bytes = |section: &[u8]| Bytes::from_bytes_vec(section.into());
        let model = trainer.model.try_load_record(ModuleRecord::from_bytes(bytes(model))?)?;
        let optimizer = trainer.optimizer.from_bytes(bytes(optimizer))?;
        // The run may move between f16, which has a scaler, and a type that has none.
        let scaler = trainer.scaler.map(|fresh| scaler.unwrap_or(fresh));
        Ok((run, Trainer { model, optimizer, scaler }))
    };
    load().with_context(|| cannot_resume(path))
}

/// The precision of the run at `path`, unless that has only used the CPU.
pub fn precision(path: &Path) -> Result<Option<Precision>> {
    let read = || {
        let body = verified_body(path)?;
        let [header, _, optimizer] = sections(&body)?;
        let Header { run, scaler } = serde_json::from_slice(header)?;
        if let Some(text) = run.settings.get(Precision::SETTING) {
            let unknown =
                || format!("its precision is {text:?}, which this bf16 lacks: update bf16");
            return Precision::named(text).with_context(unknown).map(Some);
        }
        // Earlier releases did not say, but only half weights have masters, only our optimizers
        // write a version, and only f16 has a scaler.
        let has = |leaf: &str| memchr::memmem::find(optimizer, leaf.as_bytes()).is_some();
        let modes = [("bf16_burn.master", Mode::Half), ("bf16_burn.version", Mode::Autocast)];
        let half = if scaler.is_some() { FloatDType::F16 } else { FloatDType::BF16 };
        Ok(modes.into_iter().find(|(leaf, _)| has(leaf)).map(|(_, mode)| Precision(mode, half)))
    };
    read().with_context(|| cannot_resume(path))
}

fn cannot_resume(path: &Path) -> String {
    format!("cannot resume from {}", path.display())
}

fn sections(mut body: &[u8]) -> Result<[&[u8]; 3]> {
    let mut next = || {
        let (length, after) = body.split_first_chunk()?;
        let section;
        (section, body) = after.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
        Some(section)
    };
    Ok([next().context(DAMAGED)?, next().context(DAMAGED)?, next().context(DAMAGED)?])
}

const DAMAGED: &str = "it is damaged: restore a copy, or name another --checkpoint to start again";

/// The sections, once the file has proved to be a whole checkpoint that we can read.
fn verified_body(path: &Path) -> Result<Vec<u8>> {
    let (mut file, mut start, mut body) = (std::fs::File::open(path)?, Vec::new(), Vec::new());
    file.by_ref().take(MAGIC.len() as u64 + 4).read_to_end(&mut start)?;
    let version = start.strip_prefix(MAGIC).context("it is no checkpoint: name another file")?;
    let version = u32::from_le_bytes(version.try_into().ok().context(DAMAGED)?);
    ensure!(
        version <= VERSION,
        "it has format {version}, and this bf16 reads up to {VERSION}: update bf16"
    );
    file.read_to_end(&mut body)?;
    let stored = body.split_off(body.len().saturating_sub(4));
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(&start);
    checksum.update(&body);
    ensure!(stored == checksum.finalize().to_le_bytes(), DAMAGED);
    Ok(body)
}
