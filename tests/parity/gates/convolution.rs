//! The passes of each distinct convolution in ResNet-50, against cuDNN. Both sides get their
//! operands with the channels last.

use std::cell::Cell;

use backend_parity::gate::{Gate, Measurement, Work};
use backend_parity::timing::{ITERATIONS, repeated, time};
use bf16_autotune::Precision;
use bf16_reference::convolution::Convolution;
use burn::tensor::module::{conv_transpose2d, conv2d, conv2d_weight_backward};
use burn::tensor::ops::{ConvOptions, ConvTransposeOptions};
use serde_json::json;

use super::{arm, joined, random, sampled};
use crate::support::*;
use crate::twin::Twin;

const BATCH: usize = 128;
const PASSES: [&str; 3] = ["forward", "data", "weights"];

/// The input's channels and side, the output's channels, the kernel's side, and the stride.
type Layer = [usize; 5];

fn layers() -> Vec<Layer> {
    let mut layers = vec![[3, 224, 64, 7, 2], [64, 56, 64, 1, 1]];
    for (stage, width) in [64, 128, 256, 512].into_iter().enumerate() {
        let side = 56 >> stage;
        if stage > 0 {
            let (from, before) = (2 * width, 2 * side);
            layers.extend([
                [from, before, width, 1, 1],
                [width, before, width, 3, 2],
                [from, before, 4 * width, 1, 2],
            ]);
        }
        layers.extend([
            [width, side, width, 3, 1],
            [width, side, 4 * width, 1, 1],
            [4 * width, side, width, 1, 1],
        ]);
    }
    layers
}

/// The input, the weights and the output's gradient.
type Operands = [Tensor<4>; 3];

fn operands([from, side, to, taps, stride]: Layer, device: &Device) -> Operands {
    let shapes = [
        [BATCH, side, side, from],
        [to, taps, taps, from],
        [BATCH, side / stride, side / stride, to],
    ];
    shapes.map(|shape| random(shape, device).permute([0, 3, 1, 2]))
}

fn run(pass: &str, [.., taps, stride]: Layer, [x, weights, dy]: Operands) -> Tensor<4> {
    let (stride, padding) = ([stride; 2], [taps / 2; 2]);
    let options = ConvOptions::new(stride, padding, [1; 2], 1);
    match pass {
        "forward" => conv2d(x, weights, None, options),
        "weights" => conv2d_weight_backward(x, weights, dy, options),
        _ => {
            let extra = stride.map(|stride| stride - 1);
            conv_transpose2d(
                dy,
                weights,
                None,
                ConvTransposeOptions::new(stride, padding, extra, [1; 2], 1),
            )
        }
    }
}

/// Against f64, on a few images, filters or channels of those that the pass does not sum over.
fn check(pass: &str, layer: Layer, operands: &Operands) -> Result<(), String> {
    let few = |tensor: &Tensor<4>, dims: &[usize]| {
        download(dims.iter().fold(tensor.clone(), |tensor, &dim| sampled(tensor, dim, 3)))
    };
    let ([x, weights, dy], [.., taps, stride]) = (operands, layer);
    let [x, weights, dy] = match pass {
        "forward" => [few(x, &[0]), few(weights, &[0]), few(dy, &[0, 1])],
        "data" => [few(x, &[0, 1]), few(weights, &[1]), few(dy, &[0])],
        _ => [few(x, &[1]), few(weights, &[0, 1]), few(dy, &[1])],
    };
    let (stride, dilation, padding) = (vec![stride; 2], vec![1; 2], vec![taps / 2; 2]);
    let shapes = [&x, &weights, &dy].map(|array| array.shape.clone());
    let reference = Convolution { groups: 1, stride, dilation, padding, shapes };
    let expected = match pass {
        "forward" => reference.forward(&x, &weights),
        "data" => reference.data_gradient(&dy, &weights),
        _ => reference.weights_gradient(&x, &dy),
    };
    Tolerance::long_sum(Format::Bf16)
        .check(&few(&run(pass, layer, operands.clone()), &[0, 1]), &expected)
}

fn suite(family: &str, options: Options, [goal, least]: [f64; 2]) {
    arm(|gate| {
        let (twin, device) = (Twin::start(), options.strict(true).install(gpu()).unwrap());
        for layer @ [from, side, to, taps, stride] in layers() {
            // The images need no gradient.
            for pass in PASSES.into_iter().filter(|&pass| pass != "data" || from > 3) {
                let name = format!("{family}/{}/{pass}", joined(&layer));
                if !Gate::wants(&name) {
                    continue;
                }
                let bytes: usize =
                    operands(layer, &device).iter().map(|x| 2 * x.shape().num_elements()).sum();
                let count = (128usize << 20).div_ceil(bytes).min(ITERATIONS);
                let (rota, turn) =
                    (Vec::from_iter((0..count).map(|_| operands(layer, &device))), Cell::new(0));
                let before = report().gemm_kernels;
                let check = check(pass, layer, &rota[0]);
                let used = report()
                    .gemm_kernels
                    .into_iter()
                    .filter(|(kernel, count)| before.get(kernel) != Some(count));
                let kernel = Vec::from_iter(used.map(|used| used.0)).join(" ");

                let ours = repeated(&device, || {
                    run(pass, layer, rota[turn.replace((turn.get() + 1) % count)].clone())
                });
                let theirs =
                    twin.side(json!(["convolution", pass, BATCH, from, side, to, taps, stride, 1]));
                let [time, theirs] = time([&ours, &theirs]);
                let flops = 2 * BATCH * (side / stride).pow(2) * from * to * taps * taps;
                let (work, peer_ms) = (Work::Flops(flops as f64, Precision::Half), theirs.best);
                gate.record(Measurement {
                    name,
                    check,
                    work,
                    time,
                    kernel,
                    peer: "cuDNN",
                    peer_ms,
                    goal: least,
                });
            }
        }
        for pass in PASSES {
            gate.require_mean(&format!("the {pass} pass"), goal, |name| name.ends_with(pass));
        }
    });
}

#[test]
#[ignore = "a gate"]
fn conv() {
    suite("conv", Options::default(), [0.9, 0.6]);
}

#[test]
#[ignore = "a gate"]
fn mma_conv() {
    suite("mma_conv", Options::default().gemm_kernel("mma"), [0.5, 0.3]);
}
