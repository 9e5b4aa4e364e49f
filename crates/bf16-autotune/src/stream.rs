//! Work by NVIDIA's libraries on our buffers and our stream.

use std::sync::atomic::{AtomicBool, Ordering};

use bf16_kernels::{Error, View};
use cubecl::prelude::Client;
use cubecl_common::device_handle::DeviceHandle;
use cubecl_runtime::runtime::Runtime;
use cudarc::driver::result::memcpy_dtod_async;
use cudarc::driver::sys::CUstream;

type CudaServer = <cubecl_cuda::CudaRuntime as Runtime>::Server;

/// Queues `work`, which is given the addresses of `reads`, then that of `write`.
pub(crate) fn submit(
    client: &Client,
    reads: Vec<View>,
    write: View,
    work: impl FnOnce(CUstream, &[u64]) -> Result<(), String> + Send + 'static,
) -> Result<(), Error> {
    let binding = |view: View| view.into_parts().0.binding();
    let (reads, writes) = (reads.into_iter().map(binding).collect(), vec![binding(write)]);
    let queued = client.submit_to::<CudaServer>(move |server, stream| {
        server.with_raw_stream(stream, reads, writes, work)
    });
    start_if_idle(client);
    queued.map_err(|_| Error::DoesNotApply("not a CUDA device"))
}

/// Hands what is queued to an idle CUDA server, and does not wait. CubeCL hands tasks over 32 at a
/// time, so the card would otherwise stand still until the host had queued that many.
pub fn start_if_idle(client: &Client) {
    static IN_TRANSIT: AtomicBool = AtomicBool::new(false);
    if client.name() == "cuda" && !IN_TRANSIT.swap(true, Ordering::Relaxed) {
        let server = DeviceHandle::<CudaServer>::new(client.service_id().device);
        server.submit(|_| IN_TRANSIT.store(false, Ordering::Relaxed));
        server.flush_queue();
    }
}

/// The driver's copy of as many bytes as `source` has elements: the peer of the row kernels.
pub fn device_copy(client: &Client, source: &View) -> Result<View, Error> {
    let bytes = source.shape().iter().product::<usize>() * source.dtype().size();
    if (source.clone().into_parts().0.size_in_used() as usize) < bytes {
        return Err(Error::Invalid("the source repeats its elements".into()));
    }
    let target = View::empty(client, source.shape(), source.dtype());
    let copy = move |stream, at: &[u64]| {
        // SAFETY: both buffers hold at least that many bytes.
        unsafe { memcpy_dtod_async(at[1], at[0], bytes, stream) }.map_err(|error| error.to_string())
    };
    submit(client, vec![source.clone()], target.clone(), copy).map(|()| target)
}
