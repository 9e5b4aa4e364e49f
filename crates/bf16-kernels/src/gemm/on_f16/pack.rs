//! Finds each line's largest exponent, then scales the operand and packs it as f16.

use cubecl::prelude::*;
use half::f16;

use super::tally::add_to_tally;
use super::{Mode, Tally, decompose, power_of_two};
use crate::copy::fill;
use crate::dtype::narrow;
use crate::gemm::Major;
use crate::gemm::problem::Operand;
use crate::view::ALIGNMENT;
use crate::walk::{Walk, walk};
use crate::{Dtype, View, grid};

/// Vectors along K that one unit takes, which keeps the atomics few.
const RUN: usize = 16;
/// The exponent field that is packed unscaled: that of f16's top binade.
pub(super) const TOP: i32 = 127 + 15;

/// An operand in f16, with what undoes that.
pub(super) struct Packed {
    pub(super) values: Operand,
    /// Words. Each row of the left operand, or column of the right, has its exponent field and a
    /// summary of its marks. After all those, each has a bit for each K.
    pub(super) table: View,
    /// `[batch.., M or N]`, whose strides lead to a row's or column's place in the table.
    pub(super) places: View,
    pub(super) marks: Marks,
}

#[derive(Clone, Copy)]
pub(super) struct Marks {
    pub(super) start: usize,
    pub(super) words: usize,
}

/// The operand's lines in memory, and how units share them.
#[derive(CubeLaunch, CubeType)]
struct Source<N: Size> {
    bits: Box<[Vector<u16, N>]>,
    matrices: Walk,
    strides: (usize, usize),
    lines: usize,
    vectors: usize,
    /// Units of a matrix, across its lines and along one.
    units: (usize, usize),
    all_units: usize,
    /// M or N.
    extent: usize,
    #[cube(comptime)]
    major: Major,
}

#[cube]
impl<N: Size> Source<N> {
    fn matrix(&self) -> usize {
        ABSOLUTE_POS / self.units.1 / self.units.0
    }

    /// The line and the vector of this unit's `turn`.
    fn position(&self, turn: usize) -> (usize, usize) {
        let (across, along) =
            (ABSOLUTE_POS / self.units.1 % self.units.0, ABSOLUTE_POS % self.units.1);
        if comptime![self.major == Major::K] {
            (across, along + turn * self.units.1)
        } else {
            (across * RUN + turn, along)
        }
    }

    fn has(&self, at: (usize, usize)) -> bool {
        at.0 < self.lines && at.1 < self.vectors
    }

    /// Past the end, it reads the last.
    fn read(&self, at: (usize, usize)) -> Vector<u32, N> {
        let line = self.matrices.offset(self.matrix()) + min(at.0, self.lines - 1) * self.strides.0;
        Vector::cast_from(self.bits[line + min(at.1, self.vectors - 1) * self.strides.1])
    }

    /// The place in the table of the row or column that element `index` of each vector is in.
    fn place(&self, #[comptime] index: usize) -> usize {
        let (line, vector) = self.position(0usize);
        let own =
            if comptime![self.major == Major::K] { line } else { vector * N::value() + index };
        self.matrix() * self.extent + own
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn scan_exponents<N: Size>(source: &Source<N>, table: &mut [Atomic<u32>]) {
    if ABSOLUTE_POS >= source.all_units {
        terminate!();
    }
    let mut largest = Vector::<u32, N>::new(1u32);
    #[unroll]
    for turn in 0..RUN {
        let field =
            (source.read(source.position(turn)) >> Vector::new(7u32)) & Vector::new(0xffu32);
        largest = select_many(field.equal(&Vector::new(0xffu32)), largest, max(largest, field));
    }
    let mut so_far = 0u32;
    #[unroll]
    for i in 0..largest.vector_size() {
        let shared = comptime![source.major == Major::K];
        so_far = if shared { max(so_far, largest.extract(i)) } else { largest.extract(i) };
        let size = largest.vector_size();
        if comptime![!shared || i + 1 == size] {
            if table[source.place(i) * 2].load() < so_far {
                table[source.place(i) * 2].fetch_max(so_far);
            }
        }
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn pack_as_f16<N: Size>(
    source: &Source<N>,
    packed: &mut [Vector<f16, N>],
    table: &mut [Atomic<u32>],
    tally: &mut [Atomic<u32>],
    pitch: usize,
    marks_start: usize,
    words: usize,
    smallest: f32,
    #[comptime] mode: Mode,
) {
    if ABSOLUTE_POS >= source.all_units {
        terminate!();
    }
    let mut tops = Vector::<u32, N>::new(comptime![TOP as u32].runtime());
    #[unroll]
    for i in 0..tops.vector_size() {
        if comptime![mode == Mode::Rounded] {
            table[source.place(i) * 2].store(tops.extract(i));
        } else {
            tops.insert(i, table[source.place(i) * 2].load());
        }
    }
    let mut rounded = 0u32;
    // Each vector is loaded a turn ahead, as there are too few units to hide the wait.
    let mut ahead = Array::<Vector<u32, N>>::new(1usize);
    ahead[0] = source.read(source.position(0usize));
    for turn in 0..RUN {
        let at = source.position(turn);
        let bits = ahead[0];
        ahead[0] = source.read(source.position(min(turn + 1, RUN - 1)));
        if source.has(at) {
            let mut values = Vector::<f32, N>::empty();
            #[unroll]
            for i in 0..bits.vector_size() {
                let (whole, exponent) = decompose(bits.extract(i));
                let value = whole * power_of_two(max(exponent + 8 - tops.extract(i) as i32, -100));
                let is_finite = bits.extract(i) & 0x7f80 != 0x7f80;
                let fits =
                    value == 0.0f32 || (value.abs() >= smallest && value.abs() < 65_536.0f32);
                let aside = !is_finite || (comptime![mode == Mode::Exact] && !fits);
                values.insert(i, select(aside, 0.0f32, value));
                rounded += u32::cast_from(!aside && !fits);
                if aside {
                    let k = if comptime![source.major == Major::K] {
                        at.1 * N::value() + i
                    } else {
                        at.0
                    };
                    let place = source.place(i);
                    table[marks_start + place * words + k / 32].fetch_or(1u32 << (k % 32) as u32);
                    table[place * 2 + 1].fetch_or(1u32 << (k / 32 / words.div_ceil(32)) as u32);
                }
            }
            packed[(source.matrix() * source.lines + at.0) * pitch + at.1] = narrow(values);
        }
    }
    add_to_tally(tally, rounded);
}

/// The units of one matrix, across its lines and along one.
fn shares(lines: &View, width: usize, major: Major) -> [usize; 2] {
    let (count, vectors) = (lines.shape[lines.rank() - 2], lines.width() / width);
    match major {
        Major::K => [count, vectors.div_ceil(RUN)],
        Major::Mn => [count.div_ceil(RUN), vectors],
    }
}

fn source_argument<N: Size>(lines: &View, width: usize, major: Major) -> SourceLaunch<N> {
    let (rank, [across, along]) = (lines.rank() - 2, shares(lines, width, major));
    SourceLaunch::new(
        lines.buffer(),
        walk((0..rank).map(|dim| (lines.shape[dim], lines.strides[dim] / width))),
        (lines.strides[rank] / width, lines.strides[rank + 1]),
        lines.shape[rank],
        lines.width() / width,
        (across, along),
        lines.shape[..rank].iter().product::<usize>() * across * along,
        lines.shape[rank + usize::from(major == Major::Mn)],
        major,
    )
}

impl Packed {
    pub(super) fn of(client: &Client, operand: &Operand, mode: Mode, tally: &Tally) -> Self {
        let (major, rank, mut lines) = (operand.major(), operand.batch_rank(), operand.lines());
        let shape = lines.shape.clone();
        // A broadcast matrix is packed once.
        (0..rank).filter(|&dim| operand.0.strides[dim] == 0).for_each(|dim| lines.shape[dim] = 1);
        let (extent, matrices) =
            (operand.0.shape[rank], lines.shape[..rank].iter().product::<usize>());
        let marks = Marks { start: matrices * extent * 2, words: operand.0.width().div_ceil(32) };
        let table =
            View::empty(client, &[marks.start + matrices * extent * marks.words], Dtype::F32);
        fill(client, &table, 0.0);
        let packed = View::empty_with_pitch(client, &lines.shape, Dtype::F16, ALIGNMENT);

        let width = grid::vector_width(client, &[&lines], rank + 1);
        let all_units = matrices * shares(&lines, width, major).into_iter().product::<usize>();
        let ((cubes, units), address) =
            (grid::units(client, all_units), grid::address_type([&lines, &packed, &table]));
        // Only CUDA promises that its matrix units keep subnormals.
        let smallest = 2f32.powi(if client.name() == "cuda" { -17 } else { -14 });
        // SAFETY: both kernels guard their units and vectors, and the table has every place.
        unsafe {
            if mode != Mode::Rounded {
                scan_exponents::launch_unchecked(
                    client,
                    cubes.clone(),
                    units,
                    address,
                    width,
                    source_argument(&lines, width, major),
                    table.buffer(),
                );
            }
            let pitch = packed.strides[rank] / width;
            pack_as_f16::launch_unchecked(
                client,
                cubes,
                units,
                address,
                width,
                source_argument(&lines, width, major),
                packed.buffer(),
                table.buffer(),
                tally.buffer(),
                pitch,
                marks.start,
                marks.words,
                smallest,
                mode,
            );
        }

        let own = [&lines.shape[..rank], &[extent]].concat();
        let places = table.clone().narrow(0, 0, matrices * extent).reshaped(&own);
        let values = packed.broadcast(&shape);
        let values = Operand(if major == Major::K { values } else { values.transposed() });
        Self { values, table, places: places.broadcast(&operand.0.shape[..=rank]), marks }
    }
}
