//! Hands each operation's operands to the launchers of `bf16-kernels`.

mod attention;
mod products;
mod untuned;

use bf16_kernels::attention::{Dropout, ScoreMod};
use bf16_kernels::channel_norm::Running;
use bf16_kernels::expression::{Computed, Element, RowInput};
use bf16_kernels::gemm::sum_tree;
use bf16_kernels::index::{IndexView, Keys, clamped};
use bf16_kernels::optimizer::{Form, Parameter, sum_of_squares};
use bf16_kernels::{
    CrossEntropy, Dtype, Error, LossSums, Norm, NormGradients, View, cumsum_in, rotary_in,
};
use cubecl::prelude::Client;
use cubecl::server::Handle;

use super::{Operands, Tallies};
use crate::counts::Notes;
use crate::op::{Labels, Op, Role, Stores, Tensor};

pub(super) struct Launcher<'a> {
    client: &'a Client,
    tallies: &'a Tallies,
    /// Those that have not been taken.
    operands: Operands,
    notes: Notes,
    is_tuned: bool,
}

impl<'a> Launcher<'a> {
    pub(super) fn new(client: &'a Client, tallies: &'a Tallies, operands: Operands) -> Self {
        Self { client, tallies, operands, notes: Notes::default(), is_tuned: true }
    }

    /// The outputs, what to count, and whether these launches are final.
    pub(super) fn launch(
        mut self,
        op: &Op,
        stores: Stores,
        words: &[u32],
    ) -> Result<(Vec<Tensor>, Notes, bool), Error> {
        let client = self.client;
        let outputs = match op {
            // SAFETY: the engine's loads and targets lie inside their buffers.
            Op::Map(map) => bare(unsafe { map.launch(client, &self.buffers(Role::Input), words) }),
            Op::Reduce(reduction) => {
                // SAFETY: as above.
                bare(unsafe { reduction.launch(client, &self.buffers(Role::Input), words) })
            }
            Op::TopK(top_k) => {
                // SAFETY: as above.
                bare(unsafe { top_k.launch(client, &self.buffers(Role::Input), words) })
            }
            Op::Count(count) => {
                // SAFETY: as above.
                unsafe {
                    count.launch(client, &self.buffers(Role::Input), words, &self.tallies.integers)
                };
                Vec::new()
            }
            Op::ScanMasks { masking, terms } => {
                let (terms, buffers) = (terms.clone(), self.buffers(Role::Input));
                bare(vec![
                    masking.scan(client, &ScoreMod { terms, buffers, words: words.into() }).0,
                ])
            }
            Op::Resample { resample, input } => {
                let (graph, root) = input.as_ref().expect("the engine binds it");
                let input =
                    Computed { graph, root: *root, buffers: &self.buffers(Role::Input), words };
                resample.launch(client, input, stores.dtype, stores.copy)
            }
            Op::Product(_) | Op::Convolution { .. } => self.multiply(op, None, words)?,
            Op::Products(products) => self.products(products)?,
            Op::Fused(fused) => self.multiply(&fused.0, Some(&fused.1), words)?,
            Op::ClampIndices { sizes, fault } => {
                vec![retyped(clamped(client, &self.indices(), sizes, fault), Element::Int)]
            }
            _ => self
                .floats(op, stores, words)?
                .into_iter()
                .map(|view| retyped(view, Element::Float))
                .collect(),
        };
        Ok((outputs, self.notes, self.is_tuned))
    }

    fn floats(&mut self, op: &Op, stores: Stores, words: &[u32]) -> Result<Vec<View>, Error> {
        use Role::*;
        let (client, dtype) = (self.client, stores.dtype);
        Ok(match *op {
            Op::ChannelStatistics { norm, epsilon, momentum, ref graph, root } => {
                let (gamma, means) = (self.optional(Gamma), self.optional(Moment));
                let averages = means.map(|means| [means, self.float(Moment)]);
                let running = momentum.map(|momentum| Running { averages, momentum: *momentum });
                let x = Computed { graph, root, buffers: &self.buffers(Input), words };
                norm.statistics(client, x, gamma.as_ref(), *epsilon, running)
            }
            Op::ChannelCorrections { norm, ref graph, roots: [root, product] } => {
                let (statistics, gamma) = (self.float(Statistics), self.optional(Gamma));
                let sums = Computed { graph, root, buffers: &self.buffers(Input), words };
                norm.corrections(client, (sums, product), &statistics, gamma.as_ref())
            }
            Op::TreeSum { nodes, dtype } => {
                vec![sum_tree(
                    client,
                    &self.float(Input),
                    nodes,
                    self.optional(Bias).as_ref(),
                    dtype,
                )?]
            }
            Op::GroupedProduct { transposed, dtype, field, ref fault } => {
                vec![self.grouped_product(transposed, dtype, field, fault)?]
            }
            Op::Recurrent { recurrence, field, keeps } => {
                self.recurrent(recurrence, field, (dtype, keeps))?
            }
            Op::RecurrentBackward { recurrence, field } => {
                self.recurrent_backward(recurrence, field)?
            }
            Op::Attention(ref attend) => self.attention(attend, words)?,
            Op::AttentionBackward { ref attend, ref of_bias } => {
                self.attention_backward(attend, of_bias.as_ref(), words)?
            }
            Op::KeptWeights { ref shape, dropout } => {
                let dropout = Dropout { probability: *dropout, seed: self.float(Seed) };
                vec![dropout.kept(client, shape, dtype)]
            }
            Op::Softmax { kind, dim } => {
                vec![kind.forward_in(client, &self.float(Input), dim, dtype)?]
            }
            Op::SoftmaxBackward { kind, dim } => {
                let operands = [Output, Gradient].map(|role| self.float(role));
                vec![kind.backward_in(client, operands.each_ref(), dim, dtype)?]
            }
            Op::Norm { centered, epsilon } => {
                let (x, gamma, beta) = (self.float(Input), self.float(Gamma), self.optional(Bias));
                Norm { centered, epsilon: *epsilon }
                    .forward_in(client, (&x, None), (&gamma, beta.as_ref()), dtype)?
                    .into()
            }
            Op::NormOfExpression { centered, epsilon, ref graph, root } => {
                let (gamma, beta) = (self.float(Gamma), self.optional(Bias));
                let computed = Computed { graph, root, buffers: &self.buffers(Input), words };
                let x = View::empty(client, graph.shape(), Dtype::F32);
                let [y, statistics] = Norm { centered, epsilon: *epsilon }.forward_in(
                    client,
                    (&x, Some(computed)),
                    (&gamma, beta.as_ref()),
                    dtype,
                )?;
                vec![y, statistics, x]
            }
            Op::NormBackward { centered, epsilon, gradients } => {
                let (norm, dy) = (Norm { centered, epsilon: *epsilon }, self.float(Gradient));
                self.norm_backward(norm, RowInput::Stored(&dy), gradients, stores)?
            }
            Op::NormBackwardOfExpression { centered, epsilon, gradients, ref graph, root } => {
                let buffers = &self.buffers(Gradient);
                let dy = RowInput::Computed(Computed { graph, root, buffers, words });
                self.norm_backward(Norm { centered, epsilon: *epsilon }, dy, gradients, stores)?
            }
            Op::CrossEntropy { ref labels, dtype, ref fault } => {
                let loss =
                    self.cross_entropy(labels).forward(client, &self.float(Input), dtype, fault)?;
                vec![loss.kept.statistics, loss.kept.totals, loss.mean]
            }
            Op::CrossEntropyBackward(ref labels) => {
                let kept =
                    LossSums { statistics: self.float(Statistics), totals: self.float(Totals) };
                let (logits, gradient) = (self.float(Input), self.float(Gradient));
                vec![
                    self.cross_entropy(labels)
                        .backward_in(client, logits, &kept, &gradient, dtype)?,
                ]
            }
            Op::RowLosses { ref labels, ref fault, .. } => {
                let (loss, logits) = (self.cross_entropy(labels), self.float(Input));
                match self.optional(Scale) {
                    Some(factors) => loss.with_gradients(client, logits, &factors, fault)?.into(),
                    None => vec![loss.of_rows(client, &logits, None, fault)?],
                }
            }
            Op::Rotary { start, is_backward } => {
                let operands = [Input, Table].map(|role| self.float(role));
                vec![rotary_in(client, operands.each_ref(), start, is_backward, dtype)?]
            }
            Op::Gather { lookup, ref fault } => {
                let table = self.float(Table);
                let keys = Keys::new(client, lookup, table.shape(), &self.indices(), fault)?;
                vec![keys.gather_in(client, &table, dtype)?]
            }
            Op::ScatterAdd { lookup, ref table, ref fault } => {
                let keys = Keys::new(client, lookup, table, &self.indices(), fault)?;
                let (base, values) = (self.optional(Table), self.float(Input));
                vec![keys.scatter_add_in(client, base.as_ref(), &values, dtype)?]
            }
            Op::RunningSum { dim, is_reversed } => {
                vec![cumsum_in(client, &self.float(Input), dim, is_reversed, dtype)?]
            }
            Op::SumOfSquares => {
                let gradients: Vec<_> = std::iter::from_fn(|| self.optional(Gradient)).collect();
                vec![sum_of_squares(client, &gradients)?]
            }
            Op::Casts(ref casts) => {
                // SAFETY: the engine's loads lie inside their buffers, and no operand is empty.
                unsafe { casts.launch(client, &self.buffers(Input), words) }.concat()
            }
            Op::Step(form) => self.step(form, words),
            Op::Product(_)
            | Op::Products(_)
            | Op::Fused(_)
            | Op::Convolution { .. }
            | Op::Map(_)
            | Op::Reduce(_)
            | Op::TopK(_)
            | Op::Count(_)
            | Op::ScanMasks { .. }
            | Op::ClampIndices { .. }
            | Op::Resample { .. } => {
                unreachable!("its outputs need not be floats")
            }
        })
    }

    fn norm_backward(
        &mut self,
        norm: Norm,
        dy: RowInput,
        gradients: usize,
        Stores { dtype, copy, repeated }: Stores,
    ) -> Result<Vec<View>, Error> {
        let saved = [Role::Input, Role::Gamma, Role::Statistics].map(|role| self.float(role));
        let (addend, beta) = (self.optional(Role::Addend), self.optional(Role::Bias));
        let output = repeated.map(|dtype| (dtype, beta.as_ref()));
        let wanted = NormGradients { count: gradients, dtype, output, copy };
        norm.backward_in(self.client, saved.each_ref(), dy, addend.as_ref(), wanted)
    }

    fn cross_entropy(&mut self, labels: &Labels) -> CrossEntropy {
        CrossEntropy {
            targets: self.indices(),
            weights: self.optional(Role::ClassWeights),
            padding: labels.padding.clone(),
            smoothing: *labels.smoothing,
        }
    }

    fn step(&mut self, form: Form, words: &[u32]) -> Vec<View> {
        let (scale, mut parameters) = (self.optional(Role::Scale), Vec::new());
        while let Some(gradient) = self.optional(Role::Gradient) {
            let (weights, master) = (self.float(Role::Weights), self.optional(Role::Master));
            let moments = std::iter::from_fn(|| self.next_if(Role::Moment)).collect();
            parameters.push((Parameter { weights, master, moments }, gradient));
        }
        let tensors = |Parameter { weights, master, moments }| {
            [weights].into_iter().chain(master).chain(moments)
        };
        let updated = form.launch(self.client, words, parameters, (scale.as_ref(), None));
        updated.into_iter().flat_map(tensors).collect()
    }

    fn take(&mut self, role: Role) -> Option<Tensor> {
        let place = self.operands.iter().position(|operand| operand.0 == role)?;
        Some(self.operands.remove(place).1)
    }

    fn optional(&mut self, role: Role) -> Option<View> {
        let dtype = |element| match element {
            Element::Float(dtype) => dtype,
            other => panic!("operand {role:?} must be a float, not {other:?}"),
        };
        self.take(role).map(|tensor| retyped(tensor, dtype))
    }

    /// For an operand that would otherwise be taken from a later group.
    fn next_if(&mut self, role: Role) -> Option<View> {
        self.operands.first().is_some_and(|next| next.0 == role).then(|| self.float(role))
    }

    fn float(&mut self, role: Role) -> View {
        self.optional(role).unwrap_or_else(|| panic!("the operation lacks its {role:?}"))
    }

    fn integers(&mut self, role: Role) -> Option<IndexView> {
        let storage = |element| match element {
            Element::Int(storage) | Element::Bool(storage) => storage,
            other => panic!("operand {role:?} must hold integers, not {other:?}"),
        };
        self.take(role).map(|tensor| retyped(tensor, storage))
    }

    fn indices(&mut self) -> IndexView {
        self.integers(Role::Indices).expect("the operation has indices")
    }

    fn buffers(&mut self, role: Role) -> Vec<Handle> {
        std::iter::from_fn(|| Some(self.take(role)?.into_parts().0)).collect()
    }
}

fn retyped<A, B>(view: View<A>, name: impl FnOnce(A) -> B) -> View<B> {
    let (handle, shape, strides, dtype) = view.into_parts();
    // SAFETY: only the name of its type changes.
    unsafe { View::new(handle, shape, strides, name(dtype)) }
}

/// Buffers as tensors of no dimensions, for operations that describe their layouts themselves.
pub(crate) fn bare<C: FromIterator<Tensor>>(buffers: Vec<Handle>) -> C {
    // SAFETY: every buffer has room for one f32.
    let tensor = |buffer| unsafe { View::new(buffer, [0; 0].into(), [0; 0].into(), Element::F32) };
    buffers.into_iter().map(tensor).collect()
}
