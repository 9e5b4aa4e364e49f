//! Makes a [`BlockMask`]: one kernel looks at every score's mask and bias, and one lists the blocks.

use cubecl::prelude::*;

use super::block_mask::{BLIND, BLOCK, EMPTY, EXACT, FULL, HEADER, HIDDEN, KINDS, PARTIAL};
use super::schedule::reach;
use super::score_mod::Evaluator;
use super::{BlockMask, Masking, ScoreMod};
use crate::grid::{self, CUBE_UNITS};
use crate::ptx::await_previous_kernel;

// What a block has: scores that weigh, scores that are hidden, and scores that weigh but are changed.
const WEIGHS: u32 = 1;
const HIDES: u32 = 2;
const CHANGES: u32 = 4;
/// A block's summary is those flags, and then a bit for each query that sees a key in it.
const SUMMARY: usize = 5;
const BLOCK_WORDS: usize = (BLOCK * BLOCK / 32) as usize;

/// Each pair is of the queries and of the keys.
#[derive(CubeLaunch, CubeType)]
struct Extent {
    lengths: (u32, u32),
    blocks: (u32, u32),
    /// Query heads, or 1 if they are all alike.
    heads: u32,
    reach: i32,
}

/// A cube takes a block. A unit takes the scores that it would hold in a pass, of two rows.
#[cube(launch_unchecked, address_type = "dynamic")]
fn scan_blocks(
    evaluator: &Evaluator,
    words: &mut [u32],
    summaries: &mut [u32],
    extent: &Extent,
    all_blocks: usize,
    transposed_start: usize,
    masked_score: f32,
    #[comptime] has_bits: bool,
) {
    await_previous_kernel();
    let mut bits = Shared::<[u32]>::new_slice(BLOCK_WORDS);
    let summary = Shared::<[Atomic<u32>]>::new_slice(SUMMARY);
    if UNIT_POS < comptime![SUMMARY as u32] {
        summary[UNIT_POS as usize].store(0u32);
    }
    sync_cube();
    // A cube past the last repeats its work.
    let index = min(CUBE_POS, all_blocks - 1);
    let (across, down) = (extent.blocks.1 as usize, extent.blocks.0 as usize);
    let (matrix, block) = (index / across / down, (index / across % down, index % across));
    let (batch, head) = (matrix as u32 / extent.heads, matrix as u32 % extent.heads);

    let mut flags = 0u32;
    for slot in range_stepped(UNIT_POS as usize, BLOCK_WORDS, CUBE_UNITS) {
        let row = slot as u32 / 4;
        let query = block.0 as u32 * BLOCK + row;
        let first = block.1 as u32 * BLOCK + UNIT_POS % 4 * 2;
        let last = min(query as i32 + extent.reach, extent.lengths.1 as i32 - 1);
        let mut clear = 0u32;
        let mut seen = u32::cast_from(query >= extent.lengths.0);
        if query < extent.lengths.0 && first as i32 <= last {
            for round in 0..4u32 {
                #[unroll]
                for i in 0..8u32 {
                    let key = first + round * 32 + comptime![i / 2 * 8 + i % 2];
                    let (is_masked, bias) =
                        evaluator.at(batch, head, query, min(key, extent.lengths.1 - 1));
                    let exists = key as i32 <= last;
                    let is_hidden = select(is_masked, masked_score, 0.0f32) + bias <= HIDDEN;
                    let changes = select(is_masked || bias != 0.0f32, CHANGES, 0u32);
                    flags |= select(exists, select(is_hidden, HIDES, changes | WEIGHS), 0u32);
                    // The gap to what is hidden leaves room for any sensible dot product.
                    seen |= u32::cast_from(exists && !is_masked && bias > comptime![HIDDEN / 2.0]);
                    // With a bias the exact path reads no bits.
                    let is_set =
                        if comptime![evaluator.bias.is_some()] { is_hidden } else { is_masked };
                    clear |= u32::cast_from(exists && !is_set) << (round * 8 + i);
                }
            }
        }
        bits[slot] = clear ^ 0xffff_ffffu32;
        if seen != 0 {
            summary[1 + row as usize / 32].fetch_or(1u32 << (row % 32));
        }
    }
    if flags != 0 {
        summary[0].fetch_or(flags);
    }
    sync_cube();

    if CUBE_POS < all_blocks {
        if UNIT_POS < comptime![SUMMARY as u32] {
            summaries[index * SUMMARY + UNIT_POS as usize] = summary[UNIT_POS as usize].load();
        }
        if has_bits {
            let by_query = ((matrix * across + block.1) * down + block.0) * BLOCK_WORDS;
            for slot in range_stepped(UNIT_POS as usize, BLOCK_WORDS, CUBE_UNITS) {
                words[by_query + slot] = bits[slot];
                words[transposed_start + index * BLOCK_WORDS + slot] = transposed(&bits, slot);
            }
        }
    }
}

/// Word `slot` of a block whose rows are the columns of `bits`.
#[cube]
fn transposed(bits: &Shared<[u32]>, slot: usize) -> u32 {
    let key = slot / 4;
    let (first, place) = (slot % 4 * 8 + key % 8 / 2, (key / 8 * 2 + key % 2) as u32);
    let mut word = 0u32;
    for i in 0..32usize {
        word |= (bits[first + (i / 2 * 8 + i % 2) * 4] >> place & 1) << i as u32;
    }
    word
}

/// A unit writes a list. Those of the keys read those of the queries, and serve `group` heads.
#[cube(launch_unchecked, address_type = "dynamic")]
fn list_blocks(
    summaries: &[u32],
    words: &mut [u32],
    extent: &Extent,
    lists: usize,
    start: usize,
    queries_start: usize,
    group: u32,
    minds_blind: u32,
    partial: u32,
    #[comptime] of_keys: bool,
) {
    await_previous_kernel();
    if ABSOLUTE_POS < lists {
        let (down, across) = (extent.blocks.0 as usize, extent.blocks.1 as usize);
        let (resident, streamed) = if of_keys { (across, down) } else { (down, across) };
        let (matrix, own) = (ABSOLUTE_POS / resident, ABSOLUTE_POS % resident);
        let list = start + ABSOLUTE_POS * (HEADER + streamed);
        if comptime![!of_keys] {
            words[list + 1] =
                BLIND * (minds_blind & has_blind(summaries, ABSOLUTE_POS * across, across));
        }
        let length = if of_keys { extent.lengths.0 } else { extent.lengths.1 };
        let mut covered = 0u32;
        for other in 0..streamed {
            let (row, column) = if of_keys { (other, own) } else { (own, other) };
            let is_past = (column as u32 * BLOCK) as i32
                <= (row as u32 * BLOCK + comptime![BLOCK - 1]) as i32 + extent.reach;
            let mut flags = 0u32;
            for member in 0..group {
                let rows = (matrix * group as usize + member as usize) * down + row;
                let is_blind = words[queries_start + rows * (HEADER + across) + 1] & BLIND != 0;
                flags |= summaries[(rows * across + column) * SUMMARY];
                flags |= select(is_blind && is_past, comptime![WEIGHS | CHANGES], 0u32);
            }
            if flags & WEIGHS != 0 {
                let kind =
                    select(flags & CHANGES != 0, EXACT, select(flags & HIDES != 0, partial, FULL));
                words[list + HEADER + (covered / BLOCK) as usize] = other as u32 * KINDS + kind;
                covered += min(length - other as u32 * BLOCK, BLOCK);
            }
        }
        // Every resident tile takes a step, which clears its sums.
        if covered == 0 {
            words[list + HEADER] = EXACT;
            covered = 1;
            if comptime![!of_keys] {
                words[list + 1] = EMPTY;
            }
        }
        words[list] = covered;
    }
}

/// 1 if some query sees no key in any of `count` blocks from `first` on.
#[cube]
fn has_blind(summaries: &[u32], first: usize, count: usize) -> u32 {
    let mut seen = Vector::<u32, Const<4>>::new(0u32);
    for block in first..first + count {
        #[unroll]
        for word in 0..4usize {
            seen.insert(word, seen.extract(word) | summaries[block * SUMMARY + word + 1]);
        }
    }
    let all =
        seen.extract(0usize) & seen.extract(1usize) & seen.extract(2usize) & seen.extract(3usize);
    u32::cast_from(all != 0xffff_ffffu32)
}

impl Masking {
    /// Queues the scan of `score_mod`. There must be scores.
    pub fn scan(&self, client: &Client, score_mod: &ScoreMod) -> BlockMask {
        let (layout, sizes) = (self.layout(&score_mod.terms), self.sizes);
        let mask = BlockMask(client.empty(layout.lists_start(2) * 4));
        let summaries = client.empty(layout.all_blocks() * SUMMARY * 4);
        let types = [layout.address_type(), score_mod.address_type()];
        let is_long = types.contains(&AddressType::U64) || layout.all_blocks() * SUMMARY >= 1 << 31;
        let address_type = if is_long { AddressType::U64 } else { AddressType::U32 };
        let extent = || {
            ExtentLaunch::new(
                (sizes.queries as u32, sizes.keys as u32),
                (layout.blocks[0] as u32, layout.blocks[1] as u32),
                layout.heads[0] as u32,
                reach(&sizes, self.is_causal),
            )
        };
        let masked_score = f32::from_bits(self.masked_score);
        // Otherwise a query that sees no key gives 0, whatever is skipped.
        let minds_blind = self.is_nan_if_blind
            || masked_score != f32::NEG_INFINITY
            || score_mod.terms.bias.is_some();
        // SAFETY: both kernels keep to the layout, and only scores that exist are evaluated.
        unsafe {
            let summaries = || BufferArg::from_raw_parts(summaries.clone(), 1);
            scan_blocks::launch_unchecked(
                client,
                grid::cubes(client, layout.all_blocks()),
                CubeDim::new_1d(CUBE_UNITS as u32),
                address_type,
                score_mod.evaluator(client, address_type),
                layout.buffer(&mask),
                summaries(),
                extent(),
                layout.all_blocks(),
                layout.bits_start(1),
                masked_score,
                layout.has_bits,
            );
            for side in 0..2 {
                let (cubes, units) = grid::units(client, layout.lists(side));
                list_blocks::launch_unchecked(
                    client,
                    cubes,
                    units,
                    address_type,
                    summaries(),
                    layout.buffer(&mask),
                    extent(),
                    layout.lists(side),
                    layout.lists_start(side),
                    layout.lists_start(0),
                    (layout.heads[0] / layout.heads[side]) as u32,
                    minds_blind.into(),
                    if layout.has_bits { PARTIAL } else { EXACT },
                    side == 1,
                );
            }
        }
        mask
    }
}
