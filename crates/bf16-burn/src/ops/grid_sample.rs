//! `grid_sample_2d`, as one lookup of each sample's neighbours and a weighted sum, in f32.
//!
//! The lookup's backward pass adds in a fixed order, which a kernel with atomics would not.

use burn::backend::ops::{
    FloatTensorOps, GridSampleOptions, GridSamplePaddingMode as Padding, InterpolateMode,
};
use burn::backend::{Cube, DispatchTensor, TensorMetadata};
use burn::tensor::overrides::{from_operand, into_operand, narrowed, widened};
use burn::tensor::{Bool, Int, Shape, Tensor};

use crate::autodiff::{BackwardPass, Function, apply};
use crate::types::Raw;

const OP: &str = "grid_sample";

/// `operands` are the images and the grid.
pub(super) fn call(
    options: &GridSampleOptions,
    mut operands: Vec<DispatchTensor>,
) -> DispatchTensor {
    let (x, grid) = (operands[0].shape(), operands[1].shape());
    assert!(
        x.len() == 4 && grid.len() == 4 && [grid[0], grid[3]] == [x[0], 2] && x[2] * x[3] > 0,
        "{OP}: expected images [N, C, H, W] that have pixels, and a grid [N, rows, columns, 2], not {x:?} and {grid:?}"
    );
    assert!(x[0] * x[2] * x[3] < 1 << 31, "{OP}: a batch is limited to 2^31 pixels. Split it");
    let shape = [x[0], x[1], grid[1], grid[2]];
    if shape.contains(&0) {
        return apply(NoSamples(shape.into()), operands);
    }
    let [x, grid] = [(); 2].map(|()| from_operand::<4>(operands.remove(0)));
    let (dtype, [batch, channels, height, width], [_, rows, columns, _]) =
        (x.dtype(), x.dims(), grid.dims());

    let grid = widened(grid);
    let along = |axis: usize, size| {
        let coordinates = grid.clone().narrow(3, axis, 1).reshape([1, 1, batch, rows * columns]);
        Neighbours::of(pixels(coordinates, size, options), size, &options.mode)
    };
    let (across, down) = (along(0, width), along(1, height).swapped());
    let images =
        Tensor::<1, Int>::arange(0..batch as i64, &grid.device()).reshape([1, 1, batch, 1]);
    let places = (images * height as i64 + down.indices) * width as i64 + across.indices;

    let taps = places.dims()[0] * places.dims()[1];
    let shape = |channels| [taps, batch, rows, columns, channels];
    let table = widened(x).permute([0, 2, 3, 1]).reshape([batch * height * width, channels]);
    let mut samples = table.select(0, places.flatten(0, 3)).reshape(shape(channels));
    if options.padding_mode == Padding::Zeros {
        let is_outside = down.is_outside.bool_or(across.is_outside).reshape(shape(1));
        samples = samples.mask_fill(is_outside.expand(shape(channels)), 0.0);
    }
    let sums = (samples * (down.weights * across.weights).reshape(shape(1))).sum_dim(0);
    into_operand(narrowed(sums.squeeze_dim::<4>(0).permute([0, 3, 1, 2]), dtype))
}

/// An empty result of this shape. Burn's `reshape` would take its 0 for a size to keep.
struct NoSamples(Shape);

fn zeros(shape: Shape, like: &Raw) -> Raw {
    Cube::float_zeros(shape, &like.device(), like.dtype().into())
}

impl Function for NoSamples {
    fn forward(&self, inputs: Vec<Raw>, _: &mut Vec<Raw>) -> Raw {
        zeros(self.0.clone(), &inputs[0])
    }

    fn reads(&self, _: usize, _: &[bool]) -> bool {
        true
    }

    fn backward(&self, pass: BackwardPass) -> Vec<Option<Raw>> {
        pass.inputs.all().iter().map(|input| Some(zeros(input.shape(), input))).collect()
    }
}

/// From -1..1 to pixels, brought inside the image as the padding says.
fn pixels(coordinates: Tensor<4>, size: usize, options: &GridSampleOptions) -> Tensor<4> {
    let (first, span) =
        if options.align_corners { (0.0, size as f64 - 1.0) } else { (-0.5, size as f64) };
    let past_first = (coordinates + 1.0) * (span / 2.0);
    match options.padding_mode {
        Padding::Zeros => past_first + first,
        Padding::Reflection if span > 0.0 => {
            let folded = past_first.abs().remainder_scalar(2.0 * span);
            (first + span) - (folded - span).abs()
        }
        Padding::Border | Padding::Reflection => (past_first + first).clamp(0.0, size as f64 - 1.0),
    }
}

/// The pixels that each sample takes along one axis: `[1, taps, batch, samples]`.
struct Neighbours {
    /// Each is inside the image.
    indices: Tensor<4, Int>,
    is_outside: Tensor<4, Bool>,
    weights: Tensor<4>,
}

impl Neighbours {
    fn of(pixels: Tensor<4>, size: usize, mode: &InterpolateMode) -> Self {
        let fixed = pixels.clone().detach();
        let (positions, weights) = match mode {
            // The coordinates still get a gradient, of 0.
            InterpolateMode::Nearest => (fixed.round(), pixels.clamp(0.0, 0.0) + 1.0),
            InterpolateMode::Bilinear => {
                let before = fixed.floor();
                let fraction = pixels - before.clone();
                let positions = Tensor::cat(vec![before.clone(), before + 1.0], 1);
                (positions, Tensor::cat(vec![1.0 - fraction.clone(), fraction], 1))
            }
            other => panic!("{OP}: Burn does not define it for {other:?}. Use Bilinear or Nearest"),
        };
        let inside = positions.clone().clamp(0.0, size as f64 - 1.0);
        let is_outside = inside.clone().not_equal(positions);
        // A NaN may become any integer.
        Self { indices: inside.int().clamp(0, size as i64 - 1), is_outside, weights }
    }

    /// With the taps first, so that they broadcast against those of the other axis.
    fn swapped(self) -> Self {
        Self {
            indices: self.indices.swap_dims(0, 1),
            is_outside: self.is_outside.swap_dims(0, 1),
            weights: self.weights.swap_dims(0, 1),
        }
    }
}
