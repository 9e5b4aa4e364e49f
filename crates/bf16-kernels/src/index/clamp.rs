//! Checks the indices of a lookup that another crate's kernel will make.

use cubecl::prelude::*;

use super::fault::FaultSlot;
use super::indices::{Indices, indices_argument};
use super::keys::empty_list;
use super::{Fault, IndexView};
use crate::grid;
use crate::ptx::await_previous_kernel;

#[cube(launch_unchecked, address_type = "dynamic")]
fn clamp_indices<I: Int>(
    indices: &Indices<I>,
    sizes: &Sequence<usize>,
    clamped: &mut [I],
    fault: &mut FaultSlot,
    count: usize,
    #[define(I)] _index: ElemType,
) {
    await_previous_kernel();
    if ABSOLUTE_POS < count {
        #[unroll]
        for i in 0..sizes.len() {
            let position = ABSOLUTE_POS * sizes.len() + i;
            let index = indices.get(position);
            clamped[position] = I::cast_from(select(fault.admits(index, sizes[i]), index, 0i64));
        }
    }
}

/// A row-major copy of `indices` with 0 in place of each that is out of range, which raises
/// `fault`. They index each of `sizes` in turn.
#[doc(hidden)]
pub fn clamped(client: &Client, indices: &IndexView, sizes: &[usize], fault: &Fault) -> IndexView {
    let list = empty_list(client, indices.len(), indices.dtype);
    let count = indices.len() / sizes.len();
    let (cubes, units) = grid::units(client, count);
    let reach =
        sizes.iter().fold(indices.span().max(indices.len()), |reach, &size| reach.max(size));
    // SAFETY: the kernel guards its position, and no index is used as an address.
    unsafe {
        clamp_indices::launch_unchecked(
            client,
            cubes,
            units,
            if reach < 1 << 31 { AddressType::U32 } else { AddressType::U64 },
            indices_argument(indices),
            sizes.iter().copied().collect(),
            list.buffer(),
            fault.argument(),
            count,
            indices.dtype,
        );
    }
    let at = crate::expression::Affine::row_major(indices.shape());
    IndexView::laid_out(list.handle, indices.shape(), &at, indices.dtype)
}
