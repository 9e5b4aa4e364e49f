//! f64 references for the kernels, and the comparisons of the numerical contract.

pub mod activation;
mod array;
pub mod attention;
mod compare;
pub mod convolution;
mod format;
pub mod fp8;
pub mod gemm;
pub mod process;
pub mod rows;

pub use array::Array;
pub use compare::{Tolerance, relative_l2, within_twice};
pub use format::Format;
