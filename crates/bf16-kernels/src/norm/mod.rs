//! Layer norm and RMS norm, along the last dimension.

mod backward;
mod forward;

pub use backward::NormGradients;

use crate::error::require;
use crate::{Error, View};

/// The stages of the parameters, where they wait in shared memory.
const GAMMA: usize = 0;
const BETA: usize = 1;

/// `(x - mean) / sqrt(variance + epsilon) * gamma + beta`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Norm {
    /// Layer norm subtracts the mean; RMS norm takes it to be 0.
    pub centered: bool,
    /// Added to the variance.
    pub epsilon: f32,
}

impl Norm {
    /// Of the statistics that the forward pass keeps: each row's mean and reciprocal deviation.
    pub fn statistics_shape(x: &[usize]) -> [usize; 2] {
        [x.iter().rev().skip(1).product(), 2]
    }
}

fn require_parameter(name: &str, parameter: &View, x: &View) -> Result<(), Error> {
    require!(x.rank() > 0, "a norm's input needs a dimension");
    require!(
        parameter.shape() == [x.width()],
        "{name} must have shape [{}] for an input of shape {:?}, not {:?}",
        x.width(),
        x.shape(),
        parameter.shape()
    );
    Ok(())
}
