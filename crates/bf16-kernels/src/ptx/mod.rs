//! NVIDIA instructions as `#[cube]` functions; no kernel writes PTX itself. Shared memory is
//! addressed by its `u32` offset in the shared window, which is what the instructions take.

pub(crate) mod barrier;
pub(crate) mod cluster;
pub(crate) mod math;
pub(crate) mod matrix;
pub(crate) mod transfer;
pub(crate) mod wgmma;

use cubecl::prelude::*;

// Given a mutable variable (an `out(_)` result is one), `in(_) x` passes the variable's *address*.
// Every operand goes through one of these, named for its constraint letter, to pass its value.

#[cube]
fn r(x: u32) -> u32 {
    intrinsic!(|scope| x.read_value(scope).into())
}

#[cube]
fn h(x: u16) -> u16 {
    intrinsic!(|scope| x.read_value(scope).into())
}

#[cube]
fn l(x: u64) -> u64 {
    intrinsic!(|scope| x.read_value(scope).into())
}

#[cube]
fn f(x: f32) -> f32 {
    intrinsic!(|scope| x.read_value(scope).into())
}

/// Reserves `bytes` of shared memory, aligned for the 128-byte swizzle, and returns its address.
#[cube]
pub(crate) fn reserve_shared(#[comptime] bytes: u32) -> u32 {
    let words = Shared::<[u32]>::new_aligned_slice(comptime![bytes as usize / 4], 1024usize);
    cubecl_cpp::cuda::ptx::generic_to_shared::<u32>(words.as_ptr())
}

/// The index of this unit's plane. The broadcast tells ptxas that the value is uniform, so that
/// what derives from it stays in uniform registers.
#[cube]
pub(crate) fn uniform_plane() -> u32 {
    plane_broadcast(UNIT_POS_X / 32, 0u32)
}

/// Call before the first access to global memory. On Hopper and later, a kernel that does so is
/// launched while its predecessor still runs, and waits for it here.
#[cube]
pub(crate) fn await_previous_kernel() {
    let device = comptime::device_properties();
    if comptime![device.features.cube_cluster] {
        gpu_asm!("griddepcontrol.wait;", "griddepcontrol.launch_dependents;");
    }
}

/// The same, unless the kernel `is_independent`: its predecessor has waited, and neither reads what
/// the other writes. It then starts on the multiprocessors that the predecessor has left.
#[cube]
pub(crate) fn await_previous_kernel_unless(is_independent: bool) {
    gpu_asm!(
        "{{ .reg .pred waits; setp.eq.u32 waits, {}, 0;",
        "@waits griddepcontrol.wait; @!waits fence.acq_rel.gpu; griddepcontrol.launch_dependents; }}",
        in(_) r(u32::cast_from(is_independent))
    );
}
