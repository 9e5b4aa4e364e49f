//! The kernel that computes a matrix, scales it and casts it, for products that sum along either of
//! its dimensions. Where a scale covers a block, that is one pass.

use cubecl::prelude::*;

use super::format::{encode, larger_magnitudes};
use super::{BLOCK, Fp8};
use crate::dtype::{narrow, widen};
use crate::expression::{Source, split};
use crate::ptx::await_previous_kernel;

/// A unit holds a square of this side, so it transposes in its registers.
pub(super) const SIDE: usize = 8;
/// Units along each side of a cube's block.
const ACROSS: usize = BLOCK / SIDE;
pub(super) const UNITS: usize = ACROSS * ACROSS;
/// Words in a row of a square. Each holds two halves, which leaves registers for more cubes.
const WORDS: usize = SIDE / 2;
/// Between two units' maxima of one line. It is odd, so that they meet different banks.
const PITCH: usize = BLOCK + 1;

/// What one cube does with a block: it computes node `root`, and fills these outputs with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Task {
    pub(super) root: u8,
    /// The one whose K runs along the matrix's rows, and the one whose K runs down its columns.
    pub(super) outputs: [Option<usize>; 2],
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Blueprint {
    /// Neighbouring cubes take the tasks of one block, so only the first loads it from memory.
    pub(super) tasks: Vec<Task>,
    /// Whether it finds the scales, and whether it casts.
    pub(super) measures: bool,
    pub(super) casts: bool,
}

#[derive(CubeLaunch, CubeType)]
pub(super) struct Matrix {
    source: Source,
    /// Of the axes that count rows, innermost first and without the outermost.
    sizes: Sequence<usize>,
    rows: usize,
    cols: usize,
    #[cube(comptime)]
    lanes: usize,
    #[cube(comptime)]
    is_ragged: bool,
}

/// One operand of a product. Its lines run along K.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Codes {
    squares: Box<[Vector<u32, Const<2>>]>,
    scales: Box<[Atomic<u32>]>,
    pitch: usize,
    /// Between the scales of two lines or blocks of lines, and between those of two blocks of K.
    strides: (usize, usize),
    lines: usize,
    depth: usize,
    #[cube(comptime)]
    format: Fp8,
    /// Otherwise all the lines of a block share a scale.
    #[cube(comptime)]
    per_line: bool,
}

/// A unit's elements, rounded to the half type.
#[derive(CubeType)]
struct Square {
    words: Array<u32>,
    /// Of its cube's block in the matrix, and of itself in the block.
    block: (usize, usize),
    corner: (usize, usize),
}

#[derive(CubeType)]
struct Exchange {
    /// For each direction, each unit's largest magnitude in each of its lines.
    maxima: Shared<[u32]>,
    largest: Shared<[Atomic<u32>]>,
    /// For each direction, the reciprocal of each line's scale.
    factors: Shared<[f32]>,
}

#[cube]
fn halves<S: Numeric>(word: u32) -> Vector<f32, Const<2>> {
    widen::<S, Const<2>>(Vector::<S, Const<2>>::reinterpret(word))
}

#[cube]
impl Matrix {
    /// This unit's square of node `root`, with zeros outside the matrix.
    fn square<S: Numeric>(&self, block: (usize, usize), #[comptime] root: u8) -> Square {
        // A plane takes 4 x 8 squares, so it writes whole sectors in both directions.
        let unit = UNIT_POS_X as usize;
        let corner = ((unit / 64 * 4 + unit / 8 % 4) * SIDE, (unit / 32 % 2 * 8 + unit % 8) * SIDE);
        let mut words = Array::<u32>::new(comptime![SIDE * WORDS]);
        #[unroll]
        for down in 0..SIDE {
            let row = block.0 + corner.0 + down;
            let mut values = Array::<f32>::new(SIDE);
            #[unroll]
            for index in 0..comptime![SIDE / self.lanes] {
                let first = comptime![index * self.lanes];
                let col = block.1 + corner.1 + first;
                let nearest = min(col, self.cols - 1) / self.lanes;
                let mut at = Sequence::<usize>::new();
                at.push(nearest);
                split(min(row, self.rows - 1), &self.sizes, &mut at);
                let last = self.cols - 1 - nearest * self.lanes;
                let lanes = self.source.lanes_up_to::<f32>(&at, last, root);
                #[unroll]
                for i in 0..self.lanes {
                    let is_padding = self.is_ragged && col + i >= self.cols;
                    values[first + i] = select(is_padding, 0.0f32, lanes[i]);
                }
            }
            let is_inside = row < self.rows && block.1 + corner.1 < self.cols;
            #[unroll]
            for i in 0..WORDS {
                let mut pair = Vector::<f32, Const<2>>::new(values[2 * i]);
                pair.insert(1usize, values[2 * i + 1]);
                let word = u32::reinterpret(narrow::<S, Const<2>>(pair));
                words[down * WORDS + i] = select(is_inside, word, 0u32);
            }
        }
        Square { words, block, corner }
    }
}

#[cube]
fn turned(place: (usize, usize), #[comptime] direction: usize) -> (usize, usize) {
    if comptime![direction == 0] { (place.0, place.1) } else { (place.1, place.0) }
}

#[cube]
impl Square {
    /// Posts the largest magnitude of each of its lines in `direction`, or of all of them.
    fn measure<S: Numeric>(
        &self,
        exchange: &mut Exchange,
        #[comptime] direction: usize,
        #[comptime] per_line: bool,
    ) {
        let (line, k) = turned(self.corner, direction);
        let first = (direction * ACROSS + k / SIDE) * PITCH + line;
        let is_by_rows = comptime![direction == 0 || !per_line];
        let (count, len) = comptime![if is_by_rows { (SIDE, WORDS) } else { (WORDS, SIDE) }];
        let mut all = 0u32;
        #[unroll]
        for index in 0..count {
            let mut word = 0u32;
            #[unroll]
            for i in 0..len {
                let at = comptime![if is_by_rows { index * WORDS + i } else { i * WORDS + index }];
                word = larger_magnitudes::<S>(word, self.words[at]);
            }
            let (low, high) = (word & 0x7fff, (word >> 16) & 0x7fff);
            if comptime![!per_line] {
                all = max(all, max(low, high));
            } else if is_by_rows {
                exchange.maxima[first + index] = max(low, high);
            } else {
                exchange.maxima[first + 2 * index] = low;
                exchange.maxima[first + 2 * index + 1] = high;
            }
        }
        if comptime![!per_line] {
            all = plane_max(all);
            if plane_elect() {
                exchange.largest[0].fetch_max(all);
            }
        }
    }
}

#[cube]
impl Codes {
    /// Finds or loads the scale of one line of the block at `origin`. Magnitudes and scales are compared
    /// by their bits, which puts infinity and NaN on top.
    fn scale<S: Numeric>(
        &mut self,
        exchange: &mut Exchange,
        origin: (usize, usize),
        #[comptime] direction: usize,
        #[comptime] blueprint: Blueprint,
    ) {
        let own = UNIT_POS_X as usize % BLOCK;
        let line = origin.0 + own;
        if UNIT_POS_X as usize / BLOCK == direction && line < self.lines {
            let owner = if self.per_line { line } else { origin.0 / BLOCK };
            let at = owner * self.strides.0 + origin.1 / BLOCK * self.strides.1;
            let mut bits = exchange.largest[0].load();
            if comptime![!blueprint.measures] {
                bits = self.scales[at].load();
            } else {
                if self.per_line {
                    bits = 0u32;
                    #[unroll]
                    for part in 0..ACROSS {
                        bits =
                            max(bits, exchange.maxima[(direction * ACROSS + part) * PITCH + own]);
                    }
                }
                // A scale must have a reciprocal.
                let least = comptime![2f32.powi(-100).to_bits()].runtime();
                let largest = max(u32::reinterpret(halves::<S>(bits).extract(0usize)), least);
                let scale = f32::reinterpret(largest) / comptime![self.format.largest()];
                bits = u32::reinterpret(scale) & 0x7fff_ffff;
                if self.per_line || own == 0 {
                    if comptime![blueprint.casts] {
                        self.scales[at].store(bits);
                    } else {
                        self.scales[at].fetch_max(bits);
                    }
                }
            }
            exchange.factors[UNIT_POS_X as usize] = 1.0f32 / f32::reinterpret(bits);
        }
    }

    fn store<S: Numeric>(
        &mut self,
        square: &Square,
        exchange: &Exchange,
        #[comptime] direction: usize,
    ) {
        let (origin, corner) = (turned(square.block, direction), turned(square.corner, direction));
        let (line, k) = (origin.0 + corner.0, origin.1 + corner.1);
        #[unroll]
        for index in 0..SIDE {
            if line + index < self.lines && k < self.depth {
                let factor = exchange.factors[direction * BLOCK + corner.0 + index];
                let mut values = Array::<f32>::new(SIDE);
                #[unroll]
                for i in 0..SIDE {
                    let at = comptime![[index * SIDE + i, i * SIDE + index][direction]];
                    let pair = halves::<S>(square.words[comptime![at / 2]]);
                    values[i] = pair.extract(comptime![at % 2]) * factor;
                }
                let mut codes = Vector::<u32, Const<2>>::new(encode(&values, 0usize, self.format));
                codes.insert(1usize, encode(&values, 4usize, self.format));
                self.squares[(line + index) * self.pitch + k / SIDE] = codes;
            }
        }
    }
}

#[cube]
fn run<S: Numeric>(
    square: &Square,
    outputs: &mut Sequence<Codes>,
    exchange: &mut Exchange,
    #[comptime] task: Task,
    #[comptime] blueprint: Blueprint,
) {
    #[unroll]
    for direction in 0..2usize {
        if comptime![blueprint.measures && task.outputs[direction].is_some()] {
            let codes = &outputs[comptime![task.outputs[direction].unwrap()]];
            square.measure::<S>(exchange, direction, codes.per_line);
        }
    }
    sync_cube();
    #[unroll]
    for direction in 0..2usize {
        if comptime![task.outputs[direction].is_some()] {
            let codes = outputs.index_mut(comptime![task.outputs[direction].unwrap()]);
            let origin = turned(square.block, direction);
            codes.scale::<S>(exchange, origin, direction, comptime![blueprint.clone()]);
        }
    }
    sync_cube();
    #[unroll]
    for direction in 0..2usize {
        if comptime![blueprint.casts && task.outputs[direction].is_some()] {
            let codes = outputs.index_mut(comptime![task.outputs[direction].unwrap()]);
            codes.store::<S>(square, &*exchange, direction);
        }
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
pub(super) fn quantize<S: Numeric>(
    matrix: &Matrix,
    outputs: &mut Sequence<Codes>,
    #[comptime] blueprint: Blueprint,
    #[define(S)] _storage: ElemType,
) {
    let mut exchange = Exchange {
        maxima: Shared::new_slice(comptime![2 * ACROSS * PITCH]),
        largest: Shared::new_slice(1usize),
        factors: Shared::new_slice(comptime![2 * BLOCK]),
    };
    if UNIT_POS_X == 0 {
        exchange.largest[0].store(0u32);
    }
    sync_cube();
    let (tasks, across) = (comptime![blueprint.tasks.len()], matrix.cols.div_ceil(BLOCK));
    let block = (CUBE_POS / tasks / across * BLOCK, CUBE_POS / tasks % across * BLOCK);
    await_previous_kernel();
    #[unroll]
    for index in 0..tasks {
        if CUBE_POS % tasks == index && block.0 < matrix.rows {
            let task = comptime![blueprint.tasks[index]];
            let square = matrix.square::<S>(block, comptime![task.root]);
            run::<S>(&square, outputs, &mut exchange, task, comptime![blueprint.clone()]);
        }
    }
}
