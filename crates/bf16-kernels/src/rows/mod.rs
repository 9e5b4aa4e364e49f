//! What the row kernels share: a team of units takes a row, holds it in registers where it fits,
//! and reduces over it.
//!
//! Which unit takes which column depends on the row's width alone. So a row's result has the same
//! bits whatever its neighbours, its strides or its alignment.

mod layout;
mod normalizer;
mod operand;
mod staged;
mod team;

pub(crate) use layout::{Appetite, CHUNK, Layout};
pub(crate) use normalizer::Normalizer;
pub(crate) use operand::{Rows, aliased_rows, optional_rows, rows_argument};
pub(crate) use staged::{STAGES, Staged};
pub(crate) use team::{Extent, Team};

use crate::error::require;
use crate::{Error, View};

/// The views with `dim` as their last dimension.
pub(crate) fn as_rows<const N: usize>(views: [&View; N], dim: usize) -> Result<[View; N], Error> {
    require!(dim < views[0].rank(), "shape {:?} has no dimension {dim}", views[0].shape());
    Ok(views.map(|view| view.clone().swap_dims(dim, view.rank() - 1)))
}
