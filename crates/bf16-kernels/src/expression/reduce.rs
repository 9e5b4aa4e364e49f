//! Sums, products and extrema of an expression, over any dimensions.
//!
//! The terms of a result are taken in row-major order, in chunks, by up to 32 threads that then
//! join in a tree. Long ones are cut into segments, which another pass joins. That order depends
//! only on the number of terms, and on whether the last dimension is among those reduced. Strides
//! decide only which thread of a block does what, so they never change a result's bits.

use cubecl::prelude::*;
use cubecl::server::Handle;

use super::affine::coalesce;
use super::buffer::{Buffer, BufferArgument};
use super::function::is_nan;
use super::source::{Source, Space, split};
use super::{Affine, Element, Expr, Graph, Kind, bytes_for};
use crate::grid::{self, CUBE_UNITS};
use crate::ptx::await_previous_kernel;
use crate::view::{ALIGNMENT, VECTOR_BYTES};

/// The most threads on one segment.
const MOST_THREADS: usize = 32;
/// The most chunks that a thread takes.
const CHUNKS_PER_THREAD: usize = 32;
/// The index of an extremum before its first term.
pub(crate) const NO_INDEX: u32 = u32::MAX;

/// How terms are joined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fold {
    Sum,
    Product,
    /// A NaN wins, and of equals the first.
    Max,
    /// Likewise.
    Min,
}

/// A reduction whose results keep the reduced dimensions, with size 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reduction {
    pub graph: Graph<bool>,
    pub root: u8,
    /// Of the root. Bools count as integers.
    pub kind: Kind,
    pub fold: Fold,
    /// A bit for each reduced dimension.
    pub dims: u64,
    /// The bits of an f64 by which a sum is divided.
    pub divisor: u64,
    /// The type of the values, if they are wanted.
    pub values: Option<Element>,
    /// The type of an extremum's indices, if they are wanted.
    pub indices: Option<Element>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Schedule {
    fold: Fold,
    root: u8,
    /// The node of the terms' indices, if an earlier pass found them.
    index_root: Option<u8>,
    /// Neighbouring terms that go to one thread.
    chunk: usize,
    /// Whether neighbouring threads take neighbouring terms, or neighbouring results.
    along_terms: bool,
    lanes: usize,
    /// Evaluations whose loads are in flight together.
    batch: usize,
}

#[derive(CubeLaunch, CubeType)]
struct Extent {
    kept: Sequence<usize>,
    reduced: Sequence<usize>,
    /// Vectors of results.
    results: usize,
    terms: usize,
    segments: usize,
    /// On one segment: a power of two.
    threads: usize,
    /// The strides of the output, by result and by segment.
    strides: (usize, usize),
}

#[derive(CubeLaunch, CubeType)]
pub(super) struct Outputs {
    pub(super) values: ComptimeOption<Buffer>,
    pub(super) indices: ComptimeOption<Buffer>,
}

#[cube]
impl Outputs {
    pub(super) fn set<A: Numeric>(&mut self, place: usize, value: A, index: u32) {
        #[comptime]
        if let ComptimeOption::Some(values) = &mut self.values {
            values.set::<A>(place, value);
        }
        #[comptime]
        if let ComptimeOption::Some(indices) = &mut self.indices {
            indices.set::<u32>(place, index);
        }
    }
}

/// Whether `x` comes before `y` in the order of `fold`. Each is a value and its index.
#[cube]
pub(super) fn beats<A: Numeric>(x: (A, u32), y: (A, u32), #[comptime] fold: Fold) -> bool {
    let is_first = x.1 < y.1;
    let is_better = if comptime![fold == Fold::Max] { x.0 > y.0 } else { x.0 < y.0 };
    let ordered = is_better || (x.0 == y.0 && is_first);
    let accumulator = elem_type_of::<A>();
    if comptime![accumulator.is_float()] {
        let nans = (is_nan(f32::cast_from(x.0)), is_nan(f32::cast_from(y.0)));
        select(nans.1, nans.0 && is_first, nans.0 || ordered)
    } else {
        ordered
    }
}

#[cube]
fn join<A: Numeric>(total: (A, u32), term: (A, u32), #[comptime] fold: Fold) -> (A, u32) {
    if comptime![fold == Fold::Sum] {
        (total.0 + term.0, total.1)
    } else if comptime![fold == Fold::Product] {
        (total.0 * term.0, total.1)
    } else {
        let wins = beats::<A>(term, total, fold);
        (select(wins, term.0, total.0), select(wins, term.1, total.1))
    }
}

/// Joins the totals of `threads` threads that lie `spacing` apart, and leaves them with the first.
/// `thread` is this one's place among them.
#[cube]
pub(crate) fn join_threads<A: Numeric>(
    totals: &mut Array<A>,
    indices: &mut Array<u32>,
    thread: usize,
    threads: usize,
    spacing: usize,
    #[comptime] count: usize,
    #[comptime] fold: Fold,
) {
    let has_indices = comptime![matches!(fold, Fold::Max | Fold::Min)];
    let slots = comptime![count * CUBE_UNITS];
    let mut posted = Shared::<[A]>::new_slice(slots);
    let mut posted_indices =
        Shared::<[u32]>::new_slice(comptime![if has_indices { slots } else { 1 }]);
    let mut half = threads / 2;
    while half > 0 {
        if thread >= half && thread < 2 * half {
            #[unroll]
            for i in 0..count {
                posted[i * CUBE_UNITS + UNIT_POS as usize] = totals[i];
                if has_indices {
                    posted_indices[i * CUBE_UNITS + UNIT_POS as usize] = indices[i];
                }
            }
        }
        sync_cube();
        if thread < half {
            #[unroll]
            for i in 0..count {
                let other = i * CUBE_UNITS + UNIT_POS as usize + half * spacing;
                let index = if has_indices { posted_indices[other] } else { 0u32.runtime() };
                let joined = join::<A>((totals[i], indices[i]), (posted[other], index), fold);
                totals[i] = joined.0;
                indices[i] = joined.1;
            }
        }
        half /= 2;
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn reduce<A: Numeric>(
    source: &Source,
    outputs: &mut Outputs,
    extent: &Extent,
    identity: InputScalar,
    divisor: InputScalar,
    #[comptime] schedule: Schedule,
    #[define(A)] _accumulator: ElemType,
) {
    await_previous_kernel();
    let (fold, chunk) = (comptime![schedule.fold], comptime![schedule.chunk]);
    // One evaluation gives `width` terms of one result, or one term of `count` results.
    let width = comptime![if schedule.along_terms { schedule.lanes } else { 1 }];
    let count = comptime![schedule.lanes / width];
    let (unit, across) = (UNIT_POS as usize, CUBE_UNITS / extent.threads);
    let thread = if schedule.along_terms { unit % extent.threads } else { unit / across };
    let team = if schedule.along_terms { unit / extent.threads } else { unit % across };
    let spacing = if schedule.along_terms { 1usize.runtime() } else { across };
    let task = CUBE_POS * across + team;
    let result = if schedule.along_terms { task / extent.segments } else { task % extent.results };
    let segment = if schedule.along_terms { task % extent.segments } else { task / extent.results };
    let exists = task < extent.results * extent.segments;

    let mut totals = Array::<A>::new(count);
    let mut indices = Array::<u32>::new(count);
    #[unroll]
    for i in 0..count {
        totals[i] = identity.get::<A>();
        indices[i] = NO_INDEX;
    }
    let length = comptime![MOST_THREADS * CHUNKS_PER_THREAD * chunk];
    let end = select(exists, min((segment + 1) * length, extent.terms), 0usize);
    let (first, per_chunk) = (segment * length + thread * chunk, comptime![chunk / width]);
    let mut step = 0usize;
    while first + step / per_chunk * extent.threads * chunk < end {
        #[unroll]
        for i in 0..comptime![schedule.batch] {
            let own = step + i;
            let term = first + own / per_chunk * extent.threads * chunk + own % per_chunk * width;
            let mut at = Sequence::<usize>::new();
            split(result, &extent.kept, &mut at);
            split(min(term, end - width) / width, &extent.reduced, &mut at);
            let values = source.lanes::<A>(&at, comptime![schedule.root]);
            let found = if comptime![schedule.index_root.is_some()] {
                source.lanes::<u32>(&at, comptime![schedule.index_root.unwrap()])
            } else {
                counted(term, width, comptime![schedule.lanes])
            };
            #[unroll]
            for lane in 0..comptime![schedule.lanes] {
                let slot = comptime![lane % count];
                let value = select(term < end, values[lane], identity.get::<A>());
                let index = select(term < end, found[lane], NO_INDEX);
                let joined = join::<A>((totals[slot], indices[slot]), (value, index), fold);
                totals[slot] = joined.0;
                indices[slot] = joined.1;
            }
        }
        step += comptime![schedule.batch];
    }
    join_threads::<A>(&mut totals, &mut indices, thread, extent.threads, spacing, count, fold);
    if exists && thread == 0 {
        #[unroll]
        for i in 0..count {
            let place = (result * count + i) * extent.strides.0 + segment * extent.strides.1;
            let total = if comptime![fold == Fold::Sum] {
                totals[i] / divisor.get::<A>()
            } else {
                totals[i]
            };
            outputs.set::<A>(place, total, indices[i]);
        }
    }
}

/// The index of each lane's term.
#[cube]
fn counted(term: usize, #[comptime] width: usize, #[comptime] lanes: usize) -> Sequence<u32> {
    let mut indices = Sequence::new();
    #[unroll]
    for lane in 0..lanes {
        indices.push((term + comptime![lane % width]) as u32);
    }
    indices
}

impl Kind {
    /// The type in which terms of this kind are joined.
    pub(super) fn accumulator(self) -> Element {
        match self {
            Self::Float => Element::F32,
            Self::Long => Element::I64,
            Self::Int | Self::Bool => Element::I32,
        }
    }
}

impl Fold {
    pub(super) fn identity(self, accumulator: Element, storage: ElemType) -> InputScalar {
        match (self, accumulator) {
            (Self::Sum, _) => InputScalar::new(0, storage),
            (Self::Product, _) => InputScalar::new(1, storage),
            (Self::Max, Element::F32) => InputScalar::new(f32::NEG_INFINITY, storage),
            (Self::Min, Element::F32) => InputScalar::new(f32::INFINITY, storage),
            (Self::Max, Element::I32) => InputScalar::new(i32::MIN, storage),
            (Self::Min, Element::I32) => InputScalar::new(i32::MAX, storage),
            (Self::Max, _) => InputScalar::new(i64::MIN, storage),
            (Self::Min, _) => InputScalar::new(i64::MAX, storage),
        }
    }
}

/// New buffers of `len` elements for each of `elements` that is wanted.
pub(super) fn outputs(
    client: &Client,
    elements: [Option<Element>; 2],
    len: usize,
    mut first: Option<&Handle>,
) -> (Vec<Handle>, OutputsLaunch) {
    let mut handles = Vec::new();
    let [values, indices] = elements.map(|element| {
        element.map(|element| {
            let given = first.take().cloned();
            handles.push(given.unwrap_or_else(|| client.empty(bytes_for(len, element))));
            BufferArgument::new(client, &handles[handles.len() - 1], element, 1)
        })
    });
    (handles, OutputsLaunch::new(values.into(), indices.into()))
}

impl Reduction {
    /// The dimensions that are kept, in the order of the operand's memory, and those that are not.
    fn split_dims(&self) -> (Vec<usize>, Vec<usize>) {
        let is_reduced = |dim: &usize| self.dims >> dim & 1 == 1;
        let kept = self.graph.order().into_iter().filter(|dim| !is_reduced(dim)).collect();
        (kept, (0..self.graph.shape.len()).filter(is_reduced).collect())
    }

    /// The shape and the layout of the results.
    pub fn result(&self) -> (super::Sizes, Affine) {
        let ((kept, reduced), mut shape) = (self.split_dims(), self.graph.shape.clone());
        reduced.into_iter().for_each(|dim| shape[dim] = 1);
        let at = Affine::for_tensor(&shape, kept.into_iter(), Element::F32);
        (shape, at)
    }

    /// Queues the passes, and returns the buffers of the values and indices that are wanted. The
    /// shape must have elements, and an extremum under 2^31 terms.
    ///
    /// # Safety
    /// Each load must lie inside its buffer.
    pub unsafe fn launch(&self, client: &Client, buffers: &[Handle], words: &[u32]) -> Vec<Handle> {
        // SAFETY: the caller's contract.
        unsafe { self.launch_into(client, buffers, words, None) }
    }

    /// The same, with the values in `out` if there is one.
    ///
    /// # Safety
    /// It must also have room for them.
    pub(crate) unsafe fn launch_into(
        &self,
        client: &Client,
        buffers: &[Handle],
        words: &[u32],
        out: Option<&Handle>,
    ) -> Vec<Handle> {
        let reduces_last = self.dims >> (self.graph.shape.len() - 1) & 1 == 1;
        let chunk = if reduces_last { ALIGNMENT } else { 1 };
        // SAFETY: the caller's contract.
        unsafe { self.pass(client, buffers, words, chunk, None, out) }
    }

    unsafe fn pass(
        &self,
        client: &Client,
        buffers: &[Handle],
        words: &[u32],
        chunk: usize,
        index_root: Option<u8>,
        out: Option<&Handle>,
    ) -> Vec<Handle> {
        let Self { ref graph, root, fold, .. } = *self;
        let (shape, (kept, reduced)) = (graph.shape(), self.split_dims());
        let [results, terms]: [usize; 2] =
            [&kept, &reduced].map(|dims| dims.iter().map(|&dim| shape[dim]).product());
        let functions = graph.functions();
        let mut axes = coalesce(shape, &kept, &functions);
        let first_reduced = axes.len();
        axes.extend(coalesce(shape, &reduced, &functions));

        let innermost = graph.order().into_iter().rfind(|&dim| shape[dim] > 1);
        let along_terms = innermost.is_some_and(|dim| reduced.contains(&dim));
        let along = if along_terms { first_reduced } else { 0 };
        let mut space = Space::new(&axes, along, shape, &functions);
        let narrowest = graph.loads().map(|load| load.element.size()).min().unwrap_or(4);
        let widest = (VECTOR_BYTES / narrowest).min(if along_terms { chunk } else { ALIGNMENT });
        // The totals of a block must fit the shared memory of any device.
        let widest = if self.kind == Kind::Long { widest.min(4) } else { widest };
        space.lanes = widest.min(client.properties().hardware.max_vector_size);
        if space.is_ragged() {
            space.lanes = 1;
        }
        let most_in_flight = if along_terms && space.lanes > 1 { 4 } else { 8 };
        let batch = 1 << (128 / (graph.nodes.len() * space.lanes)).clamp(1, most_in_flight).ilog2();
        let schedule =
            Schedule { fold, root, index_root, chunk, along_terms, lanes: space.lanes, batch };

        let chunks = terms.div_ceil(chunk);
        let threads = chunks.div_ceil(if chunk > 1 { 4 } else { 8 }).next_power_of_two();
        let threads = threads.min(MOST_THREADS);
        let segments = chunks.div_ceil(MOST_THREADS * CHUNKS_PER_THREAD);
        let strides = if chunk > 1 { (segments, 1) } else { (1, results) };
        let (accumulator, is_last) = (self.kind.accumulator(), segments == 1);
        let elements = match is_last {
            true => [self.values, self.indices],
            false => [Some(accumulator), self.indices.and(Some(Element::I32))],
        };
        let (handles, outputs) =
            outputs(client, elements, results * segments, out.filter(|_| is_last));

        let size = |axis: usize| axes[axis].size / if axis == along { space.lanes } else { 1 };
        let sizes = |axes: std::ops::Range<usize>| (axes.start..axes.end - 1).map(size).collect();
        let vectors = (0..first_reduced).map(size).product::<usize>();
        let (kept, reduced) = (sizes(0..first_reduced), sizes(first_reduced..axes.len()));
        let storage = accumulator.storage(client);
        // SAFETY: the kernel guards its result and its terms, and the caller answers for the loads.
        unsafe {
            reduce::launch_unchecked(
                client,
                grid::cubes(client, (vectors * segments).div_ceil(CUBE_UNITS / threads)),
                CubeDim::new_1d(CUBE_UNITS as u32),
                space.address_type,
                space.source(client, graph, buffers, words),
                outputs,
                ExtentLaunch::new(kept, reduced, vectors, terms, segments, threads, strides),
                fold.identity(accumulator, storage),
                InputScalar::new(if is_last { f64::from_bits(self.divisor) } else { 1.0 }, storage),
                schedule,
                storage,
            );
        }
        if is_last {
            return handles;
        }

        let shape = [results, segments];
        let at = Affine::new(0, &shape, [strides.0 as isize, strides.1 as isize]);
        let mut partial = Expr::load(0, accumulator, &shape, at.clone());
        let index_root =
            self.indices.map(|_| partial.absorb(&Expr::load(1, Element::I32, &shape, at)));
        let super::Bound { graph, buffers, .. } =
            partial.bind(client, |&index| (&handles[index], 0));
        let rest = Self { graph, root: partial.root(), dims: 0b10, ..*self };
        // SAFETY: the loads are of the whole of this pass's outputs.
        unsafe { rest.pass(client, &buffers, &[], chunk, index_root, out) }
    }
}
