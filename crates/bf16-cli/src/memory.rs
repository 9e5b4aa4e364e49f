//! Too little of the host's memory: an error with the way out, where Rust would abort.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;
use std::sync::Once;

use anyhow::{Result, ensure};
use bf16_cli::gpt::GptConfig;

const WAY_OUT: &str = "lower --batch, or choose a smaller job";

/// Refuses a job on the CPU that cannot fit. The system might grant the memory, and kill us later.
pub fn require_room(config: GptConfig, parameters: usize, batch: usize) -> Result<()> {
    let GptConfig { vocabulary, context, width, heads, layers } = config;
    // The least that a step holds: the weights, their gradients and two moments, and for each token
    // the logits, their gradient, and each layer's activations and attention weights.
    let per_token = 2 * vocabulary + layers * (16 * width + heads * context);
    let needed = (4 * parameters + batch * context * per_token) as u64 * size_of::<f32>() as u64;

    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let memory = system.cgroup_limits().map_or(system.total_memory(), |group| group.total_memory);
    let room = memory + system.total_swap();
    let [needed_gib, room_gib] = [needed, room].map(|bytes| bytes as f64 / f64::from(1 << 30));
    ensure!(
        room == 0 || needed <= room,
        "this job needs over {needed_gib:.1} GiB of memory, and there are {room_gib:.1}: {WAY_OUT}"
    );
    Ok(())
}

/// The system's allocator, which ends the program in good order when it fails.
pub struct Allocator;

fn granted(memory: *mut u8, bytes: usize) -> *mut u8 {
    static ENDING: Once = Once::new();
    if memory.is_null() {
        // Other threads that fail wait here. Nothing in it allocates.
        ENDING.call_once(|| {
            writeln!(std::io::stderr(), "error: out of memory for {bytes} bytes: {WAY_OUT}").ok();
            std::process::exit(1)
        });
    }
    memory
}

// SAFETY: each call goes to the system's allocator as it came, and its result is not changed.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract.
        granted(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract.
        granted(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's contract.
        granted(unsafe { System.realloc(memory, layout, size) }, size)
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract.
        unsafe { System.dealloc(memory, layout) }
    }
}
