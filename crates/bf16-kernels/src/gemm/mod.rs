//! Matrix products of half-precision operands, accumulated in f32.
//!
//! A [`Gemm`] states a problem and a [`Kernel`] solves it. [`Kernel::shortlist`] names the few
//! worth timing, best guess first.

mod cmma;
mod fragments;
mod hopper;
mod kernel;
mod mma;
mod partial_sums;
mod plain;
mod problem;
mod reduce;
mod schedule;
mod tree;
mod trial;

pub(crate) use cmma::fragment_size;
pub use kernel::Kernel;
pub use problem::{Gemm, Major};
pub use reduce::sum_tree;
pub(crate) use schedule::Tile;
pub use tree::{KTree, Nodes};
