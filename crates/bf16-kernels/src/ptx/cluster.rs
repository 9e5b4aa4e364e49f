//! Shared memory across the cubes of a cluster.

use cubecl::prelude::*;

use super::{f, r};

/// Says that this cube has started. Pair it with [`await_cluster`].
#[cube]
pub(crate) fn announce_to_cluster() {
    gpu_asm!("barrier.cluster.arrive.relaxed.aligned;");
}

#[cube]
pub(crate) fn await_cluster() {
    gpu_asm!("barrier.cluster.wait.aligned;");
}

/// A barrier over the cluster, after which earlier [`store_in`]s are visible.
#[cube]
pub(crate) fn sync_cluster() {
    gpu_asm!("barrier.cluster.arrive.aligned;", "barrier.cluster.wait.aligned;");
}

/// Stores `value` at `address` of the shared memory of cube `rank`.
#[cube]
pub(crate) fn store_in(rank: u32, address: u32, value: f32) {
    gpu_asm!(
        "{{ .reg .b32 remote; mapa.shared::cluster.u32 remote, {}, {};",
        "st.shared::cluster.f32 [remote], {}; }}",
        in(_) r(address), in(_) r(rank), in(_) f(value)
    );
}
