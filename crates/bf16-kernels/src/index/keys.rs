//! Every kind of lookup as one: a list of checked keys into some dimensions of a table.

use std::ops::Range;

use cubecl::ir::UIntKind;
use cubecl::prelude::*;

use super::IndexView;
use super::fault::{Fault, FaultSlot};
use super::indices::{Indices, indices_argument};
use crate::error::require;
use crate::ptx::await_previous_kernel;
use crate::walk::{Walk, walk};
use crate::{Error, View, grid};

/// How indices address a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lookup {
    /// Each takes a whole slice across this dimension, as an embedding's take rows.
    Slices(usize),
    /// Each takes one element: the one at its own position, but for this dimension.
    Elements(usize),
    /// Their last dimension holds coordinates in the table's first dimensions.
    Coordinates,
}

impl Lookup {
    /// The shape of what `indices` take from `table`, given as shapes.
    pub fn shape(self, table: &[usize], indices: &[usize]) -> Result<Vec<usize>, Error> {
        let fits = match self {
            Self::Slices(dim) => dim < table.len(),
            Self::Elements(dim) => {
                let inside = |other: usize| other == dim || indices[other] <= table[other];
                dim < table.len() && indices.len() == table.len() && (0..table.len()).all(inside)
            }
            Self::Coordinates => {
                indices.last().is_some_and(|count| (1..=table.len()).contains(count))
            }
        };
        require!(fits, "indices of shape {indices:?} cannot take {self:?} from shape {table:?}");
        let (dims, positions) = self.split(table, indices);
        Ok([&table[..dims.start], positions, &table[dims.end..]].concat())
    }

    /// The table's dimensions that a key counts through, and the shape of the list of keys.
    fn split<'a>(self, table: &[usize], indices: &'a [usize]) -> (Range<usize>, &'a [usize]) {
        match self {
            Self::Slices(dim) => (dim..dim + 1, indices),
            Self::Elements(_) => (0..table.len(), indices),
            Self::Coordinates => (0..indices[indices.len() - 1], &indices[..indices.len() - 1]),
        }
    }
}

/// Indices, checked against a table.
#[derive(Clone, Debug)]
pub struct Keys {
    /// Row-major positions in the table's `dims`. A bad index has the key just past them.
    pub(super) list: IndexView,
    pub(super) table: Vec<usize>,
    pub(super) dims: Range<usize>,
    pub(super) lookup: Lookup,
    /// Of the values that the keys take.
    pub(super) shape: Vec<usize>,
}

/// A key is `base` of its position, plus each coordinate times its stride.
#[derive(CubeLaunch, CubeType)]
struct Addressing {
    base: Walk,
    sizes: Sequence<usize>,
    strides: Sequence<usize>,
    range: usize,
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn make_keys<I: Int, K: Int>(
    indices: &Indices<I>,
    addressing: &Addressing,
    keys: &mut [K],
    fault: &mut FaultSlot,
    count: usize,
    #[define(I, K)] _types: [ElemType; 2],
) {
    await_previous_kernel();
    if ABSOLUTE_POS >= count {
        terminate!();
    }
    let coordinates = addressing.sizes.len();
    let mut key = addressing.base.offset(ABSOLUTE_POS);
    let mut valid = true;
    #[unroll]
    for i in 0..coordinates {
        let index = indices.get(ABSOLUTE_POS * coordinates + i);
        let inside = fault.admits(index, addressing.sizes[i]);
        valid = valid && inside;
        key += usize::cast_from(index) * addressing.strides[i];
    }
    keys[ABSOLUTE_POS] = K::cast_from(select(valid, key, addressing.range));
}

impl Keys {
    /// Queues the check of `indices` against a table of shape `table`.
    pub fn new(
        client: &Client,
        lookup: Lookup,
        table: &[usize],
        indices: &IndexView,
        fault: &Fault,
    ) -> Result<Self, Error> {
        let shape = lookup.shape(table, indices.shape())?;
        let (dims, positions) = lookup.split(table, indices.shape());
        let count: usize = positions.iter().product();
        let stride = |dim: usize| table[dim + 1..dims.end].iter().product::<usize>();
        let range: usize = table[dims.clone()].iter().product();
        let (indexed, base): (Range<usize>, Vec<_>) = match lookup {
            Lookup::Elements(dim) => {
                let own =
                    |other: usize| (positions[other], if other == dim { 0 } else { stride(other) });
                (dim..dim + 1, dims.clone().map(own).collect())
            }
            _ => (dims.clone(), Vec::new()),
        };

        let narrow = range.max(indices.span()).max(indices.len()) < 1 << 31;
        let (address, kind) = if narrow {
            (AddressType::U32, UIntKind::U32)
        } else {
            (AddressType::U64, UIntKind::U64)
        };
        let list = empty_list(client, count, ElemType::UInt(kind));
        if count > 0 {
            let sizes = indexed.clone().map(|dim| table[dim]).collect();
            let addressing = AddressingLaunch::new(
                walk(base.into_iter()),
                sizes,
                indexed.map(stride).collect(),
                range,
            );
            let (cubes, units) = grid::units(client, count);
            // SAFETY: the kernel guards its position, and no index is used as an address.
            unsafe {
                make_keys::launch_unchecked(
                    client,
                    cubes,
                    units,
                    address,
                    indices_argument(indices),
                    addressing,
                    list.buffer(),
                    fault.argument(),
                    count,
                    [indices.dtype, list.dtype],
                );
            }
        }
        Ok(Self { list, table: table.to_vec(), dims, lookup, shape })
    }

    /// The sizes of the table before, within and after the dimensions that a key counts through.
    pub(super) fn extents(&self) -> [usize; 3] {
        let Range { start, end } = self.dims;
        [&self.table[..start], &self.table[start..end], &self.table[end..]]
            .map(|sizes| sizes.iter().product())
    }

    /// The widest vector in which `views` can be read, along a last dimension that is not keyed.
    pub(super) fn vector_width(&self, client: &Client, views: &[&View]) -> usize {
        let widths = views.iter().map(|view| grid::row_vector_width(client, &[view]));
        widths.min().filter(|_| self.dims.end < self.table.len()).unwrap_or(1)
    }
}

pub(crate) fn empty_list(client: &Client, len: usize, dtype: ElemType) -> IndexView {
    let handle = client.empty((len.max(1) * dtype.size()).next_multiple_of(16));
    View { handle, shape: [len].into(), strides: [1].into(), dtype }
}
