//! The engine that runs anywhere. Every product is cut into blocks that pass through 14 to 21 KB of
//! shared memory, so it needs to know nothing of a fragment's layout.

use cubecl::cmma::{self, Matrix, MatrixIdent, MatrixLayout};
use cubecl::prelude::*;

use super::blueprint::Blueprint;
use super::in_step::{InStep, Tiles, TilesExpand};
use super::launch::Job;
use super::on_f16::pack_rows;
use super::operand::{Operand, operands};
use super::outputs::Outputs;
use super::schedule::Place;
use super::scoring::offsets;
use super::task::{Task, run};
use crate::dtype::{narrow_one, widen_one};
use crate::gemm::{Tile, fragment_size};
use crate::read_only::ReadOnly;
use crate::{Dtype, grid};

pub(super) const ROWS: u32 = 64;
/// The columns and the depth of a block.
pub(super) const BLOCK: u32 = 32;
pub(super) const UNITS: u32 = 2 * ROWS;
/// Sums of one block that each unit holds.
const SHARE: usize = (ROWS * BLOCK / UNITS) as usize;

/// `P` is the type that the matrix units take.
#[derive(CubeType)]
struct Blocks<S: Numeric, P: Numeric> {
    operands: ReadOnly<Sequence<Operand<S>>>,
    /// The head and row of the resident tile, then of each side's; then the batch.
    places: Array<u32>,
    /// `[ROWS, BLOCK]` and `[BLOCK, BLOCK]`, both with the depth last.
    lhs: Shared<[S]>,
    rhs: Shared<[S]>,
    products: Shared<[f32]>,
    /// If `P` is not `S`: the rows of `lhs` and then of `rhs`, scaled, and what undoes each scale.
    packed: Shared<[P]>,
    unscales: Shared<[f32]>,
    #[cube(comptime)]
    packs: bool,
    #[cube(comptime)]
    fragment: Option<Tile>,
    #[cube(comptime)]
    blueprint: Blueprint,
}

/// Copies `rows` rows from `column` on, with zeros past the operand's edges.
#[cube]
fn stage<S: Numeric>(
    block: &mut Shared<[S]>,
    operand: &Operand<S>,
    place: Place,
    column: u32,
    #[comptime] rows: u32,
    #[comptime] transposed: bool,
) {
    let col = UNIT_POS_X % BLOCK;
    for row in range_stepped(UNIT_POS_X / BLOCK, rows, UNITS / BLOCK) {
        let mut value = S::from_int(0);
        if place.row + row < operand.length && column + col < operand.dimension {
            value = operand.values
                [operand.start(place, row) + (column + col) as usize * operand.strides.3];
        }
        block[(if transposed { col * BLOCK + row } else { row * BLOCK + col }) as usize] = value;
    }
}

/// Where element `index` of this unit's share lies in a block.
#[cube]
fn own(#[comptime] index: usize) -> (usize, usize) {
    let row = UNIT_POS_X / 32 * 16 + UNIT_POS_X % 32 / 4 + comptime![offsets(index, false).0];
    (row as usize, (UNIT_POS_X % 4 * 2 + comptime![offsets(index, false).1]) as usize)
}

#[cube]
impl<S: Numeric, P: Numeric> Blocks<S, P> {
    fn place(&self, #[comptime] tile: usize) -> Place {
        Place { batch: self.places[6], head: self.places[tile * 2], row: self.places[tile * 2 + 1] }
    }

    /// Multiplies the staged blocks.
    fn multiply(&mut self) {
        let pitch = comptime![BLOCK as usize];
        sync_cube();
        if comptime![self.packs] {
            pack_rows::<S, P>(&self.lhs, &mut self.packed, &mut self.unscales, ROWS, 0u32);
            pack_rows::<S, P>(&self.rhs, &mut self.packed, &mut self.unscales, BLOCK, ROWS);
            sync_cube();
            let (lhs, rhs) = (&self.packed[0..], &self.packed[comptime![ROWS as usize * pitch]..]);
            multiply_fragments::<P>(
                lhs,
                rhs,
                &mut self.products,
                comptime![self.fragment.unwrap()],
            );
        } else if comptime![self.fragment.is_some()] {
            let (lhs, rhs) = (&self.lhs[0..], &self.rhs[0..]);
            multiply_fragments::<S>(
                lhs,
                rhs,
                &mut self.products,
                comptime![self.fragment.unwrap()],
            );
        } else {
            for at in range_stepped(
                UNIT_POS_X as usize,
                comptime![ROWS as usize * pitch],
                comptime![UNITS as usize],
            ) {
                let mut sum = 0.0f32;
                for k in 0..pitch {
                    sum = fma(
                        widen_one::<S>(self.lhs[at / pitch * pitch + k]),
                        widen_one::<S>(self.rhs[at % pitch * pitch + k]),
                        sum,
                    );
                }
                self.products[at] = sum;
            }
        }
        sync_cube();
    }

    /// Adds the latest product to `sums`, from `first` on.
    fn add_product(&self, sums: &mut Array<f32>, #[comptime] first: usize) {
        #[unroll]
        for i in 0..SHARE {
            let (row, col) = own(i);
            let mut product = self.products[row * comptime![BLOCK as usize] + col];
            if comptime![self.packs] {
                product *= self.unscales[row] * self.unscales[comptime![ROWS as usize] + col];
            }
            sums[first + i] += product;
        }
    }
}

#[cube]
fn multiply_fragments<S: Numeric>(
    lhs: &[S],
    rhs: &[S],
    products: &mut Shared<[f32]>,
    #[comptime] size: Tile,
) {
    let (m, n, k) = (
        comptime![size.rows as usize],
        comptime![size.cols as usize],
        comptime![size.depth as usize],
    );
    let (pitch, across) = (comptime![BLOCK as usize], comptime![BLOCK / size.cols]);
    for index in range_stepped(
        UNIT_POS_X / PLANE_DIM,
        comptime![ROWS / size.rows * across],
        UNITS / PLANE_DIM,
    ) {
        let (row, col) = ((index / across) as usize * m, (index % across) as usize * n);
        let sum = Matrix::<f32>::from_value(
            MatrixIdent::Accumulator,
            m,
            n,
            k,
            MatrixLayout::Undefined,
            0.0f32,
        );
        for slice in 0..comptime![pitch / k] {
            let lhs = Matrix::<S>::from_slice(
                MatrixIdent::A,
                m,
                n,
                k,
                MatrixLayout::RowMajor,
                &lhs[row * pitch + slice * k..],
                BLOCK,
            );
            let rhs = Matrix::<S>::from_slice(
                MatrixIdent::B,
                m,
                n,
                k,
                MatrixLayout::ColMajor,
                &rhs[col * pitch + slice * k..],
                BLOCK,
            );
            cmma::execute(&lhs, &rhs, &sum, &sum);
        }
        cmma::store(&mut products[row * pitch + col..], &sum, BLOCK, MatrixLayout::RowMajor);
    }
}

#[cube]
impl<S: Numeric, P: Numeric> Tiles for Blocks<S, P> {
    fn begin(&mut self, resident: Place, _first: Place) {
        self.places[0] = resident.head;
        self.places[1] = resident.row;
        self.places[6] = resident.batch;
    }

    fn acquire(&mut self, #[comptime] side: usize, place: Place, _next: Place, _more: bool) {
        self.places[side * 2 + 2] = place.head;
        self.places[side * 2 + 3] = place.row;
    }

    fn add_scores(
        &mut self,
        #[comptime] side: usize,
        scores: &mut Array<f32>,
        #[comptime] first: usize,
    ) {
        let (resident, streamed) = (self.place(0usize), self.place(comptime![side + 1]));
        for block in 0..comptime![self.blueprint.depths[side] / BLOCK] {
            stage::<S>(&mut self.lhs, &self.operands[side], resident, block * BLOCK, ROWS, false);
            stage::<S>(
                &mut self.rhs,
                &self.operands[comptime![side + 2]],
                streamed,
                block * BLOCK,
                BLOCK,
                false,
            );
            self.multiply();
            self.add_product(scores, first);
        }
    }

    fn add_sums(&mut self, #[comptime] side: usize, weights: &Array<f32>, sums: &mut Array<f32>) {
        let streamed = self.place(comptime![side + 1]);
        #[unroll]
        for i in 0..SHARE {
            let (row, col) = own(i);
            self.lhs[row * comptime![BLOCK as usize] + col] =
                narrow_one::<S>(weights[side * SHARE + i]);
        }
        // Only the choice of registers is unrolled: a CPU driver is slow to compile each barrier.
        let blocks = comptime![self.blueprint.depths[side] / BLOCK];
        for block in 0..blocks {
            let operand = &self.operands[comptime![side + 2]];
            stage::<S>(&mut self.rhs, operand, streamed, block * BLOCK, BLOCK, true);
            self.multiply();
            #[unroll]
            for target in 0..blocks {
                if block == target {
                    let first = comptime![self.blueprint.first_sum(side) + target as usize * SHARE];
                    self.add_product(sums, first);
                }
            }
        }
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn portable_attention<S: Numeric, O: Numeric, P: Numeric>(
    operands: ReadOnly<Sequence<Operand<S>>>,
    task: &Task,
    outputs: &mut Outputs<O>,
    #[comptime] fragment: Option<Tile>,
    #[comptime] packs: bool,
    #[define(S, O)] _types: [ElemType; 2],
    #[define(P)] _multiplied: ElemType,
) {
    let packed_rows = comptime![if packs { (ROWS + BLOCK) as usize } else { 1 }];
    let (blueprint, len) = (comptime![task.blueprint], comptime![(ROWS * BLOCK) as usize]);
    let tiles = Blocks::<S, P> {
        operands,
        places: Array::new(7usize),
        lhs: Shared::new_aligned_slice(len, 32usize),
        rhs: Shared::new_aligned_slice(comptime![(BLOCK * BLOCK) as usize], 32usize),
        products: Shared::new_aligned_slice(len, 32usize),
        packed: Shared::new_aligned_slice(comptime![packed_rows * BLOCK as usize], 32usize),
        unscales: Shared::new_slice(packed_rows),
        packs,
        fragment,
        blueprint,
    };
    let mut engine = InStep::<Blocks<S, P>>::new(tiles, blueprint);
    run::<InStep<Blocks<S, P>>, O>(&mut engine, task, outputs, CUBE_POS as u32);
}

/// On the matrix units of the first of `dtypes` that the device has them for, if any.
pub(super) fn launch(dtypes: &[Dtype], job: Job) {
    let Job { client, blueprint, source, .. } = job;
    let (cubes, units) = (grid::cubes(client, job.items()), CubeDim::new_1d(UNITS));
    let usable = dtypes.iter().find(|&&dtype| fragment_size(client, dtype).is_some());
    let fragment = usable.and_then(|&dtype| fragment_size(client, dtype));
    let multiplied = *usable.unwrap_or(&blueprint.dtype);
    // SAFETY: reads and stores are guarded by each tensor's length and dimension.
    unsafe {
        portable_attention::launch_unchecked(
            client,
            cubes,
            units,
            job.address_type(),
            operands(source.operands),
            job.task(),
            job.outputs(),
            fragment,
            multiplied != blueprint.dtype,
            job.types(),
            multiplied.storage(client),
        );
    }
}
