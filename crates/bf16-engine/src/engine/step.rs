//! Gathers the optimizer's steps, which arrive one parameter at a time, into few launches.

use bf16_kernels::expression::{Affine, Element, Sizes};
use bf16_kernels::optimizer::{Form, MOST_PARAMETERS, layout};

use super::values::{CellId, Memory, Recipe, Value};
use super::{Engine, Id, Operand};
use crate::op::{Op, Role};
use crate::prepare::Operands;

const NAME: &str = "optimizer_step";
/// CubeCL keeps buffers of up to this many bytes on one page, and walks over all of them at each
/// such allocation. Larger state stays in the pools whose memory any tensor can use after it.
const SMALL: usize = 64 << 10;

/// One parameter's step. The tensors have one shape, and all but the first two are f32.
#[derive(Clone, Debug)]
pub struct Update {
    pub form: Form,
    pub words: [u32; 12],
    pub gradient: Operand,
    /// The weights, the master if there is one, and the moments; each with the id of its new value.
    pub state: Vec<(Role, Operand, Id)>,
    /// Whether the master and the moments have just been made or loaded.
    pub is_new: bool,
}

/// What the steps of one launch share.
#[derive(Clone, PartialEq)]
struct Settings {
    form: Form,
    words: [u32; 12],
    /// Of the gradients and of the weights.
    elements: [Element; 2],
    tensors: usize,
    /// The one f32 that multiplies every gradient.
    scale: Option<(CellId, isize)>,
}

/// It holds all its cells until it is launched.
pub(super) struct Batch {
    settings: Settings,
    parameters: usize,
    operands: Vec<(Role, Value)>,
    outputs: Vec<CellId>,
}

impl Engine {
    pub fn step(&mut self, update: &Update) {
        let Update { form, words, .. } = *update;
        self.operation(|this| {
            let gradient = this.take(update.gradient);
            let mut state: Vec<_> =
                update.state.iter().map(|&(role, operand, _)| (role, this.take(operand))).collect();
            let (shape, weights) =
                (gradient.shape.clone(), this.values.cells[state[0].1.cell].element);
            let Element::Float(dtype) = weights else { panic!("weights are floats") };
            let at = layout(&shape, dtype);
            let (gradient, scale) = this.gradient(gradient, &at);
            if update.is_new && (1..=SMALL).contains(&(at.span(&shape) * Element::F32.size())) {
                this.queue.is_persistent = true;
                state[1..]
                    .iter_mut()
                    .for_each(|(_, value)| *value = this.copied(value, at.clone()));
                this.queue.is_persistent = false;
            }
            state.iter_mut().for_each(|(_, value)| this.store_for_kernel(value));

            let settings = Settings {
                form,
                words,
                elements: [this.values.cells[gradient.cell].element, weights],
                tensors: state.len(),
                scale: scale.as_ref().map(|scale| (scale.cell, scale.at.offset)),
            };
            if this.batch.as_ref().is_some_and(|batch| {
                batch.settings != settings || batch.parameters == MOST_PARAMETERS
            }) {
                this.launch_batch();
            }
            let mut batch = this.batch.take().unwrap_or(Batch {
                settings,
                parameters: 0,
                operands: Vec::new(),
                outputs: Vec::new(),
            });
            for ((_, value), &(.., id)) in state.iter().zip(&update.state) {
                let cell = this.values.new_cell(
                    this.values.cells[value.cell].element,
                    at.span(&shape),
                    None,
                );
                this.values.cells[cell].recipe = Some(Recipe::Step);
                this.values.name(id, Value { cell, shape: shape.clone(), at: at.clone() });
                this.values.hold(cell);
                batch.outputs.push(cell);
            }
            let scale = scale.filter(|_| batch.parameters == 0).map(|scale| (Role::Scale, scale));
            for operand in scale.into_iter().chain([(Role::Gradient, gradient)]).chain(state) {
                this.values.hold(operand.1.cell);
                batch.operands.push(operand);
            }
            batch.parameters += 1;
            this.batch = Some(batch);
            this.counts().add_op(NAME, true);
            if form.clips_norm {
                this.counts().add_op("gradient_norm", true);
            }
        });
    }

    /// Launches the steps that are waiting, if any are.
    pub(super) fn launch_batch(&mut self) {
        let Some(Batch { settings, operands, outputs, .. }) = self.batch.take() else { return };
        let op = Op::Step(settings.form);
        let tensors: Operands = operands
            .iter()
            .map(|(role, value)| (*role, self.tensor(value, op.overwrites(*role))))
            .collect();
        let mut launched = self.run(op, tensors, &settings.words).map(IntoIterator::into_iter);
        for cell in outputs {
            let (len, element) = (self.values.cells[cell].len, self.values.cells[cell].element);
            let memory = match &mut launched {
                Ok(tensors) => {
                    Memory::of(tensors.next().expect("an output for each").into_parts().0, element)
                }
                Err(cause) => self.lost(NAME, len, element, cause),
            };
            self.values.cells[cell].recipe = None;
            self.values.store(cell, memory);
            self.values.release(cell);
        }
        operands.into_iter().for_each(|(_, value)| self.values.release(value.cell));
    }

    /// A stored gradient for weights that lie at `at`, and the f32 that multiplies it, if one does.
    /// Clipping by the global norm and a loss scale leave such products, which need not be stored.
    fn gradient(&mut self, mut gradient: Value, at: &Affine) -> (Value, Option<Value>) {
        self.close(gradient.cell);
        let cell = &self.values.cells[gradient.cell];
        if let (Some(Recipe::Expr(formula)), None) = (&cell.recipe, &cell.memory) {
            let is_whole = formula.expr.shape() == &gradient.shape[..] && formula.at == gradient.at;
            let is_scalar = |at: &Affine| at.strides.iter().all(|&stride| stride == 0);
            let product = formula.expr.as_product().filter(|[_, scale]| {
                is_whole
                    && cell.element == Element::F32
                    && scale.element == Element::F32
                    && is_scalar(scale.at)
            });
            if let Some([values, scale]) = product {
                let one = Sizes::from_slice(&[1]);
                let mut scale = Value {
                    cell: *scale.buffer,
                    at: Affine::new(scale.at.offset, &one, [0]),
                    shape: one,
                };
                gradient =
                    Value { cell: *values.buffer, at: values.at.clone(), shape: gradient.shape };
                self.store_for_kernel(&mut scale);
                self.store_for_kernel(&mut gradient);
                return (gradient, Some(scale));
            }
            if cell.is_given_up() && gradient.at != *at {
                gradient = self.copied(&gradient, at.clone());
            }
        }
        self.store_for_kernel(&mut gradient);
        (gradient, None)
    }
}
