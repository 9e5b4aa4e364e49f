//! Captured steps: a closure runs a few times, and then its launches are repeated without it.
//!
//! The engine records and replays what the device does. Here is what the host does in a step:
//! `journal` notes it, `recorder` decides for each step whether it can be replayed, and `step` and
//! `graph` are the two ways in.

#[cfg(feature = "fusion")]
mod entries;
mod graph;
pub(crate) mod journal;
#[cfg(feature = "fusion")]
mod left;
#[cfg(feature = "fusion")]
mod recorder;
#[cfg(feature = "fusion")]
mod replay;
mod step;
mod tensors;

pub(crate) use self::graph::Graph;
pub(crate) use self::journal::is_capturing;
#[cfg(feature = "fusion")]
use self::recorder::Recorder;
pub use self::step::CapturedStep;
pub use self::tensors::StepTensors;
#[cfg(not(feature = "fusion"))]
use self::unfused::Recorder;

/// Without Burn's fusion the engine sees no tensor between two operations, so it cannot know a step's state.
#[cfg(not(feature = "fusion"))]
mod unfused {
    use bf16_engine::Refusal;
    use burn::backend::DispatchTensor;

    use crate::installed::Installed;

    pub(super) struct Recorder<B, O>(std::marker::PhantomData<(B, O)>);

    impl<B, O> Recorder<B, O> {
        pub(super) fn new(_is_trusted: bool) -> Self {
            Self(std::marker::PhantomData)
        }

        pub(super) fn doubt(&mut self) {}

        pub(super) fn refusal(&self) -> Option<Refusal> {
            Some("it needs the fusion feature")
        }

        pub(super) fn step(
            &mut self,
            _: &std::sync::Arc<Installed>,
            (_, batch): (B, Vec<DispatchTensor>),
            mut run: impl FnMut(Vec<DispatchTensor>) -> (O, Vec<DispatchTensor>),
        ) -> ((O, Vec<DispatchTensor>), Option<Refusal>) {
            (run(batch), self.refusal())
        }
    }
}
