//! What a user has taken stays as it was, while training goes on in place.

use std::sync::mpsc;

use bf16_burn::Ema;
use burn::module::Param;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::{BatchNormConfig, LinearConfig};
use burn::optim::{GradientsParams, ModuleOptimizer, SgdConfig};
use burn::store::ModuleRecord;

use crate::support::*;

type Layers = Vec<Param<Tensor<2>>>;

fn layers(value: f64) -> Layers {
    (0..8).map(|_| Param::from_tensor(full([64, 64], value, half()))).collect()
}

/// Takes 0.125 off every weight.
fn step(optimizer: &mut ModuleOptimizer, model: Layers) -> Layers {
    let mut gradients = GradientsParams::new();
    model
        .iter()
        .for_each(|layer| gradients.register(layer.id, full([64, 64], 1.0, half()).inner()));
    optimizer.step(0.125, model, gradients)
}

fn assert_all_are(record: ModuleRecord, value: f64) {
    let weights = flattened(&layers(0.0).load_record(record), None);
    assert_eq!(weights.values.iter().find(|&&weight| weight != value), None, "not {value}");
}

#[test]
fn a_record_keeps_the_weights_of_its_step() {
    let mut optimizer = SgdConfig::new().init();
    let model = step(&mut optimizer, layers(1.0));
    let record = model.clone().into_record();
    let later = (0..4).fold(model, |model, _| step(&mut optimizer, model));
    assert_all_are(later.into_record(), 0.375);
    assert_all_are(record, 0.875);
}

#[test]
fn so_does_one_that_another_thread_writes_while_training_goes_on() {
    let (mut optimizer, mut model) = (SgdConfig::new().init(), layers(8.0));
    let (sender, receiver) = mpsc::channel::<ModuleRecord>();
    let writer = std::thread::spawn(move || -> Vec<_> {
        receiver.into_iter().map(|record| record.into_bytes().unwrap()).collect()
    });
    for _ in 0..24 {
        model = step(&mut optimizer, model);
        sender.send(model.clone().into_record()).unwrap();
    }
    drop(sender);
    for (steps, bytes) in (1..).zip(writer.join().unwrap()) {
        assert_all_are(ModuleRecord::from_bytes(bytes).unwrap(), 8.0 - 0.125 * f64::from(steps));
    }
}

#[test]
fn data_is_not_overwritten_by_a_gradient_or_by_arithmetic() {
    let values = normal(&[4, 32], 1, half());
    let logits = leaf::<2>(&values, half()) * 1.0;
    let data = logits.to_data();
    let targets = Tensor::from_ints([0, 1, 2, 3], &device());
    CrossEntropyLossConfig::new().init(&device()).forward(logits, targets).backward();
    device().sync().unwrap();
    assert!(data.iter::<f64>().eq(values.values.iter().copied()));

    let x = full([64], 2.0, half()).inner();
    let data = x.to_data();
    assert_eq!(download(x + 1.0), Array::full(&[64], 3.0));
    assert!(data.iter::<f64>().all(|value| value == 2.0));
}

#[test]
fn a_step_stays_in_place_beside_a_record() {
    let memory =
        |model: &Layers| backend_parity::view(model[0].val()).into_parts().0.binding().memory.id();
    let mut optimizer = SgdConfig::new().init();
    let model = step(&mut optimizer, layers(1.0));
    let (before, record) = (memory(&model), model.clone().into_record());
    assert_eq!(memory(&step(&mut optimizer, model)), before);
    assert_all_are(record, 0.875);
}

#[test]
fn an_average_resumes_exactly_in_a_model_with_other_ids() {
    let build =
        || (LinearConfig::new(8, 4).init(&device()), BatchNormConfig::new(4).init(&device()));
    let (start, moved, fresh) = (build(), build(), build());
    let mut unbroken = Ema::new(&start, 0.999);
    // The same parameters, with other weights.
    let mut later = start.clone();
    later.0.weight = later.0.weight.map(|_| moved.0.weight.val());
    (0..5).for_each(|_| unbroken.update(&later));

    let bytes = unbroken.averaged_f32(&later).into_record().into_bytes().unwrap();
    let record = ModuleRecord::from_bytes(bytes).unwrap();
    let mut resumed = Ema::from_record(&fresh, record.clone(), 0.999).unwrap();
    let mut fresh = fresh;
    fresh.0.weight = fresh.0.weight.map(|_| moved.0.weight.val());
    fresh.0.bias = fresh.0.bias.map(|bias| bias.map(|_| later.0.bias.as_ref().unwrap().val()));
    unbroken.update(&later);
    resumed.update(&fresh);
    let expected = flattened(&unbroken.averaged_f32(&later), None);
    assert_eq!(flattened(&resumed.averaged_f32(&fresh), None), expected);
    assert_ne!(expected, expected.clone().rounded(format(half())));
    assert!(Ema::from_record(&layers(0.0), record, 0.999).is_err());
}
