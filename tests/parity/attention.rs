use bf16_reference::attention::Attention as Reference;
use bf16_reference::within_twice;
use burn::nn::attention::{MhaInput, MultiHeadAttentionConfig, generate_autoregressive_mask};
use burn::nn::transformer::{
    TransformerDecoderConfig, TransformerDecoderInput, TransformerEncoderConfig,
    TransformerEncoderInput,
};
use burn::optim::GradientsParams;
use burn::tensor::module::attention;
use burn::tensor::ops::AttentionModuleOptions;

use crate::support::*;

const CAUSAL: AttentionModuleOptions =
    AttentionModuleOptions { scale: None, softcap: None, is_causal: true };

fn flags<const D: usize>(array: &Array, device: &Device) -> Tensor<D, Bool> {
    indices::<D>(array, device).bool()
}

#[test]
fn every_option_in_both_passes_with_grouped_heads() {
    for (dtype, plain) in HALVES.into_iter().zip([true, false]) {
        let [q, k, v, dy] = [[2, 4, 9, 32], [2, 2, 40, 32], [2, 2, 40, 16], [2, 4, 9, 16]]
            .map(|shape| normal(&shape, shape[3] as u64 + shape[1] as u64, dtype));
        let (mask, bias) = (
            (!plain).then(|| Array::integers(&[2, 1, 1, 40], 5, 0..2)),
            (!plain).then(|| normal(&[1, 4, 9, 40], 6, dtype)),
        );
        let options = if plain {
            CAUSAL
        } else {
            AttentionModuleOptions { scale: Some(0.3), softcap: Some(4.0), ..CAUSAL }
        };
        let reference = Reference {
            scale: options.scale,
            softcap: options.softcap,
            causal: true,
            masks: mask.iter().cloned().collect(),
            bias: bias.clone(),
            ..Default::default()
        };
        let [expected, peer] = [None, Some(format(dtype))].map(|rounding| {
            let mut results = Reference { rounding, ..reference.clone() }.run([&q, &k, &v], &dy);
            results[4] =
                results[4].summed_to(&[1, 4, 9, 40]).rounded(rounding.unwrap_or(Format::F32));
            results
        });

        let leaves: Vec<Tensor<4>> =
            [&q, &k, &v].into_iter().chain(&bias).map(|array| leaf(array, dtype)).collect();
        let mask = mask.map(|mask| flags(&mask, &device()));
        let y = on_ours(&["attention"], || {
            attention(
                leaves[0].clone(),
                leaves[1].clone(),
                leaves[2].clone(),
                mask,
                leaves.get(3).cloned(),
                options,
            )
        });
        let gradients = on_ours(&["attention_backward"], || {
            backward_with(y.clone(), upload(&dy, dtype, &device()))
        });
        for (index, actual) in [download(y)]
            .into_iter()
            .chain(leaves.iter().map(|leaf| gradient_of(leaf, &gradients)))
            .enumerate()
        {
            assert_eq!(
                within_twice(&actual, &peer[index], &expected[index], format(dtype)),
                Ok(()),
                "result {index}"
            );
        }
    }
}

#[test]
fn a_query_with_no_visible_key_gives_zero_and_finite_gradients() {
    let [q, k] = [1, 2].map(|seed| leaf::<4>(&normal(&[1, 1, 5, 32], seed, half()), half()));
    let (v, mask) = (
        full([1, 1, 5, 32], 1.0, half()),
        flags(&Array::new(&[1, 1, 1, 5], [1, 0, 0, 0, 0]), &device()),
    );
    let y = attention(q.clone(), k.clone(), v.clone(), Some(mask), None, CAUSAL);
    assert_rounded(
        &download(y.clone()),
        &Array::from_fn(&[1, 1, 5, 32], |at| f64::from(at[2] > 0)),
        half(),
        "the output",
    );
    let gradients = y.sum().backward();
    assert!(
        [q, k, v].iter().flat_map(|leaf| gradient_of(leaf, &gradients).values).all(f64::is_finite)
    );
}

#[test]
fn a_wide_head_is_a_counted_fallback_whose_products_are_ours() {
    isolated(|| {
        let device = install(Options::default());
        let [q, k] =
            [[1, 4, 6, 264], [1, 2, 6, 264]].map(|shape| normal(&shape, shape[1] as u64, half()));
        let tensors = [&q, &k].map(|array| upload::<4>(array, half(), &device));
        let y = attention(
            tensors[0].clone(),
            tensors[1].clone(),
            tensors[1].clone(),
            None,
            None,
            CAUSAL,
        );
        let [expected, ..] = Reference { causal: true, ..Default::default() }.run([&q, &k, &k], &q);
        Tolerance::roundings(format(half()), 8).assert(&download(y), &expected, "attention");
        assert_eq!(
            (
                report().ops["attention"].fallbacks["a head dimension over 256"],
                report().ran("matmul")
            ),
            (1, 2)
        );
    });
}

#[test]
fn a_wide_head_broadcasts_its_query_and_has_room_for_large_scores() {
    isolated(|| {
        let device = install(Options::default());
        // Each product is 81,920, which f16 cannot hold.
        let [q, k] = [1, 4].map(|heads| {
            upload::<4>(&Array::full(&[1, heads, 3, 320], 16.0), DType::F16, &device).require_grad()
        });
        let y = attention(q.clone(), k.clone(), k, None, None, Default::default());
        assert_rounded(&download(y.clone()), &Array::full(&[1, 4, 3, 320], 16.0), DType::F16, "y");
        assert_eq!(gradient_of(&q, &y.mean().backward()), Array::full(&[1, 1, 3, 320], 0.0));
    });
}

/// Compares a model's output and gradients on our kernels with the same on the CPU.
fn check<M: Module>(
    build: impl Fn(&Device) -> M,
    forward: impl Fn(&M, Tensor<3>, Tensor<2, Bool>) -> Tensor<3>,
) {
    let [x, dy] = [1, 2].map(|seed| normal(&[2, 11, 64], seed, half()));
    // The second sequence is all padding.
    let padding = Array::from_fn(&[2, 11], |at| f64::from(at[0] == 1 || at[1] > 7));
    let [expected, actual] = on_ours(&["attention", "attention_backward"], || {
        twins(&device(), build).map(|model| {
            let device = &model.devices()[0];
            let dtype = device.settings().float_dtype.into();
            let y = forward(&model, upload(&x, dtype, device), flags(&padding, device));
            let gradients = GradientsParams::from_grads(
                (y.clone() * upload(&dy, dtype, device)).sum().backward(),
                &model,
            );
            [download(y), flattened(&model, Some(&gradients))]
        })
    });
    for (actual, expected) in actual.iter().zip(&expected) {
        let error = relative_l2(actual, expected);
        assert!(
            error < 2.0 * format(half()).ulp(1.0) && actual.values.iter().all(|x| x.is_finite()),
            "{error}"
        );
    }
}

#[test]
fn the_transformer_layers_keep_their_own_semantics() {
    let causal = |x: &Tensor<3>| generate_autoregressive_mask(2, 11, &x.device());
    for quiet in [false, true] {
        check(
            |device| {
                TransformerEncoderConfig::new(64, 64, 2, 1)
                    .with_dropout(0.0)
                    .with_quiet_softmax(quiet)
                    .init(device)
            },
            |model, x, padding| {
                model.forward(
                    TransformerEncoderInput::new(x.clone()).mask_pad(padding).mask_attn(causal(&x)),
                )
            },
        );
    }
    check(
        |device| TransformerDecoderConfig::new(64, 64, 2, 1).with_dropout(0.0).init(device),
        |model, x, padding| {
            let input = TransformerDecoderInput::new(x.clone(), x.clone().narrow(1, 0, 9));
            model.forward(
                input.target_mask_attn(causal(&x)).memory_mask_pad(padding.narrow(1, 0, 9)),
            )
        },
    );
}

#[test]
fn attention_dropout_follows_the_seed_and_stops_in_inference() {
    isolated(|| {
        let mut encoder = TransformerEncoderConfig::new(64, 64, 2, 1).init(&device());
        encoder.layers[0].dropout.prob = 0.0;
        encoder.layers[0].pwff.dropout.prob = 0.0;
        let x = upload::<3>(&normal(&[2, 11, 64], 1, half()), half(), &device());
        let run = |seed, training: bool| {
            device().seed(seed);
            let (model, x) = if training {
                (encoder.clone(), x.clone())
            } else {
                (encoder.valid(), x.clone().inner())
            };
            on_ours(&["attention"], || download(model.forward(TransformerEncoderInput::new(x))))
        };
        assert_eq!(run(0, false), run(1, false));
        assert_eq!(run(0, true), run(0, true));
        assert!(run(0, true) != run(1, true) && relative_l2(&run(0, true), &run(0, false)) < 0.2);
    });
}

#[test]
fn a_direct_call_of_multi_head_attention_still_returns_its_weights() {
    let x = leaf::<3>(&normal(&[2, 11, 64], 1, half()), half());
    let weights = MultiHeadAttentionConfig::new(64, 2)
        .with_dropout(0.0)
        .init(&device())
        .forward(MhaInput::self_attn(x))
        .weights;
    Tolerance::roundings(format(half()), 2).assert(
        &download(weights).summed_to(&[2, 2, 11, 1]),
        &Array::full(&[2, 2, 11, 1], 1.0),
        "row sums",
    );
}
