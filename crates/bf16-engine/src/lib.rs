//! Runs all the operations of one device: it defers what can be fused, and launches the rest.
//!
//! [`Engine`] holds each tensor's value, which is stored or is still a recipe. When a kernel must
//! run, `prepare` turns the [`Op`] and its operands' layouts into launches, once, and replays them.
//!
//! This crate serves `bf16-burn`, knows nothing of Burn, and may change in any release.

mod capture;
mod counts;
mod engine;
mod op;
mod prepare;

pub use bf16_kernels::expression::{Binary, Element, Fold, Kind, Unary};
pub use capture::{Arena, Refusal};
pub use counts::Counts;
pub use engine::{
    Access, Distribution, Engine, Factor, Function, Id, Latest, Normalization, Number, Operand,
    Output, Padding, Recording, Reduce, Run, Slice, Slices, Terms, Update, ViewOp,
};
pub use op::{Attend, Labels, Op, Order, Product, Role, Tensor};
pub use prepare::caught;
