//! Whole convolutional models, at a small size.

use burn::nn::conv::Conv2dConfig;
use burn::nn::{GroupNormConfig, PaddingConfig2d};
use burn::tensor::activation::silu;
use burn::tensor::module::conv2d;
use burn::tensor::ops::ConvOptions;
use cubecl_runtime::memory_management::MemoryScope;

use super::*;
use crate::whole_models::check_gradients;
use crate::workloads::{Size, named};

#[test]
fn convolutional_models_have_their_f32_gradients_with_no_stock_op_and_no_layout_copy() {
    under_mixed(|device| {
        for name in ["resnet50", "mobilenet", "unet"] {
            check_gradients(named(name), &device.clone().inner()).unwrap();
        }
        let report = report();
        assert!(report.stock.is_empty(), "{report}");
        assert!(report.repacks == 0 || !cfg!(feature = "fusion"), "{report}");
    });
}

/// A rounding to bf16 flips so many ReLUs that it would hide a small fault in how the blocks fuse.
#[test]
fn with_unrounded_products_they_have_them_closely() {
    under_mixed(|device| {
        for name in ["resnet50", "mobilenet", "unet"] {
            let errors = bf16_burn::full_precision(|| {
                (named(name).job)(Size::Small).errors(&device.clone().inner())
            });
            assert!(errors.iter().all(|&error| error < 2e-3), "{name}: {errors:?}");
        }
    });
}

#[test]
fn they_train_with_half_tensors_too() {
    isolated(|| {
        for name in ["resnet18", "mnist_cnn"] {
            check_gradients(named(name), &device().inner()).unwrap();
        }
        assert!(report().stock.is_empty(), "{}", report());
    });
}

#[test]
fn a_weights_gradient_has_a_place_in_the_persistent_pool_which_each_step_reuses() {
    isolated(|| {
        let conv = Conv2dConfig::new([16, 24], [3, 3]).init(&device());
        let reserved = || {
            device().sync().unwrap();
            let report = client(&device()).memory_report(MemoryScope::CurrentStream);
            report.streams[0].pools.persistent.usage.bytes_reserved
        };
        let step = |batch| {
            let gradients = conv.forward(full([batch, 16, 8, 8], 1.0, half())).sum().backward();
            let gradient = download(conv.weight.grad(&gradients).unwrap());
            assert_eq!(gradient, Array::full(&[24, 16, 3, 3], 36.0 * batch as f64));
        };
        download(conv.forward(full([1, 16, 8, 8], 1.0, half())));
        let before = reserved();
        step(1);
        let first = reserved();
        (1..4).for_each(step);
        // Weights that are computed change their shape here, so they get no such place.
        for taps in 1..4 {
            let weights = full([8, 16, taps, taps], 1.0, half());
            let options = ConvOptions::new([1; 2], [0; 2], [1; 2], 1);
            let y = conv2d(full([1, 16, 8, 8], 1.0, half()), weights.clone() * 2.0, None, options);
            gradient_of(&weights, &y.sum().backward());
        }
        assert!(first > before && reserved() == first, "{before}, {first}, {}", reserved());
    });
}

#[test]
#[cfg(feature = "fusion")]
fn a_shortcut_keeps_no_copy_of_what_a_norm_keeps() {
    under_mixed(|device| {
        let shape = [4, 32, 32, 32];
        let conv = |from, to| Conv2dConfig::new([from, to], [1, 1]).init(device);
        let (first, shortcut) = ([conv(32, 32), conv(32, 32)], conv(64, 8));
        let norm = GroupNormConfig::new(8, 64).init(device);
        let x = upload::<4>(&normal(&shape, 1, DType::F32), DType::F32, device);
        let joined = Tensor::cat(first.iter().map(|conv| conv.forward(x.clone())).collect(), 1);
        // A read stores only what it needs, where a `sync` would store all that waits.
        let in_use = |loss: &Tensor<1>| {
            download(loss.clone());
            client(device).memory_report(MemoryScope::CurrentStream).usage().bytes_in_use
        };
        let normalized = norm.forward(joined.clone()).sum();
        let before = in_use(&normalized);
        let loss = shortcut.forward(joined).sum();
        let (grown, copy) =
            (in_use(&loss).saturating_sub(before), 4 * shape.iter().product::<usize>());
        assert!(2 * grown < copy as u64, "{grown} bytes more, where a copy has {copy}");
    });
}

/// The first half of a U-Net's block on the way up, at a size where the engine weighs memory.
fn joined_block(x: Tensor<4>, skip: Tensor<4>, weights: [Tensor<4>; 3]) -> Tensor<4> {
    let [before, main, shortcut] = weights;
    let conv = |x, weights| conv2d(x, weights, None, ConvOptions::new([1; 2], [0; 2], [1; 2], 1));
    let norm = GroupNormConfig::new(8, 64).with_affine(false).init(&x.device());
    let joined = Tensor::cat(vec![conv(x, before), skip], 1);
    conv(silu(norm.forward(joined.clone())), main) + conv(joined, shortcut)
}

const JOINED: [[usize; 4]; 5] =
    [[4, 8, 32, 32], [4, 24, 32, 32], [40, 8, 1, 1], [8, 64, 1, 1], [8, 64, 1, 1]];

#[test]
fn each_part_of_a_large_cat_has_its_gradient() {
    under_mixed(|device| {
        let block = |leaves: &Leaves| {
            joined_block(leaves.get(0), leaves.get(1), [2, 3, 4].map(|index| leaves.get(index)))
        };
        let inputs = Vec::from_iter(
            JOINED.iter().zip(1..).map(|(shape, seed)| normal(shape, seed, DType::BF16)),
        );
        let expected = passes(&block, &inputs, (&Device::flex().autodiff(), DType::F64), false);
        let actual = passes(&block, &inputs, (device, DType::F32), true);
        for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
            let error = relative_l2(actual, expected);
            assert!(error < 0.01, "result {index} is off by {error}");
        }
    });
}

#[test]
#[cfg(feature = "fusion")]
fn a_skip_connection_keeps_only_its_own_part_of_a_gradient() {
    under_mixed(|device| {
        let [x, skip, weights @ ..] = JOINED.map(|shape| {
            upload::<4>(&normal(&shape, 1, DType::F32), DType::F32, device).require_grad()
        });
        let gradients = joined_block(x, skip.clone(), weights).square().sum().backward();
        let gradient = skip.grad(&gradients).unwrap();
        drop(gradients);
        let in_use = || bytes_in_use(device);
        let (with, own) = (in_use(), 4 * gradient.shape().num_elements() as u64);
        drop(gradient);
        let kept = with - in_use();
        // It has a half copy, as it might have gone to a product.
        assert!((own..=own * 3 / 2).contains(&kept), "it keeps {kept} bytes, and has {own}");
    });
}

#[test]
#[cfg(feature = "fusion")]
fn the_parts_of_a_cat_reach_their_convolutions_with_no_cast() {
    under_mixed(|device| {
        let x = upload::<4>(&normal(&[4, 8, 32, 32], 1, DType::F32), DType::F32, device);
        let conv = |from, to| Conv2dConfig::new([from, to], [1, 1]).init(device);
        let (last, norm) = (conv(96, 8), GroupNormConfig::new(4, 96).init(device));
        for count in [2, 4, 6] {
            let branches = Vec::from_iter((0..count).map(|_| conv(8, 96 / count)));
            let parts = branches.iter().map(|branch| branch.forward(x.clone())).collect();
            let y = last.forward(silu(norm.forward(Tensor::cat(parts, 1))));
            let loss = y.square().sum();
            download(loss.clone());
            let (before, gradients) = (report().casts, loss.backward());
            assert_eq!(report().casts, before, "with {count} parts");
            drop(gradients);
        }
    });
}

#[test]
fn in_deterministic_mode_an_image_has_the_same_bits_in_any_batch() {
    isolated(|| {
        let device = install(Options::default().deterministic(true).strict(true));
        let conv = |groups| {
            let config = Conv2dConfig::new([72, 72], [3, 3]).with_padding(PaddingConfig2d::Same);
            config.with_groups(groups).init(&device)
        };
        let (convs, norm) = ([conv(1), conv(72)], GroupNormConfig::new(3, 72).init(&device));
        let x = normal(&[9, 72, 6, 6], 1, half());
        let run = |x: &Array| {
            let x = upload::<4>(x, half(), &device).require_grad();
            let y = convs[1].forward(silu(norm.forward(convs[0].forward(x.clone()))));
            let gradients = y.clone().square().sum().backward();
            [download(y), gradient_of(&x, &gradients)]
        };
        assert_eq!(run(&x).map(|whole| whole.narrow(0, 5, 1)), run(&x.narrow(0, 5, 1)));
        assert_eq!(bf16_burn::check(&device), Ok(()));
    });
}
