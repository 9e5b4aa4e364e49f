//! Criterion benchmarks through Burn, on a CUDA card. `torch_twin.py` has the same in PyTorch.

use std::time::Instant;

use burn::prelude::*;
use burn::tensor::Distribution;
use burn::tensor::activation::softmax;
use burn::tensor::module::{attention, layer_norm};
use burn::tensor::ops::AttentionModuleOptions;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};

fn normal<const D: usize>(shape: [usize; D], device: &Device) -> Tensor<D> {
    Tensor::random(shape, Distribution::Normal(0.0, 1.0), device)
}

/// Times drained batches, so that it measures execution and not submission.
fn bench<T>(
    criterion: &mut Criterion,
    device: &Device,
    name: [&str; 2],
    work: Throughput,
    run: impl Fn() -> T,
) {
    let drained = |iterations| {
        let start = Instant::now();
        (0..iterations).for_each(|_| drop(run()));
        device.sync().unwrap();
        start.elapsed()
    };
    // Compiles and tunes.
    drained(1);
    criterion
        .benchmark_group(name[0])
        .throughput(work)
        .bench_function(name[1], |bencher| bencher.iter_custom(&drained));
}

fn ops(criterion: &mut Criterion) {
    let device = &bf16_burn::cuda(0).unwrap_or_else(|error| panic!("{error}"));
    for [m, k, n] in
        [[5120, 768, 2048], [5120, 2048, 8192], [4096; 3], [8192; 3], [16_384, 768, 50_304]]
    {
        let (lhs, rhs) = (normal([m, k], device), normal([k, n], device));
        let flops = Throughput::Elements((2 * m * k * n) as u64);
        bench(criterion, device, ["gemm", &format!("{m}x{k}x{n}")], flops, || {
            lhs.clone().matmul(rhs.clone())
        });
    }
    for [rows, width] in [[65_536, 768], [32_768, 4096], [8192, 50_304]] {
        let (x, gamma, shape) =
            (normal([rows, width], device), normal([width], device), format!("{rows}x{width}"));
        let bytes = Throughput::Bytes((4 * rows * width) as u64);
        bench(criterion, device, ["softmax", &shape], bytes.clone(), || softmax(x.clone(), 1));
        bench(criterion, device, ["layer_norm", &shape], bytes, || {
            layer_norm(x.clone(), gamma.clone(), Some(gamma.clone()), 1e-5)
        });
    }
    for shape @ [batch, heads, length, dimension] in [[16, 12, 1024, 64], [4, 16, 4096, 128]] {
        let [q, k, v] = [(); 3].map(|()| normal(shape, device));
        let causal = AttentionModuleOptions { is_causal: true, ..Default::default() };
        let flops = Throughput::Elements((2 * batch * heads * length * length * dimension) as u64);
        let name = ["attention", &format!("{batch}x{heads}x{length}x{dimension}")];
        bench(criterion, device, name, flops, || {
            attention(q.clone(), k.clone(), v.clone(), None, None, causal)
        });
    }
}

criterion_group!(benches, ops);
criterion_main!(benches);
