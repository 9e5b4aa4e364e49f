//! One axis of the images that a convolution, a pool or a resize works on.

use crate::Error;
use crate::error::require;

/// Kernels hold pixels, taps and positions in 32 bits.
pub(crate) const MAX_EXTENT: usize = 1 << 30;

/// Output `o` takes the inputs at `o * stride + tap * dilation - padding`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    pub inputs: usize,
    pub outputs: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    /// Before the first input. A pool has as much after the last, and a convolution whatever
    /// follows from the sizes.
    pub padding: usize,
}

impl Axis {
    /// For a rule that has no windows, and reads only the sizes.
    pub fn resized(inputs: usize, outputs: usize) -> Self {
        Self { inputs, outputs, taps: 1, stride: 1, dilation: 1, padding: 0 }
    }

    /// No position that a kernel computes is further from zero.
    pub(crate) fn reach(&self) -> usize {
        let [outputs, taps] = [(self.outputs, self.stride), (self.taps, self.dilation)]
            .map(|(count, step)| count.max(1).saturating_mul(step));
        outputs.saturating_add(taps).max(self.inputs).saturating_add(self.padding)
    }
}

pub(crate) fn check_windows(axes: &[Axis]) -> Result<(), Error> {
    require!((1..=3).contains(&axes.len()), "it takes 1 to 3 axes");
    require!(
        axes.iter().all(|axis| axis.taps > 0 && axis.stride > 0 && axis.dilation > 0),
        "the kernel's size, the stride and the dilation must each be at least 1"
    );
    Ok(())
}

/// `first` times each axis's `size`, or `usize::MAX` if that is less.
pub(crate) fn product(first: usize, axes: &[Axis], size: fn(&Axis) -> usize) -> usize {
    axes.iter().map(size).fold(first, usize::saturating_mul)
}
