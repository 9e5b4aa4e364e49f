//! What users store must open whole.

use burn::nn::LinearConfig;
use burn::optim::momentum::MomentumConfig;
use burn::optim::*;
use burn::tensor::Bytes;

use crate::support::*;

const SHAPE: [usize; 2] = [2, 8];

pub fn train(
    optimizer: &mut ModuleOptimizer,
    model: Weights,
    steps: std::ops::Range<u64>,
) -> Weights {
    steps.fold(model, |model, step| {
        let gradients = model.gradients(
            &normal(&SHAPE, step, DType::BF16).map(|x| (x + 1.0) / 2.0).rounded(Format::Bf16),
        );
        optimizer.step(1e-3, model, gradients)
    })
}

pub fn start(dtype: DType, device: &Device) -> Weights {
    Weights::new(&normal(&SHAPE, 99, DType::BF16), dtype, device)
}

#[test]
fn a_model_saved_in_f32_loads_in_the_half_type() {
    let saved = LinearConfig::new(8, 4).init(&Device::flex());
    let loaded = LinearConfig::new(8, 4).init(&device()).load_record(saved.clone().into_record());
    assert_eq!(flattened(&loaded, None), flattened(&saved, None).rounded(format(half())));
    let gradients = loaded.forward(full([3, 8], 1.0, half())).sum().backward();
    assert_eq!(gradient_of(&loaded.weight.val(), &gradients), Array::full(&[8, 4], 3.0));
}

#[test]
fn a_resumed_optimizer_continues_bit_for_bit() {
    let all: [fn() -> ModuleOptimizer; 4] = [
        || AdamWConfig::new().with_amsgrad(true).init(),
        || SgdConfig::new().with_momentum(Some(MomentumConfig::new())).init(),
        || SgdConfig::new().init(),
        || RmsPropConfig::new().init(),
    ];
    for optimizer in all {
        let mut unbroken = optimizer();
        let halfway = train(&mut unbroken, start(half(), &device()), 0..15);
        // Saved again before any step, as a checkpoint that is only copied would be.
        let copied = optimizer().from_bytes(unbroken.into_bytes().unwrap()).unwrap();
        let mut resumed = optimizer().from_bytes(copied.into_bytes().unwrap()).unwrap();
        assert_eq!(
            train(&mut resumed, halfway.clone(), 15..30).host(),
            train(&mut unbroken, halfway, 15..30).host()
        );
        assert_eq!(*resumed.into_bytes().unwrap(), *unbroken.into_bytes().unwrap());
    }
}

#[test]
fn records_pass_between_stock_burn_and_us() {
    let cpu = Device::flex().autodiff();
    for (from, to) in
        [((DType::F32, &cpu), (half(), &device())), ((half(), &device()), (DType::F32, &cpu))]
    {
        let mut first = AdamWConfig::new().init();
        let halfway = train(&mut first, start(from.0, from.1), 0..20);
        let mut second = AdamWConfig::new().init().from_bytes(first.into_bytes().unwrap()).unwrap();
        let moved = train(&mut second, Weights::new(&halfway.host(), to.0, to.1), 20..40).host();
        Tolerance::roundings(format(half()), 2).assert(
            &moved,
            &train(&mut first, halfway, 20..40).host(),
            "the weights",
        );
        // The moments never meet the weights, so they must agree in f32.
        let probe = |optimizer: ModuleOptimizer| {
            let mut copy =
                AdamWConfig::new().init().from_bytes(optimizer.into_bytes().unwrap()).unwrap();
            train(&mut copy, Weights::new(&Array::full(&SHAPE, 0.0), DType::F32, &cpu), 40..41)
                .host()
        };
        assert!(relative_l2(&probe(second), &probe(first)) < 1e-5);
    }
}

pub const FORMAT_1: &[u8] = include_bytes!("../records/adamw-format-1.bpk");

/// The sample is AdamW after steps 0 to 14 from `start`, in bf16.
#[test]
fn the_stored_sample_of_format_1_opens_whole() {
    let mut fresh = AdamWConfig::new().init();
    let halfway = train(&mut fresh, start(DType::BF16, &device()), 0..15);

    let mut stored =
        AdamWConfig::new().init().from_bytes(Bytes::from_bytes_vec(FORMAT_1.into())).unwrap();
    for step in 15..40 {
        let [actual, expected] = [&mut stored, &mut fresh]
            .map(|optimizer| train(optimizer, halfway.clone(), step..step + 1).host());
        assert_eq!(actual, expected);
    }
}

#[test]
fn a_record_from_a_later_release_is_refused() {
    device();
    let leaf = b"bf16_burn.version";
    let after =
        FORMAT_1.windows(leaf.len()).position(|window| window == leaf).unwrap() + leaf.len();
    let mut later = FORMAT_1.to_vec();
    *later[after..].iter_mut().find(|byte| **byte == 1).unwrap() = 2;
    let message = panic_of(|| AdamWConfig::new().init().from_bytes(Bytes::from_bytes_vec(later)));
    assert!(message.contains("has format 2") && message.contains("update bf16-burn"), "{message}");
}

#[test]
fn the_stored_sample_of_a_loss_scaler_opens_whole() {
    let sample =
        r#"{"format":"V1","scale":8.0,"growth_interval":9,"good_steps":3,"skipped_steps":12}"#;
    let scaler: bf16_burn::LossScaler = serde_json::from_str(sample).unwrap();
    assert_eq!((scaler.current_scale(), scaler.skipped_steps()), (8.0, 12));
    assert_eq!(serde_json::to_string(&scaler).unwrap(), sample);
    assert!(serde_json::from_str::<bf16_burn::LossScaler>(&sample.replace("V1", "V2")).is_err());
}
