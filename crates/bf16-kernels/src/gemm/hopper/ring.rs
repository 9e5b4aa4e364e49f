//! The ring of stages between the producer and the consumers.

use cubecl::prelude::*;

use super::tiling::Blueprint;
use crate::ptx::barrier::Barrier;

/// One role's position in the ring.
#[derive(CubeType)]
pub(super) struct Ring {
    base: u32,
    stage: u32,
    parity: u32,
    #[cube(comptime)]
    blueprint: Blueprint,
}

#[cube]
impl Ring {
    /// The position after `passed` stages have gone by.
    pub(super) fn at(base: u32, passed: u32, #[comptime] blueprint: Blueprint) -> Ring {
        let stages = comptime![blueprint.stages()];
        Ring { base, stage: passed % stages, parity: (passed / stages) & 1, blueprint }
    }

    pub(super) fn advance(&mut self) {
        self.stage += 1;
        if self.stage == comptime![self.blueprint.stages()] {
            self.stage = 0;
            self.parity ^= 1;
        }
    }

    pub(super) fn lhs(&self) -> u32 {
        self.base + self.stage * comptime![self.blueprint.stage_bytes()]
    }

    pub(super) fn rhs(&self) -> u32 {
        self.lhs() + comptime![self.blueprint.lhs_bytes()]
    }

    pub(super) fn full(&self) -> Barrier {
        Barrier {
            address: self.base + comptime![self.blueprint.barriers_offset()] + self.stage * 16,
        }
    }

    pub(super) fn empty(&self) -> Barrier {
        Barrier { address: self.full().address + 8 }
    }

    pub(super) fn init_barriers(&self) {
        let tiling = comptime![self.blueprint.tiling];
        self.full().init(1u32);
        // Every plane that reads the stage, in every cube that it is multicast to.
        self.empty().init(comptime![tiling.cluster * if tiling.turns { 4 } else { 8 }]);
    }

    pub(super) fn wait_until_full(&self) {
        self.full().wait(self.parity);
    }

    pub(super) fn wait_until_empty(&self) {
        self.empty().wait(self.parity ^ 1);
    }

    /// Tells every producer that fills the previous stage that this plane has finished with it.
    pub(super) fn release_previous(&self) {
        let stages = comptime![self.blueprint.stages()];
        let cluster = comptime![self.blueprint.tiling.cluster];
        let wrap = select(self.stage == 0, comptime![stages * 16], 0u32);
        let empty = Barrier { address: self.empty().address + wrap - 16 };
        let lane = UNIT_POS_X % 32;
        if lane < cluster {
            if comptime![cluster > 1] { empty.arrive_in(lane) } else { empty.arrive() }
        }
    }
}
