use std::collections::HashSet;

use burn::module::{Module, ModuleMapper, ModuleVisitor, Param, ParamId};
use burn::optim::GradientsParams;
use burn::tensor::{DType, Tensor};

/// An exponential moving average of a model's float parameters. It is kept in f32, because with a
/// decay near 1 each change is smaller than a half type can hold.
#[derive(Debug)]
pub struct Ema {
    decay: f32,
    averages: GradientsParams,
}

impl Ema {
    /// Starts at the weights of `model`.
    ///
    /// # Panics
    /// Unless `decay`, the share of the average that an update keeps, is between 0 and 1.
    pub fn new<M: Module>(model: &M, decay: f32) -> Self {
        assert!((0.0..=1.0).contains(&decay), "the decay must be between 0 and 1, not {decay}");
        let mut ema = Self { decay, averages: GradientsParams::new() };
        ema.update(model);
        ema
    }

    /// Moves the average toward the weights of `model`, with no wait for the device.
    pub fn update<M: Module>(&mut self, model: &M) {
        model.visit(&mut Blend { ema: self, seen: HashSet::new() });
    }

    /// `model` with the average as its weights, in their own types and with no gradients.
    pub fn averaged<M: Module>(&self, model: &M) -> M {
        model.valid().map(&mut Replace { ema: self, wide: false })
    }

    /// The same with f32 weights, to be saved. [`Ema::new`] on that model resumes the average.
    pub fn averaged_f32<M: Module>(&self, model: &M) -> M {
        model.valid().map(&mut Replace { ema: self, wide: true })
    }
}

struct Blend<'a> {
    ema: &'a mut Ema,
    /// Tied weights are visited once for each use.
    seen: HashSet<ParamId>,
}

impl ModuleVisitor for Blend<'_> {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        if !self.seen.insert(param.id) {
            return;
        }
        let weights = param.val().without_autodiff().cast(DType::F32);
        let average = match self.ema.averages.remove::<D>(param.id) {
            Some(old) => old.clone() + (weights - old) * (1.0 - self.ema.decay),
            None => weights,
        };
        self.ema.averages.register(param.id, average);
    }
}

struct Replace<'a> {
    ema: &'a Ema,
    wide: bool,
}

impl ModuleMapper for Replace<'_> {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let Some(average) = self.ema.averages.get::<D>(param.id) else { return param };
        param.map(|weights| if self.wide { average } else { average.cast(weights.dtype()) })
    }
}
