use bf16_kernels::attention::{Attention, Dropout, Engine, Masking, ScoreMod, Sizes};
use bf16_kernels::attention::{Terms, TileCounter};
use bf16_kernels::expression::{Affine, Binary, Bound, Element, Expr, Kind, Scalar};
use bf16_kernels::{Dtype, normal};
use cubecl::prelude::Client;

use crate::clock::median_seconds;

/// Prints the times of causal attention. The kernel tests check its results. Each option holds for
/// the shapes after it.
pub fn race(client: &Client, arguments: &[String]) {
    let (mut engine, mut window, mut dropout) = (Engine::best(client), None, None);
    let (mut queries, mut words) = (None, arguments.iter());
    while let Some(argument) = words.next() {
        let mut value = || words.next().expect("a value");
        match argument.as_str() {
            "--window" => window = value().parse::<usize>().ok(),
            "--dropout" => dropout = value().parse::<f64>().ok(),
            "--queries" => queries = value().parse::<usize>().ok(),
            name if name.starts_with(char::is_alphabetic) => {
                let named = Engine::ALL.into_iter().find(|engine| engine.name() == name);
                engine = named.expect("wgmma, mma or portable");
            }
            shape => {
                let mut problem = problem(client, &crate::sizes(shape), queries);
                let seed = normal(client, &[1], Dtype::F32, 5);
                problem.dropout = dropout.map(|probability| Dropout { probability, seed });
                window.into_iter().for_each(|window| add_window(client, &mut problem, window));
                let [forward, backward] = milliseconds(client, &problem, engine);
                let (name, both) = (engine.name(), forward + backward);
                println!(
                    "{shape} {name}: forward {forward:.4} ms, backward {backward:.4} ms, both {both:.4} ms"
                );
            }
        }
    }
}

fn problem(client: &Client, sizes: &[usize], queries: Option<usize>) -> Attention {
    let [batch, heads, length, dimension, ref key_heads @ ..] = *sizes else { panic!("4 sizes") };
    let keys = [batch, *key_heads.first().unwrap_or(&heads), length, dimension];
    let shapes = [([batch, heads, queries.unwrap_or(length), dimension], 1), (keys, 2), (keys, 3)];
    let mut problem =
        Attention::new(shapes.map(|(shape, seed)| normal(client, &shape, Dtype::Bf16, seed)));
    (problem.causal, problem.splits_keys) = (true, true);
    problem.counter = Some(TileCounter::new(client));
    problem
}

/// Hides the future and all but `window` keys by a mask, which is scanned once as in a model.
fn add_window(client: &Client, problem: &mut Attention, window: usize) {
    let sizes = Sizes::of(problem.inputs.each_ref().map(|input| input.shape()), &[]).unwrap();
    let shape @ [.., queries, keys] = sizes.scores();
    let at = Affine::new(2 * keys as isize - queries as isize, &shape, [0, 0, 1, -1]);
    let age = Expr::<()>::position(&shape, at, Element::I32);
    let bound = |age: usize| Scalar::int(Kind::Int, (keys + age) as i64);
    let is_old = age.clone().with(Binary::GreaterEqual, bound(window));
    let masked = age.with(Binary::Less, bound(0)).binary(Binary::Or, &is_old);
    let Bound { graph, buffers, words } = masked.bind(client, |_| unreachable!("it loads nothing"));
    let terms = Terms { graph, masked: Some(masked.root()), bias: None };
    let score_mod = ScoreMod { terms, buffers, words };
    let blocks = Masking::new(sizes, false, problem.masked_score, false).scan(client, &score_mod);
    (problem.causal, problem.scanned) = (false, Some((score_mod, blocks)));
}

fn milliseconds(client: &Client, problem: &Attention, engine: Engine) -> [f64; 2] {
    let gradient = normal(client, problem.inputs[0].shape(), Dtype::Bf16, 4);
    let (forward, gradients) =
        (problem.forward(client, engine).unwrap(), problem.empty_gradients(client));
    let backward = || problem.backward(client, engine, &forward, &gradient, &gradients, false);
    let seconds = median_seconds(
        client,
        &[Box::new(|| drop(problem.forward(client, engine))), Box::new(|| drop(backward()))],
    );
    [seconds[0] * 1e3, seconds[1] * 1e3]
}
