//! The one seam between stored elements and f32 arithmetic.
//!
//! Kernels are generic over a storage type. It is the element's own type, except that bf16 is
//! stored as `u16` on devices that lack it, so the kernels that ship also run on those.

use cubecl::ir::features::TypeUsage;
use cubecl::ir::{FloatKind, UIntKind};
use cubecl::prelude::*;
use half::{bf16, f16};
use serde::{Deserialize, Serialize};

use crate::math::is_cuda;

const BF16_BITS: ElemType = ElemType::UInt(UIntKind::U16);
/// The least value that rounds to infinity in f16.
const F16_OVERFLOW: f32 = 65_520.0;

/// The element type of a [`View`](crate::View).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Dtype {
    /// 8 exponent bits and 7 of significand.
    Bf16,
    /// 5 exponent bits and 10 of significand.
    F16,
    /// For accumulated results and optimizer state.
    F32,
}

impl Dtype {
    /// Bytes per element.
    pub fn size(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }

    /// The type's usual name, as PTX also spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bf16 => "bf16",
            Self::F16 => "f16",
            Self::F32 => "f32",
        }
    }

    pub(crate) fn native(self) -> ElemType {
        ElemType::Float(match self {
            Self::Bf16 => FloatKind::BF16,
            Self::F16 => FloatKind::F16,
            Self::F32 => FloatKind::F32,
        })
    }

    pub(crate) fn storage(self, client: &Client) -> ElemType {
        match self {
            Self::Bf16 if !has_bf16(client.properties()) => BF16_BITS,
            _ => self.native(),
        }
    }

    pub(crate) fn encode(self, values: &[f32]) -> Vec<u8> {
        let values = values.iter();
        match self {
            Self::Bf16 => values.flat_map(|&x| bf16::from_f32(x).to_le_bytes()).collect(),
            Self::F16 => values.flat_map(|&x| f16::from_f32(x).to_le_bytes()).collect(),
            Self::F32 => values.flat_map(|x| x.to_le_bytes()).collect(),
        }
    }

    pub(crate) fn decode(self, bytes: &[u8]) -> f32 {
        match self {
            Self::Bf16 => bytemuck::pod_read_unaligned::<bf16>(bytes).to_f32(),
            Self::F16 => bytemuck::pod_read_unaligned::<f16>(bytes).to_f32(),
            Self::F32 => bytemuck::pod_read_unaligned(bytes),
        }
    }
}

impl std::fmt::Display for Dtype {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.name())
    }
}

/// Lavapipe advertises bf16 buffers without the arithmetic, and crashes on them.
fn has_bf16(device: &DeviceProperties) -> bool {
    let usage = device.type_usage(Dtype::Bf16.native());
    let on_tensor_cores =
        |mma: &cubecl::ir::features::MmaConfig| mma.a_type == Dtype::Bf16.native();
    usage.contains(TypeUsage::Buffer)
        && (usage.contains(TypeUsage::Arithmetic)
            || device.features.matmul.cmma.iter().any(on_tensor_cores))
}

#[cube]
pub(crate) fn widen<S: Numeric, N: Size>(stored: Vector<S, N>) -> Vector<f32, N> {
    let storage = elem_type_of::<S>();
    if comptime![storage == BF16_BITS] {
        Vector::<f32, N>::reinterpret(Vector::<u32, N>::cast_from(stored) << Vector::new(16u32))
    } else {
        Vector::<f32, N>::cast_from(stored)
    }
}

/// Rounds to nearest, ties to even.
///
/// Vulkan leaves the rounding of a cast to the driver, and NVIDIA's truncates to bf16. So only
/// CUDA's casts are given a value that they must round.
#[cube]
pub(crate) fn narrow<S: Numeric, N: Size>(value: Vector<f32, N>) -> Vector<S, N> {
    let storage = elem_type_of::<S>();
    let device = comptime::device_properties();
    if comptime![storage == BF16_BITS] {
        let mut stored = Vector::<S, N>::empty();
        #[unroll]
        for i in 0..value.vector_size() {
            stored.insert(i, S::cast_from(bf16_bits(value.extract(i))));
        }
        stored
    } else if comptime![is_cuda(&device) || storage == Dtype::F32.native()] {
        Vector::<S, N>::cast_from(value)
    } else if comptime![storage == Dtype::F16.native()] {
        Vector::<S, N>::cast_from(round_to_f16(value))
    } else {
        let mut rounded = Vector::<f32, N>::empty();
        #[unroll]
        for i in 0..value.vector_size() {
            rounded.insert(i, round_to_bf16(value.extract(i)));
        }
        Vector::<S, N>::cast_from(rounded)
    }
}

#[cube]
pub(crate) fn widen_one<S: Numeric>(stored: S) -> f32 {
    widen::<S, Const<1>>(Vector::new(stored)).extract(0usize)
}

#[cube]
pub(crate) fn narrow_one<S: Numeric>(value: f32) -> S {
    narrow::<S, Const<1>>(Vector::new(value)).extract(0usize)
}

/// The nearest bf16, as an f32.
#[cube]
pub(crate) fn round_to_bf16(value: f32) -> f32 {
    let device = comptime::device_properties();
    if comptime![is_cuda(&device) && has_bf16(&device)] {
        f32::cast_from(bf16::cast_from(value))
    } else {
        f32::reinterpret(bf16_bits(value) << 16)
    }
}

/// The nearest f16, as an f32.
#[cube]
fn round_to_f16<N: Size>(value: Vector<f32, N>) -> Vector<f32, N> {
    let bits = Vector::<u32, N>::reinterpret(value);
    let size = bits & Vector::new(0x7fff_ffffu32);
    let binade = size & Vector::new(0x7f80_0000u32);
    let binade = max(binade, Vector::new(comptime![f16::MIN_POSITIVE.to_f32().to_bits()]));
    // Adding 2^23 ulps rounds to a whole number of them. A float subtraction might be folded away.
    let offset = binade + Vector::new(comptime![13u32 << 23]);
    let sum = Vector::<f32, N>::reinterpret(size) + Vector::<f32, N>::reinterpret(offset);
    let ulps = Vector::<f32, N>::cast_from(Vector::<u32, N>::reinterpret(sum) - offset);
    let ulp = Vector::<f32, N>::reinterpret(binade - Vector::new(comptime![10u32 << 23]));
    let rounded = select_many(
        size.less_than(&Vector::new(comptime![F16_OVERFLOW.to_bits()])),
        Vector::<u32, N>::reinterpret(ulps * ulp),
        // Infinity, or the NaN that it was.
        max(size, Vector::new(0x7f80_0000u32)),
    );
    Vector::<f32, N>::reinterpret(rounded | (bits ^ size))
}

#[cube]
fn bf16_bits(value: f32) -> u32 {
    let bits = u32::reinterpret(value);
    let rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
    // The carry would turn a NaN with a full payload into a zero.
    select((bits & 0x7fff_ffff) > 0x7f80_0000, 0x7fc0u32, rounded)
}
