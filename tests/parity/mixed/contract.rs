//! What is rounded, and that no pass of a steady step only casts.

use burn::module::Lora;
use burn::nn::conv::Conv2dConfig;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::{LayerNormConfig, LinearConfig, RotaryEncodingConfig};
use burn::tensor::activation::{gelu, softmax};
use burn::tensor::module::linear;

use crate::support::*;
use crate::whole_models::check_gradients;
use crate::workloads::{Size, named};

pub fn wide(shape: &[usize], seed: u64) -> Array {
    normal(shape, seed, DType::F32)
}

pub fn rounded(array: &Array) -> Array {
    array.rounded(Format::Bf16)
}

/// `x` as a product reads it.
pub fn times_one<const D: usize>(x: Tensor<D>) -> Tensor<D> {
    let identity = Tensor::eye(x.dims()[D - 1], &x.device());
    linear(x, identity, None)
}

#[test]
fn only_the_operands_and_results_of_products_are_rounded() {
    under_mixed(|device| {
        let [x, w, dy] =
            [([9, 20], 1), ([20, 13], 2), ([9, 13], 3)].map(|(shape, seed)| wide(&shape, seed));
        let [lhs, rhs] = [&x, &w].map(|array| leaf::<2>(array, DType::F32));
        let bias = leaf::<1>(&Array::full(&[13], 0.0), DType::F32);
        let y = linear(lhs.clone(), rhs.clone(), Some(bias.clone()));
        assert_eq!(y.dtype(), DType::F32);
        let gradients = backward_with(y.clone(), upload(&dy, DType::F32, device));
        let [x, w, dy] = [x, w, dy].each_ref().map(rounded);
        let results = [download(y), gradient_of(&lhs, &gradients), gradient_of(&rhs, &gradients)];
        let pairs = [(&x, &w), (&dy, &w.transposed()), (&x.transposed(), &dy)];
        let exact = pairs.map(|(lhs, rhs)| bf16_reference::gemm::matmul(lhs, rhs));
        for (actual, exact) in results.iter().zip(&exact) {
            assert_eq!(*actual, rounded(actual));
            assert_summed(actual, exact, DType::BF16, "a product");
        }

        let sums = Array::from_fn(&[13], |at| dy.narrow(1, at[0], 1).values.iter().sum());
        assert!(relative_l2(&gradient_of(&bias, &gradients), &sums) < 1e-6);

        // A value that a product reads is still f32 to every other reader, in either order.
        let (norm, rotary) = (LayerNormConfig::new(24), RotaryEncodingConfig::new(5, 24));
        let makers: [&dyn Fn(Tensor<3>) -> Tensor<3>; 7] = [
            &|x| norm.init(&x.device()).forward(x),
            &|x| norm.init(&x.device()).forward(x.clone() + x.sin()),
            &|x| rotary.init(&x.device()).forward(x),
            &|x| softmax(x, 2),
            &gelu,
            &|x| x.clone().select(1, Tensor::from_ints([4, 0, 0], &x.device())),
            &|x| x.swap_dims(0, 1).reshape([1, 10, 24]),
        ];
        for (index, make) in makers.into_iter().enumerate() {
            let x = wide(&[2, 5, 24], 5);
            let expected = download(make(upload(&x, DType::F32, &Device::flex())));
            let [early, late] = [(); 2].map(|()| make(leaf(&x, DType::F32)));
            let exact = download(early.clone());
            assert!(relative_l2(&exact, &expected) < 1e-6, "maker {index}");
            let products = [early, late.clone()].map(|y| download(times_one(y)));
            assert_eq!(products, [rounded(&exact), rounded(&exact)], "maker {index}");
            assert_eq!(download(late), exact, "maker {index}");
        }
    });
}

#[test]
fn a_norm_between_a_residual_sum_and_several_products_has_its_gradients() {
    under_mixed(|device| {
        // A plane holds the first two rows and a cube the third. The last is too wide to compute in place.
        for shape in [[3, 7, 13], [2, 150, 768], [1, 5, 4096], [1, 3, 9001]] {
            let [expected, actual] = [&Device::flex().autodiff(), device].map(|device| {
                let input = |seed| upload::<3>(&rounded(&wide(&shape, seed)), DType::F32, device);
                // The results and gradients of these products are exact.
                let through = |x: Tensor<3>| times_one(x.reshape([-1, 1])).reshape(shape);
                let (x, norm) =
                    (input(1).require_grad(), LayerNormConfig::new(shape[2]).init(device));
                let sum = x.clone() + through(input(2));
                let y = norm.forward(sum.clone());
                let pulls = (3..6).map(|seed| through(y.clone()) * input(seed));
                let gradients = pulls.fold(sum * input(6), |a, b| a + b).sum().backward();
                let [gamma, beta] = [norm.gamma, norm.beta.unwrap()]
                    .map(|param| gradient_of(&param.val(), &gradients));
                [gradient_of(&x, &gradients), gamma, beta]
            });
            for (actual, expected) in actual.iter().zip(&expected) {
                assert!(relative_l2(actual, expected) < 1e-5, "{shape:?}");
            }
        }
    });
}

#[test]
fn the_gradient_of_the_loss_is_rounded_only_for_a_product() {
    under_mixed(|device| {
        // Rows of 13 are padded in the half type, so the second shape is no view of them.
        for shape in [[2, 3, 13], [1, 2, 39]] {
            let [expected, actual] = [&Device::flex().autodiff(), device].map(|device| {
                let x = upload::<3>(&rounded(&wide(&shape, 1)), DType::F32, device).require_grad();
                let logits = times_one(x.clone()).reshape([6, 13]);
                let targets = Tensor::from_ints([0, 5, 12, 3, 3, 7], device);
                gradient_of(
                    &x,
                    &CrossEntropyLossConfig::new().init(device).forward(logits, targets).backward(),
                )
            });
            assert_rounded(&actual, &expected, DType::BF16, "the gradient of the logits");
        }
    });
}

#[test]
fn a_small_adapter_changes_every_merged_weight() {
    under_mixed(|device| {
        struct Fill;
        impl burn::module::ModuleMapper for Fill {
            fn map_float<const D: usize>(
                &mut self,
                param: burn::module::Param<Tensor<D>>,
            ) -> burn::module::Param<Tensor<D>> {
                let is_factor = param.val().dims().contains(&4);
                param.map(|x| {
                    if is_factor {
                        x.full_like(if x.dims()[0] == 4 { 1e-4 } else { 0.05 })
                    } else {
                        x
                    }
                })
            }
        }
        let layer = LinearConfig::new(16, 24).init(device);
        let base = download(layer.weight.val());
        let merged = download(layer.apply_lora(Lora::new(4, 4.0)).map(&mut Fill).weight.val());
        assert!((&merged - base).values.iter().all(|change| (change / 2e-5 - 1.0).abs() < 0.01));
    });
}

#[test]
fn a_patch_embedding_is_a_product() {
    under_mixed(|device| {
        let build =
            |device: &Device| Conv2dConfig::new([3, 5], [3, 4]).with_stride([3, 4]).init(device);
        let [expected, actual] = twins(device, build).map(|layer| {
            let x = upload::<4>(&wide(&[2, 3, 7, 9], 1), DType::F32, &layer.devices()[0])
                .require_grad();
            let y = layer.forward(x.clone());
            let gradients = y.clone().square().sum().backward();
            let bias = gradient_of(&layer.bias.unwrap().val(), &gradients);
            [
                download(y),
                gradient_of(&x, &gradients),
                gradient_of(&layer.weight.val(), &gradients),
                bias,
            ]
        });
        for (actual, expected) in actual.iter().zip(&expected) {
            assert!(actual.shape == expected.shape && relative_l2(actual, expected) < 0.008);
        }
        assert!(
            report().ran("linear") == 1 && !report().stock.contains_key("Conv2d"),
            "{}",
            report()
        );
    });
}

#[test]
fn models_as_users_write_them_have_their_f32_gradients_and_no_cast() {
    under_mixed(|device| {
        for name in
            ["gpt2", "llama", "llama_manual", "textgen", "vit", "decode_1", "lora_checkpoint"]
        {
            let (workload, device) = (named(name), device.clone().inner());
            check_gradients(workload, &device).unwrap();
            let job = (workload.job)(Size::Small);
            let mut steps = job.start(&device);
            let casts = [(); 3].map(|()| steps.casts());
            assert!(
                casts[0] > 0 && (casts[2] == 0 || !cfg!(feature = "fusion")),
                "{name}: {casts:?}"
            );
        }
    });
}

#[test]
#[cfg(feature = "fusion")]
fn a_weight_is_rounded_once_and_a_cache_only_where_it_changes() {
    under_mixed(|device| {
        let (device, start) = (&device.clone().inner(), wide(&[64, 12], 1));
        let (mut cache, mut expected) = (upload::<2>(&start, DType::F32, device), start);
        let weight =
            Tensor::<2>::from_data(Tensor::<2>::eye(12, &Device::flex()).into_data(), device);
        let mut snapshots = Vec::new();
        for token in 0..6 {
            let row = wide(&[1, 12], token as u64 + 2);
            expected.values[token * 12..][..12].copy_from_slice(&row.values);
            cache = cache
                .slice_assign(burn::tensor::s![token..token + 1], upload(&row, DType::F32, device));
            let seen = cache.clone().narrow(0, 0, token + 1).matmul(weight.clone());
            snapshots.push((seen, rounded(&expected.narrow(0, 0, token + 1))));
            if token == 3 {
                snapshots.push((cache.clone(), expected.clone()));
            }
        }
        assert_eq!(report().casts, 2);
        snapshots.push((cache, expected));
        snapshots.into_iter().for_each(|(actual, expected)| assert_eq!(download(actual), expected));
    });
}

#[test]
#[cfg(feature = "fusion")]
fn stacked_experts_are_rounded_once_and_a_data_set_only_by_the_batch() {
    under_mixed(|device| {
        let [data, experts] = [1, 2].map(|seed| wide(&[20, 8, 8], seed));
        let [x, w] = [&data, &experts].map(|array| upload::<3>(array, DType::F32, device));
        for index in 0..3 {
            let [lhs, rhs] = [&data, &experts].map(|array| rounded(&array.narrow(0, index, 1)));
            let y = x.clone().narrow(0, index, 1).matmul(w.clone().narrow(0, index, 1));
            let before = report().casts;
            assert_eq!(before, 2 + 2 * index as u64);
            let exact = bf16_reference::gemm::matmul(&lhs, &rhs);
            assert_summed(&download(y), &exact, DType::BF16, "an expert");
        }
    });
}
