//! Lookups by index, and their gradients: embeddings, select, gather and scatter.
//!
//! An index out of range reads and writes nothing. It makes the affected output NaN, and is
//! recorded in a [`Fault`].

mod fault;
mod gather;
mod keys;
mod scatter;
mod sort;

pub use fault::Fault;
pub(crate) use fault::{FaultSlot, Indices, indices_argument};
pub use keys::{Keys, Lookup};

/// A tensor of integers of any type.
pub type IndexView = crate::View<cubecl::ir::ElemType>;
