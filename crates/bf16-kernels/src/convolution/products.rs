//! Each pass of a convolution as implicit GEMMs.
//!
//! Matrix units want many channels, so a convolution with few is first rewritten. Narrow groups are
//! merged under block-diagonal weights, and an image's row of taps becomes one tap of many channels.

use super::packing::{aligned, block_diagonal, dense, diagonal, padded};
use super::phases::{Part, Phase};
use super::{Geometry, Job, Pass};
use crate::copy::copy_into;
use crate::gemm::{Gemm, KTree, Major, Unfolded, output};
use crate::view::ALIGNMENT;
use crate::window::{Slide, Windows};
use crate::{Dtype, Error, View};

/// The channels of one step of K, and the columns of the narrowest tile.
const TILE_CHANNELS: usize = 64;
/// Up to this many channels, the taps of a row are worth a copy of the image to join.
const FEW_CHANNELS: usize = 16;
/// The leaves of a repeatable weights' gradient, which bound its splits of K.
const LEAVES: usize = 128;

pub(super) fn launch(job: &mut Job, first: View, second: View) -> Result<View, Error> {
    let (client, geometry) = (job.client, &job.convolution.geometry);
    let merged = geometry.merged_groups();
    let groups = geometry.groups / merged;
    let merge = |weights: View| match merged {
        1 => weights,
        _ => block_diagonal(client, &weights, geometry.groups, merged),
    };
    match job.convolution.pass {
        Pass::Forward => forward(job, first, merge(second), groups),
        Pass::Data => data_gradient(job, first, merge(second), groups),
        Pass::Weights => {
            let gradient = weights_gradient(job, first, second, groups)?;
            if geometry.groups == 1 {
                return Ok(gradient.with_rank(geometry.axes.len() + 2));
            }
            let out = job.new_result();
            let blocks = out.clone().split_dim(0, geometry.groups).split_dim(0, groups);
            copy_into(client, &diagonal(gradient, merged), &blocks);
            Ok(out)
        }
    }
}

fn forward(job: &mut Job, x: View, weights: View, groups: usize) -> Result<View, Error> {
    let (lhs, joined) = input_windows(job, x, groups, Major::K);
    let weights = match joined {
        Some(channels) => {
            let taps = weights.shape[weights.rank() - 2];
            join_taps(padded(job.client, &weights, 0, [taps, channels]), taps, 1, 1)
        }
        None => aligned(job.client, weights),
    };
    let last = weights.rank() - 1;
    let rhs = weights.split_dim(0, groups).move_dim(1, last);
    if job.epilogue.is_some() {
        return multiply_with_epilogue(job, lhs, rhs);
    }
    let out = job.new_result();
    multiply_into(job, lhs, rhs, &Part::whole(out.clone()))?;
    Ok(out)
}

fn data_gradient(job: &mut Job, dy: View, weights: View, groups: usize) -> Result<View, Error> {
    let (client, channels) = (job.client, dy.width() / groups);
    let (images, weights) = (in_groups(job, dy, groups), aligned(client, weights));
    let (phases, are_all) = job.convolution.geometry.phases();
    let operands = |phase: &Phase| {
        let taps = phase.taps_of(&weights).bound_or_copied(client);
        let windows = Windows { images: images.clone(), slides: phase.slides.clone() };
        let lhs = Unfolded { windows, groups, channels, major: Major::K, is_reversed: true };
        (lhs, taps.split_dim(0, groups).move_dim(1, weights.rank()))
    };
    if job.epilogue.is_some() {
        let (lhs, rhs) = operands(&phases[0]);
        return multiply_with_epilogue(job, lhs, rhs);
    }
    let out = job.new_result();
    if !are_all {
        job.fill_with_bias(&out);
    }
    for phase in phases {
        let (lhs, rhs) = operands(&phase);
        multiply_into(job, lhs, rhs, &phase.inputs_of(&out))?;
    }
    Ok(out)
}

/// `[groups, outputs, taps.., inputs]`, in whatever order its product leaves it.
fn weights_gradient(job: &mut Job, x: View, dy: View, groups: usize) -> Result<View, Error> {
    let (client, convolution, inputs) = (job.client, job.convolution, x.width() / groups);
    let (lhs, joined) = input_windows(job, x, groups, Major::Mn);
    let matrices = |dy: View| {
        let shape = [dy.height(), dy.width()];
        Some(dy.viewed_as(&shape)?.split_dim(1, groups).move_dim(0, 2))
    };
    let dy = matrices(dy.clone()).or_else(|| matrices(dense(client, dy))).expect("it is dense");

    let is_pointwise = lhs.as_matrices().is_some();
    let rows_per_tap = lhs.rows_per_tap();
    let gemm = match lhs.as_matrices() {
        Some(x) => Gemm::of_one_type(dy, x, &[groups])?,
        None => Gemm::of_windows(lhs, dy),
    };
    let out = output(client, &[groups, gemm.m(), gemm.n()], convolution.dtype);
    let gemm = gemm.laid_out_as(&out, None);
    let tree = KTree::coarse(if gemm.dtype() == Dtype::F32 { 1 } else { LEAVES })?;
    run(job, if convolution.is_repeatable { gemm.with_tree(tree) } else { gemm }, &out)?;

    // The rows of the result count taps and padded channels, unless they count the outputs.
    let (mut out, rows_per_tap) =
        if is_pointwise { (out, 0) } else { (out.transposed(), rows_per_tap) };
    let row = out.strides[2];
    out.shape[2] = inputs;
    let mut step = rows_per_tap * row;
    for (index, axis) in convolution.geometry.axes.iter().rev().enumerate() {
        let joined = joined.filter(|_| index == 0);
        out.shape.insert(2, axis.taps);
        out.strides.insert(2, joined.map_or(step, |channels| channels * row));
        step *= if joined.is_some() { 1 } else { axis.taps };
    }
    Ok(out)
}

/// The windows of the input. If a row of their taps is joined, also the channels that each tap has.
fn input_windows(job: &Job, x: View, groups: usize, major: Major) -> (Unfolded, Option<usize>) {
    let (mut slides, channels) = (job.convolution.geometry.slides(), x.width() / groups);
    let row = slides.last_mut().expect("it has an axis");
    let Slide { windows, taps, first, stride, spacing } = *row;
    let joins = groups == 1 && channels <= FEW_CHANNELS && taps > 1 && spacing == 1;
    let joined = joins.then(|| {
        let is_aligned = |channels: &usize| (channels * stride).is_multiple_of(ALIGNMENT);
        (channels..).find(is_aligned).expect("a multiple of 8 is")
    });
    let (images, channels) = match joined {
        Some(each) => {
            *row = Slide::identity(windows);
            let (len, pixel) = ((windows - 1) * stride + taps, x.rank() - 2);
            let is_dense = x.strides[pixel..] == [each, 1] && each == channels;
            let in_place = (first == 0 && len <= x.shape[pixel] && is_dense)
                .then(|| join_taps(x.clone(), taps, windows, stride))
                .filter(|rows| {
                    rows.lines_align(pixel + 1, ALIGNMENT) && !rows.strides.contains(&0)
                });
            let copied = || padded(job.client, &x, first.unsigned_abs(), [len, each]);
            (in_place.unwrap_or_else(|| join_taps(copied(), taps, windows, stride)), taps * each)
        }
        None => (in_groups(job, x, groups), channels),
    };
    let windows = Windows { images, slides };
    (Unfolded { windows, groups, channels, major, is_reversed: false }, joined)
}

/// Dense rows of pixels as `windows` pixels that overlap, each of which spans `taps` of them.
fn join_taps(mut rows: View, taps: usize, windows: usize, stride: usize) -> View {
    let (pixel, channels) = (rows.rank() - 2, rows.width());
    (rows.shape[pixel], rows.strides[pixel]) = (windows, stride * channels);
    (rows.shape[pixel + 1], rows.strides[pixel + 1]) = (taps * channels, 1);
    rows
}

/// `images`, or a copy, in which each group's channels are aligned.
fn in_groups(job: &Job, images: View, groups: usize) -> View {
    let (last, channels) = (images.rank() - 1, images.width() / groups);
    if groups == 1 || channels.is_multiple_of(ALIGNMENT) {
        return aligned(job.client, images);
    }
    let pitch = channels.next_multiple_of(ALIGNMENT);
    let mut copy = padded(job.client, &images.split_dim(last, groups), 0, [groups, pitch]);
    copy.shape.remove(last);
    copy.strides.remove(last);
    copy.shape[last] *= groups;
    copy
}

/// The product of windows and `rhs`, which is `[groups, taps.., N, channels]`.
fn product(job: &Job, lhs: Unfolded, rhs: View) -> Result<Gemm, Error> {
    let gemm = match lhs.as_matrices() {
        Some(x) => {
            let shape = [lhs.groups, rhs.shape[rhs.rank() - 2], rhs.width()];
            let rhs = rhs.viewed_as(&shape).expect("it has one tap");
            Gemm::of_one_type(x, rhs.transposed(), &[lhs.groups])?
        }
        None => Gemm::of_windows(lhs, rhs),
    };
    Ok(if job.convolution.is_repeatable { gemm.with_splits(1) } else { gemm })
}

/// The pass's one product allocates the result, as the epilogue may need none.
fn multiply_with_epilogue(job: &mut Job, lhs: Unfolded, rhs: View) -> Result<View, Error> {
    let gemm = job.bias.iter().cloned().try_fold(product(job, lhs, rhs)?, Gemm::with_bias)?;
    let gemm = job.epilogue.take().into_iter().fold(gemm, Gemm::with_epilogue);
    let gemm = job.tally.into_iter().cloned().fold(gemm, Gemm::with_tally);
    let gemm = if job.convolution.dtype == Dtype::F32 { gemm.with_f32_output() } else { gemm };
    let rows = (job.choose)(&gemm)?.launch(job.client, &gemm)?;
    Ok(rows.viewed_as(&job.convolution.stored_shape()).expect("its rows are evenly spaced"))
}

/// Multiplies windows by `rhs`, and adds the bias.
fn multiply_into(job: &mut Job, lhs: Unfolded, rhs: View, out: &Part) -> Result<(), Error> {
    let (client, groups, last) = (job.client, lhs.groups, out.view.rank() - 1);
    let gemm = product(job, lhs, rhs)?;
    let bias =
        job.bias.clone().map(|bias| if groups > 1 { bias.split_dim(0, groups) } else { bias });
    let out = Part { view: out.view.clone().split_dim(last, groups).move_dim(last, 0), ..*out };
    // The kernels store aligned vectors.
    let is_aligned = groups == 1 || gemm.n().is_multiple_of(ALIGNMENT);
    if let Some(view) = out.bound(client).filter(|_| is_aligned) {
        return run(job, gemm.laid_out_as(&view, bias), &view);
    }
    let result = output(client, out.view.shape(), out.view.dtype);
    run(job, gemm.laid_out_as(&result, bias), &result)?;
    Part::whole(result).copy_to(client, &out);
    Ok(())
}

fn run(job: &mut Job, gemm: Gemm, out: &View) -> Result<(), Error> {
    let gemm = job.tally.into_iter().cloned().fold(gemm, Gemm::with_tally);
    (job.choose)(&gemm)?.launch_into(job.client, &gemm, out)
}

impl Unfolded {
    /// `[groups, windows, channels]`, if the windows are just the pixels, evenly spaced.
    fn as_matrices(&self) -> Option<View> {
        let Windows { images, slides } = &self.windows;
        let sizes = images.shape[1..].iter().map(|&size| Slide::identity(size));
        let rows = images.clone().viewed_as(&[images.height(), images.width()]);
        let rows = rows.filter(|_| sizes.zip(slides).all(|(all, slide)| all == *slide))?;
        Some(rows.split_dim(1, self.groups).move_dim(1, 0).narrow(2, 0, self.channels))
    }
}

impl Geometry {
    /// How many groups become one: as many as fit a tile, and leave it aligned if any can.
    fn merged_groups(&self) -> usize {
        let channels = self.channels.map(|all| all / self.groups);
        let most = (TILE_CHANNELS / channels[0].max(channels[1])).max(1);
        let is_aligned = |merged: usize| {
            merged == self.groups || channels.iter().all(|n| (n * merged).is_multiple_of(ALIGNMENT))
        };
        let divisors = (1..=most).filter(|&merged| self.groups.is_multiple_of(merged));
        divisors.max_by_key(|&merged| (is_aligned(merged), merged)).expect("1 divides them")
    }
}
