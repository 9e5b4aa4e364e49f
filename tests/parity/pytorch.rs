//! The same training run, and the same gradients, here and in PyTorch.

use bf16_cli::corpus::Corpus;
use bf16_cli::curve;
use bf16_cli::gpt::GptConfig;

use crate::support::*;
use crate::training::{STEADY_RATE, train_at};
use crate::twin::Twin;
use crate::workloads::{Compared, Size, data, named};

/// Trains a GPT on `device` and in PyTorch, and returns our losses and theirs.
fn assert_follows_pytorch(device: &Device) -> [Vec<f32>; 2] {
    const STEPS: u64 = 200;
    let config = GptConfig { vocabulary: 256, context: 128, width: 256, heads: 4, layers: 4 };
    let [_, model] = twins(device, |device| config.init(device));
    let corpus = Corpus::open(None, config.context).unwrap();
    let batches = (0..STEPS).map(|step| {
        let (tokens, targets) = corpus.batch(16, 0, step, &Device::flex());
        [tokens.into_data(), targets.into_data()].map(|data| data.iter().collect::<Vec<i32>>())
    });
    let start = serde_json::json!({
        "shape": [config.vocabulary, config.context, config.width, config.layers],
        "rate": STEADY_RATE,
        "weights": flattened(&model, None).values,
        "batches": batches.collect::<Vec<_>>(),
    });
    let theirs: Vec<f32> = Twin::start().ask(&serde_json::json!(["follow", start]));
    let ours = train_at(STEADY_RATE, model, [16, config.context], STEPS).1;

    let [end, their_end] = [&ours, &theirs].map(|losses| losses[180..].iter().sum::<f32>() / 20.0);
    eprintln!("from {} to {end}, and PyTorch from {} to {their_end}", ours[0], theirs[0]);
    assert!((end / their_end - 1.0).abs() < 0.01 && end < 0.6 * ours[0]);
    [ours, theirs]
}

#[test]
#[ignore = "needs a CUDA card, and PyTorch"]
fn after_200_steps_the_loss_is_within_one_percent_of_pytorch() {
    assert_follows_pytorch(&device());
}

/// With `BF16_CURVES=FILE`, it also draws both curves.
#[test]
#[ignore = "needs a CUDA card, and PyTorch"]
fn after_200_steps_under_mixed_the_loss_is_within_one_percent_of_pytorch() {
    let log = under_mixed(|device| {
        let [ours, theirs] = assert_follows_pytorch(device);
        if let Some(path) = std::env::var_os("BF16_CURVES") {
            let curves = [("bf16-burn", &ours[..]), ("PyTorch, bf16 autocast", &theirs)];
            std::fs::write(path, curve::svg(&curves).unwrap()).unwrap();
        }
    });
    print!("{}", log.unwrap_or_default());
}

/// The relative error of each of a workload's gradients from the same weights: ours, and that of
/// PyTorch's autocast.
fn errors_of_both(twin: &Twin, name: &str, compared: &[Compared]) -> Vec<Option<[f64; 2]>> {
    let (file, cpu) = (tempfile::NamedTempFile::new().unwrap(), &Device::flex());
    let bytes: Vec<_> = compared.iter().map(|parameter| parameter.weights.as_bytes()).collect();
    std::fs::write(file.path(), bytes.concat()).unwrap();
    let shapes: Vec<_> =
        compared.iter().map(|parameter| parameter.weights.shape().to_vec()).collect();
    let batch = match name {
        "vit" => {
            let labels: Vec<i32> = data::labels(4, 1000, cpu).into_data().iter().collect();
            serde_json::json!([
                download(data::normal(Size::Small, [4, 3, 32, 32], cpu)).values,
                labels
            ])
        }
        _ => serde_json::json!([]),
    };
    let theirs: Vec<[f64; 2]> =
        twin.ask(&serde_json::json!(["errors", name, file.path(), shapes, batch]));
    let both = |(parameter, [norm, error]): (&Compared, [f64; 2])| {
        let own: f64 = parameter.expected.iter().map(|&x| f64::from(x).powi(2)).sum();
        parameter.has_gradient().then(|| {
            assert!((own.sqrt() / norm - 1.0).abs() < 1e-3, "{name}'s twin is another model");
            [parameter.error_of(&parameter.actual), error / norm]
        })
    };
    compared.iter().zip(theirs).map(both).collect()
}

/// The error of a gradient of a few elements is mostly chance, so it is averaged over some weights.
#[test]
#[ignore = "needs PyTorch"]
fn under_mixed_each_gradient_is_about_as_close_to_f32_as_under_autocast() {
    const SEEDS: u64 = 16;
    const NAMES: [&str; 12] = [
        "gpt2",
        "llama",
        "llama_fused",
        "llama_scores",
        "llama_manual",
        "long",
        "window",
        "head256",
        "lora",
        "textgen",
        "bert",
        "vit",
    ];
    let log = isolated(|| {
        let (device, twin) =
            (Options::default().mixed(true).install(gpu()).unwrap(), Twin::start());
        let worst = |name: &str| {
            let (workload, mut squares) = (named(name), std::collections::BTreeMap::new());
            for seed in 1..=SEEDS {
                let compared = (workload.job)(Size::Small).compare(&device, seed);
                for (index, errors) in
                    errors_of_both(&twin, workload.name, &compared).into_iter().enumerate()
                {
                    let Some([ours, theirs]) = errors else { continue };
                    let sums: &mut [f64; 2] = squares.entry(index).or_default();
                    *sums = [sums[0] + ours * ours, sums[1] + theirs * theirs];
                }
            }
            let mut ratios: Vec<_> =
                squares.values().map(|[ours, theirs]| (ours / theirs).sqrt()).collect();
            ratios.sort_by(f64::total_cmp);
            let (median, worst) = (ratios[ratios.len() / 2], ratios[ratios.len() - 1]);
            eprintln!(
                "{name}: {median:.2} of PyTorch's error at the median, and {worst:.2} at worst"
            );
            worst
        };
        assert!(NAMES.map(worst).iter().all(|&ratio| ratio <= 1.25));
    });
    print!("{}", log.unwrap_or_default());
}
