//! A tensor whose op has been put off.

use std::any::Any;
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use burn::backend::{DispatchDevice, DispatchTensor, TensorMetadata};
use burn::tensor::{DType, FloatDType, Shape};
use burn_dispatch::overrides::{Argument, Deferrable, Deferred};
use smallvec::{SmallVec, smallvec};

use super::attention::Trace;
use super::written::{self, Link, Run, Spec};
use super::{Call, Meaning, logits, waiting};
use crate::autodiff::{is_same, is_tracked};
use crate::precision::{current_scope, in_scope};

/// No pattern has more ops. The bound keeps a loop from building a chain that overflows the stack.
const DEEPEST: usize = 48;

thread_local! {
    static COMPUTING: Cell<usize> = const { Cell::new(0) };
}

/// Counts a node that this thread is computing, while it lives.
struct Computing;

impl Computing {
    fn start() -> Self {
        COMPUTING.set(COMPUTING.get() + 1);
        Self
    }
}

impl Drop for Computing {
    fn drop(&mut self) {
        COMPUTING.set(COMPUTING.get() - 1);
    }
}

/// No op may be put off meanwhile, as that could make the node due, and it would wait for itself.
pub(super) fn is_computing() -> bool {
    COMPUTING.get() > 0
}

#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "a tensor is large only without fusion")]
pub(super) enum Value {
    Ready(DispatchTensor),
    Later(Arc<Node>),
}

pub(super) struct Node {
    pub(super) spec: Spec,
    depth: usize,
    /// Whether it began from tensors that have gradients. No recorded graph writes those.
    pub(super) is_trained: bool,
    /// Whether a later op has taken it up. That one computes it if need be, so a `sync` does not.
    is_absorbed: AtomicBool,
    /// Whether any op has had it as an argument.
    is_read: AtomicBool,
    plan: Mutex<Option<Box<Plan>>>,
    value: OnceLock<DispatchTensor>,
}

struct Plan {
    run: Run,
    link: Option<Link>,
    operands: SmallVec<[Value; 3]>,
    meaning: Option<Meaning>,
    /// That of `autocast` or `full_precision`, where the program wrote the op.
    scope: Option<FloatDType>,
}

impl Value {
    pub(super) fn of(argument: &Argument) -> Self {
        match *argument {
            Argument::Ready(tensor) => Self::Ready(tensor.clone()),
            Argument::Deferred(deferred) => {
                let any: Arc<dyn Any + Send + Sync> = deferred.clone();
                let node = any.downcast::<Node>().expect("only we put ops off");
                node.is_read.store(true, Ordering::Relaxed);
                node.value.get().cloned().map_or(Self::Later(node), Self::Ready)
            }
        }
    }

    pub(super) fn spec(&self) -> Spec {
        match self {
            Self::Ready(x) => Spec { shape: x.shape(), dtype: x.dtype(), device: x.device() },
            Self::Later(node) => node.spec.clone(),
        }
    }

    pub(super) fn shape(&self) -> Shape {
        match self {
            Self::Ready(tensor) => tensor.shape(),
            Self::Later(node) => node.spec.shape.clone(),
        }
    }

    pub(super) fn dtype(&self) -> DType {
        match self {
            Self::Ready(tensor) => tensor.dtype(),
            Self::Later(node) => node.spec.dtype,
        }
    }

    /// It has none once it is computed.
    pub(super) fn meaning(&self) -> Option<Meaning> {
        let Self::Later(node) = self else { return None };
        locked(&node.plan).as_ref()?.meaning.clone()
    }

    /// Its op and that one's operands, until it is computed. A pattern that has completed has none,
    /// and nor has an op from another scope of precision.
    pub(super) fn written(&self) -> Option<(Link, SmallVec<[Value; 3]>)> {
        let plan = locked(&self.node()?.plan);
        let plan = plan.as_ref().filter(|plan| plan.scope == current_scope())?;
        let is_whole = matches!(
            plan.meaning,
            Some(Meaning::Attention(_) | Meaning::Normalized(_) | Meaning::Adapted(_))
        );
        Some((plan.link.clone().filter(|_| !is_whole)?, plan.operands.clone()))
    }

    pub(super) fn link(&self) -> Option<Link> {
        self.written().map(|(link, _)| link)
    }

    /// How many tensors, ops and values like this one hold it while it waits.
    pub(super) fn holders(&self) -> usize {
        let Self::Later(node) = self else { return 0 };
        Arc::strong_count(node)
    }

    pub(super) fn computed(self) -> DispatchTensor {
        match self {
            Self::Ready(tensor) => tensor,
            Self::Later(node) => node.into_value(),
        }
    }

    /// An input of a pattern. It is computed unless it only repeats or widens a tensor, so that one
    /// pattern never waits for another.
    pub(super) fn as_input(&self) -> Self {
        match self.meaning() {
            Some(Meaning::Source(_)) => self.clone(),
            _ => Self::Ready(self.clone().computed()),
        }
    }

    /// Whether both are clones of one tensor.
    pub(super) fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Later(x), Self::Later(y)) => Arc::ptr_eq(x, y),
            _ => self.ready().zip(other.ready()).is_some_and(|(x, y)| is_same(x, y)),
        }
    }

    /// An op that the program did not write, which is computed only if a pattern asks for it.
    pub(super) fn unasked(op: Deferrable, operands: SmallVec<[Value; 3]>) -> Option<Self> {
        let spec = written::result(op, &operands)?;
        Some(Self::Later(Arc::new(Node::new(op, operands, spec, None))))
    }

    /// The same, of this alone.
    pub(super) fn then(&self, op: Deferrable) -> Self {
        Self::unasked(op, smallvec![self.clone()]).expect("one operand fits")
    }

    fn ready(&self) -> Option<&DispatchTensor> {
        match self {
            Self::Ready(tensor) => Some(tensor),
            Self::Later(node) => node.value.get(),
        }
    }

    fn node(&self) -> Option<&Node> {
        let Self::Later(node) = self else { return None };
        Some(node)
    }
}

impl Node {
    pub(super) fn deferred(call: Call, meaning: Meaning) -> Option<Arc<Self>> {
        let earlier = || call.operands.iter().filter_map(Value::node);
        earlier().all(|node| node.depth < DEEPEST).then_some(())?;
        earlier().for_each(|node| node.is_absorbed.store(true, Ordering::Relaxed));
        let node = Arc::new(Self::new(call.op, call.operands, call.result, Some(meaning)));
        waiting::add(&node);
        Some(node)
    }

    fn new(
        op: Deferrable,
        operands: SmallVec<[Value; 3]>,
        spec: Spec,
        meaning: Option<Meaning>,
    ) -> Self {
        let waiting = operands.iter().filter_map(Value::node).filter(|node| node.waits());
        let depth = waiting.map(|node| node.depth + 1).max().unwrap_or(0);
        let is_tracked = |x: &Value| x.ready().is_some_and(is_tracked);
        let is_trained = operands.iter().all(is_tracked)
            || operands.iter().filter_map(Value::node).any(|node| node.is_trained);
        let plan = Plan {
            run: written::run(op),
            link: Link::of(op),
            operands,
            meaning,
            scope: current_scope(),
        };
        let ((is_absorbed, is_read, value), plan) =
            (Default::default(), Mutex::new(Some(Box::new(plan))));
        Self { spec, depth, is_trained, is_absorbed, is_read, plan, value }
    }

    pub(super) fn waits(&self) -> bool {
        self.value.get().is_none()
    }

    pub(super) fn is_absorbed(&self) -> bool {
        self.is_absorbed.load(Ordering::Relaxed)
    }

    /// Whether it is as large as attention's scores, and so may take more memory than its operands.
    pub(super) fn is_of_scores(&self) -> bool {
        let plan = locked(&self.plan);
        let meaning = plan.as_ref().and_then(|plan| plan.meaning.as_ref());
        matches!(meaning, Some(Meaning::Scores(_) | Meaning::Draw(_)))
    }

    fn compute(&self) -> DispatchTensor {
        let plan = locked(&self.plan).take().expect("the op that makes this tensor has panicked");
        let _computing = Computing::start();
        in_scope(plan.scope, || plan.compute(&self.spec))
    }
}

/// Only a benchmark drops a product unread, and it must not time a launch that never was.
impl Drop for Node {
    fn drop(&mut self) {
        let is_product = |plan: &Plan| {
            matches!(plan.link, Some(Link::Linear | Link::Matmul)) && plan.meaning.is_some()
        };
        let is_unread = !*self.is_read.get_mut() && !std::thread::panicking();
        if is_unread && locked(&self.plan).as_deref().is_some_and(is_product) {
            self.compute();
        }
    }
}

/// Each way first lets go of what it will not use, as a spare clone would cost a copy.
impl Plan {
    /// It recurses down a chain, so meanings, which are large, stay out of its frame.
    fn compute(mut self: Box<Self>, spec: &Spec) -> DispatchTensor {
        if let Some(value) = self.run_pattern(spec) {
            return value;
        }
        let trace = self.take_trace();
        let value = (self.run)(self.operands.drain(..).map(Value::computed).collect());
        trace.into_iter().for_each(|trace| trace.leave());
        value
    }

    fn run_pattern(&mut self, spec: &Spec) -> Option<DispatchTensor> {
        match self.meaning.take() {
            Some(Meaning::Attention(attention)) => {
                self.operands.clear();
                Some(attention.run(spec))
            }
            Some(Meaning::Normalized(normalized)) => {
                self.operands.clear();
                Some(normalized.run(spec))
            }
            Some(Meaning::Draw(draw)) if self.operands.is_empty() => Some(draw.run(spec)),
            Some(Meaning::LogProbabilities) => logits::log_probabilities(&self.operands, spec),
            Some(Meaning::Adapted(adapted)) => {
                self.operands.remove(1);
                let mut operands = self.operands.drain(..).map(Value::computed);
                Some(adapted.run(operands.next().expect("an input"), operands.next()))
            }
            other => {
                self.meaning = other;
                None
            }
        }
    }

    fn take_trace(&mut self) -> Option<Trace> {
        let Meaning::Scores(scores) = self.meaning.take()? else { return None };
        Some(scores.into_trace())
    }
}

impl Deferred for Node {
    fn shape(&self) -> &Shape {
        &self.spec.shape
    }

    fn dtype(&self) -> DType {
        self.spec.dtype
    }

    fn device(&self) -> &DispatchDevice {
        &self.spec.device
    }

    fn value(&self) -> &DispatchTensor {
        self.value.get_or_init(|| self.compute())
    }

    fn computed(&self) -> Option<&DispatchTensor> {
        self.value.get()
    }

    fn into_value(self: Arc<Self>) -> DispatchTensor {
        match Arc::try_unwrap(self) {
            Ok(mut node) => node.value.take().unwrap_or_else(|| node.compute()),
            Err(shared) => shared.value().clone(),
        }
    }
}

impl std::fmt::Debug for Node {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Deferred").field(&self.spec).finish()
    }
}

pub(super) fn locked<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
