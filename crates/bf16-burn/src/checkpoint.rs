//! Trades compute for memory: a block's activations are made again in the backward pass.

use std::cell::Cell;
use std::sync::Arc;

use bf16_engine::Engine;
use burn::backend::{DispatchTensor, TensorMetadata};
use burn::tensor::Tensor;
use burn::tensor::overrides::operand;
use smallvec::smallvec;

use crate::autodiff::raw;
use crate::counters::count_fallback;
use crate::installed::Installed;
use crate::launch::submit;
use crate::types::kernel_dtype;

thread_local! {
    static IS_OPEN: Cell<bool> = const { Cell::new(false) };
}

/// What a checkpointed block may return: a float tensor, or a pair or a triple of such results.
pub trait BlockOutput: sealed::Tensors {}

mod sealed {
    pub trait Tensors {
        fn tensors(&self) -> Vec<&burn::backend::DispatchTensor>;
    }
}

impl<T: sealed::Tensors> BlockOutput for T {}

impl<const D: usize> sealed::Tensors for Tensor<D> {
    fn tensors(&self) -> Vec<&DispatchTensor> {
        vec![operand(self)]
    }
}

impl<A: BlockOutput, B: BlockOutput> sealed::Tensors for (A, B) {
    fn tensors(&self) -> Vec<&DispatchTensor> {
        [self.0.tensors(), self.1.tensors()].concat()
    }
}

impl<A: BlockOutput, B: BlockOutput, C: BlockOutput> sealed::Tensors for (A, B, C) {
    fn tensors(&self) -> Vec<&DispatchTensor> {
        [self.0.tensors(), self.1.tensors(), self.2.tensors()].concat()
    }
}

/// Returns `block(input)`, and keeps only the block's inputs for the backward pass, which computes
/// the rest again. The gradients and the dropout masks are those of the plain call.
///
/// `block` runs once, so it may borrow, and running statistics advance once. Only its kernels run
/// again. A checkpoint inside another is part of that one. On a device that is not installed it only
/// calls `block`.
///
/// ```no_run
/// # use burn::prelude::*;
/// # fn forward(blocks: &[nn::Linear], mut x: Tensor<3>) -> Tensor<3> {
/// for block in blocks {
///     x = bf16_burn::checkpoint(|x| block.forward(x), x);
/// }
/// # x
/// # }
/// ```
pub fn checkpoint<I, O: BlockOutput>(block: impl FnOnce(I) -> O, input: I) -> O {
    if IS_OPEN.get() {
        return block(input);
    }
    let _open = Open::start();
    let output = block(input);
    for tensor in output.tensors() {
        let Some(installed) = Installed::on(&tensor.device()) else { continue };
        if !cfg!(feature = "fusion") {
            count_fallback(
                &installed,
                "checkpoint",
                "it needs the fusion feature to free anything",
            );
        } else if kernel_dtype(tensor.dtype()).is_some() {
            submit("checkpoint", smallvec![raw(tensor.clone())], &[], |engine, operands, _| {
                engine.keep_result(operands[0]);
                engine.counts().add_op("checkpoint", true);
            });
        }
    }
    output
}

/// Has each engine note this thread's launches, while it lives.
struct Open(Vec<Arc<Installed>>);

impl Open {
    fn start() -> Self {
        IS_OPEN.set(true);
        let open = Self(Installed::all());
        open.0.iter().for_each(|installed| installed.state.queue.tell(Engine::start_checkpoint));
        open
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        IS_OPEN.set(false);
        self.0.iter().for_each(|installed| installed.state.queue.tell(Engine::finish_checkpoint));
    }
}
