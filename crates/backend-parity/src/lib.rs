//! What the parity tests, the gates and the benchmarks share.

pub mod gate;
mod seed;
mod tensors;
pub mod timing;

pub use seed::backward_with;
pub use tensors::{client, download, format, gpu, indices, upload, view};
