//! Launches that between them reach the variants of grouped products and recurrent layers.

use bf16_kernels::gemm::{Gemm, Kernel};
use bf16_kernels::index::Fault;
use bf16_kernels::recurrent::{Cell, CellKind, Inputs, Nonlinearity, Recurrence};
use bf16_kernels::{Dtype, View, copy_buffers};
use cubecl::prelude::*;

use crate::variants::{Launched, indices};

/// Every kernel takes both forms on Hopper, and before Ampere, where few apply. Elsewhere a sample does.
pub fn grouped(client: &Client, arch: u32, launched: Launched) {
    let takes_all = arch == 90 || arch < 80;
    // The older cards' tensor cores take only f16.
    let dtype = if arch < 80 { Dtype::F16 } else { Dtype::Bf16 };
    let view = |shape: &[usize]| View::empty(client, shape, dtype);
    let (rows, ends, fault) = (view(&[512, 256]), indices(client, 4), Fault::new(client));
    let forms = [
        (
            "rows",
            Gemm::grouped(
                client,
                [rows.clone(), view(&[4, 256, 256])],
                ends.clone(),
                fault.clone(),
            ),
        ),
        ("depth", Gemm::summed_by_group(client, [rows.clone(), rows], ends, fault)),
    ];
    for (name, gemm) in forms.map(|(name, gemm)| (name, gemm.unwrap())) {
        for (_, kernel) in
            Kernel::all().enumerate().filter(|(index, _)| takes_all || index % 6 == 1)
        {
            if kernel.launch(client, &gemm).is_ok() {
                launched(format!("grouped-{kernel}-{name}"), "");
            }
        }
    }
}

/// What a captured step does with its batch and its state.
pub fn copies(client: &Client, launched: Launched) {
    let pairs = [64, 128].map(|bytes| ([(); 2].map(|()| client.empty(bytes)), bytes as u64));
    // SAFETY: both buffers of a pair have its size.
    unsafe { copy_buffers(client, &pairs) };
    launched("copy-buffers".into(), "");
}

pub fn recurrent(client: &Client, launched: Launched) {
    use Nonlinearity::*;
    let (hard, clip) = (HardSigmoid(0.2f32.to_bits(), 0.5f32.to_bits()), Some(1f32.to_bits()));
    for (kind, [gate, candidate, hidden], clip, [rows, units], dtype) in [
        (CellKind::Lstm, [Sigmoid, Tanh, Tanh], None, [64, 512], Dtype::Bf16),
        (CellKind::Gru, [Sigmoid, Identity, Tanh], None, [16, 1024], Dtype::F16),
        (CellKind::CoupledLstm, [hard, Softsign, Relu], clip, [8192, 64], Dtype::Bf16),
        (
            CellKind::Plain,
            [Identity, Identity, LeakyRelu(0.1f32.to_bits())],
            clip,
            [3, 5],
            Dtype::Bf16,
        ),
    ] {
        let cell = Cell { kind, gate, candidate, hidden, clip };
        let recurrence = Recurrence { cell, is_reversed: false, is_repeatable: false };
        let (wide, width) =
            (|shape: &[usize]| View::empty(client, shape, Dtype::F32), cell.gates() * units);
        let inputs = Inputs {
            projected: View::empty(client, &[rows, 2, width], dtype),
            weights: View::empty(client, &[units, width], dtype),
            bias: cell.is_gru().then(|| wide(&[units])),
            state: [(); 2].map(|()| wide(&[rows, units])),
        };
        let choose = &mut |_: &Gemm| Ok(Kernel::PLAIN);
        let outputs = recurrence.forward(client, &inputs, (Dtype::F32, true), choose).unwrap();
        let gradients = [outputs[0].clone(), outputs[1].clone()];
        recurrence.backward(client, (&inputs.weights, &outputs[3..]), &gradients, choose).unwrap();
        launched(format!("recurrent-{kind:?}"), "");
    }
}
