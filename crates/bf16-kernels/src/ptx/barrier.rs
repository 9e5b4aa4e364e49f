//! Synchronisation between the roles of a cube, the cubes of a cluster, and those of a launch.

use cubecl::prelude::*;

use super::{l, r};

/// An `mbarrier`: eight bytes of shared memory that count arrivals and bytes, phase by phase.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub(crate) struct Barrier {
    pub(crate) address: u32,
}

#[cube]
impl Barrier {
    pub(crate) fn init(&self, #[comptime] arrivals: u32) {
        gpu_asm!("mbarrier.init.shared::cta.b64 [{}], {arrivals};", in(_) r(self.address));
    }

    /// Blocks until the phase of parity `parity` has completed.
    pub(crate) fn wait(&self, parity: u32) {
        gpu_asm!(
            "{{ .reg .pred done;",
            "AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [{}], {};",
            "@!done bra AGAIN; }}",
            in(_) r(self.address), in(_) r(parity)
        );
    }

    /// Arrives, and keeps the phase open until `bytes` more have been copied in.
    pub(crate) fn expect(&self, bytes: u32) {
        gpu_asm!(
            "mbarrier.arrive.expect_tx.shared::cta.b64 _, [{}], {};",
            in(_) r(self.address), in(_) r(bytes)
        );
    }

    pub(crate) fn arrive(&self) {
        gpu_asm!("mbarrier.arrive.shared::cta.b64 _, [{}];", in(_) r(self.address));
    }

    /// Arrives on the barrier at the same address in cube `rank` of this cluster.
    pub(crate) fn arrive_in(&self, rank: u32) {
        gpu_asm!(
            "{{ .reg .b32 remote; mapa.shared::cluster.u32 remote, {}, {};",
            "mbarrier.arrive.shared::cluster.b64 _, [remote]; }}",
            in(_) r(self.address), in(_) r(rank)
        );
    }
}

/// Orders this unit's writes to shared memory before the copy engine's and tensor cores' reads.
#[cube]
pub(crate) fn fence_async_proxy() {
    gpu_asm!("fence.proxy.async.shared::cta;");
}

#[cube]
pub(crate) fn named_sync(id: u32, #[comptime] units: u32) {
    gpu_asm!("bar.sync {}, {units};", in(_) r(id));
}

#[cube]
pub(crate) fn named_arrive(id: u32, #[comptime] units: u32) {
    gpu_asm!("bar.arrive {}, {units};", in(_) r(id));
}

/// Hands this warpgroup's registers beyond `count` a unit to the other warpgroups.
#[cube]
pub(crate) fn release_registers(#[comptime] count: u32) {
    gpu_asm!("setmaxnreg.dec.sync.aligned.u32 {count};");
}

#[cube]
pub(crate) fn claim_registers(#[comptime] count: u32) {
    gpu_asm!("setmaxnreg.inc.sync.aligned.u32 {count};");
}

/// Raises the counter at `address` by one, after all the writes that this unit has seen.
#[cube]
pub(crate) fn count_arrival(address: u64) {
    gpu_asm!("red.release.gpu.global.add.u32 [{}], 1;", in(_) l(address));
}

/// Blocks until that counter reaches `count`. The cubes that raise it must all be running.
#[cube]
pub(crate) fn await_arrivals(address: u64, count: u32) {
    gpu_asm!(
        "{{ .reg .pred waits; .reg .b32 seen;",
        "AGAIN: ld.acquire.gpu.global.u32 seen, [{}]; setp.lt.u32 waits, seen, {};",
        "@waits bra AGAIN; }}",
        in(_) l(address), in(_) r(count)
    );
}
