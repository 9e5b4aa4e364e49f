//! The gradient of bilinear, bicubic and Lanczos interpolation, which stock Burn lacks on a GPU.
//!
//! Each acts on rows and on columns as a matrix does, so its gradient is two products.

use std::sync::Arc;

use bf16_engine::Product;
use bf16_kernels::Dtype;
use burn::backend::ops::{FloatTensorOps, InterpolateMode, InterpolateOptions, ModuleOps};
use burn::backend::{Cube, DispatchTensor, TensorMetadata};
use burn::tensor::{DType, Device, Tensor, module};

use super::accept;
use super::matmul::multiply;
use crate::autodiff::{BackwardPass, Function, apply, is_tracked};
use crate::installed::Installed;
use crate::launch::convert;
use crate::types::Raw;

pub(crate) fn call(
    x: &DispatchTensor,
    size: [usize; 2],
    options: &InterpolateOptions,
) -> Option<DispatchTensor> {
    let is_nearest =
        matches!(options.mode, InterpolateMode::Nearest | InterpolateMode::NearestExact);
    if is_nearest || Installed::on(&x.device()).is_none() || !is_tracked(x) {
        return None;
    }
    let (installed, [_, _, height, width]) = (accept("interpolate", &[x])?, x.shape().dims());
    let function = Resize { installed, from: [height, width], to: size, options: options.clone() };
    Some(apply(function, vec![x.clone()]))
}

struct Resize {
    installed: Arc<Installed>,
    from: [usize; 2],
    to: [usize; 2],
    options: InterpolateOptions,
}

impl Resize {
    /// The share of each input in each output along `axis`, as `[1, 1, inputs, outputs]`. Burn's CPU
    /// backend finds it by resizing each unit vector.
    fn shares(&self, axis: usize) -> Raw {
        let (from, to) = (self.from[axis], self.to[axis]);
        let units = Tensor::<2>::eye(from, &Device::flex()).reshape([1, from, from, 1]);
        let options = InterpolateOptions {
            output_size: Some([to, 1]),
            scale_factor: None,
            ..self.options.clone()
        };
        let shares = module::interpolate(units, options).reshape([1, 1, from, to]).into_data();
        Cube::float_from_data(shares.convert_dtype(DType::F32), &self.installed.device)
    }

    fn product(&self, operands: [Raw; 2], transposed: [bool; 2], shape: [usize; 4]) -> Raw {
        let Installed { field, tree, ref options, .. } = *self.installed;
        let (tree, shape) = (options.deterministic.then_some(tree), shape[..].into());
        let product = Product { field, in_fp8: false, tree, transposed, shape, dtype: Dtype::F32 };
        multiply("interpolate_backward", product, operands, DType::F32)
    }
}

impl Function for Resize {
    fn forward(&self, mut inputs: Vec<Raw>, _: &mut Vec<Raw>) -> Raw {
        Cube::interpolate(inputs.remove(0), self.to, self.options.clone())
    }

    fn reads(&self, _: usize, _: &[bool]) -> bool {
        false
    }

    fn backward(&self, pass: BackwardPass) -> Vec<Option<Raw>> {
        let ([batch, channels, rows, _], dtype) =
            (pass.gradient.shape().dims(), pass.gradient.dtype());
        let ([height, width], dy) = (self.from, convert(pass.gradient, DType::F32));
        let across =
            self.product([dy, self.shares(1)], [false, true], [batch, channels, rows, width]);
        let dx =
            self.product([self.shares(0), across], [false; 2], [batch, channels, height, width]);
        vec![Some(convert(dx, dtype))]
    }
}
