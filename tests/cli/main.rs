//! The `bf16` program, as a user runs it.

mod checkpoints;
mod commands;
mod endings;
mod support;
