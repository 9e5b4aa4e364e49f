//! A ring of stages in shared memory, which TMA fills and planes of consumers drain.

use cubecl::prelude::*;

use crate::ptx::barrier::Barrier;

/// Where a ring lies, in bytes from the start of the cube's shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RingLayout {
    pub(crate) start: u32,
    pub(crate) stages: u32,
    pub(crate) stage_bytes: u32,
    /// Each stage has 16 bytes of barriers from here on.
    pub(crate) barriers: u32,
    /// Planes of one cube that read each stage.
    pub(crate) readers: u32,
    /// Cubes that a stage is multicast to.
    pub(crate) cluster: u32,
    /// Whether any unit may read something that goes with a stage. Each then releases it, as
    /// `racecheck` reports a race if one unit releases for its plane.
    pub(crate) is_read_by_units: bool,
    /// Further planes of each cube, whose units all read each stage themselves.
    pub(crate) watchers: u32,
}

impl RingLayout {
    /// The units of a plane that arrive on each cube's barrier.
    fn releasers(self) -> u32 {
        assert!(!self.is_read_by_units || self.cluster == 1, "a unit releases to only one cube");
        if self.is_read_by_units { 32 } else { 1 }
    }

    fn arrivals(self) -> u32 {
        self.cluster * self.readers * self.releasers() + self.watchers * (32 + self.cluster - 1)
    }
}

/// One role's position in the ring.
#[derive(CubeType)]
pub(crate) struct Ring {
    base: u32,
    stage: u32,
    parity: u32,
    #[cube(comptime)]
    layout: RingLayout,
}

#[cube]
impl Ring {
    /// The position after `passed` stages have gone by.
    pub(crate) fn at(base: u32, passed: u32, #[comptime] layout: RingLayout) -> Ring {
        Ring { base, stage: passed % layout.stages, parity: (passed / layout.stages) & 1, layout }
    }

    /// The cube's first units each prepare one stage.
    pub(crate) fn init_barriers(base: u32, #[comptime] layout: RingLayout) {
        if UNIT_POS_X < layout.stages {
            let ring = Ring::at(base, UNIT_POS_X, layout);
            ring.full().init(1u32);
            ring.empty().init(comptime![layout.arrivals()]);
        }
    }

    pub(crate) fn advance(&mut self) {
        self.stage += 1;
        if self.stage == comptime![self.layout.stages] {
            self.stage = 0;
            self.parity ^= 1;
        }
    }

    pub(crate) fn index(&self) -> u32 {
        self.stage
    }

    pub(crate) fn address(&self) -> u32 {
        self.base + comptime![self.layout.start] + self.stage * comptime![self.layout.stage_bytes]
    }

    pub(crate) fn full(&self) -> Barrier {
        Barrier { address: self.base + comptime![self.layout.barriers] + self.stage * 16 }
    }

    fn empty(&self) -> Barrier {
        Barrier { address: self.full().address + 8 }
    }

    pub(crate) fn wait_until_full(&self) {
        self.full().wait(self.parity);
    }

    pub(crate) fn wait_until_empty(&self) {
        self.empty().wait(self.parity ^ 1);
    }

    /// Tells every producer that fills the previous stage that this reader has finished with it.
    pub(crate) fn release_previous(&self) {
        let wrap = select(self.stage == 0, comptime![self.layout.stages * 16], 0u32);
        self.signal(Barrier { address: self.empty().address + wrap - 16 });
    }

    /// The same for this stage, and moves on to the next.
    pub(crate) fn release(&mut self) {
        self.signal(self.empty());
        self.advance();
    }

    /// The same for a watcher. Each unit tells its own cube, and one tells the other of a pair.
    pub(crate) fn release_by_units(&mut self) {
        self.empty().arrive();
        if comptime![self.layout.cluster > 1] {
            sync_plane();
            if UNIT_POS_X % 32 == 0 {
                self.empty().arrive_in(1 - CUBE_POS_X % 2);
            }
        }
        self.advance();
    }

    fn signal(&self, empty: Barrier) {
        let cluster = comptime![self.layout.cluster];
        let lane = UNIT_POS_X % 32;
        if lane < comptime![cluster * self.layout.releasers()] {
            if comptime![cluster > 1] { empty.arrive_in(lane) } else { empty.arrive() }
        }
    }
}
