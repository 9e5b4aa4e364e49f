//! The parts of the `bf16` program that the gates and tests also use. This is no stable interface.

#![doc(hidden)]

pub mod atomic;
pub mod checkpoint;
pub mod corpus;
pub mod curve;
pub mod gpt;
pub mod mode;
pub mod trainer;
