//! A text file as tokens.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use tokenizers::Tokenizer;

pub fn read(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let utf_16 = |units: &[u8], order: fn([u8; 2]) -> u16| {
        let units: Vec<_> = units.as_chunks().0.iter().copied().map(order).collect();
        String::from_utf16(&units).ok()
    };
    let text = match &bytes[..] {
        [0xff, 0xfe, units @ ..] => utf_16(units, u16::from_le_bytes),
        [0xfe, 0xff, units @ ..] => utf_16(units, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.into()).ok(),
    };
    text.with_context(|| {
        format!("{} is neither UTF-8 nor UTF-16: save it as UTF-8", path.display())
    })
}

/// All of `text`, whatever length the `tokenizer` file was last set to cut or pad to.
pub fn tokenize(text: &str, tokenizer: &Path) -> Result<Vec<i32>> {
    let encode = || {
        let mut tokenizer = Tokenizer::from_file(tokenizer)?;
        tokenizer.with_padding(None).with_truncation(None)?.encode(text, false)
    };
    let encoding = encode().map_err(|why| anyhow!(why))?;
    Ok(encoding.get_ids().iter().map(|&id| id as i32).collect())
}
