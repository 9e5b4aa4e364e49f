//! `grouped_matmul`, and loops over experts whose row counts change with every step.

use bf16_burn::{Error, grouped_matmul};
use bf16_reference::gemm::matmul;

use burn::nn::{Linear, LinearConfig, SwiGlu, SwiGluConfig};
use burn::optim::{AdamConfig, GradientsParams};
use burn::tensor::{IndexingUpdateOp, activation::silu};

use crate::launches::compiled_by;
use crate::support::*;

fn ends_on(ends: &[i64], device: &Device) -> Tensor<1, Int> {
    Tensor::from_data(TensorData::new(ends.to_vec(), [ends.len()]), device)
}

/// The result and both gradients, in f64.
fn expected([x, weights, dy]: &[Array; 3], ends: &[i64]) -> [Array; 3] {
    let group_of = |row: usize| ends.iter().position(|&end| (row as i64) < end);
    let mut totals = [dy, x, weights].map(|like| Array::full(&like.shape, 0.0));
    for group in 0..ends.len() {
        let own = |rows: &Array| {
            Array::from_fn(&rows.shape, |at| {
                if group_of(at[0]) == Some(group) { rows.at(at) } else { 0.0 }
            })
        };
        let matrix = weights.narrow(0, group, 1).reshaped(&weights.shape[1..]);
        totals[0] = &totals[0] + &matmul(&own(x), &matrix);
        totals[1] = &totals[1] + &matmul(&own(dy), &matrix.transposed());
        let (of_matrix, len) = (matmul(&own(x).transposed(), dy), matrix.values.len());
        totals[2].values[group * len..][..len].copy_from_slice(&of_matrix.values);
    }
    totals
}

fn check(
    device: &Device,
    dtype: DType,
    [rows, inputs, outputs]: [usize; 3],
    ends: &[i64],
    rounding: DType,
) {
    let shapes = [&[rows, inputs][..], &[ends.len(), inputs, outputs], &[rows, outputs]];
    let arrays = [0, 1, 2].map(|index| normal(shapes[index], index as u64, rounding));
    let x = upload::<2>(&arrays[0], dtype, device).require_grad();
    let weights = upload::<3>(&arrays[1], dtype, device).require_grad();
    let y = grouped_matmul(x.clone(), weights.clone(), ends_on(ends, device));
    let gradients = (y.clone() * upload(&arrays[2], dtype, device)).sum().backward();
    let actual = [download(y), gradient_of(&x, &gradients), gradient_of(&weights, &gradients)];
    for (actual, expected) in actual.iter().zip(expected(&arrays, ends)) {
        assert_summed(actual, &expected, rounding, &format!("groups that end at {ends:?}"));
    }
}

#[test]
fn groups_of_any_size_have_their_products_and_gradients() {
    under_mixed(|device| {
        for ends in [&[0, 3, 3, 140, 200][..], &[50, 50, 120], &[200], &[0, 0]] {
            check(device, DType::F32, [200, 24, 40], ends, DType::BF16);
        }
        check(device, DType::F32, [37, 5, 3], &[10, 30], DType::BF16);
        check(device, DType::F32, [1, 1, 1], &[0, 1], DType::BF16);
        bf16_burn::full_precision(|| {
            check(device, DType::F32, [70, 9, 70], &[5, 5, 66], DType::F32)
        });
        for ends in [[0, 10, 30], [0; 3]] {
            check(&Device::flex().autodiff(), DType::F32, [37, 5, 3], &ends, DType::F32);
        }
        assert_eq!(report().ran("grouped_matmul_backward"), 14);
        let none = grouped_matmul(
            Tensor::zeros([0, 4], device),
            Tensor::ones([2, 4, 3], device),
            ends_on(&[0, 0], device),
        );
        assert_eq!(none.dims(), [0, 3]);
    });
}

#[test]
fn half_tensors_have_their_grouped_products() {
    check(&device(), half(), [150, 32, 16], &[70, 70, 149], half());
}

#[test]
fn a_group_may_start_at_any_row_of_a_transposed_operand_or_gradient() {
    let shapes = [&[16, 16][..], &[2, 16, 16], &[16, 16]];
    let arrays = [0, 1, 2].map(|index| normal(shapes[index], index as u64, half()));
    let [columns, dy] =
        [0, 2].map(|index| upload::<2>(&arrays[index].transposed(), half(), &device()));
    let (columns, weights) =
        (columns.require_grad(), upload::<3>(&arrays[1], half(), &device()).require_grad());
    let y =
        grouped_matmul(columns.clone().transpose(), weights.clone(), ends_on(&[3, 16], &device()));
    let gradients = (y.clone().transpose() * dy).sum().backward();
    let actual = [
        download(y),
        gradient_of(&columns, &gradients).transposed(),
        gradient_of(&weights, &gradients),
    ];
    for (actual, expected) in actual.iter().zip(expected(&arrays, &[3, 16])) {
        assert_summed(actual, &expected, half(), "transposed rows");
    }
}

#[test]
fn a_bad_end_is_reported_and_reads_nothing_outside() {
    under_mixed(|device| {
        let run = |ends: &[i64], device: &Device| {
            download(grouped_matmul(
                Tensor::ones([4, 2], device),
                Tensor::ones([3, 2, 1], device),
                ends_on(ends, device),
            ))
        };
        for (ends, index) in [([2, 9, 3], 9), ([2, 1, 3], 1), ([2, -1, 3], -1)] {
            assert_eq!(run(&ends, device).values, [2.0, 2.0, 2.0, 0.0]);
            assert_eq!(
                bf16_burn::check(device),
                Err(Error::IndexOutOfRange { op: "grouped_matmul", index })
            );
            assert!(
                panic_of(|| drop(run(&ends, &Device::flex()))).contains("Pass the running sum")
            );
        }
        assert!(
            panic_of(|| drop(run(&[2, 4], device))).contains("expected [R, K], [groups, K, N]")
        );
    });
}

#[derive(Module, Debug)]
struct Expert {
    up: Linear,
    down: Linear,
}

/// Expert `i` gets the next `counts[i]` rows: as a slice, or else gathered and scattered.
fn loss_of(experts: &[Expert], x: Tensor<2>, counts: &[usize], slices: bool) -> Tensor<1> {
    let (mut start, mut sum, mut parts) = (0, x.zeros_like(), Vec::new());
    for (expert, &count) in experts.iter().zip(counts) {
        let forward = |rows| expert.down.forward(silu(expert.up.forward(rows)));
        if slices {
            parts.push(forward(x.clone().narrow(0, start, count)));
        } else {
            let rows = Tensor::arange(start as i64..(start + count) as i64, &x.device());
            let part = forward(x.clone().select(0, rows.clone()));
            sum = sum.select_assign(0, rows, part, IndexingUpdateOp::Add);
        }
        start += count;
    }
    if slices { Tensor::cat(parts, 0) } else { sum }.square().mean()
}

#[test]
fn new_row_counts_compile_and_tune_nothing_after_the_first_steps() {
    under_mixed(|device| {
        let (rows, width) = if on_cuda() { (8192, 512) } else { (600, 32) };
        let build =
            |device: &Device| {
                let linear = |from, to| LinearConfig::new(from, to).init(device);
                Vec::from_iter((0..4).map(|_| Expert {
                    up: linear(width, 2 * width),
                    down: linear(2 * width, width),
                }))
            };
        let ([reference, model], x) =
            (twins(device, build), normal(&[rows, width], 1, DType::BF16));
        let gradients = |model: &Vec<Expert>, device: &Device, counts: &[usize], slices| {
            let x = upload(&x, DType::F32, device).require_grad();
            let gradients = loss_of(model, x.clone(), counts, slices).backward();
            // The layer below would read it. A gradient that nothing reads is not always computed.
            gradient_of(&x, &gradients);
            GradientsParams::from_grads(gradients, model)
        };
        // The first steps are nearly even, as a new router's are.
        let counts = |step: usize| {
            let spread = if step < 4 { rows / 20 } else { rows / 4 - 2 };
            let [a, b] = [37, 101].map(|prime| (step + 1) * prime * (rows / 600) % spread);
            [rows / 4 - a, rows / 4 + a, rows / 4 - b, rows / 4 + b]
        };
        for slices in [true, false] {
            let (mut trained, mut optimizer) = (Some(model.clone()), AdamConfig::new().init());
            let mut train = |steps: std::ops::Range<usize>| {
                for step in steps {
                    let model = trained.take().unwrap();
                    let gradients = gradients(&model, device, &counts(step), slices);
                    trained = Some(optimizer.step(1e-3, model, gradients));
                    device.sync().unwrap();
                }
            };
            assert!(!compiled_by(|| train(0..4)).is_empty());
            let tunings = report().autotune.tunings.len();
            assert_eq!(compiled_by(|| train(4..40)), [""; 0], "slices: {slices}");
            let late = report().autotune.tunings.split_off(tunings);
            assert!(late.is_empty(), "slices: {slices}, {late:?}");

            let [expected, actual] = [(&reference, &Device::flex().autodiff()), (&model, device)]
                .map(|(model, device)| {
                    flattened(model, Some(&gradients(model, device, &counts(41), slices)))
                });
            assert!(relative_l2(&actual, &expected) < 0.01);
        }
    });
}

#[test]
fn many_gated_experts_need_no_cast_in_the_backward_pass() {
    under_mixed(|device| {
        let build = |device: &Device| {
            let expert = |_| {
                (SwiGluConfig::new(32, 64).init(device), LinearConfig::new(64, 32).init(device))
            };
            Vec::from_iter((0..20).map(expert))
        };
        let ([reference, model], x) = (twins(device, build), normal(&[900, 32], 1, DType::BF16));
        let gradients = |model: &Vec<(SwiGlu, Linear)>, device: &Device, first: usize| {
            let (x, mut start) = (upload::<2>(&x, DType::F32, device).require_grad(), 0);
            let part = |(index, (gated, down)): (usize, &(SwiGlu, Linear))| {
                let count = if index == 0 { first } else { 15 + index };
                start += count;
                down.forward(gated.forward(x.clone().narrow(0, start - count, count)))
            };
            let loss = Tensor::cat(model.iter().enumerate().map(part).collect(), 0).square().mean();
            device.sync().unwrap();
            let before = report().casts;
            let gradients = loss.backward();
            device.sync().unwrap();
            let casts = report().casts - before;
            (flattened(model, Some(&GradientsParams::from_grads(gradients, model))), casts)
        };
        gradients(&model, device, 9);
        // A favourite expert must not change how the others run.
        for first in [10, 300] {
            let (actual, casts) = gradients(&model, device, first);
            let expected = gradients(&reference, &Device::flex().autodiff(), first).0;
            assert!(relative_l2(&actual, &expected) < 0.01);
            assert!(casts == 0 || !cfg!(feature = "fusion"), "{casts} casts after {first} rows");
        }
    });
}
