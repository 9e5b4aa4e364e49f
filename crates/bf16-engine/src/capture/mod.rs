//! Captured steps, below tensors: lists of launches that ran once, and can run again.
//!
//! 1. `trace` lists the launches of a real step, and when each of their buffers was freed.
//! 2. `run` names each buffer by its part in the step, so that two steps can be compared.
//! 3. `program` is made from two steps that differ only in numbers that a replay can supply.
//! 4. `playback` gives a program its buffers, and issues it as graphs and single launches.

mod arena;
mod playback;
mod program;
mod run;
mod step;
mod trace;

pub use self::arena::Arena;
pub(crate) use self::playback::{Buffers, Fresh, Playback};
pub(crate) use self::program::Program;
pub(crate) use self::run::{Ends, Work};
pub(crate) use self::trace::Tracer;

/// Why a step's closure runs, where a replay would have been faster. It says the way out, if there is one.
pub type Refusal = &'static str;

pub(crate) mod refusals {
    use super::Refusal;

    pub(crate) const BUSY: Refusal = "another capture is warming up";
    pub(crate) const WAITS: Refusal = "it reads a tensor or waits for the device";
    pub(crate) const SEEDS: Refusal = "it seeds the device";
    pub(crate) const UPLOADS: Refusal =
        "it keeps or changes data that it uploads. Pass that with the batch";
    pub(crate) const OTHER_THREAD: Refusal = "another thread launches some of its kernels";
    pub(crate) const OTHER_WORK: Refusal = "it launches other kernels in each run";
    pub(crate) const OTHER_VALUES: Refusal =
        "it takes other values from the host in each run. Pass them as tensors";
    pub(crate) const OTHER_TENSORS: Refusal = "it reads other tensors in each run";
    pub(crate) const OTHER_STATE: Refusal = "it does not leave the same tensors in each run. Update every tensor of the state in every step";
    pub(crate) const UNKNOWN_TYPE: Refusal =
        "it has a quantized or f64 tensor, or one that has failed";
    pub(crate) const LATE_GUARD: Refusal =
        "it updates a tensor before its loss scaler decides. Update it afterwards";
    pub(crate) const TOO_LARGE: Refusal = "the device has no room for its recording";
    pub(crate) const FAILED: Refusal = "some of its work has failed";
    pub(crate) const STATE_IN_USE: Refusal = "a tensor that it updates was cloned or replaced";
    pub(crate) const CONSTANT_GONE: Refusal = "a tensor that it reads was replaced";
}
