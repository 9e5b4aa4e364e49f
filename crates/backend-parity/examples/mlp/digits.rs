//! MNIST's files, or made-up digits like them.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bf16_reference::{Array, Format};

pub const PIXELS: usize = 784;

pub struct Digits {
    pub pixels: Vec<f32>,
    pub labels: Vec<i32>,
}

impl Digits {
    /// `split` is `train` or `t10k`.
    pub fn read(folder: &Path, split: &str) -> Result<Self> {
        let pixels = idx(folder, &format!("{split}-images"), 3)?;
        let labels = idx(folder, &format!("{split}-labels"), 1)?;
        ensure!(
            pixels.len() == labels.len() * PIXELS
                && !labels.is_empty()
                && labels.iter().all(|&label| label < 10),
            "the {split} files do not hold one digit from 0 to 9 for each image of 28 x 28: download them again"
        );
        let pixels = pixels.into_iter().map(|pixel| f32::from(pixel) / 255.0).collect();
        Ok(Self { pixels, labels: labels.into_iter().map(i32::from).collect() })
    }

    /// Ten patterns, under so much noise that about one image in twenty is nearer another.
    pub fn made_up(count: usize, seed: u64) -> Self {
        let patterns = Array::normal(&[10, PIXELS], 0, Format::F32).map(|pixel| pixel * 0.12);
        let labels: Vec<_> = (0..count).map(|index| index % 10).collect();
        let pixels =
            &Array::normal(&[count, PIXELS], seed, Format::F32) + patterns.select(0, &labels);
        Self {
            pixels: pixels.to_f32(),
            labels: labels.into_iter().map(|label| label as i32).collect(),
        }
    }
}

/// The values of an IDX file, under either of its usual names, and gzipped or not.
fn idx(folder: &Path, stem: &str, rank: usize) -> Result<Vec<u8>> {
    let names =
        ["-", "."].map(|mark| ["", ".gz"].map(|end| format!("{stem}{mark}idx{rank}-ubyte{end}")));
    let path =
        names.as_flattened().iter().map(|name| folder.join(name)).find(|path| path.is_file());
    let path = path.with_context(|| {
        format!(
            "no {} in {}: name the folder of MNIST's four files, or none",
            names[0][0],
            folder.display()
        )
    })?;
    let damaged = || format!("{} is not a whole IDX file: download it again", path.display());
    let mut bytes =
        std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    if bytes.starts_with(&[0x1f, 0x8b]) {
        let packed = std::mem::take(&mut bytes);
        flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut bytes).with_context(damaged)?;
    }
    let (header, values) = bytes.split_at_checked(4 + 4 * rank).with_context(damaged)?;
    let sizes = header[4..].as_chunks().0.iter().map(|&size| u128::from(u32::from_be_bytes(size)));
    ensure!(
        header[..4] == [0, 0, 8, rank as u8] && sizes.product::<u128>() == values.len() as u128,
        damaged()
    );
    Ok(values.to_vec())
}
