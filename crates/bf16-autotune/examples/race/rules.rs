//! Measures what the GEMM's rules lose against timing every tiling, on random layers.

use bf16_autotune::cublas::{self, Reduction};
use bf16_kernels::Dtype;
use bf16_kernels::gemm::{Gemm, Kernel};
use cubecl::prelude::Client;
use rand::prelude::*;

use crate::clock::{Entrant, median_of_rounds};
use crate::gemm::operands;

const TOKENS: [usize; 16] =
    [1, 16, 64, 128, 256, 512, 1024, 1576, 2048, 3000, 4096, 6304, 8192, 12_288, 16_384, 32_768];
const WIDTHS: [usize; 16] =
    [256, 384, 512, 576, 640, 768, 896, 960, 1024, 1280, 1536, 2048, 2304, 3072, 4096, 5120];
/// A layer's other width, in twelfths of the model's: grouped keys, a square, an MLP of each kind.
const RATIOS: [usize; 7] = [3, 4, 12, 32, 36, 48, 64];
const SPLITS: [usize; 11] = [1, 2, 3, 4, 5, 6, 7, 8, 11, 16, 32];

/// One of the three products of a layer, as `MxKxN` and a layout.
fn random_product(random: &mut StdRng) -> (String, &'static str) {
    loop {
        let [tokens, width, ratio] =
            [&TOKENS[..], &WIDTHS, &RATIOS].map(|all| *all.choose(random).unwrap());
        let mut widths = [width, (width * ratio / 12).next_multiple_of(64)];
        widths.shuffle(random);
        let [inputs, outputs] = widths;
        let passes = [
            ([tokens, inputs, outputs], "nn"),
            ([tokens, outputs, inputs], "nt"),
            ([inputs, tokens, outputs], "tn"),
        ];
        // Nobody trains on a few tokens.
        let ([m, k, n], layout) = passes[if tokens < 128 { 0 } else { random.random_range(0..3) }];
        if m * k * n <= 1 << 38 && m * n <= 1 << 27 {
            return (format!("{m}x{k}x{n}"), layout);
        }
    }
}

/// With `--splits` it also times each tiling at fixed splits of K, which is the data to fit rules to.
pub fn race(client: &Client, arguments: &[String]) {
    let number = |text: &String| text.parse::<u64>().expect("a number");
    let seed =
        arguments.iter().skip_while(|argument| *argument != "--seed").nth(1).map_or(0, number);
    let tries_splits = arguments.iter().any(|argument| argument == "--splits");
    let (mut random, mut ratios) = (StdRng::seed_from_u64(seed), Vec::new());
    for _ in 0..number(arguments.last().expect("a count")) {
        let (shape, layout) = random_product(&mut random);
        print!("{shape}:{layout}");
        ratios.push(heat(client, &operands(client, &shape, layout, Dtype::Bf16), tries_splits));
    }
    let names =
        ["the first choice against the best", "the shortlist", "the shortlist against cuBLAS"];
    for (index, name) in names.into_iter().enumerate() {
        let all = || ratios.iter().map(|ratios| ratios[index]);
        let mean = (all().map(f64::ln).sum::<f64>() / ratios.len() as f64).exp();
        println!("{name}: {mean:.3} on mean, {:.3} at worst", all().fold(1.0, f64::min));
    }
}

/// Prints each entrant's microseconds, and returns the three ratios of the summary.
fn heat(client: &Client, gemm: &Gemm, tries_splits: bool) -> [f64; 3] {
    let shortlist = Kernel::shortlist(client, gemm);
    let family = || Kernel::all().filter(|kernel| kernel.family() == shortlist[0].family());
    let others = family().filter(|kernel| !shortlist.contains(kernel));
    let mut field: Vec<_> =
        shortlist.iter().copied().chain(others).map(|kernel| (kernel, None)).collect();
    let could_gain = |&splits: &usize| {
        splits == 1 || (gemm.k() >= 128 * splits && gemm.m().max(64) * gemm.n() * splits <= 1 << 24)
    };
    for splits in SPLITS.into_iter().filter(|_| tries_splits).filter(could_gain) {
        field.extend(family().map(|kernel| (kernel, Some(splits))));
    }
    let mut entrants: Vec<Entrant> =
        vec![Box::new(|| drop(cublas::launch(client, gemm, Reduction::Fastest).unwrap()))];
    for &(kernel, splits) in &field {
        let gemm = splits.into_iter().fold(gemm.clone(), Gemm::with_splits);
        entrants.push(Box::new(move || drop(kernel.launch(client, &gemm).unwrap())));
    }
    let seconds = median_of_rounds(client, &entrants, 3, 3e-4);
    print!(" cuBLAS {:.2}", seconds[0] * 1e6);
    for ((kernel, splits), seconds) in field.iter().zip(&seconds[1..]) {
        print!(
            " {kernel}{} {:.2}",
            splits.map_or(String::new(), |n| format!("/{n}")),
            seconds * 1e6
        );
    }
    println!();
    let least = |count: usize| seconds[1..][..count].iter().copied().fold(f64::MAX, f64::min);
    let (best, tuned) = (least(field.len()), least(shortlist.len()));
    [best / seconds[1], best / tuned, seconds[0] / tuned]
}
