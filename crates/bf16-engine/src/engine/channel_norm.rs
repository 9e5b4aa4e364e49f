//! Batch, group and instance norm.
//!
//! Each pass launches only its sums. The result is an expression of the input and a small table, so
//! it joins the activation and the residual that follow, and is written once.

use bf16_kernels::channel_norm::{ChannelNorm, Over};
use bf16_kernels::expression::{Affine, Binary, Bound, Graph};

use super::kernels::Named;
use super::operands::{Rounding, fits};
use super::values::{Expr, Formula, Value};
use super::{Engine, Operand, Output};
use crate::op::{Op, Role, Stores};

/// All about a call of a channel norm but its tensors.
#[derive(Clone, Copy, Debug)]
pub struct Normalization {
    pub over: Over,
    pub epsilon: f32,
    /// For a batch norm, the batch's share of the averages.
    pub momentum: Option<f32>,
}

impl Engine {
    /// `operands` are `Input`, [`Gamma` and `Bias`], [two `Moment`s: the running mean and variance].
    /// `outputs` are the result, the statistics, and with a momentum the new averages.
    pub fn channel_norm(
        &mut self,
        name: &'static str,
        Normalization { over, epsilon, momentum }: Normalization,
        operands: &[(Role, Operand)],
        outputs: &[Output],
    ) {
        self.operation(|this| {
            let ([mut x], mut others) = this.take_for_sums(operands);
            this.store_if_heavy(&mut x);
            this.sweep();
            let input = this.one(&x, Rounding::IfShared);
            this.values.cells[x.cell].is_normalized = true;
            let norm = ChannelNorm { over, is_channels_last: x.is_channels_last() };
            let beta = others.iter().position(|other| other.0 == Role::Bias);
            let beta = beta.map(|place| others.remove(place).1);
            let (epsilon, momentum, root) =
                (epsilon.into(), momentum.map(Into::into), input.root());
            let op = |graph| Op::ChannelStatistics { norm, epsilon, momentum, graph, root };
            let Some(statistics) = this.run_sums(name, op, &input, &others, outputs) else {
                return;
            };
            let [mean, scale] = [0, 1].map(|row| this.table_row(&statistics, row, &x.shape));
            let beta =
                beta.map(|beta| this.per_channel(&beta, 0, [0, beta.at.strides[0]], &x.shape));
            let y = ChannelNorm::output(input.binary(Binary::Sub, &mean), &scale, beta.as_ref());
            this.name_like(y, &x, &outputs[0]);
            this.values.name(outputs[1].id, statistics);
        });
    }

    /// `operands` are `Input`, `Gradient`, `Statistics`, [`Gamma`]. `outputs` are the gradients of the
    /// input, and of any gamma and beta.
    pub fn channel_norm_backward(
        &mut self,
        name: &'static str,
        over: Over,
        operands: &[(Role, Operand)],
        outputs: &[Output],
    ) {
        self.operation(|this| {
            let ([x, mut dy], others) = this.take_for_sums(operands);
            this.store_if_heavy(&mut dy);
            this.sweep();
            let statistics = &others[0].1;
            let [mean, scale] = [0, 1].map(|row| this.table_row(statistics, row, &x.shape));
            let terms = |this: &mut Self, dy: &Value| {
                let [dy, input] = this.read([dy, &x], &x.shape, Rounding::IfShared);
                (dy, input.binary(Binary::Sub, &mean))
            };
            let (mut gradient, mut centered) = terms(this, &dy);
            // Two more rows of the statistics stand in for the corrections.
            let stand_ins = [2, 3].map(|row| this.table_row(statistics, row, &x.shape));
            if !fits([&ChannelNorm::gradient(
                gradient.clone(),
                centered.clone(),
                &scale,
                &stand_ins,
            )]) {
                this.store(&mut dy);
                (gradient, centered) = terms(this, &dy);
            }
            let mut sums = gradient.clone();
            let product = sums.absorb(&gradient.clone().binary(Binary::Mul, &centered).settled());
            let norm = ChannelNorm { over, is_channels_last: x.is_channels_last() };
            let roots = [sums.root(), product];
            let op = |graph| Op::ChannelCorrections { norm, graph, roots };
            // The first output stands for the table, so that the others keep their places.
            let padded = [&outputs[..1], outputs].concat();
            let Some(table) = this.run_sums(name, op, &sums, &others, &padded) else { return };
            let corrections = [0, 1].map(|row| this.table_row(&table, row, &x.shape));
            let dx = ChannelNorm::gradient(gradient, centered, &scale, &corrections);
            let dx = this.name_like(dx, &x, &outputs[0]);
            // It goes to the product that made the input, though another branch may come first.
            if let Some(half) = this.common_half([&x]).filter(|_| this.half.is_some()) {
                this.guess_twin(&dx, half);
            }
        });
    }

    /// The first `N` operands, which may wait, and the others, which are stored.
    fn take_for_sums<const N: usize>(
        &mut self,
        operands: &[(Role, Operand)],
    ) -> ([Value; N], Named) {
        let mut values: Named =
            operands.iter().map(|&(role, operand)| (role, self.take(operand))).collect();
        self.launch_batch();
        let first = std::array::from_fn(|_| values.remove(0).1);
        values.iter_mut().for_each(|(role, value)| self.store_as(*role, value));
        (first, values)
    }

    /// Launches the sums of `terms`, and returns their table. The rest of what they give are
    /// `outputs[2..]`. If they cannot run, all the outputs are lost.
    fn run_sums(
        &mut self,
        name: &'static str,
        op: impl FnOnce(Graph<bool>) -> Op,
        terms: &Expr,
        stored: &Named,
        outputs: &[Output],
    ) -> Option<Value> {
        let Bound { graph, buffers, words } = self.bound(terms);
        let (op, buffers) = (op(graph), (Role::Input, buffers));
        let launched = self.run_with_buffers(name, op, Stores::F32, stored, buffers, &words);
        let mut tensors = match launched {
            Ok(tensors) => tensors.into_iter(),
            Err(cause) => {
                outputs.iter().for_each(|output| self.lose(name, output, &cause));
                return None;
            }
        };
        let table = self.value_of(tensors.next().expect("a table"));
        for (tensor, output) in tensors.zip(&outputs[2..]) {
            let value = self.value_of(tensor);
            self.values.name(output.id, value);
        }
        Some(table)
    }

    fn table_row(&self, table: &Value, row: isize, shape: &[usize]) -> Expr {
        let strides = &table.at.strides;
        self.per_channel(table, row * strides[0], [strides[1], strides[2]], shape)
    }

    /// Loads `value` from `skipped` on, with `strides` along the images and the channels of `shape`.
    fn per_channel(
        &self,
        value: &Value,
        skipped: isize,
        strides: [isize; 2],
        shape: &[usize],
    ) -> Expr {
        let strides = strides.into_iter().chain(std::iter::repeat(0));
        let at = Affine::new(value.at.offset + skipped, shape, strides);
        Expr::load(value.cell, self.values.cells[value.cell].element, shape, at)
    }

    /// Names `expr`, which waits, and will lie in the order of `x`.
    fn name_like(&mut self, expr: Expr, x: &Value, output: &Output) -> Value {
        let element = output.element;
        let at = Affine::for_tensor(&x.shape, x.at.order().into_iter(), element);
        let cell = self.deferred_cell(Formula { expr, at: at.clone(), limits: None }, element);
        let value = self.values.view(cell, &x.shape, at);
        self.values.name(output.id, value.clone());
        self.bound_readers(cell);
        value
    }
}
