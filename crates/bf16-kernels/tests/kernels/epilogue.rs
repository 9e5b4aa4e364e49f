//! Products that compute an expression of their result, or the sums of an operand's columns.

use bf16_kernels::expression::{Binary, Epilogue, Expr};
use bf16_kernels::gemm::{Gemm, KTree, Kernel};
use bf16_kernels::{Activation, Dtype, View};
use bf16_reference::activation::{gelu, silu};
use bf16_reference::{Array, Tolerance};

use crate::support::*;

/// A product of `m x k` by `k x n` in each of `batch` matrices, with a bias.
fn product([batch, m, k, n]: [usize; 4], dtype: Dtype) -> Gemm {
    let scale = (k as f64).sqrt().recip();
    let lhs = Array::normal(&[batch, m, k], 1, format(dtype)).map(|x| x * scale);
    let [rhs, bias] =
        [&[batch, k, n][..], &[n]].map(|shape| Array::normal(shape, 2, format(dtype)));
    let gemm = Gemm::new(upload_as(&lhs, dtype, Layout::Pitched), upload(&rhs, dtype)).unwrap();
    gemm.with_bias(upload(&bias, dtype)).unwrap()
}

/// Each kernel's outputs must be those of its own plain product, whether it keeps that or not.
fn check(
    gemm: &Gemm,
    others: &[(Array, Dtype)],
    outputs: impl Fn(Vec<Expr<usize>>) -> Vec<(Expr<usize>, Dtype)>,
    reference: impl Fn(&Array) -> Vec<Array>,
) {
    let (client, mut ran) = (client(), 0);
    let pitched = |(values, dtype): &(Array, Dtype)| upload_as(values, *dtype, Layout::Pitched);
    let others = Vec::from_iter(others.iter().map(pitched));
    for kernel in Kernel::all() {
        let Ok(plain) = kernel.launch(&client, gemm) else { continue };
        let (result, product) = ((plain.shape(), plain.dtype()), download(&plain));
        let expected = reference(&product);
        for keeps in [true, false] {
            spoil_free_memory(result.0, result.1);
            let (epilogue, views) = Epilogue::of_views(&client, result, &others, keeps, &outputs);
            let Ok(kept) = kernel.launch(&client, &gemm.clone().with_epilogue(epilogue)) else {
                continue;
            };
            assert!(!keeps || download(&kept).values == product.values, "{kernel}: the product");
            for (index, (view, expected)) in views.iter().zip(&expected).enumerate() {
                assert_rounded(view, expected, &format!("{kernel}: output {index}"));
            }
            ran += 1;
        }
    }
    assert!(ran >= 4, "only {ran} launches ran");
}

fn check_gelu(gemm: &Gemm) {
    let dtype = gemm.dtype();
    let outputs =
        |loads: Vec<Expr<usize>>| vec![(Activation::Gelu.of(loads[0].clone(), None), dtype)];
    check(gemm, &[], outputs, |product| vec![product.map(|x| gelu(x).0)]);
}

#[test]
fn an_activation_of_several_tiles_for_each_cube() {
    let sizes = if on_cuda() { [1, 4300, 72, 2056] } else { [1, 70, 40, 72] };
    check_gelu(&product(sizes, Dtype::Bf16));
}

#[test]
fn an_activation_of_a_split_product_and_of_a_tree() {
    check_gelu(&product([1, 9, 4100, 24], Dtype::F16));
    let sizes = if on_cuda() { [1, 2300, 264, 1032] } else { [1, 40, 264, 40] };
    check_gelu(&product(sizes, Dtype::F16).with_tree(KTree::coarse(8).unwrap()));
}

#[test]
fn rows_that_end_inside_a_vector() {
    for n in if on_cuda() { [777, 12] } else { [35, 12] } {
        let (sizes, dtype) = ([2, if on_cuda() { 900 } else { 21 }, 40, n], Dtype::Bf16);
        let shapes = [[2, sizes[1], n], [1, 1, n]];
        let others = shapes.map(|shape| (Array::normal(&shape, 5, format(dtype)), dtype));
        let outputs = |x: Vec<Expr<usize>>| vec![(x[0].clone().multiply_add(&x[2], &x[1]), dtype)];
        check(&product(sizes, dtype), &others, outputs, |product| {
            vec![&(product * &others[1].0) + &others[0].0]
        });
    }
}

#[test]
fn the_gradients_of_a_gate_and_its_output_come_from_two_other_tensors() {
    let sizes @ [batch, m, _, n] = if on_cuda() { [3, 1100, 136, 1544] } else { [2, 21, 40, 40] };
    let dtype = Dtype::F16;
    let others = [3, 4].map(|seed| (Array::normal(&[batch, m, n], seed, format(dtype)), dtype));
    let outputs = |loads: Vec<Expr<usize>>| {
        let mut outputs = Activation::Silu.gradients(loads[1].clone(), Some(&loads[2]), &loads[0]);
        outputs.push(Activation::Silu.of(loads[1].clone(), Some(&loads[2])));
        outputs.into_iter().map(|output| (output, dtype)).collect()
    };
    let (value, slope) = (others[0].0.map(|x| silu(x).0), others[0].0.map(|x| silu(x).1));
    let factor = &others[1].0;
    check(&product(sizes, dtype), &others, outputs, |dy| {
        vec![&(&slope * factor) * dy, &value * dy, &value * factor]
    });
}

#[test]
fn an_f32_sum_takes_tensors_that_are_broadcast_along_any_dimension() {
    let sizes @ [batch, m, _, n] = if on_cuda() { [2, 700, 64, 584] } else { [2, 21, 40, 40] };
    let shapes = [[batch, m, n], [1, m, n], [batch, m, 1], [1, 1, n]];
    let others = shapes.map(|shape| (Array::normal(&shape, 5, format(Dtype::F32)), Dtype::F32));
    let outputs = |loads: Vec<Expr<usize>>| {
        let sum = loads[1..].iter().fold(loads[0].clone(), |sum, x| sum.binary(Binary::Add, x));
        vec![(sum, Dtype::F32)]
    };
    let reference = |product: &Array| {
        vec![
            others.iter().fold(product.clone(), |sum, x| (&sum + &x.0).rounded(format(Dtype::F32))),
        ]
    };
    check(&product(sizes, Dtype::Bf16), &others, outputs, reference);
    check(&product(sizes, Dtype::F16).with_f32_output(), &others, outputs, reference);
}

/// On 132 multiprocessors, the largest tiles leave the last rows to a launch of their own.
#[test]
#[ignore = "too large for lavapipe"]
fn rows_that_have_a_launch_of_their_own_find_their_part_of_the_epilogue() {
    check_gelu(&product([1, 2200, 4096, 2040], Dtype::Bf16));
    check_column_sums([2200, 4096, 2040], Dtype::Bf16, Dtype::F32);
}

fn check_column_sums([m, k, n]: [usize; 3], dtype: Dtype, of_sums: Dtype) {
    let (client, rhs) = (client(), Array::normal(&[k, n], 2, format(dtype)));
    let lhs = upload_as(&Array::normal(&[m, k], 1, format(dtype)), dtype, Layout::Transposed);
    let gemm = Gemm::new(lhs, upload_as(&rhs, dtype, Layout::Pitched)).unwrap();
    let expected = rhs.summed_to(&[1, n]).reshaped(&[n]);
    for kernel in Kernel::all() {
        let Ok(plain) = kernel.launch(&client, &gemm) else { continue };
        let sums: View = upload(&Array::full(&[n], f64::NAN), of_sums);
        let product = kernel.launch(&client, &gemm.clone().with_column_sums(sums.clone())).unwrap();
        assert!(download(&product).values == download(&plain).values, "{kernel}: the product");
        Tolerance::long_sum(format(of_sums)).assert(
            &download(&sums),
            &expected,
            &kernel.to_string(),
        );
    }
}

#[test]
fn column_sums_come_with_the_product() {
    check_column_sums([24, 2100, 43], Dtype::F16, Dtype::F16);
    if on_cuda() {
        check_column_sums([400, 5000, 777], Dtype::Bf16, Dtype::F32);
        check_column_sums([2100, 200, 4100], Dtype::Bf16, Dtype::F32);
    }
}
