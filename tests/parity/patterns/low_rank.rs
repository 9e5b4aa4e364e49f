//! A linear layer on weights with a low-rank term, as Burn's LoRA makes them.

use burn::tensor::module::linear;

use super::*;

fn layer(x: &Inputs, rank: usize) -> Tensor<3> {
    let delta = x.get(2, [48, rank]).matmul(x.get(3, [rank, 40])).mul_scalar(0.5);
    let weights = x.get(1, [48, 40]).detach() + delta.reshape([48, 40]);
    linear(x.get(0, [2, 9, 48]), weights, Some(x.get(4, [40])))
}

fn spellings() {
    assert_recognised("lora", 0.01, |x| layer(x, 4));
    // The base is trained too, and the merged weights are read besides.
    assert_recognised("lora", 0.01, |x| {
        let weights = x.get(2, [48, 4]).matmul(x.get(3, [4, 48])) + x.get(1, [48, 48]);
        linear(x.get(0, [48, 48]), weights.clone(), None) + weights
    });
    assert_eq!(compare(0.01, |x| layer(x, 32)), Outcome::default());
}

#[test]
fn thin_factors_multiply_the_input_and_not_each_other() {
    isolated(spellings);
}

#[test]
fn the_same_under_mixed() {
    under_mixed(|_| spellings());
}
