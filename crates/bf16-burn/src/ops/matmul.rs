//! `Tensor::matmul` and `Linear`, which differ only in their ranks and the bias.

use std::sync::Arc;

use bf16_engine::{Factor, Op, Order, Product, Role};
use bf16_kernels::gemm::{Gemm, KTree};
use burn::backend::{DispatchTensor, TensorMetadata};
use burn::tensor::{DType, Shape};
use burn_dispatch::overrides::{OpOverrides, Stock};
use smallvec::SmallVec;

use super::accept;
use super::sum::summed_as;
use crate::autodiff::{BackwardPass, Function, apply, forward_on_operands, is_tracked};
use crate::counters::{count_fallback, count_not_in_fp8, counters};
use crate::installed::Installed;
use crate::launch::{launch, launch_many, submit};
use crate::precision::Precision;
use crate::queue::Tensors;
use crate::types::{Raw, element, kernel_dtype, spec};

const MATMUL: [&str; 2] = ["matmul", "matmul_backward"];
const LINEAR: [&str; 2] = ["linear", "linear_backward"];
const ROLES: [Role; 3] = [Role::Lhs, Role::Rhs, Role::Bias];

pub(crate) fn matmul(lhs: DispatchTensor, rhs: DispatchTensor) -> DispatchTensor {
    match Multiply::new(MATMUL, &[&lhs, &rhs]) {
        Some(multiply) => apply(multiply, vec![lhs, rhs]),
        None => Stock.float_matmul(lhs, rhs),
    }
}

pub(crate) fn linear(
    x: DispatchTensor,
    weight: DispatchTensor,
    bias: Option<DispatchTensor>,
) -> DispatchTensor {
    let inputs: Vec<_> = [&x, &weight].into_iter().chain(&bias).collect();
    // Burn's own `linear` ends in `matmul`, which counts the fallback.
    let ours =
        Installed::on(&x.device()).is_none_or(|installed| installed.precision(x.dtype()).is_some());
    match ours.then(|| Multiply::of_layer(true, &inputs)).flatten() {
        Some(multiply) => apply(multiply, [x, weight].into_iter().chain(bias).collect()),
        None => Stock.linear(x, weight, bias),
    }
}

/// One launch of the GEMM, whose result is a tensor of `dtype`. `inputs` are the operands, and the
/// bias if there is one.
pub(crate) fn multiply(
    name: &'static str,
    product: Product,
    inputs: impl IntoIterator<Item = Raw>,
    dtype: DType,
) -> Raw {
    let output = (product.shape[..].into(), dtype);
    let inputs = ROLES.into_iter().zip(inputs);
    launch(name, Op::Product(product), inputs, output)
}

#[derive(Clone)]
pub(crate) struct Multiply {
    /// Of the forward and the backward pass.
    names: [&'static str; 2],
    installed: Arc<Installed>,
    shapes: Vec<Shape>,
    output: Shape,
    precision: Precision,
    fp8: bool,
    /// Whether no gradient flows to the right operand.
    is_frozen: bool,
}

impl Multiply {
    fn new(names: [&'static str; 2], inputs: &[&DispatchTensor]) -> Option<Self> {
        let (op, dtype) = (names[0], inputs[0].dtype());
        let installed = accept(op, inputs)?;
        let Some(precision) = installed.precision(dtype) else {
            count_fallback(&installed, op, "its operands are f32, and autocast is off");
            return None;
        };
        let shapes: Vec<_> = inputs.iter().map(|input| input.shape()).collect();
        let output = crate::error::or_panic(op, Gemm::result_shape(&shapes[0], &shapes[1]));
        if let Some(bias) = shapes.get(2) {
            assert!(
                bias[..] == output[output.len() - 1..] || bias[..] == [1],
                "{op}: a bias of shape {bias:?} does not fit a result of shape {output:?}"
            );
        }
        let (output, is_frozen) = (output.into(), !is_tracked(inputs[1]));
        Some(Self { names, installed, shapes, output, precision, fp8: false, is_frozen })
    }

    /// That of `linear` if the layer `is_linear`, or else of `matmul`.
    pub(crate) fn of_layer(is_linear: bool, inputs: &[&DispatchTensor]) -> Option<Self> {
        match is_linear {
            true => Self::new(LINEAR, inputs).map(Self::in_fp8_if_it_gains),
            false => Self::new(MATMUL, inputs),
        }
    }

    /// The type of its tensors.
    pub(crate) fn dtype(&self) -> DType {
        self.precision.tensors
    }

    /// The result for some rows of a matrix, as a tensor of the type that it is rounded to.
    pub(crate) fn rounded(&self, operands: Vec<Raw>) -> Raw {
        let shape = [operands[0].shape()[0], self.output[1]].into();
        multiply(
            self.names[0],
            self.described([false, false], &shape),
            operands,
            self.precision.results,
        )
    }

    /// The f32 gradients that such rows give, from the rounded rows, weights and result's gradient.
    pub(crate) fn wide_gradients(
        &self,
        [x, weights, dy]: [Raw; 3],
        wanted: &[bool],
    ) -> Vec<Option<Raw>> {
        // No loss scale has reached these sums, so none could keep them inside the range of f16.
        let results =
            if self.precision.results == DType::F16 { DType::F32 } else { self.precision.results };
        let part = Self {
            shapes: [x.shape()].into_iter().chain(self.shapes[1..].iter().cloned()).collect(),
            precision: Precision { tensors: DType::F32, results, is_mixed: true, ..self.precision },
            ..self.clone()
        };
        part.gradients(&mut [Some(x), Some(weights)], dy, wanted)
    }

    /// The two products of an adapter to this layer of matrices.
    pub(super) fn factors_of_rank(&self, rank: usize) -> [Self; 2] {
        let (rows, [inputs, outputs]) = (self.output[0], self.shapes[1].dims());
        [[inputs, rank], [rank, outputs]].map(|[depth, width]| Self {
            shapes: vec![[rows, depth].into(), [depth, width].into()],
            output: [rows, width].into(),
            is_frozen: false,
            ..self.clone()
        })
    }

    /// Whether its kernel can add another product of matrices.
    pub(super) fn takes_second_term(&self) -> bool {
        self.precision.operands != DType::F32
            && !self.fp8
            && self.order(false) == Order::Tuned
            && self.shapes.iter().all(|shape| shape.len() <= 2 && shape.num_elements() > 0)
    }

    /// The result, or with `is_backward` the left operand's gradient, plus the like of `second`.
    pub(super) fn with_second_term(
        &self,
        is_backward: bool,
        first: Vec<Raw>,
        second: [Raw; 2],
    ) -> Raw {
        let shape = if is_backward { &self.shapes[0] } else { &self.output };
        let op = Op::Product(self.described([false, is_backward], shape));
        let second = [Role::SecondLhs, Role::SecondRhs].into_iter().zip(second);
        let (inputs, output) = (ROLES.into_iter().zip(first).chain(second), shape.clone());
        launch(self.names[usize::from(is_backward)], op, inputs, (output, self.dtype()))
    }

    /// From the operands that the wanted ones need, and the result's gradient.
    pub(super) fn gradients(
        &self,
        operands: &mut [Option<Raw>; 2],
        gradient: Raw,
        wanted: &[bool],
    ) -> Vec<Option<Raw>> {
        let mut take = |index: usize| operands[index].take().expect("it was kept for this");
        // Under `mixed` the gradient may never be stored in f32, so its rounded form is summed.
        let (precision, rounded) = (self.precision, |dy| self.precision.operand(dy, Factor::Data));
        let gradient = if precision.is_mixed { rounded(gradient) } else { gradient };
        let joins_bias = wanted[1..] == [true, true] && self.can_join_bias();
        let of_bias = (wanted.get(2) == Some(&true) && !joins_bias).then(|| gradient.clone());
        let (op, gradient) = (self.names[1], rounded(gradient));
        let lhs = wanted[0].then(|| {
            self.product(op, [false, true], &self.shapes[0], vec![gradient.clone(), take(1)])
        });
        if joins_bias {
            let both = self.weights_and_bias([take(0), gradient]);
            return [lhs].into_iter().chain(both.into_iter().map(Some)).collect();
        }
        let rhs = wanted[1]
            .then(|| self.product(op, [true, false], &self.shapes[1], vec![take(0), gradient]));
        // By now the gradient is stored, so the sum need not compute it again.
        let bias = of_bias.map(|gradient| {
            summed_as("bias_backward", gradient, (self.shapes[2].clone(), precision.tensors), 1.0)
        });
        vec![lhs, rhs, bias]
    }

    /// A layer saves in proportion to M K N, and its casts cost in proportion to MK + KN + MN.
    fn in_fp8_if_it_gains(mut self) -> Self {
        let (options, last) = (&self.installed.options, self.output.len() - 1);
        if options.fp8 && self.precision.operands != DType::F32 {
            let sizes =
                [self.output[..last].iter().product(), self.shapes[0][last], self.output[last]];
            let harmonic_mean = 3.0 / sizes.iter().map(|&size| 1.0 / size as f64).sum::<f64>();
            let is_large = harmonic_mean >= options.fp8_smallest_layer as f64;
            let reasons = [
                (!is_large, "it is too small to gain"),
                (sizes.contains(&0), "an empty dimension"),
                (self.shapes[1].len() > 2, "a batch that does not merge into the matrices"),
            ];
            match reasons.into_iter().find(|reason| reason.0) {
                Some((_, reason)) => count_not_in_fp8(reason),
                None => {
                    self.fp8 = true;
                    counters().fp8_layers += 1;
                }
            }
        }
        self
    }

    /// The gradient of weights sums over the batch, so it need only repeat unless a layer may be sharded.
    fn order(&self, is_of_weights: bool) -> Order {
        let Installed { tree, ref options, .. } = *self.installed;
        let is_plain = KTree::coarse(1).is_ok_and(|leaf| leaf == tree);
        match options.deterministic {
            true if is_of_weights && is_plain && self.precision.operands != DType::F32 => {
                Order::Fixed
            }
            true => Order::Tree(tree),
            false => Order::Tuned,
        }
    }

    fn described(&self, transposed: [bool; 2], shape: &Shape) -> Product {
        let is_of_weights = transposed[0] && shape.iter().rev().skip(2).all(|&size| size == 1);
        Product {
            field: self.installed.field,
            in_fp8: self.fp8,
            order: self.order(is_of_weights),
            transposed,
            shape: shape[..].into(),
            dtype: kernel_dtype(self.precision.results).expect("accepted"),
            column_sums: None,
        }
    }

    fn product(
        &self,
        op: &'static str,
        transposed: [bool; 2],
        shape: &Shape,
        inputs: Vec<Raw>,
    ) -> Raw {
        multiply(op, self.described(transposed, shape), inputs, self.precision.tensors)
    }

    /// Whether the product that gives the weights' gradient can give the bias's too. It sums the
    /// gradient as it reads that, and in an order that depends on its tiles.
    fn can_join_bias(&self) -> bool {
        let Precision { tensors, operands, is_mixed, .. } = self.precision;
        (is_mixed || tensors == operands)
            && !self.fp8
            && !matches!(self.order(true), Order::Tree(_))
            && self.shapes[1].len() == 2
            && self.shapes[2][0] == self.shapes[1][1]
            && self.shapes.iter().all(|shape| shape.num_elements() > 0)
    }

    /// Their gradients, from the input and the output's gradient.
    fn weights_and_bias(&self, operands: [Raw; 2]) -> Tensors {
        let dtype = self.precision.tensors;
        let product = Product {
            column_sums: kernel_dtype(dtype),
            ..self.described([true, false], &self.shapes[1])
        };
        let outputs = [1, 2].map(|index| (self.shapes[index].clone(), dtype));
        launch_many(self.names[1], Op::Product(product), ROLES.into_iter().zip(operands), &outputs)
    }

    /// What the operands and the bias are likely to be.
    fn factors(&self) -> [Factor; 3] {
        match (self.names == LINEAR, self.is_frozen) {
            (true, true) => [Factor::Data, Factor::Frozen, Factor::Parameter],
            (true, false) => [Factor::Data, Factor::Parameter, Factor::Parameter],
            (false, _) => [Factor::Data, Factor::Weights, Factor::Weights],
        }
    }
}

impl Function for Multiply {
    fn forward(&self, inputs: Vec<Raw>, _: &mut Vec<Raw>) -> Raw {
        self.product(self.names[0], [false, false], &self.output, inputs)
    }

    fn operand(&self, index: usize, input: Raw) -> Raw {
        self.precision.operand(input, self.factors()[index])
    }

    /// Generation is bound by the host, so the engine gets one task for the rounding and the product.
    fn forward_only(&self, inputs: Vec<Raw>) -> Raw {
        let Precision { tensors, operands, is_mixed, .. } = self.precision;
        if !is_mixed || inputs.iter().any(|input| spec(input).1 == operands) {
            return forward_on_operands(self, inputs);
        }
        let (name, factors) = (self.names[0], self.factors());
        let op = Op::Product(self.described([false, false], &self.output));
        let (half, output) = (element(operands).expect("accepted"), (self.output.clone(), tensors));
        let mut outputs = submit(name, inputs.into(), &[output], move |engine, inputs, outputs| {
            let rounded = |(i, &input)| (ROLES[i], engine.narrowed(i, input, factors[i], half));
            let named: SmallVec<[_; 3]> = inputs.iter().enumerate().map(rounded).collect();
            engine.launch(name, op, &named, outputs);
        });
        outputs.remove(0)
    }

    fn keeps_operands(&self) -> bool {
        self.precision.is_mixed
    }

    /// Each operand is needed for the other's gradient.
    fn reads(&self, index: usize, wanted: &[bool]) -> bool {
        index < 2 && wanted[1 - index]
    }

    fn backward(&self, pass: BackwardPass) -> Vec<Option<Raw>> {
        let BackwardPass { gradient, wanted, mut inputs, .. } = pass;
        let mut operands =
            [0, 1].map(|index| self.reads(index, &wanted).then(|| inputs.take(index)));
        self.gradients(&mut operands, gradient, &wanted)
    }
}
