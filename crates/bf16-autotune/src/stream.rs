//! Work by NVIDIA's libraries on our buffers and our stream.

use std::sync::Arc;

use bf16_kernels::{Error, View};
use cubecl::CubeKernel;
use cubecl::prelude::Client;
use cubecl_common::device::ServiceId;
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
    work: impl Fn(CUstream, &[u64]) -> Result<(), String> + Send + Sync + 'static,
) -> Result<(), Error> {
    let buffers = reads.into_iter().chain([write]).map(|view| view.into_parts().0.binding());
    let queued =
        client.submit_to::<CudaServer>(buffers.collect(), move |server, stream, mut reads| {
            let writes = reads.split_off(reads.len() - 1);
            server.with_raw_stream(stream, reads, writes, &work)
        });
    start_if_idle(client);
    queued.map_err(|_| Error::DoesNotApply("not a CUDA device"))
}

/// Hands what is queued to an idle CUDA server, and does not wait. CubeCL hands tasks over 32 at a
/// time, so the card would otherwise stand still until the host had queued that many.
pub fn start_if_idle(client: &Client) {
    if client.name() == "cuda" {
        client.start_if_idle();
    }
}

/// Compiles a kernel ahead of its first launch, on any thread.
#[doc(hidden)]
pub type Precompiler = Arc<dyn Fn(&dyn CubeKernel) + Send + Sync>;

/// Only CUDA has one.
#[doc(hidden)]
pub fn precompiler(client: &Client) -> Option<Precompiler> {
    let device = client.service_id().device;
    (client.service_id() == ServiceId::of::<CudaServer>(device)).then_some(())?;
    let server = DeviceHandle::<CudaServer>::new(device);
    let compiler = server.submit_blocking(|server| server.precompiler()).ok()?;
    Some(Arc::new(move |kernel| _ = compiler.compile(kernel)))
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
