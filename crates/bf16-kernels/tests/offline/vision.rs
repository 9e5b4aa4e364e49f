//! Launches that between them reach the variants of the kernels on images.

use bf16_kernels::channel_norm::{ChannelNorm, Over, Running};
use bf16_kernels::convolution::{Axis, Convolution, Extras, Geometry, Pass};
use bf16_kernels::expression::{
    Affine, Binary, Bound, Computed, Element, Epilogue, Expr, Map, Place, Target,
};
use bf16_kernels::gemm::Kernel;
use bf16_kernels::resample::{self, Resample, Resampling, Rule};
use bf16_kernels::{Activation, Dtype, View};
use cubecl::prelude::*;

use crate::variants::Launched;

const PASSES: [Pass; 3] = [Pass::Forward, Pass::Data, Pass::Weights];

fn channels_last(client: &Client, shape: &[usize], dtype: Dtype) -> View {
    let (mut moved, last) = (shape.to_vec(), shape.len() - 1);
    moved[1..].rotate_left(1);
    (1..last)
        .rev()
        .fold(View::empty(client, &moved, dtype), |view, dim| view.swap_dims(dim, dim + 1))
}

/// The channels, the groups, the axes, the taps and the stride.
type Layer = ([usize; 2], usize, usize, usize, usize);

fn convolve(client: &Client, layer: Layer, pass: Pass, dtype: Dtype, kernel: Kernel) -> bool {
    let (channels, groups, axes, taps, stride) = layer;
    let axis =
        Axis { inputs: 8, outputs: 8 / stride, taps, stride, dilation: 1, padding: taps / 2 };
    let geometry = Geometry::new(2, channels, groups, &vec![axis; axes]).unwrap();
    let convolution = Convolution { geometry, pass, dtype, is_repeatable: axes == 3 };
    let operands = convolution.operand_shapes().map(|shape| channels_last(client, &shape, dtype));
    let bias = (groups > 1 && pass != Pass::Weights)
        .then(|| View::empty(client, &convolution.result_shape()[1..2], dtype));
    let epilogue = (axes == 3 && pass == Pass::Data).then(|| {
        let relu = |x: Vec<Expr<usize>>| vec![(Activation::Relu.of(x[0].clone(), None), dtype)];
        Epilogue::of_views(client, (&[2, 8, 8, 8, channels[0]], dtype), &[], true, relu).0
    });
    convolution
        .launch(client, operands, Extras { bias, epilogue, tally: None }, &mut |_| Ok(kernel))
        .is_ok()
}

/// Each kernel takes a usual layer. If `exhaustive` each takes the others too, and otherwise a few do.
pub fn convolutions(client: &Client, exhaustive: bool, launched: Launched) {
    let others: [Layer; 2] = [([128, 128], 2, 1, 3, 1), ([64, 64], 1, 3, 3, 1)];
    for (index, kernel) in Kernel::all().enumerate() {
        let others = others.into_iter().filter(|_| exhaustive || index % 4 == 0);
        for layer in [([64, 64], 1, 2, 3, 2)].into_iter().chain(others) {
            for pass in PASSES {
                if convolve(client, layer, pass, Dtype::Bf16, kernel) {
                    let instruction = if kernel.family() == "wgmma" && pass != Pass::Data {
                        ".im2col"
                    } else {
                        ""
                    };
                    launched(format!("conv-{kernel}-{}d-{pass:?}", layer.2), instruction);
                }
            }
        }
    }
    for pass in PASSES {
        assert!(convolve(client, ([3, 16], 1, 2, 7, 2), pass, Dtype::F32, Kernel::F32));
        launched(format!("conv-f32-{pass:?}"), "");
        for (taps, stride) in [(3, 1), (3, 2), (7, 2), (9, 1)] {
            assert!(convolve(
                client,
                ([32; 2], 32, 2, taps, stride),
                pass,
                Dtype::Bf16,
                Kernel::PLAIN
            ));
            launched(format!("conv-depthwise-{taps}-{stride}-{pass:?}"), "");
        }
    }
}

/// On the expression that a ReLU after a batch norm is.
pub fn norms_and_pools(client: &Client, launched: Launched) {
    let (shape, half) = ([4, 64, 16, 16], Element::Float(Dtype::Bf16));
    let [memory, gamma, table] =
        [&shape[..], &[64], &[3, 4, 64]].map(|shape| View::empty(client, shape, Dtype::F32));
    let handle = memory.into_parts().0;
    for is_channels_last in [true, false] {
        let order = if is_channels_last { [0, 2, 3, 1] } else { [0, 1, 2, 3] };
        let at = Affine::for_tensor(&shape, order.into_iter(), half);
        let vector =
            |index| Expr::load(index, Element::F32, &shape, Affine::new(0, &shape, [0, 1, 0, 0]));
        let centered = Expr::load(0, half, &shape, at.clone()).binary(Binary::Sub, &vector(1));
        let y =
            Activation::Relu.of(ChannelNorm::output(centered, &vector(2), Some(&vector(3))), None);
        let Bound { graph, buffers, words } = y.bind(client, |_: &usize| (&handle, 0));
        let input = || Computed { graph: &graph, root: y.root(), buffers: &buffers, words: &words };

        let targets = vec![Target { root: y.root(), element: half, at, place: Place::New }];
        // SAFETY: nothing runs.
        unsafe { Map { graph: graph.clone(), targets }.launch(client, &buffers, &words) };
        let over = if is_channels_last { Over::Batch } else { Over::Groups(8) };
        let norm = ChannelNorm { over, is_channels_last };
        let running = is_channels_last
            .then(|| Running { averages: Some([gamma.clone(), gamma.clone()]), momentum: 0.1 });
        norm.statistics(client, input(), Some(&gamma), 1e-5, running);
        norm.corrections(client, (input(), 0), &table, is_channels_last.then_some(&gamma));
        launched(format!("channel-norm-{is_channels_last}"), "fma");

        let rules = match is_channels_last {
            true => [Rule::Max, Rule::Adaptive, Rule::Nearest { is_centered: false }],
            false => [
                Rule::Average { counts_padding: false },
                Rule::Cubic { aligns_corners: false },
                Rule::Lanczos { aligns_corners: true },
            ],
        };
        for (index, rule) in rules.into_iter().enumerate() {
            let forward = Resampling::new(rule, &[resample::Axis::resized(16, 16); 2]).unwrap();
            for resampling in [forward.backward(), forward] {
                let indices = resampling.has_indices().then_some(Element::I32);
                let indices_root = (rule == Rule::Max && indices.is_none()).then_some(0);
                let resample = Resample { resampling, is_channels_last, indices_root, indices };
                resample.launch(client, input(), Dtype::F32, Some(Dtype::Bf16));
            }
            launched(format!("channel-resample-{is_channels_last}-{index}"), "st.global");
        }
    }
}
