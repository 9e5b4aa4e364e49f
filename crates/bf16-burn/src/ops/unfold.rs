//! `unfold4d` and `fold4d`, as a lookup and its adjoint.
//!
//! Stock Burn runs them as convolutions with one-hot weights, which would tune, and round under `mixed`.

use burn::backend::DispatchTensor;
use burn::backend::ops::UnfoldOptions;
use burn::tensor::ops::PadMode;
use burn::tensor::overrides::{from_operand, into_operand};
use burn::tensor::{Device, IndexingUpdateOp, Int, Tensor};

/// The windows over one padded image.
struct Windows<'a> {
    kernel: [usize; 2],
    options: &'a UnfoldOptions,
    padded: [usize; 2],
    counts: [usize; 2],
}

impl<'a> Windows<'a> {
    fn new(op: &str, image: [usize; 2], kernel: [usize; 2], options: &'a UnfoldOptions) -> Self {
        let padded = [0, 1].map(|axis| image[axis] + 2 * options.padding[axis]);
        let counts = [0, 1].map(|axis| {
            let span = kernel[axis].checked_sub(1).map(|last| last * options.dilation[axis] + 1);
            let room = span.and_then(|span| padded[axis].checked_sub(span));
            let steps = room.and_then(|room| room.checked_div(options.stride[axis]));
            1 + steps.unwrap_or_else(|| {
                panic!("{op}: a kernel of {kernel:?} with {options:?} does not fit an image of {image:?}")
            })
        });
        assert!(
            padded[0] * padded[1] < 1 << 31,
            "{op}: an image is limited to 2^31 pixels. Work on tiles"
        );
        Self { kernel, options, padded, counts }
    }

    fn taps(&self) -> usize {
        self.kernel[0] * self.kernel[1]
    }

    fn count(&self) -> usize {
        self.counts[0] * self.counts[1]
    }

    /// The pixel under each tap of each window, with the windows innermost.
    fn pixels(&self, device: &Device) -> Tensor<1, Int> {
        let (UnfoldOptions { stride, dilation, .. }, row) = (self.options, self.padded[1]);
        let sizes = [self.kernel[0], self.kernel[1], self.counts[0], self.counts[1]];
        let steps = [dilation[0] * row, dilation[1], stride[0] * row, stride[1]];
        let along = |dim: usize| {
            let shape: [usize; 4] =
                std::array::from_fn(|other| if other == dim { sizes[dim] } else { 1 });
            Tensor::<1, Int>::arange(0..sizes[dim] as i64, device).reshape(shape)
                * steps[dim] as i64
        };
        (along(0) + along(1) + along(2) + along(3)).flatten(0, 3)
    }
}

pub(super) fn unfold(
    kernel: [usize; 2],
    options: &UnfoldOptions,
    mut operands: Vec<DispatchTensor>,
) -> DispatchTensor {
    let x = from_operand::<4>(operands.remove(0));
    let [batch, channels, height, width] = x.dims();
    let windows = Windows::new("unfold", [height, width], kernel, options);
    let padded = x.pad(options.padding.map(|side| (side, side)), PadMode::Constant(0.0));
    let pixels = windows.pixels(&padded.device());
    let columns = padded.flatten::<3>(2, 3).select(2, pixels);
    into_operand(columns.reshape([batch, channels * windows.taps(), windows.count()]))
}

pub(super) fn fold(
    image: [usize; 2],
    kernel: [usize; 2],
    options: &UnfoldOptions,
    mut operands: Vec<DispatchTensor>,
) -> DispatchTensor {
    let columns = from_operand::<3>(operands.remove(0));
    let (windows, [batch, rows, count]) =
        (Windows::new("fold", image, kernel, options), columns.dims());
    let (taps, [height, width], device) = (windows.taps(), windows.padded, columns.device());
    assert!(
        rows.is_multiple_of(taps) && count == windows.count(),
        "fold: expected columns of shape [N, channels * {taps}, {}], not {:?}",
        windows.count(),
        columns.dims()
    );
    let zeros =
        Tensor::<3>::zeros([batch, rows / taps, height * width], (&device, columns.dtype()));
    let columns = columns.reshape([batch, rows / taps, taps * count]);
    let sums = zeros.select_assign(2, windows.pixels(&device), columns, IndexingUpdateOp::Add);
    let sums = sums.reshape([batch, rows / taps, height, width]);
    into_operand(sums.narrow(2, options.padding[0], image[0]).narrow(
        3,
        options.padding[1],
        image[1],
    ))
}
