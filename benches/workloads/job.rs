//! The training loop, and the check of its gradients.

use burn::module::{ModuleVisitor, Param};
use burn::optim::grad_clipping::GradientClippingConfig;
use burn::optim::{AdamWConfig, GradientsParams, ModuleOptimizer};
use burn::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    Full,
    /// Small enough for the CPU, and with no dropout, so that two devices can be compared.
    Small,
}

impl Size {
    pub(super) fn pick<T>(self, full: T, small: T) -> T {
        if self == Self::Small { small } else { full }
    }

    pub(super) fn layers(self, full: usize) -> usize {
        self.pick(full, 2)
    }

    pub(super) fn dropout(self, full: f64) -> f64 {
        self.pick(full, 0.0)
    }
}

/// A workload that is ready to run.
pub struct Steps<'a> {
    /// Each call reads the step's loss, as a user's loop does, and returns it.
    pub step: Box<dyn FnMut() -> f32 + 'a>,
    /// How many steps are worth timing.
    pub count: usize,
    pub parameters: usize,
}

pub trait Job {
    fn start(&self, device: &Device) -> Steps<'_>;

    /// Each parameter's gradient on `device` and on the CPU, from weights that `seed` draws.
    fn compare(&self, device: &Device, seed: u64) -> Vec<Compared>;

    /// The relative error of each gradient on `device`, against the CPU's in f32.
    fn errors(&self, device: &Device) -> Vec<f64> {
        let compared = self.compare(device, 1).into_iter().filter(Compared::has_gradient);
        compared.map(|parameter| parameter.error_of(&parameter.actual)).collect()
    }
}

pub struct Compared {
    pub weights: TensorData,
    /// Either is empty if there is no gradient.
    pub expected: Vec<f32>,
    pub actual: Vec<f32>,
}

impl Compared {
    /// Some gradients are zero but for rounding, as that of a key's bias is, or of a shift that a
    /// batch norm takes out again.
    pub fn has_gradient(&self) -> bool {
        norm(self.expected.iter().copied()) > 1e-5
    }

    /// The relative error of a `gradient`.
    pub fn error_of(&self, gradient: &[f32]) -> f64 {
        let pairs = gradient.iter().chain(std::iter::repeat(&0.0)).zip(&self.expected);
        norm(pairs.map(|(actual, expected)| actual - expected))
            / norm(self.expected.iter().copied())
    }
}

#[derive(Clone, Copy)]
pub(super) struct Training {
    pub(super) steps: usize,
    pub(super) optimizer: fn() -> ModuleOptimizer,
    pub(super) rate: f64,
    pub(super) checkpoint: bool,
}

pub(super) const PLAIN: Training = Training {
    steps: 10,
    optimizer: || AdamWConfig::new().with_epsilon(1e-8).init(),
    rate: 3e-4,
    checkpoint: false,
};

pub(super) const CLIPPED: Training = Training {
    optimizer: || {
        let clipping = Some(GradientClippingConfig::Norm(1.0));
        AdamWConfig::new().with_epsilon(1e-8).with_grad_clipping(clipping).init()
    },
    ..PLAIN
};

impl Training {
    /// For a loss that makes its own batch.
    pub(super) fn of<M: Module + 'static>(
        self,
        build: impl Fn(&Device) -> M + 'static,
        loss: impl Fn(&M, &Device) -> Tensor<1> + Clone + 'static,
    ) -> Box<dyn Job> {
        self.on_data(build, move |device| {
            let (loss, device) = (loss.clone(), device.clone());
            move |model: &M| loss(model, &device)
        })
    }

    /// `task` makes the data, and returns what gives each step's loss.
    pub(super) fn on_data<M: Module + 'static, L: FnMut(&M) -> Tensor<1> + 'static>(
        self,
        build: impl Fn(&Device) -> M + 'static,
        task: impl Fn(&Device) -> L + 'static,
    ) -> Box<dyn Job> {
        Box::new(Trainer {
            how: self,
            build: Box::new(build),
            task: Box::new(move |device| Box::new(task(device))),
        })
    }
}

type Loss<M> = Box<dyn FnMut(&M) -> Tensor<1>>;
type OnDevice<T> = Box<dyn Fn(&Device) -> T>;

struct Trainer<M> {
    how: Training,
    build: OnDevice<M>,
    task: OnDevice<Loss<M>>,
}

impl<M> Trainer<M> {
    fn training_on(&self, device: &Device) -> Device {
        let device = device.clone().autodiff();
        if self.how.checkpoint { device.gradient_checkpointing() } else { device }
    }
}

impl<M: Module> Job for Trainer<M> {
    fn start(&self, device: &Device) -> Steps<'_> {
        let device = self.training_on(device);
        let (model, mut loss_of) = ((self.build)(&device), (self.task)(&device));
        let (parameters, mut model, mut optimizer) =
            (model.num_params(), Some(model), (self.how.optimizer)());
        let step = move || {
            let before = model.take().expect("each step puts it back");
            let loss = loss_of(&before);
            let gradients = GradientsParams::from_grads(loss.backward(), &before);
            model = Some(optimizer.step(self.how.rate, before, gradients));
            loss.into_scalar::<f32>()
        };
        Steps { step: Box::new(step), count: self.how.steps, parameters }
    }

    fn compare(&self, device: &Device, seed: u64) -> Vec<Compared> {
        let (cpu, device) = (Device::flex().autodiff(), self.training_on(device));
        cpu.seed(seed);
        let reference = (self.build)(&cpu);
        let model = (self.build)(&device).load_record(reference.clone().into_record());
        let [expected, actual] = [(reference, &cpu), (model, &device)].map(|(model, device)| {
            let loss = (self.task)(device)(&model);
            let mut flat = Flat(GradientsParams::from_grads(loss.backward(), &model), Vec::new());
            model.visit(&mut flat);
            flat.1
        });
        let compared = |((weights, expected), (_, actual))| Compared { weights, expected, actual };
        expected.into_iter().zip(actual).map(compared).collect()
    }
}

/// Each parameter, and its gradient.
struct Flat(GradientsParams, Vec<(TensorData, Vec<f32>)>);

impl ModuleVisitor for Flat {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        let gradient =
            self.0.get::<D>(param.id).map(|gradient| gradient.into_data().iter().collect());
        self.1.push((param.val().into_data(), gradient.unwrap_or_default()));
    }
}

fn norm(values: impl Iterator<Item = f32>) -> f64 {
    values.map(|value| f64::from(value).powi(2)).sum::<f64>().sqrt()
}
