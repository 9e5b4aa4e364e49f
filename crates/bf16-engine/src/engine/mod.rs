//! One device's tensors, and the operations on them, in one order.
//!
//! A view is only strides, and arithmetic only grows an expression. Either is computed when a
//! kernel, another crate or a read needs it stored, or when waiting would cost memory. What is
//! dropped before then is never computed. No choice depends on timing.

mod append;
mod assign;
mod attention;
mod channel_norm;
mod chunks;
mod compute;
mod elementwise;
mod epilogue;
mod exchange;
mod fp8;
mod images;
mod interleave;
mod kernels;
mod memory;
mod norm;
mod operands;
mod pieces;
mod products;
mod random;
mod recompute;
mod rectifier;
mod reduce;
mod replaying;
mod state;
mod step;
mod tracing;
mod transient;
mod twins;
mod values;
mod views;

use bf16_autotune::gemm::SeenSizes;
use bf16_kernels::Dtype;
use bf16_kernels::expression::{Affine, Element, Sizes, bytes_for};
use bf16_kernels::gemm::Tally;
use cubecl::MemoryAllocationMode;
use cubecl::prelude::Client;
use cubecl_environment::stream::StreamId;
use foldhash::{HashMap, HashSet};

use self::attention::Scan;
pub use self::channel_norm::Normalization;
pub use self::elementwise::{Function, Number};
pub use self::exchange::Access;
pub(crate) use self::fp8::FORMATS;
pub use self::pieces::Padding;
pub use self::random::Distribution;
use self::recompute::Tape;
pub use self::reduce::{Reduce, Terms};
pub use self::replaying::{Latest, Recording};
use self::step::Batch;
pub use self::step::Update;
pub use self::tracing::Run;
use self::tracing::Tracing;
use self::transient::Standby;
pub use self::twins::Factor;
pub use self::values::Id;
use self::values::{CellId, Memory, Value, Values};
pub use self::views::{Slice, Slices, ViewOp};
use crate::counts::Counts;
use crate::op::{Op, Stores};
use crate::prepare::{Outputs, Queue};

/// A tensor that an operation reads.
#[derive(Clone, Copy, Debug)]
pub struct Operand {
    pub id: Id,
    /// Whether nothing will name it again.
    pub is_last: bool,
}

/// A tensor that an operation makes.
#[derive(Clone, Debug)]
pub struct Output {
    pub id: Id,
    pub shape: Sizes,
    pub element: Element,
}

/// The caller checks shapes and types: an operation panics on a mismatch, or on an unknown id.
pub struct Engine {
    values: Values,
    queue: Queue,
    /// The optimizer's next launches.
    batches: Vec<Batch>,
    /// Of the latest masks, the last one first.
    scans: Vec<Scan>,
    /// A hash of each kind of decoding whose kernels for many keys have been compiled.
    decoders: HashSet<u64>,
    /// The outputs of the products that wait, oldest first, among some that no longer do.
    products: Vec<CellId>,
    /// By the elements and the columns of a layer's weights, the sizes that its result has had.
    layers: HashMap<[usize; 2], SeenSizes>,
    /// The copy of the latest transient cell.
    standby: Option<Standby>,
    /// The checkpoints that are open, one for a thread at most. Meanwhile nothing is written in place.
    tapes: Vec<Tape>,
    tracing: Option<Tracing>,
    /// The latest assignments, which may still wait.
    assignments: Vec<CellId>,
    /// Under mixed precision, the type that products read.
    half: Option<Dtype>,
    /// Whether each operation rounds its result, so that what was fused cannot change any bits.
    is_deterministic: bool,
    /// The threads that are in a backward pass.
    in_backward: Vec<StreamId>,
    /// The first cell of those passes. Earlier cells are no gradients.
    first_of_backward: u64,
    random: rand::rngs::SmallRng,
    /// How many launches there have been.
    launches: u64,
    /// The first cell that was made since the last drain, and in each open persistent window.
    first_since_drain: u64,
    first_persistent: Vec<u64>,
}

impl Engine {
    /// `tally` counts the elements that a product rounds to fit f16 matrix units.
    pub fn new(client: Client, tally: Tally) -> Self {
        Self {
            values: Values::default(),
            queue: Queue::new(client, tally),
            batches: Vec::new(),
            scans: Vec::new(),
            decoders: HashSet::default(),
            products: Vec::new(),
            layers: HashMap::default(),
            standby: None,
            tapes: Vec::new(),
            tracing: None,
            assignments: Vec::new(),
            half: None,
            is_deterministic: false,
            in_backward: Vec::new(),
            first_of_backward: 0,
            random: rand::make_rng(),
            launches: 0,
            first_since_drain: 0,
            first_persistent: Vec::new(),
        }
    }

    pub fn set_deterministic(&mut self, is_deterministic: bool) {
        self.is_deterministic = is_deterministic;
    }

    /// With a type, kernels write it directly where a product reads their f32 results.
    pub fn set_mixed(&mut self, half: Option<Dtype>) {
        self.half = half;
    }

    /// Says that the calling thread starts or ends a backward pass, in which sums are of gradients.
    pub fn set_backward(&mut self, has_started: bool) {
        let stream = StreamId::current();
        if has_started {
            if self.in_backward.is_empty() {
                self.first_of_backward = self.values.next_serial;
            }
            self.in_backward.push(stream);
        } else if let Some(place) = self.in_backward.iter().position(|&other| other == stream) {
            self.in_backward.swap_remove(place);
        }
    }

    pub fn counts(&mut self) -> &mut Counts {
        &mut self.queue.counts
    }

    pub fn contains(&self, id: Id) -> bool {
        self.values.get(id).is_some()
    }

    /// Nothing will name `id` again. It returns whether the engine had it.
    pub fn free(&mut self, id: Id) -> bool {
        self.launch_if_unread(id);
        self.values.free(id)
    }

    /// Launches all that is waiting, so that every tensor is a view of memory or is implicit.
    pub fn drain(&mut self) {
        self.scans.clear();
        self.operation(|this| {
            this.launch_batch();
            this.compute_from(0);
            this.free_copy();
            this.sweep();
        });
        self.first_since_drain = self.values.next_serial;
        self.queue.drain();
    }

    /// Opens or closes a window in which what is made gets memory for a long life.
    pub fn persist(&mut self, is_open: bool) {
        if is_open {
            self.first_persistent.push(self.values.next_serial);
            self.queue.allocate_in(MemoryAllocationMode::Persistent);
        } else if let Some(first) = self.first_persistent.pop() {
            self.operation(|this| this.compute_from(first));
            self.queue.allocate_in(MemoryAllocationMode::Auto);
        }
    }

    /// Runs `body`, whose launches allocate for a long life.
    fn persistently<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        self.queue.is_persistent = true;
        let result = body(self);
        self.queue.is_persistent = false;
        result
    }

    /// Runs `body`, and then lets go of the values that it took or made.
    fn operation<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        let result = body(self);
        self.values.end_operation();
        result
    }

    fn take(&mut self, operand: Operand) -> Value {
        self.values.take(operand.id, operand.is_last)
    }

    fn is_in_backward(&self) -> bool {
        !self.in_backward.is_empty() && self.in_backward.contains(&StreamId::current())
    }

    /// Whether `cell` was made in the backward pass that is under way.
    fn is_gradient(&self, cell: CellId) -> bool {
        self.is_in_backward() && self.values.cells[cell].serial >= self.first_of_backward
    }

    fn run(
        &mut self,
        op: Op,
        stores: Stores,
        operands: crate::prepare::Operands,
        words: &[u32],
    ) -> Result<Outputs, String> {
        self.launches += 1;
        match self.tapes.is_empty() {
            true => self.queue.launch(op, stores, operands, words),
            false => self.launch_on_tape(op, stores, operands, words),
        }
    }

    /// Memory in place of what `name` should have written. Reading it fails with `cause`.
    fn lost(&mut self, name: &'static str, len: usize, element: Element, cause: &str) -> Memory {
        let handle = self.queue.client.unallocated(bytes_for(len, element) as u64);
        self.queue.fail(name, std::slice::from_ref(&handle), format!("{name}: {cause}"));
        Memory { handle, start: 0 }
    }

    fn lost_value(
        &mut self,
        name: &'static str,
        shape: &[usize],
        element: Element,
        cause: &str,
    ) -> Value {
        let len = shape.iter().product();
        let memory = self.lost(name, len, element, cause);
        let cell = self.values.new_cell(element, len, Some(memory));
        self.values.view(cell, shape, Affine::row_major(shape))
    }

    fn lose(&mut self, name: &'static str, output: &Output, cause: &str) {
        let value = self.lost_value(name, &output.shape, output.element, cause);
        self.values.name(output.id, value);
    }
}
