use backend_parity::gate::{Batch, Gate, ITERATIONS, Measurement, Work, repeated, time};
use backend_parity::view;
use bf16_autotune::device_copy;
use bf16_reference::{activation as exact, rows};
use burn::nn::{LayerNormConfig, RmsNormConfig};
use burn::tensor::activation;

use super::{arm, joined, random, sampled};
use crate::support::*;

const SUITE: [[usize; 2]; 3] = [[65_536, 768], [32_768, 4096], [8192, 50_304]];

struct Op {
    name: &'static str,
    run: Box<dyn Fn(Tensor<2>) -> Tensor<2>>,
    /// The output and the input's gradient, from the input, the computed output and its gradient.
    exact: fn([&Array; 3]) -> [Array; 2],
}

fn norm(centered: bool, [x, _, dy]: [&Array; 3]) -> [Array; 2] {
    let norm = rows::Norm { centered, epsilon: 1e-5 };
    let [dx, ..] = norm.gradients(x, &Array::full(&x.shape[1..], 1.0), dy);
    [norm.normalized(x), dx]
}

fn ops(width: usize, device: &Device) -> Vec<Op> {
    let (layer, rms) =
        (LayerNormConfig::new(width).init(device), RmsNormConfig::new(width).init(device));
    let op = |name, run, exact| Op { name, run, exact };
    vec![
        op("softmax", Box::new(|x| activation::softmax(x, 1)), |[x, y, dy]| {
            [rows::softmax(x), rows::softmax_gradient(y, dy)]
        }),
        op("log_softmax", Box::new(|x| activation::log_softmax(x, 1)), |[x, y, dy]| {
            [rows::log_softmax(x), rows::log_softmax_gradient(y, dy)]
        }),
        op("layer_norm", Box::new(move |x| layer.forward(x)), |arrays| norm(true, arrays)),
        op("rms_norm", Box::new(move |x| rms.forward(x)), |arrays| norm(false, arrays)),
        op("gelu", Box::new(activation::gelu), |[x, _, dy]| {
            [x.map(|x| exact::gelu(x).0), dy * x.map(|x| exact::gelu(x).1)]
        }),
        op("relu", Box::new(activation::relu), |[x, _, dy]| {
            [x.map(|x| x.max(0.0)), dy * x.map(|x| f64::from(x > 0.0))]
        }),
    ]
}

/// The forward and the backward pass. They move two and three tensors where the copy moves two.
fn measure(name: &str, op: &Op, shape: [usize; 2], device: &Device) -> [Measurement; 2] {
    let (x, dy) = (random(shape, device).require_grad(), random(shape, device));
    let (client, source, format) = (client(device), view(x.clone()), format(x.dtype()));
    let y = (op.run)(x.clone());
    let dx = x.grad(&backward_with(y.clone(), dy.clone())).unwrap();
    let [input, y, upstream, dx] =
        [x.clone(), y, dy.clone(), dx].map(|tensor| download(sampled(tensor, 0, 8)));
    let expected = (op.exact)([&input, &y, &upstream]);
    let checks = [
        Tolerance::one_rounding(format).check(&y, &expected[0]),
        Tolerance::long_sum(format).check(&dx, &expected[1]),
    ];

    // Fusion would skip a stock op whose result nothing holds.
    let settled = |tensor: Tensor<2>| {
        if op.name == "relu" { device.flush().map(|()| tensor).unwrap() } else { tensor }
    };
    let forward = || settled((op.run)(x.clone().inner()));
    let (x, dy, settled) = (&x, &dy, &settled);
    let backward: Batch = Box::new(move || {
        let outputs: Vec<_> = (0..ITERATIONS).map(|_| (op.run)(x.clone())).collect();
        Box::new(move || {
            outputs
                .into_iter()
                .for_each(|y| drop(settled(x.grad(&backward_with(y, dy.clone())).unwrap())))
        })
    });
    let [forward, backward, copy] = time(
        device,
        [repeated(&forward), backward, repeated(&|| device_copy(&client, &source).unwrap())],
    );
    let passes = [("forward", forward, 2.0, 0.85), ("backward", backward, 3.0, 0.75)];
    std::array::from_fn(|index| {
        let (pass, time, tensors, floor) = passes[index];
        Measurement {
            name: format!("{name}/{pass}"),
            check: checks[index].clone(),
            work: Work::Bytes(tensors * 2.0 * (shape[0] * shape[1]) as f64),
            time,
            kernel: if op.name == "relu" { "stock" } else { op.name }.into(),
            peer: "copy",
            peer_ms: copy.best * tensors / 2.0,
            floor,
        }
    })
}

fn row_arm(dtype: FloatDType, prefix: &str) {
    arm(&[], |gate, _| {
        let device =
            Options::default().dtype(dtype).strict(true).install(gpu()).unwrap().autodiff();
        for shape in SUITE {
            for op in ops(shape[1], &device) {
                let name = format!("{prefix}/{}/{}", op.name, joined(&shape));
                if Gate::wants(&name) {
                    measure(&name, &op, shape, &device)
                        .into_iter()
                        .for_each(|pass| gate.record(pass));
                }
            }
        }
        for op in
            ops(4096, &device).iter().take(4).filter(|_| Gate::wants(&format!("{prefix}/scaling")))
        {
            let [few, many] = [16_384, 163_840]
                .map(|rows| measure("", op, [rows, 4096], &device).map(|pass| pass.time.best));
            let growth = [0, 1].map(|pass| many[pass] / few[pass]);
            gate.require(
                growth.iter().all(|growth| (8.0..11.5).contains(growth)),
                format!("{}: ten times the rows cost {growth:.1?} times the time", op.name),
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
