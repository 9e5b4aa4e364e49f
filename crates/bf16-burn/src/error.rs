use burn::tensor::FloatDType;

/// Why set-up failed, or what went wrong on the device. Each message gives the way out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The machine lacks the driver, the card, NVRTC or its headers.
    #[error("{0}")]
    Machine(String),
    /// The options or arguments contradict each other, or the device.
    #[error("{0}")]
    Invalid(String),
    /// A bundle cannot be read or written, or is for another card or version.
    #[error("{0}")]
    Bundle(String),
    /// Burn refuses tensors of this type on the device.
    #[error(
        "Burn has no {0:?} tensors on this device: choose FloatDType::F16, or keep f32 tensors with Options::mixed(true) or Options::autocast(true)"
    )]
    UnsupportedDType(FloatDType),
    /// The device's default type was fixed before the call.
    #[error("this device already makes {0:?} tensors: install before its first tensor is made")]
    AlreadyInUse(FloatDType),
    /// An index was out of range. The output that it affected is NaN. If the operation's name
    /// starts with `stock`, as for integer tensors, index 0 was used instead.
    #[error(
        "{op}: index {index} is out of range, so its output is {}. Check the token ids or classes against the size that they index",
        if op.starts_with("stock") { "wrong" } else { "NaN" }
    )]
    IndexOutOfRange {
        /// The operation that met it.
        op: &'static str,
        /// One of the bad indices.
        index: i64,
    },
    /// In strict deterministic mode, a stock kernel ran whose order of summation is tuned.
    #[error(
        "stock kernel {0} may not repeat its bits: avoid the op that needs it, or turn strict mode off"
    )]
    Unrepeatable(String),
    /// A launch or an allocation failed.
    #[error("the device failed: {0}")]
    Device(String),
}

impl From<bf16_autotune::toolkit::Missing> for Error {
    fn from(missing: bf16_autotune::toolkit::Missing) -> Self {
        Self::Machine(missing.to_string())
    }
}

pub(crate) fn invalid(error: impl ToString) -> Error {
    Error::Invalid(error.to_string())
}

/// Burn's tensor operations return no `Result`, so a bad call panics, as it does in stock Burn.
#[track_caller]
pub(crate) fn or_panic<T>(op: &str, result: Result<T, impl std::fmt::Display>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{op}: {error}"),
    }
}
