//! The gradient of slicing. Stock Burn pads each slice's gradient to the whole and adds them all.
//! Here a tensor's slices hang from one junction in the graph, which assembles them once.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bf16_kernels::{Piece, assemble};
use burn::backend::autodiff::NodeId;
use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::NoCheckpointing;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, NodeGuard, Ops, OpsKind};
use burn::backend::ops::FloatTensorOps;
use burn::backend::{Cube, DispatchTensor, TensorMetadata};
use burn::tensor::{Shape, Slice};

use crate::autodiff::{Tracked, from_tracked, intermediate};
use crate::installed::Installed;
use crate::launch::{Raw, kernel_dtype, launch};

type Ranges = Vec<Range<usize>>;

/// The junctions that a new slice may join. They keep their graphs alive, so they are few, and a
/// backward pass clears them.
static OPEN: Mutex<VecDeque<Junction>> = Mutex::new(VecDeque::new());
const MOST_OPEN: usize = 4;

struct Junction {
    whole: NodeId,
    /// Only its place in the graph matters.
    node: Tracked,
    pieces: Arc<Pieces>,
    /// The latest slice, which a reshape may follow.
    latest: Option<(NodeId, Ranges)>,
}

/// The gradients of a tensor's slices that have arrived.
#[derive(Debug)]
struct Pieces {
    shape: Shape,
    arrived: Mutex<Vec<(Ranges, Raw)>>,
}

pub(crate) fn slice(x: &DispatchTensor, slices: &[Slice]) -> Option<DispatchTensor> {
    let whole = intermediate(x)?;
    kernel_dtype(x.dtype()).filter(|_| slices.iter().all(|slice| slice.step == 1))?;
    Installed::on(&x.device())?;
    let shape = whole.shape();
    let range =
        |(dim, &size)| slices.get(dim).map_or(0..size, |slice: &Slice| slice.to_range(size));
    let ranges = shape.iter().enumerate().map(range).collect();

    let known = take_open(|junction| junction.whole == whole.id());
    let junction = known.unwrap_or_else(|| Junction::of(whole));
    let values = Cube::float_slice(whole.primitive().clone(), slices);
    Some(from_tracked(junction.branch(ranges, values), x.autodiff))
}

/// A reshaped slice hangs from the junction too, as reshaping its gradient back might copy it.
pub(crate) fn reshape(x: &DispatchTensor, shape: &Shape) -> Option<DispatchTensor> {
    let slice = intermediate(x).filter(|_| !shape.is_empty())?;
    let is_latest = |latest: &(NodeId, Ranges)| latest.0 == slice.id();
    let mut junction = take_open(|junction| junction.latest.as_ref().is_some_and(is_latest))?;
    let (_, ranges) = junction.latest.take()?;
    let values = Cube::float_reshape(slice.primitive().clone(), shape.clone());
    Some(from_tracked(junction.branch(ranges, values), x.autodiff))
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn take_open(matches: impl Fn(&Junction) -> bool) -> Option<Junction> {
    let mut open = locked(&OPEN);
    let index = open.iter().position(matches)?;
    open.remove(index)
}

fn record<S: Backward<Cube, 1, State = ()>>(step: S, parent: NodeGuard, output: Raw) -> Tracked {
    match step.prepare::<NoCheckpointing>([parent]).compute_bound().stateful() {
        OpsKind::Tracked(prep) => prep.finish((), output),
        OpsKind::UnTracked(prep) => prep.finish(output),
    }
}

impl Junction {
    fn of(whole: &Tracked) -> Self {
        let pieces = Arc::new(Pieces { shape: whole.shape(), arrived: Mutex::default() });
        let unused = Cube::float_empty([1].into(), &whole.device(), whole.dtype().into());
        let node = record(Assemble(pieces.clone()), whole.node(), unused);
        Self { whole: whole.id(), node, pieces, latest: None }
    }

    /// Hangs `values` from this junction, which stays open.
    fn branch(mut self, ranges: Ranges, values: Raw) -> Tracked {
        let slice = record(Collect(self.pieces.clone(), ranges.clone()), self.node.node(), values);
        self.latest = Some((slice.id(), ranges));
        let mut open = locked(&OPEN);
        open.push_front(self);
        let closed = if open.len() > MOST_OPEN { open.pop_back() } else { None };
        // Dropping a tensor may wait for fusion's thread.
        drop((open, closed));
        slice
    }
}

impl Pieces {
    fn assemble(&self, arrived: Vec<(Ranges, Raw)>) -> Raw {
        let (places, gradients): (Vec<_>, Vec<_>) = arrived.into_iter().unzip();
        let (shape, dtype) = (self.shape.clone(), gradients[0].dtype());
        launch("slice_backward", gradients, (shape.clone(), dtype), move |client, inputs| {
            let piece = |ranges: &Ranges| Piece { ranges: ranges.clone(), values: inputs.float() };
            assemble(client, &shape, &places.iter().map(piece).collect::<Vec<_>>())
        })
    }
}

#[derive(Debug)]
struct Collect(Arc<Pieces>, Ranges);

impl Backward<Cube, 1> for Collect {
    type State = ();

    fn backward(self, ops: Ops<(), 1>, gradients: &mut Gradients, _: &mut Checkpointer) {
        /// Slices that overlap, such as every prefix, may hold this many times the whole.
        const MOST_WHOLES: usize = 8;

        let Self(pieces, ranges) = self;
        let mut arrived = locked(&pieces.arrived);
        arrived.push((ranges, gradients.consume::<Cube>(&ops.node)));
        let held = || arrived.iter().map(|piece| piece.1.shape().num_elements()).sum::<usize>();
        let is_due = arrived.len().is_multiple_of(MOST_WHOLES);
        if is_due && held() > MOST_WHOLES * pieces.shape.num_elements() {
            let so_far = pieces.assemble(std::mem::take(&mut arrived));
            arrived.push((pieces.shape.iter().map(|&size| 0..size).collect(), so_far));
        }
    }
}

#[derive(Debug)]
struct Assemble(Arc<Pieces>);

impl Backward<Cube, 1> for Assemble {
    type State = ();

    fn backward(self, ops: Ops<(), 1>, gradients: &mut Gradients, _: &mut Checkpointer) {
        let closed = std::mem::take(&mut *locked(&OPEN));
        drop(closed);
        let whole = ops.parents[0].as_ref().expect("the whole wants a gradient");
        let arrived = std::mem::take(&mut *locked(&self.0.arrived));
        gradients.register::<Cube>(whole.id, self.0.assemble(arrived));
    }
}
