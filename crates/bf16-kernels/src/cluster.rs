//! How many cubes a device can run as one cluster.
//!
//! A cluster must fit in one group of multiprocessors. A whole card has room for 8 cubes, and a MIG
//! slice may not, so the driver is asked.

use std::cell::RefCell;

use cubecl::prelude::*;

/// The most that a kernel may ask for without opting in.
const PORTABLE_SIZE: usize = 8;

/// A power of two, which is 1 on a device without clusters.
pub(crate) fn largest(client: &Client) -> usize {
    thread_local!(static KNOWN: RefCell<Vec<(u16, usize)>> = RefCell::default());

    if !client.properties().features.cube_cluster {
        return 1;
    }
    let index = client.service_id().device.index_id;
    KNOWN.with_borrow_mut(|known| {
        if let Some(&(_, size)) = known.iter().find(|(card, _)| *card == index) {
            return size;
        }
        // With no driver to ask, as in an offline compile: half the multiprocessors.
        let size = ask_driver(client).unwrap_or(crate::grid::processors(client) / 2);
        let size = 1 << size.clamp(1, PORTABLE_SIZE).ilog2();
        known.push((index, size));
        size
    })
}

#[cfg(not(feature = "cuda"))]
fn ask_driver(_: &Client) -> Option<usize> {
    None
}

/// For a kernel whose shared memory leaves room for only one cube on a multiprocessor.
#[cfg(feature = "cuda")]
fn ask_driver(client: &Client) -> Option<usize> {
    use cudarc::driver::result::{ctx, device, function, module, primary_ctx};
    use cudarc::driver::sys::{self, CUfunction_attribute as Attribute};

    const PROBE: &std::ffi::CStr =
        c".version 7.8\n.target sm_90\n.address_size 64\n.visible .entry probe() { ret; }";

    // SAFETY: it only loads NVIDIA's library.
    unsafe { sys::is_culib_present() }.then_some(())?;
    let card = device::get(client.service_id().device.index_id.into()).ok()?;
    let shared_bytes = client.properties().hardware.max_shared_memory_size;
    let config = sys::CUlaunchConfig {
        gridDimX: PORTABLE_SIZE as u32,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: 512,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: shared_bytes as u32,
        hStream: std::ptr::null_mut(),
        attrs: std::ptr::null_mut(),
        numAttrs: 0,
    };
    // SAFETY: the handles come from the driver, and the pointers are to live values.
    let ask = move || unsafe {
        // CubeCL keeps this context for the life of the process too.
        ctx::set_current(primary_ctx::retain(card)?)?;
        let probe =
            module::get_function(module::load_data(PROBE.as_ptr().cast())?, c"probe".into())?;
        let limit = Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        function::set_function_attribute(probe, limit, shared_bytes as i32)?;
        let mut size = 0;
        let answered = sys::cuOccupancyMaxPotentialClusterSize(&mut size, probe, &config);
        answered.result().map(|()| size as usize)
    };
    let current = ctx::get_current().ok()?.unwrap_or(std::ptr::null_mut());
    let size = ask().ok();
    // SAFETY: it was this thread's context, or none.
    unsafe { ctx::set_current(current) }.ok().and(size)
}

#[cfg(all(test, feature = "cuda"))]
#[test]
#[ignore = "needs a whole CUDA card with clusters"]
fn the_driver_gives_a_whole_card_clusters_of_8() {
    let client = cubecl::Device::cuda(0).unwrap().client();
    assert_eq!(ask_driver(&client), Some(PORTABLE_SIZE));
}
