//! Times kernels on a CUDA card without linking Burn, for work on the kernels themselves.
//!
//! `race gemm [--all] [--only NAME] [--tree LEAVES] [--f16] MxKxN[:nn|nt|tn]...`

mod clock;
mod gemm;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let client = cubecl::Device::cuda(0).expect("a CUDA card").client();
    println!("{}", client.properties().identity.name);
    match arguments.split_first() {
        Some((family, rest)) if family == "gemm" => gemm::race(&client, rest),
        _ => panic!("the first argument must be gemm"),
    }
}
