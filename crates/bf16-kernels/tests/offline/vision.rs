//! Launches that between them reach the variants of the kernels on images.

use bf16_kernels::convolution::{Axis, Convolution, Geometry, Pass};
use bf16_kernels::gemm::Kernel;
use bf16_kernels::{Dtype, View};
use cubecl::prelude::*;

use crate::variants::Launched;

const PASSES: [Pass; 3] = [Pass::Forward, Pass::Data, Pass::Weights];

fn channels_last(client: &Client, shape: &[usize], dtype: Dtype) -> View {
    let (mut moved, last) = (shape.to_vec(), shape.len() - 1);
    moved[1..].rotate_left(1);
    (1..last).rev().fold(View::empty(client, &moved, dtype), |view, dim| view.swap_dims(dim, dim + 1))
}

/// The channels, the groups, the axes, the taps and the stride.
type Layer = ([usize; 2], usize, usize, usize, usize);

fn convolve(client: &Client, layer: Layer, pass: Pass, dtype: Dtype, kernel: Kernel) -> bool {
    let (channels, groups, axes, taps, stride) = layer;
    let axis = Axis { inputs: 8, outputs: 8 / stride, taps, stride, dilation: 1, padding: taps / 2 };
    let geometry = Geometry::new(2, channels, groups, &vec![axis; axes]).unwrap();
    let convolution = Convolution { geometry, pass, dtype, is_repeatable: axes == 3 };
    let operands = convolution.operand_shapes().map(|shape| channels_last(client, &shape, dtype));
    let bias = (groups > 1 && pass != Pass::Weights)
        .then(|| View::empty(client, &convolution.result_shape()[1..2], dtype));
    convolution.launch(client, operands, bias, None, &mut |_| Ok(kernel)).is_ok()
}

/// Each kernel takes a usual layer. If `exhaustive` each takes the others too, and otherwise a few do.
pub fn convolutions(client: &Client, exhaustive: bool, launched: Launched) {
    let others: [Layer; 2] = [([128, 128], 2, 1, 3, 1), ([64, 64], 1, 3, 3, 1)];
    for (index, kernel) in Kernel::all().enumerate() {
        let others = others.into_iter().filter(|_| exhaustive || index % 4 == 0);
        for layer in [([64, 64], 1, 2, 3, 2)].into_iter().chain(others) {
            for pass in PASSES {
                if convolve(client, layer, pass, Dtype::Bf16, kernel) {
                    let instruction = if kernel.family() == "wgmma" && pass != Pass::Data { ".im2col" } else { "" };
                    launched(format!("conv-{kernel}-{}d-{pass:?}", layer.2), instruction);
                }
            }
        }
    }
    for pass in PASSES {
        assert!(convolve(client, ([3, 16], 1, 2, 7, 2), pass, Dtype::F32, Kernel::F32));
        launched(format!("conv-f32-{pass:?}"), "");
        for (taps, stride) in [(3, 1), (3, 2), (7, 2), (9, 1)] {
            assert!(convolve(client, ([32; 2], 32, 2, taps, stride), pass, Dtype::Bf16, Kernel::PLAIN));
            launched(format!("conv-depthwise-{taps}-{stride}-{pass:?}"), "");
        }
    }
}
