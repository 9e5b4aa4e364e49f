//! The way to a device's engine.
//!
//! With Burn's fusion the engine runs on fusion's thread, and gets every operation of the device.
//! Without it, the engine gets only our own operations, and runs each at once.

#[cfg(not(feature = "fusion"))]
mod direct;
#[cfg(feature = "fusion")]
mod fused;
#[cfg(feature = "fusion")]
mod held;
#[cfg(feature = "fusion")]
mod seam;
#[cfg(feature = "fusion")]
mod task;
#[cfg(feature = "fusion")]
mod translate;

use bf16_engine::{Engine, Id, Operand, Output};
use smallvec::SmallVec;

#[cfg(not(feature = "fusion"))]
pub(crate) use self::direct::Queue;
#[cfg(feature = "fusion")]
pub(crate) use self::fused::Queue;
use crate::types::{Raw, Spec, element};

pub(crate) type Tensors = SmallVec<[Raw; 5]>;

/// Makes the outputs from the operands.
pub(crate) trait Work: FnOnce(&mut Engine, &[Operand], &[Output]) + Send + 'static {}
impl<F: FnOnce(&mut Engine, &[Operand], &[Output]) + Send + 'static> Work for F {}

fn output(id: Id, (shape, dtype): &Spec) -> Output {
    Output { id, shape: shape[..].into(), element: element(*dtype).expect("a type of ours") }
}
