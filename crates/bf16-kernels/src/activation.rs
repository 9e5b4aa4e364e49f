//! Activations and their true derivatives, plain or as the gate of a product.

use cubecl::prelude::*;

use crate::elements::{Elements, elements};
use crate::error::require_alike;
use crate::math::{logistic, normal_distribution};
use crate::ptx::await_previous_kernel;
use crate::{Error, View, grid};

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

/// The inputs are `x`, the factor if `gated`, and the output's gradient if `backward`. The outputs
/// are the result, or the gradients of `x` and of the factor.
#[cube(launch_unchecked, address_type = "dynamic")]
fn apply<S: Numeric, N: Size>(
    inputs: &Sequence<Elements<S, N>>,
    outputs: &mut Sequence<Elements<S, N>>,
    vectors: usize,
    #[comptime] activation: Activation,
    #[comptime] gated: bool,
    #[comptime] backward: bool,
    #[define(S)] _storage: ElemType,
) {
    await_previous_kernel();
    if ABSOLUTE_POS >= vectors {
        terminate!();
    }
    let mut value = inputs[0usize].read(ABSOLUTE_POS);
    let one = Vector::<f32, N>::new(1.0f32);
    let factor = if gated { inputs[1usize].read(ABSOLUTE_POS) } else { one };
    let gradient =
        if backward { inputs[comptime![1 + gated as usize]].read(ABSOLUTE_POS) } else { one };
    let mut slope = value;
    #[unroll]
    for i in 0..value.vector_size() {
        let (function, derivative) = activate(value.extract(i), activation);
        value.insert(i, function);
        slope.insert(i, derivative);
    }
    if backward {
        let (zero, mut of_x) = (Vector::<f32, N>::new(0.0f32), slope * factor * gradient);
        // As in PyTorch, it stops even a gradient that is not finite.
        if comptime![activation == Activation::Relu] {
            of_x = select_many(slope.equal(&zero), zero, of_x);
        }
        outputs.index_mut(0usize).write(ABSOLUTE_POS, of_x);
        if gated {
            outputs.index_mut(1usize).write(ABSOLUTE_POS, value * gradient);
        }
    } else {
        outputs.index_mut(0usize).write(ABSOLUTE_POS, value * factor);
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
        let count = 1 + usize::from(factor.is_some() && dy.is_some());
        let outputs: Vec<_> = (0..count).map(|_| x.empty_like(client)).collect();
        if x.len() == 0 {
            return Ok(outputs);
        }
        let inputs: Vec<_> = [x].into_iter().chain(factor).chain(dy).collect();
        let views: Vec<_> = inputs.iter().copied().chain(&outputs).collect();
        let width = grid::row_vector_width(client, &views);
        let (cubes, units) = grid::units(client, x.len() / width);
        // SAFETY: the kernel guards its index, and all the views have one shape.
        unsafe {
            apply::launch_unchecked(
                client,
                cubes,
                units,
                grid::address_type(views),
                width,
                inputs.iter().map(|view| elements(view, width)).collect(),
                outputs.iter().map(|view| elements(view, width)).collect(),
                x.len() / width,
                self,
                factor.is_some(),
                dy.is_some(),
                x.dtype.storage(client),
            );
        }
        Ok(outputs)
    }
}
