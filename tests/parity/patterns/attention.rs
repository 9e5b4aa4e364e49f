use burn::nn::DropoutConfig;
use burn::nn::attention::{
    CrossAttentionConfig, MhaInput, MultiHeadAttentionConfig, generate_autoregressive_mask,
};
use burn::tensor::Distribution;
use burn::tensor::activation::{quiet_softmax, softmax};

use super::*;

const ERROR: f64 = 0.012;
const MINUS_INFINITY: f32 = f32::NEG_INFINITY;

impl Inputs {
    fn qkv(&self) -> [Tensor<4>; 3] {
        [self.get(0, [2, 4, 9, 32]), self.get(1, [2, 4, 12, 32]), self.get(2, [2, 4, 12, 16])]
    }

    fn scores(&self) -> Tensor<4> {
        let [q, k, _] = self.qkv();
        q.matmul(k.transpose()) / 32f32.sqrt()
    }

    fn weighed(&self, weights: Tensor<4>) -> Tensor<4> {
        weights.matmul(self.get(2, [2, 4, 12, 16]))
    }

    fn future(&self) -> Tensor<4, Bool> {
        Tensor::<2, Bool>::tril_mask([9, 12], 3, &self.1).unsqueeze()
    }

    /// The second text is padded on the left, so under the causal mask its first query sees no key.
    fn padding(&self) -> Tensor<4, Bool> {
        let hides = Array::from_fn(&[2, 1, 1, 12], |at| f64::from(at[0] == 1 && at[3] < 4));
        indices::<4>(&hides, &self.1).bool()
    }

    fn additive(&self, mask: Tensor<4, Bool>, score: f32) -> Tensor<4> {
        Tensor::zeros(mask.shape(), &self.1).mask_fill(mask, score)
    }
}

#[track_caller]
fn fuses<const D: usize>(code: impl Fn(&Inputs) -> Tensor<D>) {
    assert_recognised("attention", ERROR, code);
}

/// The same, given what becomes of the scaled scores before their softmax.
#[track_caller]
fn fuses_scores(change: impl Fn(&Inputs, Tensor<4>) -> Tensor<4>) {
    fuses(|x| x.weighed(softmax(change(x, x.scores()), 3)));
}

#[test]
fn a_scale_on_any_side_and_any_softmax() {
    under_mixed(|_| {
        fuses_scores(|_, scores| scores);
        fuses(|x| {
            let [q, k, v] = x.qkv();
            softmax((q * 0.5).matmul(k.swap_dims(2, 3) * 0.25), -1).matmul(v)
        });
        fuses(|x| x.weighed(softmax(x.scores(), 3) * 0.5));
        fuses(|x| x.weighed(quiet_softmax(x.scores(), 3)));
        fuses(|x| {
            let scores = x.scores().mask_fill(x.future(), MINUS_INFINITY);
            let powers = (scores.clone() - scores.detach().max_dim(3)).exp();
            x.weighed(powers.clone() / powers.sum_dim(3))
        });
        fuses_scores(|_, scores| (scores / 2.0).tanh() * 2.0);
        fuses_scores(|x, scores| scores / Tensor::full([1; 4], 3.0, &x.1).sqrt());
        fuses_scores(|x, scores| (x.get(3, [1, 4, 9, 1]) * scores).mask_fill(x.future(), -1e9));
        assert_eq!(report().ran("matmul") + report().ran("softmax"), 0);
    });
}

#[test]
fn masks_and_biases_in_any_order() {
    under_mixed(|_| {
        let bias = |x: &Inputs| x.get(3, [1, 4, 9, 12]);
        fuses_scores(|x, scores| scores.mask_fill(x.future(), MINUS_INFINITY) * 0.5);
        fuses_scores(|x, scores| scores.mask_fill(x.future(), -1.0));
        fuses_scores(|x, scores| x.additive(x.future(), MINUS_INFINITY) + scores);
        fuses_scores(|x, scores| scores - x.future().float() * 1e4);
        fuses_scores(|x, scores| (scores + bias(x)).mask_fill(x.future(), -1e9));
        fuses_scores(|x, scores| (scores.mask_fill(x.future(), -2.0) + bias(x)) * 0.5);
        fuses_scores(|x, scores| scores.mask_where(x.future(), bias(x)));
        fuses_scores(|x, scores| {
            let hidden = Tensor::full([2, 4, 9, 12], -1e9, &x.1);
            hidden.mask_where(x.future().bool_not(), scores)
        });
    });
}

#[test]
#[cfg(feature = "fusion")]
fn layers_share_the_scan_of_a_mask_and_a_bias() {
    under_mixed(|_| {
        let outcome = compare(4.0 * ERROR, |x| {
            let positions = Tensor::<1, Int>::arange(0..12, &x.1);
            let distance =
                positions.clone().reshape([1, 1, 12, 1]) - positions.reshape([1, 1, 1, 12]);
            let mask = distance.clone().lower_elem(0).bool_or(distance.clone().greater_elem(5));
            let slopes = Tensor::<1>::from_floats([-0.5, -0.25, -0.12, -0.06], &x.1);
            let bias = distance.float() * slopes.reshape([1, 4, 1, 1]);
            let [_, k, _] = x.qkv();
            (0..6).fold(x.get(0, [2, 4, 12, 32]), |q, _| {
                let scores = q.clone().matmul(k.clone().transpose()) / 32.0 + bias.clone();
                let hidden = scores.mask_fill(mask.clone().expand([2, 4, 12, 12]), MINUS_INFINITY);
                softmax(hidden, 3).matmul(k.clone()) + q
            })
        });
        // The bias is stored at its third use, and is then scanned once more.
        assert_eq!((outcome.recognised.len(), report().ran("mask_scan")), (6, 2));
    });
}

#[test]
fn a_query_that_sees_no_key_gets_what_the_code_says() {
    under_mixed(|_| {
        for (causal, padding) in [(-1e4, -1e4), (MINUS_INFINITY, -1e9), (f32::MIN, f32::MIN)] {
            fuses_scores(|x, scores| {
                scores.mask_fill(x.padding(), padding).mask_fill(x.future(), causal)
            });
        }
        let hidden = |x: &Inputs| x.future().bool_or(x.padding());
        fuses_scores(|x, scores| scores + x.additive(hidden(x), -1e9));
        // These give NaN, and the last mends it.
        fuses_scores(|x, scores| scores.mask_fill(hidden(x), MINUS_INFINITY));
        fuses(|x| {
            let mask = hidden(x);
            x.weighed(softmax(x.scores().mask_fill(mask.clone(), -1e9), 3).mask_fill(mask, 0.0))
        });
    });
}

#[test]
fn grouped_heads_are_read_once() {
    type Repeat = fn(Tensor<4>) -> Tensor<4>;
    let spellings: [Repeat; 3] = [
        |x| x.unsqueeze_dim::<5>(2).expand([2, 2, 2, 12, 32]).reshape([2, 4, 12, 32]),
        |x| x.unsqueeze_dim::<5>(2).repeat_dim(2, 2).flatten(1, 2),
        |x| {
            let by_position = x.swap_dims(1, 2).unsqueeze_dim::<5>(3).expand([2, 12, 2, 2, 32]);
            by_position.reshape([2, 12, 4, 32]).swap_dims(1, 2)
        },
    ];
    under_mixed(|_| {
        let qkv = |x: &Inputs, queries| {
            [x.get(0, [2, 4, queries, 32]), x.get(1, [2, 2, 12, 32]), x.get(2, [2, 2, 12, 32])]
        };
        for (repeat, queries) in spellings.into_iter().zip([9, 1, 9]) {
            fuses(|x| {
                let [q, k, v] = qkv(x, queries);
                softmax(q.matmul(repeat(k).transpose()) / 6.0, 3).matmul(repeat(v))
            });
        }
        compare(ERROR, |x| {
            let [q, k, v] = qkv(x, 9);
            let [k, v] = [k, v].map(spellings[0]);
            burn::tensor::module::attention(q, k, v, None, None, Default::default())
        });
        for queries in [9, 1] {
            fuses(|x| {
                let [q, k, v] = qkv(x, queries);
                let [k, v] = [k, v].map(|x| x.unsqueeze_dim::<5>(2));
                let scores = q.reshape([2, 2, 2, queries, 32]).matmul(k.transpose()) / 6.0;
                softmax(scores.mask_fill(x.padding().unsqueeze_dim(1), -1e9), 4).matmul(v)
            });
        }
        // A repeat's gradient would be a sum.
        assert_eq!(report().ran("sum"), report().ran("attention"), "only each loss is summed");

        // These heads take turns, and only the keys of the next are grouped.
        fuses(|x| {
            let [q, k, v] = qkv(x, 9);
            softmax(q.matmul(k.repeat_dim(1, 2).transpose()) / 6.0, 3).matmul(v.repeat_dim(1, 2))
        });
        fuses(|x| {
            let [q, k, _] = qkv(x, 9);
            x.weighed(softmax(q.matmul(spellings[0](k).transpose()) / 6.0, 3))
        });
    });
}

#[test]
fn any_rank_broadcast_and_reshape() {
    under_mixed(|_| {
        fuses(|x| {
            softmax(x.get(0, [9, 32]).matmul(x.get(1, [32, 12])) / 6.0, 1)
                .matmul(x.get(2, [12, 16]))
        });
        fuses(|x| {
            let [q, k, v] = x.qkv().map(|x| x.flatten::<3>(0, 1));
            let scores = (q.matmul(k.transpose()) / 6.0).reshape([2, 4, 9, 12]);
            softmax(scores.mask_fill(x.padding(), -1e9).reshape([8, 9, 12]), 2).matmul(v)
        });
        // Each group's queries are the rows of one product.
        fuses(|x| {
            let [k, v] = [1, 2].map(|index| x.get(index, [2, 2, 12, 32]));
            let scores = x.get(0, [2, 2, 18, 32]).matmul(k.transpose()).reshape([2, 4, 9, 12]);
            let weights = softmax(scores.mask_fill(x.future(), MINUS_INFINITY) / 6.0, 3);
            weights.reshape([2, 2, 18, 12]).matmul(v)
        });
        for [q, k, v] in [[1, 2, 2], [2, 1, 1], [2, 2, 1]] {
            fuses(|x| {
                let scores = x.get(0, [q, 4, 9, 32]).matmul(x.get(1, [k, 4, 32, 12]));
                softmax(scores / 6.0, 3).matmul(x.get(2, [v, 4, 12, 16]))
            });
        }
    });
}

#[test]
fn half_tensors_that_are_widened_for_their_scores() {
    isolated(|| {
        fuses_scores(|x, scores| scores.mask_fill(x.future(), -1e4));
        fuses(|x| {
            let [q, k, v] = x.qkv();
            let scores = q.cast(DType::F32).matmul(k.cast(DType::F32).transpose()) / 6.0;
            softmax(scores, 3).cast(v.dtype()).matmul(v)
        });
    });
}

#[test]
fn scores_and_weights_that_are_read_too_are_right() {
    under_mixed(|_| {
        for reads_weights in [false, true] {
            let outcome = compare(ERROR, |x| {
                let scores = x.scores();
                let weights = softmax(scores.clone().mask_fill(x.future(), -1e9), 3);
                let output = x.weighed(weights.clone()).narrow(3, 0, 12);
                output + if reads_weights { weights } else { scores }
            });
            assert_eq!(outcome.recognised, ["attention"]);
            assert!(matches!(outcome.near_misses[..], [reason] if reason.contains("read too")));
        }
    });
}

#[test]
fn repeated_heads_and_their_weights_may_be_read_before_the_output() {
    under_mixed(|_| {
        for (heads, first) in [(2, 0), (2, 1), (2, 2), (1, 0)] {
            let outcome = compare(ERROR, |x| {
                let [k, v] = [1, 2].map(|index| {
                    let own = x.get(index, [2, heads, 1, 12, 16]);
                    own.expand([2, heads, 4 / heads, 12, 16]).reshape([2, 4, 12, 16])
                });
                let scores = x.get(0, [2, 4, 9, 16]).matmul(k.clone().transpose()) / 4.0;
                let weights = softmax(scores, 3);
                let output = weights.clone().matmul(v.clone());
                [weights, k, v][first].clone().sin().mean().reshape([1; 4]) + output
            });
            assert_eq!(outcome.recognised, ["attention"]);
        }
    });
}

#[test]
fn near_misses_run_as_they_are_written_and_say_why() {
    under_mixed(|_| {
        let misses = |reason, weights: fn(&Inputs) -> Tensor<4>| {
            assert_near_miss(reason, 2.0 * ERROR, |x| x.weighed(weights(x)));
        };
        misses("another op", |x| softmax(x.scores().sin(), 3));
        misses("another op", |x| softmax(x.scores().detach(), 3));
        misses("not over the keys", |x| softmax(x.scores(), 2));
        misses("scaled by a tensor", |x| softmax(x.scores() * x.get(3, [1, 1, 1, 12]), 3));
        misses("after a mask", |x| {
            softmax(x.scores().mask_fill(x.future(), -1.0) * x.get(3, [1; 4]), 3)
        });
        misses("masked or scaled", |x| softmax(x.scores(), 3).mask_fill(x.future(), 0.0));
        misses("reorders their rows", |x| {
            softmax(x.scores().swap_dims(0, 1).reshape([2, 4, 9, 12]), 3)
        });
        misses("over 256", |x| {
            let scores = x.get(0, [1, 4, 9, 264]).matmul(x.get(1, [1, 4, 264, 12]));
            softmax(scores / 16.0, 3)
        });
        // This is no attention at all.
        assert_eq!(compare(ERROR, |x| x.weighed(x.scores())), Outcome::default());
    });
}

#[test]
fn dropped_weights_agree_with_the_output_and_its_gradients() {
    type Drop = fn(Tensor<4>) -> Tensor<4>;
    let spellings: [Drop; 2] = [
        |x| DropoutConfig::new(0.25).init().forward(x),
        |x| Tensor::random(x.shape(), Distribution::Bernoulli(0.75), &x.device()) / 0.75 * x,
    ];
    under_mixed(|device| {
        for dropout in spellings {
            let dropped = std::cell::OnceCell::new();
            let code = |x: &Inputs| {
                x.weighed(dropped.get_or_init(|| dropout(softmax(x.scores(), 3))).clone())
            };
            let (actual, outcome) = outcome_of(|| both_passes(device, &code));
            assert_eq!(outcome, Outcome { recognised: vec!["attention"], ..Default::default() });

            let factors =
                download(dropped.into_inner().unwrap()).map(|x| f64::from(x > 0.0) / 0.75);
            let mean = factors.values.iter().sum::<f64>() / factors.values.len() as f64;
            assert!((mean - 1.0).abs() < 0.1, "{mean}");
            let code =
                |x: &Inputs| x.weighed(softmax(x.scores(), 3) * upload(&factors, DType::F32, &x.1));
            for (actual, expected) in
                actual.iter().zip(both_passes(&Device::flex().autodiff(), &code))
            {
                assert!(relative_l2(actual, &expected) < ERROR);
            }
        }
    });
}

#[test]
fn burns_own_layers_whose_weights_nobody_reads() {
    under_mixed(|device| {
        let heads = twins(device, |device| {
            MultiHeadAttentionConfig::new(64, 2).with_dropout(0.0).init(device)
        });
        let cross = twins(device, |device| {
            CrossAttentionConfig::new(64, 64, 4, 2, 32).with_dropout(0.0).init(device)
        });
        let side = |x: &Inputs| usize::from(x.1 == *device);
        let pad = |x: &Inputs| x.padding().reshape([2, 12]);
        assert_recognised("attention", 2.0 * ERROR, |x| {
            let input = MhaInput::self_attn(x.get(0, [2, 12, 64])).mask_pad(pad(x));
            heads[side(x)]
                .forward(input.mask_attn(generate_autoregressive_mask(2, 12, &x.1)))
                .context
        });
        assert_recognised("attention", 2.0 * ERROR, |x| {
            cross[side(x)].forward(x.get(0, [2, 9, 64]), x.get(1, [2, 12, 64]), Some(pad(x)))
        });
        assert_eq!(report().ran("softmax"), 0);
    });
}
