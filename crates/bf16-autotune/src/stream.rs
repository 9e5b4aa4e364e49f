//! Work by NVIDIA's libraries on our buffers and our stream.

use bf16_kernels::{Error, View};
use cubecl::prelude::Client;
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
    queued.map_err(|_| Error::DoesNotApply("not a CUDA device"))
}

/// The driver's copy of as many bytes as `source` has elements: the peer of the row kernels.
pub fn device_copy(client: &Client, source: &View) -> Result<View, Error> {
    let bytes = source.shape().iter().product::<usize>() * source.dtype().size();
    if (source.clone().into_parts().0.size_in_used() as usize) < bytes {
        return Err(Error::Invalid("the source repeats its elements".into()));
    }
    let target = View::empty(client, source.shape(), source.dtype());
    // SAFETY: both buffers hold at least that many bytes.
    let copy = move |stream, at: &[u64]| {
        unsafe { memcpy_dtod_async(at[1], at[0], bytes, stream) }.map_err(|error| error.to_string())
    };
    submit(client, vec![source.clone()], target.clone(), copy).map(|()| target)
}
