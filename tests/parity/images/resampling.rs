use burn::tensor::module::*;
use burn::tensor::ops::{
    AvgPoolOptions, GridSampleOptions, GridSamplePaddingMode as Padding, InterpolateMode as Mode,
    InterpolateOptions, MaxPoolOptions,
};

use super::*;

in_both_modes! {
    pools: any_pool_has_its_f64_results any_pool_has_them_under_mixed,
    resizes: any_interpolation_has_its_f64_results any_interpolation_has_them_under_mixed,
    samples: any_grid_sample_has_its_f64_results any_grid_sample_has_them_under_mixed,
}

fn images(draw: &mut Draw, sides: &[usize]) -> Array {
    let channels = draw.among(&[1, 3, 8, 16]);
    draw.values(&[&[2, channels], sides].concat())
}

fn pools() {
    for mut draw in Draw::each(2) {
        let (kernel_size, stride) = (draw.sizes::<2>(2..5), draw.sizes(1..4));
        let [before, after] = [(); 2].map(|()| draw.sizes::<2>(0..2));
        let is_even = draw.flag();
        let padding = [0, 1].map(|axis| (before[axis], if is_even { before } else { after }[axis]));
        let (ceil_mode, dilation, sides) = (draw.flag(), draw.sizes(1..3), draw.sizes::<3>(8..14));
        let max = MaxPoolOptions { kernel_size, stride, padding, dilation, ceil_mode };
        // Burn divides a second time for an uneven padding that does not count.
        let count_include_pad = draw.flag() || !is_even;
        let average = AvgPoolOptions { kernel_size, stride, padding, count_include_pad, ceil_mode };
        let sizes = draw.sizes::<3>(1..17);
        let mut check = |what: String, function: Function<4>| {
            Case::new(what, vec![images(&mut draw, &sides[..2])], function).check(draw.flag());
        };
        check(format!("{max:?}"), &|x| max_pool2d(x.get(0), max.clone()));
        check(format!("{average:?}"), &|x| avg_pool2d(x.get(0), average.clone()));
        check(format!("to {sizes:?}"), &|x| adaptive_avg_pool2d(x.get(0), [sizes[0], sizes[1]]));
        check("to one pixel".into(), &|x| adaptive_avg_pool2d(x.get(0), [1, 1]));

        let in_line = |x: &Leaves| match is_even {
            true => max_pool1d(x.get(0), MaxPoolOptions::new([kernel_size[0]])),
            false => avg_pool1d(x.get(0), AvgPoolOptions::new([kernel_size[0]])),
        };
        Case::new("a line".into(), vec![images(&mut draw, &[31])], &in_line).check(draw.flag());
        let volume = |x: &Leaves| adaptive_avg_pool3d(x.get(0), sizes.map(|size| size / 3 + 1));
        Case::new("a volume".into(), vec![images(&mut draw, &sides)], &volume).check(draw.flag());
    }
    assert!(report().ran("max_pool_backward") > 0 && report().ran("avg_pool_backward") > 0);
}

#[test]
fn a_maximum_names_its_first_pixel_or_its_last_nan() {
    let row = [1.0, 3.0, 3.0, 2.0, f64::NEG_INFINITY, f64::NEG_INFINITY, 5.0, f64::NAN];
    let x = leaf::<4>(&Array::new(&[1, 1, 2, 8], [row.map(|x| x - 1.0), row].concat()), half());
    let options = MaxPoolOptions::new([2, 2]);
    let (y, indices) = max_pool2d_with_indices(x.clone(), options);
    let expected = Array::new(&[1, 1, 1, 4], [3.0, 3.0, f64::NEG_INFINITY, f64::NAN]);
    assert_rounded(&download(y.clone()), &expected, half(), "the maxima");
    assert_eq!(indices.clone().into_data().iter::<i64>().collect::<Vec<_>>(), [9, 10, 4, 15]);

    let chosen = Array::from_fn(&[1, 1, 2, 8], |at| {
        f64::from([9, 10, 4, 15].contains(&(at[2] * 8 + at[3])))
    });
    let ones = y.ones_like();
    assert_eq!(gradient_of(&x, &backward_with(y, ones.clone())), chosen);
    let [kernel, none, plain] = [[2; 2], [0; 2], [1; 2]];
    let by_hand = max_pool2d_with_indices_backward(
        x.clone(),
        kernel,
        kernel,
        none,
        plain,
        false,
        ones.clone(),
        indices,
    );
    assert_eq!(download(by_hand), chosen);
    let spread = avg_pool2d_backward(x, ones, kernel, kernel, none, true, false);
    assert_eq!(download(spread), Array::full(&[1, 1, 2, 8], 0.25));
}

/// The share of each input in each output along one axis. The CPU finds it from the unit vectors.
fn shares(from: usize, to: usize, mode: &Mode, aligns_corners: bool, device: &Device) -> Tensor<4> {
    let table = |share: &dyn Fn(usize, usize) -> bool| {
        upload(
            &Array::from_fn(&[1, 1, from, to], |at| share(at[2], at[3]).into()),
            DType::F64,
            device,
        )
    };
    match mode {
        Mode::Nearest => table(&|input, output| output * from / to == input),
        Mode::NearestExact => table(&|input, output| (2 * output + 1) * from / (2 * to) == input),
        _ => {
            let units = Tensor::<2>::eye(from, device).cast(DType::F64).reshape([1, from, from, 1]);
            let options = InterpolateOptions::new(mode.clone()).with_align_corners(aligns_corners);
            interpolate(units, options.with_output_size([to, 1])).reshape([1, 1, from, to])
        }
    }
}

fn resizes() {
    for mut draw in Draw::each(2) {
        for mode in
            [Mode::Nearest, Mode::NearestExact, Mode::Bilinear, Mode::Bicubic, Mode::Lanczos3]
        {
            let (from, to, aligns) = (draw.sizes::<2>(1..12), draw.sizes::<2>(1..25), draw.flag());
            let options = InterpolateOptions::new(mode.clone())
                .with_align_corners(aligns)
                .with_output_size(to);
            let function = &|x: &Leaves| interpolate(x.get(0), options.clone());
            let reference = &|x: &Leaves| {
                let (x, device) = (x.get::<4>(0), Device::flex().autodiff());
                let [rows, columns] =
                    [0, 1].map(|axis| shares(from[axis], to[axis], &mode, aligns, &device));
                rows.transpose().matmul(x).matmul(columns)
            };
            let case = Case::new(
                format!("{from:?}, {options:?}"),
                vec![images(&mut draw, &from)],
                function,
            );
            Case { reference: Some(reference), ..case }.check(draw.flag());
        }
    }
}

/// The product of the two lengths does not fit 32 bits.
#[test]
fn a_long_signal_is_resized_exactly() {
    let (from, to) = (50_000, 100_001);
    let x = leaf::<4>(&Array::from_fn(&[1, 1, 1, from], |at| (at[3] % 199) as f64), half());
    let y = interpolate(x, InterpolateOptions::new(Mode::Nearest).with_output_size([1, to]));
    assert_eq!(download(y), Array::from_fn(&[1, 1, 1, to], |at| (at[3] * from / to % 199) as f64));
}

fn samples() {
    for mut draw in Draw::each(1) {
        for padding in [Padding::Zeros, Padding::Border, Padding::Reflection] {
            let mode = if padding == draw.among(&[Padding::Zeros, Padding::Border]) {
                Mode::Nearest
            } else {
                Mode::Bilinear
            };
            let is_nearest = matches!(mode, Mode::Nearest);
            let options = GridSampleOptions::new(mode)
                .with_padding_mode(padding)
                .with_align_corners(draw.flag());
            let sides = draw.sizes::<2>(2..9);
            // No sample lies on a pixel, where the gradient of its coordinates jumps.
            let grid = draw
                .values(&[2, 5, 4, 2])
                .map(|x| ((x * 32.0).floor() + 0.75) / 32.0)
                .rounded(Format::Bf16);
            let function = &|x: &Leaves| x.get::<4>(0).grid_sample_2d(x.get(1), options.clone());
            // The CPU has no gradient of a nearest sample, so it is asked which pixel that takes.
            let by_selection = &|x: &Leaves| {
                let (images, grid) = (x.get::<4>(0), x.get::<4>(1).inner());
                let [batch, channels, height, width] = images.dims();
                let units = Tensor::<2>::eye(height * width, &grid.device()).cast(DType::F64);
                let units = units.reshape([1, height * width, height, width]).repeat_dim(0, batch);
                let chosen = Tensor::from_inner(
                    units.grid_sample_2d(grid, options.clone()).flatten::<3>(2, 3),
                );
                images.flatten::<3>(2, 3).matmul(chosen).reshape([batch, channels, 5, 4])
            };
            let case =
                Case::new(format!("{options:?}"), vec![images(&mut draw, &sides), grid], function);
            Case { reference: is_nearest.then_some(by_selection), ..case }.check(draw.flag());
        }
    }
}
