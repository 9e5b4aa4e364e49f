//! What the row kernels share: a team of units takes a row, holds it in registers where it fits,
//! and reduces over it.
//!
//! Which unit takes which column depends on the row's width alone. So a row's result has the same
//! bits whatever its neighbours, its strides or its alignment.

mod layout;
mod operand;
mod staged;
mod team;

pub(crate) use layout::{Appetite, CHUNK, Layout};
pub(crate) use operand::{Rows, optional_rows, rows_argument};
pub(crate) use staged::{STAGES, Staged};
pub(crate) use team::{Extent, Team};
