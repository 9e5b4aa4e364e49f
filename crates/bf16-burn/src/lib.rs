//! Trains an unchanged Burn model in bf16 or f16 on tensor-core CubeCL kernels.
//!
//! ```no_run
//! use burn::prelude::*;
//!
//! let device = bf16_burn::mixed(0)?; // was Device::cuda(0)
//! let x = Tensor::<2>::ones([512, 512], &device);
//! println!("{}", x.clone().matmul(x).sum());
//! println!("{}", bf16_burn::report());
//! # Ok::<(), bf16_burn::Error>(())
//! ```
//!
//! Under [`mixed`] every tensor is f32, and only the operands and results of products are rounded.
//! Under [`cuda`] every tensor has the half type.

mod autodiff;
mod capture;
mod checkpoint;
mod counters;
mod error;
mod faults;
mod hook;
mod install;
mod installed;
mod integers;
mod launch;
mod ops;
mod optim;
mod options;
mod parallel;
mod patterns;
mod precision;
mod profile;
mod queue;
mod report;
mod status;
mod stock_sums;
mod types;
mod upload;

pub use capture::{CapturedStep, StepTensors};
pub use checkpoint::{BlockOutput, checkpoint};
pub use error::Error;
pub use install::{cuda, mixed, save_bundle};
pub use ops::cross_entropy::cross_entropy_f32;
pub use ops::grouped::grouped_matmul;
pub use optim::{Ema, LossScaler, clip_global_norm};
pub use options::Options;
pub use parallel::ParallelLinear;
pub use precision::{autocast, full_precision};
pub use profile::{KernelTime, Profile, profile};
pub use report::{OpCounts, Report};
pub use status::{check, report};
