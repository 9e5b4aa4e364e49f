//! A convolution whose large windows tile its input, as a patch embedding's do. That is one `Linear`,
//! where the input's gradient would otherwise take a launch for each tap.

use burn::backend::ops::FloatTensorOps;
use burn::backend::{Dispatch, DispatchTensor, TensorMetadata};
use burn::tensor::Slice;
use burn_dispatch::overrides::ConvWindows;

use super::matmul::linear;

/// Up to this many taps, the copy that gathers the patches costs more than it saves.
const FEW_TAPS: usize = 9;

pub(super) fn tile(windows: ConvWindows, weights: &[usize]) -> bool {
    let ConvWindows { stride, padding, dilation, groups } = windows;
    (stride, padding, dilation, groups) == (&weights[2..], &[(0, 0); 2], &[1; 2], 1)
        && stride.iter().product::<usize>() > FEW_TAPS
}

/// `operands` are the input, the weights and any bias.
pub(super) fn embed(mut operands: Vec<DispatchTensor>) -> DispatchTensor {
    let (mut x, weight, bias) = (operands.remove(0), operands.remove(0), operands.pop());
    let ([batch, channels, height, width], [outputs, _, tall, wide]) =
        (x.shape().dims(), weight.shape().dims());
    let (rows, columns, depth) = (height / tall, width / wide, channels * tall * wide);
    if [rows * tall, columns * wide] != [height, width] {
        let whole = [batch, channels, rows * tall, columns * wide].map(|end| Slice::from(0..end));
        x = Dispatch::float_slice(x, &whole);
    }
    let x = Dispatch::float_reshape(x, [batch, channels, rows, tall, columns, wide].into());
    let patches = Dispatch::float_permute(x, &[0, 2, 4, 1, 3, 5]);
    let patches = Dispatch::float_reshape(patches, [batch, rows * columns, depth].into());
    let weight = Dispatch::float_reshape(weight, [outputs, depth].into());
    let y = linear(patches, Dispatch::float_swap_dims(weight, 0, 1), bias);
    let y = Dispatch::float_reshape(y, [batch, rows, columns, outputs].into());
    Dispatch::float_permute(y, &[0, 3, 1, 2])
}
