//! Matrix products of half-precision operands, accumulated in f32.
//!
//! A [`Gemm`] states a problem and a [`Kernel`] solves it. [`Kernel::shortlist`] names the few
//! worth timing, best guess first.

mod cmma;
mod fp8;
mod fragments;
mod groups;
mod halves;
mod hopper;
mod joined;
mod kernel;
mod launch;
mod mma;
mod on_f16;
mod output;
mod pace;
mod partial_sums;
mod plain;
mod problem;
mod reduce;
mod schedule;
mod second_term;
mod single;
mod tree;
mod trial;
mod unfolded;

pub(crate) use cmma::fragment_size;
pub use fp8::{Cast, Casts, Fp8, Recipe, Scaling};
#[doc(hidden)]
pub use groups::MOST_GROUPS;
pub use halves::has_halves;
pub use joined::joined;
pub use kernel::Kernel;
pub(crate) use launch::output;
pub use launch::{launch_together, result_layout, takes_epilogue};
pub use on_f16::Tally;
pub(crate) use on_f16::add_to_tally;
pub use problem::{Gemm, Major};
pub use reduce::sum_tree;
pub(crate) use schedule::Tile;
pub use tree::{KTree, Nodes};
pub(crate) use unfolded::Unfolded;
