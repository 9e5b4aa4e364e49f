//! Kernels that are specialised by an expression: the elementwise kernel, and reductions.
//!
//! An [`Expr`] gives a value for each index of a shape. Its leaves are affine functions of that
//! index, so slices, transposes, broadcasts and padding are only arguments, as scalars and sizes
//! are. Floats are computed in f32.
//!
//! This module serves `bf16-engine`, and may change in any release.

mod affine;
mod binding;
mod buffer;
mod count;
mod element;
mod emit;
mod epilogue;
mod function;
mod graph;
mod map;
mod reduce;
mod rows;
mod sort;
mod source;
mod top_k;
mod traffic;

pub use affine::{Affine, Sizes};
pub(crate) use affine::{coalesce, columns_then_rows};
pub use binding::Bound;
pub(crate) use buffer::{Buffer, BufferArgument};
pub use count::Count;
pub use element::{Element, Kind};
pub use epilogue::{Epilogue, Fusion};
pub(crate) use epilogue::{Fused, FusedLaunch, fused_argument};
pub(crate) use function::is_nan;
pub use function::{Binary, Unary};
pub use graph::{Expr, Graph, Load, Scalar};
pub use map::{Map, Place, Target, bytes_for};
pub use reduce::{Fold, Reduction};
pub(crate) use reduce::{NO_INDEX, join_threads};
pub(crate) use rows::ComputedRows;
pub use rows::{Computed, RowInput};
pub(crate) use source::{Address, Source, Space, split};
pub use top_k::TopK;
