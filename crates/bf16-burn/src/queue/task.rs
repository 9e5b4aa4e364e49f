//! One of Burn's operations, in the engine's terms.

use bf16_engine::{
    Distribution, Engine, Function, Op, Operand, Output, Padding, Reduce, Role, Slices, ViewOp,
};
use bf16_kernels::expression::Sizes;
use bf16_kernels::index::Lookup;

use crate::faults::Faults;

/// The operands and outputs are in Burn's order.
pub(super) enum Task<'a> {
    Apply(Function),
    Allocate,
    Random(Distribution),
    View(ViewOp),
    Assign(Slices),
    Cat(usize),
    Pad(&'a [(usize, usize)], Padding),
    Reduce(&'static str, Reduce, Results),
    TopK(usize, Results),
    /// Along a dimension of floats.
    RunningSum(usize),
    /// The same for integers, which is ours only if they are one constant.
    CountUp(usize),
    Gather(&'static str, Lookup),
    ScatterAdd(&'static str, Lookup),
}

/// What a reduction returns.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Results {
    Values,
    Indices,
    Both,
}

impl Results {
    fn of(self, outputs: &[Output]) -> [Option<&Output>; 2] {
        [
            outputs.first().filter(|_| self != Self::Indices),
            outputs.last().filter(|_| self != Self::Values),
        ]
    }
}

impl Task<'_> {
    /// Counts it under Burn's `name`, unless it has one of ours. It returns false, having done
    /// nothing, if the operation must run on stock Burn after all.
    pub(super) fn run(
        self,
        name: &str,
        engine: &mut Engine,
        faults: &Faults,
        operands: &[Operand],
        outputs: &[Output],
    ) -> bool {
        let output = &outputs[0];
        let launches = matches!(
            self,
            Self::Reduce(..)
                | Self::TopK(..)
                | Self::RunningSum(_)
                | Self::Gather(..)
                | Self::ScatterAdd(..)
        );
        let named =
            |roles: &[Role]| Vec::from_iter(roles.iter().copied().zip(operands.iter().copied()));
        match self {
            Self::Apply(function) => engine.apply(function, operands, outputs),
            Self::Allocate => engine.allocate(output),
            Self::Random(distribution) => engine.random(distribution, output),
            Self::View(view) => engine.view(&view, operands[0], output),
            Self::Assign(slices) => engine.assign(operands[0], &slices, operands[1], output),
            Self::Cat(dim) => engine.cat(operands, dim, output),
            Self::Pad(padding, mode) => engine.pad(operands[0], padding, mode, output),
            Self::Reduce(name, reduce, results) => {
                engine.reduce(name, reduce, operands[0], results.of(outputs))
            }
            Self::TopK(dim, results) => engine.top_k(operands[0], dim, results.of(outputs)),
            Self::RunningSum(dim) => engine.launch(
                "cumsum",
                Op::RunningSum { dim, is_reversed: false },
                &named(&[Role::Input]),
                outputs,
            ),
            Self::CountUp(dim) if engine.count_up(operands[0], dim, output) => {}
            Self::CountUp(_) => return false,
            Self::Gather(name, lookup) => {
                let op = Op::Gather { lookup, fault: faults.flag(name) };
                engine.launch(name, op, &named(&[Role::Table, Role::Indices]), outputs);
            }
            Self::ScatterAdd(name, lookup) => {
                let op = Op::ScatterAdd {
                    lookup,
                    table: output.shape.clone(),
                    fault: faults.flag(name),
                };
                engine.launch(
                    name,
                    op,
                    &named(&[Role::Table, Role::Indices, Role::Input]),
                    outputs,
                );
            }
        }
        if !launches {
            engine.counts().add_fused(name);
        }
        true
    }
}

/// The check of the indices of a lookup that stock Burn makes, which reads and writes wherever they point.
pub(super) struct Check {
    pub(super) op: &'static str,
    /// What the indices index, each in turn.
    pub(super) sizes: Sizes,
}

impl Check {
    pub(super) fn run(self, engine: &mut Engine, faults: &Faults, indices: Operand, copy: Output) {
        let op = Op::ClampIndices { sizes: self.sizes, fault: faults.flag(self.op) };
        engine.launch("check_indices", op, &[(Role::Indices, indices)], &[copy]);
    }
}
