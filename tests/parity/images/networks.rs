//! Whole convolutional models, at a small size.

use burn::nn::conv::Conv2dConfig;
use burn::nn::{GroupNormConfig, PaddingConfig2d};
use burn::tensor::activation::silu;

use super::*;
use crate::whole_models::check_gradients;
use crate::workloads::named;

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

#[test]
fn they_do_with_half_tensors_too() {
    isolated(|| {
        for name in ["resnet18", "mnist_cnn"] {
            check_gradients(named(name), &device().inner()).unwrap();
        }
        assert!(report().stock.is_empty(), "{}", report());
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
