//! Gives a [`Function`] its place in Burn's autodiff graph.

use std::sync::{Arc, Mutex};

use burn::backend::autodiff::NodeId;
use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::NoCheckpointing;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, Ops, OpsKind};
use burn::backend::tensor::FloatTensor;
use burn::backend::{
    Autodiff, AutodiffBackend, BackendTensor, Cube, DispatchAutodiffContext, DispatchTensor,
    DispatchTensorKind,
};

use crate::types::{Raw, has_same_elements};

/// The most inputs that a [`Function`] can have.
pub(crate) const MOST_INPUTS: usize = 66;

type Tracked = FloatTensor<Autodiff<Cube>>;

/// An operation with a backward pass of its own. Both passes work below autodiff.
pub(crate) trait Function: Send + Sync + 'static {
    /// The output. What it pushes on `kept` comes back in the backward pass.
    fn forward(&self, inputs: Vec<Raw>, kept: &mut Vec<Raw>) -> Raw;

    /// The form in which both passes take input `index`.
    fn operand(&self, _index: usize, input: Raw) -> Raw {
        input
    }

    /// The output, when no backward pass will want the operands.
    fn forward_only(&self, inputs: Vec<Raw>) -> Raw {
        forward_on_operands(self, inputs)
    }

    /// Whether the backward pass should keep that form, as it is the smaller one.
    fn keeps_operands(&self) -> bool {
        false
    }

    /// Whether the backward pass reads input `index`, given the inputs that want a gradient.
    fn reads(&self, index: usize, wanted: &[bool]) -> bool;

    /// A gradient for each input, of which the unwanted ones may be `None`.
    fn backward(&self, pass: BackwardPass) -> Vec<Option<Raw>>;
}

pub(crate) fn forward_on_operands(function: &(impl Function + ?Sized), inputs: Vec<Raw>) -> Raw {
    let operands = inputs.into_iter().enumerate().map(|(index, x)| function.operand(index, x));
    function.forward(operands.collect(), &mut Vec::new())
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

/// The outputs of a [`Function`] that have no gradient, on their way out of its forward pass.
#[derive(Clone, Default)]
pub(crate) struct Extras(Arc<Mutex<Vec<Raw>>>);

impl Extras {
    pub(crate) fn put(&self, tensors: Vec<Raw>) {
        *self.0.lock().expect("no holder panics") = tensors;
    }

    pub(crate) fn take(&self) -> Vec<Raw> {
        std::mem::take(&mut self.0.lock().expect("no holder panics"))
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

/// Whether two tensors are clones of one. `detach` shares the elements, but not the gradient.
pub(crate) fn is_same(x: &DispatchTensor, y: &DispatchTensor) -> bool {
    fn parts(kind: &DispatchTensorKind) -> Option<(&Raw, Option<NodeId>)> {
        match kind {
            DispatchTensorKind::Autodiff(inner) => parts(inner),
            DispatchTensorKind::Cube(BackendTensor::Autodiff(x)) => {
                Some((x.primitive(), x.is_tracked().then(|| x.id())))
            }
            DispatchTensorKind::Cube(BackendTensor::Float(x) | BackendTensor::Bool(x)) => {
                Some((x, None))
            }
            _ => None,
        }
    }
    let pair = parts(&x.kind).zip(parts(&y.kind));
    pair.is_some_and(|((x, x_node), (y, y_node))| x_node == y_node && has_same_elements(x, y))
}

/// A float tensor outside autodiff.
pub(crate) fn untracked(tensor: Raw) -> DispatchTensor {
    DispatchTensor {
        kind: DispatchTensorKind::Cube(BackendTensor::Float(tensor)),
        autodiff: DispatchAutodiffContext::Disabled,
    }
}

/// A float tensor that has no gradient, and belongs with tensors of `context`.
pub(crate) fn constant(tensor: Raw, context: DispatchAutodiffContext) -> DispatchTensor {
    match context {
        DispatchAutodiffContext::Disabled => untracked(tensor),
        _ => from_tracked(Autodiff::<Cube>::from_inner(tensor), context),
    }
}

pub(crate) fn integers(tensor: Raw, autodiff: DispatchAutodiffContext) -> DispatchTensor {
    DispatchTensor { kind: DispatchTensorKind::Cube(BackendTensor::Int(tensor)), autodiff }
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
    let DispatchAutodiffContext::Enabled(_) = autodiff else {
        return untracked(function.forward_only(inputs.into_iter().map(raw).collect()));
    };
    let lift = |input: DispatchTensor| match backend_tensor(input.kind) {
        BackendTensor::Autodiff(tensor) => tensor,
        other => Autodiff::<Cube>::from_inner(other.float()),
    };
    let (step, inputs) = (Step(function), inputs.into_iter().map(lift).collect());
    from_tracked(step.record_any(inputs), autodiff)
}

fn from_tracked(tensor: Tracked, autodiff: DispatchAutodiffContext) -> DispatchTensor {
    let kind = DispatchTensorKind::Cube(BackendTensor::Autodiff(tensor));
    DispatchTensor { kind: DispatchTensorKind::Autodiff(Box::new(kind)), autodiff }
}

#[derive(Clone)]
struct Step(Arc<dyn Function>);

/// Where the backward pass finds an input.
#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "a tensor is large only without fusion")]
enum Source {
    Checkpoint(NodeId),
    Operand(Raw),
}

impl Step {
    /// Burn fixes a node's parents at compile time, so a long list is padded.
    fn record_any(self, inputs: Vec<Tracked>) -> Tracked {
        match inputs.len() {
            1 => self.record::<1>(inputs),
            2 => self.record::<2>(inputs),
            3 => self.record::<3>(inputs),
            4 => self.record::<4>(inputs),
            5 => self.record::<5>(inputs),
            _ => self.record::<MOST_INPUTS>(inputs),
        }
    }

    fn record<const N: usize>(self, inputs: Vec<Tracked>) -> Tracked {
        assert!(inputs.len() <= N);
        let padding =
            (inputs.len() < N).then(|| Autodiff::<Cube>::from_inner(inputs[0].primitive().clone()));
        let nodes = std::array::from_fn(|index| {
            inputs.get(index).or(padding.as_ref()).expect("padded").node()
        });
        let prep =
            Backward::<Cube, N>::prepare::<NoCheckpointing>(self.clone(), nodes).compute_bound();
        let (mut kept, primitives) = (Vec::new(), Tracked::into_primitive);
        let mut prep = match prep.stateful() {
            OpsKind::Tracked(prep) => prep,
            OpsKind::UnTracked(prep) => {
                return prep
                    .finish(self.0.forward_only(inputs.into_iter().map(primitives).collect()));
            }
        };
        let wanted: Vec<_> = inputs.iter().map(Tracked::is_tracked).collect();
        let keeps_operands = self.0.keeps_operands();
        let take = |(index, input): (usize, Tracked)| {
            let is_read = self.0.reads(index, &wanted);
            let checkpoint = (is_read && !keeps_operands).then(|| prep.checkpoint(&input));
            let operand = self.0.operand(index, primitives(input));
            let own = || is_read.then(|| Source::Operand(operand.clone()));
            (checkpoint.map(Source::Checkpoint).or_else(own), operand)
        };
        let (saved, operands) = inputs.into_iter().enumerate().map(take).unzip();
        let output = self.0.forward(operands, &mut kept);
        prep.finish((saved, kept), output)
    }
}

impl<const N: usize> Backward<Cube, N> for Step {
    type State = (Vec<Option<Source>>, Vec<Raw>);

    fn backward(
        self,
        ops: Ops<Self::State, N>,
        gradients: &mut Gradients,
        checkpoints: &mut Checkpointer,
    ) {
        let (saved, kept) = ops.state;
        let wanted = ops.parents[..saved.len()].iter().map(Option::is_some).collect();
        let mut find = |index, source| match source {
            Source::Checkpoint(id) => self.0.operand(index, checkpoints.retrieve_node_output(id)),
            Source::Operand(operand) => operand,
        };
        let saved = saved.into_iter().enumerate();
        let inputs = Saved(saved.map(|(index, source)| Some(find(index, source?))).collect());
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
