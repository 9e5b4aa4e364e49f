use cubecl::prelude::*;
use cubecl::server::{Handle, ServerError};

/// Counts, on the device, the elements that were rounded to fit another type.
#[derive(Clone, Debug)]
pub struct Tally(Handle);

impl Tally {
    /// A count of 0.
    pub fn new(client: &Client) -> Self {
        Self(client.create_from_slice(&[0; 16]))
    }

    pub(super) fn unread(client: &Client) -> Self {
        Self(client.empty(16))
    }

    /// Waits for the kernels that hold it, and returns the count.
    pub fn read(&self, client: &Client) -> Result<u64, ServerError> {
        Ok(bytemuck::pod_read_unaligned(&client.read_one(self.0.clone())?[..8]))
    }

    pub(crate) fn buffer(&self) -> BufferArg {
        // SAFETY: it has room for two words.
        unsafe { crate::view::shared_counter(&self.0, 2) }
    }
}

/// Not every device has 64-bit atomics.
#[cube]
pub(crate) fn add_to_tally(words: &mut [Atomic<u32>], count: u32) {
    if count > 0 {
        if words[0].fetch_add(count) > 0xffff_ffffu32 - count {
            words[1].fetch_add(1u32);
        }
    }
}
