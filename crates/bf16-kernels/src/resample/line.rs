//! One axis of a resampling: which inputs an output takes, and with what weights.

use cubecl::prelude::*;

use super::{Axis, Rule};

impl Rule {
    fn clamps(self) -> bool {
        matches!(self, Self::Linear { .. } | Self::Cubic { .. })
    }

    fn has_windows(self) -> bool {
        matches!(self, Self::Max | Self::Average { .. })
    }
}

/// Output `o` starts at input `(o * step + start) / denominator - lead`, and the remainder of that
/// division is its distance from a whole pixel.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Line {
    pub(super) inputs: i32,
    outputs: usize,
    step: usize,
    start: usize,
    denominator: usize,
    lead: i32,
    taps: i32,
    dilation: i32,
    /// `None` for an axis that the tensor lacks.
    #[cube(comptime)]
    rule: Option<Rule>,
    #[cube(comptime)]
    is_backward: bool,
}

/// The argument, and the largest number that its arithmetic reaches.
pub(super) fn line(rule: Rule, axis: Option<&Axis>, is_backward: bool) -> (LineLaunch, usize) {
    let Axis { inputs, outputs, taps, stride, dilation, padding } =
        axis.copied().unwrap_or(Axis::resized(1, 1));
    let filter = |taps: usize, aligns_corners: bool| match aligns_corners {
        true => ([inputs - 1, 0, (outputs - 1).max(1)], taps / 2 - 1, taps),
        false => ([2 * inputs, inputs + outputs, 2 * outputs], taps / 2, taps),
    };
    let ([step, start, denominator], lead, taps) = match rule {
        Rule::Max | Rule::Average { .. } => ([stride, 0, 1], padding, taps),
        Rule::Adaptive | Rule::Nearest { is_centered: false } => ([inputs, 0, outputs], 0, 1),
        Rule::Nearest { is_centered: true } => ([2 * inputs, inputs, 2 * outputs], 0, 1),
        Rule::Linear { aligns_corners } => filter(2, aligns_corners),
        Rule::Cubic { aligns_corners } => filter(4, aligns_corners),
        Rule::Lanczos { aligns_corners } => filter(6, aligns_corners),
    };
    let reach = (outputs + 2) * step + start + (inputs + lead + 2) * denominator;
    let [inputs, lead, taps, dilation] = [inputs, lead, taps, dilation].map(|size| size as i32);
    let rule = axis.map(|_| rule);
    let line = LineLaunch::new(
        inputs,
        outputs,
        step,
        start,
        denominator,
        lead,
        taps,
        dilation,
        rule,
        is_backward,
    );
    (line, reach)
}

/// The inputs of one output.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub(super) struct Window {
    first: i32,
    taps: i32,
    /// How far the output lies past the input before it.
    fraction: f32,
    /// Of the sum of its weighted taps.
    divisor: f32,
}

/// The positions that one result reads.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub(super) struct Reach {
    own: i32,
    /// In the backward pass its taps are outputs, of which some may not take the input.
    window: Window,
}

#[cube]
impl Reach {
    pub(super) fn count(&self) -> i32 {
        self.window.taps
    }

    pub(super) fn divisor(&self) -> f32 {
        self.window.divisor
    }
}

#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub(super) struct Term {
    pub(super) position: i32,
    pub(super) weight: f32,
    pub(super) exists: bool,
}

#[cube]
impl Line {
    pub(super) fn reach(&self, own: usize) -> Reach {
        let window = if comptime![self.rule.is_none()] {
            whole(0i32, 1i32)
        } else if comptime![self.is_backward] {
            self.outputs_near(own)
        } else {
            self.window(own)
        };
        Reach { own: own as i32, window }
    }

    pub(super) fn term(&self, reach: Reach, index: i32) -> Term {
        if comptime![self.rule.is_none()] {
            Term { position: 0i32.runtime(), weight: 1.0f32.runtime(), exists: true.runtime() }
        } else if comptime![self.is_backward] {
            let output = reach.window.first + index;
            let window = self.window(output as usize);
            let share = self.share(window, reach.own);
            Term { position: output, weight: share.0 / window.divisor, exists: share.1 }
        } else {
            self.tap(reach.window, index)
        }
    }

    fn window(&self, output: usize) -> Window {
        let rule = comptime![self.rule.unwrap()];
        let numerator = output * self.step + self.start;
        let quotient =
            if comptime![rule.has_windows()] { numerator } else { numerator / self.denominator };
        let first = quotient as i32 - self.lead;
        let remainder = numerator - quotient * self.denominator;
        let fraction = f32::cast_from(remainder) / f32::cast_from(self.denominator);
        let mut window = Window { first, taps: self.taps, fraction, divisor: 1.0f32.runtime() };
        if comptime![rule == Rule::Adaptive] {
            window.taps = (numerator + self.step).div_ceil(self.denominator) as i32 - first;
            window.divisor = f32::cast_from(window.taps);
        } else if comptime![matches!(rule, Rule::Average { .. })] {
            let counted = comptime![i32::from(rule == Rule::Average { counts_padding: true })];
            let margin = self.lead * counted;
            let len = min(first + self.taps, self.inputs + margin) - max(first, -margin);
            window.divisor = f32::cast_from(max(len, 1i32));
        } else if comptime![matches!(rule, Rule::Lanczos { .. })] {
            let mut sum = 0.0f32;
            for index in 0..self.taps {
                let term = self.tap(window, index);
                sum += select(term.exists, term.weight, 0.0f32);
            }
            window.divisor = sum;
        }
        window
    }

    fn tap(&self, window: Window, index: i32) -> Term {
        let rule = comptime![self.rule.unwrap()];
        let position = window.first + index * self.dilation;
        let clamped = clamp(position, 0i32, self.inputs - 1);
        let distance = (window.fraction - f32::cast_from(index + 1 - self.taps / 2)).abs();
        let exists = comptime![rule.clamps()].runtime() || position == clamped;
        Term { position: clamped, weight: weight(distance, rule), exists }
    }

    /// The weight of `input` in `window`, and whether it is among its taps.
    fn share(&self, window: Window, input: i32) -> (f32, bool) {
        let rule = comptime![self.rule.unwrap()];
        if comptime![rule.clamps()] {
            let mut sum = 0.0f32;
            let mut exists = false;
            for index in 0..self.taps {
                let term = self.tap(window, index);
                sum += select(term.position == input, term.weight, 0.0f32);
                exists = exists || term.position == input;
            }
            (sum, exists)
        } else if comptime![rule == Rule::Max] {
            // The indices tell.
            (1.0f32.runtime(), true.runtime())
        } else {
            (self.tap(window, input - window.first).weight, true.runtime())
        }
    }

    /// The outputs whose windows span `input`.
    fn outputs_near(&self, input: usize) -> Window {
        let rule = comptime![self.rule.unwrap()];
        if comptime![rule == Rule::Adaptive] {
            let end = ((input + 1) * self.denominator).div_ceil(self.step);
            whole((input * self.denominator / self.step) as i32, end as i32)
        } else {
            let (input, clamps) = (input as i32, comptime![rule.clamps()].runtime());
            let first = self.first_from(input - (self.taps - 1) * self.dilation);
            let end = self.first_from(input + 1);
            whole(
                select(clamps && input == 0, 0i32, first),
                select(clamps && input == self.inputs - 1, self.outputs as i32, end),
            )
        }
    }

    /// The first output whose window starts at `position` or later.
    fn first_from(&self, position: i32) -> i32 {
        let numerator = max(position + self.lead, 0i32) as usize * self.denominator;
        let steps = (max(numerator, self.start) - self.start).div_ceil(max(self.step, 1usize));
        min(steps, self.outputs) as i32
    }
}

#[cube]
fn whole(first: i32, end: i32) -> Window {
    Window { first, taps: end - first, fraction: 0.0f32.runtime(), divisor: 1.0f32.runtime() }
}

/// Of an input that lies `distance` from the output.
#[cube]
fn weight(distance: f32, #[comptime] rule: Rule) -> f32 {
    const A: f32 = -0.75;

    if comptime![matches!(rule, Rule::Linear { .. })] {
        1.0f32 - distance
    } else if comptime![matches!(rule, Rule::Cubic { .. })] {
        let near = fma(fma(A + 2.0, distance, -(A + 3.0)), distance * distance, 1.0f32);
        let far = A * (distance - 1.0f32) * (distance - 2.0f32) * (distance - 2.0f32);
        select(distance < 1.0f32, near, far)
    } else if comptime![matches!(rule, Rule::Lanczos { .. })] {
        sinc(distance) * sinc(distance / 3.0f32)
    } else {
        1.0f32.runtime()
    }
}

/// `sin(pi x) / (pi x)`, for `x` from 0 on. A shader's own sine may be off by 2^-11.
#[cube]
fn sinc(x: f32) -> f32 {
    let nearest = (x + 0.5f32).floor();
    let angle = (x - nearest) * std::f32::consts::PI;
    let mut series = 1.0f32;
    #[unroll]
    for term in 0..6u32 {
        let factor = comptime![-1.0 / ((12 - 2 * term) * (13 - 2 * term)) as f32];
        series = fma(series * angle * angle, factor.runtime(), 1.0f32);
    }
    let sign = select(u32::cast_from(nearest) % 2 == 0, 1.0f32, -1.0f32);
    select(nearest == 0.0f32, series, sign * series * (x - nearest) / x)
}
