//! Scales an operand, casts it and makes it K-major, in one pass where a scale covers a block.

use cubecl::prelude::*;

use super::format::encode;
use super::{BLOCK, Fp8, Recipe, Scaling};
use crate::copy::fill;
use crate::dtype::widen;
use crate::gemm::Major;
use crate::gemm::problem::Operand;
use crate::ptx::await_previous_kernel;
use crate::view::ALIGNMENT;
use crate::{Dtype, View, grid};

/// A unit holds a square of this side, so it transposes in its registers.
const SIDE: usize = 8;
/// Units along each side of a cube's block.
const ACROSS: usize = BLOCK / SIDE;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Blueprint {
    format: Fp8,
    major: Major,
    /// Otherwise all the rows of a block share a scale.
    per_row: bool,
    /// Whether it finds the scales, and whether it casts.
    measures: bool,
    casts: bool,
    /// Units along K that can shuffle with each other.
    lanes: usize,
}

#[derive(CubeLaunch, CubeType)]
struct Source<S: Numeric, N: Size> {
    vectors: Box<[Vector<S, N>]>,
    /// Between lines, and between the vectors of one.
    strides: (usize, usize),
    rows: usize,
    depth: usize,
}

#[cube]
impl<S: Numeric, N: Size> Source<S, N> {
    /// The square at (`row`, `k`), row-major, with zeros outside the operand.
    fn square(&self, row: usize, k: usize, #[comptime] major: Major) -> Array<f32> {
        let by_rows = comptime![major == Major::K];
        let (line, start, lines, len) =
            if by_rows { (row, k, self.rows, self.depth) } else { (k, row, self.depth, self.rows) };
        let width = N::value();
        let mut square = Array::<f32>::new(comptime![SIDE * SIDE]);
        #[unroll]
        for index in 0..comptime![SIDE * SIDE / width] {
            let (down, along) = (comptime![index * width / SIDE], comptime![index * width % SIDE]);
            let inside = line + down < lines && start + along < len;
            let at = (line + down) * self.strides.0 + (start + along) / width * self.strides.1;
            let vector = widen(self.vectors[select(inside, at, 0usize)]);
            #[unroll]
            for i in 0..width {
                let place = comptime![if by_rows {
                    down * SIDE + along + i
                } else {
                    (along + i) * SIDE + down
                }];
                square[place] = select(inside, vector.extract(i), 0.0f32);
            }
        }
        square
    }
}

/// Magnitudes and scales are compared by their bits, which puts infinity and NaN on top.
#[cube(launch_unchecked, address_type = "dynamic")]
fn quantize<S: Numeric, N: Size>(
    source: &Source<S, N>,
    codes: &mut [Vector<u32, Const<2>>],
    scales: &mut [Atomic<u32>],
    pitch: usize,
    row_stride: usize,
    block_stride: usize,
    #[comptime] blueprint: Blueprint,
    #[define(S)] _storage: ElemType,
) {
    let groups = comptime![if blueprint.per_row { SIDE } else { 1 }];
    let blocks = source.depth.div_ceil(BLOCK);
    let (first_row, block) = (CUBE_POS / blocks * BLOCK, CUBE_POS % blocks);
    let (down, along) = (UNIT_POS_X as usize / ACROSS * SIDE, UNIT_POS_X as usize % ACROSS);
    let (row, k) = (first_row + down, block * BLOCK + along * SIDE);
    let largest = Shared::<[Atomic<u32>]>::new_slice(BLOCK);
    if (UNIT_POS_X as usize) < BLOCK {
        // A scale must have a reciprocal.
        largest[UNIT_POS_X as usize].store(comptime![2f32.powi(-100).to_bits()].runtime());
    }
    await_previous_kernel();
    let mut square = source.square(row, k, comptime![blueprint.major]);
    let own = if blueprint.per_row { down } else { 0usize.runtime() };
    sync_cube();
    if blueprint.measures {
        #[unroll]
        for group in 0..groups {
            let mut bits = 0u32;
            #[unroll]
            for i in 0..comptime![SIDE * SIDE / groups] {
                bits = max(bits, u32::reinterpret(square[group * SIDE + i]) & 0x7fff_ffff);
            }
            #[unroll]
            for step in 0..comptime![blueprint.lanes.ilog2()] {
                bits = max(bits, plane_shuffle_xor(bits, comptime![1u32 << step].runtime()));
            }
            if along % blueprint.lanes == 0 {
                largest[own + group].fetch_max(bits);
            }
        }
        sync_cube();
    }

    #[unroll]
    for group in 0..groups {
        let owner = if blueprint.per_row { row + group } else { first_row / BLOCK };
        let at = owner * row_stride + block * block_stride;
        if row + group < source.rows {
            let mut scale = f32::reinterpret(largest[own + group].load())
                / comptime![blueprint.format.largest()];
            if comptime![!blueprint.measures] {
                scale = f32::reinterpret(scales[at].load());
            } else if along == 0 && (blueprint.per_row || down == 0) {
                if blueprint.casts {
                    scales[at].store(u32::reinterpret(scale));
                } else {
                    scales[at].fetch_max(u32::reinterpret(scale) & 0x7fff_ffff);
                }
            }
            let factor = 1.0f32 / scale;
            #[unroll]
            for i in 0..comptime![SIDE * SIDE / groups] {
                square[group * SIDE + i] *= factor;
            }
        }
    }
    #[unroll]
    for line in 0..comptime![if blueprint.casts { SIDE } else { 0 }] {
        let mut words = Vector::<u32, Const<2>>::empty();
        words.insert(0usize, encode(&square, comptime![line * SIDE], comptime![blueprint.format]));
        words.insert(
            1usize,
            encode(&square, comptime![line * SIDE + 4], comptime![blueprint.format]),
        );
        if row + line < source.rows && k < source.depth {
            codes[(row + line) * pitch + k / SIDE] = words;
        }
    }
}

/// The codes of `source`, which is `[M or N, K]` and on `side` 0 or 1 of the product. Its scales
/// are `[rows or blocks of rows, blocks of K]`, and may be broadcast.
pub(super) fn launch(
    client: &Client,
    source: &View,
    recipe: Recipe,
    side: usize,
) -> (Operand, View) {
    let ((rows, depth), operand) = ((source.shape[0], source.shape[1]), Operand(source.clone()));
    let per_row = recipe.scaling == Scaling::Row || (recipe.scaling == Scaling::Block && side == 0);
    let grid = [rows.div_ceil(BLOCK), depth.div_ceil(BLOCK)];
    let shape = [if per_row { rows } else { grid[0] }, grid[1]];
    let (stored, passes): (_, &[_]) = match recipe.scaling {
        Scaling::None => ([1, 1], &[(false, true)]),
        Scaling::Tensor => ([1, 1], &[(true, false), (false, true)]),
        Scaling::Row => ([1, rows], &[(true, false), (false, true)]),
        Scaling::Block => ([shape[1], shape[0]], &[(true, true)]),
    };
    let scales = View::empty(client, &stored, Dtype::F32);
    if recipe.scaling != Scaling::Block {
        fill(client, &scales, f32::from(recipe.scaling == Scaling::None));
    }
    let scales = scales.transposed().broadcast(&shape);
    let pairs = [rows, depth.next_multiple_of(SIDE) / 2];
    let codes = View::empty_with_pitch(client, &pairs, source.dtype, ALIGNMENT);

    let lines = operand.lines();
    let width = grid::vector_width(client, &[&lines], 1);
    let lanes = ACROSS.min(client.properties().hardware.plane_size_min as usize);
    for &(measures, casts) in passes {
        let (format, major) = (recipe.formats[side], operand.major());
        // SAFETY: the kernel guards its rows and its depth, and a row has room for whole squares.
        unsafe {
            quantize::launch_unchecked(
                client,
                grid::cubes(client, grid[0] * grid[1]),
                CubeDim::new_1d((ACROSS * ACROSS) as u32),
                grid::address_type([source, &codes]),
                width,
                SourceLaunch::new(
                    lines.buffer(),
                    (lines.strides[0] / width, lines.strides[1]),
                    rows,
                    depth,
                ),
                codes.buffer(),
                scales.buffer(),
                codes.strides[0] * 2 / SIDE,
                scales.strides[0],
                scales.strides[1],
                Blueprint { format, major, per_row, measures, casts, lanes },
                source.dtype.storage(client),
            );
        }
    }
    (Operand(codes), scales)
}
