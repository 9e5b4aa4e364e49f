//! Which of a run's tensors have the half type.

use burn::tensor::FloatDType;
use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Mode {
    /// Tensors are f32, and the operands and results of products are rounded.
    Mixed,
    /// Every tensor has the half type.
    Half,
    /// Tensors are f32, and only the operands of products are rounded.
    Autocast,
}

/// A mode and its half type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Precision(pub Mode, pub FloatDType);

impl Precision {
    /// Its name among a checkpoint's settings.
    pub const SETTING: &str = "precision";

    /// The one that is shown as `text`.
    pub fn named(text: &str) -> Option<Self> {
        let halves = |&mode| [FloatDType::BF16, FloatDType::F16].map(|half| Self(mode, half));
        Mode::value_variants().iter().flat_map(halves).find(|known| known.to_string() == text)
    }
}

impl std::fmt::Display for Precision {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&format!("{:?} {:?}", self.0, self.1).to_lowercase())
    }
}
