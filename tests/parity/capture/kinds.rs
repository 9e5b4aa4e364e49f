//! Steps whose work depends on the kind of their batch, or on a counter.

use burn::module::Param;
use burn::nn::{BatchNorm, BatchNormConfig};
use burn::optim::{AdamConfig, GradientsAccumulator, GradientsParams, ModuleOptimizer};

use super::runner::{Runner, deterministic, replays};
use crate::support::*;

type Weights = Vec<Param<Tensor<1>>>;

fn ones(len: usize) -> Tensor<1> {
    full([len], 1.0, DType::F32).inner()
}

fn shown<const D: usize>(tensors: impl IntoIterator<Item = Tensor<D>>) -> Vec<String> {
    tensors.into_iter().map(|tensor| format!("{:?}", download(tensor).values)).collect()
}

/// Runs of one length, and then both in turn.
fn lengths() -> impl Iterator<Item = usize> {
    [[1; 6], [2, 1, 1, 1, 1, 1], [2; 6], [1, 2, 1, 2, 1, 2], [1, 2, 1, 2, 1, 2]]
        .into_iter()
        .flatten()
}

#[test]
fn each_kind_of_step_updates_its_own_tensors() {
    deterministic(|| {
        type Step = fn([Tensor<1>; 2], Tensor<1>, bool) -> [Tensor<1>; 2];
        let steps: [Step; 5] = [
            |[a, b], x, is_first| if is_first { [a + x, b] } else { [a, b + x] },
            |[a, b], x, is_first| if is_first { [b.clone() + x, b] } else { [a.clone(), a + x] },
            |[a, b], x, is_first| if is_first { [x * 2.0, b] } else { [a, x * 3.0] },
            |[a, b], x, is_first| match is_first {
                true => [a + x, b + 100.0],
                false => {
                    let b = b + x;
                    [a + 100.0, b]
                }
            },
            |[a, b], x, is_first| if is_first { [a + x * b.clone(), b] } else { [b + x, a] },
        ];
        for step in steps {
            let step = |sums, x: Tensor<1>| (step(sums, x.clone().sum(), x.dims() == [1]), ());
            for skipped in [0, 18] {
                let program = |mut runner: Runner<[Tensor<1>; 2], _, _>| {
                    let run = |len| {
                        runner.run(ones(len));
                        shown(runner.state().clone())
                    };
                    lengths().skip(skipped).flat_map(run).collect()
                };
                let count = replays(|| [ones(1) * 3.0, ones(1) * 5.0], step, program);
                assert!(count >= 2 || skipped > 0, "{}", report());
            }
        }
    });
}

#[test]
fn another_kind_of_step_may_exchange_what_a_step_reads() {
    deterministic(|| {
        let step = |[a, b]: [Tensor<1>; 2], swaps: Option<()>| {
            let doubled = a.clone() * 2.0;
            (if swaps.is_some() { [b, a] } else { [a, b] }, doubled)
        };
        let start = || [3.0, 5.0].map(|value| (ones(2) * value).cumsum(0));
        let count = replays(start, step, |mut runner| {
            shown((0..14).map(|count| runner.run((count == 6).then_some(()))))
        });
        assert!(count >= 6, "{}", report());
    });
}

#[test]
fn each_domain_keeps_its_batch_norm() {
    deterministic(|| {
        let start = || [(); 2].map(|()| BatchNormConfig::new(4).init(&device()));
        let step = |norms: [BatchNorm; 2], x: Tensor<2>| {
            let y = norms[x.dims()[0] % 2].forward(x);
            drop(y.clone().sum().backward());
            (norms, y)
        };
        let count = replays(start, step, |mut runner| {
            for (seed, len) in (0..).zip(lengths()) {
                runner.run(upload(&normal(&[len + 4, 4], seed, DType::F32), DType::F32, &device()));
            }
            shown(runner.state().iter().map(|norm| norm.running_mean.value()))
        });
        assert!(count >= 5, "{}", report());
    });
}

fn training() -> (Weights, ModuleOptimizer) {
    let weight = |_| Param::from_tensor(full([1], 0.0, DType::F32));
    ((0..3).map(weight).collect(), AdamConfig::new().init())
}

/// Of the trunk and one head.
fn gradients(weights: &Weights, head: usize) -> GradientsParams {
    GradientsParams::from_grads((weights[0].val() + weights[head].val()).backward(), weights)
}

#[test]
fn a_trunk_and_its_heads_keep_their_own_counts() {
    deterministic(|| {
        let step = |(weights, mut optimizer): (Weights, ModuleOptimizer), x: Tensor<1>| {
            let gradients = gradients(&weights, x.dims()[0]);
            ((optimizer.step(0.01, weights, gradients), optimizer), ())
        };
        let count = replays(training, step, |mut runner| {
            for (head, count) in [(1, 6), (2, 50), (1, 20)] {
                (0..count).for_each(|_| runner.run(ones(head)));
            }
            shown(runner.state().0.iter().map(Param::val))
        });
        assert!(count >= 60, "{}", report());
    });
}

#[test]
fn accumulation_is_replayed_if_the_batch_decides_and_not_if_a_counter_does() {
    deterministic(|| {
        let start = || (training(), GradientsAccumulator::<Weights>::new(), 0);
        let counts = [false, true].map(|counts| {
            let step = |((mut weights, mut optimizer), mut sum, count): (
                (Weights, ModuleOptimizer),
                GradientsAccumulator<Weights>,
                u32,
            ),
                        is_due: Option<()>| {
                sum.accumulate(&weights, gradients(&weights, 1));
                if is_due.is_some() || counts && count % 10 == 9 {
                    weights = optimizer.step(0.01, weights, sum.grads());
                }
                (((weights, optimizer), sum, count + 1), ())
            };
            replays(start, step, |mut runner| {
                (0..40).for_each(|count| runner.run((!counts && count % 10 == 9).then_some(())));
                shown(runner.state().0.0.iter().map(Param::val))
            })
        });
        assert!(counts[0] >= 12 && counts[1] == 0, "{counts:?}");
        assert!(report().to_string().contains("an Option in the batch"));
    });
}

#[test]
fn an_update_that_a_counter_delays_is_not_lost() {
    deterministic(|| {
        let step = |((weights, mut optimizer), count): ((Weights, ModuleOptimizer), usize), ()| {
            let gradients = gradients(&weights, usize::from(count.is_multiple_of(8)));
            (((optimizer.step(0.01, weights, gradients), optimizer), count + 1), ())
        };
        let count = replays(
            || (training(), 0),
            step,
            |mut runner| {
                (0..20).for_each(|_| runner.run(()));
                shown(runner.state().0.0.iter().map(Param::val))
            },
        );
        assert_eq!(count, 0);
    });
}
