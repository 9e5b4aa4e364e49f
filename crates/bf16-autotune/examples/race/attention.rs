use bf16_kernels::attention::{Attention, Engine};
use bf16_kernels::{Dtype, normal};
use cubecl::prelude::Client;

use crate::clock::median_seconds;

/// Prints the times of causal attention. The kernel tests check its results.
pub fn race(client: &Client, arguments: &[String]) {
    let mut engine = Engine::best(client);
    for argument in arguments {
        if let Some(named) = Engine::ALL.into_iter().find(|engine| engine.name() == argument) {
            engine = named;
            continue;
        }
        let sizes = crate::sizes(argument);
        let [q, k, v, gradient] =
            [1, 2, 3, 4].map(|seed| normal(client, &sizes, Dtype::Bf16, seed));
        let mut problem = Attention::new([q, k, v]);
        problem.causal = true;
        let (forward, gradients) =
            (problem.forward(client, engine).unwrap(), problem.empty_gradients(client));
        let seconds = median_seconds(
            client,
            &[
                Box::new(|| drop(problem.forward(client, engine))),
                Box::new(|| {
                    drop(problem.backward(client, engine, &forward, &gradient, &gradients, false))
                }),
            ],
        );
        let [forward, backward] = [seconds[0] * 1e3, seconds[1] * 1e3];
        println!(
            "{argument} {}: forward {forward:.3} ms, backward {backward:.3} ms, both {:.3} ms",
            engine.name(),
            forward + backward
        );
    }
}
