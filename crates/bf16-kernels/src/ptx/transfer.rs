//! Asynchronous copies between global and shared memory: Hopper's TMA, and Ampere's `cp.async`.

use cubecl::prelude::*;

use super::barrier::Barrier;
use super::{f, h, l, r};
use crate::Error;
use crate::error::applies_if;

/// Whether the device has `cp.async`.
pub(crate) fn has_async_copies(client: &Client) -> Result<(), Error> {
    applies_if(
        client.properties().features.copy_async && client.name() == "cuda",
        "no async copies",
    )
}

/// Where a box starts in a tensor map: `col` is along its contiguous dimension.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub(crate) struct Corner {
    pub(crate) row: u32,
    pub(crate) col: u32,
    pub(crate) batch: BatchCoordinates,
}

/// The outer coordinates of a map of rank 5, innermost first. A map of rank 2 has none.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub(crate) struct BatchCoordinates {
    pub(crate) inner: u32,
    pub(crate) middle: u32,
    pub(crate) outer: u32,
    #[cube(comptime)]
    pub(crate) present: bool,
}

#[cube]
pub(crate) fn prefetch_map(map: u64) {
    gpu_asm!("prefetch.tensormap [{}];", in(_) l(map));
}

/// Loads a box to `target` in each of the first `cubes` cubes of the cluster.
#[cube]
pub(crate) fn load_box(target: u32, map: u64, at: Corner, full: Barrier, #[comptime] cubes: u32) {
    let multicast = comptime![if cubes > 1 { ".multicast::cluster" } else { "" }];
    let mask = comptime![if cubes > 1 { format!(", {}", (1 << cubes) - 1) } else { String::new() }];
    if comptime![at.batch.present] {
        gpu_asm!(
            "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes{multicast}",
            "[{}], [{}, {{{}, {}, {}, {}, {}}}], [{}]{mask};",
            in(_) r(target), in(_) l(map), in(_) r(at.col), in(_) r(at.row),
            in(_) r(at.batch.inner), in(_) r(at.batch.middle), in(_) r(at.batch.outer),
            in(_) r(full.address)
        );
    } else {
        gpu_asm!(
            "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes{multicast}",
            "[{}], [{}, {{{}, {}}}], [{}]{mask};",
            in(_) r(target), in(_) l(map), in(_) r(at.col), in(_) r(at.row), in(_) r(full.address)
        );
    }
}

/// Loads a box in im2col mode. `at` is the channel, the first window's corner and its image,
/// innermost first. `tap` is the offset that each window adds to its corner.
#[cube]
pub(crate) fn load_windows(
    target: u32,
    map: u64,
    at: &Sequence<u32>,
    tap: &Sequence<u32>,
    full: Barrier,
) {
    let rank = at.len();
    let copy = comptime![format!(
        "cp.async.bulk.tensor.{rank}d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
    )];
    if comptime![rank == 3] {
        gpu_asm!(
            "{copy} [{}], [{}, {{{}, {}, {}}}], [{}], {{{}}};",
            in(_) r(target), in(_) l(map),
            in(_) r(at[0usize]), in(_) r(at[1usize]), in(_) r(at[2usize]),
            in(_) r(full.address), in(_) h(tap[0usize] as u16)
        );
    } else if comptime![rank == 4] {
        gpu_asm!(
            "{copy} [{}], [{}, {{{}, {}, {}, {}}}], [{}], {{{}, {}}};",
            in(_) r(target), in(_) l(map),
            in(_) r(at[0usize]), in(_) r(at[1usize]), in(_) r(at[2usize]), in(_) r(at[3usize]),
            in(_) r(full.address), in(_) h(tap[0usize] as u16), in(_) h(tap[1usize] as u16)
        );
    } else {
        gpu_asm!(
            "{copy} [{}], [{}, {{{}, {}, {}, {}, {}}}], [{}], {{{}, {}, {}}};",
            in(_) r(target), in(_) l(map),
            in(_) r(at[0usize]), in(_) r(at[1usize]), in(_) r(at[2usize]), in(_) r(at[3usize]),
            in(_) r(at[4usize]), in(_) r(full.address),
            in(_) h(tap[0usize] as u16), in(_) h(tap[1usize] as u16), in(_) h(tap[2usize] as u16)
        );
    }
}

/// Copies 16 bytes from shared to global memory, if they `exist`.
#[cube]
pub(crate) fn store_chunk(target: u64, source: u32, exist: bool) {
    gpu_asm!(
        "{{ .reg .pred exist; .reg .b32 word<4>; setp.ne.u32 exist, {}, 0;",
        "ld.shared.v4.b32 {{word0, word1, word2, word3}}, [{}];",
        "@exist st.global.v4.b32 [{}], {{word0, word1, word2, word3}}; }}",
        in(_) r(u32::cast_from(exist)), in(_) r(source), in(_) l(target)
    );
}

/// Loads `bytes`, a multiple of 16, from `source` to `target`.
#[cube]
pub(crate) fn load_bytes(target: u32, source: u64, full: Barrier, #[comptime] bytes: u32) {
    gpu_asm!(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [{}], [{}], {bytes}, [{}];",
        in(_) r(target), in(_) l(source), in(_) r(full.address)
    );
}

#[cube]
pub(crate) fn read_shared_pair(address: u32) -> Vector<f32, Const<2>> {
    let pair: Vector<f32, Const<2>>;
    gpu_asm!("ld.shared.v2.f32 {}, [{}];", out(_) pair, in(_) r(address));
    pair
}

#[cube]
pub(crate) fn read_shared_chunk(address: u32) -> Vector<u32, Const<4>> {
    let words: Vector<u32, Const<4>>;
    gpu_asm!("ld.shared.v4.b32 {}, [{}];", out(_) words, in(_) r(address));
    words
}

/// The word at `address` if the unit `reads`, or else 0.
#[cube]
pub(crate) fn read_shared_word(address: u32, reads: bool) -> u32 {
    let word: u32;
    gpu_asm!(
        "{{ .reg .pred reads; .reg .b32 word; setp.ne.u32 reads, {1}, 0; mov.b32 word, 0;",
        "@reads ld.shared.u32 word, [{2}]; mov.b32 {0}, word; }}",
        out(_) word, in(_) r(u32::cast_from(reads)), in(_) r(address)
    );
    word
}

#[cube]
pub(crate) fn write_shared_word(address: u32, word: u32) {
    gpu_asm!("st.shared.u32 [{}], {};", in(_) r(address), in(_) r(word));
}

#[cube]
pub(crate) fn write_shared_pair(address: u32, low: f32, high: f32) {
    gpu_asm!("st.shared.v2.f32 [{}], {{{}, {}}};", in(_) r(address), in(_) f(low), in(_) f(high));
}

/// Stores 16 bytes that will not be read soon, if they `exist`.
#[cube]
pub(crate) fn store_streaming(target: u64, words: &Array<u32>, exist: bool) {
    gpu_asm!(
        "{{ .reg .pred exist; setp.ne.u32 exist, {}, 0;",
        "@exist st.global.cs.v4.b32 [{}], {{{}, {}, {}, {}}}; }}",
        in(_) r(u32::cast_from(exist)), in(_) l(target),
        in(_) r(words[0]), in(_) r(words[1]), in(_) r(words[2]), in(_) r(words[3])
    );
}

/// Returns the counter at `address`, and raises it by one. After `last` it is 0 again.
#[cube]
pub(crate) fn take_number(address: u64, last: u32) -> u32 {
    let number: u32;
    gpu_asm!("atom.global.inc.u32 {}, [{}], {};", out(_) number, in(_) l(address), in(_) r(last));
    number
}

/// Stores one box through a map of rank 3, and commits it as a group of its own.
#[cube]
pub(crate) fn store_box(map: u64, matrix: u32, row: u32, col: u32, source: u32) {
    gpu_asm!(
        "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [{}, {{{}, {}, {}}}], [{}];",
        "cp.async.bulk.commit_group;",
        in(_) l(map), in(_) r(col), in(_) r(row), in(_) r(matrix), in(_) r(source)
    );
}

/// Blocks until at most `pending` of this unit's box stores still read shared memory.
#[cube]
pub(crate) fn wait_for_stores(#[comptime] pending: u32) {
    gpu_asm!("cp.async.bulk.wait_group.read {pending};");
}

#[cube]
pub(crate) fn global_address<T: CubePrimitive>(buffer: &[T]) -> u64 {
    let address: u64;
    gpu_asm!("cvta.to.global.u64 {}, {};", out(_) address, mem_in(_) buffer.as_ptr(), options(explicit_mem));
    address
}

/// The same, for a buffer that the kernel reads and writes through that address.
#[cube]
pub(crate) fn written_address<T: CubePrimitive>(buffer: &[T]) -> u64 {
    let address: u64;
    gpu_asm!("cvta.to.global.u64 {}, {};", out(_) address, mem_inout(_) buffer.as_ptr(), options(explicit_mem));
    address
}

/// A load that is issued where it stands. ptxas would sink a read-only one to its first use.
#[cube]
pub(crate) fn read_early(address: u64) -> f32 {
    let value: f32;
    gpu_asm!("ld.global.f32 {}, [{}];", out(_) value, in(_) l(address));
    value
}

/// The same for 16 bytes that are read only once.
#[cube]
pub(crate) fn read_chunk_early(address: u64) -> Vector<u32, Const<4>> {
    let words: Vector<u32, Const<4>>;
    gpu_asm!("ld.global.L1::no_allocate.v4.b32 {}, [{}];", out(_) words, in(_) l(address));
    words
}

/// 16 bytes that another cube has written during this launch. They bypass L1.
#[cube]
pub(crate) fn read_fresh_chunk(address: u64) -> Vector<u32, Const<4>> {
    let words: Vector<u32, Const<4>>;
    gpu_asm!("ld.global.cg.v4.b32 {}, [{}];", out(_) words, in(_) l(address));
    words
}

/// Fills 16 bytes at `target` with the first `bytes` at `source`, then zeros.
#[cube]
pub(crate) fn copy_async(target: u32, source: u64, bytes: u32) {
    gpu_asm!(
        "cp.async.cg.shared.global.L2::128B [{}], [{}], 16, {};",
        in(_) r(target), in(_) l(source), in(_) r(bytes)
    );
}

/// Copies all 16 bytes if they `exist`, or writes zeros. It takes fewer instructions than a count.
#[cube]
pub(crate) fn copy_whole_async(target: u32, source: u64, exist: bool) {
    gpu_asm!(
        "{{ .reg .pred absent; setp.eq.u32 absent, {}, 0;",
        "cp.async.cg.shared.global.L2::128B [{}], [{}], 16, absent; }}",
        in(_) r(u32::cast_from(exist)), in(_) r(target), in(_) l(source)
    );
}

/// The same for 32 bytes. They pass through L1, or each half would fetch the whole sector.
#[cube]
pub(crate) fn copy_sector_async(target: u32, source: u64, exist: bool) {
    #[unroll]
    for half in 0..2u32 {
        let (target, source) = (target + half * 16, source + comptime![u64::from(half) * 16]);
        gpu_asm!(
            "{{ .reg .pred absent; setp.eq.u32 absent, {}, 0;",
            "cp.async.ca.shared.global.L2::128B [{}], [{}], 16, absent; }}",
            in(_) r(u32::cast_from(exist)), in(_) r(target), in(_) l(source)
        );
    }
}

#[cube]
pub(crate) fn commit_copies() {
    gpu_asm!("cp.async.commit_group;");
}

/// Blocks until at most `pending` of this unit's groups of copies are in flight.
#[cube]
pub(crate) fn wait_for_copies(#[comptime] pending: u32) {
    gpu_asm!("cp.async.wait_group {pending};");
}
