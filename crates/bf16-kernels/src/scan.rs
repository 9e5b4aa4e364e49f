//! Cumulative sums in f32.

use cubecl::prelude::*;

use crate::dtype::{narrow_one, widen_one};
use crate::ptx::await_previous_kernel;
use crate::rows::as_rows;
use crate::walk::{Walk, walk};
use crate::{Dtype, Error, View, grid};

#[derive(CubeLaunch, CubeType)]
struct Lines<S: Numeric> {
    values: Box<[S]>,
    starts: Walk,
    step: usize,
}

/// The most terms that one cube takes of a line.
const SEGMENT: usize = 32 * grid::CUBE_UNITS;

/// A cube's units in y cut a segment of a line into runs. Each adds its run, then the runs before it.
/// If a line has several segments, a launch before finds only the total of each.
#[cube(launch_unchecked, address_type = "dynamic")]
fn scan<S: Numeric, O: Numeric>(
    x: &Lines<S>,
    out: &mut Lines<O>,
    earlier: &mut [f32],
    lines: usize,
    len: usize,
    finds_totals: u32,
    #[comptime] runs: usize,
    #[comptime] reverse: bool,
    #[define(S, O)] _storage: [ElemType; 2],
) {
    await_previous_kernel();
    let across = comptime![grid::CUBE_UNITS / runs];
    let (segments, run) = (len.div_ceil(SEGMENT), min(len, SEGMENT).div_ceil(runs));
    let (line, segment) = (CUBE_POS / segments * across + UNIT_POS_X as usize, CUBE_POS % segments);
    let first = segment * SEGMENT + UNIT_POS_Y as usize * run;
    let mut end = select(line < lines, min(first + run, len), 0usize);
    let (source, target) = (x.starts.offset(line), out.starts.offset(line));
    let mut sum = 0.0f32;
    if comptime![runs > 1] {
        let mut totals = Shared::<[f32]>::new_slice(grid::CUBE_UNITS);
        for i in first..end {
            sum += widen_one::<S>(x.values[source + position(i, len, reverse) * x.step]);
        }
        totals[UNIT_POS as usize] = sum;
        sync_cube();
        sum = 0.0f32;
        for run in 0..UNIT_POS_Y as usize {
            sum += totals[run * across + UNIT_POS_X as usize];
        }
        if finds_totals == 1 {
            if line < lines && UNIT_POS_Y as usize == runs - 1 {
                earlier[CUBE_POS] = sum + totals[UNIT_POS as usize];
            }
            end = 0;
        } else if line < lines {
            let mut before = 0.0f32;
            #[allow(clippy::needless_range_loop, reason = "a kernel has no iterator adapters")]
            for other in CUBE_POS - segment..CUBE_POS {
                before += earlier[other];
            }
            sum += before;
        }
    }
    for i in first..end {
        sum += widen_one::<S>(x.values[source + position(i, len, reverse) * x.step]);
        out.values[target + position(i, len, reverse) * out.step] = narrow_one::<O>(sum);
    }
}

#[cube]
fn position(index: usize, len: usize, #[comptime] reverse: bool) -> usize {
    if reverse { len - 1 - index } else { index }
}

fn lines<S: Numeric>(view: &View) -> LinesLaunch<S> {
    let last = view.rank() - 1;
    let starts = (0..last).map(|dim| (view.shape[dim], view.strides[dim]));
    LinesLaunch::new(view.buffer(), walk(starts), view.strides[last])
}

/// The running sums along `dim`. From its end if `reverse`, which is their gradient.
pub fn cumsum(client: &Client, x: &View, dim: usize, reverse: bool) -> Result<View, Error> {
    cumsum_in(client, x, dim, reverse, x.dtype)
}

/// The same with a result of `dtype`.
pub fn cumsum_in(
    client: &Client,
    x: &View,
    dim: usize,
    reverse: bool,
    dtype: Dtype,
) -> Result<View, Error> {
    let out = View::empty(client, x.shape(), dtype);
    let [x, y] = as_rows([x, &out], dim)?;
    if x.len() == 0 {
        return Ok(out);
    }
    let runs = x.width().div_ceil(32).next_power_of_two().min(grid::CUBE_UNITS);
    let across = grid::CUBE_UNITS / runs;
    let segments = x.width().div_ceil(SEGMENT);
    let totals =
        View::empty(client, &[if segments > 1 { x.height() * segments } else { 1 }], Dtype::F32);
    for finds_totals in (0..=u32::from(segments > 1)).rev() {
        // SAFETY: a unit's run is empty unless its line exists, and ends with the line.
        unsafe {
            scan::launch_unchecked(
                client,
                grid::cubes(client, x.height().div_ceil(across) * segments),
                CubeDim::new_2d(across as u32, runs as u32),
                grid::address_type([&x, &y]),
                lines(&x),
                lines(&y),
                totals.buffer(),
                x.height(),
                x.width(),
                finds_totals,
                runs,
                reverse,
                [x.dtype, dtype].map(|dtype| dtype.storage(client)),
            );
        }
    }
    Ok(out)
}
