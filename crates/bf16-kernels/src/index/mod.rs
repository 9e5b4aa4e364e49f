//! Lookups by index, and their gradients: embeddings, select, gather and scatter.
//!
//! An index out of range reads and writes nothing. It makes the affected output NaN, and is
//! recorded in a [`Fault`].

mod clamp;
mod fault;
mod gather;
mod indices;
mod keys;
mod scatter;
mod short_scatter;

pub use clamp::clamped;
pub use fault::Fault;
pub(crate) use fault::FaultSlot;
pub use indices::IndexView;
pub(crate) use indices::{Indices, indices_argument};
pub(crate) use keys::empty_list;
pub use keys::{Keys, Lookup};
