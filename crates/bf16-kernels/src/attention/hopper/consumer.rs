//! The two warpgroups that multiply the loaded tiles with `wgmma`.

use cubecl::prelude::*;

use super::layout::{ENTRIES_START, ITEMS_START, STATISTICS_START, statistics_bytes};
use crate::attention::blueprint::Blueprint;
use crate::attention::engine::{Products, ProductsExpand};
use crate::attention::schedule::{Place, Schedule, Work};
use crate::ptx::matrix::pack;
use crate::ptx::transfer::{read_shared_pair, read_shared_word};
use crate::ptx::wgmma::{self, Accumulator, Instruction, ROW_BYTES, descriptor};
use crate::ring::Ring;

#[derive(CubeType)]
pub struct Warpgroups {
    pub scores: Sequence<Accumulator>,
    pub sums: Sequence<Accumulator>,
    /// Packed pairs, for one side after the other.
    pub weights: Array<u32>,
    pub rings: Sequence<Ring>,
    pub base: u32,
    /// Counts the planes of both warpgroups, 0 to 7.
    pub plane: u32,
    #[cube(comptime)]
    pub blueprint: Blueprint,
}

#[cube]
impl Warpgroups {
    /// A note of the producer's, which only a plane's first unit reads, as that one always releases
    /// the stage. The broadcast also tells ptxas that it is uniform.
    fn note(&self, offset: u32) -> u32 {
        plane_broadcast(read_shared_word(self.base + offset, UNIT_POS_X % 32 == 0), 0u32)
    }

    /// The same for one that only lists need.
    fn note_of_list(&self, schedule: &Schedule, offset: u32) -> u32 {
        #[comptime]
        match &schedule.lists {
            ComptimeOption::Some(_) => self.note(offset),
            ComptimeOption::None => 0u32.runtime(),
        }
    }

    /// Adds side 1's tile, transposed, times side 0's.
    pub fn issue_stored_sums(&mut self, step: u32) {
        let blueprint = comptime![self.blueprint];
        let instruction = comptime![Instruction {
            cols: blueprint.widths[0],
            dtype: blueprint.dtype,
            lhs_transposed: true,
            rhs_transposed: true
        }];
        let block = comptime![blueprint.cols * ROW_BYTES];
        let lhs = descriptor(self.rings[2usize].address() + self.plane / 4 * block, block);
        let rhs = descriptor(self.rings[1usize].address(), block);
        wgmma::fence();
        #[unroll]
        for slice in 0..comptime![blueprint.cols / 16] {
            let later = comptime![u64::from(slice * ROW_BYTES)];
            let keep = if comptime![slice == 0] { step } else { 1u32.runtime() };
            self.sums[0usize].multiply(lhs + later, rhs + later, keep, 0u32, instruction);
        }
        wgmma::commit();
    }

    pub fn clear_sums(&mut self) {
        #[unroll]
        for index in 0..comptime![self.blueprint.sums(0) as u32] {
            self.sums[0usize].write(index, 0.0f32);
        }
    }
}

#[cube]
impl Products for Warpgroups {
    fn unit(&self) -> u32 {
        self.plane * 32 + UNIT_POS_X % 32
    }

    fn next_item(&mut self, _schedule: &Schedule) -> u32 {
        self.rings[0usize].wait_until_full();
        self.note(ITEMS_START + self.rings[0usize].index() * 8)
    }

    fn covered(&self, schedule: &Schedule, _item: u32) -> u32 {
        self.note_of_list(schedule, ITEMS_START + self.rings[0usize].index() * 8 + 4)
    }

    fn entry(&self, schedule: &Schedule, _work: &Work, _step: u32) -> u32 {
        self.note_of_list(schedule, ENTRIES_START + self.rings[1usize].index() * 4)
    }

    fn begin(&mut self, _resident: Place, _first: Place) {}

    fn end(&mut self) {
        self.rings.index_mut(0usize).release();
    }

    fn acquire(&mut self, #[comptime] side: usize, _place: Place, _next: Place, _more: bool) {
        self.rings[comptime![side + 1]].wait_until_full();
    }

    fn release(&mut self, #[comptime] side: usize) {
        self.rings.index_mut(comptime![side + 1]).release();
    }

    fn issue_scores(&mut self, #[comptime] side: usize) {
        let blueprint = comptime![self.blueprint];
        let (rows, cols) = (comptime![blueprint.rows], comptime![blueprint.cols]);
        let instruction = comptime![Instruction {
            cols,
            dtype: blueprint.dtype,
            lhs_transposed: false,
            rhs_transposed: false
        }];
        let mut resident = self.rings[0usize].address() + comptime![blueprint.resident_start(side)];
        // Without a shuffle, ptxas would keep the descriptor of every slice, and spill them.
        if comptime![blueprint.depths[side] > 128] {
            resident = plane_broadcast(resident, 0u32);
        }
        let lhs = descriptor(resident + self.plane / 4 * 64 * ROW_BYTES, 0u32);
        let rhs = descriptor(self.rings[comptime![side + 1]].address(), 0u32);
        wgmma::fence();
        #[unroll]
        for slice in 0..comptime![blueprint.depths[side] / 16] {
            // A descriptor counts in units of 16 bytes.
            self.scores[side].multiply(
                lhs + comptime![u64::from(slice / 4 * rows * ROW_BYTES + slice % 4 * 32) / 16],
                rhs + comptime![u64::from(slice / 4 * cols * ROW_BYTES + slice % 4 * 32) / 16],
                comptime![slice.min(1)].runtime(),
                0u32,
                instruction,
            );
        }
        wgmma::commit();
    }

    fn set_weights(&mut self, #[comptime] side: usize, weights: &Array<f32>) {
        let pairs = comptime![self.blueprint.scores() / 2];
        #[unroll]
        for i in 0..pairs {
            self.weights[side * pairs + i] =
                pack(weights[2 * i], weights[2 * i + 1], comptime![self.blueprint.dtype]);
        }
    }

    fn issue_sums(&mut self, #[comptime] side: usize, step: u32) {
        let blueprint = comptime![self.blueprint];
        let instruction = comptime![Instruction {
            cols: blueprint.widths[side],
            dtype: blueprint.dtype,
            lhs_transposed: false,
            rhs_transposed: true
        }];
        let rhs = descriptor(
            self.rings[comptime![side + 1]].address(),
            comptime![blueprint.cols * ROW_BYTES],
        );
        wgmma::fence();
        #[unroll]
        for slice in 0..comptime![blueprint.cols as usize / 16] {
            self.sums[side].multiply_registers(
                &self.weights,
                comptime![side * blueprint.scores() / 2 + slice * 4],
                rhs + comptime![slice as u64 * u64::from(ROW_BYTES)],
                if comptime![slice == 0] { step } else { 1u32.runtime() },
                instruction,
            );
        }
        wgmma::commit();
    }

    fn wait(&self, #[comptime] pending: u32) {
        wgmma::wait(pending);
    }

    fn score(&self, #[comptime] side: usize, #[comptime] index: usize) -> f32 {
        self.scores[side].read(comptime![index as u32])
    }

    fn sum(&self, #[comptime] side: usize, #[comptime] index: usize) -> f32 {
        self.sums[side].read(comptime![index as u32])
    }

    fn scale_sum(&mut self, #[comptime] index: usize, factor: f32) {
        self.sums[1usize].scale(comptime![index as u32], factor);
    }

    fn statistics(
        &self,
        _table: &[Vector<f32, Const<2>>],
        _first: usize,
        index: u32,
    ) -> Vector<f32, Const<2>> {
        let stage = self.rings[1usize].index() * comptime![statistics_bytes(self.blueprint)];
        read_shared_pair(self.base + STATISTICS_START + stage + index * 8)
    }
}
