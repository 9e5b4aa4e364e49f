//! Shared memory across the cubes of a cluster.

use cubecl::prelude::*;

use super::barrier::Barrier;
use super::{f, r};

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
