//! Launches whose operands and results are partly f32 and partly half, as under mixed precision.

use bf16_kernels::expression::{Affine, Binary, Bound, Computed, Count, Element, Expr, RowInput};
use bf16_kernels::gemm::{Gemm, Kernel, Tally};
use bf16_kernels::optimizer::{Parameter, Rule, Step};
use bf16_kernels::{Dtype, Norm, NormGradients, Softmax, View};
use cubecl::prelude::Client;

use crate::variants::Launched;

const HALF: Dtype = Dtype::Bf16;

/// The first width is staged by a plane, the second by a cube, and the last two by a cluster.
pub fn rows(client: &Client, launched: Launched) {
    for width in [768, 4096, 24_576, 32_768] {
        let shape = [64, width];
        let [wide, half] = [Dtype::F32, HALF].map(|dtype| View::empty(client, &shape, dtype));
        let (gamma, norm) =
            (View::empty(client, &[width], Dtype::F32), Norm { centered: true, epsilon: 1e-5 });
        let handles = [&wide, &half].map(|view| view.clone().into_parts().0);
        let load = |index, dtype| {
            Expr::load(index, Element::Float(dtype), &shape, Affine::row_major(&shape))
        };
        let sum = load(0, Dtype::F32).binary(Binary::Add, &load(1, HALF));
        let Bound { graph, buffers, words } =
            sum.bind(client, |&index: &usize| (&handles[index], 0));
        let computed =
            || Computed { graph: &graph, root: sum.root(), buffers: &buffers, words: &words };
        let [_, statistics] = norm
            .forward_in(client, (&wide, Some(computed())), (&gamma, Some(&gamma)), HALF)
            .unwrap();
        launched(format!("mixed-norm-{width}"), "ld.global");
        for (name, dy, addend) in [
            ("half", RowInput::Stored(&half), Some(&wide)),
            ("wide", RowInput::Stored(&wide), None),
            ("computed", RowInput::Computed(computed()), Some(&wide)),
        ] {
            let output = addend.map(|_| (HALF, Some(&gamma)));
            let wanted = NormGradients { count: 3, dtype: Dtype::F32, output, copy: Some(HALF) };
            norm.backward_in(client, [&wide, &gamma, &statistics], dy, addend, wanted).unwrap();
            launched(format!("mixed-norm-backward-{width}-{name}"), "st.global");
        }
        Softmax::Plain.forward_in(client, &wide, 1, HALF).unwrap();
        Softmax::Plain.backward_in(client, [&wide, &half], 1, HALF).unwrap();
        launched(format!("mixed-softmax-{width}"), "ex2");
    }
}

pub fn others(client: &Client, launched: Launched) {
    let x = View::empty(client, &[256, 256], Dtype::F32);
    Kernel::F32.launch(client, &Gemm::in_f32(x.clone(), x.clone(), &[]).unwrap()).unwrap();
    launched("f32-gemm".into(), "fma");

    let step = Step { rule: Rule::Descent, rate: 0.1, time: 1, penalty: 0.0, clip: None };
    for shape in [[64, 768], [64, 13]] {
        let parameter = |_| {
            let [master, gradient] =
                [Dtype::F32, HALF].map(|dtype| View::empty(client, &shape, dtype));
            let padded = View::empty(client, &[shape[0], shape[1].next_multiple_of(8)], HALF);
            let weights = padded.narrow(1, 0, shape[1]);
            (Parameter { weights, master: Some(master), moments: Vec::new() }, gradient)
        };
        let (form, batch) = (step.form(false).with_twin(&shape, HALF), (0..30).map(parameter));
        form.launch(client, &step.words(1.0), batch.collect(), (None, None));
        launched(format!("mixed-optimizer-{}", shape[1]), "fma");
    }

    let (handle, integers) =
        (x.into_parts().0, Expr::load((), Element::I32, &[99], Affine::row_major(&[99])));
    let test = integers
        .clone()
        .convert(Element::Float(HALF))
        .binary(Binary::Equal, &integers.convert(Element::F32));
    let Bound { graph, buffers, words } = test.bind(client, |()| (&handle, 0));
    // SAFETY: this device runs nothing.
    unsafe {
        Count { graph, root: test.root() }.launch(client, &buffers, &words, &Tally::new(client))
    };
    launched("count".into(), "ld.global");
}
