//! An f32 program whose products are rounded.

mod cases;
mod contract;
#[cfg(feature = "fusion")]
mod graphs;
mod half_weights;
mod options;
mod scope;
mod state;
#[cfg(feature = "fusion")]
mod transient;
