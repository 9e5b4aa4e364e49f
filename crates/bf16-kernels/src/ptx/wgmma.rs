//! Hopper's warpgroup matrix instructions.
//!
//! `gpu_asm!` has no `inout`, and wgmma updates its accumulator in place. So an accumulator is a
//! block of named PTX registers that neither CubeCL nor NVVM sees; ptxas allocates them like any
//! other. Every statement that touches them is volatile, which keeps them in order.

use cubecl::prelude::*;

use super::{f, l, r};
use crate::error::applies_if;
use crate::{Dtype, Error};

/// The most shared memory that Hopper gives a cube.
pub(crate) const SHARED_BYTES: u32 = 227 * 1024;
/// Bytes of a row of swizzled shared memory: 64 half elements.
pub(crate) const ROW_BYTES: u32 = 128;
/// Bytes of a block of 64 such rows.
pub(crate) const BLOCK_BYTES: u32 = 64 * ROW_BYTES;

pub(crate) fn applies(client: &Client) -> Result<(), Error> {
    applies_if(!client.properties().features.tma.is_empty(), "no TMA")?;
    applies_if(client.properties().identity.fingerprint == "ptx_sm90", "no wgmma")
}

/// What a wgmma multiplies: 64 x 16 by 16 x `cols`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Instruction {
    pub(crate) cols: u32,
    pub(crate) dtype: Dtype,
    /// The left operand is contiguous along M instead of K.
    pub(crate) lhs_transposed: bool,
    /// The right operand is contiguous along N instead of K.
    pub(crate) rhs_transposed: bool,
}

#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub(crate) struct Accumulator {
    #[cube(comptime)]
    name: &'static str,
}

#[cube]
impl Accumulator {
    /// Call once, first thing in the kernel: a declaration in duplicated code would be repeated.
    pub(crate) fn declare(#[comptime] name: &'static str, #[comptime] count: u32) -> Accumulator {
        gpu_asm!(".reg .f32 {name}<{count}>;");
        Accumulator { name }
    }

    /// Only valid once the multiplications have been waited for.
    pub(crate) fn read(&self, #[comptime] index: u32) -> f32 {
        let name = comptime![self.name];
        let value: f32;
        gpu_asm!("mov.f32 {}, {name}{index};", out(_) value, options(nomem));
        value
    }

    /// Only valid once the multiplications have been waited for.
    pub(crate) fn scale(&self, #[comptime] index: u32, factor: f32) {
        let name = comptime![self.name];
        gpu_asm!("mul.f32 {name}{index}, {name}{index}, {};", in(_) f(factor), options(nomem));
    }

    /// Register `index` times `factor`, plus `addend`. It stays ahead of the next multiplication.
    pub(crate) fn scaled_plus(&self, #[comptime] index: u32, factor: f32, addend: f32) -> f32 {
        let name = comptime![self.name];
        let value: f32;
        gpu_asm!(
            "fma.rn.f32 {}, {name}{index}, {}, {};",
            out(_) value, in(_) f(factor), in(_) f(addend), options(nomem)
        );
        value
    }

    /// As [`Self::multiply`], on 64 x 32 by 32 x `cols` K-major operands of 8-bit `types`.
    pub(crate) fn multiply_fp8(
        &self,
        lhs: u64,
        rhs: u64,
        #[comptime] keep: bool,
        #[comptime] cols: u32,
        #[comptime] types: [&'static str; 2],
    ) {
        let registers = comptime![register_list(self.name, 0, cols / 2)];
        let types = comptime![types.join(".")];
        gpu_asm!(
            "wgmma.mma_async.sync.aligned.m64n{cols}k32.f32.{types}",
            "{{{registers}}}, {lhs}, {rhs}, {keep}, 1, 1;",
            lhs = in(_) l(lhs), rhs = in(_) l(rhs), keep = const keep as u8
        );
    }

    pub(crate) fn write(&self, #[comptime] index: u32, value: f32) {
        let name = comptime![self.name];
        gpu_asm!("mov.f32 {name}{index}, {};", in(_) f(value), options(nomem));
    }

    /// Makes a sum undefined, so that its register is free until here. It costs no instruction.
    pub(crate) fn forget(&self, #[comptime] index: u32) {
        let name = comptime![self.name];
        gpu_asm!("{{ .reg .f32 none; mov.f32 {name}{index}, none; }}", options(nomem));
    }

    /// As [`Self::multiply`], with the left operand in four of `lhs` from `first` on.
    pub(crate) fn multiply_registers(
        &self,
        lhs: &Array<u32>,
        #[comptime] first: usize,
        rhs: u64,
        keep: u32,
        #[comptime] instruction: Instruction,
    ) {
        let registers = comptime![register_list(self.name, 0, instruction.cols / 2)];
        let cols = comptime![instruction.cols];
        let dtype = comptime![instruction.dtype.name()];
        gpu_asm!(
            "{{ .reg .pred keep; setp.ne.u32 keep, {keep}, 0;",
            "wgmma.mma_async.sync.aligned.m64n{cols}k16.f32.{dtype}.{dtype}",
            "{{{registers}}}, {{{a0}, {a1}, {a2}, {a3}}}, {rhs}, keep, 1, 1, {tb}; }}",
            a0 = in(_) r(lhs[first]), a1 = in(_) r(lhs[first + 1]),
            a2 = in(_) r(lhs[first + 2]), a3 = in(_) r(lhs[first + 3]),
            rhs = in(_) l(rhs), keep = in(_) r(keep), tb = const instruction.rhs_transposed as u8
        );
    }

    /// Sets the registers from `first` on to the product, plus their old value unless `keep` is 0.
    pub(crate) fn multiply(
        &self,
        lhs: u64,
        rhs: u64,
        keep: u32,
        #[comptime] first: u32,
        #[comptime] instruction: Instruction,
    ) {
        let registers = comptime![register_list(self.name, first, instruction.cols / 2)];
        let cols = comptime![instruction.cols];
        let dtype = comptime![instruction.dtype.name()];
        gpu_asm!(
            "{{ .reg .pred keep; setp.ne.u32 keep, {keep}, 0;",
            "wgmma.mma_async.sync.aligned.m64n{cols}k16.f32.{dtype}.{dtype}",
            "{{{registers}}}, {lhs}, {rhs}, keep, 1, 1, {ta}, {tb}; }}",
            lhs = in(_) l(lhs), rhs = in(_) l(rhs), keep = in(_) r(keep),
            ta = const instruction.lhs_transposed as u8, tb = const instruction.rhs_transposed as u8
        );
    }
}

fn register_list(name: &str, first: u32, count: u32) -> String {
    let names: Vec<_> = (first..first + count).map(|i| format!("{name}{i}")).collect();
    names.join(", ")
}

/// Describes an operand in swizzled shared memory: groups of 8 rows lie 1024 bytes apart and,
/// when it is transposed, blocks of 64 columns lie `block_bytes` apart.
#[cube]
pub(crate) fn descriptor(address: u32, #[comptime] block_bytes: u32) -> u64 {
    let fixed = comptime![(1u64 << 62) | ((1024 >> 4) << 32) | (u64::from(block_bytes >> 4) << 16)];
    u64::cast_from((address & 0x3ffff) >> 4) | fixed
}

/// Bytes from one 16-deep slice of an operand to the next.
pub(crate) fn slice_bytes(transposed: bool) -> u32 {
    if transposed { 16 * ROW_BYTES } else { 16 * 2 }
}

#[cube]
pub(crate) fn fence() {
    gpu_asm!("wgmma.fence.sync.aligned;");
}

#[cube]
pub(crate) fn commit() {
    gpu_asm!("wgmma.commit_group.sync.aligned;");
}

/// Blocks until at most `pending` committed groups are in flight.
#[cube]
pub(crate) fn wait(#[comptime] pending: u32) {
    gpu_asm!("wgmma.wait_group.sync.aligned {pending};");
}
