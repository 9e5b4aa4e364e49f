//! A linear layer with a low-rank adapter: `x @ base + bias + scale * (x @ a) @ b`.
//!
//! In each pass the adapter's wide product is a second term of the layer's own, so it costs one more
//! stage of that kernel and no pass over memory.

use burn::backend::ops::{FloatTensorOps, ModuleOps};
use burn::backend::{Cube, Dispatch, DispatchTensor, TensorMetadata};

use super::matmul::Multiply;
use crate::autodiff::{BackwardPass, Function, apply};
use crate::types::Raw;

/// The places of the inputs. The first two and the bias are the layer's own.
const X: usize = 0;
const BASE: usize = 1;
const A: usize = 2;
const B: usize = 3;
const BIAS: usize = 4;

pub(crate) fn adapted_linear(
    x: DispatchTensor,
    [base, a, b]: [DispatchTensor; 3],
    bias: Option<DispatchTensor>,
    scale: f64,
) -> DispatchTensor {
    let (mut shape, last) = (x.shape(), x.shape().len() - 1);
    let x = Dispatch::float_reshape(x, [shape[..last].iter().product(), shape[last]].into());
    shape[last] = base.shape()[1];
    let own: Vec<_> = [&x, &base].into_iter().chain(&bias).collect();
    let layer = Multiply::of_layer(true, &own).filter(Multiply::takes_second_term);
    let y = match layer {
        Some(layer) => {
            let [down, up] = layer.factors_of_rank(b.shape()[0]);
            let inputs = [x, base, a, b].into_iter().chain(bias).collect();
            apply(Adapted { layer, down, up, scale }, inputs)
        }
        None => {
            let narrow =
                Dispatch::float_mul_scalar(Dispatch::linear(x.clone(), a, None), scale.into());
            let delta = Dispatch::linear(narrow, b, None);
            Dispatch::float_add(Dispatch::linear(x, base, bias), delta)
        }
    };
    Dispatch::float_reshape(y, shape)
}

struct Adapted {
    layer: Multiply,
    /// The products with `a` and with `b`.
    down: Multiply,
    up: Multiply,
    scale: f64,
}

impl Adapted {
    /// `narrow` times the scale, as a product reads it.
    fn scaled(&self, narrow: Raw) -> Raw {
        self.up.operand(X, Cube::float_mul_scalar(narrow, self.scale.into()))
    }
}

impl Function for Adapted {
    fn forward(&self, inputs: Vec<Raw>, kept: &mut Vec<Raw>) -> Raw {
        let mut inputs = inputs.into_iter();
        let [x, base, a, b] = [(); 4].map(|()| inputs.next().expect("an input"));
        let narrow = self.scaled(self.down.forward(vec![x.clone(), a], kept));
        kept.push(narrow.clone());
        self.layer.with_second_term(
            false,
            [x, base].into_iter().chain(inputs).collect(),
            [narrow, b],
        )
    }

    fn operand(&self, index: usize, input: Raw) -> Raw {
        match index {
            A | B => self.down.operand(1, input),
            BIAS => self.layer.operand(2, input),
            own => self.layer.operand(own, input),
        }
    }

    fn keeps_operands(&self) -> bool {
        self.layer.keeps_operands()
    }

    fn reads(&self, index: usize, wanted: &[bool]) -> bool {
        match index {
            X => wanted[BASE] || wanted[A],
            BASE | A => wanted[X],
            B => wanted[X] || wanted[A],
            _ => false,
        }
    }

    fn backward(&self, pass: BackwardPass) -> Vec<Option<Raw>> {
        let BackwardPass { gradient, wanted, mut inputs, mut kept } = pass;
        let [x, base, a, b] =
            [X, BASE, A, B].map(|index| self.reads(index, &wanted).then(|| inputs.take(index)));
        let dy = self.layer.operand(X, gradient.clone());
        let of_up = [b.is_some(), wanted[B]];
        let mut of_up = self.up.gradients(&mut [kept.pop(), b], dy.clone(), &of_up).into_iter();
        let of_narrow = of_up.next().flatten().map(|gradient| self.scaled(gradient));
        let narrow = || of_narrow.clone().expect("it was made for this");

        let of_x = base
            .zip(a)
            .map(|(base, a)| self.layer.with_second_term(true, vec![dy, base], [narrow(), a]));
        let of_a = wanted[A]
            .then(|| self.down.gradients(&mut [x.clone(), None], narrow(), &[false, true]));
        let own = [false, wanted[BASE], wanted.get(BIAS) == Some(&true)];
        let own = match own.contains(&true) {
            true => self.layer.gradients(&mut [x, None], gradient, &own),
            false => vec![None; 3],
        };
        let [_, of_base, of_bias] = own.try_into().expect("a gradient for each");
        vec![
            of_x,
            of_base,
            of_a.and_then(|mut both| both.remove(1)),
            of_up.next().flatten(),
            of_bias,
        ]
    }
}
