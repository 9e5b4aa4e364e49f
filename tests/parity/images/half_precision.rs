//! Inputs that stock Burn gets wrong with half tensors, as it sums or finds its pixels in their type.

use burn::nn::conv::Conv2dConfig;
use burn::nn::pool::AvgPool2dConfig;
use burn::nn::{GroupNormConfig, InstanceNormConfig};
use burn::tensor::module::interpolate;
use burn::tensor::ops::{GridSampleOptions, InterpolateMode, InterpolateOptions};

use super::*;

in_both_modes!(known_values: half_tensors_have_the_right_values mixed_has_them_too);

fn known_values() {
    let (dtype, mut draw) =
        (DType::from(device().settings().float_dtype), Draw::each(1).next().unwrap());
    let filters = Conv2dConfig::new([32, 32], [3, 3]).with_groups(32).init(&device());
    let gradients = filters
        .forward(Tensor::ones([64, 32, 30, 30], &device()))
        .cast(DType::F32)
        .sum()
        .backward();
    assert_eq!(
        gradient_of(&filters.weight.val(), &gradients),
        Array::full(&[32, 1, 3, 3], 50_176.0)
    );

    let mean = AvgPool2dConfig::new([32, 32]).init().forward(full([1, 1, 32, 32], 1.0, dtype));
    assert_eq!(download(mean).values, [1.0]);

    let doubled = |mode: InterpolateMode, side: usize| {
        let options = InterpolateOptions::new(mode).with_output_size([2 * side; 2]);
        move |x: &Leaves| interpolate(x.get(0), options.clone())
    };
    let nearest = doubled(InterpolateMode::Nearest, 300);
    Case::new("nearest".into(), vec![draw.values(&[1, 1, 300, 300])], &nearest).check(false);
    let bilinear = doubled(InterpolateMode::Bilinear, 8);
    Case::new("bilinear".into(), vec![draw.values(&[1, 4, 8, 8])], &bilinear).check(false);

    let grid = draw
        .values(&[1, 64, 64, 2])
        .map(|x| 0.9 * x.tanh())
        .rounded(Format::Bf16)
        .rounded(Format::F16);
    let sample = |x: &Leaves| {
        let images = x.get::<4>(0);
        let grid = upload(&grid, images.dtype(), &images.device());
        images.grid_sample_2d(grid, GridSampleOptions::default())
    };
    Case::new("grid sample".into(), vec![draw.values(&[1, 1, 256, 256])], &sample).check(false);

    let x = vec![draw.values(&[2, 32, 32, 8]).map(|x| x + 10.0).rounded(Format::Bf16)];
    let groups = GroupNormConfig::new(8, 32).with_affine(false).init(&device());
    Case::new("group norm".into(), x.clone(), &|x| groups.forward(x.get::<4>(0))).check(false);
    let instances = InstanceNormConfig::new(32).with_affine(false).init(&device());
    Case::new("instance norm".into(), x, &|x| instances.forward(x.get::<4>(0))).check(true);
}
