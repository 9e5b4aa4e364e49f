//! Half-precision kernels for CubeCL.
//!
//! Every kernel widens its inputs on load, computes in f32 and rounds once. Inputs are [`View`]s
//! with any strides. Outputs are new row-major views unless a function says otherwise.

// Kernels have no `is_multiple_of`, `is_empty` or `enumerate`, and their `&&` evaluates both sides.
#![allow(clippy::manual_is_multiple_of, clippy::len_zero, clippy::explicit_counter_loop)]
#![allow(clippy::collapsible_if)]

mod activation;
mod assemble;
pub mod attention;
mod axis;
#[doc(hidden)]
pub mod channel_norm;
mod cluster;
#[doc(hidden)]
pub mod convolution;
mod copy;
mod cross_entropy;
mod dtype;
mod elements;
mod error;
#[doc(hidden)]
pub mod expression;
pub mod gemm;
mod grid;
pub mod index;
mod math;
mod merge;
mod norm;
pub mod optimizer;
mod ptx;
mod random;
mod read_only;
#[doc(hidden)]
pub mod recurrent;
#[doc(hidden)]
pub mod resample;
mod ring;
mod rotary;
mod rows;
mod scan;
mod softmax;
mod sum;
mod swizzle;
mod tensor_map;
mod view;
mod walk;
mod window;

pub use activation::Activation;
pub use assemble::{Piece, assemble};
pub use copy::copy;
#[doc(hidden)]
pub use copy::copy_buffers;
pub use cross_entropy::{CrossEntropy, Loss, LossSums};
pub use dtype::Dtype;
pub use error::Error;
pub use norm::{Norm, NormGradients};
pub use random::normal;
pub use rotary::{check_rotary, rotary};
#[doc(hidden)]
pub use rotary::{rotary_in, rotary_order};
pub use scan::cumsum;
#[doc(hidden)]
pub use scan::cumsum_in;
pub use softmax::Softmax;
pub use sum::Sum;
pub use view::View;

/// Changes whenever any kernel's source does.
pub const REVISION: &str = env!("KERNEL_REVISION");
