//! Shared memory across the cubes of a cluster.

use cubecl::ir::attributes::EntrypointInterface;
use cubecl::prelude::*;

use super::barrier::Barrier;
use super::{f, r};

/// Makes the kernel launch in clusters of `cubes`. The `cluster_dim` attribute cannot depend on the
/// card, and before Hopper even a cluster of one does not compile.
#[cube]
#[allow(unused_variables)]
pub(crate) fn launch_in_clusters(#[comptime] cubes: u32) {
    intrinsic!(|scope| {
        let kernel = scope.state().entry_func;
        let mut abi = kernel.get_entrypoint_abi(scope.ctx()).expect("a kernel has an ABI");
        abi.cluster_dim = Some(CubeDim::new_1d(cubes).into());
        kernel.set_entrypoint_abi(scope.ctx_mut(), abi);
    })
}

/// Says that this cube has started, and has initialised its barriers. Pair it with [`await_cluster`].
#[cube]
pub(crate) fn announce_to_cluster() {
    gpu_asm!("fence.mbarrier_init.release.cluster;", "barrier.cluster.arrive.relaxed.aligned;");
}

#[cube]
pub(crate) fn await_cluster() {
    gpu_asm!("barrier.cluster.wait.aligned;");
}

/// Stores `value` at `address` of the shared memory of cube `rank`, and counts its four bytes on
/// that cube's `arrival`. Unlike a cluster barrier, it does not wait for earlier global stores.
#[cube]
pub(crate) fn send_to(rank: u32, address: u32, value: f32, arrival: Barrier) {
    gpu_asm!(
        "{{ .reg .b32 slot, arrival;",
        "mapa.shared::cluster.u32 slot, {address}, {rank}; mapa.shared::cluster.u32 arrival, {arrival}, {rank};",
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.f32 [slot], {value}, [arrival]; }}",
        address = in(_) r(address), rank = in(_) r(rank), arrival = in(_) r(arrival.address), value = in(_) f(value)
    );
}
