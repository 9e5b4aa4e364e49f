//! Uploads a large float tensor through pinned memory, converting it on the way on several cores.

use burn::backend::ops::FloatTensorOps;
use burn::backend::{Dispatch, DispatchDevice, DispatchTensor};
use burn::tensor::{DType, TensorData, bf16, f16};
use cubecl::bytes::Bytes;
use half::slice::HalfFloatSliceExt;

use crate::installed::Installed;

/// In bytes. The pool keeps pinned memory for good, so a larger tensor goes the plain way.
const PINNED: std::ops::RangeInclusive<usize> = 1 << 20..=256 << 20;
/// The fewest elements that are worth a thread.
const SHARE: usize = 1 << 19;
/// More would only wait for the memory bus.
const MOST_THREADS: usize = 8;

pub(crate) fn upload(data: TensorData, dtype: DType, device: &DispatchDevice) -> DispatchTensor {
    crate::integers::check_upload(&data, dtype, device);
    let is_large = PINNED.contains(&(data.num_elements() * dtype.size()));
    let installed = is_large.then(|| Installed::on(device)).flatten();
    let bytes = installed.as_ref().and_then(|installed| staged(&data, dtype, installed));
    let Some(bytes) = bytes else {
        return Dispatch::float_from_data(data.convert_dtype(dtype), device);
    };
    let shape = data.shape().clone();
    if data.num_elements() >= MOST_THREADS * SHARE {
        // Returning its pages to the system would hold up the caller.
        std::thread::spawn(move || drop(data));
    }
    #[cfg(feature = "fusion")]
    if let Some(installed) = installed.filter(|_| !crate::capture::is_capturing()) {
        return beside_the_queue(bytes, &(shape, dtype), device, &installed);
    }
    Dispatch::float_from_data(TensorData::from_bytes(bytes, shape, dtype), device)
}

/// `data` as `dtype`, in pinned memory. `None` for other types, and off CUDA, which alone has any.
fn staged(data: &TensorData, dtype: DType, installed: &Installed) -> Option<Bytes> {
    let convert: fn(&[u8], &mut [u8]) = match (data.dtype(), dtype) {
        _ if installed.client.name() != "cuda" => return None,
        (DType::F32, DType::BF16) => |from, to| narrow::<bf16>(from, to),
        (DType::F32, DType::F16) => |from, to| narrow::<f16>(from, to),
        (from, to) if from == to && from.is_float() => |from, to| to.copy_from_slice(from),
        _ => return None,
    };
    let (len, sizes) = (data.num_elements(), [data.dtype(), dtype].map(|dtype| dtype.size()));
    let source = Some(data.as_bytes())
        .filter(|bytes| bytes.len() == len * sizes[0] && bytes.as_ptr().addr() % sizes[0] == 0)?;
    let mut pinned = installed.client.pinned(len * sizes[1]).ok()?;
    let share = len.div_ceil(MOST_THREADS).max(SHARE);
    // Not on rayon's pool, all of whose threads a data loader may have blocked.
    std::thread::scope(|scope| {
        let mut parts = source.chunks(share * sizes[0]).zip(pinned.chunks_mut(share * sizes[1]));
        let own = parts.next();
        parts.for_each(|(from, to)| drop(scope.spawn(move || convert(from, to))));
        own.into_iter().for_each(|(from, to)| convert(from, to));
    });
    Some(pinned)
}

fn narrow<H: bytemuck::Pod>(from: &[u8], to: &mut [u8])
where
    [H]: HalfFloatSliceExt,
{
    bytemuck::cast_slice_mut::<_, H>(to).convert_from_f32_slice(bytemuck::cast_slice(from));
}

/// Copies on a stream of its own, so that the transfer overlaps the kernels that are queued.
#[cfg(feature = "fusion")]
fn beside_the_queue(
    bytes: Bytes,
    (shape, dtype): &crate::types::Spec,
    device: &DispatchDevice,
    installed: &Installed,
) -> DispatchTensor {
    use bf16_kernels::View;
    use bf16_kernels::expression::Affine;
    const COPY_STREAM: burn::tensor::StreamId = burn::tensor::StreamId { value: u64::MAX - 1 };

    let Some(element) = crate::types::element(*dtype) else {
        return Dispatch::float_from_data(
            TensorData::from_bytes(bytes, shape.clone(), *dtype),
            device,
        );
    };
    let mut client = installed.client.clone();
    // SAFETY: CubeCL makes the kernel that reads the buffer wait for this stream.
    unsafe { client.set_stream(COPY_STREAM) };
    let strides = Affine::row_major(shape).unsigned(shape);
    // SAFETY: the buffer holds every element, in this order.
    let staged = unsafe { View::new(client.create(bytes), shape.clone(), strides, element) };
    // Only Burn can make a tensor for a device with autodiff. Its zeros are never computed.
    let tensor = Dispatch::float_zeros(shape.clone(), device, (*dtype).into());
    let id = crate::autodiff::raw(tensor.clone()).id.value();
    installed.state.queue.tell(move |engine| engine.import_copy(id, staged));
    tensor
}
