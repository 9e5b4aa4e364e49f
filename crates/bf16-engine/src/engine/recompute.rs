//! Checkpoints: frees what a block has kept for its backward pass, and makes it again when asked.
//!
//! A tape notes the block's launches, and keeps only the buffers that they did not make themselves.
//! A replay runs the same kernels with the same arguments, so it gives the same bits and the same
//! random numbers, and repeats no effect of the block's code.

use std::sync::Arc;

use bf16_kernels::View;
use bf16_kernels::expression::{Element, Place};
use cubecl::server::Handle;
use cubecl::zspace::{Shape, Strides};
use cubecl_environment::stream::StreamId;
use cubecl_runtime::memory_management::ManagedMemoryId as BufferId;
use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::compute::Siblings;
use super::values::{Cell, CellId, Memory, Recipe};
use super::{Engine, Operand};
use crate::op::{Op, Role, Stores, Tensor};
use crate::prepare::{Operands, Outputs};

const NAME: &str = "recompute";
/// A tensor that is this many times smaller than a block's largest is kept. It may be a statistic or
/// a loss that is read before the backward pass.
const SMALL_SHARE: usize = 64;

pub(super) struct Tape {
    thread: StreamId,
    /// Earlier cells are not the block's.
    first_cell: u64,
    launches: Vec<Launch>,
    /// The buffers that its launches made, and that nothing else has written or may write.
    made: HashSet<BufferId>,
    /// All others that they read. Held here, none is written over.
    kept: HashMap<BufferId, Handle>,
    /// The cells that were freed, and where each lay.
    freed: Vec<(CellId, BufferId, Offsets, isize)>,
}

struct Launch {
    op: Op,
    stores: Stores,
    operands: Vec<(Role, BufferId, Offsets, Shape, Strides, Element)>,
    words: Vec<u32>,
    outputs: SmallVec<[BufferId; 2]>,
}

/// The bytes that a handle leaves out at the start of its buffer, and at the end.
type Offsets = [Option<u64>; 2];

fn id_of(handle: &Handle) -> BufferId {
    handle.memory.descriptor().id
}

fn part_of(buffer: &Handle, offsets: Offsets) -> Handle {
    let mut part = buffer.clone();
    [part.offset_start, part.offset_end] = offsets;
    part
}

impl Tape {
    /// From here on a replay reads the buffer of `handle` as it is.
    fn keep(&mut self, handle: &Handle) {
        if self.made.remove(&id_of(handle)) {
            self.kept.insert(id_of(handle), handle.clone());
        }
    }

    fn note(
        &mut self,
        op: Op,
        stores: Stores,
        operands: Operands,
        words: &[u32],
        outputs: &Outputs,
    ) {
        let operand = |(role, tensor): (Role, Tensor)| {
            let (handle, shape, strides, element) = tensor.into_parts();
            let (id, offsets) = (id_of(&handle), [handle.offset_start, handle.offset_end]);
            if !self.made.contains(&id) {
                self.kept.insert(id, handle);
            }
            (role, id, offsets, shape, strides, element)
        };
        let operands = operands.into_iter().map(operand).collect();
        let outputs: SmallVec<_> =
            outputs.iter().map(|x| id_of(&x.clone().into_parts().0)).collect();
        self.made.extend(outputs.iter().filter(|id| !self.kept.contains_key(id)));
        self.launches.push(Launch { op, stores, operands, words: words.into(), outputs });
    }

    /// The launches that make `wanted`, the last first, each with the buffers that no later one reads.
    fn plan(&self, mut wanted: HashSet<BufferId>) -> Vec<(usize, Vec<BufferId>)> {
        let is_made = |id: &BufferId| !self.kept.contains_key(id);
        let mut plan = Vec::new();
        for (index, launch) in self.launches.iter().enumerate().rev() {
            if launch.outputs.iter().any(|id| is_made(id) && wanted.contains(id)) {
                let used =
                    launch.operands.iter().map(|operand| operand.1).chain(launch.outputs.clone());
                plan.push((index, used.filter(|&id| wanted.insert(id)).collect()));
            }
        }
        plan
    }
}

impl Engine {
    /// Starts to note the calling thread's launches.
    pub fn start_checkpoint(&mut self) {
        let (launches, made, kept, freed) = Default::default();
        let (thread, first_cell) = (StreamId::current(), self.values.next_serial);
        self.tapes.push(Tape { thread, first_cell, launches, made, kept, freed });
    }

    /// Stores `result` and any twin, and keeps the checkpoint that is open from freeing them.
    pub fn keep_result(&mut self, result: Operand) {
        self.operation(|this| {
            let value = this.take(result);
            this.compute(value.cell, Siblings::Costly);
            // The next block would read it, and so undo this checkpoint.
            let twin = this.values.cells[value.cell].twin.as_ref().map(|twin| twin.cell);
            for cell in [value.cell].into_iter().chain(twin) {
                this.compute(cell, Siblings::None);
                let handle = this.memory(cell).handle.clone();
                this.tapes.iter_mut().for_each(|tape| tape.keep(&handle));
            }
        });
    }

    /// Frees what the calling thread has stored since the start, wherever a replay can make it again.
    pub fn finish_checkpoint(&mut self) {
        self.free_copy();
        self.operation(Self::sweep);
        let own = self.tapes.iter().rposition(|tape| tape.thread == StreamId::current());
        let mut tape = self.tapes.remove(own.expect("a checkpoint has started"));
        let stored = || {
            self.values
                .cells
                .iter()
                .filter_map(|(id, cell)| Some((id, cell, cell.memory.as_ref()?)))
        };
        let own: Vec<_> =
            stored().filter(|(.., memory)| tape.made.contains(&id_of(&memory.handle))).collect();
        let largest = own.iter().map(|(_, cell, _)| cell.bytes()).max().unwrap_or(0);
        // Weights keep their half copies, which the optimizer updates.
        let older = self.values.cells.values().filter(|cell| cell.serial < tape.first_cell);
        let twins: HashSet<_> = older.filter_map(|cell| Some(cell.twin.as_ref()?.cell)).collect();
        for &(id, cell, memory) in &own {
            let is_own = cell.serial >= tape.first_cell && !twins.contains(&id);
            if !is_own || SMALL_SHARE * cell.bytes() < largest || !self.can_do_without(cell) {
                tape.keep(&memory.handle);
            }
        }
        for (id, _, Memory { handle, start }) in own {
            if tape.made.contains(&id_of(handle)) {
                tape.freed.push((
                    id,
                    id_of(handle),
                    [handle.offset_start, handle.offset_end],
                    *start,
                ));
            }
        }

        let plan = tape.plan(tape.freed.iter().map(|freed| freed.1).collect());
        let read: HashSet<_> = plan.into_iter().flat_map(|(_, buffers)| buffers).collect();
        tape.kept.retain(|id, _| read.contains(id));
        let tape = Arc::new(tape);
        for &(id, ..) in &tape.freed {
            let cell = &mut self.values.cells[id];
            (cell.memory, cell.recipe) = (None, Some(Recipe::Replay(tape.clone())));
        }
        for cell in self.values.cells.values_mut().filter(|cell| cell.serial >= tape.first_cell) {
            cell.is_dormant = cell.memory.is_none();
        }
    }

    /// Whether all that may read the stored `cell` would first have it made again.
    fn can_do_without(&self, cell: &Cell) -> bool {
        let asks = |&reader: &CellId| {
            let recipe = &self.values.cells[reader].recipe;
            matches!(recipe, Some(Recipe::Expr(_) | Recipe::Kernel(_) | Recipe::Product(_)))
        };
        cell.recipe.is_none() && cell.room.is_none() && cell.readers.iter().all(asks)
    }

    /// Queues a launch while some checkpoint is open.
    pub(super) fn launch_on_tape(
        &mut self,
        op: Op,
        stores: Stores,
        operands: Operands,
        words: &[u32],
    ) -> Result<Outputs, String> {
        let writes_old =
            matches!(&op, Op::Map(map) if map.targets.iter().any(|x| x.place != Place::New));
        let lasts = self.queue.is_persistent || !self.first_persistent.is_empty();
        let own = self.tapes.iter().rposition(|tape| tape.thread == StreamId::current());
        let own = own.filter(|_| !writes_old && !lasts);
        for (_, tape) in self.tapes.iter_mut().enumerate().filter(|(index, _)| Some(*index) != own)
        {
            operands.iter().for_each(|(_, tensor)| tape.keep(&tensor.clone().into_parts().0));
        }
        // With these clones alive, the launch writes over no operand.
        let outputs = self.queue.launch(op.clone(), stores, operands.clone(), words)?;
        own.into_iter().zip([(op, operands)]).for_each(|(own, (op, operands))| {
            self.tapes[own].note(op, stores, operands, words, &outputs);
        });
        Ok(outputs)
    }

    /// Call it before another crate gets `tensor`, as that may write over it.
    pub(super) fn keep_on_tapes(&mut self, tensor: &Tensor) {
        self.tapes.iter_mut().for_each(|tape| tape.keep(&tensor.clone().into_parts().0));
    }

    pub(super) fn is_freed(&self, cell: CellId) -> bool {
        matches!(self.values.cells.get(cell), Some(Cell { recipe: Some(Recipe::Replay(_)), .. }))
    }

    /// Makes again all that checkpoints have freed. A recorded graph writes its buffers unseen, so
    /// no tape may cross its start, its end or a replay.
    pub(super) fn replay_all(&mut self) {
        let freed = self.values.cells.keys().filter(|&cell| self.is_freed(cell));
        freed.collect::<Vec<_>>().into_iter().for_each(|cell| self.replay(cell));
        self.values.cells.values_mut().for_each(|cell| cell.is_dormant = false);
    }

    /// If a checkpoint has freed `cell`, makes it again, with all that is still wanted of its block.
    pub(super) fn replay(&mut self, cell: CellId) {
        let Some(Recipe::Replay(tape)) = &self.values.cells[cell].recipe else { return };
        let tape = tape.clone();
        let wanted: Vec<_> = tape.freed.iter().filter(|freed| self.is_freed(freed.0)).collect();
        let buffers = self.run_tape(&tape, wanted.iter().map(|freed| freed.1).collect());
        self.counts().add_op(NAME, buffers.is_ok());
        for &(id, buffer, offsets, start) in wanted {
            let Cell { len, element, .. } = self.values.cells[id];
            let memory = match &buffers {
                Ok(buffers) => Memory { handle: part_of(&buffers[&buffer], offsets), start },
                Err(cause) => self.lost(NAME, len, element, cause),
            };
            let cell = &mut self.values.cells[id];
            (cell.memory, cell.recipe) = (Some(memory), None);
        }
    }

    /// New buffers in place of the `wanted` ones.
    fn run_tape(
        &mut self,
        tape: &Tape,
        wanted: HashSet<BufferId>,
    ) -> Result<HashMap<BufferId, Handle>, String> {
        let mut buffers = tape.kept.clone();
        for (index, spent) in tape.plan(wanted).into_iter().rev() {
            let Launch { op, stores, operands, words, outputs } = &tape.launches[index];
            let operand = |(role, id, offsets, shape, strides, element): (_, _, _, _, _, _)| {
                // SAFETY: the buffer has the size of the one that the operand lay in.
                (role, unsafe {
                    View::new(part_of(&buffers[&id], offsets), shape, strides, element)
                })
            };
            let operands = operands.iter().cloned().map(operand).collect();
            let made = self.queue.launch(op.clone(), *stores, operands, words)?;
            for (id, tensor) in outputs.iter().zip(made) {
                buffers.entry(*id).or_insert(tensor.into_parts().0);
            }
            spent.iter().for_each(|id| drop(buffers.remove(id)));
        }
        Ok(buffers)
    }
}
