/// A floating-point format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Bf16,
    F16,
    F32,
}

impl Format {
    /// The format named `bf16`, `f16` or `f32`.
    pub fn named(name: &str) -> Self {
        match name {
            "bf16" => Self::Bf16,
            "f16" => Self::F16,
            "f32" => Self::F32,
            _ => panic!("no format is named {name}"),
        }
    }

    /// To nearest, ties to even, in one step.
    pub fn round(self, value: f64) -> f64 {
        if !value.is_finite() {
            return value;
        }
        let ulp = self.ulp(value);
        let rounded = (value / ulp).round_ties_even() * ulp;
        if rounded.abs() > self.largest() { f64::INFINITY.copysign(value) } else { rounded }
    }

    /// The distance between neighbouring values around `value`.
    pub fn ulp(self, value: f64) -> f64 {
        let (significand_bits, least_exponent) = match self {
            Self::Bf16 => (7, -126),
            Self::F16 => (10, -14),
            Self::F32 => (23, -126),
        };
        libm::scalbn(1.0, libm::ilogb(value).clamp(least_exponent, 1023) - significand_bits)
    }

    fn largest(self) -> f64 {
        match self {
            Self::Bf16 => half::bf16::MAX.into(),
            Self::F16 => half::f16::MAX.into(),
            Self::F32 => f32::MAX.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_as_the_half_crate_does() {
        for bits in (0..=u32::MAX).step_by(0x1000 - 1).chain((0..=u32::MAX).step_by(0x8000)) {
            let value = f32::from_bits(bits);
            if !value.is_nan() {
                assert_eq!(Format::Bf16.round(value.into()), half::bf16::from_f32(value).to_f64());
                assert_eq!(Format::F16.round(value.into()), half::f16::from_f32(value).to_f64());
            }
        }
    }
}
