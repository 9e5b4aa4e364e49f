//! The portable tensor-core GEMM. Its fragment and plane sizes come from the device.

use cubecl::cmma::{self, Matrix, MatrixIdent, MatrixLayout};
use cubecl::ir::features::MmaConfig;
use cubecl::prelude::*;

use super::kernel::Job;
use super::output::{Output, output_argument};
use super::partial_sums::{Footprint, InRegisters, PartialSums, Quad, Sums, SumsExpand};
use super::problem::Operand;
use super::schedule::{Capacity, Schedule, Tile, Work};
use super::tree::{Span, UNIT};
use super::unfolded::Unfolding;
use super::{Gemm, Major, Unfolded};
use crate::error::applies_if;
use crate::walk::{Walk, walk};
use crate::{Dtype, Error, grid};

/// Elements between the lines of a staged operand, which spread them over the memory banks.
const PADDING: u32 = 8;
/// Fragments along N that one plane holds.
const ACROSS: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Tiling {
    fragment: Tile,
    plane_size: u32,
    /// Planes along each of M and N.
    planes: (u32, u32),
    /// Fragments along M that one plane holds.
    down: u32,
}

/// The largest fragment of the device's matrix units that our portable kernels can use.
pub(crate) fn fragment_size(client: &Client, dtype: Dtype) -> Option<Tile> {
    let (device, dtype) = (client.properties(), dtype.native());
    let usable = |mma: &&MmaConfig| {
        (mma.a_type, mma.b_type, mma.cd_type) == (dtype, dtype, Dtype::F32.native())
            && UNIT.is_multiple_of(mma.k)
            && (mma.m * mma.n).is_multiple_of(device.hardware.plane_size_max)
            && mma.m.max(mma.n) <= 16
    };
    let largest =
        device.features.matmul.cmma.iter().filter(usable).max_by_key(|mma| mma.m * mma.n * mma.k);
    largest.map(|mma| Tile { rows: mma.m, cols: mma.n, depth: mma.k })
}

impl Tiling {
    fn new(client: &Client, gemm: &Gemm) -> Result<Self, Error> {
        applies_if(gemm.scales.is_none(), "no FP8 form")?;
        let plane_size = client.properties().hardware.plane_size_max;
        let fragment = fragment_size(client, gemm.dtype())
            .ok_or(Error::DoesNotApply("no tile size for this dtype"))?;
        // A tree keeps two more copies of the sums, so its planes hold fewer.
        let down = if gemm.tree.is_some() || fragment.rows < 16 { 2 } else { 4 };
        Ok(Self { fragment, plane_size, planes: (2, if fragment.cols < 16 { 2 } else { 4 }), down })
    }

    fn tile(self) -> Tile {
        let rows = self.planes.0 * self.down * self.fragment.rows;
        Tile { rows, cols: self.planes.1 * ACROSS * self.fragment.cols, depth: UNIT }
    }

    fn units(self) -> u32 {
        self.planes.0 * self.planes.1 * self.plane_size
    }

    fn fragment_len(self) -> u32 {
        self.fragment.rows * self.fragment.cols
    }

    /// Sums of one fragment that each unit stores.
    fn share(self) -> u32 {
        self.fragment_len() / self.plane_size
    }

    fn footprint(self) -> Footprint {
        let per_unit = (self.down * ACROSS * self.share()) as usize;
        Footprint { per_unit, units: self.units() as usize }
    }
}

/// An operand, read in vectors along its major dimension.
#[derive(CubeLaunch, CubeType)]
struct Lines<S: Numeric, N: Size> {
    vectors: Box<[Vector<S, N>]>,
    matrices: Walk,
    line_stride: usize,
    vector_stride: usize,
    unfolding: ComptimeOption<Unfolding>,
    #[cube(comptime)]
    major: Major,
}

#[cube]
impl<S: Numeric, N: Size> Lines<S, N> {
    /// The vector that starts at `element` of `line`. `matrix` is its index, and where it starts.
    fn read(&self, matrix: (u32, usize), line: u32, element: u32) -> Vector<S, N> {
        let mut value = Vector::<S, N>::new(S::from_int(0));
        #[comptime]
        match &self.unfolding {
            ComptimeOption::Some(unfolding) => {
                let at = if comptime![self.major == Major::K] {
                    (line, element)
                } else {
                    (element, line)
                };
                let (offset, channels) = unfolding.find(matrix.0, at.0, at.1);
                if channels > 0 {
                    value = self.vectors[offset];
                }
            }
            ComptimeOption::None => {
                let along = element as usize / value.vector_size() * self.vector_stride;
                value = self.vectors[matrix.1 + line as usize * self.line_stride + along];
            }
        }
        value
    }
}

/// One step of an operand in shared memory, in the operand's own layout.
#[derive(CubeType)]
struct Stage<S: Numeric, N: Size> {
    vectors: Shared<[Vector<S, N>]>,
    #[cube(comptime)]
    lines: u32,
    #[cube(comptime)]
    line_len: u32,
    #[cube(comptime)]
    width: u32,
    #[cube(comptime)]
    major: Major,
}

#[cube]
impl<S: Numeric, N: Size> Stage<S, N> {
    fn new(#[comptime] extent: u32, #[comptime] major: Major) -> Stage<S, N> {
        let lines = comptime![if major == Major::K { extent } else { UNIT }];
        let line_len = comptime![extent * UNIT / lines];
        let size = N::value();
        let width = comptime![size as u32];
        let len = comptime![(lines * (line_len + PADDING) / width) as usize];
        Stage::<S, N> {
            vectors: Shared::new_aligned_slice(len, 32usize),
            lines,
            line_len,
            width,
            major,
        }
    }

    /// Copies the step at (`mn`, `k`) in, with zeros past the operand's `extent` and `depth`.
    fn fill(
        &mut self,
        from: &Lines<S, N>,
        matrix: u32,
        at: (u32, u32),
        bounds: (u32, u32),
        #[comptime] units: u32,
    ) {
        let width = comptime![self.width];
        let per_line = comptime![self.line_len / width];
        let (first_line, first, lines, line_len) = if comptime![self.major == Major::K] {
            (at.0, at.1, bounds.0, bounds.1)
        } else {
            (at.1, at.0, bounds.1, bounds.0)
        };
        let matrix = (matrix, from.matrices.offset(matrix as usize));
        let count = comptime![self.lines * per_line];
        #[unroll(width > 2)]
        for round in 0..comptime![count.div_ceil(units)] {
            let index = round * units + UNIT_POS;
            let (line, vector) = (index / per_line, index % per_line);
            if index < count {
                let mut value = Vector::<S, N>::new(S::from_int(0));
                if first_line + line < lines && first + vector * width < line_len {
                    value = from.read(matrix, first_line + line, first + vector * width);
                }
                self.vectors[(line * comptime![per_line + PADDING / width] + vector) as usize] =
                    value;
            }
        }
    }

    fn fragment(
        &self,
        mn: u32,
        k: u32,
        #[comptime] role: MatrixIdent,
        #[comptime] size: Tile,
    ) -> Matrix<S> {
        let pitch = comptime![self.line_len + PADDING];
        let start = if comptime![self.major == Major::K] { mn * pitch + k } else { k * pitch + mn };
        let row_major = comptime![(self.major == Major::K) == (role == MatrixIdent::A)];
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
        cmma::load(&mut fragment, &self.vectors[(start / comptime![self.width]) as usize..], pitch);
        fragment
    }
}

/// A cube's shared memory, and this plane's place in the tile.
#[derive(CubeType)]
struct Workspace<S: Numeric, L: Size, R: Size> {
    lhs: Stage<S, L>,
    rhs: Stage<S, R>,
    /// One fragment per plane: the way from a fragment's opaque layout to known positions.
    exchange: Shared<[f32]>,
    row: u32,
    col: u32,
    #[cube(comptime)]
    tiling: Tiling,
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn cmma_gemm<S: Numeric, O: Numeric, L: Size, R: Size>(
    lhs: &Lines<S, L>,
    rhs: &Lines<S, R>,
    out: &mut Output<S, O>,
    scratch: &mut [Quad],
    schedule: &Schedule,
    #[comptime] tiling: Tiling,
    #[define(S, O)] _storage: [ElemType; 2],
) {
    let exchanged = comptime![(tiling.share() * tiling.units()) as usize];
    let mut space = Workspace::<S, L, R> {
        lhs: Stage::<S, L>::new(comptime![tiling.tile().rows], comptime![lhs.major]),
        rhs: Stage::<S, R>::new(comptime![tiling.tile().cols], comptime![rhs.major]),
        exchange: Shared::new_aligned_slice(exchanged, 32usize),
        row: UNIT_POS_Y / comptime![tiling.planes.1]
            * comptime![tiling.down * tiling.fragment.rows],
        col: UNIT_POS_Y % comptime![tiling.planes.1] * comptime![ACROSS * tiling.fragment.cols],
        tiling,
    };

    for item in range_stepped(CUBE_POS_X, schedule.items, CUBE_COUNT_X) {
        let work = schedule.work(item);
        if comptime![schedule.nodes.is_some()] {
            let mut partial = PartialSums::new(
                UNIT_POS,
                comptime![tiling.footprint()],
                comptime![schedule.nodes.unwrap()],
            );
            let mut left = InRegisters::zeroed(comptime![tiling.footprint().per_unit]);
            for index in 0..2 * schedule.pairs() {
                let leaf = schedule.leaf(&work, index);
                let sums = space.multiply(lhs, rhs, leaf, &work, schedule);
                partial.absorb_leaf(&mut left, &sums, leaf, index, schedule.leaf_levels, scratch);
            }
            space.store(&partial.latest, out, &work, schedule);
        } else {
            let sums = space.multiply(lhs, rhs, work.steps, &work, schedule);
            space.store(&sums, out, &work, schedule);
        }
    }
}

#[cube]
impl<S: Numeric, L: Size, R: Size> Workspace<S, L, R> {
    fn multiply(
        &mut self,
        lhs: &Lines<S, L>,
        rhs: &Lines<S, R>,
        steps: Span,
        work: &Work,
        schedule: &Schedule,
    ) -> InRegisters {
        let tiling = comptime![self.tiling];
        let size = comptime![tiling.fragment];
        let mut sums = Sequence::<Matrix<f32>>::new();
        #[unroll]
        for _ in 0..comptime![tiling.down * ACROSS] {
            sums.push(Matrix::<f32>::from_value(
                MatrixIdent::Accumulator,
                comptime![size.rows as usize],
                comptime![size.cols as usize],
                comptime![size.depth as usize],
                MatrixLayout::Undefined,
                0.0f32,
            ));
        }

        for step in steps.start..steps.end {
            let (matrix, step) = schedule.locate(work, step);
            self.lhs.fill(
                lhs,
                matrix,
                (work.row, step * UNIT),
                (schedule.m, schedule.k),
                comptime![tiling.units()],
            );
            self.rhs.fill(
                rhs,
                matrix,
                (work.col, step * UNIT),
                (schedule.n, schedule.k),
                comptime![tiling.units()],
            );
            sync_cube();
            #[unroll]
            for slice in 0..comptime![UNIT / size.depth] {
                self.multiply_slice(&sums, slice * size.depth);
            }
            sync_cube();
        }
        self.spread(&sums)
    }

    fn multiply_slice(&self, sums: &Sequence<Matrix<f32>>, k: u32) {
        let size = comptime![self.tiling.fragment];
        let mut right = Sequence::<Matrix<S>>::new();
        #[unroll]
        for j in 0..ACROSS {
            right.push(self.rhs.fragment(self.col + j * size.cols, k, MatrixIdent::B, size));
        }
        #[unroll]
        for i in 0..comptime![self.tiling.down] {
            let left = self.lhs.fragment(self.row + i * size.rows, k, MatrixIdent::A, size);
            #[unroll]
            for j in 0..ACROSS {
                let sum = &sums[comptime![(i * ACROSS + j) as usize]];
                cmma::execute(&left, &right[comptime![j as usize]], sum, sum);
            }
        }
    }

    /// Deals each fragment's sums, in row-major order, to the units of the plane.
    fn spread(&mut self, fragments: &Sequence<Matrix<f32>>) -> InRegisters {
        let tiling = comptime![self.tiling];
        let mut sums = InRegisters::zeroed(comptime![tiling.footprint().per_unit]);
        let start = (UNIT_POS_Y * comptime![tiling.fragment_len()]) as usize;
        #[unroll]
        for fragment in 0..fragments.len() {
            let cols = comptime![tiling.fragment.cols];
            cmma::store(
                &mut self.exchange[start..],
                &fragments[fragment],
                cols,
                MatrixLayout::RowMajor,
            );
            sync_cube();
            #[unroll]
            for i in 0..comptime![tiling.share() as usize] {
                let at = start + UNIT_POS_X as usize + comptime![i * tiling.plane_size as usize];
                sums.values[comptime![fragment * tiling.share() as usize + i]] = self.exchange[at];
            }
            sync_cube();
        }
        sums
    }

    fn store<O: Numeric>(
        &self,
        sums: &InRegisters,
        out: &mut Output<S, O>,
        work: &Work,
        schedule: &Schedule,
    ) {
        let tiling = comptime![self.tiling];
        let size = comptime![tiling.fragment];
        #[unroll]
        for index in 0..comptime![tiling.footprint().per_unit] {
            let fragment = comptime![index as u32 / tiling.share()];
            let at = UNIT_POS_X + comptime![index as u32 % tiling.share() * tiling.plane_size];
            let row = self.row + comptime![fragment / ACROSS * size.rows] + at / size.cols;
            let col = self.col + comptime![fragment % ACROSS * size.cols] + at % size.cols;
            out.store(sums.get(index), row, col, work, schedule);
        }
    }
}

pub(super) fn capacity(client: &Client, gemm: &Gemm) -> Result<Capacity, Error> {
    Ok(Capacity::new(Tiling::new(client, gemm)?.tile(), 2 * grid::processors(client)))
}

fn lines_argument<S: Numeric, N: Size>(
    client: &Client,
    operand: &Operand,
) -> (usize, LinesLaunch<S, N>) {
    let lines = operand.lines();
    let last = lines.rank() - 1;
    let width = grid::vector_width(client, &[&lines], last);
    let matrices = walk(operand.batch_dims().map(|(size, stride)| (size, stride / width)));
    let (line_stride, vector_stride) = (lines.strides[last - 1] / width, lines.strides[last]);
    let (vectors, major) = (lines.buffer(), operand.major());
    (width, LinesLaunch::new(vectors, matrices, line_stride, vector_stride, None.into(), major))
}

fn windows_argument<S: Numeric, N: Size>(
    client: &Client,
    unfolded: &Unfolded,
) -> (usize, LinesLaunch<S, N>) {
    let (width, vectors) = (unfolded.vector_width(client), unfolded.windows.images.buffer());
    let unfolding = Some(unfolded.argument(width)).into();
    (width, LinesLaunch::new(vectors, walk([].into_iter()), 0, 0, unfolding, unfolded.major))
}

pub(super) fn launch(job: Job) {
    let Job { client, gemm, plan, .. } = job;
    let tiling = Tiling::new(client, gemm).expect("the plan was made for this tiling");
    let (lhs_width, lhs) = match &gemm.unfolded {
        Some(unfolded) => windows_argument(client, unfolded),
        None => lines_argument(client, &gemm.lhs),
    };
    let (rhs_width, rhs) = lines_argument(client, &gemm.rhs);
    // SAFETY: reads are guarded by M, N and K, and writes by M and N.
    unsafe {
        cmma_gemm::launch_unchecked(
            client,
            CubeCount::Static(plan.workers() as u32, 1, 1),
            CubeDim::new_2d(tiling.plane_size, tiling.planes.0 * tiling.planes.1),
            job.address_type(),
            lhs_width,
            rhs_width,
            lhs,
            rhs,
            output_argument(&job),
            tiling.footprint().scratch(&job, plan.workers()),
            plan.schedule(gemm),
            tiling,
            [gemm.dtype().native(), job.out.dtype.storage(client)],
        );
    }
}
