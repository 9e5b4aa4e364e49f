//! A left operand that is never stored: the im2col matrix of a convolution.
//!
//! K-major, it has a row for each window, and each tap is one of the matrices that are summed.
//! M-major, as in the weights' gradient, it has a row for each tap and channel, and K counts the
//! windows. Each group of channels is one matrix of the batch.

use cubecl::prelude::*;
use cubecl::std::FastDivmod;

use super::problem::Operand;
use super::{Gemm, Major};
use crate::ptx::await_previous_kernel;
use crate::walk::{Walk, walk};
use crate::window::{Sliding, Windows};
use crate::{View, grid};

/// M-major, each tap's rows are padded to a multiple of this, so that no box of TMA spans two taps.
/// The results of the padding are undefined.
const TAP_ROWS: usize = 64;

#[derive(Clone, Debug)]
pub(crate) struct Unfolded {
    /// Their channels are those of all the groups. Half ones are contiguous and aligned.
    pub(crate) windows: Windows,
    pub(crate) groups: usize,
    /// Of one group. Zeros may follow them, up to the next group.
    pub(crate) channels: usize,
    pub(crate) major: Major,
    /// Whether the taps meet the right operand's matrices in reverse order.
    pub(crate) is_reversed: bool,
}

impl Unfolded {
    /// From the first channel of one group to that of the next.
    pub(super) fn group_pitch(&self) -> usize {
        self.windows.images.width() / self.groups
    }

    pub(crate) fn rows_per_tap(&self) -> usize {
        self.channels.next_multiple_of(TAP_ROWS)
    }

    /// The widest vector in which a group's channels can be read.
    pub(super) fn vector_width(&self, client: &Client) -> usize {
        let images = &self.windows.images;
        let last = images.rank() - 1;
        let widest = grid::vector_width(client, &[images], last);
        let fits = |&width: &usize| {
            width <= widest
                && self.channels.is_multiple_of(width)
                && self.group_pitch().is_multiple_of(width)
        };
        [widest, 2].into_iter().find(fits).unwrap_or(1)
    }

    /// The kernel's offsets count vectors of `width`.
    pub(super) fn argument(&self, width: usize) -> UnfoldingLaunch {
        let images = &self.windows.images;
        UnfoldingLaunch::new(
            self.windows.argument(width, 0),
            self.windows.taps() as u32,
            self.windows.taps() as u32 - 1,
            self.rows_per_tap() as u32,
            self.channels as u32,
            self.group_pitch() as u32,
            images.strides[images.rank() - 1],
            Form { major: self.major, is_reversed: self.is_reversed, width },
        )
    }
}

impl Gemm {
    /// `rhs` is `[groups, taps.., N, channels]` for a K-major `lhs`, and otherwise
    /// `[groups, N, windows]`.
    pub(crate) fn of_windows(lhs: Unfolded, rhs: View) -> Self {
        let (count, n) = (lhs.windows.count(), rhs.shape[rhs.rank() - 2]);
        let (m, summed_rank) = match lhs.major {
            Major::K => (count, lhs.windows.slides.len()),
            Major::Mn => (lhs.windows.taps() * lhs.rows_per_tap(), 0),
        };
        let rhs = if lhs.groups == 1 { rhs.clone().with_rank(rhs.rank() - 1) } else { rhs };
        let mut shape = rhs.shape.clone();
        shape[rhs.rank() - 2] = m;
        // Only its shape is used, and it reaches no memory but the first element.
        let sizes =
            View { shape, strides: vec![0; rhs.rank()].into(), ..lhs.windows.images.clone() };
        Self {
            summed_rank,
            out_shape: [lhs.groups, m, n].into(),
            unfolded: Some(lhs),
            ..Self::of_operands(Operand(sizes), Operand(rhs))
        }
    }

    /// The memory that the left operand is read from.
    pub(super) fn lhs_memory(&self) -> &View {
        self.unfolded.as_ref().map_or(&self.lhs.0, |unfolded| &unfolded.windows.images)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Form {
    pub(super) major: Major,
    is_reversed: bool,
    width: usize,
}

/// [`Unfolded`] as a kernel sees it.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Unfolding {
    pub(super) sliding: Sliding,
    taps: FastDivmod<u32>,
    last_tap: u32,
    rows_per_tap: FastDivmod<u32>,
    channels: u32,
    pub(super) group_pitch: u32,
    channel_stride: usize,
    #[cube(comptime)]
    pub(super) form: Form,
}

/// An element of the im2col matrix.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub(super) struct Entry {
    pub(super) group: u32,
    pub(super) window: u32,
    pub(super) tap: u32,
    pub(super) channel: u32,
}

#[cube]
impl Unfolding {
    pub(super) fn entry(&self, matrix: u32, row: u32, k: u32) -> Entry {
        if comptime![self.form.major == Major::K] {
            let (group, fold) = self.taps.div_mod(matrix);
            Entry { group, window: row, tap: self.partner(fold), channel: k }
        } else {
            let (tap, channel) = self.rows_per_tap.div_mod(row);
            Entry { group: matrix, window: k, tap, channel }
        }
    }

    /// The tap that meets a matrix of the right operand, or the other way round.
    pub(super) fn partner(&self, index: u32) -> u32 {
        if comptime![self.form.is_reversed] { self.last_tap - index } else { index }
    }

    /// The offset of an element inside M and K, and how many channels exist from it on. Those are
    /// none if it is padding.
    pub(super) fn find(&self, matrix: u32, row: u32, k: u32) -> (usize, u32) {
        let entry = self.entry(matrix, row, k);
        let (start, is_inside) = self.sliding.find(entry.window, entry.tap, 0u32);
        let channel = (entry.group * self.group_pitch + entry.channel) as usize;
        let left = self.channels - min(entry.channel, self.channels);
        (
            start + channel / comptime![self.form.width] * self.channel_stride,
            select(is_inside, left, 0u32),
        )
    }

    /// An element inside M and K. The width must be 1.
    pub(super) fn read<S: Numeric>(&self, images: &[S], matrix: u32, row: u32, k: u32) -> S {
        let (offset, channels) = self.find(matrix, row, k);
        let mut value = S::from_int(0);
        if channels > 0 {
            value = images[offset];
        }
        value
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn write_im2col<S: Numeric>(
    images: &[S],
    unfolding: &Unfolding,
    out: &mut [S],
    out_walk: Walk,
    depth: usize,
    m: usize,
    len: usize,
    #[define(S)] _storage: ElemType,
) {
    await_previous_kernel();
    if ABSOLUTE_POS < len {
        let (line, row) = (ABSOLUTE_POS / m, ABSOLUTE_POS % m);
        let (matrix, k) = (line / depth, line % depth);
        out[out_walk.offset(ABSOLUTE_POS)] =
            unfolding.read::<S>(images, matrix as u32, row as u32, k as u32);
    }
}

impl Unfolded {
    /// Stores the matrices in `out`, which is `[batch.., K, M]`, for a kernel with no loader.
    pub(super) fn write_transposed(&self, client: &Client, out: &View) {
        let (images, (cubes, units)) = (&self.windows.images, grid::units(client, out.len()));
        // SAFETY: the kernel guards its index, and reads only taps that lie inside an image.
        unsafe {
            write_im2col::launch_unchecked(
                client,
                cubes,
                units,
                grid::address_type([images, out]),
                images.buffer(),
                self.argument(1),
                out.buffer(),
                walk(out.dims()),
                out.shape[out.rank() - 2],
                out.width(),
                out.len(),
                out.dtype.storage(client),
            );
        }
    }
}
