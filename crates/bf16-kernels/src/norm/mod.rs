//! Layer norm and RMS norm, along the last dimension.

mod backward;
mod forward;

use cubecl::prelude::*;

use crate::error::require;
use crate::rows::{Rows, Team};
use crate::{Error, View};

/// `(x - mean) / sqrt(variance + epsilon) * gamma + beta`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Norm {
    /// Layer norm subtracts the mean; RMS norm takes it to be 0.
    pub centered: bool,
    /// Added to the variance.
    pub epsilon: f32,
}

/// The row's mean, or 0 if it is not `centered`.
#[cube]
fn mean_of<S: Numeric, N: Size>(
    x: &Rows<S, N>,
    values: &mut Array<f32>,
    team: &mut Team,
    #[comptime] centered: bool,
) -> f32 {
    let mut mean = 0.0f32;
    if centered {
        for round in 0..team.rounds() {
            x.read_again(values, &*team, round, 0.0f32);
            #[unroll]
            for i in 0..comptime![team.layout.share()] {
                mean += values[i];
            }
        }
        mean = team.sum(mean) / f32::cast_from(max(team.width, 1usize));
    }
    mean
}

/// Subtracts `mean`, and leaves 0 past the end of the row.
#[cube]
fn center(
    values: &mut Array<f32>,
    mean: f32,
    team: &Team,
    round: usize,
    #[comptime] centered: bool,
) {
    if centered {
        #[unroll]
        for i in 0..comptime![team.layout.share()] {
            values[i] = select(team.has(round, i), values[i] - mean, 0.0f32);
        }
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
