use crate::support::*;
use std::time::Instant;
#[test]
#[ignore]
fn host_cost() {
    let device = install(Options::default()).inner();
    let c = client(&device);
    let a = Tensor::<2>::ones([256, 256], &device);
    let v = backend_parity::view(a.clone());
    let gemm = bf16_kernels::gemm::Gemm::new(v.clone(), v.clone()).unwrap();
    let kernel = bf16_kernels::gemm::Kernel::shortlist(&c, &gemm)[0];
    let runs: [(&str, &dyn Fn()); 8] = [
        ("nothing", &|| ()),
        ("burn matmul", &|| drop(a.clone().matmul(a.clone()))),
        ("burn gelu", &|| drop(burn::tensor::activation::gelu(a.clone()))),
        ("tuned", &|| drop(bf16_autotune::gemm::launch(&c, &gemm, Default::default()))),
        ("kernel", &|| drop(kernel.launch(&c, &gemm))),
        ("kernel+flush", &|| {
            drop(kernel.launch(&c, &gemm));
            bf16_autotune::start_if_idle(&c);
        }),
        ("copy", &|| drop(bf16_kernels::copy(&c, &v, v.dtype()))),
        ("cublas", &|| {
            drop(bf16_autotune::cublas::launch(
                &c,
                &gemm,
                bf16_autotune::cublas::Reduction::Fastest,
            ))
        }),
    ];
    for (name, run) in runs {
        print!("{name:14}");
        for n in [1, 10, 1000] {
            let mut t: Vec<_> = (0..7)
                .map(|_| {
                    device.sync().unwrap();
                    let s = Instant::now();
                    (0..n).for_each(|_| run());
                    let q = s.elapsed();
                    device.sync().unwrap();
                    (s.elapsed(), q)
                })
                .collect();
            t.sort();
            print!(" | {n}: best {:.0?} median {:.0?} (queued {:.0?})", t[0].0, t[3].0, t[3].1);
        }
        println!();
    }
}

#[test]
#[ignore]
fn host_loop() {
    let device = install(Options::default());
    let a = Tensor::<2>::ones([8, 8], &device.clone().inner());
    for _ in 0..3 {
        let s = Instant::now();
        (0..20000).for_each(|_| drop(a.clone().matmul(a.clone())));
        device.sync().unwrap();
        println!("{:?}", s.elapsed() / 20000);
    }
}
#[test]
#[ignore]
fn host_norm() {
    let device = install(Options::default());
    let x = Tensor::<2>::ones([8, 8], &device).require_grad();
    let layer = burn::nn::LayerNormConfig::new(8).init(&device);
    for _ in 0..5 {
        let outputs: Vec<_> = (0..10).map(|_| layer.forward(x.clone())).collect();
        device.sync().unwrap();
        let s = Instant::now();
        outputs.into_iter().for_each(|y| drop(x.grad(&backward_with(y, x.clone())).unwrap()));
        println!("{:?}", s.elapsed() / 10);
        device.sync().unwrap();
        println!("{:?}", s.elapsed() / 10);
    }
}
