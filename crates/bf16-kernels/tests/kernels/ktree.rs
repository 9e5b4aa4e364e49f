use bf16_kernels::gemm::{Gemm, KTree, Kernel, Nodes, sum_tree};
use bf16_kernels::{Dtype, View};
use bf16_reference::gemm::{Tree, matmul};
use bf16_reference::{Array, Format, Tolerance, relative_l2};

use crate::gemm::results;
use crate::support::*;

/// Each kind of tree, with its CPU model.
fn trees() -> Vec<(KTree, Tree)> {
    let leaves = [(KTree::fine(), None), (KTree::coarse(8).unwrap(), Some(8))];
    let nodes = [(Nodes::F32, Format::F32), (Nodes::Bf16, Format::Bf16)];
    let pair = |(tree, max_leaves): (KTree, _), (kind, nodes)| {
        (tree.with_nodes(kind), Tree { max_leaves, nodes })
    };
    leaves.iter().flat_map(|&leaves| nodes.map(|nodes| pair(leaves, nodes))).collect()
}

/// bf16 where it has tensor cores to run on.
fn dtype() -> Dtype {
    if on_cuda() { Dtype::Bf16 } else { Dtype::F16 }
}

fn gemm(lhs: &Array, rhs: &Array, tree: KTree) -> Gemm {
    let views =
        (upload_as(lhs, dtype(), Layout::Pitched), upload_as(rhs, dtype(), Layout::Pitched));
    Gemm::new(views.0, views.1).unwrap().with_tree(tree).with_f32_output()
}

/// Small integers, times a power of two that is constant within each of the model's leaves. Leaf
/// sums are then exact, while the nodes above them round.
fn exact_in_leaves(rows: usize, k: usize, model: Tree) -> Array {
    let mut starts = vec![(0, k.div_ceil(32))];
    for _ in 0..model.max_leaves.map_or(12, usize::ilog2) {
        let halves =
            |&(lo, hi): &(usize, usize)| [(lo, lo + (hi - lo) / 2), (lo + (hi - lo) / 2, hi)];
        starts = starts.iter().flat_map(halves).filter(|(lo, hi)| lo < hi).collect();
    }
    let exponents = Array::integers(&[rows, starts.len()], 5, -13..11);
    let integers = Array::integers(&[rows, k], 6, -7..8);
    Array::from_fn(&[rows, k], |at| {
        let leaf = starts.partition_point(|&(_, hi)| hi <= at[1] / 32);
        integers.at(at) * exponents.at(&[at[0], leaf]).exp2()
    })
}

#[test]
fn every_kernel_matches_the_model_bit_for_bit() {
    for (tree, model) in trees() {
        for k in [1, 32, 33, 96, 160, 250, 416, 768, 2100] {
            let (lhs, rhs) = (exact_in_leaves(20, k, model), Array::integers(&[k, 24], 7, -7..8));
            let expected = model.matmul(&lhs, &rhs);
            for (kernel, actual) in results(&gemm(&lhs, &rhs, tree), &expected.shape) {
                assert!(actual == expected, "{kernel}, {tree}, K = {k}");
            }
            if k >= 768 {
                assert_ne!(
                    expected,
                    matmul(&lhs, &rhs).rounded(model.nodes),
                    "the order must matter"
                );
            }
        }
    }
}

/// Each shard's result, from a launch of its own, stacked along the first dimension.
fn sharded(kernel: Kernel, lhs: &Array, rhs: &Array, tree: KTree, shards: usize) -> Array {
    let (k, shape) = (rhs.shape[0], [shards, lhs.shape[0], rhs.shape[1]]);
    let (tree, len) = (tree.shard(k, shards).unwrap(), k / shards);
    let part = |shard| {
        let gemm = gemm(&lhs.narrow(1, shard * len, len), &rhs.narrow(0, shard * len, len), tree);
        download(&kernel.launch(&client(), &gemm).unwrap()).values
    };
    Array::new(&shape, (0..shards).flat_map(part))
}

#[test]
fn shards_joined_by_the_tree_have_the_bits_of_the_whole() {
    let lhs = Array::normal(&[40, 1280], 1, format(dtype()));
    let rhs = Array::normal(&[1280, 72], 2, format(dtype()));
    for (tree, model) in trees() {
        for (kernel, whole) in results(&gemm(&lhs, &rhs, tree), &[40, 72]) {
            for shards in [2, 4, 8] {
                let parts = upload(&sharded(kernel, &lhs, &rhs, tree, shards), Dtype::F32);
                let joined = sum_tree(&client(), &parts, tree.nodes(), None, Dtype::F32).unwrap();
                assert!(download(&joined) == whole, "{kernel}, {tree}, {shards} shards");
            }

            let parts = sharded(kernel, &lhs, &rhs, tree, 8);
            let add = |sum: Array, shard| {
                sum.zip(&parts.narrow(0, shard, 1), |a, b| model.nodes.round(a + b))
            };
            let left_fold = (1..8).fold(parts.narrow(0, 0, 1), add);
            assert_ne!(left_fold.values, whole.values, "{kernel}, {tree}: a left fold must differ");
        }
    }
}

#[test]
fn a_row_has_the_same_bits_in_any_batch_tile_and_layout() {
    let (k, tree) = (if on_cuda() { 4192 } else { 352 }, KTree::coarse(8).unwrap());
    let (lhs, rhs) = (
        Array::normal(&[1024, k], 1, format(dtype())),
        Array::normal(&[k, 40], 2, format(dtype())),
    );
    let mut first_of_family = std::collections::HashMap::new();
    for m in [1, 2, 17, 128, 257, 1024] {
        let layout = if m % 2 == 0 { Layout::Dense } else { Layout::Transposed };
        let views = (
            upload_as(&lhs.narrow(0, 1024 - m, m), dtype(), layout),
            upload_as(&rhs, dtype(), layout),
        );
        let gemm = Gemm::new(views.0, views.1).unwrap().with_tree(tree).with_f32_output();
        for (kernel, out) in results(&gemm, &[m, 40]) {
            let row = out.narrow(0, m - 1, 1);
            assert_eq!(
                first_of_family.entry(kernel.family()).or_insert(row.clone()),
                &row,
                "{kernel}, M = {m}"
            );
        }
    }
}

#[test]
fn summed_batches_have_the_bits_of_one_long_k() {
    let (x, grad) = (
        Array::normal(&[3, 50, 16], 1, format(dtype())),
        Array::normal(&[3, 50, 24], 2, format(dtype())),
    );
    let tree = KTree::fine();
    let lhs = upload_as(&x, dtype(), Layout::Reversed).transposed();
    let batched = Gemm::summed_to(lhs, upload(&grad, dtype()), &[1])
        .unwrap()
        .with_tree(tree)
        .with_f32_output();
    let flat = gemm(&x.reshaped(&[150, 16]).transposed(), &grad.reshaped(&[150, 24]), tree);
    for ((kernel, batched), (_, flat)) in
        results(&batched, &[16, 24]).iter().zip(results(&flat, &[16, 24]))
    {
        assert_eq!(batched.values, flat.values, "{kernel}");
    }
}

/// The figures in docs/determinism.md come from this test's output.
#[test]
fn f32_nodes_meet_the_contract_and_bf16_nodes_cost_accuracy() {
    let (m, k, n) = if on_cuda() { (128, 2048, 2048) } else { (16, 2048, 128) };
    let (lhs, rhs) =
        (Array::normal(&[m, k], 1, Format::Bf16), Array::normal(&[k, n], 2, Format::Bf16));
    let expected = matmul(&lhs, &rhs);
    for (tree, model) in trees() {
        let gemm = Gemm::new(upload(&lhs, Dtype::Bf16), upload(&rhs, Dtype::Bf16))
            .unwrap()
            .with_tree(tree);
        let actual =
            download(&Kernel::shortlist(&client(), &gemm)[0].launch(&client(), &gemm).unwrap());
        let errors = actual.zip(&expected, |got, want| (got - want).abs());
        let misses =
            errors.zip(&expected, |error, want| f64::from(error > 0.05 + 0.02 * want.abs()));
        let share = misses.values.iter().sum::<f64>() / (m * n) as f64;
        let (largest, l2) =
            (errors.values.iter().fold(0.0, |a, &b| b.max(a)), relative_l2(&actual, &expected));
        println!(
            "{tree}: {:.2}% miss, largest error {largest:.2}, relative L2 {l2:.2e}",
            share * 100.0
        );
        match model.nodes {
            Format::F32 => {
                Tolerance::long_sum(Format::Bf16).assert(&actual, &expected, "f32 nodes")
            }
            _ => assert!((2e-3..6e-3).contains(&l2) && share > 0.0),
        }
    }
}

#[test]
fn shards_that_are_not_subtrees_are_refused_with_a_k_that_would_do() {
    let tree = KTree::coarse(8).unwrap();
    assert!(tree.shard(800, 4).unwrap_err().to_string().contains("multiple of 128, such as 896"));
    assert!(tree.shard(4096, 16).unwrap_err().to_string().contains("at most 8 shards"));
    assert!(tree.shard(960, 3).unwrap_err().to_string().contains("1, 2, 4, 8"));
    assert!(KTree::coarse(6).is_err());
    let halves = View::empty(&client(), &[2, 4], Dtype::Bf16);
    assert!(sum_tree(&client(), &halves, Nodes::F32, None, Dtype::F32).is_err());
}
