//! Times kernels on a CUDA card without linking Burn, for work on the kernels themselves.
//!
//! ```text
//! race gemm [--all] [--only NAME] [--tree LEAVES] [--f16] [--fp8 SCALING] [--with WORK]
//!     MxKxN[:nn,nt,tn]...
//! race rules [--splits] [--seed SEED] COUNT
//! race conv [--all] [--only NAME] [--check] BATCHxINxSIDExOUTxTAPSxSTRIDE[xGROUPS]...
//! race rows ROWSxWIDTH...
//! race attention [wgmma|mma|portable] [--window KEYS] [--dropout P] [--queries COUNT]
//!     BATCHxHEADSxLENGTHxDIMENSION[xKEY_HEADS]...
//! ```

mod attention;
mod clock;
mod convolution;
mod gemm;
mod rows;
mod rules;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    // Its cache lets one run compile for the next.
    bf16_autotune::install();
    let client = cubecl::Device::cuda(0).expect("a CUDA card").client();
    println!("{}", client.properties().identity.name);
    match arguments.split_first() {
        Some((family, rest)) if family == "gemm" => gemm::race(&client, rest),
        Some((family, rest)) if family == "rules" => rules::race(&client, rest),
        Some((family, rest)) if family == "conv" => convolution::race(&client, rest),
        Some((family, rest)) if family == "rows" => rows::race(&client, rest),
        Some((family, rest)) if family == "attention" => attention::race(&client, rest),
        _ => panic!("the first argument must be gemm, rules, conv, rows or attention"),
    }
}

fn sizes(shape: &str) -> Vec<usize> {
    shape.split('x').map(|size| size.parse().expect("sizes joined by x")).collect()
}
