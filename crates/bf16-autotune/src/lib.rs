//! Kernel selection on CubeCL's tuner, with every candidate's outcome named and counted.
//!
//! After [`install`], [`summary`] covers every tuner in the process, Burn's own included.

pub mod bundle;
mod cache;
mod card;
pub mod cublas;
pub mod gemm;
mod ledger;
mod outcome;
mod stored;
mod stream;
mod summary;
pub mod toolkit;

pub use cache::cache_folder;
pub use card::{Card, Precision};
pub use ledger::{install, set_strict, summary};
pub use outcome::{Outcome, Trial, Tuning};
pub use stored::stored;
pub use stream::{Precompiler, device_copy, precompiler, start_if_idle};
pub use summary::Summary;
