//! Burn's types and tensors, as the engine knows them.

use bf16_engine::{Element, Tensor};
use bf16_kernels::{Dtype, View};
use burn::backend::Cube;
use burn::backend::cubecl::dtype_to_elem_type;
use burn::backend::tensor::FloatTensor;
use burn::tensor::{BoolStore, DType, Shape};
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::Client;
use cubecl::zspace::metadata::Metadata;

/// A tensor of any kind below autodiff.
pub(crate) type Raw = FloatTensor<Cube>;

/// An output's shape and type, which Burn needs before the kernel runs.
pub(crate) type Spec = (Shape, DType);

pub(crate) fn spec(tensor: &Raw) -> Spec {
    use burn::backend::TensorMetadata;
    (tensor.shape(), tensor.dtype())
}

#[cfg(feature = "fusion")]
pub(crate) fn has_same_elements(x: &Raw, y: &Raw) -> bool {
    x.id == y.id && x.client.device() == y.client.device()
}

#[cfg(not(feature = "fusion"))]
pub(crate) fn has_same_elements(x: &Raw, y: &Raw) -> bool {
    let place = |x: &Raw| (x.handle.memory.descriptor().id, x.handle.offset_start, x.dtype);
    place(x) == place(y) && x.meta == y.meta
}

pub(crate) fn kernel_dtype(dtype: DType) -> Option<Dtype> {
    match dtype {
        DType::BF16 => Some(Dtype::Bf16),
        DType::F16 => Some(Dtype::F16),
        DType::F32 => Some(Dtype::F32),
        _ => None,
    }
}

/// `None` for a type that the engine cannot hold.
pub(crate) fn element(dtype: DType) -> Option<Element> {
    match dtype {
        DType::Bool(BoolStore::Native) => None,
        DType::Bool(_) => Some(Element::Bool(dtype_to_elem_type(dtype))),
        _ if dtype.is_int() || dtype.is_uint() => Some(Element::Int(dtype_to_elem_type(dtype))),
        _ => kernel_dtype(dtype).map(Element::Float),
    }
}

/// # Panics
/// If the engine cannot hold its type.
pub(crate) fn from_burn(tensor: CubeTensor) -> Tensor {
    let CubeTensor { handle, meta, dtype, .. } = burn_cubecl::kernel::untile(tensor);
    let element = element(dtype).unwrap_or_else(|| panic!("our kernels cannot read {dtype:?}"));
    // SAFETY: a tensor's elements lie inside its handle.
    unsafe { View::new(handle, meta.shape, meta.strides, element) }
}

pub(crate) fn to_burn(
    tensor: Tensor,
    dtype: DType,
    client: &Client,
    device: &cubecl::Device,
) -> CubeTensor {
    let (handle, shape, strides, stored) = tensor.into_parts();
    // Burn takes the declared type on trust.
    assert_eq!(Some(stored), element(dtype), "a tensor must have the type that was declared");
    CubeTensor::new(client.clone(), handle, Metadata::new(shape, strides), device.clone(), dtype)
}
