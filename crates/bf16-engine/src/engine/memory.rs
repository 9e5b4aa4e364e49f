//! Keeps waiting from costing memory: a value that holds on to more than it needs is computed.

use super::Engine;
use super::compute::Siblings;
use super::operands::fits;
use super::values::{CellId, Expr, Formula, Recipe};

/// From this many bytes on, a buffer is worth a launch of its own to free.
pub(super) const LARGE: usize = 1 << 20;
/// From this many elements on, a mask that is an expression of positions stays one.
const HUGE: usize = 1 << 24;
/// The most recipes that may load one cell. Each of a model's gradients loads the clipping factor.
const MOST_READERS: usize = 1024;

impl Engine {
    /// Call it before a kernel allocates. By then the drops that follow a last use have arrived.
    pub(super) fn sweep(&mut self) {
        self.sweep_after(0);
    }

    /// The same, but no product is launched for its memory before it has seen `least_wait` launches.
    pub(super) fn sweep_after(&mut self, least_wait: u64) {
        self.prune_scans();
        self.free_unused_copy();
        self.launch_due_products(least_wait);
        for id in self.values.take_suspects() {
            // The operation under way decides for its own operands.
            let Some(cell) = self.values.cells.get(id).filter(|cell| !cell.is_held()) else {
                continue;
            };
            // A buffer that several recipes keep is charged to each in equal parts.
            let kept: usize = self.unnamed_loads(id).map(|(bytes, readers)| bytes / readers).sum();
            match cell.recipe {
                _ if cell.memory.is_some() => self.shed(id),
                Some(Recipe::Expr(_)) if self.awaits_product(id) => self.values.suspect(id),
                // A kernel that is launched early may cost a cast. Its other outputs wait for its first.
                Some(Recipe::Kernel(ref call))
                    if kept > 2 * cell.bytes()
                        && (call.first() == id
                            || !self.values.cells.contains_key(call.first())) =>
                {
                    self.close(id)
                }
                Some(Recipe::Expr(_)) if 4 * kept > 5 * cell.bytes() => {
                    self.cast_expression(id);
                    if self.values.cells.contains_key(id) {
                        self.compute(id, Siblings::Costly);
                    }
                }
                Some(Recipe::Assign(_)) => self.close(id),
                _ => {}
            }
        }
    }

    /// Whether a waiting cell is a huge mask or bias that its readers can compute from next to
    /// nothing. Neither a `sync` nor frequent use stores it.
    pub(super) fn is_implicit(&self, cell: CellId) -> bool {
        let cell = &self.values.cells[cell];
        let (Some(Recipe::Expr(Formula { expr, .. })), None) = (&cell.recipe, &cell.memory) else {
            return false;
        };
        cell.len >= HUGE
            && 64 * expr.traffic() <= cell.len
            && !expr.is_random()
            && expr.tells_positions_apart()
    }

    /// Whether a launch that loads its operands anyway should store this cell too.
    pub(super) fn is_costly_to_keep(&self, cell: CellId, expr: &Expr) -> bool {
        let own = &self.values.cells[cell];
        !own.is_transient && is_costly(self.kept_by(cell), expr, own.bytes())
    }

    /// Whether `twin` is that of `cell`, which is still wanted in f32 but is too large to join much
    /// else. So is the output of a residual block, which the next block adds to its own.
    pub(super) fn will_not_fit_again(&self, cell: CellId, expr: &Expr, twin: CellId) -> bool {
        let own = self.values.cells[cell].twin.as_ref();
        own.is_some_and(|own| own.cell == twin) && !fits([expr, expr])
    }

    /// The bytes that only recipes keep alive, of those that `cell` loads.
    pub(super) fn kept_by(&self, cell: CellId) -> usize {
        self.unnamed_loads(cell).map(|load| load.0).sum()
    }

    /// Computes the recipes that load `cell`, other than `except`. It returns whether none is left,
    /// so that the cell may be written over.
    pub(super) fn evict_readers(&mut self, cell: CellId, except: Option<CellId>) -> bool {
        let others = |this: &Self| {
            let readers = this.values.cells[cell].readers.iter().copied();
            readers.filter(|&reader| Some(reader) != except).collect::<Vec<_>>()
        };
        for reader in others(self) {
            // A twin goes with the last name of its cell, and a kernel stores all its outputs.
            if !self.values.cells.contains_key(reader) {
                continue;
            }
            self.settle(reader, Siblings::Costly);
            // A sum of gradients may only have become an expression.
            self.settle(reader, Siblings::Costly);
        }
        others(self).is_empty()
    }

    /// Bounds the work of keeping the lists of readers, after `cell` has joined some.
    pub(super) fn bound_readers(&mut self, cell: CellId) {
        let crowded =
            self.values.cells[cell].loads.iter().map(|&load| &self.values.cells[load].readers);
        let oldest =
            crowded.filter(|readers| readers.len() > MOST_READERS).map(|readers| readers[0]).next();
        oldest.into_iter().for_each(|reader| self.settle(reader, Siblings::None));
    }

    /// The size, and the number of readers, of each buffer that only recipes keep alive.
    fn unnamed_loads(&self, cell: CellId) -> impl Iterator<Item = (usize, usize)> {
        let loads = self.values.cells[cell].loads.iter().filter(|&&load| !self.is_freed(load));
        let loads = loads.map(|&load| &self.values.cells[load]);
        loads.filter(|load| !load.is_named()).map(|load| (load.bytes(), load.readers.len()))
    }

    /// Copies a small view out of a large buffer that nothing else needs.
    fn shed(&mut self, id: CellId) {
        let cell = &self.values.cells[id];
        // A captured graph may go on writing to a buffer from before the last drain.
        let is_alone = cell.readers.is_empty() && cell.serial >= self.first_since_drain;
        let Some(name) = cell.only_name().filter(|_| is_alone && self.memory(id).handle.can_mut())
        else {
            return;
        };
        let value = self.values.get(name).expect("its name").clone();
        let bytes = value.at.distinct(&value.shape) * cell.element.size();
        if cell.bytes() >= LARGE && 4 * bytes < cell.bytes() {
            let copy = self.compacted(&value);
            self.values.name(name, copy);
        }
    }
}

/// Whether `expr`, which keeps `kept` bytes alive, costs more than a result of `bytes` would.
pub(super) fn is_costly(kept: usize, expr: &Expr, bytes: usize) -> bool {
    4 * kept > 5 * bytes || 2 * expr.traffic() > 5 * bytes
}
