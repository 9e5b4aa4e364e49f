//! Sends each of Burn's operations on images to its module.

use burn::backend::{DispatchTensor, TensorMetadata};
use burn::tensor::DType;
use burn_dispatch::overrides::ImageOp;

use super::{channel_norm, convolution, grid_sample, resample, unfold};
use crate::capture::journal;
use crate::counters::count_fallback;
use crate::installed::Installed;

/// The name under which `op` is counted.
fn name(op: ImageOp) -> &'static str {
    match op {
        ImageOp::Conv(_) => "conv",
        ImageOp::ConvTranspose(..) => "conv_transpose",
        ImageOp::ConvWeightBackward(_) => "conv_backward",
        ImageOp::DeformConv => "deform_conv",
        ImageOp::MaxPool(..) => "max_pool",
        ImageOp::MaxPoolBackward(_) => "max_pool_backward",
        ImageOp::AvgPool(..) | ImageOp::AdaptiveAvgPool(_) => "avg_pool",
        ImageOp::AvgPoolBackward(..) => "avg_pool_backward",
        ImageOp::Interpolate(..) => "interpolate",
        ImageOp::GridSample(_) => "grid_sample",
        ImageOp::Unfold(..) => "unfold",
        ImageOp::Fold { .. } => "fold",
        ImageOp::BatchNorm { .. } | ImageOp::BatchNormTrain { .. } => "batch_norm",
        ImageOp::GroupNorm { .. } => "group_norm",
    }
}

/// Whether `op` on `x` is ours. On an installed device, one that is not is counted.
pub(crate) fn takes(op: ImageOp, x: &DispatchTensor) -> bool {
    let Some(installed) = Installed::on(&x.device()) else { return false };
    let refusal = match op {
        ImageOp::DeformConv => Some("we have no kernel for it, so Burn's runs in f32"),
        _ if x.dtype() == DType::F64 => Some("its type is not bf16, f16 or f32"),
        _ => None,
    };
    refusal.inspect(|reason| count_fallback(&installed, name(op), reason));
    // Burn composes a norm from ops of ours, which know what a mean of nothing is.
    let is_norm = matches!(op, ImageOp::BatchNormTrain { .. } | ImageOp::GroupNorm { .. });
    refusal.is_none() && !(is_norm && x.shape().contains(&0))
}

pub(crate) fn run(op: ImageOp, operands: Vec<DispatchTensor>) -> Vec<DispatchTensor> {
    use resample::Pooling::{Average, Max};
    let name = name(op);
    super::require_one_device(name, &Vec::from_iter(&operands));
    vec![match op {
        ImageOp::Conv(windows) => convolution::plain(windows, operands),
        ImageOp::ConvTranspose(windows, extra) => convolution::transposed(windows, extra, operands),
        ImageOp::ConvWeightBackward(windows) => convolution::weights_gradient(windows, operands),
        ImageOp::DeformConv => unreachable!("it is never taken"),
        ImageOp::MaxPool(windows, indices) => {
            return resample::pool(Max(indices), windows, operands);
        }
        ImageOp::AvgPool(windows, counts) => {
            return resample::pool(Average(counts), windows, operands);
        }
        ImageOp::MaxPoolBackward(windows) => resample::pool_gradient(Max(None), windows, operands),
        ImageOp::AvgPoolBackward(windows, counts) => {
            resample::pool_gradient(Average(counts), windows, operands)
        }
        ImageOp::AdaptiveAvgPool(sizes) => resample::adaptive_pool(sizes, operands),
        ImageOp::Interpolate(sizes, options) => resample::interpolate(sizes, options, operands),
        ImageOp::GridSample(options) => grid_sample::call(options, operands),
        ImageOp::Unfold(kernel, options) => unfold::unfold(kernel, options, operands),
        ImageOp::Fold { output_size, kernel_size, options } => {
            unfold::fold(output_size, kernel_size, options, operands)
        }
        ImageOp::BatchNorm { epsilon } => channel_norm::with_statistics(epsilon, operands),
        ImageOp::BatchNormTrain { epsilon, momentum } => {
            journal::note_statistics();
            return channel_norm::over_batch(epsilon, momentum, operands);
        }
        ImageOp::GroupNorm { groups, epsilon } => {
            channel_norm::over_groups(groups, epsilon, operands)
        }
    }]
}
