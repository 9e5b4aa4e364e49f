//! Where the rings and the producer's notes lie in shared memory.

use cubecl::prelude::*;

use crate::attention::blueprint::Blueprint;
use crate::attention::statistics::FIELDS;
use crate::ptx::wgmma::SHARED_BYTES;
use crate::ring::{Ring, RingLayout};

const MOST_STAGES: u32 = 4;
/// The rings come last, and their barriers first. Between them the producer leaves notes, so that no
/// warpgroup waits for a list: the item and the length of each resident stage, and the entry and the
/// statistics of each stage of side 0.
pub const ITEMS_START: u32 = 3 * MOST_STAGES * 16;
pub const ENTRIES_START: u32 = ITEMS_START + MOST_STAGES * 8;
pub const STATISTICS_START: u32 = 256;

pub fn statistics_bytes(blueprint: Blueprint) -> u32 {
    if blueprint.pass.is_transposed() { blueprint.cols * FIELDS as u32 * 4 } else { 0 }
}

/// The ring of the resident tiles, then of each side. A tile is blocks of 64 columns.
pub fn rings(blueprint: Blueprint) -> [RingLayout; 3] {
    let bytes =
        [blueprint.resident_bytes(), blueprint.streamed_bytes(0), blueprint.streamed_bytes(1)];
    let start = |stages: [u32; 3], ring: usize| {
        let header = STATISTICS_START + stages[1] * statistics_bytes(blueprint);
        let earlier = (0..ring).map(|earlier| stages[earlier] * bytes[earlier]);
        header.next_multiple_of(1024) + earlier.sum::<u32>()
    };
    // A second resident stage lets the next tile load during this one's epilogue.
    let mut stages = [1; 3];
    for ring in [1, 2, 0, 1, 2, 1, 2] {
        stages[ring] += 1;
        stages[ring] -= u32::from(start(stages, 3) > SHARED_BYTES);
    }
    std::array::from_fn(|ring| RingLayout {
        start: start(stages, ring),
        stages: stages[ring],
        stage_bytes: bytes[ring],
        barriers: ring as u32 * MOST_STAGES * 16,
        readers: 8,
        cluster: 1,
        // A transposed pass's statistics go with side 0.
        is_read_by_units: ring == 1,
        watchers: 0,
    })
}

#[cube]
pub fn first_stages(base: u32, #[comptime] blueprint: Blueprint) -> Sequence<Ring> {
    let mut all = Sequence::<Ring>::new();
    #[unroll]
    for index in 0..3usize {
        all.push(Ring::at(base, 0u32, comptime![rings(blueprint)[index]]));
    }
    all
}
