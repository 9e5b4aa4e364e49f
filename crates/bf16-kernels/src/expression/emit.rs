//! Emits the code of a node for one lane, in the type that its operands have.

#![allow(dead_code, reason = "only the expansions of its #[cube] items are called")]

use cubecl::ir::ExpandValue;
use cubecl::prelude::*;

use super::Kind;
use super::function::{self as f, Binary, Unary};

#[cube]
fn from_word<T: Numeric>(word: u32) -> T {
    T::reinterpret(word)
}

#[cube]
fn from_words(low: u32, high: u32) -> i64 {
    i64::cast_from(i32::reinterpret(high)) * 4_294_967_296i64 + i64::cast_from(low)
}

#[cube]
fn is_set(word: u32) -> bool {
    word != 0
}

pub(super) fn scalar(
    scope: &Scope,
    kind: Kind,
    [low, high]: [NativeExpand<u32>; 2],
) -> ExpandValue {
    match kind {
        Kind::Float => from_word::expand::<f32>(scope, low).into(),
        Kind::Int => from_word::expand::<i32>(scope, low).into(),
        Kind::Long => from_words::expand(scope, low, high).into(),
        Kind::Bool => is_set::expand(scope, low).into(),
    }
}

pub(super) fn unary(
    scope: &Scope,
    function: Unary,
    kind: Kind,
    x: ExpandValue,
) -> (Kind, ExpandValue) {
    match (function, kind) {
        (Unary::IsNan, _) => (Kind::Bool, f::is_nan::expand(scope, x.into()).into()),
        (Unary::IsInf, _) => (Kind::Bool, f::is_infinite::expand(scope, x.into()).into()),
        (Unary::Fraction, _) => (Kind::Float, f::fraction::expand(scope, x.into()).into()),
        (_, Kind::Float) => (kind, f::float_unary::expand(scope, x.into(), function).into()),
        (_, Kind::Int) => (kind, f::int_unary::expand::<i32>(scope, x.into(), function).into()),
        (_, Kind::Long) => (kind, f::int_unary::expand::<i64>(scope, x.into(), function).into()),
        (_, Kind::Bool) => (kind, f::bool_not::expand(scope, x.into()).into()),
    }
}

pub(super) fn binary(
    scope: &Scope,
    function: Binary,
    kind: Kind,
    [x, y]: [ExpandValue; 2],
) -> (Kind, ExpandValue) {
    macro_rules! call {
        ($function:path) => {
            $function(scope, x.into(), y.into(), function).into()
        };
    }
    match (kind, function.is_comparison()) {
        (Kind::Bool, _) => (kind, call!(f::bool_binary::expand)),
        (Kind::Float, true) => (Kind::Bool, call!(f::compare::expand::<f32>)),
        (Kind::Int, true) => (Kind::Bool, call!(f::compare::expand::<i32>)),
        (Kind::Long, true) => (Kind::Bool, call!(f::compare::expand::<i64>)),
        (Kind::Float, false) => (kind, call!(f::float_binary::expand)),
        (Kind::Int, false) => (kind, call!(f::int_binary::expand::<i32>)),
        (Kind::Long, false) => (kind, call!(f::int_binary::expand::<i64>)),
    }
}

#[cube]
pub(super) fn multiply_add(x: f32, y: f32, z: f32) -> f32 {
    fma(x, y, z)
}

#[cube]
fn either<T: CubePrimitive>(holds: bool, x: T, y: T) -> T {
    select(holds, x, y)
}

pub(super) fn choose(scope: &Scope, kind: Kind, [holds, x, y]: [ExpandValue; 3]) -> ExpandValue {
    match kind {
        Kind::Float => either::expand::<f32>(scope, holds.into(), x.into(), y.into()).into(),
        Kind::Int => either::expand::<i32>(scope, holds.into(), x.into(), y.into()).into(),
        Kind::Long => either::expand::<i64>(scope, holds.into(), x.into(), y.into()).into(),
        Kind::Bool => either::expand::<bool>(scope, holds.into(), x.into(), y.into()).into(),
    }
}
