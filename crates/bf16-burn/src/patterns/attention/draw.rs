//! The dropout of hand-written weights.
//!
//! A Bernoulli tensor of the shape of this thread's latest weights is drawn as the attention kernels
//! draw theirs. So the weights agree with the output, if somebody reads both.

use std::cell::RefCell;

use bf16_engine::{Op, Role};
use burn::backend::ops::FloatTensorOps;
use burn::backend::{Dispatch, DispatchTensor};
use burn::tensor::{Distribution, FloatDType, Shape};
use burn_dispatch::overrides::Deferrable;

use crate::autodiff::{constant, raw};
use crate::launch::launch;
use crate::patterns::written::{Spec, reshaped};
use crate::patterns::{Call, Meaning};

thread_local! {
    /// The shape and the frame of the latest weights, until something draws for them.
    static EXPECTED: RefCell<Option<[Shape; 2]>> = const { RefCell::new(None) };
}

/// `gain` for each weight that is kept, and 0 for the others.
#[derive(Clone)]
pub(in crate::patterns) struct Draw {
    pub(super) seed: DispatchTensor,
    /// The probability of keeping a weight.
    pub(super) keeps: f64,
    pub(super) gain: f64,
    shapes: [Shape; 2],
}

pub(super) fn expect(shape: &Shape, frame: &Shape) {
    EXPECTED.set(Some([shape.clone(), frame.clone()]));
}

pub(super) fn follow(call: &Call) -> Option<Draw> {
    match (call.op, &call.meanings[..]) {
        (Deferrable::Bernoulli { probability, shape, device, .. }, _) => {
            let is_due =
                |[own, _]: &mut [Shape; 2]| own == shape && probability > 0.0 && probability < 1.0;
            let shapes = EXPECTED.with_borrow_mut(|expected| expected.take_if(is_due))?;
            let seed =
                Dispatch::float_random([1].into(), Distribution::Default, device, FloatDType::F32);
            Some(Draw { seed, keeps: probability, gain: 1.0, shapes })
        }
        (_, [Some(Meaning::Draw(draw))]) => {
            Some(Draw { gain: draw.gain * call.factor()?, ..draw.clone() })
        }
        _ => None,
    }
}

impl Draw {
    pub(super) fn fits(&self, shape: &Shape, frame: &Shape) -> bool {
        self.shapes.iter().eq([shape, frame])
    }

    pub(in crate::patterns) fn run(self, result: &Spec) -> DispatchTensor {
        let (context, [_, frame]) = (self.seed.autodiff, self.shapes);
        let op = Op::KeptWeights { shape: frame[..].into(), dropout: (1.0 - self.keeps).into() };
        let kept =
            launch("dropout_mask", op, [(Role::Seed, raw(self.seed))], (frame, result.dtype));
        reshaped(constant(kept, context), &result.shape)
    }
}
