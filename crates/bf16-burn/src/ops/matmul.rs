//! `Tensor::matmul` and `Linear`, which differ only in their ranks and the bias.

use std::sync::Arc;

use bf16_engine::{Factor, Op, Product, Role};
use bf16_kernels::gemm::Gemm;
use burn::backend::{DispatchTensor, TensorMetadata};
use burn::tensor::{DType, Shape};
use burn_dispatch::overrides::{OpOverrides, Stock};
use smallvec::SmallVec;

use super::accept;
use super::sum::summed_as;
use crate::autodiff::{BackwardPass, Function, apply, forward_on_operands};
use crate::counters::{count_fallback, count_not_in_fp8, counters};
use crate::installed::Installed;
use crate::launch::{launch, submit};
use crate::precision::Precision;
use crate::types::{Raw, element, kernel_dtype, spec};

const LINEAR: [&str; 2] = ["linear", "linear_backward"];
const ROLES: [Role; 3] = [Role::Lhs, Role::Rhs, Role::Bias];

pub(crate) fn matmul(lhs: DispatchTensor, rhs: DispatchTensor) -> DispatchTensor {
    match Multiply::new(["matmul", "matmul_backward"], &[&lhs, &rhs]) {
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
    match ours.then(|| Multiply::new(LINEAR, &inputs)).flatten() {
        Some(multiply) => {
            apply(multiply.in_fp8_if_it_gains(), [x, weight].into_iter().chain(bias).collect())
        }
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

struct Multiply {
    /// Of the forward and the backward pass.
    names: [&'static str; 2],
    installed: Arc<Installed>,
    shapes: Vec<Shape>,
    output: Shape,
    precision: Precision,
    fp8: bool,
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
                bias[..] == output[output.len() - 1..],
                "{op}: a bias of shape {bias:?} does not fit a result of shape {output:?}"
            );
        }
        Some(Self { names, installed, shapes, output: output.into(), precision, fp8: false })
    }

    /// A layer saves in proportion to M K N, and its casts cost in proportion to MK + KN + MN.
    fn in_fp8_if_it_gains(mut self) -> Self {
        let (options, last) = (&self.installed.options, self.output.len() - 1);
        if options.fp8 && self.precision.operands != DType::F32 {
            let sizes =
                [self.output[..last].iter().product(), self.shapes[0][last], self.output[last]];
            let harmonic_mean = 3.0 / sizes.iter().map(|&size| 1.0 / size as f64).sum::<f64>();
            self.fp8 = harmonic_mean >= options.fp8_smallest_layer as f64;
            if self.fp8 {
                counters().fp8_layers += 1
            } else {
                count_not_in_fp8("it is too small to gain")
            }
        }
        self
    }

    fn described(&self, transposed: [bool; 2], shape: &Shape) -> Product {
        let Installed { field, tree, ref options, .. } = *self.installed;
        Product {
            field,
            in_fp8: self.fp8,
            tree: options.deterministic.then_some(tree),
            transposed,
            shape: shape[..].into(),
            dtype: kernel_dtype(self.precision.results).expect("accepted"),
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

    /// Of the operands and the bias.
    fn factors(&self) -> [Factor; 3] {
        let right = if self.names == LINEAR { Factor::Parameter } else { Factor::Weights };
        [Factor::Data, right, right]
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
        // Under `mixed` the gradient may never be stored in f32, so its rounded form is summed.
        let (precision, rounded) = (self.precision, |dy| self.precision.operand(dy, Factor::Data));
        let gradient = if precision.is_mixed { rounded(gradient) } else { gradient };
        let of_bias = (wanted.get(2) == Some(&true)).then(|| gradient.clone());
        let (op, gradient) = (self.names[1], rounded(gradient));
        let rhs = wanted[1].then(|| {
            self.product(op, [true, false], &self.shapes[1], vec![inputs.take(0), gradient.clone()])
        });
        let lhs = wanted[0].then(|| {
            self.product(op, [false, true], &self.shapes[0], vec![gradient, inputs.take(1)])
        });
        // By now the gradient is stored, so the sum need not compute it again.
        let bias = of_bias.map(|gradient| {
            summed_as("bias_backward", gradient, (self.shapes[2].clone(), precision.tensors), 1.0)
        });
        vec![lhs, rhs, bias]
    }
}
