//! Launches that between them reach every kernel's variants.

use bf16_kernels::attention::{Attention, Dropout, Engine};
use bf16_kernels::expression::{Affine, Bound, Element, Expr};
use bf16_kernels::gemm::{Cast, Casts, Fp8, Gemm, KTree, Kernel, Nodes, Recipe, Scaling};
use bf16_kernels::index::{Fault, IndexView, Keys, Lookup, clamped};
use bf16_kernels::optimizer::{Parameter, Rule, Step, sum_of_squares};
use bf16_kernels::{Activation, CrossEntropy, Dtype, Norm, Piece, Softmax, Sum, View};
use bf16_kernels::{assemble, copy, cumsum, normal, rotary};
use cubecl::prelude::*;

/// Called after each launch with its name, and an instruction that its first kernel must contain.
pub type Launched<'a> = &'a mut dyn FnMut(String, &str);

/// Ends the name of attention at its widest, with two masks and dropout. A tile that did not spill
/// would be half as wide.
pub const CROWDED: &str = "-crowded";

/// Bit sets over the GEMM's six switches: all of them if `exhaustive`, or else a few in which each
/// switch takes both values. The last leaves Hopper's producer the fewest registers to spare.
fn settings(exhaustive: bool) -> Vec<u32> {
    match exhaustive {
        true => (0..1 << 6).collect(),
        false => vec![0b00_0010, 0b01_1101, 0b10_1011],
    }
}

pub fn gemm(client: &Client, exhaustive: bool, launched: Launched) {
    let bf16_nodes = KTree::fine().with_nodes(Nodes::Bf16);
    for kernel in Kernel::all() {
        for (index, bits) in settings(exhaustive).into_iter().enumerate() {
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
                        "plain" => "fma",
                        _ => "",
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
    for gemm in [deep.clone(), deep.clone().with_tree(bf16_nodes)] {
        Kernel::shortlist(client, &gemm)[0].launch(client, &gemm).unwrap();
        launched(format!("gemm-split-{}", gemm.tree().is_some()), "ld.global");
    }

    let out = View::empty(client, &[9, 9], Dtype::Bf16);
    assert!(deep.spot_check(client, &out).unwrap_err().contains("holds no data"));
    launched("gemm-spot-check".into(), "ld.global");
}

/// The most that a transformer asks of one launch: five operands of three values.
fn cast_gradients_of_gate(client: &Client, x: &View) {
    let (handle, shape, at) = (x.clone().into_parts().0, x.shape(), Affine::row_major(x.shape()));
    let [dy, gate, up] =
        [0, 1, 2].map(|i| Expr::load(i, Element::Float(x.dtype()), shape, at.clone()));
    let mut all = Activation::Silu.of(gate.clone(), Some(&up));
    let mut casts = vec![Cast { root: all.root(), side: 0, sums_rows: true }];
    for gradient in Activation::Silu.gradients(gate, Some(&up), &dy) {
        let root = all.absorb(&gradient);
        casts.extend([0, 1].map(|side| Cast { root, side, sums_rows: side == 1 }));
    }
    let Bound { graph, buffers, words } = all.bind(client, |_| (&handle, 0));
    let recipe = Recipe { formats: [Fp8::E4M3; 2], scaling: Scaling::Block };
    // SAFETY: each load is all of `x`.
    unsafe { Casts { graph, dtype: x.dtype(), recipe, casts }.launch(client, &buffers, &words) };
}

pub fn fp8(client: &Client, launched: Launched) {
    let x = View::empty(client, &[256, 256], Dtype::Bf16);
    let gemm = Gemm::new(x.clone(), x.clone()).unwrap();
    cast_gradients_of_gate(client, &x);
    launched("fp8-cast-gate".into(), "e4m3x2");
    for (scaling, format) in [(Scaling::Row, Fp8::E5M2), (Scaling::Block, Fp8::E4M3)] {
        let gemm = gemm.in_fp8(client, Recipe { formats: [format, Fp8::E4M3], scaling }).unwrap();
        launched(format!("fp8-cast-{scaling:?}"), "");
        for kernel in Kernel::all().filter(|&kernel| kernel != Kernel::PLAIN) {
            if kernel.launch(client, &gemm).is_ok() {
                launched(
                    format!("fp8-{kernel}-{scaling:?}"),
                    &format!("f32.{}.e4m3", format.name()),
                );
            }
        }
    }
}

/// Each width takes another layout: part of a plane, a plane, a cube, a cluster, and streaming.
pub fn rows(client: &Client, launched: Launched) {
    let fault = Fault::new(client);
    for (width, dtype) in [
        (24, Dtype::F32),
        (768, Dtype::Bf16),
        (1001, Dtype::F16),
        (4096, Dtype::Bf16),
        // Staged, it needs more shared memory than RTX 50 has.
        (32_768, Dtype::Bf16),
        (50_304, Dtype::Bf16),
        (262_144, Dtype::F16),
        (300_000, Dtype::Bf16),
    ] {
        let (x, gamma) =
            (View::empty(client, &[64, width], dtype), View::empty(client, &[width], dtype));
        let (kind, full) =
            if dtype == Dtype::Bf16 { (Softmax::Plain, true) } else { (Softmax::Log, false) };
        kind.backward(client, &kind.forward(client, &x, 1).unwrap(), &x, 1).unwrap();
        launched(format!("softmax-{width}"), "ex2");
        let norm = Norm { centered: full, epsilon: 1e-5 };
        let [_, statistics] = norm.forward(client, &x, &gamma, full.then_some(&gamma)).unwrap();
        norm.backward(client, [&x, &gamma, &statistics], &x, full.then_some(&x)).unwrap();
        launched(format!("norm-{width}"), "rsqrt");
        if width == 50_304 {
            // With no addend, a cluster holds two rows at a time.
            norm.backward(client, [&x, &gamma, &statistics], &x, None).unwrap();
            launched("norm-lagging".into(), "");
        }
        if width < 60_000 && width != 32_768 {
            let (weights, smoothing) = if full { (None, 0.0) } else { (Some(gamma), 0.1) };
            let function =
                CrossEntropy { targets: indices(client, 64), weights, padding: vec![0], smoothing };
            let loss = function.forward(client, &x, dtype, &fault).unwrap();
            function.backward(client, x, &loss.kept, &loss.mean).unwrap();
            launched(format!("cross-entropy-{width}"), "ex2");
        }
    }
}

pub fn elementwise(client: &Client, launched: Launched) {
    let x = View::empty(client, &[64, 768], Dtype::Bf16);
    use Activation::*;
    for activation in [Gelu, GeluTanh, Relu, Silu, Sigmoid] {
        let factor = (activation == Silu).then_some(&x);
        activation.forward(client, &x, factor).unwrap();
        activation.backward(client, &x, factor, &x).unwrap();
        launched(format!("{activation:?}"), if activation == Relu { "setp" } else { "ex2" });
    }

    let keys =
        Keys::new(client, Lookup::Slices(0), &[64, 768], &indices(client, 64), &Fault::new(client))
            .unwrap();
    keys.scatter_add(client, Some(&x), &keys.gather(client, &x).unwrap()).unwrap();
    let keys =
        Keys::new(client, Lookup::Elements(0), &[768], &indices(client, 64), &Fault::new(client));
    keys.unwrap().scatter_add(client, None, &View::empty(client, &[64], Dtype::F32)).unwrap();
    cumsum(client, &x, 1, true).unwrap();
    let piece = Piece { ranges: vec![1..65, 0..768], values: x.clone() };
    assemble(client, &[65, 768], &[piece.clone(), piece]).unwrap();
    clamped(client, &indices(client, 64), &[3, 5], &Fault::new(client));
    launched("index".into(), "ld.global");

    for dims in [&[0][..], &[1], &[0, 1]] {
        Sum::over(dims).launch(client, &x).unwrap();
    }
    copy(client, &x.clone().transposed(), Dtype::F32);
    normal(client, &[64, 768], Dtype::Bf16, 0);
    rotary(client, &x, &View::empty(client, &[64, 768, 2], Dtype::F32), 0, false).unwrap();
    launched("others".into(), "ld.global");

    let adam = Rule::Adam {
        beta_1: 0.9,
        beta_2: 0.9,
        epsilon: 1e-8,
        amsgrad: true,
        decay: 0.1,
        cautious: true,
    };
    for rule in
        [adam, Rule::Momentum { factor: 0.9, dampening: 0.0, nesterov: true }, Rule::Descent]
    {
        let wide = || View::empty(client, &[64, 768], Dtype::F32);
        let parameter = || Parameter {
            weights: View::empty(client, &[64, 768], Dtype::Bf16),
            master: (rule == adam).then(wide),
            moments: (0..rule.moments()).map(|_| wide()).collect(),
        };
        let step = Step { rule, rate: 0.1, time: 1, penalty: 0.0, clip: None };
        step.launch(client, parameter(), &x).unwrap();
        launched(format!("optimizer-{}", rule.moments()), "fma");
        let batch = vec![(); 20].into_iter().map(|()| (parameter(), x.clone())).collect();
        step.form(true).launch(client, &step.words(1.0), batch, (Some(&wide()), None));
        launched(format!("optimizer-batch-{}", rule.moments()), "fma");
    }
    sum_of_squares(client, &[x.clone(), x.transposed()]).unwrap();
    launched("squares".into(), "ld.global");
}

pub fn attention(client: &Client, launched: Launched) {
    let engines = Engine::ALL.into_iter().filter(|engine| engine.applies(client).is_ok());
    // Later cards have better engines than the portable one.
    for engine in
        engines.filter(|&engine| engine != Engine::Portable || Engine::best(client) == engine)
    {
        for ([key, value], queries, options) in [
            ([64, 64], 256, "plain"),
            ([64, 64], 256, "masks-dropout"),
            ([128, 128], 256, "plain"),
            ([128, 128], 256, "masks"),
            ([128, 128], 256, "masks-dropout-bias-crowded"),
            ([32, 32], 256, "bias-cap"),
            ([128, 128], 256, "masks-dropout"),
            ([192, 128], 256, "plain"),
            ([256, 256], 256, "masks"),
            // These are too long to store their scores' gradients.
            ([128, 128], 8192, "masks"),
            ([256, 256], 8192, "plain"),
            ([128, 128], 1, "masks"),
        ] {
            let dtype = if key == 128 { Dtype::F16 } else { Dtype::Bf16 };
            let view = |shape: [usize; 4]| View::empty(client, &shape, dtype);
            let keys = queries.max(256);
            let inputs = [[2, 4, queries, key], [2, 2, keys, key], [2, 2, keys, value]];
            let (mut problem, x) = (Attention::new(inputs.map(view)), view([2, 4, queries, value]));
            let seed = View::empty(client, &[1], Dtype::F32);
            problem.dropout =
                options.contains("dropout").then_some(Dropout { probability: 0.1, seed });
            problem.softcap = options.contains("cap").then_some(30.0);
            problem.bias = options.contains("bias").then(|| view([1, 4, 256, 256]));
            if options.contains("masks") {
                problem.masks = vec![indices(client, keys).with_rank(4); 2];
            }
            problem.splits_keys = true;
            let forward = problem.forward(client, engine).unwrap();
            let gradients = problem.empty_gradients(client);
            if queries > 1 {
                problem.backward(client, engine, &forward, &x, &gradients, true).unwrap();
            }
            problem.dropout.iter().for_each(|dropout| drop(dropout.kept(client, &[8, 8], dtype)));
            let instruction = match engine {
                Engine::Wgmma => "wgmma.mma_async",
                Engine::Mma => "mma.sync",
                _ => "wmma.mma",
            };
            launched(
                format!("attention-{engine:?}-{queries}x{key}x{value}-{options}"),
                instruction,
            );
        }
    }
}

pub fn indices(client: &Client, len: usize) -> IndexView {
    let (handle, shape, strides, _) = View::empty(client, &[len], Dtype::F32).into_parts();
    // SAFETY: i32 has the size of f32.
    unsafe { View::new(handle, shape, strides, i32::elem_type_native()) }
}
