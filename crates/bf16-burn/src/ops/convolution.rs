//! A convolution whose windows tile its input, as a patch embedding's do. That is one `Linear`.

use burn::backend::ops::{ConvOptions, FloatTensorOps};
use burn::backend::{Dispatch, DispatchTensor, TensorMetadata};
use burn::tensor::Slice;

use super::matmul::linear;
use crate::installed::Installed;

/// `None` for any other convolution, which is stock Burn's.
pub(crate) fn of_patches(
    x: &DispatchTensor,
    weight: &DispatchTensor,
    bias: Option<&DispatchTensor>,
    options: &ConvOptions<2>,
) -> Option<DispatchTensor> {
    let precision = Installed::on(&x.device())?.precision(x.dtype())?;
    let ([batch, channels, height, width], [outputs, _, tall, wide]) =
        (x.shape().dims(), weight.shape().dims());
    let tiles = *options == ConvOptions::new([tall.max(1), wide.max(1)], [0; 2], [1; 2], 1)
        && (1..=height).contains(&tall)
        && (1..=width).contains(&wide);
    // Autocast leaves convolutions in f32.
    if !tiles || precision.operands != precision.results || weight.dtype() != x.dtype() {
        return None;
    }
    let (rows, columns, depth) = (height / tall, width / wide, channels * tall * wide);
    let mut x = x.clone();
    if [rows * tall, columns * wide] != [height, width] {
        let whole = [batch, channels, rows * tall, columns * wide].map(|end| Slice::from(0..end));
        x = Dispatch::float_slice(x, &whole);
    }
    let x = Dispatch::float_reshape(x, [batch, channels, rows, tall, columns, wide].into());
    let patches = Dispatch::float_permute(x, &[0, 2, 4, 1, 3, 5]);
    let patches = Dispatch::float_reshape(patches, [batch, rows * columns, depth].into());
    let weight = Dispatch::float_reshape(weight.clone(), [outputs, depth].into());
    let y = linear(patches, Dispatch::float_swap_dims(weight, 0, 1), bias.cloned());
    let y = Dispatch::float_reshape(y, [batch, rows, columns, outputs].into());
    Some(Dispatch::float_permute(y, &[0, 3, 1, 2]))
}
