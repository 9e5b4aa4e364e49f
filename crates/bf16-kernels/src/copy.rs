//! Copies between layouts and element types.

use cubecl::prelude::*;
use cubecl::server::Handle;

use crate::elements::{Elements, elements};
use crate::ptx::await_previous_kernel;
use crate::{Dtype, View, grid};

#[cube(launch_unchecked, address_type = "dynamic")]
fn copy_elements<S: Numeric, O: Numeric, N: Size>(
    source: &Elements<S, N>,
    target: &mut Elements<O, N>,
    vectors: usize,
    #[define(S, O)] _storage: [ElemType; 2],
) {
    await_previous_kernel();
    if ABSOLUTE_POS < vectors {
        target.write(ABSOLUTE_POS, source.read(ABSOLUTE_POS));
    }
}

/// A dense copy of `source` in `dtype`.
pub fn copy(client: &Client, source: &View, dtype: Dtype) -> View {
    let target = View::empty(client, &source.shape, dtype);
    copy_into(client, source, &target);
    target
}

pub(crate) fn copy_into(client: &Client, source: &View, target: &View) {
    assert_eq!(source.shape, target.shape);
    if source.len() == 0 {
        return;
    }
    let width = grid::row_vector_width(client, &[source, target]);
    let vectors = source.len() / width;
    let (cubes, units) = grid::units(client, vectors);
    // SAFETY: the kernel guards its index, and both walks stay inside their views.
    unsafe {
        copy_elements::launch_unchecked(
            client,
            cubes,
            units,
            grid::address_type([source, target]),
            width,
            elements(source, width),
            elements(target, width),
            vectors,
            [source.dtype.storage(client), target.dtype.storage(client)],
        );
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn fill_elements<O: Numeric, N: Size>(
    target: &mut Elements<O, N>,
    value: f32,
    vectors: usize,
    #[define(O)] _storage: ElemType,
) {
    await_previous_kernel();
    if ABSOLUTE_POS < vectors {
        target.write(ABSOLUTE_POS, Vector::new(value));
    }
}

pub(crate) fn fill(client: &Client, target: &View, value: f32) {
    if target.len() == 0 {
        return;
    }
    let width = grid::row_vector_width(client, &[target]);
    let (vectors, address) = (target.len() / width, grid::address_type([target]));
    let (cubes, units) = grid::units(client, vectors);
    // SAFETY: the kernel guards its index.
    unsafe {
        fill_elements::launch_unchecked(
            client,
            cubes,
            units,
            address,
            width,
            elements(target, width),
            value,
            vectors,
            target.dtype.storage(client),
        );
    }
}

/// Each row of cubes copies one pair of buffers.
#[cube(launch_unchecked, address_type = "dynamic")]
fn copy_words(
    sources: &Sequence<Box<[u32]>>,
    targets: &mut Sequence<Box<[u32]>>,
    lens: &Sequence<usize>,
) {
    await_previous_kernel();
    let (first, step) = (CUBE_POS_X * CUBE_DIM_X + UNIT_POS_X, CUBE_COUNT_X * CUBE_DIM_X);
    #[unroll]
    for pair in 0..sources.len() {
        if CUBE_POS_Y == comptime![pair as u32] {
            for word in range_stepped(first as usize, lens[pair], step as usize) {
                targets.index_mut(pair)[word] = sources[pair][word];
            }
        }
    }
}

/// Copies the first bytes of each source to its target, many in one launch.
///
/// # Safety
/// Both buffers must hold that many bytes, which must be a multiple of 4.
#[doc(hidden)]
pub unsafe fn copy_buffers(client: &Client, pairs: &[([Handle; 2], u64)]) {
    const MOST_PAIRS: usize = 16;
    // One binding has the lengths.
    let most = (client.properties().hardware.max_bindings as usize - 1) / 2;
    for pairs in pairs.chunks(most.min(MOST_PAIRS)) {
        let lens = || pairs.iter().map(|&(_, bytes)| bytes as usize / 4);
        let side = |side: usize| {
            // SAFETY: the caller's contract.
            let buffer = |((pair, _), len): (&([Handle; 2], _), _)| unsafe {
                BufferArg::from_raw_parts(pair[side].clone(), len)
            };
            pairs.iter().zip(lens()).map(buffer).collect()
        };
        let longest = lens().max().unwrap_or(0);
        let cubes = longest.div_ceil(4 * grid::CUBE_UNITS).clamp(1, 8 * grid::processors(client));
        // SAFETY: each loop ends at its length.
        unsafe {
            copy_words::launch_unchecked(
                client,
                CubeCount::Static(cubes as u32, pairs.len() as u32, 1),
                CubeDim::new_1d(grid::CUBE_UNITS as u32),
                if longest < 1 << 31 { AddressType::U32 } else { AddressType::U64 },
                side(0),
                side(1),
                lens().collect(),
            );
        }
    }
}
