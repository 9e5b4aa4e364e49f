//! Burn's `Learner`, with loader threads, on a convolutional model.

use burn::data::dataloader::batcher::Batcher;
use burn::data::dataloader::{DataLoaderBuilder, Progress};
use burn::data::dataset::InMemDataset;
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::{Linear, LinearConfig};
use burn::optim::AdamWConfig;
use burn::tensor::activation::gelu;
use burn::train::metric::*;
use burn::train::{
    ClassificationOutput, InferenceStep, Learner, SupervisedTraining, TrainOutput, TrainStep,
};

use crate::support::*;

const SIDE: usize = 4;
const IMAGES: u64 = 64;
type Batch = (Tensor<4>, Tensor<1, Int>);

/// Image `seed` is noise, with one bright row whose number is its class.
struct Stripes;

impl Batcher<u64, Batch> for Stripes {
    fn batch(&self, seeds: Vec<u64>, device: &Device) -> Batch {
        let class = |seed: u64| seed as usize % SIDE;
        let pixels = seeds.iter().flat_map(|&seed| {
            let noise = normal(&[SIDE * SIDE], seed, DType::BF16).values.into_iter().enumerate();
            noise.map(move |(at, noise)| 0.2 * noise as f32 + f32::from(at / SIDE == class(seed)))
        });
        let images = TensorData::new(pixels.collect(), [seeds.len(), 1, SIDE, SIDE]);
        let classes: Vec<_> = seeds.iter().map(|&seed| class(seed) as i32).collect();
        (Tensor::from_data(images, device), Tensor::from_data(&classes[..], device))
    }
}

#[derive(Module, Debug)]
struct Classifier {
    convolution: Conv2d,
    head: Linear,
}

impl InferenceStep for Classifier {
    type Input = Batch;
    type Output = ClassificationOutput;

    fn step(&self, (images, classes): Batch) -> ClassificationOutput {
        let logits = self.head.forward(gelu(self.convolution.forward(images)).flatten(1, 3));
        let function = CrossEntropyLossConfig::new().init(&logits.device());
        ClassificationOutput::new(
            function.forward(logits.clone(), classes.clone()),
            logits,
            classes,
        )
    }
}

impl TrainStep for Classifier {
    type Input = Batch;
    type Output = ClassificationOutput;

    fn step(&self, batch: Batch) -> TrainOutput<ClassificationOutput> {
        let output = InferenceStep::step(self, batch);
        TrainOutput::new(self, output.loss.backward(), output)
    }
}

#[test]
fn the_learner_trains_a_convolutional_model_and_resumes_from_its_checkpoint() {
    isolated(|| train_and_resume(&device()));
}

#[test]
fn it_does_so_under_mixed_too() {
    under_mixed(train_and_resume);
}

#[test]
fn under_mixed_its_metrics_count_exactly() {
    const ROWS: usize = 3001;
    under_mixed(|device| {
        let [expected, actual] = [Device::flex(), device.clone().inner()].map(|device| {
            let logits = upload::<2>(&normal(&[ROWS, 4], 1, DType::BF16), DType::F32, &device);
            let logits = logits.matmul(Tensor::eye(4, &device));
            let classes = indices::<1>(&Array::integers(&[ROWS], 2, 0..4), &device);
            let truth = classes.clone().one_hot::<2>(4).bool();
            [
                measured(
                    AccuracyMetric::new().with_pad_token(0),
                    AccuracyInput::new(logits.clone(), classes.clone()),
                ),
                measured(
                    PrecisionMetric::multiclass(1, ClassReduction::Micro),
                    ConfusionStatsInput::new(logits.clone(), truth),
                ),
                measured(PerplexityMetric::new(), PerplexityInput::new(logits, classes)),
            ]
        });
        assert!(actual.iter().zip(expected).all(|(a, b)| (a / b - 1.0).abs() < 1e-5), "{actual:?}");
    });
}

fn measured<M: Metric + Numeric>(mut metric: M, input: M::Input) -> f64 {
    let metadata =
        MetricMetadata { progress: Progress::new(1, 1, None), iteration: None, lr: None };
    metric.update(&input, &metadata).unwrap();
    metric.value().unwrap().current()
}

fn train_and_resume(device: &Device) {
    let folder = tempfile::tempdir().unwrap();
    let loader = || {
        let images = InMemDataset::new((0..IMAGES).collect());
        DataLoaderBuilder::new(Stripes).batch_size(8).shuffle(1).num_workers(2).build(images)
    };
    let training = |epochs| {
        SupervisedTraining::new(folder.path(), loader(), loader())
            .metrics((AccuracyMetric::new(), LossMetric::new()))
            .with_default_checkpointers()
            .with_application_logger(None)
            .num_epochs(epochs)
    };
    // A fixed start, as one random start in 20 ends over the limit, in f32 too.
    let learner = || {
        let [_, model] = twins(device, |device| Classifier {
            convolution: Conv2dConfig::new([1, 4], [3, 3]).init(device),
            head: LinearConfig::new(16, SIDE).init(device),
        });
        Learner::new(model, AdamWConfig::new().init(), 2e-2)
    };
    assert!(training(3).launch(learner()).error.is_none());
    let resumed = training(4).checkpoint(3).launch(learner());
    assert!(resumed.error.is_none());

    let unseen = Stripes.batch((IMAGES..IMAGES + 8).collect(), &device.clone().inner());
    let loss = InferenceStep::step(&resumed.model, unseen).loss.into_scalar::<f32>();
    let report = report();
    assert!(loss < 0.2, "{loss}");
    assert_eq!(report.ran("optimizer_step"), 4 * 4 * IMAGES / 8, "{report}");
    assert!(report.ran("cross_entropy") > 0 && report.ran("linear") > 0, "{report}");
}
