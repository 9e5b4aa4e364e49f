//! Rotary encoding and gates need no pattern, as the engine fuses them. Each spelling must take no
//! more launches than Burn's layer does on our kernel.

use burn::nn::RotaryEncodingConfig;
use burn::tensor::activation::{sigmoid, silu};

use super::*;

/// The launches of both passes, between a product before `code` and one after it.
fn launches(code: impl Fn([Tensor<4>; 2]) -> Tensor<4>) -> usize {
    let leaf = |shape: &[usize], seed| leaf::<4>(&normal(shape, seed, DType::F32), DType::F32);
    let (x, weights) =
        (leaf(&[2, 4, 24, 32], 1), [2, 3, 4].map(|seed| leaf(&[1, 1, 32, 32], seed)));
    let step = || {
        let projected = [0, 1].map(|index| x.clone().detach().matmul(weights[index].clone()));
        code(projected).matmul(weights[2].clone()).sum().backward()
    };
    // The first rounds the weights.
    drop(step());
    let profile = bf16_burn::profile(&device(), step).unwrap().1;
    profile.kernels.iter().map(|kernel| kernel.launches).sum()
}

#[test]
fn both_forms_of_rotary() {
    under_mixed(|device| {
        let layer = RotaryEncodingConfig::new(24, 32).init(device);
        let ours = launches(|[x, _]| layer.forward(x));
        let table = |seed, width| {
            upload::<4>(&normal(&[1, 1, 24, width], seed, DType::F32), DType::F32, device)
        };
        let ([cos, sin], [short_cos, short_sin]) =
            ([5, 6].map(|seed| table(seed, 32)), [5, 6].map(|seed| table(seed, 16)));
        let turned = |a: Tensor<4>, b: Tensor<4>| {
            let first = a.clone() * short_cos.clone() - b.clone() * short_sin.clone();
            vec![first, a * short_sin.clone() + b * short_cos.clone()]
        };
        let spellings = [
            launches(|[x, _]| {
                let halves = vec![-x.clone().narrow(3, 16, 16), x.clone().narrow(3, 0, 16)];
                x * cos.clone() + Tensor::cat(halves, 3) * sin.clone()
            }),
            launches(|[x, _]| {
                Tensor::cat(turned(x.clone().narrow(3, 0, 16), x.narrow(3, 16, 16)), 3)
            }),
            launches(|[x, _]| {
                let pairs = x.reshape([2, 4, 24, 16, 2]);
                let [a, b] = [0, 1].map(|part| pairs.clone().narrow(4, part, 1).squeeze_dim(4));
                Tensor::stack::<5>(turned(a, b), 4).flatten(3, 4)
            }),
            launches(|[x, _]| {
                let [a, b] =
                    [x.clone().slice(s![.., .., .., 0..;2]), x.slice(s![.., .., .., 1..;2])];
                Tensor::stack::<5>(turned(a, b), 4).flatten(3, 4)
            }),
        ];
        assert!(spellings.iter().all(|&count| count <= ours), "{spellings:?} against {ours}");
    });
}

#[test]
fn the_gradients_of_slices_with_a_step() {
    under_mixed(|_| {
        compare(1e-6, |x| {
            let x = x.get(0, [3, 12, 6]);
            let [even, odd] = [s![.., .., 0..;2], s![.., .., 1..;2]].map(|at| x.clone().slice(at));
            let thirds = x.clone().slice(s![1.., 2..;3, ..]).sum()
                + x.clone().slice(s![.., 1..;5, ..]).sum();
            even.clone() * odd + even.sin() * x.narrow(2, 1, 3) + thirds.unsqueeze()
        });
    });
}

#[test]
fn gates() {
    under_mixed(|_| {
        let ours = launches(|[gate, value]| {
            let [gate, value] = [&gate, &value].map(burn::tensor::overrides::operand);
            let op = burn::tensor::overrides::Composite::SwiGlu { gate, value };
            burn::tensor::overrides::composite(op).unwrap()
        });
        let spellings = [
            launches(|[gate, value]| silu(gate) * value),
            launches(|[gate, value]| value * (gate.clone() * sigmoid(gate))),
        ];
        assert!(spellings.iter().all(|&count| count <= ours), "{spellings:?} against {ours}");
    });
}
