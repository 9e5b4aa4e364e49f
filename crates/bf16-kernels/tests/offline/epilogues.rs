//! Products that do their neighbours' work too.

use bf16_kernels::expression::{Binary, Epilogue, Expr};
use bf16_kernels::gemm::{Gemm, KTree, Kernel};
use bf16_kernels::{Activation, Dtype, View};
use cubecl::prelude::Client;

use crate::variants::Launched;

const SHAPE: [usize; 2] = [1024, 256];

/// The largest epilogues that a transformer has, and one on an f32 tensor.
fn epilogue(client: &Client, kind: &str) -> Epilogue {
    let dtypes: &[Dtype] = match kind {
        "gelu" => &[],
        "dgelu" => &[Dtype::Bf16],
        "dswiglu" => &[Dtype::Bf16; 2],
        _ => &[Dtype::F32],
    };
    let others = Vec::from_iter(dtypes.iter().map(|&dtype| View::empty(client, &SHAPE, dtype)));
    let outputs = |loads: Vec<Expr<usize>>| {
        let backward = |activation: Activation| {
            let mut outputs = activation.gradients(loads[1].clone(), loads.get(2), &loads[0]);
            outputs.push(activation.of(loads[1].clone(), loads.get(2)));
            outputs.into_iter().map(|output| (output, Dtype::Bf16)).collect()
        };
        match kind {
            "gelu" => vec![(Activation::Gelu.of(loads[0].clone(), None), Dtype::Bf16)],
            "dgelu" => backward(Activation::Gelu),
            "dswiglu" => backward(Activation::Silu),
            _ => vec![(loads[0].clone().binary(Binary::Add, &loads[1]), Dtype::F32)],
        }
    };
    Epilogue::of_views(client, (&SHAPE, Dtype::Bf16), &others, true, outputs).0
}

pub fn products(client: &Client, launched: Launched) {
    let matrix = |shape: [usize; 2]| View::empty(client, &shape, Dtype::Bf16);
    let gemm = Gemm::new(matrix(SHAPE), matrix([SHAPE[1]; 2])).unwrap();
    let biased = gemm.clone().with_bias(View::empty(client, &SHAPE[1..], Dtype::Bf16)).unwrap();
    let sums = View::empty(client, &SHAPE[1..], Dtype::F32);
    let kinds = ["gelu", "dgelu", "dswiglu", "add"];
    for (index, kernel) in Kernel::all().enumerate() {
        let mut launch = |what: &str, gemm: Gemm| {
            if kernel.launch(client, &gemm).is_ok() {
                launched(format!("epilogue-{kernel}-{what}"), "");
            }
        };
        // The widest tile has the fewest registers to spare.
        let all = if index == 0 { &kinds[..] } else { &kinds[index % 4..][..1] };
        for kind in all {
            launch(kind, biased.clone().with_epilogue(epilogue(client, kind)));
        }
        if kernel.to_string() == "wgmma-128x128-paired" {
            let tree = biased.clone().with_tree(KTree::fine());
            launch("tree", tree.with_epilogue(epilogue(client, "dgelu")));
        }
        if index % 6 == 0 {
            let [lhs, rhs] = [[SHAPE[0], 16], [16, SHAPE[1]]].map(matrix);
            launch("terms", biased.clone().with_second_term(lhs, rhs).unwrap());
        }
        if kernel.family() == "wgmma" && index % 2 == 0 {
            launch("sums", gemm.clone().with_column_sums(sums.clone()));
        }
    }
}
