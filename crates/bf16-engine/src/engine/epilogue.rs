//! Has a product's kernel store an expression of its result, in place of a launch of its own.

use bf16_kernels::expression::{Bound, Fusion, Load, Map, Place, Target};
use bf16_kernels::gemm::takes_epilogue;
use cubecl::server::Handle;
use smallvec::SmallVec;

use super::Engine;
use super::values::{CellId, Expr, Value};
use crate::op::{Op, Role, Stores};

impl Engine {
    /// Makes new buffers for `targets` in the epilogue of a product that `expr` loads, if there is
    /// one that can. They will be the memory of `cells`.
    pub(super) fn in_epilogue(
        &mut self,
        expr: &Expr,
        targets: &[Target],
        cells: &[CellId],
    ) -> Option<Result<Vec<Handle>, String>> {
        let waiting =
            expr.loads().enumerate().filter(|(_, load)| self.pending(*load.buffer).is_some());
        let (ordinal, load) =
            waiting.max_by_key(|(_, load)| self.values.cells[*load.buffer].serial)?;
        let (id, pending) = (*load.buffer, self.pending(*load.buffer)?.clone());
        let result = pending.rows_and_columns();
        takes_epilogue(&self.queue.client, Stores::of(result.element).dtype).then_some(())?;
        let (expr, targets) = on_rows_and_columns(expr, targets, &load, &result)?;
        let others = expr.loads().map(|load| *load.buffer).filter(|&other| other != id);
        for other in others.collect::<SmallVec<[_; 4]>>() {
            match self.pending(other) {
                Some(_) => self.close_products(&[other], Some(pending.outputs[0].cell)),
                None => self.close(other),
            }
        }
        // The column sums may have been among those.
        let pending = self.with_casts(id)?;

        let cell = &self.values.cells[id];
        let is_served = |reader: &CellId| {
            let twin = self.values.cells[*reader].twin.as_ref().map(|twin| twin.cell);
            let is_guessed =
                self.awaits_product(*reader) && twin.is_some_and(|twin| cells.contains(&twin));
            cells.contains(reader) || is_guessed
        };
        let keeps_product = cell.is_named() || !cell.readers.iter().all(is_served);
        let stand_in = self.queue.client.unallocated(cell.bytes() as u64);
        let Bound { graph, mut buffers, words } =
            expr.bind(&self.queue.client, |&cell| match cell == id {
                true => (&stand_in, 0),
                false => (&self.memory(cell).handle, self.memory(cell).start),
            });
        buffers.remove(ordinal);
        let (count, map) = (targets.len(), Map { graph, targets });
        let fusion =
            Some(Fusion { map, product: ordinal, keeps_product }).filter(Fusion::suits_products)?;

        let op = Op::Fused(Box::new((pending.op.clone(), fusion)));
        let (name, buffers) = (pending.name, (Role::Input, buffers));
        let launched =
            self.run_with_buffers(name, op, Stores::F32, &pending.operands, buffers, &words);
        self.counts().add_op("epilogue", launched.is_ok());
        self.store_products(name, &launched, 0, &pending.outputs[usize::from(!keeps_product)..]);
        Some(launched.map(|mut outputs| {
            outputs.drain(outputs.len() - count..).map(|output| output.into_parts().0).collect()
        }))
    }
}

/// `expr` and its `targets` on the shape of `result`, if `load` reads each element of that once, and
/// no other load reads any.
fn on_rows_and_columns(
    expr: &Expr,
    targets: &[Target],
    load: &Load<CellId>,
    result: &Value,
) -> Option<(Expr, Vec<Target>)> {
    let is_once = *load.buffer == result.cell
        && !load.is_guarded
        && expr.shape().iter().product::<usize>() == result.len()
        && load.at.is_injective(expr.shape())
        && load.at.strides.iter().all(|&stride| stride >= 0)
        && expr.loads().filter(|other| other.buffer == load.buffer).count() == 1;
    let moved = |expr: &Expr| expr.viewed(load.at, &result.shape, &result.at);
    let target = |target: &Target| {
        let written = Expr::load(result.cell, target.element, expr.shape(), target.at.clone());
        let at = moved(&written)?.as_load()?.at.clone();
        Some(Target { at, place: Place::New, ..*target })
    };
    is_once.then(|| moved(expr).zip(targets.iter().map(target).collect()))?
}
