//! Products whose operands change format on their way to the matrix units.

use backend_parity::gate::{Measurement, Work};
use backend_parity::timing::{repeated, time};
use backend_parity::view;
use bf16_autotune::Precision;
use bf16_kernels::View;
use bf16_kernels::gemm::{Fp8, Gemm, Kernel, Recipe, Scaling};
use bf16_reference::gemm::matmul;
use serde_json::json;

use super::gemm::Product;
use super::{arm, sampled};
use crate::support::*;
use crate::twin::Twin;

/// Passes included, against the f16 kernel that they wrap.
#[test]
#[ignore = "a gate"]
fn exact() {
    arm(|gate| {
        for mode in ["scaled", "exact", "rounded"] {
            let device =
                Options::default().gemm_kernel(&format!("on-f16-{mode}")).install(gpu()).unwrap();
            let Some(product) = Product::forward(&format!("exact_{mode}"), [4096; 3], &device)
            else {
                continue;
            };
            let [lhs, rhs] = product.cast(DType::F16).operands.map(view);
            let (gemm, client) = (Gemm::new(lhs, rhs).unwrap(), client(&device));
            let wrapped = "cmma".parse::<Kernel>().unwrap();
            let peer = repeated(&device, || wrapped.launch(&client, &gemm).unwrap());
            gate.record(product.against("cmma in f16", &peer, 0.75));
        }
    });
}

/// f32 tensors, casts included.
#[test]
#[ignore = "a gate"]
fn gemm_autocast() {
    arm(|gate| {
        let twin = Twin::start();
        let device = Options::default().autocast(true).strict(true).install(gpu()).unwrap();
        for shape in [[4096; 3], [8192; 3]] {
            let Some(product) = Product::forward("gemm_autocast", shape, &device) else { continue };
            // Operands that bf16 holds leave only the sum's error to check.
            let product = product.cast(DType::BF16).cast(DType::F32);
            let work = Work::Flops(2.0 * shape.iter().product::<usize>() as f64, Precision::Half);
            for (format, goal) in [("tf32", 1.0), ("autocast", 0.9)] {
                let ours = product.against("torch.matmul", &product.in_torch(&twin, format), goal);
                gate.record(Measurement { name: format!("{}/{format}", ours.name), work, ..ours });
            }
        }
    });
}

/// On operands that are already cast, as `torch._scaled_mm` takes them.
fn fp8_arm(scaling: Scaling) {
    const SIZE: usize = 8192;
    arm(|gate| {
        let twin = Twin::start();
        let device = Options::default().fp8(true).install(gpu()).unwrap();
        let Some(product) = Product::forward("fp8", [SIZE; 3], &device) else { return };
        let ([lhs, rhs], client) = (product.operands.clone(), client(&device));
        let last_row = download(lhs.clone().narrow(0, SIZE - 1, 1));
        let expected = matmul(&last_row, &download(sampled(rhs.clone(), 1, 512)));
        let gemm = Gemm::new(view(lhs.clone()), view(rhs.clone())).unwrap();
        let gemm = gemm.in_fp8(&client, Recipe { formats: [Fp8::E4M3; 2], scaling }).unwrap();
        let run = || bf16_autotune::gemm::launch(&client, &gemm, Default::default()).unwrap();
        let (out, kernel): (View, _) = run();
        let row = bf16_kernels::copy(&client, &out.narrow(0, SIZE - 1, 1), gemm.dtype());
        let columns: Vec<_> = (0..512).map(|index| index * (SIZE - 1) / 511).collect();
        let actual = Array::new(&[1, SIZE], row.to_values(&client).unwrap()).select(1, &columns);
        // Rounding both operands to 3 bits leaves 3.7%.
        let error = relative_l2(&actual, &expected);
        let right = error < 0.045 && actual.values.iter().all(|value| value.is_finite());
        let [time, half, torch] = time([
            &repeated(&device, run),
            &repeated(&device, || product.run()),
            &twin.side(json!(["fp8_product", SIZE])),
        ]);
        for (peer, peer_ms, goal) in
            [("our bf16", half.best, 1.5), ("torch._scaled_mm", torch.best, 0.9)]
        {
            gate.record(Measurement {
                name: format!("fp8/{scaling:?}/{peer}"),
                check: right.then_some(()).ok_or(format!("a relative error of {error}")),
                work: Work::Flops(2.0 * (SIZE as f64).powi(3), Precision::Fp8),
                time,
                kernel: kernel.to_string(),
                peer,
                peer_ms,
                goal,
            });
        }
    });
}

#[test]
#[ignore = "a gate"]
fn fp8_by_tensor() {
    fp8_arm(Scaling::Tensor);
}

#[test]
#[ignore = "a gate"]
fn fp8_by_row() {
    fp8_arm(Scaling::Row);
}

#[test]
#[ignore = "a gate"]
fn fp8_by_block() {
    fp8_arm(Scaling::Block);
}
