//! Copies that bring a convolution's tensors into the forms that its kernels read.

use cubecl::prelude::*;
use cubecl::std::FastDivmod;

use super::phases::Part;
use crate::copy::{copy_into, fill};
use crate::expression::{Affine, Bound, Element, Expr, Map, Place, Target};
use crate::ptx::await_previous_kernel;
use crate::view::ALIGNMENT;
use crate::walk::{Walk, walk};
use crate::{Dtype, View, grid};

/// `view`, or a copy whose channels are contiguous and aligned. The f32 kernel takes any strides.
pub(super) fn aligned(client: &Client, view: View) -> View {
    let is_repeated = view.dims().any(|(size, stride)| size > 1 && stride == 0);
    let is_aligned = view.lines_align(view.rank() - 1, ALIGNMENT) && !is_repeated;
    if is_aligned || view.dtype == Dtype::F32 { view } else { dense(client, view) }
}

/// A row-major copy with aligned rows.
pub(super) fn dense(client: &Client, view: View) -> View {
    let copy = View::empty_with_pitch(client, &view.shape, view.dtype, ALIGNMENT);
    let (from, to) = (Part::whole(view), Part::whole(copy.clone()));
    from.copy_to(client, &to);
    copy
}

impl Part {
    /// As a view, if the device can bind a buffer there.
    pub(super) fn bound(&self, client: &Client) -> Option<View> {
        let Self { view, skipped } = self.clone();
        let bytes = (skipped * view.dtype.size()) as u64;
        let is_bindable =
            client.name() == "cuda" || bytes.is_multiple_of(client.properties().memory.alignment);
        is_bindable.then(|| View { handle: view.handle.offset_start(bytes), ..view })
    }

    /// The same, or else an aligned copy.
    pub(super) fn bound_or_copied(&self, client: &Client) -> View {
        self.bound(client).unwrap_or_else(|| {
            let View { shape, dtype, .. } = &self.view;
            let copy = View::empty_with_pitch(client, shape, *dtype, ALIGNMENT);
            self.copy_to(client, &Self::whole(copy.clone()));
            copy
        })
    }

    /// With the elementwise kernel, which takes any offset and transposes in tiles.
    pub(super) fn copy_to(&self, client: &Client, target: &Self) {
        let at = |part: &Self| Affine { offset: part.skipped as isize, ..part.view.affine() };
        let [from, to] = [self, target].map(|part| Element::Float(part.view.dtype));
        let load = Expr::load(0, from, self.view.shape(), at(self));
        let Bound { graph, mut buffers, words } = load.bind_views(client, &[&self.view]);
        buffers.push(target.view.handle.clone());
        let target = Target { root: load.root(), element: to, at: at(target), place: Place::Given };
        // SAFETY: each part lies inside its buffer, and the target's elements are distinct.
        unsafe { Map { graph, targets: vec![target] }.launch(client, &buffers, &words) };
    }
}

/// Rows of pixels, each of which has `channels` elements.
#[derive(CubeLaunch, CubeType)]
struct Pixels<S: Numeric> {
    values: Box<[S]>,
    rows: Walk,
    len: u32,
    channels: u32,
    /// From one pixel to the next, and from one channel to the next.
    strides: (usize, usize),
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn pad_pixels<S: Numeric, N: Size>(
    pixels: &Pixels<S>,
    out: &mut [Vector<S, N>],
    before: u32,
    channels: FastDivmod<u32>,
    row_vectors: FastDivmod<usize>,
    vectors: usize,
    #[define(S)] _storage: ElemType,
) {
    await_previous_kernel();
    if ABSOLUTE_POS < vectors {
        let (row, index) = row_vectors.div_mod(ABSOLUTE_POS);
        let start = pixels.rows.offset(row);
        let mut vector = Vector::<S, N>::new(S::from_int(0));
        #[unroll]
        for lane in 0..vector.vector_size() {
            let (place, channel) = channels.div_mod((index * vector.vector_size() + lane) as u32);
            let pixel = place - before;
            if pixel < pixels.len && channel < pixels.channels {
                let offset =
                    pixel as usize * pixels.strides.0 + channel as usize * pixels.strides.1;
                vector.insert(lane, pixels.values[start + offset]);
            }
        }
        out[ABSOLUTE_POS] = vector;
    }
}

/// A copy of `view` whose last two dimensions have the `sizes`, and are one aligned row in memory.
/// It has `before` pixels of zeros in front, and zeros wherever else `view` ends.
pub(super) fn padded(client: &Client, view: &View, before: usize, sizes: [usize; 2]) -> View {
    let (pixel, channel) = (view.rank() - 2, view.rank() - 1);
    let shape = [&view.shape[..pixel], &[sizes[0] * sizes[1]]].concat();
    let out = View::empty_with_pitch(client, &shape, view.dtype, ALIGNMENT);
    let width = (16 / view.dtype.size()).min(client.properties().hardware.max_vector_size);
    let row_vectors = out.width().next_multiple_of(ALIGNMENT) / width;
    let vectors = out.height() * row_vectors;
    let (cubes, units) = grid::units(client, vectors);
    let rows = walk(view.dims().collect::<Vec<_>>().into_iter().take(pixel));
    let (len, channels) = (view.shape[pixel] as u32, view.width() as u32);
    let strides = (view.strides[pixel], view.strides[channel]);
    // SAFETY: the kernel guards its vector, its pixel and its channel.
    unsafe {
        pad_pixels::launch_unchecked(
            client,
            cubes,
            units,
            grid::address_type([view, &out]),
            width,
            PixelsLaunch::new(view.buffer(), rows, len, channels, strides),
            BufferArg::from_raw_parts(out.handle.clone(), vectors * width),
            before as u32,
            sizes[1] as u32,
            row_vectors,
            vectors,
            view.dtype.storage(client),
        );
    }
    out.split_dim(pixel, sizes[0])
}

/// The weights of a convolution in which each `merged` groups are one, with zeros between them.
pub(super) fn block_diagonal(
    client: &Client,
    weights: &View,
    groups: usize,
    merged: usize,
) -> View {
    let mut shape = weights.shape.clone();
    shape[weights.rank() - 1] *= merged;
    let whole = View::empty_with_pitch(client, &shape, weights.dtype, ALIGNMENT);
    fill(client, &whole, 0.0);
    let blocks = weights.clone().split_dim(0, groups).split_dim(0, groups / merged);
    copy_into(client, &blocks, &diagonal(whole.clone().split_dim(0, groups / merged), merged));
    whole
}

/// The blocks that are not zero in weights of shape `[groups, outputs, taps.., inputs]`, each of
/// whose groups has `merged` of them. They are `[groups, merged, outputs, taps.., inputs]`.
pub(super) fn diagonal(weights: View, merged: usize) -> View {
    let mut blocks = weights.split_dim(1, merged);
    let last = blocks.rank() - 1;
    blocks.shape[last] /= merged;
    blocks.strides[1] += blocks.shape[last] * blocks.strides[last];
    blocks
}
