use bf16_autotune::cublas::{self, Reduction};
use bf16_kernels::expression::{Epilogue, Expr};
use bf16_kernels::gemm::{Fp8, Gemm, KTree, Kernel, Recipe, Scaling};
use bf16_kernels::{Activation, Dtype, View, normal};
use cubecl::prelude::Client;

use crate::clock::median_seconds;

pub fn race(client: &Client, arguments: &[String]) {
    let (mut all, mut only, mut tree, mut dtype) = (false, "", None, Dtype::Bf16);
    let (mut recipe, mut extra) = (None, "");
    let mut arguments = arguments.iter().map(String::as_str);
    while let Some(argument) = arguments.next() {
        match argument {
            "--all" => all = true,
            "--f16" => dtype = Dtype::F16,
            "--fp8" => {
                let scaling = match arguments.next() {
                    Some("tensor") => Scaling::Tensor,
                    Some("row") => Scaling::Row,
                    Some("block") => Scaling::Block,
                    _ => panic!("--fp8 takes tensor, row or block"),
                };
                recipe = Some(Recipe { formats: [Fp8::E4M3; 2], scaling });
            }
            "--with" => extra = arguments.next().expect("an epilogue's name"),
            "--only" => only = arguments.next().expect("a kernel's name"),
            "--tree" => {
                let leaves = arguments.next().and_then(|leaves| leaves.parse().ok());
                tree = Some(leaves.map_or(KTree::fine(), |leaves| KTree::coarse(leaves).unwrap()));
            }
            problem => {
                let (shape, layouts) = problem.split_once(':').unwrap_or((problem, "nn,nt,tn"));
                for layout in layouts.split(',') {
                    let plain = operands(client, shape, layout, dtype);
                    let mut gemm = tree.map_or(plain.clone(), |tree| plain.clone().with_tree(tree));
                    if let Some(recipe) = recipe {
                        gemm = gemm.in_fp8(client, recipe).unwrap();
                    }
                    let gemm = with(client, gemm, extra);
                    let field =
                        || Kernel::all().filter(|kernel| kernel.to_string().starts_with(only));
                    let shortlist = Kernel::shortlist_among(field(), client, &gemm);
                    let others = field().filter(|kernel| {
                        all && kernel.family() == shortlist[0].family()
                            && !shortlist.contains(kernel)
                            && kernel.applies(client, &gemm).is_ok()
                    });
                    print!("{shape}:{layout} {extra}");
                    heat(client, &gemm, &plain, &shortlist, &others.collect::<Vec<_>>());
                }
            }
        }
    }
}

pub fn operands(client: &Client, shape: &str, layout: &str, dtype: Dtype) -> Gemm {
    let sizes = crate::sizes(shape);
    let operand = |rows, cols, transposed, seed| match transposed {
        true => normal(client, &[cols, rows], dtype, seed).transposed(),
        false => normal(client, &[rows, cols], dtype, seed),
    };
    let lhs = operand(sizes[0], sizes[1], layout.starts_with('t'), 1);
    Gemm::new(lhs, operand(sizes[1], sizes[2], layout.ends_with('t'), 2)).unwrap()
}

/// `gemm` with work of its neighbours in a transformer. The peer stays the plain product.
fn with(client: &Client, gemm: Gemm, extra: &str) -> Gemm {
    let (shape, dtype) = ([gemm.m(), gemm.n()], gemm.dtype());
    let (activation, others, is_backward) = match extra {
        "" => return gemm,
        "bias" => return gemm.with_bias(normal(client, &shape[1..], dtype, 3)).unwrap(),
        "sums" => return gemm.with_column_sums(View::empty(client, &shape[1..], Dtype::F32)),
        "relu" => (Activation::Relu, 0, false),
        "drelu" => (Activation::Relu, 1, true),
        "gelu" => (Activation::Gelu, 0, false),
        "swiglu" => (Activation::Silu, 1, false),
        "dgelu" => (Activation::Gelu, 1, true),
        "dswiglu" => (Activation::Silu, 2, true),
        _ => panic!(
            "--with takes bias, sums, or relu, gelu or swiglu, with a d before it for the gradient"
        ),
    };
    let others = Vec::from_iter((0..others).map(|seed| normal(client, &shape, dtype, 4 + seed)));
    let outputs = |loads: Vec<Expr<usize>>| {
        let mut outputs = match is_backward {
            true => activation.gradients(loads[1].clone(), loads.get(2), &loads[0]),
            false => Vec::new(),
        };
        let x = &loads[usize::from(is_backward)..];
        outputs.push(activation.of(x[0].clone(), x.get(1)));
        outputs.into_iter().map(|output| (output, dtype)).collect()
    };
    gemm.with_epilogue(
        Epilogue::of_views(client, (&shape, dtype), &others, !is_backward, outputs).0,
    )
}

/// Prints cuBLAS's rate and each kernel's ratio to it. A star marks the shortlist.
fn heat(client: &Client, gemm: &Gemm, peer: &Gemm, shortlist: &[Kernel], others: &[Kernel]) {
    let is_right = |kernel: &Kernel| {
        let trial =
            gemm.with_random_operands(client, kernel.to_string().bytes().map(u32::from).sum());
        let check = trial.spot_check(client, &kernel.launch(client, &trial).unwrap());
        check.map_err(|miss| print!(" {kernel} IS WRONG ({miss})")).is_ok()
    };
    let kernels: Vec<_> = shortlist.iter().chain(others).copied().filter(is_right).collect();
    let mut entrants: Vec<Box<dyn Fn()>> =
        vec![Box::new(|| drop(cublas::launch(client, peer, Reduction::Fastest).unwrap()))];
    for &kernel in &kernels {
        entrants.push(Box::new(move || drop(kernel.launch(client, gemm).unwrap())));
    }
    let seconds = median_seconds(client, &entrants);
    let flops = 2.0 * peer.m() as f64 * peer.k() as f64 * peer.n() as f64;
    print!(" cuBLAS {:.0} TFLOP/s", flops / seconds[0] / 1e12);
    for (kernel, ours) in kernels.iter().zip(&seconds[1..]) {
        let star = if shortlist.contains(kernel) { "*" } else { "" };
        print!(" | {star}{kernel} {:.3}", seconds[0] / ours);
    }
    println!();
}
