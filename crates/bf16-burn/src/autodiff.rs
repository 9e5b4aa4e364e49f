//! Gives a [`Function`] its place in Burn's autodiff graph.

use std::sync::Arc;

use burn::backend::autodiff::NodeId;
use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::retro_forward::RetroForward;
use burn::backend::autodiff::checkpoint::state::BackwardStates;
use burn::backend::autodiff::checkpoint::strategy::{
    BalancedCheckpointing, CheckpointStrategy, NoCheckpointing,
};
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, Ops, OpsKind};
use burn::backend::tensor::FloatTensor;
use burn::backend::{
    Autodiff, AutodiffBackend, BackendTensor, Cube, DispatchAutodiffContext, DispatchTensor,
    DispatchTensorKind, GradientCheckpointingStrategy,
};

use crate::types::Raw;

/// The most inputs that a [`Function`] can have.
pub(crate) const MOST_INPUTS: usize = 66;

type Tracked = FloatTensor<Autodiff<Cube>>;

/// An operation with a backward pass of its own. Both passes work below autodiff.
pub(crate) trait Function: Send + Sync + 'static {
    /// The output. What it pushes on `kept` comes back in the backward pass.
    fn forward(&self, inputs: Vec<Raw>, kept: &mut Vec<Raw>) -> Raw;

    /// Whether the backward pass reads input `index`, given the inputs that want a gradient.
    fn reads(&self, index: usize, wanted: &[bool]) -> bool;

    /// A gradient for each input, of which the unwanted ones may be `None`.
    fn backward(&self, pass: BackwardPass) -> Vec<Option<Raw>>;

    /// Whether gradient checkpointing should compute the output again instead of keeping it.
    fn is_cheap(&self) -> bool {
        false
    }
}

/// What a backward pass is given.
pub(crate) struct BackwardPass {
    /// Of the output.
    pub(crate) gradient: Raw,
    pub(crate) kept: Vec<Raw>,
    pub(crate) wanted: Vec<bool>,
    pub(crate) inputs: Saved,
}

/// The inputs that a [`Function`] said it reads.
pub(crate) struct Saved(Vec<Option<Raw>>);

impl Saved {
    pub(crate) fn take(&mut self, index: usize) -> Raw {
        self.0[index].take().expect("the function said that it reads this input")
    }

    pub(crate) fn all(self) -> Vec<Raw> {
        self.0.into_iter().flatten().collect()
    }
}

/// The tensor below autodiff. It must be on a CubeCL device.
pub(crate) fn raw(tensor: DispatchTensor) -> Raw {
    match backend_tensor(tensor.kind) {
        BackendTensor::Autodiff(tensor) => tensor.into_primitive(),
        BackendTensor::Float(tensor)
        | BackendTensor::Int(tensor)
        | BackendTensor::Bool(tensor)
        | BackendTensor::Quantized(tensor) => tensor,
    }
}

/// Whether a gradient will flow back through `tensor`. It must be on a CubeCL device.
pub(crate) fn is_tracked(tensor: &DispatchTensor) -> bool {
    let DispatchTensorKind::Autodiff(inner) = &tensor.kind else { return false };
    matches!(&**inner, DispatchTensorKind::Cube(BackendTensor::Autodiff(x)) if x.is_tracked())
}

/// A float tensor outside autodiff.
pub(crate) fn untracked(tensor: Raw) -> DispatchTensor {
    DispatchTensor {
        kind: DispatchTensorKind::Cube(BackendTensor::Float(tensor)),
        autodiff: DispatchAutodiffContext::Disabled,
    }
}

fn backend_tensor(kind: DispatchTensorKind) -> BackendTensor<Cube> {
    match kind {
        DispatchTensorKind::Autodiff(inner) => backend_tensor(*inner),
        DispatchTensorKind::Cube(tensor) => tensor,
        _ => panic!("our operations take only tensors of an installed device"),
    }
}

/// Applies `function` to the float `inputs`. `context` is that of any other tensors it holds.
pub(crate) fn apply_in(
    context: DispatchAutodiffContext,
    function: impl Function,
    inputs: Vec<DispatchTensor>,
) -> DispatchTensor {
    apply_shared(context, Arc::new(function), inputs)
}

pub(crate) fn apply(function: impl Function, inputs: Vec<DispatchTensor>) -> DispatchTensor {
    apply_in(DispatchAutodiffContext::Disabled, function, inputs)
}

fn apply_shared(
    context: DispatchAutodiffContext,
    function: Arc<dyn Function>,
    inputs: Vec<DispatchTensor>,
) -> DispatchTensor {
    let autodiff = inputs.iter().fold(context, |context, input| context.merge(input.autodiff));
    let DispatchAutodiffContext::Enabled(strategy) = autodiff else {
        return untracked(function.forward(inputs.into_iter().map(raw).collect(), &mut Vec::new()));
    };
    let lift = |input: DispatchTensor| match backend_tensor(input.kind) {
        BackendTensor::Autodiff(tensor) => tensor,
        other => Autodiff::<Cube>::from_inner(other.float()),
    };
    let (step, inputs) = (Step(function), inputs.into_iter().map(lift).collect());
    let output = match strategy {
        GradientCheckpointingStrategy::Disabled => step.record_any::<NoCheckpointing>(inputs),
        GradientCheckpointingStrategy::Balanced => step.record_any::<BalancedCheckpointing>(inputs),
    };
    from_tracked(output, autodiff)
}

fn from_tracked(tensor: Tracked, autodiff: DispatchAutodiffContext) -> DispatchTensor {
    let kind = DispatchTensorKind::Cube(BackendTensor::Autodiff(tensor));
    DispatchTensor { kind: DispatchTensorKind::Autodiff(Box::new(kind)), autodiff }
}

#[derive(Clone)]
struct Step(Arc<dyn Function>);

impl Step {
    /// Burn fixes a node's parents at compile time, so a long list is padded.
    fn record_any<C: CheckpointStrategy>(self, inputs: Vec<Tracked>) -> Tracked {
        match inputs.len() {
            1 => self.record::<C, 1>(inputs),
            2 => self.record::<C, 2>(inputs),
            3 => self.record::<C, 3>(inputs),
            4 => self.record::<C, 4>(inputs),
            _ => self.record::<C, MOST_INPUTS>(inputs),
        }
    }

    fn record<C: CheckpointStrategy, const N: usize>(self, inputs: Vec<Tracked>) -> Tracked {
        assert!(inputs.len() <= N);
        let padding =
            (inputs.len() < N).then(|| Autodiff::<Cube>::from_inner(inputs[0].primitive().clone()));
        let nodes = std::array::from_fn(|index| {
            inputs.get(index).or(padding.as_ref()).expect("padded").node()
        });
        let prep = Backward::<Cube, N>::prepare::<C>(self.clone(), nodes);
        let prep = if self.0.is_cheap() {
            let again = Recompute(self.clone(), inputs.iter().map(Tracked::id).collect());
            prep.memory_bound().retro_forward(again).parents(&inputs)
        } else {
            prep.compute_bound()
        };
        let mut kept = Vec::new();
        let mut forward = |inputs: Vec<Tracked>| {
            self.0.forward(inputs.into_iter().map(Tracked::into_primitive).collect(), &mut kept)
        };
        match prep.stateful() {
            OpsKind::UnTracked(prep) => prep.finish(forward(inputs)),
            OpsKind::Tracked(mut prep) => {
                let wanted: Vec<_> = inputs.iter().map(Tracked::is_tracked).collect();
                let saved = inputs
                    .iter()
                    .enumerate()
                    .map(|(index, input)| {
                        self.0.reads(index, &wanted).then(|| prep.checkpoint(input))
                    })
                    .collect();
                let output = forward(inputs);
                prep.finish((saved, kept), output)
            }
        }
    }
}

impl<const N: usize> Backward<Cube, N> for Step {
    type State = (Vec<Option<NodeId>>, Vec<Raw>);

    fn backward(
        self,
        ops: Ops<Self::State, N>,
        gradients: &mut Gradients,
        checkpoints: &mut Checkpointer,
    ) {
        let (saved, kept) = ops.state;
        let wanted = ops.parents[..saved.len()].iter().map(Option::is_some).collect();
        let inputs = Saved(
            saved.into_iter().map(|id| id.map(|id| checkpoints.retrieve_node_output(id))).collect(),
        );
        let gradient = gradients.consume::<Cube>(&ops.node);
        for (parent, gradient) in
            ops.parents.iter().zip(self.0.backward(BackwardPass { gradient, kept, wanted, inputs }))
        {
            if let Some(parent) = parent {
                gradients.register::<Cube>(parent.id, gradient.expect("a wanted gradient"));
            }
        }
    }
}

impl std::fmt::Debug for Step {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a bf16-burn function")
    }
}

#[derive(Debug)]
struct Recompute(Step, Vec<NodeId>);

impl RetroForward for Recompute {
    fn forward(&self, states: &mut BackwardStates, output: NodeId) {
        let inputs = self.1.iter().map(|id| states.get_state::<Raw>(id)).collect();
        states.save(output, self.0.0.forward(inputs, &mut Vec::new()));
    }
}
