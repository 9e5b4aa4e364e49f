//! The models of the `bf16` program, which the gates also train. This is no stable interface.

#![doc(hidden)]

pub mod corpus;
pub mod gpt;
pub mod llama;
pub mod profile;
