//! Unscales the sums, and adds the products of the elements that were set aside.

use cubecl::prelude::*;

use super::pack::{Packed, TOP};
use super::{decompose, power_of_two};
use crate::gemm::Gemm;
use crate::gemm::output::{Destination, Output};
use crate::gemm::problem::Operand;
use crate::walk::{Walk, walk};
use crate::{Dtype, View, grid};

/// An operand as it was given, and its table.
#[derive(CubeLaunch, CubeType)]
struct Side {
    bits: Box<[u16]>,
    table: Box<[u32]>,
    /// Over the matrices, to the first element and to the first place in the table.
    starts: Walk,
    places: Walk,
    /// Along M or N, and along K.
    strides: (usize, usize),
    marks_start: usize,
    words: usize,
}

/// A row of the left operand, or a column of the right.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
struct Line {
    start: usize,
    place: usize,
}

#[cube]
impl Side {
    fn line(&self, matrix: usize, mn: usize) -> Line {
        Line {
            start: self.starts.offset(matrix) + mn * self.strides.0,
            place: self.places.offset(matrix) + mn,
        }
    }

    fn element(&self, line: Line, k: usize) -> (f32, i32) {
        decompose(u32::cast_from(self.bits[line.start + k * self.strides.1]))
    }

    fn marks(&self, line: Line, word: usize) -> u32 {
        self.table[self.marks_start + line.place * self.words + word]
    }
}

/// In three steps, as the factor need not fit an f32.
#[cube]
fn scaled(value: f32, exponent: i32) -> f32 {
    let third = exponent / 3;
    value * power_of_two(third) * power_of_two(third) * power_of_two(exponent - 2 * third)
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn unscale_sums<S: Numeric, O: Numeric, N: Size>(
    sums: &[Vector<f32, N>],
    lhs: &Side,
    rhs: &Side,
    out: &mut Output<S, O, N>,
    rows: usize,
    m: usize,
    cols: usize,
    pitch: usize,
    #[define(S, O)] _storage: [ElemType; 2],
) {
    let width = N::value();
    let (row, col) = (ABSOLUTE_POS / (cols / width), ABSOLUTE_POS % (cols / width) * width);
    if row >= rows {
        terminate!();
    }
    let (left, mut values) = (lhs.line(row / m, row % m), sums[(row * pitch + col) / width]);
    #[unroll]
    for i in 0..width {
        let lines = (left, rhs.line(row / m, col + i));
        values.insert(i, finished(values.extract(i), lhs, rhs, lines));
    }
    out.store(values, row / m, row, col);
}

#[cube]
fn finished(packed_sum: f32, lhs: &Side, rhs: &Side, lines: (Line, Line)) -> f32 {
    let (left, right) = lines;
    let tops = lhs.table[left.place * 2] + rhs.table[right.place * 2];
    let mut sum = scaled(packed_sum, tops as i32 - 2 * TOP);

    let span = lhs.words.div_ceil(32);
    let mut summary = lhs.table[left.place * 2 + 1] | rhs.table[right.place * 2 + 1];
    while summary != 0 {
        let first = (summary.find_first_set() - 1) as usize * span;
        for word in first..min(first + span, lhs.words) {
            let mut marks = lhs.marks(left, word) | rhs.marks(right, word);
            while marks != 0 {
                let k = word * 32 + (marks.find_first_set() - 1) as usize;
                let (a, b) = (lhs.element(left, k), rhs.element(right, k));
                sum += scaled(a.0 * b.0, a.1 + b.1 - 268);
                marks &= marks - 1;
            }
        }
        summary &= summary - 1;
    }
    sum
}

pub(super) fn launch(
    client: &Client,
    gemm: &Gemm,
    packed: &[Packed; 2],
    sums: &View,
    out: &Destination,
) {
    let rank = gemm.batch_rank();
    let side = |operand: &Operand, Packed { table, places, marks, .. }: &Packed| {
        SideLaunch::new(
            operand.0.buffer(),
            table.buffer(),
            walk(operand.batch_dims()),
            walk((0..rank).map(|dim| (places.shape[dim], places.strides[dim]))),
            (operand.0.strides[rank], operand.0.strides[rank + 1]),
            marks.start,
            marks.words,
        )
    };
    let views = [&gemm.lhs.0, &gemm.rhs.0, &packed[0].table, &packed[1].table, sums];
    let widths = [&out.view, sums].map(|view| grid::row_vector_width(client, &[view]));
    let width = widths[0].min(widths[1]);
    let ((cubes, units), address_type) =
        (grid::units(client, out.view.len() / width), out.address_type(views));
    // SAFETY: the kernel guards its row, and only elements that exist are marked.
    unsafe {
        unscale_sums::launch_unchecked(
            client,
            cubes,
            units,
            address_type,
            width,
            sums.buffer(),
            side(&gemm.lhs, &packed[0]),
            side(&gemm.rhs, &packed[1]),
            out.argument(client, address_type, width),
            out.view.height(),
            gemm.m(),
            gemm.n(),
            sums.strides[sums.rank() - 2],
            [Dtype::Bf16.storage(client), out.view.dtype.storage(client)],
        );
    }
}
