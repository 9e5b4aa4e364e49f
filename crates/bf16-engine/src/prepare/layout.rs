//! The key of a prepared launch: all that a launcher can tell about an operation and its operands.

use bf16_kernels::View;
use bf16_kernels::expression::Element;
use cubecl::prelude::Client;
use cubecl::server::Handle;
use cubecl::zspace::{Shape, Strides};
use smallvec::SmallVec;

use super::Operands;
use crate::op::{Op, Role, Stores};

/// No launcher asks for a coarser alignment, or for more room after a tensor.
const GRAIN: u64 = 32;
/// Where a stand-in starts, which leaves room for neighbours on either side.
const MIDDLE: u64 = 1 << 44;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub(super) op: Op,
    pub(super) stores: Stores,
    layouts: SmallVec<[Layout; 3]>,
    pub(super) words: usize,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Layout {
    role: Role,
    element: Element,
    shape: Shape,
    strides: Strides,
    /// Its first byte's distance from a multiple of [`GRAIN`].
    skew: u64,
    /// If the operation may write over it, the bytes from its start that it may write.
    writable: Option<u64>,
    /// An earlier operand in the same buffer, and the bytes from that one's start to its own.
    neighbour: Option<(usize, i64)>,
}

pub(super) fn start_of(handle: &Handle) -> u64 {
    handle.offset_start.unwrap_or(0)
}

impl Key {
    /// The key, and the operands' buffers.
    pub(super) fn of(
        op: Op,
        stores: Stores,
        operands: Operands,
        words: usize,
    ) -> (Self, SmallVec<[Handle; 6]>) {
        let (mut layouts, mut handles) =
            (SmallVec::<[Layout; 3]>::new(), SmallVec::<[Handle; 6]>::new());
        for (role, tensor) in operands {
            let (mut handle, shape, strides, element) = tensor.into_parts();
            let writable = (op.overwrites(role) && handle.can_mut()).then(|| {
                let last: usize =
                    shape.iter().zip(&strides[..]).map(|(n, by)| n.saturating_sub(1) * by).sum();
                handle.size_in_used().min(((last + 1) * element.size()) as u64 + GRAIN)
            });
            let mut neighbour = None;
            if op.sees_neighbours(role) {
                // Its neighbours are reached through its handle.
                handle.offset_end = None;
                let is_near = |&other: &usize| {
                    op.sees_neighbours(layouts[other].role)
                        && handles[other].memory.descriptor() == handle.memory.descriptor()
                };
                let distance =
                    |other: usize| start_of(&handle) as i64 - start_of(&handles[other]) as i64;
                neighbour = (0..handles.len()).find(is_near).map(|other| (other, distance(other)));
            }
            let skew = start_of(&handle) % GRAIN;
            layouts.push(Layout { role, element, shape, strides, skew, writable, neighbour });
            handles.push(handle);
        }
        (Self { op, stores, layouts, words }, handles)
    }

    /// The number of operands.
    pub(super) fn len(&self) -> usize {
        self.layouts.len()
    }

    /// The name of the operand in `slot`, if that holds one which a failed launch must spare.
    pub(super) fn only_read(&self, slot: usize) -> Option<Role> {
        self.layouts.get(slot).map(|layout| layout.role).filter(|&role| !self.op.may_write(role))
    }

    /// Buffers with no memory, which a launcher cannot tell from the operands'. The second list
    /// stands for their other holders, and must live as long.
    pub(super) fn stand_ins(&self, client: &Client) -> (Vec<Handle>, Vec<Handle>) {
        let (mut buffers, mut holders) = (Vec::<Handle>::new(), Vec::new());
        for Layout { skew, writable, neighbour, .. } in &self.layouts {
            let buffer = match *neighbour {
                Some((other, distance)) => {
                    let mut shared = buffers[other].clone();
                    shared.offset_start = Some(start_of(&shared).strict_add_signed(distance));
                    shared
                }
                None => {
                    let start = MIDDLE + skew;
                    client.unallocated(start + writable.unwrap_or(MIDDLE)).offset_start(start)
                }
            };
            holders.push(buffer.borrowed());
            holders.extend(writable.is_none().then(|| buffer.clone()));
            buffers.push(buffer);
        }
        (buffers, holders)
    }

    /// The operands, in `buffers`.
    pub(super) fn operands(
        &self,
        buffers: impl IntoIterator<Item = impl std::borrow::Borrow<Handle>>,
    ) -> Operands {
        let operand = |(layout, buffer): (&Layout, Handle)| {
            let Layout { role, element, shape, strides, .. } = layout.clone();
            // SAFETY: each buffer is the operand's own, or a stand-in that no kernel runs on.
            (role, unsafe { View::new(buffer, shape, strides, element) })
        };
        self.layouts
            .iter()
            .zip(buffers.into_iter().map(|buffer| buffer.borrow().clone()))
            .map(operand)
            .collect()
    }
}
