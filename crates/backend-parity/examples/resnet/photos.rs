//! A folder that has a folder of images for each class.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use burn::data::dataloader::batcher::Batcher;
use burn::data::dataset::{Dataset, DatasetError};
use burn::prelude::*;
use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader};
use walkdir::{DirEntry, WalkDir};

use super::model::Normalization;

/// One in this many of each class's images is kept for validation.
const HELD_OUT: usize = 5;

/// Files, each with its class. They are decoded when they are asked for.
pub struct Photos {
    files: Vec<(PathBuf, usize)>,
    side: u32,
}

/// Interleaved red, green and blue bytes, and the class.
pub type Photo = (Vec<u8>, usize);

/// The names of the classes, and the images for training and for validation.
pub fn scan(folder: &Path, side: u32) -> Result<(Vec<String>, [Photos; 2])> {
    let (mut classes, mut files) = (Vec::new(), [Vec::new(), Vec::new()]);
    for class in entries(folder, 1)?.iter().filter(|entry| entry.file_type().is_dir()) {
        let is_image = |path: &PathBuf| ImageFormat::from_path(path).is_ok() && path.is_file();
        let paths = entries(class.path(), usize::MAX)?.into_iter().map(DirEntry::into_path);
        let paths: Vec<_> = paths.filter(is_image).collect();
        ensure!(
            paths.len() >= 2,
            "{} has fewer than 2 images: add some, or remove it",
            class.path().display()
        );
        for (index, path) in paths.into_iter().enumerate() {
            // A file that is no image is then refused before any training.
            decoder(&path)?;
            files[usize::from(index % HELD_OUT == 1)].push((path, classes.len()));
        }
        classes.push(class.file_name().to_string_lossy().into_owned());
    }
    ensure!(
        classes.len() >= 2,
        "{} must hold a folder of images for each of 2 classes or more",
        folder.display()
    );
    Ok((classes, files.map(|files| Photos { files, side })))
}

/// In order of their names, without those that are hidden.
fn entries(folder: &Path, depth: usize) -> Result<Vec<DirEntry>> {
    let walk = WalkDir::new(folder).min_depth(1).max_depth(depth).follow_links(true);
    let is_shown = |entry: &DirEntry| !entry.file_name().to_string_lossy().starts_with('.');
    let shown = walk.sort_by_file_name().into_iter().filter_entry(is_shown);
    shown.collect::<Result<_, _>>().with_context(|| format!("cannot read {}", folder.display()))
}

fn unreadable(path: &Path) -> String {
    format!(
        "cannot read {} as a JPEG, PNG, WebP, BMP or GIF image: convert or remove it",
        path.display()
    )
}

fn decoder(path: &Path) -> Result<impl ImageDecoder> {
    let open = || anyhow::Ok(ImageReader::open(path)?.with_guessed_format()?.into_decoder()?);
    open().with_context(|| unreadable(path))
}

/// The upright image's central square.
fn decode(path: &Path, side: u32) -> Result<Vec<u8>> {
    let mut decoder = decoder(path)?;
    let orientation = decoder.orientation().with_context(|| unreadable(path))?;
    let mut image = DynamicImage::from_decoder(decoder).with_context(|| unreadable(path))?;
    image.apply_orientation(orientation);
    Ok(image.resize_to_fill(side, side, FilterType::CatmullRom).into_rgb8().into_raw())
}

impl Dataset<Photo> for Photos {
    fn get(&self, index: usize) -> Result<Photo, DatasetError> {
        let (path, class) = &self.files[index];
        let failure = |error| DatasetError::new(std::io::Error::other(format!("{error:#}")));
        Ok((decode(path, self.side).map_err(failure)?, *class))
    }

    fn len(&self) -> usize {
        self.files.len()
    }
}

pub type Batch = (Tensor<4>, Tensor<1, Int>);

impl Batcher<Photo, Batch> for Normalization {
    fn batch(&self, photos: Vec<Photo>, device: &Device) -> Batch {
        let side = (photos[0].0.len() / 3).isqrt();
        let scaled = |(&byte, colour): (&u8, usize)| {
            (f32::from(byte) / 255.0 - self.mean[colour]) / self.std[colour]
        };
        let pixels = photos.iter().flat_map(|photo| photo.0.iter().zip((0..3).cycle()).map(scaled));
        let images = Tensor::<4>::from_data(
            TensorData::new(pixels.collect(), [photos.len(), side, side, 3]),
            device,
        );
        let classes = Vec::from_iter(photos.iter().map(|photo| photo.1 as i32));
        (images.permute([0, 3, 1, 2]), Tensor::from_data(&classes[..], device))
    }
}
