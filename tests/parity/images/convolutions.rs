use burn::tensor::module::*;
use burn::tensor::ops::{ConvOptions, ConvTransposeOptions, UnfoldOptions};

use super::*;

in_both_modes! {
    convolutions: any_convolution_has_its_f64_results any_convolution_has_them_under_mixed,
    others: other_users_of_convolutions_run_on_ours they_do_under_mixed_too,
    epilogues: convolutions_compute_activations_and_shortcuts they_compute_them_under_mixed,
}

type Plain<const D: usize, const N: usize> =
    fn(Tensor<D>, Tensor<D>, Option<Tensor<1>>, ConvOptions<N>) -> Tensor<D>;
type Transposed<const D: usize, const N: usize> =
    fn(Tensor<D>, Tensor<D>, Option<Tensor<1>>, ConvTransposeOptions<N>) -> Tensor<D>;

fn convolutions() {
    for (index, mut draw) in Draw::each(8).enumerate() {
        let is_transposed = index % 2 == 1;
        match index / 2 % 4 {
            0 => one::<3, 1>(&mut draw, conv1d, conv_transpose1d, is_transposed),
            1 => one::<5, 3>(&mut draw, conv3d, conv_transpose3d, is_transposed),
            _ => one::<4, 2>(&mut draw, conv2d, conv_transpose2d, is_transposed),
        }
    }
    assert!(report().ran("conv_backward") > 0 && report().ran("conv_transpose_backward") > 0);
}

fn one<const D: usize, const N: usize>(
    draw: &mut Draw,
    plain: Plain<D, N>,
    transposed: Transposed<D, N>,
    is_transposed: bool,
) {
    let [groups, from, to] = draw.among(&[
        [1, 3, 8],
        [1, 24, 5],
        [1, 16, 72],
        [2, 8, 3],
        [16, 1, 1],
        [3, 1, 2],
        [5, 1, 1],
    ]);
    let (kernel, dilation) = (draw.sizes::<N>(1..5 - N / 3), draw.sizes::<N>(1..3));
    let (stride, before) = (draw.sizes::<N>(1..4 - N / 3), draw.sizes::<N>(0..3));
    // Burn pads only one and two axes unevenly.
    let after = if N < 3 && !is_transposed { draw.sizes::<N>(0..3) } else { before };
    let spare = draw.sizes::<N>(if is_transposed { 5..8 } else { 0..12 / N });
    let sides = (0..N).map(|axis| spare[axis] + (kernel[axis] - 1) * dilation[axis] + 1);
    let weights = if is_transposed { [groups * from, to] } else { [groups * to, from] };
    let mut inputs = vec![
        draw.values(&Vec::from_iter([2, groups * from].into_iter().chain(sides))),
        draw.values(&[&weights[..], &kernel].concat()),
    ];
    inputs.extend(draw.flag().then(|| draw.values(&[groups * to])));

    let padding = std::array::from_fn(|axis| (before[axis], after[axis]));
    let options = ConvOptions::new_with_padding(stride, padding, dilation, groups);
    let extra = stride.map(|stride| draw.sizes::<1>(0..stride)[0]);
    let other = ConvTransposeOptions::new(stride, before, extra, dilation, groups);
    let function = &|x: &Leaves| match is_transposed {
        true => transposed(x.get(0), x.get(1), x.optional(2), other.clone()),
        false => plain(x.get(0), x.get(1), x.optional(2), options.clone()),
    };
    let shapes = Vec::from_iter(inputs.iter().map(|input| &input.shape));
    let what = format!("{shapes:?}, {options:?}, transposed: {is_transposed} with {extra:?}");
    Case { is_product: true, ..Case::new(what, inputs, function) }.check(draw.flag());
}

fn others() {
    for mut draw in Draw::each(1) {
        let (kernel, image) = (draw.sizes(1..4), draw.sizes(6..10));
        let options = UnfoldOptions::new(draw.sizes(1..3), draw.sizes(1..3), draw.sizes(1..3));
        let x = draw.values(&[&[2, 3], &image[..]].concat());
        let unfold = &|x: &Leaves| unfold4d(x.get(0), kernel, options.clone());
        Case::new(format!("unfold, {options:?}"), vec![x.clone()], unfold).check(draw.flag());

        let columns = unfold4d(upload(&x, DType::F32, &Device::flex()), kernel, options.clone());
        let fold = &|x: &Leaves| fold4d(x.get(0), image, kernel, options.clone());
        Case::new(format!("fold, {options:?}"), vec![draw.values(&columns.dims())], fold)
            .check(false);

        let shapes = [[2, 8, 7, 7], [4, 8, 3, 3], [2, 4, 3, 3]];
        let arrays = shapes.map(|shape| draw.values(&shape));
        let devices = [
            (Device::flex(), DType::F64),
            (device().inner(), device().settings().float_dtype.into()),
        ];
        let [expected, actual] = devices.map(|(device, dtype)| {
            let [x, weights, dy] =
                arrays.each_ref().map(|array| upload::<4>(array, dtype, &device));
            download(conv2d_weight_backward(
                x,
                weights,
                dy,
                ConvOptions::new([2; 2], [0; 2], [1; 2], 1),
            ))
        });
        assert_summed(&actual, &expected, DType::BF16, "the weights' gradient");
    }
}

#[test]
fn f32_tensors_are_not_rounded_unless_mixed_asks() {
    isolated(|| {
        let mut draw = Draw::each(1).next().unwrap();
        let inputs = [[2, 9, 6, 6], [5, 9, 3, 3]]
            .map(|shape| draw.values(&shape).map(|x| x / 3.0).rounded(Format::F32));
        let options = ConvOptions::new([2, 1], [1; 2], [1; 2], 1);
        let convolve = |x: &Leaves| conv2d(x.get(0), x.get(1), None, options.clone());
        let expected = passes(&convolve, &inputs, (&Device::flex().autodiff(), DType::F64), false);
        let in_scope = |x: &Leaves| bf16_burn::full_precision(|| convolve(x));
        let cases: [(_, Function<4>); 2] = [
            (Options::default().autocast(true), &convolve),
            (Options::default().mixed(true), &in_scope),
        ];
        for (options, function) in cases {
            let device = options.strict(true).install(gpu()).unwrap().autodiff();
            for (actual, expected) in
                passes(function, &inputs, (&device, DType::F32), true).iter().zip(&expected)
            {
                assert_summed(actual, expected, DType::F32, "a convolution");
            }
        }
        assert_eq!(report().gemm_kernels.into_keys().collect::<Vec<_>>(), ["f32"]);
    });
}

fn epilogues() {
    use burn::tensor::activation::relu;

    let mut draw = Draw::each(1).next().unwrap();
    let shapes = [[2, 12, 7, 6], [20, 12, 3, 3], [12, 20, 1, 1], [8, 12, 3, 3]];
    // Small whole numbers make every sum exact, so no rounding can turn a ReLU off.
    let inputs = shapes.map(|shape| draw.values(&shape).map(|x| (x / 3.0).round()));
    let convolve = |x, weights: Tensor<4>| {
        let padding = weights.dims()[2] / 2;
        conv2d(x, weights, None, ConvOptions::new([1; 2], [padding; 2], [1; 2], 1))
    };
    let function = &|x: &Leaves| {
        let hidden = relu(convolve(x.get(0), x.get(1)));
        convolve(relu(convolve(hidden, x.get(2)) + x.get(0).detach()), x.get(3))
    };
    let [expected, actual] = [Device::flex().autodiff(), device()].map(|device| {
        passes(function, &inputs, (&device, device.settings().float_dtype.into()), true)
    });
    assert_eq!(actual[0].values, expected[0].values);
    for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
        let error = relative_l2(actual, expected);
        assert!(error < 0.01, "result {index} is off by {error}");
    }
    assert!(report().ran("epilogue") >= 3 || !cfg!(feature = "fusion"), "{}", report());
}
