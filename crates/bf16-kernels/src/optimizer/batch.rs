//! How one launch reaches the tensors of many parameters.
//!
//! Each parameter is a slot among the kernel's arguments, and owns a range of blocks. A block finds
//! its slot, and reaches that slot's buffers by their distance from the first slot's. Only CUDA
//! gives a buffer's address, so elsewhere a launch has one slot.

use cubecl::prelude::*;

use crate::dtype::widen_one;
use crate::expression::{Affine, Element};
use crate::grid::CUBE_UNITS;
use crate::math::is_cuda;
use crate::{Dtype, View};

/// The most parameters in one launch.
pub const MOST_PARAMETERS: usize = 30;
/// Elements in one access. Four f32 are the widest, so neighbouring threads touch neighbouring memory.
pub(super) const WIDTH: usize = 4;
/// Accesses by each thread.
pub(super) const ROUNDS: usize = 4;
pub(super) const BLOCK_ELEMENTS: usize = CUBE_UNITS * WIDTH * ROUNDS;

pub(super) type Four = Const<WIDTH>;

/// The numbers of a slot, by their places in its list.
pub(super) const FIRST_BLOCK: usize = 0;
/// Where its sums of squares start, and how many they are.
pub(super) const FIRST_PARTIAL: usize = 1;
pub(super) const PARTIALS: usize = 2;
/// The weights are rows of `COLUMNS` that start `PITCH` apart, and end at `SPAN`.
pub(super) const SPAN: usize = 3;
const PITCH: usize = 4;
const COLUMNS: usize = 5;
/// The gradient's two inner sizes and three strides. The first is 0 if it lies as the weights do.
const INNER: usize = 6;
const MIDDLE: usize = 7;
const STRIDES: usize = 8;
const NUMBERS: usize = 11;

/// The layout that a step gives to weights of this shape and type, and to their state.
pub fn layout(shape: &[usize], dtype: Dtype) -> Affine {
    Affine::for_tensor(shape, 0..shape.len(), Element::Float(dtype))
}

/// The length and the pitch of the rows of a tensor that has a [`layout`].
pub(super) fn rows(shape: &[usize], at: &Affine) -> (usize, usize) {
    let axes = crate::expression::coalesce(shape, &Vec::from_iter(0..shape.len()), &[at]);
    (axes[0].size, axes.get(1).map_or(axes[0].size, |rows| rows.strides[0] as usize))
}

/// The gradients of a launch, and where each slot's elements lie.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Gradients<G: Numeric> {
    buffers: Sequence<Box<[G]>>,
    numbers: Sequence<Sequence<InputScalar>>,
    /// One f32 by which all are multiplied.
    scale: ComptimeOption<Box<[f32]>>,
}

/// The slot that this block works on.
#[derive(CubeType)]
pub(super) struct Slot {
    pub(super) index: u32,
    pub(super) numbers: Array<usize>,
    /// Of its gradient from the first slot's.
    distance: usize,
}

#[cube]
impl<G: Numeric> Gradients<G> {
    pub(super) fn slot(&self) -> Slot {
        let mut index = 0u32;
        #[unroll]
        for slot in 1..self.numbers.len() {
            index += u32::cast_from(CUBE_POS >= self.numbers[slot][FIRST_BLOCK].get::<usize>());
        }
        let mut numbers = Array::<usize>::new(NUMBERS);
        #[unroll]
        for slot in 0..self.numbers.len() {
            if index == comptime![slot as u32] {
                #[unroll]
                for i in 0..NUMBERS {
                    numbers[i] = self.numbers[slot][i].get::<usize>();
                }
            }
        }
        Slot { index, numbers, distance: distance::<G>(&self.buffers, index, false) }
    }

    /// The gradient of the weights from `position` on, with 0 for padding; and the first one's
    /// row-major index.
    pub(super) fn read(&self, slot: &Slot, position: usize) -> (Vector<f32, Four>, usize) {
        let (pitch, columns, inner) =
            (slot.numbers[PITCH], slot.numbers[COLUMNS], slot.numbers[INNER]);
        let mut column = position;
        let mut first = position;
        if pitch != columns {
            column = position % pitch;
            first = position / pitch * columns + column;
        }
        let mut places = Array::<usize>::new(WIDTH);
        #[unroll]
        for i in 0..WIDTH {
            places[i] = position + i;
        }
        let is_walked = inner > 0;
        if is_walked {
            #[unroll]
            for i in 0..WIDTH {
                let (line, middle) = ((first + i) / inner, slot.numbers[MIDDLE]);
                places[i] = (first + i) % inner * slot.numbers[STRIDES]
                    + line % middle * slot.numbers[STRIDES + 1]
                    + line / middle * slot.numbers[STRIDES + 2];
            }
        }
        let mut values = Vector::<f32, Four>::empty();
        #[unroll]
        for i in 0..WIDTH {
            let exists = column + i < columns && position < slot.numbers[SPAN];
            let value = self.buffers[0usize][slot.distance + select(exists, places[i], 0usize)];
            values.insert(i, select(exists, widen_one::<G>(value), 0.0f32));
        }
        #[comptime]
        if let ComptimeOption::Some(scale) = &self.scale {
            values *= Vector::new(scale[0]);
        }
        (values, first)
    }
}

/// How many elements lie from the first of `buffers` to the one at `index`. It may wrap.
#[cube]
pub(super) fn distance<T: CubePrimitive>(
    buffers: &Sequence<Box<[T]>>,
    index: u32,
    #[comptime] is_written: bool,
) -> usize {
    if comptime![buffers.len() > 1] {
        let first = address::<T>(&buffers[0usize], is_written);
        let mut own = first;
        #[unroll]
        for slot in 1..buffers.len() {
            let other = address::<T>(&buffers[slot], is_written);
            own = select(index == comptime![slot as u32], other, own);
        }
        let bytes = T::size();
        usize::cast_from(i64::reinterpret(own - first) / comptime![bytes as i64])
    } else {
        0usize.runtime()
    }
}

#[cube]
fn address<T: CubePrimitive>(buffer: &[T], #[comptime] is_written: bool) -> u64 {
    if is_written {
        crate::ptx::transfer::written_address::<T>(buffer)
    } else {
        crate::ptx::transfer::global_address::<T>(buffer)
    }
}

/// A gradient that the kernels can read, for weights that lie at `at`.
pub(super) struct Walked {
    gradient: View,
    numbers: [usize; NUMBERS],
}

impl Walked {
    pub(super) fn new(client: &Client, gradient: &View, at: &Affine) -> Self {
        /// Past this size, a transposed gradient is worth a pass of its own.
        const LARGE: usize = 1 << 18;

        let shape = gradient.shape();
        let own = gradient.affine();
        let axes = crate::expression::coalesce(shape, &Vec::from_iter(0..shape.len()), &[&own]);
        if own != *at && (axes.len() > 3 || (gradient.len() > LARGE && axes[0].strides[0] > 1)) {
            return Self::new(client, &gradient.relaid(client, at), at);
        }
        let mut numbers = [0; NUMBERS];
        numbers[SPAN] = at.span(shape);
        (numbers[COLUMNS], numbers[PITCH]) = rows(shape, at);
        if own != *at {
            (numbers[INNER], numbers[MIDDLE]) =
                (axes[0].size, axes.get(1).map_or(1, |axis| axis.size));
            for (index, axis) in axes.iter().enumerate() {
                numbers[STRIDES + index] = axis.strides[0] as usize;
            }
        }
        Self { gradient: gradient.clone(), numbers }
    }

    pub(super) fn dtype(&self) -> Dtype {
        self.gradient.dtype
    }

    pub(super) fn blocks(&self) -> usize {
        self.numbers[SPAN].div_ceil(BLOCK_ELEMENTS)
    }

    /// Says which sums of squares are this gradient's.
    pub(super) fn with_partials(&mut self, first: usize, count: usize) {
        (self.numbers[FIRST_PARTIAL], self.numbers[PARTIALS]) = (first, count);
    }

    pub(super) fn partials(&self) -> usize {
        self.numbers[PARTIALS]
    }

    fn is_huge(&self) -> bool {
        self.numbers[SPAN].max(self.gradient.span()) >= 1 << 31
    }
}

/// One launch's share of the parameters.
pub(super) struct Batch<'a> {
    walked: &'a [Walked],
    /// The place of its first parameter among all.
    first: usize,
    slots: usize,
}

impl<'a> Batch<'a> {
    /// Cuts `all` into launches, for a kernel that takes `buffers` of each.
    pub(super) fn cut(client: &Client, all: &'a [Walked], buffers: usize) -> Vec<Self> {
        /// A kernel's arguments are limited to 4,096 bytes.
        const BYTES: usize = 3_900;
        /// A slot that is not used costs the host as much as one that is.
        const FEW: usize = 8;

        let most = match is_cuda(client.properties()) && !all.iter().any(Walked::is_huge) {
            true => (BYTES / (16 * buffers + 4 * NUMBERS)).min(MOST_PARAMETERS),
            false => 1,
        };
        let batch = |(index, walked): (usize, &'a [Walked])| Self {
            walked,
            first: index * most,
            slots: if walked.len() <= FEW { FEW.min(most) } else { most },
        };
        all.chunks(most).enumerate().map(batch).collect()
    }

    /// For each slot, its parameter's place among all. Spare slots repeat the first.
    pub(super) fn parameters(&self) -> impl Iterator<Item = usize> {
        (0..self.slots).map(|slot| self.first + if slot < self.walked.len() { slot } else { 0 })
    }

    /// Of its gradients.
    pub(super) fn dtype(&self) -> Dtype {
        self.walked[0].dtype()
    }

    pub(super) fn address_type(&self) -> AddressType {
        match self.slots > 1 || self.walked[0].is_huge() {
            true => AddressType::U64,
            false => AddressType::U32,
        }
    }

    /// The argument, and the number of blocks. Each parameter gets `blocks` of them.
    pub(super) fn gradients<G: Numeric>(
        &self,
        scale: Option<&View>,
        blocks: impl Fn(&Walked) -> usize,
    ) -> (GradientsLaunch<G>, usize) {
        let is_huge = self.walked[0].is_huge();
        let number = if is_huge { u64::elem_type_native() } else { u32::elem_type_native() };
        let (mut buffers, mut lists, mut total) = (SequenceArg::new(), SequenceArg::new(), 0);
        for (slot, parameter) in self.parameters().enumerate() {
            let walked = &self.walked[parameter - self.first];
            let mut numbers = walked.numbers;
            if slot < self.walked.len() {
                numbers[FIRST_BLOCK] = total;
                total += blocks(walked);
            } else {
                numbers[FIRST_BLOCK] = u32::MAX as usize;
            }
            buffers.push(walked.gradient.buffer());
            lists.push(numbers.into_iter().map(|value| InputScalar::new(value, number)).collect());
        }
        (GradientsLaunch::new(buffers, lists, scale.map(View::buffer).into()), total)
    }
}
