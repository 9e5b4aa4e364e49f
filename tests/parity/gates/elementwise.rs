use backend_parity::gate::{Measurement, Work};
use backend_parity::timing::{flushed, time};
use serde_json::json;

use super::{arm, random, sampled};
use crate::support::*;
use crate::twin::Twin;

const SIDE: usize = 12_288;

type Expression = fn([Tensor<2>; 2]) -> Tensor<2>;

/// Each with the number of whole tensors that it moves, and its goal.
const CASES: [(&str, Expression, f64, f64); 3] = [
    ("dense", |[x, y]| x * y + 1.0, 3.0, 0.9),
    ("broadcast", |[x, y]| x * y.clone().narrow(0, 0, 1) + y.narrow(1, 0, 1), 2.0, 0.9),
    ("transposed", |[x, y]| x + y.transpose(), 3.0, 0.7),
];

#[test]
#[ignore = "a gate"]
fn row_elementwise() {
    arm(|gate| {
        let (twin, device) =
            (Twin::start(), Options::default().strict(true).install(gpu()).unwrap());
        let operands = [(); 2].map(|()| random([SIDE; 2], &device));
        // The same positions of both dimensions, so that sampling commutes with each expression.
        let sample = |tensor| download(sampled(sampled(tensor, 0, 48), 1, 48));
        let on_cpu =
            operands.clone().map(|operand| upload(&sample(operand), DType::F64, &Device::flex()));
        for (name, expression, tensors, goal) in CASES {
            let run = || expression(operands.clone());
            let check = Tolerance::one_rounding(Format::Bf16)
                .check(&sample(run()), &download(expression(on_cpu.clone())));
            let [time, copy] =
                time([&flushed(&device, run), &twin.side(json!(["copy", SIDE, SIDE]))]);
            gate.record(Measurement {
                name: format!("row_elementwise/{name}"),
                check,
                work: Work::Bytes(tensors * 2.0 * (SIDE * SIDE) as f64),
                time,
                kernel: "elementwise".into(),
                peer: "PyTorch's copy",
                peer_ms: copy.best * tensors / 2.0,
                goal,
            });
        }
    });
}
