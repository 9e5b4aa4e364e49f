use bf16_kernels::convolution::{Axis, Convolution, Geometry, Pass};
use bf16_kernels::gemm::{Gemm, Kernel};
use bf16_kernels::{Dtype, Error, View, normal};
use cubecl::prelude::Client;

use crate::clock::{Entrant, median_seconds};

/// Prints the microseconds of each pass. A star marks the kernel that the rules try first.
pub fn race(client: &Client, arguments: &[String]) {
    let (mut all, mut only, mut is_timed) = (false, "wgmma", true);
    let mut arguments = arguments.iter().map(String::as_str);
    while let Some(argument) = arguments.next() {
        match argument {
            "--all" => all = true,
            "--check" => is_timed = false,
            "--only" => only = arguments.next().expect("a kernel's name"),
            layer => {
                let field = Kernel::all().filter(|kernel| kernel.to_string().starts_with(only));
                let field: Vec<_> = field.collect();
                for pass in [Pass::Forward, Pass::Data, Pass::Weights] {
                    print!("{layer} {pass:?}");
                    heat(client, &convolution(layer, pass), &field, all, is_timed);
                }
            }
        }
    }
}

fn convolution(layer: &str, pass: Pass) -> Convolution {
    let sizes = crate::sizes(layer);
    let [batch, from, inputs, to, taps, stride] = sizes[..6] else { unreachable!() };
    let outputs = inputs.div_ceil(stride);
    let axis = Axis { inputs, outputs, taps, stride, dilation: 1, padding: taps / 2 };
    let groups = sizes.get(6).copied().unwrap_or(1);
    let geometry = Geometry::new(batch, [from, to], groups, &[axis; 2]).unwrap();
    Convolution { geometry, pass, dtype: Dtype::Bf16, is_repeatable: false }
}

fn heat(client: &Client, convolution: &Convolution, field: &[Kernel], all: bool, is_timed: bool) {
    let operands = convolution.operand_shapes().map(|shape| {
        let moved = [shape[0], shape[2], shape[3], shape[1]];
        normal(client, &moved, Dtype::Bf16, shape[0] as u32).swap_dims(2, 3).swap_dims(1, 2)
    });
    // With no kernel, each product takes the first of its shortlist.
    let run = |kernel: Option<Kernel>, see: &mut dyn FnMut(&Gemm, Kernel)| -> Result<View, Error> {
        convolution.launch(client, operands.clone(), Default::default(), &mut |gemm| {
            let first = || Kernel::shortlist_among(field.iter().copied(), client, gemm)[0];
            let kernel = kernel.unwrap_or_else(first);
            kernel.applies(client, gemm).map(|()| see(gemm, kernel)).map(|()| kernel)
        })
    };
    let mut favourite = None;
    let others = field.iter().copied().filter(|_| all && !convolution.geometry.is_depthwise());
    let is_right = |&kernel: &Option<Kernel>| {
        let mut check = |gemm: &Gemm, kernel: Kernel| {
            favourite = favourite.or(Some(kernel));
            let trial = gemm.with_random_operands(client, 1);
            if let Err(miss) = trial.spot_check(client, &kernel.launch(client, &trial).unwrap()) {
                print!(" {kernel} IS WRONG ({miss})");
            }
        };
        run(kernel, &mut check).is_ok()
    };
    let kernels: Vec<_> = [None].into_iter().chain(others.map(Some)).filter(is_right).collect();
    let entrant = |&kernel| -> Entrant { Box::new(move || drop(run(kernel, &mut |_, _| ()))) };
    let entrants: Vec<_> = kernels.iter().filter(|_| is_timed).map(entrant).collect();
    for (kernel, seconds) in kernels.iter().zip(median_seconds(client, &entrants)) {
        let name = kernel.or(favourite).map_or("depthwise".into(), |kernel| kernel.to_string());
        print!(" | {}{name} {:.1}", if kernel.is_none() { "*" } else { "" }, seconds * 1e6);
    }
    println!();
}
