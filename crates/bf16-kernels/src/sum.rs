//! Sums over any dimensions, in f32 and in an order that their sizes fix.

use cubecl::prelude::*;

use crate::copy::fill;
use crate::dtype::{narrow, narrow_one, widen};
use crate::error::require;
use crate::ptx::await_previous_kernel;
use crate::rows::{Appetite, Extent, Layout, Rows, Team, rows_argument};
use crate::walk::{Walk, walk};
use crate::{Dtype, Error, View, grid};

/// Columns that one team adds. A wider row takes a second pass.
const SEGMENT: usize = 1 << 15;
/// Rows that one unit adds. Taller columns take a second pass.
const ROWS_PER_UNIT: usize = 32;

/// A sum whose result keeps the summed dimensions, with size 1.
#[derive(Clone, Debug)]
pub struct Sum {
    dims: Vec<usize>,
    squares: bool,
    divisor: f32,
    dtype: Option<Dtype>,
}

/// What one pass does to its terms and its totals.
#[derive(CubeLaunch, CubeType)]
struct Pass {
    divisor: f32,
    #[cube(comptime)]
    squares: bool,
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn sum_rows<S: Numeric, O: Numeric, N: Size>(
    x: &Rows<S, N>,
    out: &mut [O],
    pass: &Pass,
    extent: &Extent,
    #[comptime] layout: Layout,
    #[define(S, O)] _storage: [ElemType; 2],
) {
    let segments = extent.width.div_ceil(SEGMENT);
    let index = Team::index(layout);
    let mut team = Team::new(extent, layout);
    team.move_to(index / segments, extent);
    let rounds = comptime![SEGMENT.div_ceil(layout.share() * layout.units)];
    let mut values = Array::<f32>::new(comptime![layout.share()]);
    let mut own = 0.0f32;
    for round in index % segments * rounds..min((index % segments + 1) * rounds, team.rounds()) {
        x.read_into(&mut values, &team, round, 0.0f32);
        #[unroll]
        for i in 0..comptime![layout.share()] {
            own = if pass.squares { fma(values[i], values[i], own) } else { own + values[i] };
        }
    }
    let total = team.sum(own);
    if team.leads() {
        out[index] = narrow_one::<O>(total / pass.divisor);
    }
}

/// A tensor as terms to add, for each vector of the result.
#[derive(CubeLaunch, CubeType)]
struct Columns<S: Numeric, N: Size> {
    vectors: Box<[Vector<S, N>]>,
    kept: Walk,
    summed: Walk,
    count: usize,
    terms: usize,
    segments: usize,
}

/// Units lie along the result in x, and share its terms in y. The result is `[segments, count]`.
#[cube(launch_unchecked, address_type = "dynamic")]
fn sum_columns<S: Numeric, O: Numeric, N: Size>(
    x: &Columns<S, N>,
    out: &mut [Vector<O, N>],
    pass: &Pass,
    #[comptime] units: (usize, usize),
    #[define(S, O)] _storage: [ElemType; 2],
) {
    let (across, down) = (comptime![units.0], comptime![units.1]);
    await_previous_kernel();
    let blocks = x.count.div_ceil(across);
    let (segment, column) = (CUBE_POS / blocks, CUBE_POS % blocks * across + UNIT_POS_X as usize);
    let inside = column < x.count && segment < x.segments;
    let mut sum = Vector::<f32, N>::new(0.0f32);
    if inside {
        let start = x.kept.offset(column);
        let first = segment * comptime![down * ROWS_PER_UNIT] + UNIT_POS_Y as usize;
        let end = min((segment + 1) * comptime![down * ROWS_PER_UNIT], x.terms);
        for batch in range_stepped(first, end, comptime![8 * down]) {
            #[unroll]
            for i in 0..8usize {
                let term = batch + i * down;
                let value = widen(x.vectors[start + x.summed.offset(min(term, end - 1))]);
                let value = select(term < end, value, Vector::new(0.0f32));
                sum = if pass.squares { fma(value, value, sum) } else { sum + value };
            }
        }
    }
    let mut sums = Shared::<[Vector<f32, N>]>::new_slice(comptime![across * down]);
    #[unroll]
    for level in 0..comptime![down.ilog2()] {
        let half = comptime![down >> (level + 1)];
        if UNIT_POS_Y as usize / half == 1 {
            sums[UNIT_POS as usize] = sum;
        }
        sync_cube();
        if (UNIT_POS_Y as usize) < half {
            sum += sums[UNIT_POS as usize + half * across];
        }
    }
    if inside && UNIT_POS_Y == 0 {
        out[segment * x.count + column] = narrow(sum / Vector::new(pass.divisor));
    }
}

impl Sum {
    /// The sum over `dims`, in the input's type.
    pub fn over(dims: &[usize]) -> Self {
        Self { dims: dims.to_vec(), squares: false, divisor: 1.0, dtype: None }
    }

    /// Squares each term.
    pub fn of_squares(self) -> Self {
        Self { squares: true, ..self }
    }

    /// Divides by `divisor` before the one rounding, as a mean needs.
    pub fn divided_by(self, divisor: f32) -> Self {
        Self { divisor, ..self }
    }

    /// Rounds to `dtype`.
    pub fn into_dtype(self, dtype: Dtype) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// Queues the sum of `x`.
    pub fn launch(&self, client: &Client, x: &View) -> Result<View, Error> {
        require!(
            self.dims.iter().all(|&dim| dim < x.rank()),
            "shape {:?} has no dimensions {:?}",
            x.shape(),
            self.dims
        );
        let summed = |dim: &usize| self.dims.contains(dim);
        let shape: Vec<_> =
            (0..x.rank()).map(|dim| if summed(&dim) { 1 } else { x.shape[dim] }).collect();
        let (dtype, divisor) = (self.dtype.unwrap_or(x.dtype), self.divisor);
        if x.len() == 0 {
            let out = View::empty(client, &shape, dtype);
            fill(client, &out, 0.0 / divisor);
            return Ok(out);
        }

        let (mut x, mut squares) = (x.clone().with_rank(x.rank().max(1)), self.squares);
        let mut dims: Vec<_> =
            (0..x.rank()).filter(|dim| summed(dim) && x.shape[*dim] > 1).collect();
        loop {
            let last = x.rank() - 1;
            let plan =
                if dims.last() == Some(&last) { Plan::rows(&x) } else { Plan::columns(&x, &dims) };
            let done = plan.shape.iter().product::<usize>() == shape.iter().product::<usize>();
            let out = View::empty(client, &plan.shape, if done { dtype } else { Dtype::F32 });
            let pass = PassLaunch::new(if done { divisor } else { 1.0 }, squares);
            match plan.units {
                None => launch_rows(client, &x, &out, pass),
                Some(units) => launch_columns(client, &x, &dims, units, &out, pass),
            }
            if done {
                return Ok(out.reshaped(&shape));
            }
            dims = match plan.units {
                None => dims.into_iter().filter(|&dim| out.shape[dim] > 1).collect(),
                Some(_) => vec![0],
            };
            (x, squares) = (out, false);
        }
    }
}

/// One pass: the shape of its dense result, and its units across and down if it adds columns.
struct Plan {
    shape: Vec<usize>,
    units: Option<(usize, usize)>,
}

impl Plan {
    fn rows(x: &View) -> Self {
        Self {
            shape: [&x.shape[..x.rank() - 1], &[x.width().div_ceil(SEGMENT)]].concat(),
            units: None,
        }
    }

    fn columns(x: &View, dims: &[usize]) -> Self {
        let terms: usize = dims.iter().map(|&dim| x.shape[dim]).product();
        let down = terms.div_ceil(ROWS_PER_UNIT / 4).next_power_of_two().min(32);
        let kept = (0..x.rank()).filter(|dim| !dims.contains(dim)).map(|dim| x.shape[dim]);
        let shape = [terms.div_ceil(down * ROWS_PER_UNIT)].into_iter().chain(kept).collect();
        Self { shape, units: Some((grid::CUBE_UNITS / down, down)) }
    }
}

fn launch_rows(client: &Client, x: &View, out: &View, pass: PassLaunch) {
    let layout = Layout::new(client, &[x], Appetite { most: 0, ..Appetite::USUAL });
    // SAFETY: a team guards its columns, and there is one result for each segment of each row.
    unsafe {
        sum_rows::launch_unchecked(
            client,
            layout.cube_count(client, out.len()),
            layout.cube_dim(),
            grid::address_type([x]),
            layout.vector,
            rows_argument(x, layout),
            out.buffer(),
            pass,
            Layout::extent(x),
            layout,
            [x.dtype.storage(client), out.dtype.storage(client)],
        );
    }
}

fn launch_columns(
    client: &Client,
    x: &View,
    dims: &[usize],
    units: (usize, usize),
    out: &View,
    pass: PassLaunch,
) {
    let last = x.rank() - 1;
    let width = grid::vector_width(client, &[x], last);
    let in_vectors = |summed: bool| {
        let chosen = (0..x.rank()).filter(move |dim| dims.contains(dim) == summed);
        walk(chosen.map(|dim| match (x.shape[dim], x.strides[dim]) {
            (size, stride) if dim == last => (size / width, stride),
            (size, stride) => (size, stride / width),
        }))
    };
    let (segments, kept) = (out.shape[0], out.len() / out.shape[0]);
    let columns = ColumnsLaunch::new(
        x.buffer(),
        in_vectors(false),
        in_vectors(true),
        kept / width,
        x.len() / kept,
        segments,
    );
    // SAFETY: the kernel guards its column, its terms and its segment.
    unsafe {
        sum_columns::launch_unchecked(
            client,
            grid::cubes(client, segments * (kept / width).div_ceil(units.0)),
            CubeDim::new_2d(units.0 as u32, units.1 as u32),
            grid::address_type([x, out]),
            width,
            columns,
            out.buffer(),
            pass,
            units,
            [x.dtype.storage(client), out.dtype.storage(client)],
        );
    }
}
