//! Passes a plane's sums through shared memory, so that each unit stores eight neighbours.

use cubecl::prelude::*;

use crate::gemm::fragments::Blocks;
use crate::gemm::output::Output;
use crate::gemm::partial_sums::InRegisters;
use crate::gemm::schedule::{Schedule, Work};
use crate::ptx::transfer::{read_shared_chunk, write_shared_pair};

/// The bytes of one row. The padding puts four rows' pairs in different banks.
pub(super) fn pitch(blocks: Blocks) -> u32 {
    (blocks.cols + 8) * 4
}

/// `exchange` has room for eight rows, and `corner` is the plane's first row and column in the tile.
/// The loop stays rolled, so that the epilogue is compiled once.
#[cube]
pub(super) fn store_sums<S: Numeric, O: Numeric>(
    sums: &InRegisters,
    exchange: u32,
    corner: (u32, u32),
    out: &mut Output<S, O, Const<8>>,
    work: &Work,
    schedule: &Schedule,
    #[comptime] blocks: Blocks,
) {
    let (lane, across) = (UNIT_POS_X % 32, comptime![blocks.cols / 8]);
    let pitch = comptime![pitch(blocks)];
    for half_block in 0..comptime![2 * blocks.count] {
        #[unroll]
        for known in 0..comptime![2 * blocks.count] {
            if half_block == known {
                #[unroll]
                for group in 0..across {
                    let first = comptime![
                        (known / 2 * blocks.cols / 2 + group * 4 + known % 2 * 2) as usize
                    ];
                    let address = exchange + lane / 4 * pitch + lane % 4 * 8 + group * 32;
                    write_shared_pair(address, sums.values[first], sums.values[first + 1]);
                }
            }
        }
        sync_plane();
        for line in range_stepped(lane / across, 8, comptime![32 / across]) {
            let mut vector = Vector::<f32, Const<8>>::empty();
            #[unroll]
            for half in 0..2u32 {
                let words =
                    read_shared_chunk(exchange + line * pitch + lane % across * 32 + half * 16);
                #[unroll]
                for i in 0..4usize {
                    vector.insert(
                        comptime![half as usize * 4 + i],
                        f32::reinterpret(words.extract(i)),
                    );
                }
            }
            let (row, col) = (corner.0 + half_block * 8 + line, corner.1 + lane % across * 8);
            out.store_in_tile(vector, row, col, work, schedule);
        }
        sync_plane();
    }
}
