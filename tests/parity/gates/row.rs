use std::ops::Range;

use backend_parity::gate::{Gate, Measurement, Standing, Work};
use backend_parity::timing::{ITERATIONS, drained, flushed, time};
use bf16_reference::{activation as exact, rows};
use burn::nn::{LayerNormConfig, RmsNormConfig};
use burn::tensor::activation;
use serde_json::json;

use super::{arm, joined, random, sampled};
use crate::support::*;
use crate::twin::Twin;

const SUITE: [[usize; 2]; 3] = [[65_536, 768], [32_768, 4096], [8192, 50_304]];

type Forward = Box<dyn Fn(Tensor<2>) -> Tensor<2>>;

struct Op {
    name: &'static str,
    /// A module has new parameters on each call.
    build: fn(usize, &Device) -> Forward,
    /// The output and the input's gradient, from the input, the computed output and its gradient.
    exact: fn([&Array; 3]) -> [Array; 2],
}

fn norm(centered: bool, [x, _, dy]: [&Array; 3]) -> [Array; 2] {
    let norm = rows::Norm { centered, epsilon: 1e-5 };
    let [dx, ..] = norm.gradients(x, &Array::full(&x.shape[1..], 1.0), dy);
    [norm.normalized(x), dx]
}

const OPS: [Op; 6] = [
    Op {
        name: "softmax",
        build: |_, _| Box::new(|x| activation::softmax(x, 1)),
        exact: |[x, y, dy]| [rows::softmax(x), rows::softmax_gradient(y, dy)],
    },
    Op {
        name: "log_softmax",
        build: |_, _| Box::new(|x| activation::log_softmax(x, 1)),
        exact: |[x, y, dy]| [rows::log_softmax(x), rows::log_softmax_gradient(y, dy)],
    },
    Op {
        name: "layer_norm",
        build: |width, device| {
            let layer = LayerNormConfig::new(width).init(device);
            Box::new(move |x| layer.forward(x))
        },
        exact: |arrays| norm(true, arrays),
    },
    Op {
        name: "rms_norm",
        build: |width, device| {
            let layer = RmsNormConfig::new(width).init(device);
            Box::new(move |x| layer.forward(x))
        },
        exact: |arrays| norm(false, arrays),
    },
    Op {
        name: "gelu",
        build: |_, _| Box::new(activation::gelu),
        exact: |[x, _, dy]| [x.map(|x| exact::gelu(x).0), dy * x.map(|x| exact::gelu(x).1)],
    },
    Op {
        name: "relu",
        build: |_, _| Box::new(activation::relu),
        exact: |[x, _, dy]| [x.map(|x| exact::relu(x).0), dy * x.map(|x| exact::relu(x).1)],
    },
];

/// The forward and the backward pass. They move two and three tensors where the copy moves two.
fn measure(
    name: &str,
    op: &Op,
    shape: [usize; 2],
    device: &Device,
    twin: &Twin,
) -> [Measurement; 2] {
    let (x, dy) = (random(shape, device).require_grad(), random(shape, device));
    let format = format(x.dtype());
    let run = (op.build)(shape[1], device);
    let y = run(x.clone());
    let dx = x.grad(&backward_with(y.clone(), dy.clone())).unwrap();
    let [input, y, upstream, dx] =
        [x.clone(), y, dy.clone(), dx].map(|tensor| download(sampled(tensor, 0, 8)));
    let expected = (op.exact)([&input, &y, &upstream]);
    let checks = [
        Tolerance::one_rounding(format).check(&y, &expected[0]),
        Tolerance::long_sum(format).check(&dx, &expected[1]),
    ];

    let forward = || run(x.clone().inner());
    // A pass of its own for each, or one kernel would compute several from one read.
    let backward = || {
        let leaf = || x.clone().detach().require_grad();
        let outputs = [(); ITERATIONS].map(|()| (op.build)(shape[1], device)(leaf()));
        let pass = |y| drop((backward_with(y, dy.clone()), device.flush().unwrap()));
        drained(device, || outputs.into_iter().for_each(pass))
    };
    let copy = twin.side(json!(["copy", shape[0], shape[1]]));
    let [forward, backward, copy] = time([&flushed(device, forward), &backward, &copy]);
    let passes = [("forward", forward, 2.0, 0.85), ("backward", backward, 3.0, 0.75)];
    std::array::from_fn(|index| {
        let (pass, time, tensors, goal) = passes[index];
        Measurement {
            name: format!("{name}/{pass}"),
            check: checks[index].clone(),
            work: Work::Bytes(tensors * 2.0 * (shape[0] * shape[1]) as f64),
            time,
            kernel: op.name.into(),
            peer: "PyTorch's copy",
            peer_ms: copy.best * tensors / 2.0,
            goal,
        }
    })
}

fn row_arm(dtype: FloatDType, prefix: &str) {
    arm(|gate| {
        let twin = Twin::start();
        let device =
            Options::default().dtype(dtype).strict(true).install(gpu()).unwrap().autodiff();
        for shape in SUITE {
            for op in &OPS {
                let name = format!("{prefix}/{}/{}", op.name, joined(&shape));
                if ["forward", "backward"].iter().any(|pass| Gate::wants(&format!("{name}/{pass}")))
                {
                    measure(&name, op, shape, &device, &twin)
                        .into_iter()
                        .for_each(|pass| gate.record(pass));
                }
            }
        }
        for op in OPS.iter().take(4).filter(|_| Gate::wants(&format!("{prefix}/scaling"))) {
            let [few, many] = [24_576, 245_760].map(|rows| {
                measure("", op, [rows, 4096], &device, &twin).map(|pass| pass.time.best)
            });
            let growth = [0, 1].map(|pass| many[pass] / few[pass]);
            let within = |range: Range<f64>| growth.iter().all(|growth| range.contains(growth));
            // A slow host adds as much to the few rows' time as to that of the many.
            let (floor, goal) = (6.0..12.5, 8.0..11.5);
            let finding = format!(
                "{}: ten times the rows cost {growth:.1?} times the time, floor {floor:?}, goal {goal:?}",
                op.name
            );
            gate.require(
                Standing { holds_floor: within(floor), meets_goal: within(goal) },
                finding,
            );
        }
    });
}

#[test]
#[ignore = "a gate"]
fn row_bf16() {
    row_arm(FloatDType::BF16, "row_bf16");
}

#[test]
#[ignore = "a gate"]
fn row_f16() {
    row_arm(FloatDType::F16, "row_f16");
}
