//! Products whose rows are cut into groups, at ends that only the device knows.
//!
//! A small launch turns the ends into a table, in which each tile finds its group. To the kernels a
//! group is one matrix of a batch.

use cubecl::prelude::*;

use super::problem::Operand;
use super::schedule::Tile;
use super::{Gemm, Major};
use crate::copy::copy_into;
use crate::elements::{Elements, elements};
use crate::error::require;
use crate::index::{Fault, FaultSlot, IndexView, Indices, indices_argument};
use crate::ptx::await_previous_kernel;
use crate::view::ALIGNMENT;
use crate::{Dtype, Error, View, grid};

/// Each entry of the table is found by a walk over the groups.
pub const MOST_GROUPS: usize = 4096;
/// The words of an entry: its first row, the end of its group, and the group.
pub(super) const ENTRY: usize = 3;

/// The dimension of the product that counts the grouped rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Along {
    /// Each group has its own right operand. The table has an entry for each row of tiles.
    M,
    /// Each group has its own result. The table has an entry for each.
    K,
}

#[derive(Clone, Debug)]
pub(super) struct Groups {
    pub(super) along: Along,
    ends: IndexView,
    fault: Fault,
    /// How many operands were copied, so that their rows are lines.
    pub(super) repacks: usize,
    /// Once a kernel has been chosen.
    pub(super) table: Option<View>,
}

impl Groups {
    fn new(along: Along, ends: IndexView, fault: Fault) -> Self {
        Self { along, ends, fault, repacks: 0, table: None }
    }

    /// A group may start at any row, so each row must be an aligned line.
    fn rows_as_lines(&mut self, client: &Client, rows: View) -> View {
        if rows.lines_align(1, ALIGNMENT) && rows.strides[0] >= rows.width() {
            return rows;
        }
        self.repacks += 1;
        let copy = View::empty_with_pitch(client, rows.shape(), rows.dtype, ALIGNMENT);
        copy_into(client, &rows, &copy);
        copy
    }

    pub(super) fn count(&self) -> usize {
        self.ends.len()
    }

    /// The most rows of tiles that `m` rows can take. Those after the last group are one more.
    pub(super) fn tile_rows(&self, m: usize, tile: Tile) -> usize {
        m.div_ceil(tile.rows as usize) + self.count().min(m)
    }

    pub(super) fn make_table(&mut self, client: &Client, rows: usize, tile: Tile) {
        let (entries, height) = match self.along {
            Along::M => (self.tile_rows(rows, tile), tile.rows),
            Along::K => (self.count(), 0),
        };
        let table = View::empty(client, &[entries, ENTRY], Dtype::F32);
        let (cubes, units) = grid::units(client, entries);
        // SAFETY: the kernel guards its entry, and reads one end for each group.
        unsafe {
            group_table::launch_unchecked(
                client,
                cubes,
                units,
                indices_argument(&self.ends),
                table.buffer(),
                self.fault.argument(),
                self.count() as u32,
                rows as u32,
                entries,
                height,
                self.ends.dtype,
            );
        }
        self.table = Some(table);
    }

    /// For each group in turn, `depth` rows: those of `lines` that follow its whole steps, and zeros.
    /// TMA cannot stop at a row that its map does not know.
    pub(super) fn last_steps(&self, client: &Client, lines: &View, depth: u32) -> View {
        let (rows, table) =
            (self.count() * depth as usize, self.table.as_ref().expect("it is made"));
        let copy =
            View::empty_with_pitch(client, &[1, rows, lines.width()], lines.dtype, ALIGNMENT);
        let lines = lines.clone().narrow(0, 0, 1);
        let width = grid::row_vector_width(client, &[&lines, &copy]);
        let (cubes, units) = grid::units(client, copy.len() / width);
        // SAFETY: the table's rows lie inside `lines`, and the kernel guards its position.
        unsafe {
            copy_last_steps::launch_unchecked(
                client,
                cubes,
                units,
                grid::address_type([&lines, &copy]),
                width,
                elements(&lines, width),
                table.buffer(),
                elements(&copy, width),
                rows,
                lines.width() / width,
                depth as usize,
                lines.dtype.storage(client),
            );
        }
        copy
    }
}

/// `height` is the rows of an entry, or 0 for a whole group.
#[cube(launch_unchecked)]
fn group_table<I: Int>(
    ends: &Indices<I>,
    table: &mut [u32],
    fault: &mut FaultSlot,
    groups: u32,
    rows: u32,
    entries: usize,
    height: u32,
    #[define(I)] _index: ElemType,
) {
    await_previous_kernel();
    let own = ABSOLUTE_POS * ENTRY;
    if ABSOLUTE_POS < entries {
        // An entry that no group needs has no rows.
        table[own] = 0u32;
        table[own + 1] = 0u32;
        table[own + 2] = groups;
        let mut start = 0u32;
        let mut passed = 0u32;
        for group in 0..groups + 1 {
            let mut end = rows;
            if group < groups {
                let given = ends.get(group as usize);
                let is_in_order = given >= i64::cast_from(start);
                let is_inside = fault.admits(given, select(is_in_order, rows as usize + 1, 0usize));
                end = select(is_inside, u32::cast_from(given), start);
            }
            let count = select(height == 0, 1u32, (end - start).div_ceil(max(height, 1u32)));
            let index = ABSOLUTE_POS as u32;
            if index >= passed && index < passed + count {
                table[own] = start + (index - passed) * height;
                table[own + 1] = end;
                table[own + 2] = group;
            }
            passed += count;
            start = end;
        }
    }
}

/// `rows` counts those of the copy, and `vectors` those of a row.
#[cube(launch_unchecked, address_type = "dynamic")]
fn copy_last_steps<S: Numeric, N: Size>(
    lines: &Elements<S, N>,
    table: &[u32],
    copy: &mut Elements<S, N>,
    rows: usize,
    vectors: usize,
    depth: usize,
    #[define(S)] _storage: ElemType,
) {
    await_previous_kernel();
    let (row, vector) = (ABSOLUTE_POS / vectors, ABSOLUTE_POS % vectors);
    if row < rows {
        let entry = row / depth * ENTRY;
        let (start, end) = (table[entry] as usize, table[entry + 1] as usize);
        let source = end - (end - start) % depth + row % depth;
        let mut value = Vector::<f32, N>::new(0.0f32);
        if source < end {
            value = lines.read(source * vectors + vector);
        }
        copy.write(ABSOLUTE_POS, value);
    }
}

impl Gemm {
    /// Each group of `rows[R, K]` times its matrix of `weights[groups, K, N]`. Group `i` ends before
    /// row `ends[i]`, and rows after the last give zeros. An end that is out of order or past the
    /// rows raises `fault`, and leaves its group empty.
    #[doc(hidden)]
    pub fn grouped(
        client: &Client,
        [rows, weights]: [View; 2],
        ends: IndexView,
        fault: Fault,
    ) -> Result<Self, Error> {
        let out_shape = [rows.shape[0], weights.width()].into();
        let mut groups = Groups::new(Along::M, ends, fault);
        let operands = [groups.rows_as_lines(client, rows), weights.transposed()];
        Ok(Self { out_shape, ..Self::of_groups(operands, groups)? })
    }

    /// For each such group, its rows of `lhs` transposed times its rows of `rhs`.
    #[doc(hidden)]
    pub fn summed_by_group(
        client: &Client,
        [lhs, rhs]: [View; 2],
        ends: IndexView,
        fault: Fault,
    ) -> Result<Self, Error> {
        let out_shape = [ends.len(), lhs.width(), rhs.width()].into();
        let mut groups = Groups::new(Along::K, ends, fault);
        let operands = [lhs, rhs].map(|rows| groups.rows_as_lines(client, rows).transposed());
        Ok(Self { out_shape, ..Self::of_groups(operands, groups)? })
    }

    fn of_groups(operands: [View; 2], groups: Groups) -> Result<Self, Error> {
        let count = groups.count();
        require!((1..=MOST_GROUPS).contains(&count), "there must be 1 to {MOST_GROUPS} groups");
        let [lhs, rhs] = operands.map(|view| {
            let mut view = view.with_rank(3);
            if view.shape[0] == 1 {
                (view.shape[0], view.strides[0]) = (count, 0);
            }
            view
        });
        Self::result_shape(lhs.shape(), rhs.clone().transposed().shape())?;
        let groups = Some(groups);
        Ok(Self { groups, splits: Some(1), ..Self::of_operands(Operand(lhs), Operand(rhs)) })
    }

    pub(super) fn grouping(&self) -> Option<Along> {
        self.groups.as_ref().map(|groups| groups.along)
    }

    /// Whether kernels that copy whole lines can start a group anywhere.
    pub(super) fn has_groups_of_lines(&self) -> bool {
        self.grouping().is_none_or(|along| match along {
            Along::M => self.majors()[0] == Major::K,
            Along::K => self.majors() == [Major::Mn; 2],
        })
    }
}
