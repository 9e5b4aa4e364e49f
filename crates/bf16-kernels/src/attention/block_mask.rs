//! What the masks and the bias leave of each block of 128 x 128 scores.
//!
//! Each block of resident rows has a list of the blocks that stream past it, so an empty block
//! costs nothing. A block that is partly hidden reads a bit for each score. Any other case takes
//! the exact path: a bias, a masked score that still weighs, or a query that sees no key.

use cubecl::prelude::*;
use cubecl::server::Handle;

use super::schedule::Place;
use super::{Sizes, Terms};

pub(super) const BLOCK: u32 = 128;
/// A score that masks and bias move to this or below weighs nothing beside one that is seen.
pub(super) const HIDDEN: f32 = -1e4;
/// Bits may take this many bytes, or as many as the masks themselves. Past that the passes compute
/// the masks where they need them.
const MOST_BIT_BYTES: usize = 64 << 20;

/// A list's entry is its block times this, plus one of the kinds below.
pub(super) const KINDS: u32 = 4;
pub(super) const FULL: u32 = 0;
pub(super) const PARTIAL: u32 = 1;
pub(super) const EXACT: u32 = 2;
/// A list opens with how many streamed rows it covers, and the flags below.
pub(super) const HEADER: usize = 2;
/// A resident query sees no key.
pub(super) const BLIND: u32 = 1;
pub(super) const EMPTY: u32 = 2;

/// All that a [`BlockMask`] depends on, beside the masks and the bias.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Masking {
    pub(super) sizes: Sizes,
    pub(super) is_causal: bool,
    /// The bits of the masked score.
    pub(super) masked_score: u32,
    pub(super) is_nan_if_blind: bool,
}

/// The lists and the bits of one problem's masks. It serves every problem that has the same.
#[derive(Clone, Debug)]
pub struct BlockMask(pub Handle);

/// Where the parts of a [`BlockMask`] lie. Each pair has the queries as resident, then the keys.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// Sizes along which nothing changes are 1.
    pub(super) batch: usize,
    pub(super) heads: [usize; 2],
    pub(super) blocks: [usize; 2],
    pub(super) has_bits: bool,
}

impl Masking {
    /// `is_nan_if_blind` says whether a query whose scores are all minus infinity gives NaN, or 0.
    pub fn new(sizes: Sizes, is_causal: bool, masked_score: f32, is_nan_if_blind: bool) -> Self {
        Self { sizes, is_causal, masked_score: masked_score.to_bits(), is_nan_if_blind }
    }

    pub(super) fn layout(&self, terms: &Terms) -> Layout {
        let Sizes { batch, heads, key_heads, queries, keys, .. } = self.sizes;
        let own = |dim, size| if terms.varies_along(dim) { size } else { 1 };
        let mut layout = Layout {
            batch: own(0, batch),
            heads: [heads, key_heads].map(|heads| own(1, heads)),
            blocks: [queries, keys].map(|length| length.div_ceil(BLOCK as usize)),
            has_bits: true,
        };
        layout.has_bits = 8 * layout.bit_words() <= MOST_BIT_BYTES.max(terms.graph.traffic());
        layout
    }
}

impl Layout {
    pub(super) fn all_blocks(&self) -> usize {
        self.batch * self.heads[0] * self.blocks[0] * self.blocks[1]
    }

    /// Of one of the two orders.
    fn bit_words(&self) -> usize {
        usize::from(self.has_bits) * self.all_blocks() * (BLOCK * BLOCK / 32) as usize
    }

    pub(super) fn lists(&self, side: usize) -> usize {
        self.batch * self.heads[side] * self.blocks[side]
    }

    pub(super) fn list_words(&self, side: usize) -> usize {
        HEADER + self.blocks[1 - side]
    }

    /// Bits lie by matrix, streamed block and resident row. A row has 4 words, one for each unit
    /// that holds its scores.
    pub(super) fn bits_start(&self, side: usize) -> usize {
        side * self.bit_words()
    }

    /// Side 2 is the end of the buffer.
    pub(super) fn lists_start(&self, side: usize) -> usize {
        let earlier = (0..side).map(|side| self.lists(side) * self.list_words(side));
        self.bits_start(2) + earlier.sum::<usize>()
    }

    pub(super) fn address_type(&self) -> AddressType {
        if self.lists_start(2) < 1 << 31 { AddressType::U32 } else { AddressType::U64 }
    }

    pub(super) fn buffer(&self, mask: &BlockMask) -> BufferArg {
        // SAFETY: the scan allocated this many words.
        unsafe { BufferArg::from_raw_parts(mask.0.clone(), self.lists_start(2)) }
    }

    pub(super) fn lists_of(&self, mask: &BlockMask, side: usize) -> ListsLaunch {
        let steps = |heads: usize, matrix: usize| {
            (if self.batch > 1 { heads * matrix } else { 0 }, if heads > 1 { matrix } else { 0 })
        };
        let block = self.blocks[side] * BLOCK as usize * 4;
        ListsLaunch::new(
            self.buffer(mask),
            self.lists_start(side),
            steps(self.heads[side], self.blocks[side] * self.list_words(side)),
            self.list_words(side),
            self.bits_start(side),
            steps(self.heads[0], self.blocks[1 - side] * block),
            block,
            self.has_bits,
        )
    }
}

/// One pass's view of a [`BlockMask`]. Strides are of the batch and of the heads.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Lists {
    words: Box<[u32]>,
    lists_start: usize,
    list_strides: (usize, usize),
    list_words: usize,
    bits_start: usize,
    bit_strides: (usize, usize),
    /// From the bits of one streamed block to those of the next.
    block_words: usize,
    #[cube(comptime)]
    pub(super) has_bits: bool,
}

#[cube]
impl Lists {
    /// Where the list of a resident tile starts.
    pub(super) fn of(&self, resident: Place) -> usize {
        self.lists_start
            + resident.batch as usize * self.list_strides.0
            + resident.head as usize * self.list_strides.1
            + (resident.row / BLOCK) as usize * self.list_words
    }

    /// How many streamed rows a list covers.
    pub(super) fn length(&self, list: usize) -> u32 {
        self.words[list]
    }

    /// Whether a list has only the block that gives its tile a step.
    pub(super) fn is_empty(&self, list: usize) -> bool {
        self.words[list + 1] & EMPTY != 0
    }

    /// That of the streamed row which is number `covered` of a list.
    pub(super) fn entry(&self, list: usize, covered: u32) -> u32 {
        self.words[list + HEADER + (covered / BLOCK) as usize]
    }

    /// The bits that `unit` needs of resident `row`, from `column` on. `head` is a query head.
    pub(super) fn bits(&self, batch: u32, head: u32, row: u32, column: u32, unit: u32) -> u32 {
        let matrix = batch as usize * self.bit_strides.0 + head as usize * self.bit_strides.1;
        let block = self.bits_start + matrix + (column / BLOCK) as usize * self.block_words;
        self.words[block + (row * 4 + unit % 4) as usize] >> (column % BLOCK / 4)
    }
}
