use cubecl::prelude::*;
use cubecl::server::{Handle, ServerError};
use cubecl::zspace::{Shape, Strides};

use crate::Dtype;

/// The widest memory access, and the alignment that Hopper's copy engine needs.
pub(crate) const VECTOR_BYTES: usize = 16;
/// Half elements in such a vector.
pub(crate) const ALIGNMENT: usize = VECTOR_BYTES / 2;

/// A tensor in device memory, with any strides.
#[derive(Clone, Debug)]
pub struct View<T = Dtype> {
    pub(crate) handle: Handle,
    pub(crate) shape: Shape,
    pub(crate) strides: Strides,
    pub(crate) dtype: T,
}

impl<T> View<T> {
    /// Strides count elements.
    ///
    /// # Safety
    /// Kernels do not check bounds: every element must lie inside `handle`.
    pub unsafe fn new(handle: Handle, shape: Shape, strides: Strides, dtype: T) -> Self {
        assert_eq!(shape.len(), strides.len(), "one stride per dimension");
        Self { handle, shape, strides, dtype }
    }

    /// The handle, shape, strides and element type.
    pub fn into_parts(self) -> (Handle, Shape, Strides, T) {
        (self.handle, self.shape, self.strides, self.dtype)
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The distance between neighbours along each dimension, in elements.
    pub fn strides(&self) -> &[usize] {
        &self.strides
    }

    /// The view with dimensions `a` and `b` exchanged.
    pub fn swap_dims(mut self, a: usize, b: usize) -> Self {
        self.shape.swap(a, b);
        self.strides.swap(a, b);
        self
    }

    /// The view with dimension `from` moved to place `to`.
    pub(crate) fn move_dim(mut self, from: usize, to: usize) -> Self {
        let (size, stride) = (self.shape.remove(from), self.strides.remove(from));
        self.shape.insert(to, size);
        self.strides.insert(to, stride);
        self
    }

    /// The view with dimension `dim` cut into `parts` of equal size, which a new one counts.
    pub(crate) fn split_dim(mut self, dim: usize, parts: usize) -> Self {
        self.shape[dim] /= parts;
        self.strides.insert(dim, self.shape[dim] * self.strides[dim]);
        self.shape.insert(dim, parts);
        self
    }

    /// The view with its last two dimensions exchanged.
    pub fn transposed(self) -> Self {
        let last = self.rank() - 1;
        self.swap_dims(last - 1, last)
    }

    /// The view with leading dimensions of size 1 added or dropped until it has `rank`.
    pub fn with_rank(mut self, rank: usize) -> Self {
        while self.rank() < rank {
            self.strides.insert(0, self.shape.first().map_or(1, |size| size * self.strides[0]));
            self.shape.insert(0, 1);
        }
        while self.rank() > rank {
            assert_eq!(self.shape.remove(0), 1, "only dimensions of size 1 can be dropped");
            self.strides.remove(0);
        }
        self
    }

    pub(crate) fn rank(&self) -> usize {
        self.shape.len()
    }

    pub(crate) fn len(&self) -> usize {
        self.shape.num_elements()
    }

    /// The size of the last dimension.
    pub(crate) fn width(&self) -> usize {
        self.shape[self.rank() - 1]
    }

    /// The product of the other sizes.
    pub(crate) fn height(&self) -> usize {
        self.shape[..self.rank() - 1].iter().product()
    }

    /// The view repeated to `shape`, along dimensions that it has as 1.
    pub fn broadcast(mut self, shape: &[usize]) -> Self {
        self = self.with_rank(shape.len());
        for (dim, &size) in shape.iter().enumerate() {
            if self.shape[dim] != size {
                assert_eq!(self.shape[dim], 1, "cannot broadcast to {shape:?}");
                (self.shape[dim], self.strides[dim]) = (size, 0);
            }
        }
        self
    }

    /// Sizes and strides, outermost first.
    pub(crate) fn dims(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> + Clone + '_ {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// Elements from the first to the last, inclusive.
    pub(crate) fn span(&self) -> usize {
        match self.len() {
            0 => 0,
            _ => 1 + self.dims().map(|(size, stride)| (size - 1) * stride).sum::<usize>(),
        }
    }

    pub(crate) fn starts_at_multiple_of(&self, bytes: usize) -> bool {
        self.handle.offset_start.unwrap_or(0).is_multiple_of(bytes as u64)
    }

    pub(crate) fn buffer(&self) -> BufferArg {
        // SAFETY: `new` promises that the span lies inside the handle.
        unsafe { BufferArg::from_raw_parts(self.handle.clone(), self.span()) }
    }
}

/// A flag or a counter that many launches share. It is as good after a launch that failed as before,
/// so it is bound with an empty range, which CubeCL cannot mark as unwritten. Marked, it would stop
/// every later launch that takes it.
///
/// # Safety
/// `handle` must hold `len` elements, and the kernel must not ask for its length.
pub(crate) unsafe fn shared_counter(handle: &Handle, len: usize) -> BufferArg {
    let mut binding = handle.clone().binding();
    binding.size -= binding.size_in_used();
    // SAFETY: the caller's contract. The memory is found by its offsets, which are unchanged.
    unsafe { BufferArg::from_raw_parts_binding(binding, len) }
}

impl View {
    /// An uninitialised row-major tensor.
    pub fn empty(client: &Client, shape: &[usize], dtype: Dtype) -> Self {
        Self::empty_with_pitch(client, shape, dtype, 1)
    }

    /// An uninitialised row-major tensor whose rows start at multiples of `multiple` elements.
    pub(crate) fn empty_with_pitch(
        client: &Client,
        shape: &[usize],
        dtype: Dtype,
        multiple: usize,
    ) -> Self {
        let (strides, elements) = row_major(shape, multiple);
        // Vulkan cannot bind an empty buffer, and copies whole words.
        let bytes = (elements * dtype.size()).max(1).next_multiple_of(VECTOR_BYTES);
        Self { handle: client.empty(bytes), shape: shape.into(), strides, dtype }
    }

    /// An uninitialised tensor with room for a whole vector at the end of its last row.
    pub(crate) fn empty_strided(
        client: &Client,
        shape: &[usize],
        strides: &[usize],
        dtype: Dtype,
    ) -> Self {
        let last = shape.iter().zip(strides).map(|(size, stride)| size.saturating_sub(1) * stride);
        let memory = Self::empty_with_pitch(client, &[last.sum::<usize>() + 1], dtype, ALIGNMENT);
        Self { shape: shape.into(), strides: strides.into(), ..memory }
    }

    /// Rounds `values` to `dtype` and uploads them as a row-major tensor.
    pub fn from_values(client: &Client, values: &[f32], shape: &[usize], dtype: Dtype) -> Self {
        let (strides, elements) = row_major(shape, 1);
        assert_eq!(values.len(), elements, "one value per element of {shape:?}");
        let mut bytes = dtype.encode(values);
        bytes.resize(bytes.len().max(1).next_multiple_of(VECTOR_BYTES), 0);
        Self { handle: client.create_from_slice(&bytes), shape: shape.into(), strides, dtype }
    }

    /// Waits for the tensor, and returns its elements in row-major order.
    pub fn to_values(&self, client: &Client) -> Result<Vec<f32>, ServerError> {
        let bytes = client.read_one(self.handle.clone())?;
        let mut offsets = vec![0];
        for (size, stride) in self.dims() {
            offsets =
                offsets.iter().flat_map(|at| (0..size).map(move |i| at + i * stride)).collect();
        }
        let size = self.dtype.size();
        Ok(offsets.iter().map(|at| self.dtype.decode(&bytes[at * size..][..size])).collect())
    }

    /// Whether a kernel may write over it: nothing else holds it, and its elements are distinct.
    pub fn is_writable(&self) -> bool {
        let mut dims: Vec<_> = self.dims().filter(|&(size, _)| size > 1).collect();
        dims.sort_by_key(|&(_, stride)| stride);
        let reach = dims
            .iter()
            .try_fold(1, |reach, &(size, stride)| (stride >= reach).then_some(size * stride));
        self.handle.can_mut() && reach.is_some()
    }

    /// The elements of a dense row-major view in another shape.
    pub(crate) fn reshaped(self, shape: &[usize]) -> Self {
        assert!(self.span() == self.len() && shape.iter().product::<usize>() == self.len());
        Self { shape: shape.into(), strides: row_major(shape, 1).0, ..self }
    }

    /// The same elements in `shape`, if strides can describe that.
    pub(crate) fn viewed_as(self, shape: &[usize]) -> Option<Self> {
        let mut strides = Strides::new(shape);
        let mut old = self.dims().rev().filter(|&(size, _)| size != 1);
        // A run of evenly spaced elements that no new dimension has taken yet.
        let (mut left, mut step) = (1usize, 1);
        for (dim, &size) in shape.iter().enumerate().rev() {
            while !left.is_multiple_of(size) {
                let (outer, stride) = old.next()?;
                step = if left == 1 { stride } else { (stride == left * step).then_some(step)? };
                left *= outer;
            }
            strides[dim] = step;
            (left, step) = (left / size.max(1), step * size);
        }
        drop(old);
        Some(Self { shape: shape.into(), strides, ..self })
    }

    /// The row-major tensor of `shape` that starts where this view does, if the buffer holds it.
    pub(crate) fn densely_extended(mut self, shape: &[usize]) -> Option<Self> {
        let (strides, elements) = row_major(shape, 1);
        self.handle.offset_end = None;
        let fits = (elements * self.dtype.size()) as u64 <= self.handle.size_in_used();
        fits.then(|| Self { shape: shape.into(), strides, ..self })
    }

    /// How many elements after `other` this view starts, if they share a buffer.
    pub(crate) fn distance_from(&self, other: &Self) -> Option<usize> {
        let [own, other] = [self, other].map(|view| {
            (view.handle.memory.descriptor().id, view.handle.offset_start.unwrap_or(0) as usize)
        });
        own.1
            .checked_sub(other.1)
            .filter(|_| own.0 == other.0)
            .map(|bytes| bytes / self.dtype.size())
    }

    /// An uninitialised row-major tensor of the same shape and type.
    pub(crate) fn empty_like(&self, client: &Client) -> Self {
        Self::empty(client, &self.shape, self.dtype)
    }

    /// The element type.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// Elements `start..start + len` of dimension `dim`. Vulkan can bind the result only if it
    /// starts at a multiple of the device's buffer alignment.
    pub fn narrow(mut self, dim: usize, start: usize, len: usize) -> Self {
        assert!(
            start.saturating_add(len) <= self.shape[dim],
            "the range must lie inside the dimension"
        );
        self.shape[dim] = len;
        if self.len() > 0 {
            let skipped = start * self.strides[dim] * self.dtype.size();
            self.handle = self.handle.offset_start(skipped as u64);
        }
        self
    }

    /// Whether dimension `dim` can be read `width` elements at a time.
    pub(crate) fn fits_vectors(&self, dim: usize, width: usize) -> bool {
        width == 1 || (self.shape[dim].is_multiple_of(width) && self.lines_align(dim, width))
    }

    /// Whether dimension `dim` is contiguous, and always starts at a multiple of `width` elements.
    pub(crate) fn lines_align(&self, dim: usize, width: usize) -> bool {
        let aligned = |(d, (size, stride)): (usize, (usize, usize))| {
            size == 1 || if d == dim { stride == 1 } else { stride.is_multiple_of(width) }
        };
        self.starts_at_multiple_of(width * self.dtype.size())
            && self.dims().enumerate().all(aligned)
    }
}

/// The strides, and the elements to allocate.
pub(crate) fn row_major(shape: &[usize], pitch_multiple: usize) -> (Strides, usize) {
    let mut strides = Strides::new(shape);
    let mut elements = 1;
    for (dim, &size) in shape.iter().enumerate().rev() {
        strides[dim] = elements;
        elements *=
            if dim + 1 == shape.len() { size.next_multiple_of(pitch_multiple) } else { size };
    }
    (strides, elements)
}
