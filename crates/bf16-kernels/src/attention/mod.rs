//! Attention that never stores its scores, in both passes.
//!
//! The passes share one form: a cube keeps a tile of one sequence, and the other streams past.
//! Each result is owned by one cube, so no sum is atomic and the bits repeat. The passes are
//! written once, on an [`Engine`] that does their products.

mod backward;
mod block_mask;
mod blueprint;
mod dropout;
mod engine;
mod forward;
mod hopper;
mod in_step;
mod launch;
mod mask_scan;
mod mma;
mod on_f16;
mod operand;
mod outputs;
mod portable;
mod problem;
mod schedule;
mod score_mod;
mod scoring;
mod sizes;
mod split;
mod statistics;
mod stored_scores;
mod task;

#[doc(hidden)]
pub use block_mask::{BlockMask, Masking};
pub use dropout::Dropout;
pub use engine::Engine;
pub use problem::{Attention, Forward};
#[doc(hidden)]
pub use schedule::TileCounter;
#[doc(hidden)]
pub use score_mod::{ScoreMod, Terms};
pub use sizes::Sizes;
#[doc(hidden)]
pub use sizes::WIDEST_HEAD;
