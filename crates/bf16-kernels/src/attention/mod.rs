//! Attention that never stores its scores, in both passes.
//!
//! Three passes share one form: a cube keeps a tile of one sequence, and the other streams past.
//! Each result is owned by one cube, so there are no atomics and the bits repeat. The passes are
//! written once, on an [`Engine`] that does their products.

mod engine;
mod hopper;
mod in_step;
mod mma;
mod on_f16;
mod operand;
mod passes;
mod portable;
mod problem;
mod schedule;
mod scoring;
mod statistics;

pub use engine::Engine;
pub use problem::{Attention, Dropout, Forward, Sizes};
