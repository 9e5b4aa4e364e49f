use burn::module::Param;
use burn::nn::{BatchNormConfig, GroupNormConfig, InstanceNormConfig};
use burn::tensor::activation::{relu, silu};
use burn::tensor::module::{batch_norm, batch_norm_train};

use super::*;

in_both_modes! {
    norms: any_channel_norm_has_its_f64_results any_channel_norm_has_them_under_mixed,
    averages: running_averages_are_f32_and_serve_for_inference they_do_under_mixed_too,
}

fn parameter(tensor: Tensor<1>) -> Param<Tensor<1>> {
    Param::initialized(burn::module::ParamId::new(), tensor)
}

fn norms() {
    for mut draw in Draw::each(1) {
        let [length, side] = [draw.among(&[5, 64, 1500]), draw.among(&[3, 8, 20])];
        each_norm::<2>(&mut draw, &[]);
        each_norm::<3>(&mut draw, &[length]);
        each_norm::<4>(&mut draw, &[side, side + 1]);
    }
    assert!(report().ran("batch_norm_backward") > 0 && report().ran("group_norm_backward") > 0);
}

fn each_norm<const D: usize>(draw: &mut Draw, sides: &[usize]) {
    let (batch, [groups, each]) =
        (draw.among(&[4, 7]), draw.among(&[[2, 8], [3, 5], [8, 4], [1, 24]]));
    let (channels, mean) = (groups * each, draw.among(&[0.0, 10.0]));
    let x =
        draw.values(&[&[batch, channels], sides].concat()).map(|x| x + mean).rounded(Format::Bf16);
    let inputs = vec![x, draw.values(&[channels]), draw.values(&[channels])];
    let what = |norm: &str| format!("{norm} of {:?} around {mean}", inputs[0].shape);

    let over_batch = |x: &Leaves| batch_norm_train::<D>(x.get(0), x.get(1), x.get(2), 1e-5).output;
    Case::new(what("batch norm"), inputs.clone(), &over_batch).check(draw.flag());

    let over_groups = |x: &Leaves| {
        let mut norm = GroupNormConfig::new(groups, channels).init(&x.get::<1>(1).device());
        (norm.gamma, norm.beta) = (Some(parameter(x.get(1))), Some(parameter(x.get(2))));
        norm.forward(x.get::<D>(0))
    };
    Case::new(what(&format!("{groups} groups")), inputs.clone(), &over_groups).check(draw.flag());

    if D > 2 {
        let config = InstanceNormConfig::new(channels).with_affine(false);
        let alone = |x: &Leaves| config.init(&Device::flex()).forward(x.get::<D>(0));
        Case::new(what("instance norm"), inputs[..1].into(), &alone).check(draw.flag());
    }
}

/// Under `mixed` nothing between the two is rounded, so the whole block has its f64 results.
#[test]
fn a_norm_joins_the_activation_and_the_residual_that_follow() {
    under_mixed(|_| {
        let mut draw = Draw::each(1).next().unwrap();
        let shapes: [&[usize]; 4] = [&[3, 16, 6, 8], &[16], &[16], &[3, 16, 6, 8]];
        let inputs = shapes.map(|shape| draw.values(shape)).to_vec();
        let norm = |x: &Leaves| batch_norm_train::<4>(x.get(0), x.get(1), x.get(2), 1e-5).output;
        let blocks: [Function<4>; 3] =
            [&|x| relu(norm(x) + x.get(3)), &|x| silu(norm(x)) * x.get(3), &|x| {
                relu(norm(x)) + x.get(3)
            }];
        for (index, block) in blocks.into_iter().enumerate() {
            Case::new(format!("block {index}"), inputs.clone(), block).check(true);
        }
    });
}

fn averages() {
    let (dtype, mut draw) = (device().settings().float_dtype.into(), Draw::each(1).next().unwrap());
    let mut x = draw.values(&[6, 8, 5, 5]).map(|x| 3.0 * x + 10.0).rounded(Format::Bf16);
    // A first element far from the rest must not spoil the variance.
    x.values[0] = 4096.0;
    let [expected, actual] =
        [(Device::flex().autodiff(), DType::F32), (device(), dtype)].map(|(device, dtype)| {
            let norm = BatchNormConfig::new(8).with_momentum(0.25).init(&device);
            (0..3).for_each(|_| drop(norm.forward(upload::<4>(&x, dtype, &device))));
            let averages = [&norm.running_mean, &norm.running_var].map(|state| state.value_sync());
            assert_eq!(averages.each_ref().map(Tensor::dtype), [DType::F32; 2]);
            let inferred = norm.valid().forward(upload::<4>(&x, dtype, &device.inner()));
            (averages.map(download), download(inferred))
        });
    for (actual, expected) in actual.0.iter().zip(&expected.0) {
        let ratios = actual.zip(expected, |actual, expected| actual / expected);
        assert!(ratios.values.iter().all(|ratio| (ratio - 1.0).abs() < 1e-5), "{ratios:?}");
    }
    assert_summed(&actual.1, &expected.1, dtype, "inference");

    // A frozen layer still passes gradients on.
    let vectors = [(); 4].map(|()| draw.values(&[8]).map(|x| (x.abs() * 8.0).ceil() / 8.0));
    let frozen =
        |x: &Leaves| batch_norm::<4>(x.get(0), x.get(1), x.get(2), x.get(3), x.get(4), 1e-5);
    let inputs = [draw.values(&x.shape)].into_iter().chain(vectors).collect();
    Case::new("given statistics".into(), inputs, &frozen).check(true);
}
