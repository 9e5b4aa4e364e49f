//! Gathers the optimizer's steps, which arrive one parameter at a time, into few launches.

use bf16_kernels::Dtype;
use bf16_kernels::expression::{Affine, Element};
use bf16_kernels::optimizer::{Form, MOST_PARAMETERS, layout};

use super::values::{CellId, Memory, Recipe, Value};
use super::{Engine, Id, Operand};
use crate::op::{Op, Role, Stores};
use crate::prepare::Operands;

const NAME: &str = "optimizer_step";
/// CubeCL keeps buffers of up to this many bytes on one page, and walks over all of them at each
/// such allocation. Larger state of half weights stays in the pools whose memory any tensor can use
/// after it.
const SMALL: usize = 64 << 10;

/// Parameters of a few kinds take turns in a model, and each kind has its own launch.
const MOST_BATCHES: usize = 6;

/// One parameter's step. The tensors have one shape, and all but the first two are f32.
#[derive(Clone, Debug)]
pub struct Update {
    pub form: Form,
    pub words: [u32; 12],
    /// In a captured step, the caller's number for the parameters whose words will always be alike.
    pub group: usize,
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
    group: usize,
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
        let Update { mut form, words, group, .. } = *update;
        self.operation(|this| {
            let gradient = this.take(update.gradient);
            let mut state: Vec<_> =
                update.state.iter().map(|&(role, operand, _)| (role, this.take(operand))).collect();
            state.iter_mut().for_each(|(_, value)| this.widen(value));
            let (shape, weights) = (gradient.shape.clone(), dtype_of(&state[0].1));
            let at = layout(&shape, weights);
            let (gradient, scale) = this.gradient(gradient, &at);
            // Among the activations, the state would leave holes as the first gradients are freed.
            let is_apart = (this.half.is_some() && weights == Dtype::F32)
                || at.span(&shape) * Element::F32.size() <= SMALL;
            if update.is_new && is_apart && !shape.contains(&0) {
                for (_, value) in &mut state[1..] {
                    *value = this.persistently(|this| this.copied(value, at.clone()));
                }
            }
            // To the kernel, f32 weights that have a twin are the master of half ones.
            let twin = this.in_twin(&state[0].1).filter(|_| weights == Dtype::F32);
            if let Some(twin) = &twin {
                form = form.with_twin(&shape, dtype_of(twin));
                state[0].0 = Role::Master;
                state.insert(0, (Role::Weights, twin.clone()));
            }
            state.iter_mut().for_each(|(_, value)| this.store_for_kernel(value));

            let settings = Settings {
                form,
                words,
                group,
                elements: [this.values.cells[gradient.cell].element, state[0].1.element],
                tensors: state.len(),
                scale: scale.as_ref().map(|scale| (scale.cell, scale.at.offset)),
            };
            let mut batch = this.batch_for(settings);
            let output = |(role, value): &(Role, Value)| {
                let at = if *role == Role::Weights {
                    layout(&shape, dtype_of(value))
                } else {
                    at.clone()
                };
                let cell = this.values.new_cell(value.element, at.span(&shape), None);
                this.values.cells[cell].recipe = Some(Recipe::Step);
                this.values.hold(cell);
                batch.outputs.push(cell);
                this.values.view(cell, &shape, at)
            };
            let mut outputs: Vec<_> = state.iter().map(output).collect();
            if twin.is_some() {
                let twin = outputs.remove(0);
                this.link(&outputs[0], &twin);
            }
            for (output, &(.., id)) in outputs.into_iter().zip(&update.state) {
                this.values.name(id, output);
            }
            let scale = scale.filter(|_| batch.parameters == 0).map(|scale| (Role::Scale, scale));
            for operand in scale.into_iter().chain([(Role::Gradient, gradient)]).chain(state) {
                this.values.hold(operand.1.cell);
                batch.operands.push(operand);
            }
            batch.parameters += 1;
            this.batches.push(batch);
            this.counts().add_op(NAME, true);
            if form.clips_norm {
                this.counts().add_op("gradient_norm", true);
            }
        });
    }

    /// Takes the open batch that has `settings` and room, or else a new one.
    fn batch_for(&mut self, settings: Settings) -> Batch {
        let alike = self.batches.iter().position(|batch| batch.settings == settings);
        let oldest = (self.batches.len() == MOST_BATCHES).then_some(0);
        match alike.or(oldest).map(|place| self.batches.remove(place)) {
            Some(batch) if alike.is_some() && batch.parameters < MOST_PARAMETERS => return batch,
            Some(batch) => self.launch_steps(batch),
            None => {}
        }
        Batch { settings, parameters: 0, operands: Vec::new(), outputs: Vec::new() }
    }

    /// Launches the steps that are waiting, if any are.
    pub(super) fn launch_batch(&mut self) {
        while !self.batches.is_empty() {
            let batch = self.batches.remove(0);
            self.launch_steps(batch);
        }
    }

    fn launch_steps(&mut self, Batch { settings, operands, outputs, .. }: Batch) {
        // Weights that nothing else has need no twin, which can then be written over.
        for (_, value) in operands.iter().filter(|(role, _)| *role == Role::Master) {
            if self.values.cells[value.cell].is_given_up() {
                self.values.set_twin(value.cell, None);
            }
        }
        let op = Op::Step(settings.form);
        let tensors: Operands = operands
            .iter()
            .map(|(role, value)| (*role, self.tensor(value, op.overwrites(*role))))
            .collect();
        self.queue.traced_update = self.tracer().map(|tracer| (tracer.clone(), settings.group));
        let mut launched =
            self.run(op, Stores::F32, tensors, &settings.words).map(IntoIterator::into_iter);
        self.queue.traced_update = None;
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
                let mut scale =
                    self.values.view(*scale.buffer, &[1], Affine::new(scale.at.offset, &[1], [0]));
                gradient = self.values.view(*values.buffer, &gradient.shape, values.at.clone());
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

fn dtype_of(weights: &Value) -> Dtype {
    let Element::Float(dtype) = weights.element else { panic!("weights are floats") };
    dtype
}
