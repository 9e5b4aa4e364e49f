//! A tensor as rows, which a team reads and writes a share at a time.

use cubecl::prelude::*;

use super::layout::Layout;
use super::team::Team;
use crate::View;
use crate::dtype::{narrow, widen};
use crate::ptx::transfer::global_address;
use crate::walk::{Walk, walk};

#[derive(CubeLaunch, CubeType)]
pub(crate) struct Rows<S: Numeric, N: Size> {
    vectors: Box<[Vector<S, N>]>,
    starts: Walk,
    /// Between columns, if they are read one at a time.
    step: usize,
}

#[cube]
impl<S: Numeric, N: Size> Rows<S, N> {
    /// This unit's share of `round`. Past the end of the row it repeats the row's first values,
    /// which keeps branches out from between the loads.
    pub(crate) fn read_any(&self, team: &Team, round: usize) -> Array<f32> {
        self.read_from(team.row, team, round)
    }

    pub(crate) fn read_from(&self, row: usize, team: &Team, round: usize) -> Array<f32> {
        let width = comptime![team.layout.vector];
        let mut values = Array::<f32>::new(comptime![team.layout.share()]);
        let start = self.starts.offset(row);
        #[unroll]
        for index in 0..comptime![team.layout.share() / width] {
            let first = comptime![index * width];
            let column = select(team.has(round, first), team.column(round, first), 0usize);
            let vector = widen(self.vectors[start + self.distance(column, width)]);
            #[unroll]
            for i in 0..width {
                values[first + i] = vector.extract(i);
            }
        }
        values
    }

    /// This unit's share of `round`, with `fill` past the end of the row.
    pub(crate) fn read_into(&self, values: &mut Array<f32>, team: &Team, round: usize, fill: f32) {
        let read = self.read_any(team, round);
        #[unroll]
        for i in 0..comptime![team.layout.share()] {
            values[i] = select(team.has(round, i), read[i], fill);
        }
    }

    /// For a later pass. It does nothing if `values` hold the whole share.
    pub(crate) fn read_again(&self, values: &mut Array<f32>, team: &Team, round: usize, fill: f32) {
        if comptime![!team.layout.holds] {
            self.read_into(values, team, round, fill);
        }
    }

    pub(super) fn address(&self, row: usize, column: usize, team: &Team) -> u64 {
        let bytes = Vector::<S, N>::size();
        let vector = self.starts.offset(row) + self.distance(column, comptime![team.layout.vector]);
        global_address::<Vector<S, N>>(&self.vectors)
            + u64::cast_from(vector) * comptime![bytes as u64]
    }

    /// The vector of the team's row that holds `column`, which must exist.
    pub(crate) fn vector(&self, team: &Team, column: usize) -> Vector<f32, N> {
        let width = comptime![team.layout.vector];
        widen(self.vectors[self.starts.offset(team.row) + self.distance(column, width)])
    }

    pub(crate) fn set_vector(&mut self, team: &Team, column: usize, vector: Vector<f32, N>) {
        let width = comptime![team.layout.vector];
        let at = self.starts.offset(team.row) + self.distance(column, width);
        self.vectors[at] = narrow(vector);
    }

    pub(crate) fn element(&self, team: &Team, column: usize) -> f32 {
        let (width, vector) = (comptime![team.layout.vector], self.vector(team, column));
        let mut value = 0.0f32;
        #[unroll]
        for i in 0..width {
            value = select(column % width == i, vector.extract(i), value);
        }
        value
    }

    pub(crate) fn write(&mut self, values: &Array<f32>, team: &Team, round: usize) {
        self.write_to(team.row, values, team, round);
    }

    pub(crate) fn write_to(&mut self, row: usize, values: &Array<f32>, team: &Team, round: usize) {
        let width = comptime![team.layout.vector];
        let start = self.starts.offset(row);
        #[unroll]
        for index in 0..comptime![team.layout.share() / width] {
            let mut vector = Vector::<f32, N>::empty();
            #[unroll]
            for i in 0..width {
                vector.insert(i, values[index * width + i]);
            }
            if team.has(round, comptime![index * width]) {
                let at = start + self.distance(team.column(round, comptime![index * width]), width);
                self.vectors[at] = narrow(vector);
            }
        }
    }

    fn distance(&self, column: usize, #[comptime] width: usize) -> usize {
        if comptime![width == 1] { column * self.step } else { column / width }
    }
}

/// A view of rank 1 serves as every row.
pub(crate) fn rows_argument<S: Numeric, N: Size>(view: &View, layout: Layout) -> RowsLaunch<S, N> {
    rows_in(view.buffer(), view, layout)
}

/// The rows of `view`, which is already the kernel's buffer `position`.
pub(crate) fn aliased_rows<S: Numeric, N: Size>(
    position: usize,
    view: &View,
    layout: Layout,
) -> RowsLaunch<S, N> {
    rows_in(BufferArg::alias(position, view.span()), view, layout)
}

fn rows_in<S: Numeric, N: Size>(
    buffer: BufferArg,
    view: &View,
    layout: Layout,
) -> RowsLaunch<S, N> {
    let last = view.rank() - 1;
    let starts = (0..last).map(|dim| (view.shape[dim], view.strides[dim] / layout.vector));
    RowsLaunch::new(buffer, walk(starts), view.strides[last])
}

pub(crate) fn optional_rows<S: Numeric, N: Size>(
    view: Option<&View>,
    layout: Layout,
) -> ComptimeOptionArgs<Rows<S, N>> {
    view.map(|view| rows_argument(view, layout)).into()
}
