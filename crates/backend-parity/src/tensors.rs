//! Between Burn's tensors, the references' arrays and the kernels' views.

use bf16_kernels::{Dtype, View};
use bf16_reference::process::wants_vulkan;
use bf16_reference::{Array, Format};
use burn::backend::{Cube, DispatchDevice};
use burn::prelude::*;
use burn::tensor::DType;
use cubecl::prelude::Client;

/// A CUDA card, or a Vulkan device if there is none or `BF16_VULKAN` is set. Nothing is installed on it.
pub fn gpu() -> Device {
    bf16_autotune::install();
    let cuda = cubecl::Device::cuda(0).ok().filter(|_| !wants_vulkan());
    let device = cuda.map_or_else(|| cubecl::Device::vulkan(Default::default()), Ok);
    Device::new(
        device.expect("no CUDA or Vulkan device: run `cargo xtask test`, which sets one up"),
    )
}

pub fn client(device: &Device) -> Client {
    let DispatchDevice::Cube(device) = device.as_dispatch().clone().inner() else {
        panic!("not a GPU")
    };
    device.client()
}

pub fn format(dtype: DType) -> Format {
    Format::named(dtype.name())
}

pub fn upload<const D: usize>(array: &Array, dtype: DType, device: &Device) -> Tensor<D> {
    Tensor::from_data(
        TensorData::new(array.to_f32(), array.shape.clone()).convert_dtype(dtype),
        (device, dtype),
    )
}

pub fn indices<const D: usize>(array: &Array, device: &Device) -> Tensor<D, Int> {
    Tensor::from_data(
        TensorData::new(
            array.values.iter().map(|&index| index as i32).collect(),
            array.shape.clone(),
        ),
        device,
    )
}

pub fn download<const D: usize>(tensor: Tensor<D>) -> Array {
    Array::new(&tensor.dims(), tensor.into_data().iter::<f64>())
}

/// The memory of `tensor`, for a peer to work on.
pub fn view<const D: usize>(tensor: Tensor<D>) -> View {
    let tensor = tensor.without_autodiff().try_into_primitive::<Cube>().expect("a tensor on a GPU");
    #[cfg(feature = "fusion")]
    let tensor = tensor.client.clone().resolve_tensor_float::<burn_cubecl::CubeBackend>(tensor);
    let dtype = [Dtype::Bf16, Dtype::F16, Dtype::F32]
        .into_iter()
        .find(|dtype| dtype.name() == tensor.dtype.name());
    // SAFETY: a tensor's elements lie inside its handle.
    unsafe {
        View::new(
            tensor.handle,
            tensor.meta.shape,
            tensor.meta.strides,
            dtype.expect("a type of ours"),
        )
    }
}
