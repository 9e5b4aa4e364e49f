//! Launches that between them reach every kernel's variants.

use bf16_kernels::gemm::{Gemm, KTree, Kernel, Nodes};
use bf16_kernels::{Dtype, View};
use cubecl::prelude::Client;

/// Called after each launch with its name, and an instruction that its first kernel must contain.
pub type Launched<'a> = &'a mut dyn FnMut(String, &str);

/// Bit sets over `count` switches: all of them if `exhaustive`, or else a few in which each
/// switch takes both values.
fn settings(count: u32, exhaustive: bool) -> Vec<u32> {
    match exhaustive {
        true => (0..1 << count).collect(),
        false => [0b0100_0010, 0b0011_0101, 0b1100_1011].map(|bits| bits % (1 << count)).into(),
    }
}

pub fn gemm(client: &Client, exhaustive: bool, launched: Launched) {
    let bf16_nodes = KTree::fine().with_nodes(Nodes::Bf16);
    for kernel in Kernel::all() {
        for (index, bits) in settings(6, exhaustive).into_iter().enumerate() {
            let on = |switch: u32| bits >> switch & 1 == 1;
            let dtype = if on(2) { Dtype::F16 } else { Dtype::Bf16 };
            let operand = |transposed| {
                let view = View::empty(client, &[if on(3) { 2 } else { 1 }, 256, 256], dtype);
                if transposed { view.transposed() } else { view }
            };
            let mut gemm = Gemm::new(operand(on(0)), operand(!on(1))).unwrap();
            if on(4) {
                gemm = gemm.with_bias(View::empty(client, &[256], dtype)).unwrap();
            }
            if on(5) {
                gemm = gemm.with_f32_output();
            }
            let trees = [KTree::fine(), bf16_nodes].into_iter().enumerate();
            let trees = trees.filter(|&(kind, _)| exhaustive || kind == index);
            for gemm in trees.map(|(_, tree)| gemm.clone().with_tree(tree)).chain([gemm.clone()]) {
                if kernel.launch(client, &gemm).is_ok() {
                    let instruction = match kernel.family() {
                        "wgmma" => "wgmma.mma_async",
                        "mma" => "mma.sync",
                        "cmma" => "wmma.mma",
                        _ => "fma",
                    };
                    let tree = gemm
                        .tree()
                        .map_or(String::new(), |tree| format!("-{:?}-tree", tree.nodes()));
                    launched(format!("{kernel}-{bits:06b}{tree}"), instruction);
                }
            }
        }
    }

    let unaligned = View::empty(client, &[9, 100_001], Dtype::Bf16);
    let deep = Gemm::new(unaligned.clone(), unaligned.transposed()).unwrap();
    for gemm in [deep.clone(), deep.with_tree(bf16_nodes)] {
        Kernel::shortlist(client, &gemm)[0].launch(client, &gemm).unwrap();
        launched(format!("gemm-split-{}", gemm.tree().is_some()), "ld.global");
    }
}
