//! The data gradient as convolutions of stride 1.
//!
//! The inputs whose positions agree modulo the stride are one phase. They meet the same taps, in
//! reverse order, so a phase is a convolution of the output's gradient that multiplies no zeros.

use cubecl::zspace::Strides;

use super::{Axis, Geometry};
use crate::View;
use crate::window::Slide;

/// Evenly spaced positions along one axis.
#[derive(Clone, Copy)]
struct Run {
    first: usize,
    len: usize,
    step: usize,
}

#[derive(Clone, Default)]
pub(super) struct Phase {
    /// Over the output's gradient.
    pub(super) slides: Vec<Slide>,
    inputs: Vec<Run>,
    taps: Vec<Run>,
}

/// Some elements of a tensor. Vulkan cannot bind a buffer at every offset, so that is kept apart.
#[derive(Clone)]
pub(super) struct Part {
    /// Its handle starts `skipped` elements too early.
    pub(super) view: View,
    pub(super) skipped: usize,
}

impl Part {
    pub(super) fn whole(view: View) -> Self {
        Self { view, skipped: 0 }
    }

    /// `runs` are of the dimensions after the first.
    fn of(whole: &View, runs: &[Run]) -> Self {
        let (mut shape, mut strides): (_, Strides) = (whole.shape.clone(), whole.strides.clone());
        let mut skipped = 0;
        for (dim, run) in (1..).zip(runs) {
            skipped += run.first * strides[dim];
            (shape[dim], strides[dim]) = (run.len, strides[dim] * run.step);
        }
        Self { view: View { shape, strides, ..whole.clone() }, skipped }
    }
}

impl Phase {
    /// Its elements of the input's gradient.
    pub(super) fn inputs_of(&self, gradient: &View) -> Part {
        Part::of(gradient, &self.inputs)
    }

    pub(super) fn taps_of(&self, weights: &View) -> Part {
        Part::of(weights, &self.taps)
    }
}

impl Geometry {
    /// The phases that meet any tap, and whether that is all of them.
    pub(super) fn phases(&self) -> (Vec<Phase>, bool) {
        let (mut phases, mut are_all) = (vec![Phase::default()], true);
        for axis in &self.axes {
            let along: Vec<_> = axis.phases().collect();
            are_all &= along.len() == axis.stride.min(axis.inputs);
            let extended = |phase: &Phase, &(slide, inputs, taps): &(Slide, Run, Run)| Phase {
                slides: [&phase.slides[..], &[slide]].concat(),
                inputs: [&phase.inputs[..], &[inputs]].concat(),
                taps: [&phase.taps[..], &[taps]].concat(),
            };
            let pairs = phases.iter().flat_map(|phase| along.iter().map(move |next| (phase, next)));
            phases = pairs.map(|(phase, next)| extended(phase, next)).collect();
        }
        (phases, are_all)
    }
}

impl Axis {
    /// Each phase's windows, inputs and taps.
    fn phases(&self) -> impl Iterator<Item = (Slide, Run, Run)> {
        let Self { inputs, taps, stride, dilation, padding, .. } = *self;
        // Taps this far apart fall on the same phase.
        let step = (1..taps).find(|step| (step * dilation).is_multiple_of(stride)).unwrap_or(taps);
        (0..step).filter_map(move |tap| {
            let position = (tap * dilation) as isize - padding as isize;
            let phase = position.rem_euclid(stride as isize) as usize;
            let len = inputs.checked_sub(phase + 1)? / stride + 1;
            let count = (taps - tap).div_ceil(step);
            let spacing = if count > 1 { step * dilation / stride } else { 1 };
            let first = -position.div_euclid(stride as isize) - ((count - 1) * spacing) as isize;
            Some((
                Slide { windows: len, taps: count, first, stride: 1, spacing },
                Run { first: phase, len, step: stride },
                Run { first: tap, len: count, step },
            ))
        })
    }
}
