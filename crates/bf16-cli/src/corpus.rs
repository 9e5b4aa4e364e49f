//! A text as tokens: each byte is one, so any file will do.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use burn::prelude::*;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// The text is held in memory.
const MOST_BYTES: u64 = 4 << 30;

pub struct Corpus {
    bytes: Vec<u8>,
    context: usize,
}

impl Corpus {
    /// The text of `file`, or the built-in one, in windows of `context` tokens.
    pub fn open(file: Option<&Path>, context: usize) -> Result<Self> {
        let Some(file) = file else {
            return Ok(Self { bytes: include_bytes!("../text/alice.txt").into(), context });
        };
        let (name, unreadable) = (file.display(), || {
            format!(
                "cannot read {} (name a text file, or none for the built-in text)",
                file.display()
            )
        });
        let opened = std::fs::File::open(file).with_context(unreadable)?;
        let too_large = || format!("{name} is over 4 GiB: train on a part of it");
        ensure!(opened.metadata().with_context(unreadable)?.len() <= MOST_BYTES, too_large());
        // A pipe has no length to ask for.
        let mut bytes = Vec::new();
        opened.take(MOST_BYTES + 1).read_to_end(&mut bytes).with_context(unreadable)?;
        ensure!(bytes.len() as u64 <= MOST_BYTES, too_large());
        ensure!(
            !bytes.is_empty(),
            "{name} is empty: name a file with text in it, or none for the built-in text"
        );
        ensure!(
            bytes.len() > context,
            "{name} has {} bytes, and this preset needs at least {}: use a longer file",
            bytes.len(),
            context + 1
        );
        Ok(Self { bytes, context })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// `[size, context]` tokens, and the token after each. They depend only on `seed` and `step`.
    pub fn batch(
        &self,
        size: usize,
        seed: u64,
        step: u64,
        device: &Device,
    ) -> (Tensor<2, Int>, Tensor<1, Int>) {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed.rotate_left(32) ^ step);
        let starts: Vec<_> =
            (0..size).map(|_| random.random_range(0..self.bytes.len() - self.context)).collect();
        let tokens = |shift: usize| -> Vec<i32> {
            starts
                .iter()
                .flat_map(|start| &self.bytes[start + shift..][..self.context])
                .map(|&byte| byte.into())
                .collect()
        };
        (
            Tensor::from_data(TensorData::new(tokens(0), [size, self.context]), device),
            Tensor::from_data(TensorData::new(tokens(1), [size * self.context]), device),
        )
    }
}
