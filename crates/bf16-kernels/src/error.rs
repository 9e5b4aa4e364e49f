/// Why a kernel was not launched.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The arguments contradict each other, so no kernel could take them.
    #[error("{0}")]
    Invalid(String),
    /// This kernel cannot run on this device or problem; another may.
    #[error("{0}")]
    DoesNotApply(&'static str),
}

/// Returns [`Error::Invalid`] with the formatted message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::Invalid(format!($($message)+)));
        }
    };
}
pub(crate) use require;

pub(crate) fn applies_if(condition: bool, otherwise: &'static str) -> Result<(), Error> {
    condition.then_some(()).ok_or(Error::DoesNotApply(otherwise))
}
