//! Takes an operand from global memory to fragments, one step of K at a time.

use cubecl::cmma::{self, Matrix, MatrixIdent, MatrixLayout};
use cubecl::prelude::*;

use super::tiling::Tiling;
use crate::gemm::problem::Operand;
use crate::gemm::schedule::{Schedule, Tile, Work};
use crate::gemm::tree::UNIT;
use crate::gemm::unfolded::Unfolding;
use crate::gemm::{Gemm, Major};
use crate::grid;
use crate::walk::{Walk, walk};

/// Elements between the lines of a staged operand, which spread them over the memory banks.
pub(super) const PADDING: u32 = 8;

/// An operand, read in vectors along its major dimension.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Lines<S: Numeric, N: Size> {
    vectors: Box<[Vector<S, N>]>,
    matrices: Walk,
    line_stride: usize,
    vector_stride: usize,
    /// M or N.
    extent: u32,
    unfolding: ComptimeOption<Unfolding>,
    #[cube(comptime)]
    pub(super) major: Major,
    /// Whether a step must look its matrix up, as several are summed.
    #[cube(comptime)]
    is_folded: bool,
    /// Whether every step is whole, so that nothing must be read as 0.
    #[cube(comptime)]
    is_whole: bool,
}

/// Where one step of a tile lies in an operand.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub(super) struct Step {
    matrix: u32,
    /// The vector at which the matrix starts.
    start: usize,
    line: u32,
    element: u32,
    lines: u32,
    line_len: u32,
}

#[cube]
impl<S: Numeric, N: Size> Lines<S, N> {
    /// `step` of the tile that begins at `mn`.
    pub(super) fn step(&self, mn: u32, step: u32, work: &Work, schedule: &Schedule) -> Step {
        let (matrix, step) = if comptime![self.is_folded] {
            schedule.locate(work, step)
        } else {
            (work.batch, step)
        };
        let k = work.depth.start + step * UNIT;
        let (line, element, lines, line_len) = if comptime![self.major == Major::K] {
            (mn, k, self.extent, work.depth.end)
        } else {
            (k, mn, work.depth.end, self.extent)
        };
        Step {
            matrix,
            start: self.matrices.offset(matrix as usize),
            line,
            element,
            lines,
            line_len,
        }
    }

    /// Whether the step has a vector that starts at `element` of its `line`, and which that is.
    fn find(&self, step: Step, line: u32, element: u32) -> (bool, usize) {
        let mut line = step.line + line;
        let mut element = step.element + element;
        let exists = self.is_whole || (line < step.lines && element < step.line_len);
        // What lies past M or N reaches only sums that are not stored, so the nearest will do.
        if comptime![self.is_whole && self.major == Major::K] {
            line = min(line, step.lines - 1);
        } else if self.is_whole {
            element = min(element, step.line_len - 1);
        }
        #[comptime]
        match &self.unfolding {
            ComptimeOption::Some(unfolding) => {
                let at = if comptime![self.major == Major::K] {
                    (line, element)
                } else {
                    (element, line)
                };
                let (offset, channels) = unfolding.find(step.matrix, at.0, at.1);
                (exists && channels > 0, offset)
            }
            ComptimeOption::None => {
                // Only single elements can lie apart.
                let width = N::value();
                let along = if comptime![width > 1] {
                    element as usize / width
                } else {
                    element as usize * self.vector_stride
                };
                (exists, step.start + line as usize * self.line_stride + along)
            }
        }
    }
}

/// The sizes of one step of an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Staging {
    lines: u32,
    /// Vectors of a line, without and with its padding.
    per_line: u32,
    pitch: u32,
    width: u32,
    units: u32,
    major: Major,
}

impl Staging {
    fn new(extent: u32, major: Major, width: usize, units: u32) -> Self {
        let (lines, width) = (if major == Major::K { extent } else { UNIT }, width as u32);
        let per_line = extent * UNIT / lines / width;
        Self { lines, per_line, pitch: per_line + PADDING / width, width, units, major }
    }

    fn len(self) -> u32 {
        self.lines * self.per_line
    }

    /// Vectors that each unit copies.
    fn rounds(self) -> u32 {
        self.len().div_ceil(self.units)
    }

    /// Short vectors would take too many registers and instructions to hold.
    fn is_held(self) -> bool {
        self.width > 2
    }
}

/// The stages of an operand in shared memory, in the operand's own layout.
#[derive(CubeType)]
pub(super) struct Stages<S: Numeric, N: Size> {
    vectors: Shared<[Vector<S, N>]>,
    /// This unit's part of the next step, which arrives while the plane multiplies. As halves, the
    /// compiler would take each word apart, and so wait for it.
    held: Array<u32>,
    #[cube(comptime)]
    staging: Staging,
}

#[cube]
impl<S: Numeric, N: Size> Stages<S, N> {
    pub(super) fn new(
        #[comptime] extent: u32,
        #[comptime] major: Major,
        #[comptime] tiling: Tiling,
    ) -> Stages<S, N> {
        let width = N::value();
        let staging = comptime![Staging::new(extent, major, width, tiling.units())];
        let len = comptime![(tiling.stages * staging.lines * staging.pitch) as usize];
        let held = comptime![if staging.is_held() {
            (staging.rounds() * staging.width / 2) as usize
        } else {
            1
        }];
        Stages::<S, N> {
            vectors: Shared::new_aligned_slice(len, 32usize),
            held: Array::new(held),
            staging,
        }
    }

    /// Starts to load `step`.
    pub(super) fn fetch(&mut self, from: &Lines<S, N>, step: Step) {
        let staging = comptime![self.staging];
        if comptime![staging.is_held()] {
            let count = comptime![staging.width as usize / 2];
            let size!(W) = count;
            #[unroll]
            for round in 0..comptime![staging.rounds()] {
                let (line, vector) = self.place(round);
                let (exists, at) = from.find(step, line, vector * staging.width);
                let mut words = Vector::<u32, W>::new(0u32);
                if exists {
                    words = Vector::<u32, W>::reinterpret(from.vectors[at]);
                }
                #[unroll]
                for i in 0..count {
                    self.held[comptime![round as usize * count + i]] = words.extract(i);
                }
            }
        }
    }

    /// Puts the step that was last fetched in `stage`, with zeros past the operand's end.
    pub(super) fn fill(&mut self, stage: u32, from: &Lines<S, N>, step: Step) {
        let staging = comptime![self.staging];
        #[unroll(staging.is_held())]
        for round in 0..comptime![staging.rounds()] {
            let (line, vector) = self.place(round);
            let target = self.target(stage, round);
            if line < staging.lines {
                if comptime![staging.is_held()] {
                    let count = comptime![staging.width as usize / 2];
                    let size!(W) = count;
                    let mut words = Vector::<u32, W>::empty();
                    #[unroll]
                    for i in 0..count {
                        words.insert(i, self.held[round as usize * count + i]);
                    }
                    self.vectors[target] = Vector::<S, N>::reinterpret(words);
                } else {
                    let (exists, at) = from.find(step, line, vector * staging.width);
                    let mut value = Vector::<S, N>::new(S::from_int(0));
                    if exists {
                        value = from.vectors[at];
                    }
                    self.vectors[target] = value;
                }
            }
        }
    }

    /// Where this unit's vector of `round` lies in `stage`.
    fn target(&self, stage: u32, round: u32) -> usize {
        let staging = comptime![self.staging];
        if comptime![staging.units.is_multiple_of(staging.per_line)] {
            let (line, vector) = self.place(0u32);
            let skipped = round * comptime![staging.units / staging.per_line * staging.pitch];
            small((stage * staging.lines + line) * staging.pitch + vector) + skipped as usize
        } else {
            let (line, vector) = self.place(round);
            ((stage * staging.lines + line) * staging.pitch + vector) as usize
        }
    }

    /// The line and the vector that this unit copies in `round`.
    fn place(&self, round: u32) -> (u32, u32) {
        let staging = comptime![self.staging];
        let mut unit = UNIT_POS % staging.units;
        // Eight units store two such lines at a time, which share no bank if they are four apart.
        if comptime![staging.per_line == 4 && staging.units.is_multiple_of(32)] {
            unit = (unit & !28u32) | ((unit & 4) << 2) | ((unit & 24) >> 1);
        }
        // Written so, the compiler sees that a unit keeps its column.
        if comptime![staging.units.is_multiple_of(staging.per_line)] {
            (
                round * comptime![staging.units / staging.per_line] + unit / staging.per_line,
                unit % staging.per_line,
            )
        } else {
            let index = round * staging.units + unit;
            (index / staging.per_line, index % staging.per_line)
        }
    }

    /// The one at `place`, along M or N and along K, for the plane whose part starts at `first`.
    pub(super) fn fragment(
        &self,
        stage: u32,
        first: u32,
        #[comptime] place: (u32, u32),
        #[comptime] role: MatrixIdent,
        #[comptime] size: Tile,
    ) -> Matrix<S> {
        let staging = comptime![self.staging];
        let own = if comptime![staging.major == Major::K] {
            first * staging.pitch
        } else {
            first / staging.width
        };
        let (line, element) =
            comptime![if staging.major == Major::K { place } else { (place.1, place.0) }];
        let start = small(stage * comptime![staging.lines * staging.pitch] + own)
            + comptime![(line * staging.pitch + element / staging.width) as usize];
        let row_major = comptime![(staging.major == Major::K) == (role == MatrixIdent::A)];
        let layout =
            comptime![if row_major { MatrixLayout::RowMajor } else { MatrixLayout::ColMajor }];
        // SAFETY: the load below initialises it.
        let mut fragment = unsafe {
            Matrix::<S>::uninitialized(
                role,
                comptime![size.rows as usize],
                comptime![size.cols as usize],
                comptime![size.depth as usize],
                layout,
            )
        };
        let pitch = comptime![staging.pitch * staging.width];
        cmma::load(&mut fragment, &self.vectors[start..], pitch);
        fragment
    }
}

/// An index into shared memory. Shown that it cannot wrap, the compiler folds what is added to it into
/// the instruction.
#[cube]
fn small(index: u32) -> usize {
    (index & 0xffff) as usize
}

/// The elements of the left operand that are read at a time, and those of the right.
pub(super) fn vector_widths(client: &Client, gemm: &Gemm) -> [usize; 2] {
    let of = |operand: &Operand| grid::row_vector_width(client, &[&operand.lines()]);
    let windows = gemm.unfolded.as_ref().map(|unfolded| unfolded.vector_width(client));
    [windows.unwrap_or_else(|| of(&gemm.lhs)), of(&gemm.rhs)]
}

/// The left operand if `side` is 0, or else the right one.
pub(super) fn lines_argument<S: Numeric, N: Size>(
    gemm: &Gemm,
    side: usize,
    width: usize,
) -> LinesLaunch<S, N> {
    let (operand, extent) = [(&gemm.lhs, gemm.m()), (&gemm.rhs, gemm.n())][side];
    let (extent, major, is_folded) = (extent as u32, gemm.majors()[side], gemm.summed_rank > 0);
    if let Some(unfolded) = gemm.unfolded.as_ref().filter(|_| side == 0) {
        let (vectors, unfolding) =
            (unfolded.windows.images.buffer(), Some(unfolded.argument(width)));
        let matrices = walk([].into_iter());
        return LinesLaunch::new(
            vectors,
            matrices,
            0,
            0,
            extent,
            unfolding.into(),
            major,
            is_folded,
            false,
        );
    }
    let lines = operand.lines();
    let last = lines.rank() - 1;
    let matrices = walk(operand.batch_dims().map(|(size, stride)| (size, stride / width)));
    let (line_stride, vector_stride) = (lines.strides[last - 1] / width, lines.strides[last]);
    let vectors = lines.buffer();
    LinesLaunch::new(
        vectors,
        matrices,
        line_stride,
        vector_stride,
        extent,
        None.into(),
        major,
        is_folded,
        gemm.depth().is_multiple_of(UNIT as usize) && gemm.groups.is_none(),
    )
}
