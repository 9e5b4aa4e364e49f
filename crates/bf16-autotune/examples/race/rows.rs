use bf16_kernels::{Activation, Dtype, Norm, Softmax, Sum, copy, normal};
use cubecl::prelude::Client;

use crate::clock::{Entrant, median_seconds};

/// Prints each kernel's share of a copy's bandwidth. The kernel tests check their results.
pub fn race(client: &Client, shapes: &[String]) {
    for shape in shapes {
        let sizes = crate::sizes(shape);
        let [x, dy] = &[1, 2].map(|seed| normal(client, &sizes, Dtype::Bf16, seed));
        let gamma = &normal(client, &sizes[1..], Dtype::Bf16, 3);
        let norm = Norm { centered: true, epsilon: 1e-5 };
        let [_, statistics] = &norm.forward(client, x, gamma, None).unwrap();
        // Each with the tensors that it reads or writes.
        let entrants: [(&str, f64, Entrant); 8] = [
            ("copy", 2.0, Box::new(|| drop(copy(client, x, Dtype::Bf16)))),
            ("softmax", 2.0, Box::new(|| drop(Softmax::Plain.forward(client, x, 1)))),
            ("back", 3.0, Box::new(|| drop(Softmax::Plain.backward(client, x, dy, 1)))),
            ("norm", 2.0, Box::new(|| drop(norm.forward(client, x, gamma, Some(gamma))))),
            (
                "back",
                3.0,
                Box::new(|| drop(norm.backward(client, [x, gamma, statistics], dy, None))),
            ),
            ("gelu", 2.0, Box::new(|| drop(Activation::Gelu.forward(client, x, None)))),
            ("back", 3.0, Box::new(|| drop(Activation::Gelu.backward(client, x, None, dy)))),
            ("column sums", 1.0, Box::new(|| drop(Sum::over(&[0]).launch(client, x)))),
        ];
        let (labels, runs): (Vec<_>, Vec<_>) =
            entrants.into_iter().map(|(name, passes, run)| ((name, passes), run)).unzip();
        let seconds = median_seconds(client, &runs);
        print!("{shape} copy {:.0} GB/s", 4.0 * (sizes[0] * sizes[1]) as f64 / seconds[0] / 1e9);
        for ((name, passes), own) in labels.iter().zip(&seconds).skip(1) {
            print!(" | {name} {:.3}", passes / 2.0 * seconds[0] / own);
        }
        println!();
    }
}
