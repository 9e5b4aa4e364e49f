use std::process::Command;

use bf16_burn::Error;
use bf16_reference::process::{again, log_of, role};

use crate::support::*;

#[test]
fn the_patched_crates_are_the_ones_in_the_graph() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap();
    let tree = Command::new(env!("CARGO"))
        .args(["tree", "--locked", "--offline", "--workspace", "--prefix", "none"])
        .current_dir(root)
        .output()
        .unwrap();
    let tree = String::from_utf8(tree.stdout).unwrap();
    let patched = std::fs::read_dir(root.join("patches"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let checked = patched.inspect(|name| {
        let uses: Vec<_> =
            tree.lines().filter(|line| line.starts_with(&format!("{name} v"))).collect();
        assert!(
            !uses.is_empty() && uses.iter().all(|line| line.contains(&format!("vendor/{name})"))),
            "{name}: {uses:?}"
        );
    });
    assert_eq!(checked.count(), 8);
}

#[test]
fn contradictory_options_are_refused_with_the_way_out() {
    isolated(|| {
        let options = || Options::default().dtype(FloatDType::F16);
        let refusals = [
            (options().install(Device::flex()), "need a CubeCL device"),
            (options().dtype(FloatDType::F32).install(gpu()), "choose BF16 or F16"),
            (options().max_tensor_parallel(6).install(gpu()), "must be a power of two, not 6"),
            (
                options().cublas(true).deterministic(true).install(gpu()),
                "turn off cublas or deterministic",
            ),
            (options().gemm_kernel("best").install(gpu()), "choose from wgmma-"),
            (options().attention_kernel("best").install(gpu()), "choose wgmma, mma or portable"),
            (bf16_burn::cuda(99), "choose another device"),
        ];
        for (refusal, way_out) in refusals {
            assert!(refusal.as_ref().unwrap_err().to_string().contains(way_out), "{refusal:?}");
        }
        if !on_cuda() {
            assert_eq!(
                Options::default().install(gpu()).unwrap_err(),
                Error::UnsupportedDType(FloatDType::BF16)
            );
            assert!(
                options()
                    .gemm_kernel("wgmma")
                    .install(gpu())
                    .unwrap_err()
                    .to_string()
                    .contains("no TMA")
            );
        }
        drop(Tensor::<1>::zeros([1], &gpu()));
        assert_eq!(options().install(gpu()).unwrap_err(), Error::AlreadyInUse(FloatDType::F32));
        assert!(options().autocast(true).install(gpu()).is_ok());
    });
}

#[test]
fn missing_headers_are_named() {
    if role().is_some() {
        return assert!(
            bf16_autotune::toolkit::headers().unwrap_err().to_string().contains("set CUDA_PATH")
        );
    }
    log_of(again("child").env("CUDA_PATH", "absent").spawn().unwrap());
}

#[test]
fn a_gate_without_a_card_fails_and_says_why() {
    if role().is_some() {
        return assert!(
            panic_of(backend_parity::gate::Gate::open).starts_with("the gates need a CUDA card: ")
        );
    }
    log_of(again("child").env("CUDA_VISIBLE_DEVICES", "").spawn().unwrap());
}

#[test]
fn a_forced_kernel_and_cublas_are_named_in_the_report() {
    isolated(|| {
        let device = install(Options::default().gemm_kernel("plain").cublas(on_cuda()));
        let x = upload::<2>(&Array::full(&[256, 256], 1.0), half(), &device).require_grad();
        let y = burn::tensor::module::linear(
            x.clone(),
            x.clone(),
            Some(Tensor::ones([256], &device) * 2.0),
        );
        assert_eq!(download(y.clone()), Array::full(&[256, 256], 258.0));
        assert_eq!(gradient_of(&x, &backward_with(y, x.clone())), Array::full(&[256, 256], 512.0));
        assert_eq!(
            report().gemm_kernels,
            [(if on_cuda() { "cublas" } else { "plain" }.into(), 3)].into()
        );
    });
}

#[test]
fn several_threads_can_use_the_device_at_once() {
    let threads = (1..=4).map(|value| {
        std::thread::spawn(move || {
            let x = full([24, 40], value.into(), half());
            (0..10).all(|_| {
                download(x.clone().matmul(x.clone().transpose()).mean()).values
                    == [f64::from(40 * value * value)]
            })
        })
    });
    assert!(threads.collect::<Vec<_>>().into_iter().all(|thread| thread.join().unwrap()));
}
