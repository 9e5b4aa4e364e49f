//! A vocabulary's layer and its loss. The rows fill two chunks, and the classes no whole vector.

use burn::nn::loss::CrossEntropyLossConfig;
use burn::tensor::activation::log_softmax;
use burn::tensor::module::linear;

use super::*;

const NAME: &str = "linear_cross_entropy";
const SHAPE: [usize; 3] = [4, 290, 8];
const CLASSES: usize = 1027;
const ERROR: f64 = 0.02;

fn targets(count: usize, device: &Device) -> Tensor<1, Int> {
    indices(&Array::integers(&[count], 4, 0..CLASSES as i32), device)
}

fn logits(x: &Inputs) -> Tensor<3> {
    linear(x.get(0, SHAPE), x.get(1, [SHAPE[2], CLASSES]), Some(x.get(2, [CLASSES])))
}

fn loss(logits: Tensor<2>, config: CrossEntropyLossConfig) -> Tensor<1> {
    let (rows, device) = (logits.dims()[0], logits.device());
    config.init(&device).forward(logits, targets(rows, &device))
}

fn spellings() {
    let plain = CrossEntropyLossConfig::new;
    assert_recognised(NAME, ERROR, |x| loss(logits(x).flatten(0, 1), plain()));
    let weights = (0..CLASSES).map(|class| 0.5 + (class % 4) as f32).collect();
    let full = plain().with_smoothing(Some(0.25)).with_weights(Some(weights));
    let full = full.with_pad_tokens(Some((0..64).collect()));
    assert_recognised(NAME, ERROR, |x| loss(logits(x).flatten(0, 1), full.clone()));
    // A tied head with a temperature, whose last position has no target.
    assert_recognised(NAME, ERROR, |x| {
        let logits = x.get(0, SHAPE).matmul(x.get(1, [CLASSES, SHAPE[2]]).transpose().unsqueeze());
        let logits = (logits / 2.0).cast(DType::F32).narrow(1, 0, SHAPE[1] - 1).flatten(0, 1);
        loss(logits, plain()).cast(x.0[0].dtype())
    });
    assert_recognised(NAME, ERROR, |x| {
        let weights = x.get(1, [SHAPE[2], CLASSES]).detach();
        loss(linear(x.get(0, SHAPE), weights, None).flatten(0, 1), plain())
    });
    assert_recognised(NAME, ERROR, |x| {
        let taken = targets(SHAPE[0] * SHAPE[1], &x.1).reshape([SHAPE[0], SHAPE[1], 1]);
        log_softmax(logits(x), 2).gather(2, taken)
    });
    assert_near_miss("still holds", ERROR, |x| {
        let logits = logits(x);
        // Unscaled, the whole logits' gradient would be subnormal in f16.
        (loss(logits.clone().flatten(0, 1), plain()) + logits.mean()) * 256.0
    });
}

#[test]
fn a_layer_and_its_loss_are_one_op_unless_the_logits_are_read() {
    isolated(spellings);
}

#[test]
fn the_same_under_mixed() {
    under_mixed(|_| spellings());
}

#[test]
fn heavy_or_light_classes_and_a_low_temperature_stay_in_the_range_of_f16() {
    isolated(|| {
        for weights in [[8192.0, 1.0], [2f32.powi(-20); 2]] {
            let weights = (0..CLASSES).map(|class| weights[(class % 50).min(1)]).collect();
            let config = CrossEntropyLossConfig::new().with_weights(Some(weights));
            assert_recognised(NAME, 0.005, |x| {
                loss(logits(x).flatten(0, 1), config.clone()) * 64.0
            });
        }
        compare(ERROR, |x| {
            let weights = x.get(1, [SHAPE[2], CLASSES]) / 8192.0;
            let logits = linear(x.get(0, SHAPE) * 256.0, weights, None) * 128.0;
            loss(logits.flatten(0, 1), CrossEntropyLossConfig::new())
        });
    });
}

#[test]
fn targets_of_minus_100_are_ignored_as_in_pytorch() {
    under_mixed(|_| {
        for is_fused in [true, false] {
            let run = |ignored: i64, padding| {
                let code = |x: &Inputs| {
                    let (logits, rows) = (logits(x).flatten::<2>(0, 1), SHAPE[0] * SHAPE[1]);
                    let targets = targets(rows, &x.1);
                    let targets = targets.clone().mask_fill(targets.lower_elem(300), ignored);
                    let _held = (!is_fused).then(|| logits.clone());
                    CrossEntropyLossConfig::new()
                        .with_pad_tokens(padding)
                        .init(&x.1)
                        .forward(logits, targets)
                };
                let once = std::cell::Cell::new(Some(code));
                both_passes(&device(), &|x: &Inputs| once.take().unwrap()(x))
            };
            assert!(run(-100, None) == run(7, Some(vec![7])));
        }
        bf16_burn::check(&device()).unwrap();
    });
}
