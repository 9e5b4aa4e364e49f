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
mod hook;
mod install;
mod installed;
mod launch;
mod ops;
mod optim;
mod options;
mod parallel;
mod profile;
mod queue;
mod report;
mod status;
mod stock_sums;
mod types;
mod upload;

pub use error::Error;
pub use install::{cuda, save_bundle};
pub use installed::autocast;
pub use ops::cross_entropy::cross_entropy_f32;
pub use optim::{Ema, LossScaler, clip_global_norm};
pub use options::Options;
pub use parallel::ParallelLinear;
pub use profile::{KernelTime, Profile, profile};
pub use report::{OpCounts, Report};
pub use status::{check, report};
