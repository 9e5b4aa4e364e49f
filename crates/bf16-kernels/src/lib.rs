//! Half-precision kernels for CubeCL.
//!
//! Every kernel widens its inputs on load, computes in f32 and rounds once. Inputs are [`View`]s
//! with any strides, and outputs are new row-major views.

mod copy;
mod element;
mod error;
pub mod gemm;
mod grid;
mod ptx;
mod view;
mod walk;

pub use copy::copy;
pub use element::Dtype;
pub use error::Error;
pub use view::View;
