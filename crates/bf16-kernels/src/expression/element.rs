//! The types that an expression loads and stores, and the types that it computes in.

use cubecl::ir::{IntKind, UIntKind};
use cubecl::prelude::*;

use crate::Dtype;

/// The type of an element in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    Float(Dtype),
    /// A u64 is computed as an i64, so it may only be copied.
    Int(ElemType),
    /// Stored as this unsigned type.
    Bool(ElemType),
}

/// The type of a value in a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// f32.
    Float,
    /// i32.
    Int,
    /// i64.
    Long,
    Bool,
}

impl Element {
    pub const F32: Self = Self::Float(Dtype::F32);
    pub const I32: Self = Self::Int(ElemType::Int(IntKind::I32));
    pub const I64: Self = Self::Int(ElemType::Int(IntKind::I64));

    /// In bytes.
    pub fn size(self) -> usize {
        match self {
            Self::Float(dtype) => dtype.size(),
            Self::Int(storage) | Self::Bool(storage) => storage.size(),
        }
    }

    pub fn kind(self) -> Kind {
        match self {
            Self::Float(_) => Kind::Float,
            Self::I64 | Self::Int(ElemType::UInt(UIntKind::U32 | UIntKind::U64)) => Kind::Long,
            Self::Int(_) => Kind::Int,
            Self::Bool(_) => Kind::Bool,
        }
    }

    /// The type that holds this one's registers without rounding or wrapping them.
    pub fn wide(self) -> Self {
        match self.kind() {
            Kind::Float => Self::F32,
            Kind::Int => Self::I32,
            Kind::Long => Self::I64,
            Kind::Bool => self,
        }
    }

    pub(super) fn storage(self, client: &Client) -> ElemType {
        match self {
            Self::Float(dtype) => dtype.storage(client),
            Self::Int(storage) | Self::Bool(storage) => storage,
        }
    }
}
