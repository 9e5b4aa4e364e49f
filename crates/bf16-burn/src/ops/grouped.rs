//! Products of groups of rows, each with a matrix of its own, as the experts of a layer need.

use std::sync::Arc;

use bf16_engine::{Factor, Op, Role};
use bf16_kernels::gemm::MOST_GROUPS;
use burn::backend::TensorMetadata;
use burn::tensor::overrides::operand;
use burn::tensor::{Int, Shape, Tensor};

use super::{accept, promoted, require_one_device};
use crate::autodiff::{BackwardPass, Function, apply_in, raw};
use crate::installed::Installed;
use crate::launch::{launch, zeros};
use crate::precision::Precision;
use crate::types::{Raw, kernel_dtype};

const OP: &str = "grouped_matmul";

/// Multiplies each group of `rows`, which are `[R, K]`, by its matrix of `weights`, which are
/// `[groups, K, N]`. Group `i` ends before row `ends[i]`, so `ends` is the running sum of the groups'
/// sizes. It stays on the device, and new sizes compile and tune nothing.
///
/// A group may be empty, and rows after the last one give zeros. An end that falls, or lies past
/// the rows, leaves its group empty, and [`check`](crate::check) reports it as an index out of
/// range. A device that is not installed reads `ends`, and multiplies the groups one by one.
///
/// ```no_run
/// # use burn::{prelude::*, tensor::IndexingUpdateOp};
/// # fn experts(tokens: Tensor<2>, weights: Tensor<3>, choices: Tensor<1, Int>) -> Tensor<2> {
/// let counts = Tensor::<1, Int>::zeros([weights.dims()[0]], &choices.device());
/// let counts = counts.scatter(0, choices.clone(), choices.ones_like(), IndexingUpdateOp::Add);
/// let sorted = tokens.select(0, choices.argsort(0));
/// bf16_burn::grouped_matmul(sorted, weights, counts.cumsum(0))
/// # }
/// ```
///
/// # Panics
/// If the shapes do not fit, or there are no groups or more than 4,096. On a device that is not
/// installed, also on a bad end.
pub fn grouped_matmul(rows: Tensor<2>, weights: Tensor<3>, ends: Tensor<1, Int>) -> Tensor<2> {
    let ([_, depth], [groups, inputs, _], [count]) = (rows.dims(), weights.dims(), ends.dims());
    assert!(
        (depth, count) == (inputs, groups),
        "{OP}: rows {:?}, weights {:?} and ends {:?} do not fit: expected [R, K], [groups, K, N] and [groups]",
        rows.dims(),
        weights.dims(),
        ends.dims()
    );
    assert!(
        (1..=MOST_GROUPS).contains(&groups),
        "{OP}: it takes 1 to {MOST_GROUPS} groups, not {groups}: split the weights"
    );
    require_one_device(OP, &[operand(&rows), operand(&ends)]);
    let floats = promoted(vec![rows.into_dispatch(), weights.into_dispatch()]);
    let Some(installed) = accept(OP, &[&floats[0], &floats[1]]) else {
        let [rows, weights] = floats.try_into().expect("two went in");
        return one_by_one(Tensor::from_dispatch(rows), Tensor::from_dispatch(weights), ends);
    };
    let (ends, dtype) = (ends.into_dispatch(), floats[0].dtype());
    let (context, shapes) = (ends.autodiff, [0, 1].map(|index| floats[index].shape()));
    let precision = installed.precision(dtype).unwrap_or(Precision::unrounded(dtype));
    let function = Grouped { installed, precision, shapes, ends: raw(ends) };
    Tensor::from_dispatch(apply_in(context, function, floats))
}

fn one_by_one(rows: Tensor<2>, weights: Tensor<3>, ends: Tensor<1, Int>) -> Tensor<2> {
    let ([len, depth], [.., width]) = (rows.dims(), weights.dims());
    let (mut parts, mut start) = (Vec::new(), 0);
    for (group, end) in ends.into_data().iter::<i64>().enumerate() {
        let end = usize::try_from(end).ok().filter(|end| (start..=len).contains(end)).unwrap_or_else(|| {
            panic!("{OP}: group {group} ends at {end}, outside {start}..={len}. Pass the running sum of the groups' sizes")
        });
        if end > start {
            let matrix = weights.clone().narrow(0, group, 1).squeeze_dim(0);
            parts.push(rows.clone().narrow(0, start, end - start).matmul(matrix));
        }
        start = end;
    }
    if parts.is_empty() && len * depth * width > 0 {
        // Both operands must still get their gradients, which are zeros whatever they hold.
        let nothing = |part: Tensor<2>| {
            let all = part.zeros_like().equal_elem(0.0);
            part.mask_fill(all, 0.0)
        };
        return nothing(rows).matmul(nothing(weights.narrow(0, 0, 1).squeeze_dim(0)));
    }
    if start < len || parts.is_empty() {
        parts.push(Tensor::zeros([len - start, width], (&rows.device(), rows.dtype())));
    }
    Tensor::cat(parts, 0)
}

struct Grouped {
    installed: Arc<Installed>,
    precision: Precision,
    /// Of the rows and of the weights.
    shapes: [Shape; 2],
    ends: Raw,
}

impl Grouped {
    fn product(
        &self,
        name: &'static str,
        transposed: [bool; 2],
        operands: [Raw; 2],
        shape: Shape,
    ) -> Raw {
        let output = (shape, self.precision.tensors);
        if self.shapes.iter().any(|shape| shape.contains(&0)) {
            return zeros(output, &self.installed);
        }
        let op = Op::GroupedProduct {
            transposed,
            dtype: kernel_dtype(self.precision.results).expect("accepted"),
            field: self.installed.field,
            fault: self.installed.state.faults.flag(OP),
        };
        let inputs = [Role::Lhs, Role::Rhs].into_iter().zip(operands);
        launch(name, op, inputs.chain([(Role::Indices, self.ends.clone())]), output)
    }
}

impl Function for Grouped {
    fn forward(&self, inputs: Vec<Raw>, _: &mut Vec<Raw>) -> Raw {
        let shape = [self.shapes[0][0], self.shapes[1][2]].into();
        self.product(OP, [false, false], inputs.try_into().expect("two operands"), shape)
    }

    fn operand(&self, index: usize, input: Raw) -> Raw {
        self.precision.operand(input, [Factor::Data, Factor::Parameter][index])
    }

    fn keeps_operands(&self) -> bool {
        self.precision.is_mixed
    }

    /// Each operand is needed for the other's gradient.
    fn reads(&self, index: usize, wanted: &[bool]) -> bool {
        wanted[1 - index]
    }

    fn backward(&self, pass: BackwardPass) -> Vec<Option<Raw>> {
        const NAME: &str = "grouped_matmul_backward";
        let BackwardPass { gradient, wanted, mut inputs, .. } = pass;
        let (gradient, [rows, weights]) =
            (self.precision.operand(gradient, Factor::Data), self.shapes.clone());
        vec![
            wanted[0].then(|| {
                self.product(NAME, [false, true], [gradient.clone(), inputs.take(1)], rows)
            }),
            wanted[1]
                .then(|| self.product(NAME, [true, false], [inputs.take(0), gradient], weights)),
        ]
    }
}
