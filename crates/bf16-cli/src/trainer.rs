//! A GPT with its optimizer, at some step of its training.

use bf16_burn::{LossScaler, cross_entropy_f32};
use burn::module::{ModuleVisitor, Param};
use burn::nn::loss::CrossEntropyLossConfig;
use burn::optim::{AdamWConfig, GradientsParams, ModuleOptimizer};
use burn::prelude::*;
use burn::tensor::FloatDType;

use crate::gpt::{Gpt, GptConfig, LanguageModel};

pub struct Trainer {
    pub model: Gpt,
    pub(crate) optimizer: ModuleOptimizer,
    /// Only f16 needs one.
    pub(crate) scaler: Option<LossScaler>,
}

impl Trainer {
    /// `half` is the type of the products' operands, unless that is f32.
    pub fn new(config: GptConfig, half: Option<FloatDType>, device: &Device) -> Self {
        Self {
            model: config.init(device),
            optimizer: AdamWConfig::new().init(),
            scaler: (half == Some(FloatDType::F16)).then(LossScaler::dynamic),
        }
    }

    /// Queues a step, and returns its loss.
    pub fn step(
        mut self,
        rate: f64,
        (tokens, targets): (Tensor<2, Int>, Tensor<1, Int>),
    ) -> (Self, Tensor<1>) {
        let function = CrossEntropyLossConfig::new().init(&tokens.device());
        let loss = cross_entropy_f32(&function, self.model.logits(tokens), targets);
        let scaled = self.scaler.as_ref().map_or(loss.clone(), |scaler| scaler.scale(loss.clone()));
        let gradients = GradientsParams::from_grads(scaled.backward(), &self.model);
        let gradients = match &mut self.scaler {
            Some(scaler) => scaler.unscale(gradients, &self.model),
            None => Some(gradients),
        };
        if let Some(gradients) = gradients {
            self.model = self.optimizer.step(rate, self.model, gradients);
        }
        (self, loss.without_autodiff())
    }

    /// The loss of the weights as they are now. It waits for the device.
    pub fn loss(&self, (tokens, targets): (Tensor<2, Int>, Tensor<1, Int>)) -> f32 {
        let (tokens, targets) = (tokens.without_autodiff(), targets.without_autodiff());
        let function = CrossEntropyLossConfig::new().init(&tokens.device());
        cross_entropy_f32(&function, self.model.valid().logits(tokens), targets).into_scalar()
    }

    /// Whether every weight is finite. It waits for the device.
    pub fn is_finite(&self) -> bool {
        struct AllFinite(bool);
        impl ModuleVisitor for AllFinite {
            fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
                self.0 &= param.val().without_autodiff().mean().into_scalar::<f32>().is_finite();
            }
        }
        let mut all = AllFinite(true);
        self.model.visit(&mut all);
        all.0
    }
}
