//! Trains an unchanged Burn model in bf16 or f16 on tensor-core CubeCL kernels.
//!
//! ```no_run
//! use burn::prelude::*;
//!
//! let device = bf16_burn::cuda(0)?; // was Device::cuda(0)
//! let x = Tensor::<2>::ones([512, 512], &device);
//! println!("{}", x.clone().matmul(x).sum());
//! println!("{}", bf16_burn::report());
//! # Ok::<(), bf16_burn::Error>(())
//! ```
//!
//! Tensors are born in the half type and stay in it. Sums, statistics and optimizer state are f32.

mod autodiff;
mod capture;
mod counters;
mod error;
mod faults;
#[cfg(feature = "fusion")]
mod fusion;
mod hook;
mod installed;
mod launch;
mod ops;
mod optim;
mod options;
mod parallel;
mod report;
mod stock_sums;

pub use error::Error;
pub use faults::check;
pub use installed::autocast;
pub use ops::cross_entropy::cross_entropy_f32;
pub use optim::{Ema, LossScaler, clip_global_norm};
pub use options::{Options, cuda, save_bundle};
pub use parallel::ParallelLinear;
pub use report::{OpCounts, Report, report};
