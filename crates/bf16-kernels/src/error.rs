use crate::View;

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

/// Requires each of `others`, which are given with their names, to have the shape and type of `x`.
pub(crate) fn require_alike(x: &View, others: &[(&str, &View)]) -> Result<(), Error> {
    for (name, other) in others {
        require!(
            other.shape == x.shape && other.dtype == x.dtype,
            "{name} must be {} of shape {:?}, not {} of shape {:?}",
            x.dtype,
            x.shape(),
            other.dtype,
            other.shape()
        );
    }
    Ok(())
}

/// Fails unless `actual`, the shape of what is called `name`, is that of `first`.
pub(crate) fn require_shape(first: &View, name: &str, actual: &[usize]) -> Result<(), Error> {
    let expected = first.shape();
    require!(expected == actual, "{name} must have shape {expected:?}, not {actual:?}");
    Ok(())
}
