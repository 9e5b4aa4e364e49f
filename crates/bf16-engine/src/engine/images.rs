//! What convolutions and pools ask of the engine: operands whose channels lie last, and a kernel
//! that reads an expression.

use bf16_kernels::expression::{Affine, Element};
use bf16_kernels::resample::{Resample, Resampling};

use super::kernels::{Call, Named};
use super::operands::{Rounding, viewed};
use super::values::{Expr, Formula, Recipe, Value};
use super::{Engine, Factor, Operand, Output};
use crate::counts::LOG;
use crate::op::{Op, Stores};

/// With fewer channels than a vector holds, a convolution makes its own copy anyway.
const FEWEST_CHANNELS: usize = 8;

impl Value {
    /// Whether no dimension that varies lies closer in memory than the second does.
    pub(super) fn is_channels_last(&self) -> bool {
        let mut moving = self.at.order().into_iter().filter(|&dim| self.at.strides[dim] != 0);
        moving.next_back().is_some_and(|innermost| innermost == 1)
    }
}

impl Engine {
    /// `operand` as a convolution reads it: in the type of `output`, and with dimension `innermost`
    /// last in memory. A value that waits is computed in that order, so it costs no copy.
    pub fn arrange(&mut self, operand: Operand, factor: Factor, innermost: usize, output: &Output) {
        self.operation(|this| {
            let (value, element) = (this.take(operand), output.element);
            let Value { shape, at, .. } = &value;
            let is_dense = at.distinct(shape) == value.len() && at.strides[innermost] == 1;
            let kept = this.kept_by_norm(&value).filter(|_| element != value.element);
            if kept.is_none()
                && (is_dense || shape[innermost] < FEWEST_CHANNELS || value.len() == 0)
            {
                return match element == value.element {
                    true => this.values.name(output.id, value),
                    false => this.name_rounded(value, factor, output),
                };
            }
            this.close(value.cell);
            if factor == Factor::Data && this.values.cells[value.cell].memory.is_some() {
                log::debug!(target: LOG, "repack: {shape:?} does not have its channels last");
                this.counts().repacks += 1;
            }
            let order = (0..shape.len()).filter(|&dim| dim != innermost).chain([innermost]);
            let at = Affine::for_tensor(shape, order, element);
            let is_transient = kept.is_some();
            let expr = kept.unwrap_or_else(|| this.one(&value, Rounding::IfShared));
            let cell = this.deferred_cell(Formula { expr, at: at.clone(), limits: None }, element);
            this.values.cells[cell].is_transient = is_transient;
            this.values.name(output.id, this.values.view(cell, shape, at));
        });
    }

    /// The expression of `value`, if a norm keeps what it loads anyway. The shortcut of a block that
    /// starts with a norm then rounds it again for the backward pass, and keeps no copy of its own.
    fn kept_by_norm(&self, value: &Value) -> Option<Expr> {
        let cell = &self.values.cells[value.cell];
        let Some(Recipe::Expr(formula)) = &cell.recipe else { return None };
        let waits = cell.memory.is_none() && cell.twin.is_none() && !cell.is_given_up();
        (cell.is_normalized && waits && value.len() > 0).then(|| viewed(formula, value))?
    }

    /// `operands` are what is read, and the indices for a maximum's backward pass. `outputs` are the
    /// result, and a maximum's indices if they are wanted.
    pub fn resample(
        &mut self,
        name: &'static str,
        resampling: Resampling,
        operands: &[Operand],
        outputs: &[Output],
    ) {
        self.operation(|this| {
            let mut values: Vec<_> = operands.iter().map(|&operand| this.take(operand)).collect();
            if outputs[0].shape.contains(&0) {
                return outputs.iter().for_each(|output| this.name_empty(output));
            }
            this.launch_batch();
            this.store_if_heavy(&mut values[0]);
            this.sweep();
            let mut exprs = this.read_all(&Vec::from_iter(&values), None, Rounding::IfShared);
            let mut input = exprs.remove(0);
            // A selection of half elements is held exactly in their type.
            let selected = input.as_load().filter(|_| resampling.only_selects());
            let element = match selected.map(|load| load.element) {
                Some(half) if this.half.map(Element::Float) == Some(half) => Some(half),
                _ => Some(outputs[0].element)
                    .filter(|&own| own != Element::F32 || this.half.is_none()),
            };
            // A gradient that a `Linear` left in another order is on its way to a convolution.
            let is_channels_last = values[values.len() - 1].is_channels_last()
                || (this.is_in_backward()
                    && values.len() == 1
                    && values[0].shape[1] >= FEWEST_CHANNELS);
            let resample = Resample {
                resampling,
                is_channels_last,
                indices_root: exprs.first().map(|indices| input.absorb(indices)),
                indices: outputs.get(1).map(|indices| indices.element),
            };
            let layouts =
                outputs.iter().map(|output| resample.layout(&output.shape, output.element));
            let (layouts, op) = (layouts.collect(), Op::Resample { resample, input: None });
            match element {
                Some(element) => {
                    let launched =
                        this.run_on_expression(name, &op, Stores::of(element), &[], &input);
                    this.name_outputs(name, launched, outputs);
                }
                None => this.defer_call(
                    Call::new(name, op, Named::new(), Some(input)),
                    layouts,
                    outputs,
                ),
            }
        });
    }
}
