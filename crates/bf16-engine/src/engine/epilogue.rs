//! Has a product's kernel store an expression of its result, in place of a launch of its own.

use bf16_kernels::expression::{Bound, Fusion, Load, Map, Place, Target};
use bf16_kernels::gemm::{has_halves, takes_epilogue};
use cubecl::server::Handle;
use smallvec::SmallVec;

use super::Engine;
use super::products::Pending;
use super::values::{CellId, Expr, Value};
use crate::op::{Op, Product, Role, Stores};

impl Engine {
    /// Makes new buffers for `targets` in the epilogue of a product that `expr` loads, if there is
    /// one that can. They will be the memory of `cells`. The first `parts` of them share a buffer.
    pub(super) fn in_epilogue(
        &mut self,
        expr: &Expr,
        (targets, parts): (&[Target], usize),
        cells: &[CellId],
    ) -> Option<Result<Vec<Handle>, String>> {
        let waiting =
            expr.loads().map(|load| *load.buffer).filter(|&id| self.pending(id).is_some());
        let id = waiting.max_by_key(|&id| self.values.cells[id].serial)?;
        let pending = self.pending(id)?.clone();
        let (result, ordinal, first_half) = self.part_read(expr, &pending, id)?;
        let load = expr.loads().nth(ordinal).expect("it was found there");
        let (expr, targets) = on_rows_and_columns(expr, targets, &load, &result)?;
        // Each element must meet the one in the same place of the other half.
        let first = first_half.and_then(|ordinal| expr.loads().nth(ordinal));
        first.is_none_or(|first| first.at.strides == result.at.strides).then_some(())?;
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
        let keeps_product =
            cell.is_named() || first_half.is_some() || !cell.readers.iter().all(is_served);
        let stand_in = self.queue.client.unallocated(cell.bytes() as u64);
        let mut bound = expr.bind(&self.queue.client, |&cell| match cell == id {
            true => (&stand_in, 0),
            false => (&self.memory(cell).handle, self.memory(cell).start),
        });
        bound.clear_offset(ordinal);
        let Bound { graph, mut buffers, words } = bound;
        let (count, map) = (targets.len() + 1 - parts, Map { graph, targets });
        let fusion = Fusion { map, product: ordinal, first_half, keeps_product, parts };
        let fusion = Some(fusion).filter(Fusion::suits_products)?;
        fusion.own_loads().rev().for_each(|load| drop(buffers.remove(load)));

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

    /// The part of the result `id` that an epilogue could take from its registers, and the load of `expr`
    /// that reads it. If that is the second half of the columns, also the load of the first.
    fn part_read(
        &self,
        expr: &Expr,
        pending: &Pending,
        id: CellId,
    ) -> Option<(Value, usize, Option<usize>)> {
        let (client, mut result) = (&self.queue.client, pending.rows_and_columns());
        let (dtype, last) = (Stores::of(result.element).dtype, result.shape.len() - 1);
        (result.cell == id && takes_epilogue(client, dtype)).then_some(())?;
        let own = expr.loads().enumerate().filter(|(_, load)| *load.buffer == id);
        let mut own: SmallVec<[_; 2]> = own.collect();
        own.sort_by_key(|(_, load)| load.at.offset);
        let is_plain = |product: &Product| !product.in_fp8 && product.column_sums.is_none();
        let can_split = || {
            // Two small products would cost more launches than they save.
            self.values.cells[id].bytes() >= pending.large
                && pending.op.as_product().is_some_and(is_plain)
                && has_halves(client, result.shape[last], dtype)
        };
        match &own[..] {
            [(ordinal, _)] => Some((result, *ordinal, None)),
            [(first, load), (second, _)]
                if load.at.offset == 0 && !load.is_guarded && can_split() =>
            {
                result.shape[last] /= 2;
                result.at.offset = result.shape[last] as isize;
                Some((result, *second, Some(*first)))
            }
            _ => None,
        }
    }
}

/// `expr` and its `targets` on the shape of `result`, if `load` reads each element of that once.
fn on_rows_and_columns(
    expr: &Expr,
    targets: &[Target],
    load: &Load<CellId>,
    result: &Value,
) -> Option<(Expr, Vec<Target>)> {
    let is_once = !load.is_guarded
        && expr.shape().iter().product::<usize>() == result.len()
        && load.at.is_injective(expr.shape())
        && load.at.strides.iter().all(|&stride| stride >= 0);
    let moved = |expr: &Expr| expr.viewed(load.at, &result.shape, &result.at);
    let target = |target: &Target| {
        let written = Expr::load(result.cell, target.element, expr.shape(), target.at.clone());
        let at = moved(&written)?.as_load()?.at.clone();
        Some(Target { at, place: Place::New, ..*target })
    };
    is_once.then(|| moved(expr).zip(targets.iter().map(target).collect()))?
}
