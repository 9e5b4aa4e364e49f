use bf16_kernels::convolution::{Axis, Convolution, Extras, Geometry, Pass};
use bf16_kernels::expression::{Binary, Epilogue, Expr};
use bf16_kernels::gemm::{Gemm, Kernel};
use bf16_kernels::{Dtype, Error, View};
use bf16_reference::convolution::{self as reference, per_channel};
use bf16_reference::{Array, Tolerance};
use proptest::prelude::*;

use crate::support::*;

const PASSES: [Pass; 3] = [Pass::Forward, Pass::Data, Pass::Weights];

#[derive(Clone, Debug)]
struct Case {
    batch: usize,
    channels: [usize; 2],
    groups: usize,
    axes: Vec<Axis>,
    dtype: Dtype,
    /// Of the operands. `None` has the channels last.
    layout: Option<Layout>,
    has_bias: bool,
    is_wide: bool,
    is_repeatable: bool,
}

/// `padding` is before and after.
fn axis(inputs: usize, taps: usize, stride: usize, dilation: usize, padding: [usize; 2]) -> Axis {
    let span = (taps - 1) * dilation + 1;
    let inputs = inputs.max(span.saturating_sub(padding[0] + padding[1]));
    let outputs = (inputs + padding[0] + padding[1] - span) / stride + 1;
    Axis { inputs, outputs, taps, stride, dilation, padding: padding[0] }
}

impl Case {
    fn square(batch: usize, channels: [usize; 2], side: usize, taps: usize, stride: usize) -> Self {
        Self {
            batch,
            channels,
            groups: 1,
            axes: vec![axis(side, taps, stride, 1, [taps / 2; 2]); 2],
            dtype: Dtype::F16,
            layout: None,
            has_bias: false,
            is_wide: false,
            is_repeatable: false,
        }
    }

    fn convolution(&self, pass: Pass) -> Convolution {
        Convolution {
            geometry: Geometry::new(self.batch, self.channels, self.groups, &self.axes).unwrap(),
            pass,
            dtype: if self.is_wide { Dtype::F32 } else { self.dtype },
            is_repeatable: self.is_repeatable,
        }
    }

    fn upload(&self, array: &Array) -> View {
        let last = array.shape.len() - 1;
        if let Some(layout) = self.layout {
            return upload_as(array, self.dtype, layout);
        }
        let moved = (1..last).fold(array.clone(), |array, dim| array.swap_dims(dim, dim + 1));
        let layout =
            if moved.shape[last].is_multiple_of(8) { Layout::Dense } else { Layout::Pitched };
        let view = upload_as(&moved, self.dtype, layout);
        (1..last).rev().fold(view, |view, dim| view.swap_dims(dim, dim + 1))
    }

    /// The operands, the bias and the result.
    fn data(&self, pass: Pass) -> ([Array; 2], Option<Array>, Array) {
        let each = |field: fn(&Axis) -> usize| self.axes.iter().map(field).collect();
        let convolution = self.convolution(pass);
        let reference = reference::Convolution {
            groups: self.groups,
            stride: each(|axis| axis.stride),
            dilation: each(|axis| axis.dilation),
            padding: each(|axis| axis.padding),
            shapes: convolution.geometry.shapes(),
        };
        let normal = |shape: &[usize], seed| Array::normal(shape, seed, format(self.dtype));
        let [first, second] = convolution.operand_shapes();
        let operands = [normal(&first, 1), normal(&second, 2)];
        let sums = match pass {
            Pass::Forward => reference.forward(&operands[0], &operands[1]),
            Pass::Data => reference.data_gradient(&operands[0], &operands[1]),
            Pass::Weights => reference.weights_gradient(&operands[0], &operands[1]),
        };
        let bias = (self.has_bias && pass != Pass::Weights).then(|| normal(&sums.shape[1..2], 3));
        let biased = bias.as_ref().map(|bias| &sums + per_channel(bias, sums.shape.len()));
        (operands, bias, biased.unwrap_or(sums))
    }

    /// The result of each of `kernels` that applies to all the pass's products.
    fn results(
        &self,
        pass: Pass,
        operands: &[Array; 2],
        bias: Option<&Array>,
        kernels: &[Kernel],
    ) -> Vec<(Kernel, Array)> {
        let (convolution, client) = (self.convolution(pass), client());
        let views = operands.each_ref().map(|operand| self.upload(operand));
        let bias =
            bias.map(|bias| upload_as(bias, self.dtype, self.layout.unwrap_or(Layout::Dense)));
        let kernels = match self.dtype {
            Dtype::F32 => &[Kernel::F32],
            _ if convolution.geometry.is_depthwise() => &[Kernel::PLAIN],
            _ => kernels,
        };
        let launch = |&kernel: &Kernel| {
            spoil_free_memory(&convolution.result_shape(), convolution.dtype);
            let choose = &mut |_: &Gemm| Ok(kernel);
            let extras = Extras { bias: bias.clone(), ..Extras::default() };
            match convolution.launch(&client, views.clone(), extras, choose) {
                Ok(out) => Some((kernel, download(&out))),
                Err(Error::DoesNotApply(_)) => None,
                Err(error) => panic!("{kernel}: {error}"),
            }
        };
        kernels.iter().filter_map(launch).collect()
    }

    #[track_caller]
    fn check(&self, kernels: &[Kernel]) -> Vec<Kernel> {
        let mut ran = Vec::new();
        for pass in PASSES {
            let (operands, bias, expected) = self.data(pass);
            let results = self.results(pass, &operands, bias.as_ref(), kernels);
            assert!(!results.is_empty(), "no kernel ran");
            for (kernel, actual) in results {
                let tolerance = Tolerance::long_sum(format(self.convolution(pass).dtype));
                tolerance.assert(&actual, &expected, &format!("{kernel}, {pass:?} of {self:?}"));
                ran.push(kernel);
            }
        }
        ran
    }
}

/// One of each family that applies, as each draw of a property compiles new variants.
fn some_kernels(draw: usize) -> Vec<Kernel> {
    let all: Vec<_> = Kernel::all().filter(|kernel| !kernel.rounds_operands()).collect();
    all.chunk_by(|a, b| a.family() == b.family())
        .map(|family| family[draw % family.len()])
        .collect()
}

fn axes() -> impl Strategy<Value = Vec<Axis>> {
    let step = || prop_oneof![3 => Just(1), 2 => 1..4usize];
    let one = |longest: usize| {
        (1..longest, prop_oneof![Just(1), Just(3), 1..6usize], step(), step(), [0..3usize, 0..3])
            .prop_map(|(inputs, taps, stride, dilation, padding)| {
                axis(inputs, taps, stride, dilation, padding)
            })
    };
    prop_oneof![
        1 => prop::collection::vec(one(70), 1),
        3 => prop::collection::vec(one(13), 2),
        1 => prop::collection::vec(one(6), 3),
    ]
}

fn case(channels: impl Strategy<Value = (usize, [usize; 2])>) -> impl Strategy<Value = Case> {
    let layout = prop::option::weighted(0.4, layout());
    let dtype = prop::sample::select(vec![Dtype::Bf16, Dtype::F16, Dtype::F16, Dtype::F32]);
    let flags = [0.5, 0.2, 0.2].map(prop::bool::weighted);
    (1..4usize, channels, axes(), dtype, layout, flags).prop_map(
        |(batch, (groups, each), axes, dtype, layout, [has_bias, is_wide, is_repeatable])| Case {
            batch,
            channels: each.map(|each| each * groups),
            groups,
            axes,
            dtype,
            layout,
            has_bias,
            is_wide,
            is_repeatable,
        },
    )
}

fn channels() -> impl Strategy<Value = usize> {
    prop_oneof![1..5usize, 1..40usize, (1..11usize).prop_map(|n| n * 8)]
}

proptest! {
    #![proptest_config(cases(if on_cuda() { 30 } else { 12 }))]

    #[test]
    fn any_options_in_any_layout(case in case((Just(1), [channels(), channels()])), draw: usize) {
        case.check(&some_kernels(draw));
    }

    #[test]
    fn any_groups(
        case in case(prop_oneof![(2..5usize, [channels(), channels()]), (2..25usize, [1..5usize, 1..5])]),
        draw: usize,
    ) {
        case.check(&some_kernels(draw));
    }

    #[test]
    fn any_depthwise(case in case((channels(), Just([1, 1])))) {
        case.check(&[]);
    }
}

/// Tiles cross images, and there are more of them than cubes. The gradient of the weights splits K.
#[test]
fn every_kernel_on_layers_like_those_of_resnet() {
    let (batch, channels) = if on_cuda() { (11, [72, 136]) } else { (2, [24, 16]) };
    let all: Vec<_> = Kernel::all().collect();
    for (channels, taps, stride) in [(channels, 3, 2), ([3, 16], 7, 2)] {
        let side = if on_cuda() { 57 } else { 19 };
        let ran = Case { has_bias: true, ..Case::square(batch, channels, side, taps, stride) }
            .check(&all);
        let ones = upload(&Array::full(&[64, 64], 1.0), Dtype::F16);
        let product = Gemm::new(ones.clone(), ones).unwrap();
        let has_loader = |kernel: &&Kernel| kernel.to_string() != "mma-128x128x64";
        for kernel in all
            .iter()
            .filter(has_loader)
            .filter(|kernel| kernel.applies(&client(), &product).is_ok())
        {
            // This one cannot scatter the input's gradient.
            let passes = if kernel.to_string() == "mma-128x256x64" { 2 } else { 3 };
            assert_eq!(ran.iter().filter(|&other| other == kernel).count(), passes, "{kernel}");
        }
    }
}

/// Each is past what TMA can describe, or at its limit.
#[test]
fn long_strides_wide_dilations_and_long_filters() {
    let far = [
        vec![axis(90, 10, 9, 1, [4, 4])],
        vec![axis(300, 3, 1, 140, [140, 140])],
        vec![axis(3, 1, 1, 1, [0, 0]), axis(140, 3, 1, 127, [127, 127])],
        vec![axis(3, 1, 1, 1, [0, 0]), axis(140, 3, 8, 130, [130, 130])],
        vec![axis(2, 2, 1, 1, [1, 0]), axis(3, 1, 1, 1, [0, 0]), axis(20, 3, 1, 17, [17, 17])],
        vec![axis(70, 31, 1, 1, [15, 15])],
    ];
    for (draw, axes) in far.into_iter().enumerate() {
        let case = Case { axes, ..Case::square(2, [24, 8], 1, 1, 1) };
        case.check(&some_kernels(draw));
        Case { channels: [24; 2], groups: 24, ..case }.check(&[]);
    }
}

#[test]
fn a_repeatable_convolution_has_one_result_for_each_family_and_any_batch() {
    let case = Case { is_repeatable: true, is_wide: true, ..Case::square(9, [136, 24], 9, 3, 2) };
    let all: Vec<_> = Kernel::all().collect();
    for pass in PASSES {
        let (operands, ..) = case.data(pass);
        let results = case.results(pass, &operands, None, &all);
        for family in results.chunk_by(|a, b| a.0.family() == b.0.family()) {
            assert!(family.iter().all(|result| result.1 == family[0].1), "{}", family[0].0);
            if pass != Pass::Weights {
                let alone = [operands[0].narrow(0, 4, 1), operands[1].clone()];
                let one =
                    Case { batch: 1, ..case.clone() }.results(pass, &alone, None, &[family[0].0]);
                assert_eq!(one[0].1, family[0].1.narrow(0, 4, 1), "{}", family[0].0);
            }
        }
    }
}

#[test]
fn empty_batches_and_channels() {
    for (batch, channels) in [(0, [8, 8]), (2, [0, 8]), (2, [8, 0])] {
        let case = Case {
            has_bias: true,
            layout: Some(Layout::Dense),
            ..Case::square(batch, channels, 4, 3, 1)
        };
        case.check(&[Kernel::PLAIN]);
    }
}

#[test]
fn the_spot_check_passes_each_product_and_refuses_another() {
    let case = Case { groups: 2, has_bias: true, ..Case::square(2, [80, 96], 7, 3, 2) };
    let client = client();
    for pass in PASSES {
        let (operands, bias, _) = case.data(pass);
        let choose = &mut |gemm: &Gemm| {
            let kernel = Kernel::shortlist(&client, gemm)[0];
            let trial = gemm.with_random_operands(&client, 1);
            let out = kernel.launch(&client, &trial)?;
            assert_eq!(trial.spot_check(&client, &out), Ok(()));
            assert!(gemm.with_random_operands(&client, 2).spot_check(&client, &out).is_err());
            Ok(kernel)
        };
        let views = operands.each_ref().map(|operand| case.upload(operand));
        let bias = bias.map(|bias| upload(&bias, case.dtype));
        case.convolution(pass)
            .launch(&client, views, Extras { bias, ..Extras::default() }, choose)
            .unwrap();
    }
}

#[test]
fn contradictions_are_refused_with_the_reason() {
    let plain = axis(8, 3, 1, 1, [1, 1]);
    let refusal = |batch, groups, axis| {
        Geometry::new(batch, [6, 4], groups, &[axis]).unwrap_err().to_string()
    };
    assert!(refusal(1, 3, plain).contains("3 groups do not divide 6 and 4 channels"));
    assert!(refusal(1, 1, Axis { stride: 0, ..plain }).contains("at least 1"));
    assert!(refusal(1 << 28, 1, plain).contains("limited to 2^30"));
    assert!(refusal(1, 1, Axis { padding: usize::MAX, ..plain }).contains("limited to 2^30"));
}

#[test]
fn an_epilogue_adds_a_shortcut_to_the_output_and_to_the_gradient_of_the_input() {
    let (client, side) = (client(), if on_cuda() { 61 } else { 5 });
    let layers = [([3, 20], 3, 2), ([24, 40], 3, 1), ([16, 72], 1, 1), ([16, 8], 1, 2)];
    let (mut turn, mut ran) = (0, 0);
    for (channels, taps, stride) in layers {
        let case = Case { has_bias: true, ..Case::square(3, channels, side, taps, stride) };
        for pass in PASSES.into_iter().filter(|&pass| case.convolution(pass).takes_epilogue()) {
            let (convolution, (operands, bias, sums)) = (case.convolution(pass), case.data(pass));
            let moved = |x: Array| x.swap_dims(1, 2).swap_dims(2, 3);
            let shortcut = Array::normal(&moved(sums).shape, 4, format(case.dtype));
            let others = [upload_as(&shortcut, case.dtype, Layout::Pitched)];
            let add =
                |x: Vec<Expr<usize>>| vec![(x[0].clone().binary(Binary::Add, &x[1]), case.dtype)];
            // Each kernel takes one of the six passes on a card, where there are many to compile.
            let step = if on_cuda() { 6 } else { 1 };
            let kernels = Vec::from_iter(Kernel::all().skip(turn % step).step_by(step));
            turn += 1;
            for (kernel, plain) in case.results(pass, &operands, bias.as_ref(), &kernels) {
                let result = (&shortcut.shape[..], case.dtype);
                let (epilogue, outputs) = Epilogue::of_views(&client, result, &others, false, add);
                let bias = bias.as_ref().map(|bias| upload(bias, case.dtype));
                let extras = Extras { bias, epilogue: Some(epilogue), tally: None };
                let views = operands.each_ref().map(|operand| case.upload(operand));
                if convolution.launch(&client, views, extras, &mut |_| Ok(kernel)).is_ok() {
                    let what = format!("{kernel}: {pass:?} of {channels:?}");
                    assert_rounded(&outputs[0], &(&moved(plain) + &shortcut), &what);
                    ran += 1;
                }
            }
        }
    }
    assert!(ran >= 6 * 2, "only {ran} launches ran");
}
