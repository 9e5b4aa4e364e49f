//! The tuner's log and cache are process-wide, so each test runs in processes of its own.

mod cache;
mod damage;
mod gemm;
mod in_place;
mod isolation;
mod outcomes;
mod planted;
mod process;
