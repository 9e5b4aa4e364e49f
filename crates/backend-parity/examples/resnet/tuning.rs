//! Fine-tuning through Burn's `Learner`.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use burn::data::dataloader::DataLoaderBuilder;
use burn::module::Module;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::optim::AdamWConfig;
use burn::train::metric::{AccuracyMetric, LossMetric};
use burn::train::{
    ClassificationOutput, InferenceStep, Learner, SupervisedTraining, TrainOutput, TrainStep,
};
use clap::builder::RangedU64ValueParser as Range;

use super::model::{Normalization, ResNet, test_pattern};
use super::photos::{Batch, Photos};

#[derive(clap::Args)]
pub struct Schedule {
    #[arg(long, default_value_t = 3, value_parser = Range::<usize>::new().range(1..))]
    pub epochs: usize,
    #[arg(long, default_value_t = 32, value_parser = Range::<usize>::new().range(2..=4096))]
    pub batch: usize,
    #[arg(long, default_value_t = 3e-4, value_parser = positive)]
    pub learning_rate: f64,
}

fn positive(text: &str) -> Result<f64> {
    let number: f64 = text.parse()?;
    ensure!(number > 0.0 && number.is_finite(), "it must be above 0");
    Ok(number)
}

impl InferenceStep for ResNet {
    type Input = Batch;
    type Output = ClassificationOutput;

    fn step(&self, (images, classes): Batch) -> ClassificationOutput {
        let logits = self.logits(images);
        let loss = CrossEntropyLossConfig::new().init(&logits.device());
        ClassificationOutput::new(loss.forward(logits.clone(), classes.clone()), logits, classes)
    }
}

impl TrainStep for ResNet {
    type Input = Batch;
    type Output = ClassificationOutput;

    fn step(&self, batch: Batch) -> TrainOutput<ClassificationOutput> {
        let output = InferenceStep::step(self, batch);
        TrainOutput::new(self, output.loss.backward(), output)
    }
}

/// `photos` are for training and for validation. The metrics of each epoch are kept in `logs`.
pub fn fine_tune(
    model: ResNet,
    photos: [Photos; 2],
    normalization: Normalization,
    schedule: &Schedule,
    logs: &Path,
) -> Result<ResNet> {
    let [training, validation] = photos.map(|photos| {
        let loader = DataLoaderBuilder::new(normalization).batch_size(schedule.batch);
        loader.shuffle(1).num_workers(4).build(photos)
    });
    let result = SupervisedTraining::new(logs, training, validation)
        .metrics((AccuracyMetric::new(), LossMetric::new()))
        .with_application_logger(None)
        .num_epochs(schedule.epochs)
        .summary()
        .launch(Learner::new(model, AdamWConfig::new().init(), schedule.learning_rate));
    if let Some(error) = result.error {
        bail!("the training stopped: {error}");
    }
    let model = result.model.valid();
    let logits = model.logits(test_pattern(32, &model.devices()[0]));
    ensure!(
        logits.is_finite().all().into_scalar::<bool>(),
        "the training diverged: lower --learning-rate"
    );
    Ok(model)
}
