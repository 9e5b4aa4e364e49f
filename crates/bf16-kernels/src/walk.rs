use cubecl::prelude::*;

use crate::View;

/// Maps a row-major index over some dimensions to an offset in memory.
#[derive(CubeLaunch, CubeType)]
pub(crate) struct Walk {
    /// Innermost first, and without the outermost, which no index exceeds.
    sizes: Sequence<usize>,
    strides: Sequence<usize>,
}

#[cube]
impl Walk {
    pub(crate) fn offset(&self, index: usize) -> usize {
        let inner = self.sizes.len();
        let mut rest = index;
        let mut offset = 0usize;
        #[unroll]
        for dim in 0..inner {
            offset += rest % self.sizes[dim] * self.strides[dim];
            rest /= self.sizes[dim];
        }
        offset + rest * self.strides[inner]
    }
}

/// A walk over `dims`, given as sizes and strides, outermost first. Neighbours that are
/// contiguous with each other merge, so a dense tensor costs no division.
pub(crate) fn walk(dims: impl DoubleEndedIterator<Item = (usize, usize)>) -> WalkLaunch {
    let (mut sizes, mut strides) = (SequenceArg::new(), SequenceArg::new());
    let mut dims = dims.rev().filter(|&(size, _)| size != 1);
    let (mut size, mut stride) = dims.next().unwrap_or((1, 0));
    for (outer_size, outer_stride) in dims {
        if outer_stride == size * stride {
            size *= outer_size;
        } else {
            sizes.push(size);
            strides.push(stride);
            (size, stride) = (outer_size, outer_stride);
        }
    }
    strides.push(stride);
    WalkLaunch::new(sizes, strides)
}

/// A walk over the whole of `view`, in vectors of `width` along its last dimension.
pub(crate) fn vector_walk<T>(view: &View<T>, width: usize) -> WalkLaunch {
    let in_vectors = |dim| match (view.shape[dim], view.strides[dim]) {
        (size, stride) if dim + 1 == view.rank() => (size / width, stride),
        (size, stride) => (size, stride / width),
    };
    walk((0..view.rank()).map(in_vectors))
}

/// A walk over the starts of the rows of `view`, in units of `width` elements.
pub(crate) fn line_walk(view: &View, width: usize) -> WalkLaunch {
    walk((0..view.rank() - 1).map(|dim| (view.shape[dim], view.strides[dim] / width)))
}
