//! Burn's API on our kernels, against f64 references and Burn's CPU backend. The ignored tests are
//! the gates, and what else needs a CUDA card.

mod attention;
mod determinism;
mod digits;
mod errors;
mod formats;
mod gates;
mod large;
mod learner;
mod lookups;
mod losses;
mod math;
mod matmul;
mod optimizers;
mod positions;
mod pretrained;
mod pytorch;
mod records;
mod rows;
mod set_up;
mod slices;
mod sums;
mod support;
mod training;
