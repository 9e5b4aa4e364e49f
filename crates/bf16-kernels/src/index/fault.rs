//! Reporting indices that are out of range.

use cubecl::prelude::*;
use cubecl::server::{Handle, ServerError};

/// A flag on the device that kernels raise when they meet an index out of range.
#[derive(Clone, Debug)]
pub struct Fault(Handle);

/// Clones of one flag are equal.
impl PartialEq for Fault {
    fn eq(&self, other: &Self) -> bool {
        self.0.memory.descriptor() == other.0.memory.descriptor()
    }
}

impl Eq for Fault {}

impl std::hash::Hash for Fault {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.memory.descriptor().id.hash(state);
    }
}

impl Fault {
    /// A flag that is not raised.
    pub fn new(client: &Client) -> Self {
        Self(client.create_from_slice(&[0; 16]))
    }

    /// Waits for the kernels that hold the flag, and returns one of the bad indices, if any.
    pub fn read(&self, client: &Client) -> Result<Option<i64>, ServerError> {
        let [raised, index]: [i64; 2] =
            bytemuck::pod_read_unaligned(&client.read_one(self.0.clone())?[..16]);
        Ok((raised != 0).then_some(index))
    }

    pub(crate) fn argument(&self) -> FaultSlotLaunch {
        // SAFETY: `new` allocated two integers.
        FaultSlotLaunch::new(unsafe { crate::view::shared_counter(&self.0, 2) })
    }
}

#[derive(CubeLaunch, CubeType)]
pub(crate) struct FaultSlot {
    words: Box<[i64]>,
}

#[cube]
impl FaultSlot {
    /// Whether `index` lies in `0..size`. If not, it raises the flag.
    pub(crate) fn admits(&mut self, index: i64, size: usize) -> bool {
        let inside = index >= 0 && index < i64::cast_from(size);
        if !inside {
            self.words[0] = 1i64;
            self.words[1] = index;
        }
        inside
    }
}
