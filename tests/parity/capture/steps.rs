//! Captured training steps give the bits of uncaptured ones, whatever the program does between them.

use std::cell::RefCell;

use bf16_burn::{CapturedStep, Ema, LossScaler};
use burn::nn::{BatchNorm, BatchNormConfig, Dropout, DropoutConfig, Linear, LinearConfig};
use burn::optim::lr_scheduler::cosine::CosineAnnealingLrSchedulerConfig;
use burn::optim::lr_scheduler::module_lr_scheduler::ModuleLrScheduler;
use burn::optim::{AdamConfig, GradientsParams, ModuleOptimizer, RmsPropConfig};
use burn::tensor::activation::relu;

use super::runner::{self, deterministic};
use super::{captured, replay};
use crate::support::*;

#[derive(Module, Debug)]
struct Net {
    first: Linear,
    norm: BatchNorm,
    dropout: Dropout,
    head: Linear,
}

impl Net {
    fn forward(&self, x: Tensor<2>) -> Tensor<2> {
        self.head.forward(self.dropout.forward(relu(self.norm.forward(self.first.forward(x)))))
    }
}

struct Training {
    net: Net,
    optimizer: ModuleOptimizer,
    scheduler: ModuleLrScheduler,
    scaler: Option<LossScaler>,
    /// In place of the scheduler's.
    rate: Option<f64>,
    average: Ema,
}

type Batch = (Tensor<2>, Tensor<2>);

impl Training {
    fn new() -> Self {
        let device = device();
        device.seed(5);
        let net = Net {
            first: LinearConfig::new(8, 24).init(&device),
            norm: BatchNormConfig::new(24).init(&device),
            dropout: DropoutConfig::new(0.2).init(),
            head: LinearConfig::new(24, 3).init(&device),
        };
        let scheduler = CosineAnnealingLrSchedulerConfig::new(0.01, 1000).init().unwrap();
        let (optimizer, average) = (AdamConfig::new().init(), Ema::new(&net, 0.9));
        Self { net, optimizer, scheduler, scaler: None, rate: None, average }
    }

    fn step(mut self, (x, y): Batch) -> (Self, Tensor<1>) {
        let loss = (self.net.forward(x) - y).square().mean();
        let scaled = self.scaler.iter().fold(loss.clone(), |loss, scaler| scaler.scale(loss));
        let gradients = GradientsParams::from_grads(scaled.backward(), &self.net);
        let gradients = match &mut self.scaler {
            Some(scaler) => scaler.unscale(gradients, &self.net),
            None => Some(gradients),
        };
        if let Some(gradients) = gradients {
            let rate = self.rate.map_or_else(|| self.scheduler.step(), Into::into);
            self.net = self.optimizer.step(rate, self.net, gradients);
            self.average.update(&self.net);
        }
        (self, loss)
    }

    /// All that a checkpoint would hold. Ids are random, so the optimizer shows in one more step.
    fn saved(mut self) -> Vec<String> {
        let weights = |net: &Net| format!("{:?}", flattened(net, None).values);
        let mut saved = vec![
            weights(&self.net),
            weights(&self.average.averaged(&self.net)),
            format!("{:?} {:?}", self.scheduler.to_record(), self.scaler),
        ];
        self.optimizer =
            self.optimizer.clone().from_bytes(self.optimizer.into_bytes().unwrap()).unwrap();
        saved.push(weights(&self.step(batch(16, 0)).0.net.valid()));
        saved
    }
}

fn batch(rows: usize, seed: u64) -> Batch {
    let x = normal(&[rows, 8], seed, DType::F32);
    (upload(&x, DType::F32, &device()), upload(&x.narrow(1, 0, 3), DType::F32, &device()))
}

type Runner<'a> = runner::Runner<'a, Training, Batch, Tensor<1>>;

#[track_caller]
fn replays_of(
    start: impl Fn() -> Training,
    program: impl Fn(&mut Runner) -> Vec<Tensor<1>>,
) -> u64 {
    runner::replays(start, Training::step, |mut runner| {
        // They are read only now, so a replay must have left the earlier ones alone.
        let seen = program(&mut runner).into_iter().map(|x| format!("{:?}", download(x).values));
        [Vec::from_iter(seen), runner.into_state().saved()].concat()
    })
}

fn steps(runner: &mut Runner, seeds: std::ops::Range<u64>) -> Vec<Tensor<1>> {
    seeds.map(|seed| runner.run(batch(16, seed))).collect()
}

#[test]
fn a_thousand_steps_with_a_schedule_dropout_and_batch_norm_have_the_same_bits() {
    deterministic(|| assert!(replays_of(Training::new, |runner| steps(runner, 0..1004)) >= 1000));
}

#[test]
fn burns_capture_has_the_same_bits_with_a_scheduler_a_plain_rate_and_a_scaler() {
    deterministic(|| {
        let scaler = || Some(LossScaler::dynamic());
        for (rate, scaler, count) in [
            (None, None, 1000),
            (Some(0.01), None, 30),
            (Some(0.01), scaler(), 30),
            (None, scaler(), 30),
        ] {
            let [expected, actual] = [false, true].map(|captures| {
                let (training, data) = (
                    RefCell::new(Some(Training {
                        rate,
                        scaler: scaler.clone(),
                        ..Training::new()
                    })),
                    batch(16, 1),
                );
                let step = || {
                    let (new, loss) = training.take().unwrap().step(data.clone());
                    training.replace(Some(new));
                    loss
                };
                let mut graph = captures.then(|| captured(&device(), None, step));
                (0..4).filter(|_| !captures).for_each(|_| drop(step()));
                let (before, mut losses) = (report().replayed_steps, Vec::new());
                for _ in 0..count {
                    training
                        .borrow_mut()
                        .as_mut()
                        .unwrap()
                        .rate
                        .iter_mut()
                        .for_each(|rate| *rate *= 0.9);
                    losses.push(download(graph.as_mut().map_or_else(step, replay)));
                }
                assert_eq!(
                    report().replayed_steps - before,
                    count * u64::from(captures),
                    "{}",
                    report()
                );
                (losses, training.take().unwrap().saved())
            });
            assert!(expected == actual, "at the rate {rate:?}, with {scaler:?}");
        }
    });
}

#[test]
fn each_shape_has_its_recording_and_all_share_the_state() {
    deterministic(|| {
        let run = |runner: &mut Runner| {
            (0..45).map(|seed| runner.run(batch([16, 5, 9][seed as usize % 3], seed))).collect()
        };
        assert!(replays_of(Training::new, run) >= 36);
    });
}

#[test]
fn a_loss_scaler_grows_and_skips() {
    deterministic(|| {
        let start = || Training {
            scaler: Some(LossScaler::dynamic().with_growth_interval(12)),
            ..Training::new()
        };
        let run = |runner: &mut Runner| {
            let mut losses = steps(runner, 0..10);
            let (x, y) = batch(16, 10);
            losses.push(runner.run((x, y / 0.0)));
            losses.extend(steps(runner, 11..40));
            assert_eq!(runner.state().scaler.as_ref().unwrap().skipped_steps(), 1);
            losses
        };
        assert!(replays_of(start, run) >= 28);
        assert!(
            report()
                .to_string()
                .contains("1 captured steps called their closure: its loss scaler skips it")
        );
    });
}

#[test]
fn what_the_program_takes_from_the_state_keeps_its_values() {
    deterministic(|| {
        let run = |runner: &mut Runner| {
            let mut seen = steps(runner, 0..8);
            let (snapshot, view) =
                (runner.state().net.valid(), runner.state().net.head.weight.val().flatten(0, 1));
            seen.extend(steps(runner, 8..16));
            let (lazy, optimizer) = (
                runner.state().net.head.weight.val().inner() * 2.0,
                runner.state().optimizer.clone(),
            );
            seen.extend(steps(runner, 16..24));
            for seed in 24..32 {
                seen.push(runner.state().net.valid().forward(batch(4, 0).0.inner()).sum());
                seen.extend(steps(runner, seed..seed + 1));
            }
            runner.state_mut().optimizer = optimizer;
            seen.extend(steps(runner, 32..40));
            runner.state_mut().rate = Some(0.003);
            seen.extend(steps(runner, 40..48));
            seen.extend([snapshot.forward(batch(4, 0).0.inner()).sum(), view, lazy.flatten(0, 1)]);
            seen
        };
        assert!(replays_of(Training::new, run) >= 20);
    });
}

#[test]
fn running_statistics_go_on_after_other_passes_and_on_other_threads() {
    deterministic(|| {
        let run = |runner: &mut Runner| {
            let mut seen = steps(runner, 0..8);
            seen.push(runner.state().net.forward(batch(16, 0).0).sum());
            seen.extend(steps(runner, 8..16));
            let kept = runner.state().net.valid();
            seen.push(runner.state().net.forward(batch(16, 1).0).sum());
            seen.extend(steps(runner, 16..24));
            std::thread::scope(|scope| drop(scope.spawn(|| seen.extend(steps(runner, 24..32)))));
            seen.extend(steps(runner, 32..40));
            seen.push(kept.norm.running_mean.value());
            seen.push(runner.state().net.valid().norm.running_var.value());
            seen.extend(steps(runner, 40..48));
            seen
        };
        assert!(replays_of(Training::new, run) >= 24);
    });
}

#[test]
fn a_clone_of_the_model_or_the_optimizer_alone_is_left_as_it_was() {
    deterministic(|| {
        let run = |runner: &mut Runner| {
            let mut seen = steps(runner, 0..8);
            let target = runner.state().net.head.clone();
            seen.extend(steps(runner, 8..16));
            let optimizer = runner.state().optimizer.clone();
            seen.extend(steps(runner, 16..24));
            runner.state_mut().optimizer = optimizer;
            seen.push(target.weight.val().flatten(0, 1));
            seen
        };
        assert!(replays_of(Training::new, run) >= 16);

        // A product is put off, and so its tensor is shared in another way.
        let twice = Tensor::<2>::eye(2, &device()) * 2.0;
        let mut step = CapturedStep::new(&device(), twice.clone(), |power, x: Tensor<2>| {
            (power.matmul(x), ())
        });
        let before = report().replayed_steps;
        (0..6).for_each(|_| step.run(twice.clone()));
        assert!(report().replayed_steps > before, "{}", report());
        let kept = step.state().clone();
        (0..3).for_each(|_| step.run(twice.clone()));
        assert_eq!([kept, step.into_state()].map(|x| download(x).values[0]), [128.0, 1024.0]);
    });
}

#[test]
fn a_step_that_cannot_be_replayed_calls_its_closure_and_is_counted() {
    deterministic(|| {
        let start = || Training { optimizer: RmsPropConfig::new().init(), ..Training::new() };
        assert_eq!(replays_of(start, |runner| steps(runner, 0..12)), 0);

        let mut doubling =
            CapturedStep::new(&device(), 1.0, |factor, x: Tensor<2>| (factor * 2.0, x * factor));
        let ones = || Tensor::ones([1, 1], &device());
        assert_eq!(
            [(); 6].map(|()| download(doubling.run(ones())).values[0]),
            [1.0, 2.0, 4.0, 8.0, 16.0, 32.0]
        );
        let mut delay = CapturedStep::new(&device(), ones(), |last, x: Tensor<2>| (x, last));
        assert_eq!(
            [2.0, 3.0, 4.0, 5.0, 6.0].map(|x| download(delay.run(ones() * x)).values[0]),
            [1.0, 2.0, 3.0, 4.0, 5.0]
        );

        let text = report().to_string();
        for reason in [
            "an optimizer other than Adam",
            "other values from the host",
            "keeps a tensor of its batch",
        ] {
            assert!(text.contains(reason), "{text}");
        }
        assert_eq!(report().replayed_steps, 0);
    });
}

#[test]
fn a_bad_index_is_reported_from_a_replay_every_time() {
    deterministic(|| {
        let table = Tensor::<2>::ones([4, 2], &device());
        let mut step = CapturedStep::new(&device(), (), |(), rows: Tensor<1, Int>| {
            ((), table.clone().select(0, rows))
        });
        let mut run = |row: i32| download(step.run(Tensor::from_ints([row], &device()))).values[0];
        for _ in 0..2 {
            assert_eq!([0, 1, 2, 3, 0, 1].map(&mut run), [1.0; 6]);
            assert!(run(7).is_nan() && bf16_burn::check(&device()).is_err());
        }
        assert!(report().replayed_steps >= 8, "{}", report());
    });
}
