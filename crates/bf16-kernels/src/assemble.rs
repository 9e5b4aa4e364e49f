//! A tensor from its slices: the gradient of slicing.

use std::ops::Range;

use cubecl::prelude::*;

use crate::copy::fill;
use crate::elements::{Elements, elements};
use crate::error::require;
use crate::ptx::await_previous_kernel;
use crate::{Dtype, Error, View, copy, grid};

/// The values of one slice.
#[derive(Clone, Debug)]
pub struct Piece {
    /// Its place in the whole, with a range for each dimension.
    pub ranges: Vec<Range<usize>>,
    /// In row-major order, and in any shape that has as many elements.
    pub values: View,
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn place_slice<S: Numeric, O: Numeric, N: Size>(
    source: &Elements<S, N>,
    target: &mut Elements<O, N>,
    skipped: usize,
    vectors: usize,
    #[comptime] adds: bool,
    #[define(S, O)] _storage: [ElemType; 2],
) {
    await_previous_kernel();
    if ABSOLUTE_POS < vectors {
        let mut value = source.read(ABSOLUTE_POS);
        if adds {
            value += target.read_past(skipped, ABSOLUTE_POS);
        }
        target.write_past(skipped, ABSOLUTE_POS, value);
    }
}

/// The sum of `pieces`, each padded with zeros to `shape`. Pieces that already lie side by side
/// in one buffer are not copied.
pub fn assemble(client: &Client, shape: &[usize], pieces: &[Piece]) -> Result<View, Error> {
    require!(!pieces.is_empty() && !shape.is_empty(), "there is nothing to assemble");
    let dtype = pieces[0].values.dtype;
    for Piece { ranges, values } in pieces {
        require!(
            ranges.len() == shape.len()
                && ranges.iter().zip(shape).all(|(range, &size)| range.end <= size)
                && ranges.iter().map(Range::len).product::<usize>() == values.len()
                && (values.dtype, values.rank() > 0) == (dtype, true),
            "{} values of shape {:?} do not fit {ranges:?} of {dtype} {shape:?}",
            values.dtype,
            values.shape()
        );
    }
    let disjoint = are_disjoint(pieces);
    let covered: usize = pieces.iter().map(|piece| piece.values.len()).sum();
    let tiled = disjoint && covered == shape.iter().product::<usize>();
    if let Some(whole) = tiled.then(|| in_place(shape, pieces)).flatten() {
        return Ok(whole);
    }
    // Two terms round only once.
    let wide = !disjoint && pieces.len() > 2;
    let whole = View::empty(client, shape, if wide { Dtype::F32 } else { dtype });
    if !tiled {
        fill(client, &whole, 0.0);
    }
    pieces.iter().for_each(|piece| piece.place(client, &whole, !disjoint));
    Ok(if whole.dtype == dtype { whole } else { copy(client, &whole, dtype) })
}

/// Whether some dimension keeps all the pieces apart.
fn are_disjoint(pieces: &[Piece]) -> bool {
    (0..pieces[0].ranges.len()).any(|dim| {
        let mut ranges: Vec<_> = pieces.iter().map(|piece| &piece.ranges[dim]).collect();
        ranges.sort_by_key(|range| range.start);
        ranges.windows(2).all(|pair| pair[0].end <= pair[1].start)
    })
}

/// The whole, if each of the pieces that tile it is already at its place in one buffer.
fn in_place(shape: &[usize], pieces: &[Piece]) -> Option<View> {
    let first = pieces.iter().find(|piece| piece.ranges.iter().all(|range| range.start == 0))?;
    let whole = first.values.clone().densely_extended(shape)?;
    let lies_there = |piece: &Piece| {
        let (skipped, region) = piece.region(&whole);
        piece.values.distance_from(&whole) == Some(skipped)
            && region.viewed_as(piece.values.shape()).is_some_and(|region| {
                region.dims().zip(piece.values.dims()).all(|(a, b)| a == b || a.0 == 1)
            })
    };
    pieces.iter().all(lies_there).then_some(whole)
}

impl Piece {
    /// The elements of `whole` before this piece, and its view as if there were none.
    fn region(&self, whole: &View) -> (usize, View) {
        let starts = self.ranges.iter().zip(whole.strides());
        let skipped = starts.map(|(range, stride)| range.start * stride).sum();
        let shape: Vec<_> = self.ranges.iter().map(Range::len).collect();
        (skipped, View { shape: shape.into(), ..whole.clone() })
    }

    fn place(&self, client: &Client, whole: &View, adds: bool) {
        if self.values.len() == 0 {
            return;
        }
        // Each side walks its own shape, in the same order.
        let (skipped, region) = self.region(whole);
        let widths = [&self.values, &region]
            .map(|view| grid::vector_width(client, &[view], view.rank() - 1));
        let width = widths[0].min(widths[1]);
        let width = if skipped.is_multiple_of(width) { width } else { 1 };
        let vectors = region.len() / width;
        let (cubes, units) = grid::units(client, vectors);
        // SAFETY: the kernel guards its index, and the ranges lie inside the whole.
        unsafe {
            place_slice::launch_unchecked(
                client,
                cubes,
                units,
                grid::address_type([&self.values, whole]),
                width,
                elements(&self.values, width),
                elements(&region, width),
                skipped / width,
                vectors,
                adds,
                [self.values.dtype.storage(client), whole.dtype.storage(client)],
            );
        }
    }
}
