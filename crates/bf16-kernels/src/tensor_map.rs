//! Describes batches of matrices to Hopper's copy engine.

use cubecl::ir::attributes::{ATTR_BUFFER_IO, BufferIOAttr, FuncInterface};
use cubecl::prelude::*;

use crate::View;
use crate::ptx::transfer::BatchCoordinates;
use crate::view::ALIGNMENT;

/// A tensor map has five dimensions, and the matrix takes two.
pub(crate) const MAX_BATCH_RANK: usize = 3;

/// Declares that the kernel only loads from `map`. CubeCL assumes that any map is written, so a
/// launch that fails or is skipped would mark its inputs as lost, the model's weights among them.
#[cube]
#[allow(unused_variables)]
pub(crate) fn only_loaded(map: &TensorMap<u16, Tiled>) {
    intrinsic!(|scope| {
        let (kernel, map) = (scope.state().entry_func, map.value(scope));
        let index = (0..).find(|&index| scope.kernel_arg(index) == map);
        let index = index.expect("a tensor map is an argument of its kernel");
        kernel.set_arg_attr(scope.ctx(), index, &ATTR_BUFFER_IO, Box::new(BufferIOAttr::ReadOnly));
    })
}

/// An operand's batch dimensions, innermost first.
#[derive(CubeLaunch, CubeType)]
pub(crate) struct Batch {
    inner_size: u32,
    middle_size: u32,
    /// Bit `i` is set where the operand is not broadcast along dimension `i`.
    moves: u32,
}

#[cube]
impl Batch {
    /// Where `matrix` would lie if nothing were broadcast.
    pub(crate) fn split(&self, matrix: u32, #[comptime] present: bool) -> BatchCoordinates {
        let rest = matrix / self.inner_size;
        BatchCoordinates {
            inner: matrix % self.inner_size,
            middle: rest % self.middle_size,
            outer: rest / self.middle_size,
            present,
        }
    }

    /// The coordinates in this operand of what a batch of the same sizes has split.
    pub(crate) fn follow(&self, at: BatchCoordinates) -> BatchCoordinates {
        BatchCoordinates {
            inner: at.inner * (self.moves & 1),
            middle: at.middle * ((self.moves >> 1) & 1),
            outer: at.outer * (self.moves >> 2),
            present: at.present,
        }
    }
}

/// The map of `lines`, moved in boxes of `box_lines` x 64, and the way to its matrices.
pub(crate) fn operand_map(lines: &View, box_lines: u32) -> (TensorMapArg<Tiled>, BatchLaunch) {
    let batched = lines.rank() > 2;
    let mut view = lines.clone().with_rank(if batched { 2 + MAX_BATCH_RANK } else { 2 });
    let mut batch = (1, 1, 0);
    if batched {
        (batch.0, batch.1) = (view.shape[2] as u32, view.shape[1] as u32);
        for dim in 0..MAX_BATCH_RANK {
            match view.strides[dim] {
                0 => view.shape[dim] = 1,
                _ => batch.2 |= 4 >> dim,
            }
        }
    }
    (tensor_map(view, box_lines), BatchLaunch::new(batch.0, batch.1, batch.2))
}

pub(crate) fn tensor_map(view: View, box_lines: u32) -> TensorMapArg<Tiled> {
    let tile_size = [&vec![1; view.rank() - 2][..], &[box_lines as usize, 64]].concat().into();
    described(view, TensorMapFormat::Tiled(TiledArgs { tile_size }))
}

/// Kernels only take a map's address, so one type of argument serves for every `format`.
pub(crate) fn described(mut view: View, format: TensorMapFormat) -> TensorMapArg<Tiled> {
    let rank = view.rank();
    // The driver checks the stride of a dimension of size 1 too.
    for dim in (0..rank - 1).filter(|&dim| view.shape[dim] == 1) {
        view.strides[dim] = ALIGNMENT;
    }
    view.strides[rank - 1] = 1;
    // SAFETY: these are the elements of the view, which lie inside its handle.
    let tensor = unsafe { TensorArg::from_raw_parts(view.handle, view.strides, view.shape) };
    let tile = TiledArgs { tile_size: [0; 0].into() };
    let mut map = TensorMapArg::new(tile, tensor, u16::elem_type_native());
    map.metadata.format = format;
    map.with_swizzle(TensorMapSwizzle::B128).with_prefetch(TensorMapPrefetch::B256)
}
