//! Checks a kernel's result at any size, with a reference that shares none of its tiling.

use cubecl::prelude::*;

use super::fp8::{Scales, Tables, scales_argument};
use super::problem::Operand;
use super::unfolded::Unfolding;
use super::{Gemm, Major, Nodes};
use crate::dtype::widen_one;
use crate::random::normal;
use crate::walk::{Walk, walk};
use crate::{Dtype, View, grid};

/// Bounds the memory of a random operand, in elements.
const LARGEST_STAND_IN: usize = 1 << 26;
/// Units that share the terms of one sample.
const LANES: usize = 32;

/// For each sample and lane: a partial sum, the sum of its terms' squares, and the result.
#[cube(launch_unchecked, address_type = "dynamic")]
fn sample_sums<S: Numeric, O: Numeric>(
    values: &Sequence<Box<[S]>>,
    unfolding: &ComptimeOption<Unfolding>,
    scales: &Scales,
    out: &[O],
    walks: &Sequence<Walk>,
    samples: &[u32],
    sums: &mut [f32],
    m: usize,
    depth: usize,
    terms: usize,
    #[define(S, O)] _storage: [ElemType; 2],
) {
    let (row, col) = (samples[CUBE_POS * 2] as usize, samples[CUBE_POS * 2 + 1] as usize);
    let (lhs, rhs) = (walks[0usize].offset(row), walks[1usize].offset(col));
    let mut sum = 0.0f32;
    let mut squares = 0.0f32;
    for term in range_stepped(UNIT_POS as usize, terms, LANES) {
        #[comptime]
        let left = match unfolding {
            ComptimeOption::Some(unfolding) => {
                let matrix = (row / m * (terms / depth) + term / depth) as u32;
                let at = ((row % m) as u32, (term % depth) as u32);
                unfolding.read::<S>(&values[0usize], matrix, at.0, at.1)
            }
            ComptimeOption::None => values[0usize][lhs + walks[2usize].offset(term)],
        };
        let right = values[1usize][rhs + walks[3usize].offset(term)];
        let product = scales.product::<S>(left, right, (row as u32, term as u32, col as u32));
        sum += product;
        squares += product * product;
    }
    let result = out[walks[4usize].offset(row) + walks[5usize].offset(col)];
    sums[ABSOLUTE_POS * 3] = sum;
    sums[ABSOLUTE_POS * 3 + 1] = squares;
    sums[ABSOLUTE_POS * 3 + 2] = widen_one::<O>(result);
}

impl Gemm {
    /// The same problem on random data, which hides no fault and times as real data does. An
    /// operand of over 128 MiB is kept, to bound the memory.
    pub fn with_random_operands(&self, client: &Client, seed: u32) -> Self {
        let stand_in = |view: &View, stream: u32| {
            if view.span() > LARGEST_STAND_IN {
                return view.clone();
            }
            let skew = view.handle.offset_start.unwrap_or(0) % 16;
            let random = normal(
                client,
                &[view.span() + 8],
                view.dtype,
                seed.wrapping_mul(3).wrapping_add(stream),
            );
            View { handle: random.handle.offset_start(skew), ..view.clone() }
        };
        let bias = self.bias.as_ref().map(|bias| stand_in(bias, 2));
        let mut fresh = Self { bias, tally: None, ..self.clone() };
        fresh.second_term.iter_mut().flatten().for_each(|x| x.0 = stand_in(&x.0, 2));
        // The check reads the product.
        fresh.epilogue.iter_mut().for_each(|epilogue| epilogue.fusion.keeps_product = true);
        match self.scales.clone() {
            // Random codes would hold NaNs.
            Some(Tables { recipe, views: [lhs, rhs] }) => {
                Self { scales: Some(Tables { recipe, views: [stand_in(&lhs, 0), rhs] }), ..fresh }
            }
            None => {
                let mut fresh = Self { rhs: Operand(stand_in(&self.rhs.0, 1)), ..fresh };
                let lhs = fresh.unfolded.as_mut().map(|lhs| &mut lhs.windows.images);
                *lhs.unwrap_or(&mut fresh.lhs.0) = stand_in(self.lhs_memory(), 0);
                fresh
            }
        }
    }

    /// Waits for `out`, and compares its corners and a spread of other elements with their sums.
    pub fn spot_check(&self, client: &Client, out: &View) -> Result<(), String> {
        if out.shape != self.out_shape || out.dtype != self.out_dtype {
            return Err(format!("the result is {} of shape {:?}", out.dtype, out.shape()));
        }
        if out.len() == 0 || self.k() == 0 {
            return Ok(());
        }
        let samples = self.samples();
        let read = |view: &View| view.to_values(client).map_err(|error| error.to_string());
        let sums = read(&self.with_joined_terms(client).sum_samples(client, out, &samples))?;
        let bias = self.bias.as_ref().map(read).transpose()?;
        let is_coarse =
            self.scales.is_some() || self.walked_tree.is_some_and(|tree| tree.nodes == Nodes::Bf16);

        for (&[row, col], lanes) in samples.iter().zip(sums.chunks(3 * LANES)) {
            let total = |at| lanes.iter().skip(at).step_by(3).map(|&x| f64::from(x)).sum::<f64>();
            let added = bias.as_ref().map_or(0.0, |bias| bias[col as usize % bias.len()]);
            let (expected, col) = (total(0) + f64::from(added), col as usize % self.n());
            let noise = total(1).sqrt() / if is_coarse { 16.0 } else { 1024.0 };
            let allowed = expected.abs() / 128.0 + noise + 2f64.powi(-24);
            let overflows = self.out_dtype == Dtype::F16 && expected.abs() > 65_000.0;
            let close = (f64::from(lanes[2]) - expected).abs() <= allowed;
            if allowed.is_finite() && !overflows && !close {
                return Err(format!("row {row}, column {col} is {}, not {expected:.6}", lanes[2]));
            }
        }
        Ok(())
    }

    /// Rows and columns, both counted through the matrices of the batch.
    fn samples(&self) -> Vec<[u32; 2]> {
        let (rows, n) = (self.batches() * self.m(), self.n());
        let count = ((1 << 24) / self.k()).clamp(16, 2048).min(rows * n);
        // The R2 sequence, which leaves no large gap.
        let spread = |index: usize, step: f64, size: usize| {
            ((index as f64 * step).fract() * size as f64) as usize
        };
        let inner =
            (0..count).map(|i| (spread(i, 0.754_877_666, rows), spread(i, 0.569_840_291, n)));
        let all = inner.chain([(0, n - 1), (rows - 1, 0), (rows - 1, n - 1)]);
        let padded = self.unfolded.as_ref().filter(|lhs| lhs.major == Major::Mn);
        let defined = |row: usize| {
            let Some(lhs) = padded else { return row };
            row - row % lhs.rows_per_tap() + row % lhs.rows_per_tap() % lhs.channels
        };
        let all = all.map(|(row, col)| (defined(row), col));
        let all = all.map(|(row, col)| [row, row / self.m() * n + col].map(u32::try_from));
        all.filter_map(|[row, col]| Some([row.ok()?, col.ok()?])).collect()
    }

    fn sum_samples(&self, client: &Client, out: &View, samples: &[[u32; 2]]) -> View {
        let (lhs, rhs, mn) = (&self.lhs.0, &self.rhs.0, self.batch_rank());
        let kept = mn - self.summed_rank;
        let over = |view: &View, dims: &mut dyn Iterator<Item = usize>| {
            walk(
                dims.map(|dim| (view.shape[dim], view.strides[dim]))
                    .collect::<Vec<_>>()
                    .into_iter(),
            )
        };
        let (mut values, mut walks) = (SequenceArg::new(), SequenceArg::new());
        for (operand, memory) in [(lhs, self.lhs_memory()), (rhs, rhs)] {
            values.push(memory.buffer());
            walks.push(over(operand, &mut (0..kept).chain([mn])));
        }
        for operand in [lhs, rhs] {
            walks.push(over(operand, &mut (kept..mn).chain([mn + 1])));
        }
        let last = out.rank() - 1;
        walks.push(over(out, &mut (0..last)));
        walks.push(walk([(self.batches(), 0), (self.n(), out.strides[last])].into_iter()));

        let sums = View::empty(client, &[samples.len(), LANES, 3], Dtype::F32);
        let positions = client.create_from_slice(bytemuck::cast_slice(samples));
        // SAFETY: there is a cube for each sample, and each sample lies inside the result.
        unsafe {
            sample_sums::launch_unchecked(
                client,
                CubeCount::Static(samples.len() as u32, 1, 1),
                CubeDim::new_1d(LANES as u32),
                grid::address_type([self.lhs_memory(), rhs, out]),
                values,
                self.unfolded.as_ref().map(|lhs| lhs.argument(1)).into(),
                scales_argument(self),
                out.buffer(),
                walks,
                BufferArg::from_raw_parts(positions, samples.len() * 2),
                sums.buffer(),
                self.m(),
                self.depth(),
                self.k(),
                [self.dtype().storage(client), out.dtype.storage(client)],
            );
        }
        sums
    }
}
