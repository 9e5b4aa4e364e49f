//! Random tensors, as expressions. Each takes its stream of bits when it is asked for, so its
//! values do not depend on when it is computed, or how often.

use bf16_kernels::Dtype;
use bf16_kernels::expression::{Affine, Binary, Element, Kind, Scalar, Unary};
use half::{bf16, f16};
use rand::{Rng, SeedableRng};

use super::values::{Expr, Formula, Value};
use super::{Engine, Output};
use crate::capture::refusals;

#[derive(Clone, Copy, Debug)]
pub enum Distribution {
    /// From the first up to, but never reaching, the second.
    Uniform(f64, f64),
    /// 1 with this probability, and otherwise 0.
    Bernoulli(f64),
    /// A mean and a standard deviation.
    Normal(f64, f64),
}

impl Engine {
    pub fn seed(&mut self, seed: u64) {
        self.tracer().into_iter().for_each(|tracer| tracer.refuse(refusals::SEEDS));
        self.random = SeedableRng::seed_from_u64(seed);
    }

    pub fn random(&mut self, distribution: Distribution, output: &Output) {
        let Output { id, ref shape, element } = *output;
        let draws = [(); 2].map(|()| self.random.next_u64());
        self.tracer().into_iter().for_each(|tracer| tracer.note_draws(draws));
        let [first, second] = draws.map(|draw| Expr::random(shape, draw));
        let float = |value: f64| Scalar::float(value as f32);
        let (mut limits, is_float) = (None, element.kind() == Kind::Float);
        let expr = match distribution {
            Distribution::Uniform(low, high) if is_float => {
                let (low, last) = (low as f32, (high as f32).next_down().max(low as f32));
                limits = Some(representable(element, low, last));
                let spread =
                    first.unary(Unary::Fraction).with(Binary::Mul, float(high - f64::from(low)));
                spread
                    .with(Binary::Add, Scalar::float(low))
                    .with(Binary::AtMost, Scalar::float(last))
            }
            Distribution::Uniform(low, high) => {
                let (low, long) = (low.ceil() as i64, |value| Scalar::int(Kind::Long, value));
                let bits =
                    |word: Expr, mask| word.convert(Element::I64).with(Binary::And, long(mask));
                let wide = bits(first, i32::MAX.into()).with(Binary::ShiftLeft, long(32));
                let wide = wide.binary(Binary::Or, &bits(second, u32::MAX.into()));
                let count = (high.ceil() as i64).saturating_sub(low).max(1);
                wide.with(Binary::Rem, long(count)).with(Binary::Add, long(low))
            }
            Distribution::Bernoulli(probability) => first
                .unary(Unary::Fraction)
                .with(Binary::Less, float(probability))
                .convert(element.wide()),
            // By Box and Muller. The radius takes a fraction above 0, up to 1.
            Distribution::Normal(mean, deviation) => {
                let fraction =
                    first.unary(Unary::Fraction).with(Binary::Add, float(0.5f64.powi(24)));
                let squared = fraction.unary(Unary::Log).with(Binary::Mul, float(-2.0));
                let radius = squared.with(Binary::AtLeast, float(0.0)).unary(Unary::Sqrt);
                let angle =
                    second.unary(Unary::Fraction).with(Binary::Mul, float(std::f64::consts::PI));
                let unit = radius.binary(Binary::Mul, &angle.unary(Unary::Cos));
                unit.with(Binary::Mul, float(deviation)).with(Binary::Add, float(mean))
            }
        };
        let expr = if is_float { expr } else { expr.convert(element) };
        self.operation(|this| {
            if shape.contains(&0) {
                return this.name_empty(output);
            }
            let at = Affine::for_tensor(shape, 0..shape.len(), element);
            let cell = this.deferred_cell(Formula { expr, at: at.clone(), limits }, element);
            this.values.name(id, Value { cell, shape: shape.clone(), at, element });
        });
    }
}

/// The least and the greatest value of `element` from `first` to `last`, or those two if it has none.
fn representable(element: Element, first: f32, last: f32) -> [f32; 2] {
    let Element::Float(dtype @ (Dtype::Bf16 | Dtype::F16)) = element else { return [first, last] };
    let is_bf16 = dtype == Dtype::Bf16;
    let round = |x| if is_bf16 { bf16::from_f32(x).to_bits() } else { f16::from_f32(x).to_bits() };
    let widen = |x| if is_bf16 { bf16::from_bits(x).to_f32() } else { f16::from_bits(x).to_f32() };
    // The bits of a float count up with its magnitude.
    let at_most = |limit: f32| match round(limit) {
        nearest if widen(nearest) <= limit => widen(nearest),
        nearest if limit > 0.0 => widen(nearest - 1),
        nearest => widen(nearest + 1),
    };
    let [least, greatest] = [-at_most(-first), at_most(last)];
    if least <= greatest { [least, greatest] } else { [first, last] }
}
