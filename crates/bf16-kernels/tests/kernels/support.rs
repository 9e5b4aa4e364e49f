use bf16_kernels::index::IndexView;
use bf16_kernels::{Dtype, View};
use bf16_reference::process::wants_vulkan;
use bf16_reference::{Array, Format, Tolerance};
use cubecl::Device;
use cubecl::prelude::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

pub const HALVES: [Dtype; 2] = [Dtype::Bf16, Dtype::F16];

pub fn client() -> Client {
    let cuda = Device::cuda(0).ok().filter(|_| !wants_vulkan());
    let device = cuda.map_or_else(|| Device::vulkan(Default::default()), Ok);
    device.expect("no CUDA or Vulkan device: run `cargo xtask test`, which sets one up").client()
}

pub fn on_cuda() -> bool {
    client().name() == "cuda"
}

pub fn format(dtype: Dtype) -> Format {
    Format::named(dtype.name())
}

/// Seeded, so that a failure repeats.
pub fn cases(cases: u32) -> Config {
    let seed = RngSeed::Fixed(16);
    Config {
        cases,
        rng_seed: seed,
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    }
}

pub fn half() -> impl Strategy<Value = Dtype> {
    prop::sample::select(HALVES.to_vec())
}

/// How a tensor lies in memory.
#[derive(Clone, Copy, Debug)]
pub enum Layout {
    Dense,
    /// Rows padded to 16 bytes and more, as CUDA's allocator leaves them.
    Pitched,
    /// Pitched, with the last two dimensions exchanged.
    Transposed,
    /// The dimensions in reverse order, unpadded.
    Reversed,
    /// Every other element, so that no dimension is contiguous.
    Spread,
}

pub fn layout() -> impl Strategy<Value = Layout> {
    use Layout::*;
    prop::sample::select(vec![Dense, Pitched, Transposed, Reversed, Spread])
}

pub fn upload(array: &Array, dtype: Dtype) -> View {
    View::from_values(&client(), &array.to_f32(), &array.shape, dtype)
}

/// Gaps hold NaN, so a kernel that reads one cannot pass.
pub fn upload_as(array: &Array, dtype: Dtype, layout: Layout) -> View {
    let rank = array.shape.len();
    let mut inner_first: Vec<_> = (0..rank).rev().collect();
    match layout {
        Layout::Transposed if rank > 1 => inner_first.swap(0, 1),
        Layout::Reversed => inner_first.reverse(),
        _ => {}
    }
    let mut strides = vec![0; rank];
    let mut len = if matches!(layout, Layout::Spread) { 2 } else { 1 };
    for &dim in &inner_first {
        strides[dim] = len;
        len *= array.shape[dim].max(1);
        if dim == inner_first[0] && matches!(layout, Layout::Pitched | Layout::Transposed) {
            len = (len + 1).next_multiple_of(8);
        }
    }
    let mut memory = vec![f32::NAN; len];
    Array::from_fn(&array.shape, |position| {
        let offset: usize = position.iter().zip(&strides).map(|(at, stride)| at * stride).sum();
        memory[offset] = array.at(position) as f32;
        0.0
    });
    let handle = View::from_values(&client(), &memory, &[len], dtype).into_parts().0;
    // SAFETY: `len` covers every offset.
    unsafe { View::new(handle, array.shape.clone().into(), strides.into(), dtype) }
}

pub fn download(view: &View) -> Array {
    Array::new(view.shape(), view.to_values(&client()).unwrap())
}

/// Leaves NaN in the memory that the next result of this shape is likely to get, so that an
/// element which a kernel skips cannot hold the right value from an earlier launch.
pub fn spoil_free_memory(shape: &[usize], dtype: Dtype) {
    let len: usize = shape.iter().product();
    let padded = len / shape.last().map_or(1, |&n| n.max(1))
        * shape.last().map_or(1, |n| n.next_multiple_of(8));
    let spoiled = [len, padded].map(|len| upload(&Array::full(&[len], f64::NAN), dtype));
    spoiled.iter().for_each(|view| drop(download(view)));
}

pub fn float() -> impl Strategy<Value = Dtype> {
    prop::sample::select(vec![Dtype::Bf16, Dtype::Bf16, Dtype::F16, Dtype::F32])
}

/// As i64, which need not be in range.
pub fn upload_indices(indices: &[i64], shape: &[usize]) -> IndexView {
    let (_, shape, strides, _) = View::empty(&client(), shape, Dtype::F32).into_parts();
    let handle = client().create_from_slice(bytemuck::cast_slice(&[indices, &[0, 0]].concat()));
    // SAFETY: the view is dense, and there is an index for each element.
    unsafe { View::new(handle, shape, strides, i64::elem_type_native()) }
}

#[track_caller]
pub fn assert_rounded(view: &View, expected: &Array, what: &str) {
    Tolerance::one_rounding(format(view.dtype())).assert(&download(view), expected, what);
}

#[track_caller]
pub fn assert_summed(view: &View, expected: &Array, what: &str) {
    Tolerance::long_sum(format(view.dtype())).assert(&download(view), expected, what);
}
