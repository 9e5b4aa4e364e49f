//! The functions of an expression, on one element.

use cubecl::prelude::*;

use crate::Activation;
use crate::activation::activate;
use crate::random::{bits, mix};

/// A function of one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    Abs,
    /// Of a bool, or of each bit of an integer.
    Not,
    Exp,
    Log,
    Log1p,
    Erf,
    Sqrt,
    Recip,
    Cos,
    Cosh,
    Sin,
    Sinh,
    Tan,
    Tanh,
    ArcCos,
    ArcCosh,
    ArcSin,
    ArcSinh,
    ArcTan,
    ArcTanh,
    /// To the nearest whole number, and a tie to the even one.
    Round,
    Floor,
    Ceil,
    Trunc,
    IsNan,
    IsInf,
    Activation(Activation),
    /// An activation's derivative.
    Slope(Activation),
    /// The top 24 of an i32's bits, as a float from 0 up to 1.
    Fraction,
}

/// A function of two values of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    /// It has the sign of the divisor.
    Rem,
    Pow,
    ArcTan2,
    Hypot,
    /// The larger of the two. A NaN on the left stays.
    AtLeast,
    /// The smaller of the two. A NaN on the left stays.
    AtMost,
    Equal,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
    And,
    Or,
    /// On floats, it is of their bits.
    Xor,
    ShiftLeft,
    ShiftRight,
}

impl Binary {
    pub fn is_comparison(self) -> bool {
        use Binary::*;
        matches!(self, Equal | Less | LessEqual | Greater | GreaterEqual)
    }
}

#[cube]
pub(super) fn float_unary(x: f32, #[comptime] function: Unary) -> f32 {
    #[comptime]
    match function {
        Unary::Abs => x.abs(),
        Unary::Exp => x.exp(),
        Unary::Log => x.ln(),
        Unary::Log1p => log1p(x),
        Unary::Erf => erf::<f32>(x),
        Unary::Sqrt => x.sqrt(),
        Unary::Recip => 1.0f32 / x,
        Unary::Cos => x.cos(),
        Unary::Cosh => x.cosh(),
        Unary::Sin => x.sin(),
        Unary::Sinh => x.sinh(),
        Unary::Tan => x.tan(),
        // Some Vulkan drivers divide two exponentials, which overflow.
        Unary::Tanh => select(x > 20.0f32, 20.0f32, select(x < -20.0f32, -20.0f32, x)).tanh(),
        Unary::ArcCos => x.acos(),
        Unary::ArcCosh => x.acosh(),
        Unary::ArcSin => x.asin(),
        Unary::ArcSinh => x.asinh(),
        Unary::ArcTan => x.atan(),
        Unary::ArcTanh => x.atanh(),
        Unary::Round => x.round(),
        Unary::Floor => x.floor(),
        Unary::Ceil => x.ceil(),
        Unary::Trunc => x.trunc(),
        Unary::Activation(activation) => activate(x, activation).0,
        Unary::Slope(activation) => activate(x, activation).1,
        _ => panic!("this is not a function from floats to floats"),
    }
}

/// Generic, as the standard library has reserved this name on f32.
#[cube]
fn erf<F: Float>(x: F) -> F {
    x.erf()
}

/// CubeCL's own is `ln(1 + x)`, which loses a small `x`.
#[cube]
fn log1p(x: f32) -> f32 {
    let mut series = 0.0f32;
    #[unroll]
    for term in 0..8u32 {
        series = fma(series, -x, comptime![1.0 / (8 - term) as f32].runtime());
    }
    select(x.abs() < 0.125f32, series * x, (1.0f32 + x).ln())
}

/// By the bits, as a shader may assume that there is no NaN.
#[cube]
pub(crate) fn is_nan(x: f32) -> bool {
    (u32::reinterpret(x) & 0x7fff_ffffu32) > 0x7f80_0000u32
}

#[cube]
pub(super) fn is_infinite(x: f32) -> bool {
    (u32::reinterpret(x) & 0x7fff_ffffu32) == 0x7f80_0000u32
}

#[cube]
pub(super) fn fraction(x: i32) -> f32 {
    f32::cast_from(u32::reinterpret(x) >> 8) * comptime![1.0f32 / 16_777_216.0]
}

/// 32 random bits for `position` in the stream that the two words name.
#[cube]
pub(super) fn random(position: usize, low: u32, high: u32) -> i32 {
    let lap = (position / 65_536 / 65_536) as u32;
    i32::reinterpret(bits(high + mix(lap), position as u32 ^ low))
}

#[cube]
pub(super) fn float_binary(x: f32, y: f32, #[comptime] function: Binary) -> f32 {
    #[comptime]
    match function {
        Binary::Add => x + y,
        Binary::Sub => x - y,
        Binary::Mul => x * y,
        Binary::Div => x / y,
        Binary::Rem => floored_remainder::<f32>(x % y, y),
        Binary::Pow => x.powf(y),
        Binary::ArcTan2 => x.atan2(y),
        Binary::Hypot => x.hypot(y),
        Binary::AtLeast => select(x < y, y, x),
        Binary::AtMost => select(x > y, y, x),
        Binary::Xor => f32::reinterpret(u32::reinterpret(x) ^ u32::reinterpret(y)),
        _ => panic!("this is not a function from floats to floats"),
    }
}

#[cube]
pub(super) fn int_unary<I: Int>(x: I, #[comptime] function: Unary) -> I {
    #[comptime]
    match function {
        Unary::Abs => select(x < I::new(0), I::new(0) - x, x),
        Unary::Not => I::new(-1) - x,
        _ => panic!("this is not a function of integers"),
    }
}

#[cube]
pub(super) fn int_binary<I: Int>(x: I, y: I, #[comptime] function: Binary) -> I {
    #[comptime]
    match function {
        Binary::Add => x + y,
        Binary::Sub => x - y,
        Binary::Mul => x * y,
        Binary::Div => x / y,
        // Vulkan's remainder of a negative number is undefined.
        Binary::Rem => floored_remainder::<I>(x - x / y * y, y),
        Binary::Pow => int_power::<I>(x, y),
        Binary::AtLeast => select(x < y, y, x),
        Binary::AtMost => select(x > y, y, x),
        Binary::And => x & y,
        Binary::Or => x | y,
        Binary::Xor => x ^ y,
        Binary::ShiftLeft => x << y,
        Binary::ShiftRight => x >> y,
        _ => panic!("this is not a function from integers to integers"),
    }
}

/// From the remainder of a division that rounds toward zero.
#[cube]
fn floored_remainder<N: Numeric>(truncated: N, divisor: N) -> N {
    let zero = N::from_int(0);
    let is_opposite = (truncated < zero && divisor > zero) || (truncated > zero && divisor < zero);
    select(is_opposite, truncated + divisor, truncated)
}

/// A negative power is a fraction, which is 0 unless the base is 1 or -1.
#[cube]
fn int_power<I: Int>(base: I, exponent: I) -> I {
    let (zero, one) = (I::new(0), I::new(1));
    let mut left = select(exponent < zero, exponent & one, exponent);
    let mut factor = base;
    let mut power = one;
    while left > zero {
        power *= select((left & one) == one, factor, one);
        factor *= factor;
        left >>= one;
    }
    select(exponent < zero && base != one && base != I::new(-1), zero, power)
}

#[cube]
pub(super) fn compare<N: Numeric>(x: N, y: N, #[comptime] function: Binary) -> bool {
    #[comptime]
    match function {
        Binary::Equal => x == y,
        Binary::Less => x < y,
        Binary::LessEqual => x <= y,
        Binary::Greater => x > y,
        Binary::GreaterEqual => x >= y,
        _ => panic!("this is not a comparison"),
    }
}

#[cube]
pub(super) fn bool_binary(x: bool, y: bool, #[comptime] function: Binary) -> bool {
    #[comptime]
    match function {
        Binary::And => x && y,
        Binary::Or => x || y,
        Binary::Xor => (x || y) && !(x && y),
        Binary::Equal => (x && y) || !(x || y),
        _ => panic!("this is not a function of bools"),
    }
}

#[cube]
pub(super) fn bool_not(x: bool) -> bool {
    !x
}
