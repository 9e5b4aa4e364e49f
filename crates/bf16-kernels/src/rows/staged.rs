//! Rows that wait in shared memory, for a kernel with no registers to spare.

use cubecl::prelude::*;
use cubecl_cpp::cuda::ptx::generic_to_shared;

use super::layout::{CHUNK, Layout};
use super::operand::Rows;
use super::team::{Extent, Team};
use crate::View;
use crate::dtype::widen;
use crate::ptx::transfer::{
    commit_copies, copy_sector_async, copy_whole_async, has_async_copies, wait_for_copies,
};

/// Rows in flight for each team.
pub(crate) const STAGES: usize = 2;

/// Rows that a cluster normalizes. One at a time, it would wait for each with nothing in flight,
/// and read wide parameters from L2 each time.
const CLUSTER_TURNS: usize = 16;

/// Shared memory that a kernel needs beside its staged rows, for its reductions.
const RESERVED_BYTES: usize = 10 << 10;

/// Each unit copies and reads only its own chunks, so no barrier is needed.
#[derive(CubeType)]
pub(crate) struct Staged<S: Numeric, N: Size> {
    chunks: Shared<[Vector<S, N>]>,
    #[cube(comptime)]
    layout: Layout,
    #[cube(comptime)]
    used: bool,
}

impl Layout {
    /// Rows that each team of a forward pass takes, of `rows`. If several, they and the parameters
    /// are staged, which are `operands`.
    pub(crate) fn turns(self, client: &Client, rows: usize, operands: [&View; 2]) -> Option<usize> {
        let clusters = crate::grid::processors(client);
        (self.cubes > 1 && self.chunks <= 4 && self.can_stage(client, operands))
            .then(|| rows.div_ceil(clusters).min(CLUSTER_TURNS))
    }

    /// Whether a chunk is one vector, and shared memory has room for a [`Staged`] of each operand.
    pub(crate) fn can_stage<'a>(
        self,
        client: &Client,
        operands: impl IntoIterator<Item = &'a View>,
    ) -> bool {
        let sizes: usize = operands.into_iter().map(|view| view.dtype.size()).sum();
        let bytes = sizes * STAGES * self.share() * self.units * self.teams;
        let fits = bytes + RESERVED_BYTES <= client.properties().hardware.max_shared_memory_size;
        self.holds && self.vector == CHUNK && fits && has_async_copies(client).is_ok()
    }
}

#[cube]
impl<S: Numeric, N: Size> Staged<S, N> {
    pub(crate) fn new(#[comptime] layout: Layout, #[comptime] used: bool) -> Staged<S, N> {
        let len =
            comptime![if used { STAGES * layout.chunks * layout.units * layout.teams } else { 1 }];
        Staged::<S, N> { chunks: Shared::new_slice(len), layout, used }
    }

    fn place(&self, turn: usize, #[comptime] chunk: usize) -> usize {
        let units = comptime![self.layout.units * self.layout.teams];
        (turn % STAGES * comptime![self.layout.chunks] + chunk) * units + UNIT_POS as usize
    }

    /// Starts to copy `row` for `turn`, with zeros from `width` on.
    pub(crate) fn fetch(
        &self,
        rows: &Rows<S, N>,
        row: usize,
        width: usize,
        turn: usize,
        team: &Team,
    ) {
        let base = generic_to_shared::<Vector<S, N>>(self.chunks.as_ptr());
        let bytes = Vector::<S, N>::size();
        #[unroll]
        for chunk in 0..comptime![self.layout.chunks] {
            let column = team.column(0usize, comptime![chunk * CHUNK]);
            let source = rows.address(row, select(column < width, column, 0usize), team);
            let target = base + self.place(turn, chunk) as u32 * comptime![bytes as u32];
            if comptime![bytes == 16] {
                copy_whole_async(target, source, column < width);
            } else {
                copy_sector_async(target, source, column < width);
            }
        }
    }

    /// Moves `team` to its row of `turn`, of `turns` neighbours, and reads it. The rows after it
    /// are then in flight.
    pub(crate) fn take(
        &self,
        rows: &Rows<S, N>,
        values: &mut Array<f32>,
        turns: (usize, usize),
        team: &mut Team,
        extent: &Extent,
    ) {
        let (turn, first) = (turns.0, Team::index(comptime![self.layout]) * turns.1);
        let end = min(first + turns.1, extent.rows);
        for ahead in select(turn == 0, 0usize, turn + STAGES - 1)..turn + STAGES {
            self.fetch(
                rows,
                min(first + ahead, extent.rows - 1),
                select(first + ahead < end, extent.width, 0usize),
                ahead,
                &*team,
            );
            commit_copies();
        }
        team.move_to(first + turn, extent);
        wait_for_copies(comptime![STAGES as u32 - 1]);
        self.read(values, turn);
    }

    /// A row that stays in `stage`; or if nothing is staged, this unit's share of `rows`.
    pub(crate) fn or_read(
        &self,
        stage: usize,
        rows: &Rows<S, N>,
        team: &Team,
        round: usize,
    ) -> Array<f32> {
        if comptime![self.used] {
            let mut values = Array::<f32>::new(comptime![self.layout.share()]);
            self.read(&mut values, stage);
            values
        } else {
            rows.read_any(team, round)
        }
    }

    /// The copy must have been waited for.
    pub(crate) fn read(&self, values: &mut Array<f32>, turn: usize) {
        #[unroll]
        for chunk in 0..comptime![self.layout.chunks] {
            let vector = widen(self.chunks[self.place(turn, chunk)]);
            #[unroll]
            for i in 0..CHUNK {
                values[chunk * CHUNK + i] = vector.extract(i);
            }
        }
    }
}
