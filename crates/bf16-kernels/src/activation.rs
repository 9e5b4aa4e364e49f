//! Activations and their true derivatives, plain or as the gate of a product.

use cubecl::prelude::*;

use crate::error::require_alike;
use crate::expression::{Affine, Binary, Expr, Scalar, Unary};
use crate::math::{logistic, normal_distribution};
use crate::{Error, View};

/// A function of one element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// `x` times the normal distribution function.
    Gelu,
    /// The approximation of that by tanh.
    GeluTanh,
    /// `max(x, 0)`.
    Relu,
    /// `x * sigmoid(x)`.
    Silu,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
}

/// The function and its derivative. The compiler drops whichever is not used.
#[cube]
pub(crate) fn activate(x: f32, #[comptime] activation: Activation) -> (f32, f32) {
    if comptime![activation == Activation::Gelu] {
        let (cumulative, density) = normal_distribution(x);
        (x * cumulative, fma(x, density, cumulative))
    } else if comptime![activation == Activation::GeluTanh] {
        // (1 + tanh(u)) / 2 is the logistic function of 2u, which does not cancel in the tail.
        // Clamped where it has long saturated, so that `x^3` cannot overflow.
        let square = min(x * x, 1e4f32);
        let (gate, rest) = logistic(x * fma(square, 0.071_354_814f32, 1.595_769f32));
        (x * gate, fma(gate * rest * x, fma(square, 0.214_064_45f32, 1.595_769f32), gate))
    } else if comptime![activation == Activation::Relu] {
        // A shader may compare a subnormal as 0.
        let is_off = x <= 0.0f32 && i32::reinterpret(x) <= 0;
        (select(is_off, 0.0f32, x), select(is_off, 0.0f32, 1.0f32))
    } else if comptime![activation == Activation::Silu] {
        let (gate, rest) = logistic(x);
        (x * gate, fma(gate * rest, x, gate))
    } else {
        let (gate, rest) = logistic(x);
        (gate, gate * rest)
    }
}

impl Activation {
    /// The function of `x`, times `factor` if there is one. SwiGLU is [`Self::Silu`] with a factor.
    pub fn forward(self, client: &Client, x: &View, factor: Option<&View>) -> Result<View, Error> {
        Ok(self.launch(client, x, factor, None)?.remove(0))
    }

    /// The gradient of `x`, then that of `factor` if there is one.
    pub fn backward(
        self,
        client: &Client,
        x: &View,
        factor: Option<&View>,
        dy: &View,
    ) -> Result<Vec<View>, Error> {
        self.launch(client, x, factor, Some(dy))
    }

    fn launch(
        self,
        client: &Client,
        x: &View,
        factor: Option<&View>,
        dy: Option<&View>,
    ) -> Result<Vec<View>, Error> {
        require_alike(
            x,
            &[("the factor", factor.unwrap_or(x)), ("the gradient", dy.unwrap_or(x))],
        )?;
        let views: Vec<_> = [x].into_iter().chain(factor).chain(dy).collect();
        let load = |index| Expr::of_view(&views, index);
        let factor = factor.map(|_| load(1));
        let mut results = match dy {
            Some(_) => self.gradients(load(0), factor.as_ref(), &load(views.len() - 1)),
            None => vec![self.of(load(0), factor.as_ref())],
        };
        let mut all = results.remove(0);
        let mut roots = vec![all.root()];
        roots.extend(results.iter().map(|other| all.absorb(other)));
        Ok(all.compute(client, &views, &roots, &Affine::row_major(x.shape())))
    }

    /// [`Self::forward`] as an expression.
    #[doc(hidden)]
    pub fn of<B: Clone + PartialEq>(self, x: Expr<B>, factor: Option<&Expr<B>>) -> Expr<B> {
        factor.into_iter().fold(x.unary(Unary::Activation(self)), times)
    }

    /// [`Self::backward`] as expressions.
    #[doc(hidden)]
    pub fn gradients<B: Clone + PartialEq>(
        self,
        x: Expr<B>,
        factor: Option<&Expr<B>>,
        dy: &Expr<B>,
    ) -> Vec<Expr<B>> {
        let of_factor = factor.map(|_| self.of(x.clone(), Some(dy)));
        let slope = x.unary(Unary::Slope(self));
        let mut of_x = factor.into_iter().chain([dy]).fold(slope.clone(), times);
        // As in PyTorch, it stops even a gradient that is not finite.
        if self == Self::Relu {
            of_x = of_x.unless(&slope.clone().with(Binary::Equal, Scalar::float(0.0)), &slope);
        }
        [of_x].into_iter().chain(of_factor).collect()
    }
}

fn times<B: Clone + PartialEq>(x: Expr<B>, y: &Expr<B>) -> Expr<B> {
    x.binary(Binary::Mul, y)
}
