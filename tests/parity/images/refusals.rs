use burn::tensor::module::*;
use burn::tensor::ops::{
    ConvOptions, ConvTransposeOptions, DeformConvOptions, GridSampleOptions, InterpolateMode,
    InterpolateOptions, MaxPoolOptions, UnfoldOptions,
};

use super::*;

fn ones<const D: usize>(shape: [usize; D]) -> Tensor<D> {
    full(shape, 1.0, half())
}

#[test]
fn a_bad_shape_fails_at_the_call_with_the_way_out() {
    let plain = |groups| ConvOptions::new([1; 2], [0; 2], [1; 2], groups);
    let x = || ones([1, 4, 3, 3]);
    let cases: [(&dyn Fn() -> Tensor<4>, &str); 9] = [
        (
            &|| conv2d(x(), ones([2, 4, 5, 1]), None, plain(1)),
            "conv: a kernel that spans 5 does not fit 3",
        ),
        (
            &|| conv2d(x(), ones([3, 2, 1, 1]), None, plain(2)),
            "2 groups do not divide 4 and 3 channels",
        ),
        (
            &|| conv2d(x(), ones([2, 4, 1, 1]), Some(ones([3])), plain(1)),
            "the bias must have shape [2]",
        ),
        (&|| conv2d(x(), ones([2, 4, 0, 1]), None, plain(1)), "must each be at least 1"),
        (
            &|| {
                conv_transpose2d(
                    x(),
                    ones([4, 2, 1, 1]),
                    None,
                    ConvTransposeOptions::new([1; 2], [2; 2], [0; 2], [1; 2], 1),
                )
            },
            "a padding of 2 leaves no output",
        ),
        (
            &|| max_pool2d(x(), MaxPoolOptions::new([4, 4])),
            "max_pool: a window that spans 4 does not fit 3",
        ),
        (
            &|| {
                interpolate(
                    x(),
                    InterpolateOptions::new(InterpolateMode::Bilinear)
                        .with_output_size([1 << 20; 2]),
                )
            },
            "limited to 2^30",
        ),
        (
            &|| x().grid_sample_2d(ones([2, 1, 1, 2]), GridSampleOptions::default()),
            "a grid [N, rows, columns, 2]",
        ),
        (
            &|| fold4d(ones([1, 4, 5]), [3, 3], [2, 2], UnfoldOptions::new([1; 2], [0; 2], [1; 2])),
            "channels * 4, 4]",
        ),
    ];
    for (call, expected) in cases {
        let message = panic_of(call);
        assert!(message.contains(expected), "{message}");
    }
    assert_eq!(download(conv2d(x(), ones([1, 4, 3, 3]), None, plain(1))).values, [36.0]);
}

#[test]
fn an_empty_batch_passes_through_a_block() {
    let (x, weights) = (ones([0, 8, 4, 4]), ones([8, 8, 3, 3]));
    let y = conv2d(x, weights.clone(), None, ConvOptions::new([1; 2], [1; 2], [1; 2], 1));
    let y = max_pool2d(burn::tensor::activation::relu(y), MaxPoolOptions::new([2, 2]));
    assert_eq!(y.dims(), [0, 8, 2, 2]);
    assert_eq!(gradient_of(&weights, &y.sum().backward()), Array::full(&[8, 8, 3, 3], 0.0));
}

#[test]
fn a_grid_may_have_no_samples() {
    for (batch, rows) in [(0, 2), (1, 0)] {
        let x = ones([batch, 2, 3, 3]);
        let y = x.clone().grid_sample_2d(ones([batch, rows, 2, 2]), GridSampleOptions::default());
        assert_eq!(y.dims(), [batch, 2, rows, 2]);
        assert_eq!(gradient_of(&x, &y.sum().backward()), Array::full(&[batch, 2, 3, 3], 0.0));
    }
}

#[test]
fn an_infinite_input_reaches_only_the_taps_that_meet_it() {
    for channels in [1, 8] {
        let row = [1.0, 1.0, 1.0, 1.0, f64::INFINITY];
        let x = leaf::<3>(&Array::from_fn(&[1, channels, 5], |at| row[at[2]]), half());
        let weights = ones([channels, 1, 3]);
        let y = conv1d(x, weights.clone(), None, ConvOptions::new([1], [0], [1], channels));
        let expected = Array::from_fn(&[channels, 1, 3], |at| 3.0 * row[at[2] + 2]);
        assert_eq!(gradient_of(&weights, &y.sum().backward()), expected);
    }
}

#[test]
#[ignore = "needs a CUDA card, as Burn tunes its product for minutes on lavapipe"]
fn a_deformable_convolution_is_counted_and_sums_in_f32() {
    isolated(|| {
        let device = install(Options::default()).inner();
        let filled =
            |shape: [usize; 4], value| upload::<4>(&Array::full(&shape, value), half(), &device);
        let options = DeformConvOptions::new([1; 2], [0; 2], [1; 2], 1, 1);
        let offsets = filled([1, 2, 1, 600], 0.0);
        // In bf16 the coordinates past 256 would be off by a pixel.
        let ramp = Array::from_fn(&[1, 1, 1, 600], |at| (at[3] % 7) as f64);
        let y = deform_conv2d(
            upload(&ramp, half(), &device),
            offsets,
            filled([1; 4], 1.0),
            None,
            None,
            options,
        );
        assert_eq!((y.dtype(), download(y)), (half(), ramp));
        assert_eq!(report().ops["deform_conv"].fallbacks.values().sum::<u64>(), 1);
    });
}

#[test]
fn strict_mode_refuses_a_deformable_convolution() {
    let options = DeformConvOptions::new([1; 2], [0; 2], [1; 2], 1, 1);
    let message = panic_of(|| {
        deform_conv2d(ones([1; 4]), ones([1, 2, 1, 1]), ones([1; 4]), None, None, options)
    });
    assert!(message.contains("deform_conv would fall back"), "{message}");
}
