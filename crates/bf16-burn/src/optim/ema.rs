use std::collections::{HashSet, VecDeque};

use burn::module::{Module, ModuleMapper, ModuleVisitor, Param, ParamId};
use burn::optim::GradientsParams;
use burn::store::{ModuleRecord, RecordError};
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

    /// Resumes, bit for bit, the average of `model` that [`averaged_f32`](Self::averaged_f32) gave.
    /// Loading that record into `model` itself would round it.
    ///
    /// # Panics
    /// As [`Ema::new`] does.
    pub fn from_record<M: Module>(
        model: &M,
        record: ModuleRecord,
        decay: f32,
    ) -> Result<Self, RecordError> {
        let mut ema = Self::new(model, decay);
        let loaded = ema.averaged_f32(model).try_load_record(record)?;
        // Loading also takes the record's ids, which need not be the model's.
        let mut ids = Ids(VecDeque::new());
        model.visit(&mut ids);
        loaded.visit(&mut Restore { averages: &mut ema.averages, ids });
        Ok(ema)
    }

    /// Moves the average toward the weights of `model`, with no wait for the device.
    pub fn update<M: Module>(&mut self, model: &M) {
        model.visit(&mut Blend { ema: self, seen: HashSet::new() });
    }

    /// `model` with the average as its weights, in their own types and with no gradients.
    pub fn averaged<M: Module>(&self, model: &M) -> M {
        model.valid().map(&mut Replace { ema: self, wide: false })
    }

    /// The same with f32 weights, to be saved for [`Ema::from_record`].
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

struct Ids(VecDeque<ParamId>);

impl ModuleVisitor for Ids {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        self.0.push_back(param.id);
    }
}

struct Restore<'a> {
    averages: &'a mut GradientsParams,
    ids: Ids,
}

impl ModuleVisitor for Restore<'_> {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        let id = self.ids.0.pop_front().expect("a copy has the parameters of its model");
        self.averages.register(id, param.val().without_autodiff().cast(DType::F32));
    }
}
