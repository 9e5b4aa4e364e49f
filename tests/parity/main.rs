//! Burn's API on our kernels, against f64 references and Burn's CPU backend. The ignored tests are
//! the gates, and what else needs a CUDA card.

mod attention;
#[cfg(feature = "fusion")]
mod between;
mod cancellation;
#[cfg(feature = "fusion")]
mod capture;
#[cfg(feature = "fusion")]
mod checkpoint;
mod determinism;
mod digits;
mod errors;
mod experts;
#[cfg(feature = "fusion")]
mod extensions;
mod extrema;
mod failures;
mod fine_tuning;
mod formats;
mod gates;
mod generation;
mod images;
mod large;
mod launches;
mod learner;
mod lookups;
mod losses;
mod math;
mod matmul;
mod mixed;
#[path = "../../crates/bf16-kernels/tests/offline/card.rs"]
#[expect(dead_code, reason = "only our kernels are asked about their tensor maps")]
mod offline_card;
mod optimizers;
mod other_cards;
mod patterns;
mod positions;
mod pretrained;
#[cfg(feature = "fusion")]
mod programs;
mod pytorch;
mod records;
mod recurrent;
mod rows;
mod set_up;
mod slices;
mod snapshots;
mod sorting;
mod sums;
mod support;
mod threads;
mod training;
mod twin;
mod whole_models;
#[path = "../../benches/workloads/mod.rs"]
mod workloads;
